"""Demonstrations for the learners that mix them into replay, and pre-training on them."""

import functools
import logging
from collections.abc import Sequence

import jax
import numpy as np

from mava_ext.assembly.data import as_if_played, dataset_steps, full_replay
from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.system import System
from mava_ext.assembly.trainer import Trainer
from mava_ext.errors import TrainingError, UsageError
from mava_ext.learners.base import Array, Metrics, Pretraining, PyTree
from mava_ext.learners.group import Lifted
from mava_ext.replay.ring import Replay
from mava_ext.specs.batches import Batch

log = logging.getLogger("mava_ext")

_ROWS_AT_ONCE = 1024


def prepare(trainer: Trainer, episode_limit: int | None, fresh: bool) -> list[dict[str, float]]:
    """Gives the trainer its demonstrations, and returns lines of metrics.

    A learner that asks for it is first pre-trained, if the run is `fresh`, and relabels them.
    """
    system, lines = trainer.system, []
    floors = {
        name: needs.min_demo_reward
        for name, needs in zip(system.spec.groups, system.group_needs, strict=True)
        if needs.min_demo_reward is not None
    }
    steps, learners = dataset_steps(system, episode_limit, floors), list(trainer.state.learners)
    for g, group in enumerate(system.learner.groups):
        if (plan := group.learner.needs.pretraining) is None:
            continue
        rows = as_if_played(system, trainer.policy, steps).groups[g]
        if fresh:
            _check_all_act(system.codec.groups[g].keys, rows, group.shared)
            learners[g], logged = _pretrain(system, g, plan, learners[g], rows)
            lines += logged
        steps.groups[g].actions.discrete[...] = _labels(group, learners[g], rows)
    trainer.state = trainer.state._replace(learners=tuple(learners))
    trainer.demonstrations = full_replay(system, trainer.policy, steps)
    return lines


def _check_all_act(keys: Sequence[str], rows: Batch, shared: bool) -> None:
    acted = rows.valid.any(axis=0)
    if not (acted.any() if shared else acted.all()):
        raise UsageError(
            f"Agent {keys[int(acted.argmin())]!r} never acts in the demonstrations, so it cannot "
            "be pre-trained. Add episodes in which it does, or give its group another algo."
        )


def _pretrain(
    system: System, g: int, plan: Pretraining, state: PyTree, rows: Batch
) -> tuple[PyTree, list[dict[str, float]]]:
    """Group `g`'s state after pre-training, and lines of metrics."""
    group, name, replay = (
        system.learner.groups[g],
        system.codec.groups[g].name,
        Replay.holding(rows),
    )
    sample_key, key = jax.random.split(derive_key(system.config.seed, "candidates", g))
    pretrain = functools.partial(group.apply, group.learner.pretrain)

    @jax.jit
    def fit(state: PyTree, replay: Replay, start: int, stop: int) -> tuple[PyTree, Metrics]:
        def update(step: Array, state: PyTree) -> PyTree:
            batch_key, update_key = jax.random.split(jax.random.fold_in(key, step))
            return pretrain(state, update_key, replay.sample(batch_key, plan.batch_size))[0]

        state = jax.lax.fori_loop(start, stop, update, state)
        _, metrics = pretrain(state, key, replay.sample(sample_key, _ROWS_AT_ONCE))
        return state, {metric: x.mean() for metric, x in metrics.items()}

    lines = []
    for start in range(0, plan.steps, plan.log_every):
        stop = min(start + plan.log_every, plan.steps)
        state, metrics = fit(state, replay, start, stop)
        for metric, value in metrics.items():
            if not np.isfinite(value):
                plugin = system.groups[g].outer_wrapper or system.groups[g].base_learner
                raise TrainingError(
                    f"The {metric} of group {name!r} is NaN or infinite by update {stop:,}. "
                    f"Try a lower {plugin.section}.learning_rate."
                )
        lines.append({"fit_step": stop} | {metric: float(x) for metric, x in metrics.items()})
        values = "".join(f", {metric} {x:.3g}" for metric, x in metrics.items())
        log.info(f"Pre-training {name}: update {stop:,} of {plan.steps:,}{values}")
    return state, lines


def _labels(group: Lifted, state: PyTree, rows: Batch) -> np.ndarray:
    """[rows, N, H]: the discrete action that the learner gives each demonstrated step."""

    @jax.jit
    def label(state: PyTree, batch: Batch) -> Array:
        return group.map_rows(group.learner.relabel, state, jax.random.key(0), group.prepare(batch))

    total = len(rows.rewards)
    # The last piece is padded, so that one shape is compiled.
    pieces = np.arange(-(-total // _ROWS_AT_ONCE) * _ROWS_AT_ONCE).reshape(-1, _ROWS_AT_ONCE)
    takes = (functools.partial(np.take, indices=piece, axis=0, mode="clip") for piece in pieces)
    return np.concatenate([label(state, jax.tree.map(take, rows)) for take in takes])[:total]
