"""Acting for training in Python: the actor, and the loop that drives it over a batch."""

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
from mava_ext.learners.team import TeamDecision
from mava_ext.learners.trees import tree_where
from mava_ext.specs.arrays import Array
from mava_ext.specs.batches import TeamBatch, TeamStep
from mava_ext.specs.frames import Frame
from mava_ext.training.experience import Outcomes, with_learning_rewards


def open_envs(
    system: System, source: EnvSource, workers: int | Literal["auto"], *stream: int
) -> EnvBatch:
    """An actor's environments, with the seeds of its `stream`."""
    config = system.config
    seeds = derive_seeds(config.num_envs, config.seed, "environments", *stream)
    return open_batch(source, system.codec, seeds, config.episode_limit or None, workers)


class Actor:
    """Acts in `count` environments, and holds their skills and memory. It steps none of them.

    `EnvironmentLoop` drives it over a batch, and an `Executor` over a user's one environment.
    """

    def __init__(self, system: System, count: int, timeline: Timeline, *stream: int) -> None:
        """`stream` holds numbers that no other actor of the run has had, for its random keys."""
        self._system, self._fade = system, timeline.shaping
        self._key, self._tick = jax.device_put(derive_key(system.config.seed, "actor", *stream)), 0
        self._act = top_level_jit(system.act, "light", static_argnames="mode")
        self._skills, self._memory = (
            system.blank_skills(count),
            system.learner.initial_memory(count),
        )
        self._draw_skills(np.ones(count, bool))
        self._outcomes = Outcomes.none(system.codec)

    def decide(self, policy: Params, frame: Frame, at: int) -> TeamDecision:
        """What the team does at the run's step `at`."""
        mode: Mode = "random" if at < self._system.schedule.random_steps else "explore"
        given = self._next_tick(), frame.groups, self._skills, self._memory, mode
        return jax.tree.map(np.asarray, self._act(policy, self._key, *given))

    def observe(
        self, frame: Frame, decision: TeamDecision, outcome: Frame, at: int, active: np.ndarray
    ) -> TeamStep:
        """The step as adders take it. Only `active` environments moved. New episodes get skills."""
        step = decision.as_step(frame, self._skills, outcome)
        self._memory = tree_where(active, decision.memory, self._memory, np)
        self._draw_skills(outcome.over)
        self._outcomes = self._outcomes.add(outcome, active)
        fade = float(self._fade(at)) if outcome.shaping is not None else 0.0
        return with_learning_rewards(self._system.config, step, fade)

    def take_outcomes(self) -> Outcomes:
        """What has happened since the last call."""
        outcomes, self._outcomes = self._outcomes, Outcomes.none(self._system.codec)
        return outcomes

    def _draw_skills(self, restarted: Array) -> None:
        if self._system.has_skills and restarted.any():
            drawn = self._system.draw_skills(self._key, self._next_tick(), len(restarted), True)
            self._skills = tree_where(restarted, jax.tree.map(np.asarray, drawn), self._skills, np)

    def _next_tick(self) -> np.uint32:
        self._tick += 1
        return np.uint32(self._tick % 2**32)


class EnvironmentLoop:
    """An actor in a batch of Python environments, whose steps become rows of replay."""

    def __init__(self, system: System, envs: EnvBatch, timeline: Timeline, *stream: int) -> None:
        self._envs, self._frame = envs, envs.reset()
        self._actor = Actor(system, envs.count, timeline, *stream)
        self._recorder = Recorder(system.windows, envs.count, memory.host_bytes())

    def collect(self, policy: Params, at: int, end: int) -> int:
        """Steps each environment once from the run's step `at`, but not past `end`.

        Returns the step that is reached.
        """
        frame, active = self._frame, np.arange(self._envs.count) < end - at
        decision = self._actor.decide(policy, frame, at)
        outcome, self._frame = self._envs.step(decision.actions, active)
        self._recorder.add(self._actor.observe(frame, decision, outcome, at, active), active)
        return at + int(active.sum())

    def take(self) -> tuple[TeamBatch | None, Outcomes]:
        """The rows that are complete, and what has happened, since the last call."""
        return self._recorder.take(), self._actor.take_outcomes()
