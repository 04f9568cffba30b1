"""A run's datasets as rows of replay, and pre-training on them."""

import functools
import logging
import operator
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.assembly.memory import check_data_fits
from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.system import System
from mava_ext.datasets import load_rows
from mava_ext.errors import TrainingError, UsageError
from mava_ext.learners.base import Array, Metrics, Params, Pretraining, PyTree
from mava_ext.learners.group import Lifted
from mava_ext.learners.team import TeamDecision, TeamMemory
from mava_ext.replay.ring import Replay
from mava_ext.specs.batches import Batch, TeamBatch
from mava_ext.specs.frames import View
from mava_ext.training.trainer import Trainer

log = logging.getLogger("mava_ext")

_ROWS_AT_ONCE = 1024


def dataset_steps(
    system: System, episode_limit: int | None, least_rewards: Mapping[str, float] | None = None
) -> TeamBatch:
    """One transition for each recorded step, in order."""
    paths, sizes = system.config.dataset, [plan.skill_size for plan in system.learner.plans]
    return load_rows(paths, system.codec, system.windows, least_rewards, sizes, episode_limit)


def full_replay(system: System, policy: Params, steps: TeamBatch) -> Replay:
    """A ring that holds exactly these steps, in the form of the rows that acting would make."""
    rows = _as_if_played(system, policy, steps)
    if (length := system.windows.length) > 1:
        if (last := len(rows.state) - length) < 0:
            raise UsageError(f"The data is shorter than one sequence of {length}.")
        # The last sequence ends with the data, so that no step is left over.
        starts = np.append(np.arange(0, last, system.windows.period), last)
        rows = jax.tree.map(lambda x: x[starts[:, None] + np.arange(length)], rows)
    check_data_fits(rows)
    return Replay(jax.device_put(rows), jnp.int32(0), jnp.int32(len(rows.state)))


def _as_if_played(system: System, policy: Params, steps: TeamBatch) -> TeamBatch:
    """Adds the memory and notes that `policy` would have had, had it seen these steps."""
    if not (system.has_memory or any(system.blank_step().notes)):
        return steps
    key = derive_key(system.config.seed, "dataset")

    def see(memory: TeamMemory, row: TeamBatch) -> tuple[TeamMemory, TeamDecision]:
        groups = jax.tree.map(lambda x: x[None], row.groups)
        views, skills = [_view(group) for group in groups], system.blank_skills(1)
        decision = system.learner.act(policy, key, views, skills, memory, "greedy")
        return decision.memory, jax.tree.map(lambda x: x[0], decision)

    _, decisions = jax.device_get(jax.lax.scan(see, system.learner.initial_memory(1), steps))
    groups, last = [], len(steps.state) - 1
    for g, group in enumerate(steps.groups):
        memory, after = decisions.previous_memory[g], decisions.memory[g]
        if after is not None and group.span is not None:
            ends = np.minimum(np.arange(last + 1)[:, None] + group.span - 1, last)
            after = jax.tree.map(operator.itemgetter((ends, np.arange(ends.shape[1]))), after)
        notes = decisions.notes[g] or None
        groups.append(group._replace(memory=memory, next_memory=after, notes=notes))
    return steps._replace(groups=tuple(groups))


def _view(step: Batch) -> View:
    moves = jnp.ones_like(step.valid) if step.first is None else ~step.first
    return View.of(step.observations, step.valid, moves)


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
        rows = _as_if_played(system, trainer.policy, steps).groups[g]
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
    group = system.learner.groups[g]
    name = system.codec.groups[g].name
    replay = Replay.holding(rows)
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
