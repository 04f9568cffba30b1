"""Demonstrations for the learners that mix them into replay, and AQuaDem's work on them."""

import functools
import logging
from collections.abc import Sequence
from typing import cast

import jax
import numpy as np

from mava_ext.assembly.data import dataset_steps, full_replay
from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.trainer import Trainer
from mava_ext.errors import TrainingError, UsageError
from mava_ext.learners.base import Array, Key, Metrics, PyTree
from mava_ext.learners.group import Group
from mava_ext.learners.wrappers.aquadem import AQuaDem
from mava_ext.replay.ring import Replay
from mava_ext.specs.batches import Batch

log = logging.getLogger("mava_ext")

_ROWS_AT_ONCE = 1024


def prepare(trainer: Trainer, episode_limit: int | None, fresh: bool) -> list[dict[str, float]]:
    """Gives the trainer its demonstrations, and returns lines of metrics.

    AQuaDem first fits its candidates, if the run is `fresh`, and labels each step with the nearest.
    """
    system, lines = trainer.system, []
    quantised = {
        g: group.learner.config
        for g, group in enumerate(system.learner.groups)
        if isinstance(group.learner, AQuaDem)
    }
    floors = {
        system.codec.groups[g].name: config.min_demo_reward
        for g, config in quantised.items()
        if config.min_demo_reward != "off"
    }
    steps, learners = dataset_steps(system, episode_limit, floors), list(trainer.state.learners)
    for g in quantised:
        codec, group, shown = system.codec.groups[g], system.learner.groups[g], steps.groups[g]
        if fresh:
            _check_shown(codec.keys, shown, group.shared)
            key = derive_key(system.config.seed, "candidates", g)
            learners[g], losses = _fit(codec.name, group, learners[g], key, shown)
            lines += [{"fit_step": step, "candidate_loss": loss} for step, loss in losses.items()]
        shown.actions.discrete[..., 0] = _labels(group, learners[g], shown)
    trainer.state = trainer.state._replace(learners=tuple(learners))
    trainer.demonstrations = full_replay(system, trainer.policy, steps)
    return lines


def _check_shown(keys: Sequence[str], shown: Batch, shared: bool) -> None:
    acted = shown.valid.any(axis=0)
    if not (acted.any() if shared else acted.all()):
        raise UsageError(
            f"Agent {keys[int(acted.argmin())]!r} never acts in the demonstrations, so it can "
            "learn no candidates. Add episodes in which it does, or give its group another algo."
        )


def _fit(
    name: str, group: Group, state: PyTree, key: Key, shown: Batch
) -> tuple[PyTree, dict[int, float]]:
    """The state with its candidates fitted, and their loss after each so many updates."""
    learner = cast(AQuaDem, group.learner)
    config, replay = learner.config, Replay.holding(shown)
    sample_key, key = jax.random.split(key)

    def measure(state: PyTree, key: Key, batch: Batch) -> tuple[PyTree, Metrics]:
        return state, learner.candidate_loss(state.encoder.params, state.moments, None, batch)[1]

    @jax.jit
    def fit(state: PyTree, replay: Replay, start: int, stop: int) -> tuple[PyTree, Array]:
        def update(step: Array, state: PyTree) -> PyTree:
            batch_key, dropout_key = jax.random.split(jax.random.fold_in(key, step))
            batch = replay.sample(batch_key, config.fit_batch_size)
            return group.apply(learner.fit, state, dropout_key, batch)[0]

        state = jax.lax.fori_loop(start, stop, update, state)
        _, metrics = group.apply(measure, state, key, replay.sample(sample_key, _ROWS_AT_ONCE))
        return state, metrics["candidate_loss"].mean()

    losses = {}
    for start in range(0, config.fit_steps, config.fit_evaluate_every):
        stop = min(start + config.fit_evaluate_every, config.fit_steps)
        state, loss = fit(state, replay, start, stop)
        if not np.isfinite(loss):
            raise TrainingError(
                f"The candidate_loss of group {name!r} is NaN or infinite by update {stop:,}. "
                "Try a lower aquadem.learning_rate."
            )
        losses[stop] = float(loss)
        log.info(
            f"Candidates of {name}: loss {loss:.3g} at update {stop:,} of {config.fit_steps:,}"
        )
    return state, losses


def _labels(group: Group, state: PyTree, shown: Batch) -> np.ndarray:
    """[rows, N]: the index of the candidate nearest to each demonstrated action."""
    learner = cast(AQuaDem, group.learner)

    def nearest(state: PyTree, key: Key, batch: Batch) -> Array:
        return learner.nearest(learner.policy(state), batch.observations, batch.actions.continuous)

    @jax.jit
    def label(state: PyTree, batch: Batch) -> Array:
        return group.map_rows(nearest, state, jax.random.key(0), group.prepare(batch))

    total = len(shown.rewards)
    # The last piece is padded, so that one shape is compiled.
    pieces = np.arange(-(-total // _ROWS_AT_ONCE) * _ROWS_AT_ONCE).reshape(-1, _ROWS_AT_ONCE)
    takes = (functools.partial(np.take, indices=piece, axis=0, mode="clip") for piece in pieces)
    return np.concatenate([label(state, jax.tree.map(take, shown)) for take in takes])[:total]
