"""Collects experience: steps a batch of Python environments with a compiled policy."""

import jax
import numpy as np

from mava_ext._jax import top_level_jit
from mava_ext.assembly.system import System
from mava_ext.envs.batch import EnvBatch
from mava_ext.envs.workers.batch import WorkerBatch
from mava_ext.learners.base import Params
from mava_ext.learners.group import Mode
from mava_ext.learners.trees import Tree
from mava_ext.specs.arrays import Array, select
from mava_ext.specs.batches import TeamStep


class Actor:
    """Holds each environment's skills and memory. Each new episode gets new skills."""

    def __init__(self, system: System, envs: EnvBatch | WorkerBatch, key: Array) -> None:
        self._system, self._envs, self._key, self._tick = system, envs, jax.device_put(key), 0
        self._act = top_level_jit(system.act, "light", static_argnames="mode")
        self._frame, self._skills = envs.reset(), system.blank_skills(envs.count)
        self._memory = system.learner.initial_memory(envs.count)
        self._draw_skills(np.ones(envs.count, bool))

    def step(self, policy: Params, mode: Mode, active: np.ndarray | None = None) -> TeamStep:
        """One step of each environment, or of the `active` ones."""
        frame, skills, tick = self._frame, self._skills, self._next_tick()
        decision = self._act(policy, self._key, tick, frame.groups, skills, self._memory, mode)
        decision = jax.tree.map(np.asarray, decision)
        outcome, self._frame = self._envs.step(decision.actions, active)
        moved = np.ones(len(frame.over), bool) if active is None else active
        self._memory = _where(moved, decision.memory, self._memory)
        self._draw_skills(outcome.over)
        return decision.as_step(frame, skills, outcome)

    def _draw_skills(self, fresh: Array) -> None:
        if self._system.has_skills and fresh.any():
            drawn = self._system.draw_skills(self._key, self._next_tick(), len(fresh), True)
            self._skills = _where(fresh, jax.tree.map(np.asarray, drawn), self._skills)

    def _next_tick(self) -> np.uint32:
        self._tick += 1
        return np.uint32(self._tick % 2**32)


def _where(condition: Array, chosen: Tree, other: Tree) -> Tree:
    return jax.tree.map(lambda a, b: select(condition, a, b, np), chosen, other)
