"""Steps a batch of Python environments with a compiled policy, and makes rows of replay."""

from typing import Literal

import jax
import numpy as np

from mava_ext._jax import top_level_jit
from mava_ext.adders.recorder import Recorder
from mava_ext.assembly import memory
from mava_ext.assembly.seeds import derive_key, derive_seeds
from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Timeline
from mava_ext.envs.base import EnvBatch
from mava_ext.envs.batch import open_batch
from mava_ext.envs.sources.source import EnvSource
from mava_ext.learners.base import Params
from mava_ext.learners.group import Mode
from mava_ext.learners.trees import tree_where
from mava_ext.specs.arrays import Array
from mava_ext.specs.batches import TeamBatch, TeamStep
from mava_ext.training.experience import Outcomes, with_learning_rewards


def open_envs(
    system: System, source: EnvSource, workers: int | Literal["auto"], *stream: int
) -> EnvBatch:
    """An actor's environments, with the seeds of its `stream`."""
    config = system.config
    seeds = derive_seeds(config.num_envs, config.seed, "environments", *stream)
    return open_batch(source, system.codec, seeds, config.episode_limit or None, workers)


class Actor:
    """Holds each environment's skills and memory. Each new episode gets new skills."""

    def __init__(self, system: System, envs: EnvBatch, timeline: Timeline, *stream: int) -> None:
        """`stream` holds numbers that no other actor of the run has had, for its random keys."""
        self._system, self._envs, self._fade = system, envs, timeline.shaping
        self._key, self._tick = jax.device_put(derive_key(system.config.seed, "actor", *stream)), 0
        self._act = top_level_jit(system.act, "light", static_argnames="mode")
        self._frame, self._skills = envs.reset(), system.blank_skills(envs.count)
        self._memory = system.learner.initial_memory(envs.count)
        self._draw_skills(np.ones(envs.count, bool))
        self._recorder = Recorder(system.windows, envs.count, memory.host_bytes())
        self._outcomes = Outcomes.none(system.codec)

    def collect(self, policy: Params, at: int, end: int) -> int:
        """Steps each environment once from the run's step `at`, but not past `end`.

        Returns the step that is reached.
        """
        active = np.arange(self._envs.count) < end - at
        mode: Mode = "random" if at < self._system.schedule.random_steps else "explore"
        step = self._step(policy, mode, active)
        fade = float(self._fade(at)) if step.outcome.shaping is not None else 0.0
        self._recorder.add(with_learning_rewards(self._system.config, step, fade), active)
        self._outcomes = self._outcomes.add(step.outcome, active)
        return at + int(active.sum())

    def take(self) -> tuple[TeamBatch | None, Outcomes]:
        """The rows that are complete, and what has happened, since the last call."""
        outcomes, self._outcomes = self._outcomes, Outcomes.none(self._system.codec)
        return self._recorder.take(), outcomes

    def _step(self, policy: Params, mode: Mode, active: np.ndarray) -> TeamStep:
        """One step of each `active` environment."""
        frame, skills, tick = self._frame, self._skills, self._next_tick()
        decision = self._act(policy, self._key, tick, frame.groups, skills, self._memory, mode)
        decision = jax.tree.map(np.asarray, decision)
        outcome, self._frame = self._envs.step(decision.actions, active)
        self._memory = tree_where(active, decision.memory, self._memory, np)
        self._draw_skills(outcome.over)
        return decision.as_step(frame, skills, outcome)

    def _draw_skills(self, restarted: Array) -> None:
        if self._system.has_skills and restarted.any():
            drawn = self._system.draw_skills(self._key, self._next_tick(), len(restarted), True)
            self._skills = tree_where(restarted, jax.tree.map(np.asarray, drawn), self._skills, np)

    def _next_tick(self) -> np.uint32:
        self._tick += 1
        return np.uint32(self._tick % 2**32)
