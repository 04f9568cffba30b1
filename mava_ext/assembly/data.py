"""A run's datasets, as rows of its replay."""

import operator
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.assembly.memory import check_data_fits
from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.system import System
from mava_ext.datasets import load_rows
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.learners.team import TeamDecision, TeamMemory
from mava_ext.replay.ring import Replay
from mava_ext.specs.batches import Batch, TeamBatch
from mava_ext.specs.frames import View


def dataset_steps(
    system: System, episode_limit: int | None, least_rewards: Mapping[str, float] | None = None
) -> TeamBatch:
    """One transition for each recorded step, in order."""
    paths, sizes = system.config.dataset, [plan.skill_size for plan in system.learner.plans]
    return load_rows(paths, system.codec, system.windows, least_rewards, sizes, episode_limit)


def full_replay(system: System, policy: Params, steps: TeamBatch) -> Replay:
    """A ring that holds exactly these steps, in the form of the rows that acting would make."""
    rows = as_if_played(system, policy, steps)
    if (length := system.windows.length) > 1:
        if (last := len(rows.state) - length) < 0:
            raise UsageError(f"The data is shorter than one sequence of {length}.")
        # The last sequence ends with the data, so that no step is left over.
        starts = np.append(np.arange(0, last, system.windows.period), last)
        rows = jax.tree.map(lambda x: x[starts[:, None] + np.arange(length)], rows)
    check_data_fits(rows)
    return Replay(jax.device_put(rows), jnp.int32(0), jnp.int32(len(rows.state)))


def as_if_played(system: System, policy: Params, steps: TeamBatch) -> TeamBatch:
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
