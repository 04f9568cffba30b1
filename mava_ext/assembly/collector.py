"""Turns an actor's steps into rows of replay, for the host loop and for distributed actors."""

import numpy as np

from mava_ext.adders.recorder import Recorder
from mava_ext.assembly import memory
from mava_ext.assembly.actor import Actor
from mava_ext.assembly.outcomes import Outcomes
from mava_ext.assembly.shaping import Shaping
from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Timeline
from mava_ext.learners.base import Params
from mava_ext.learners.group import Mode
from mava_ext.specs.batches import TeamBatch


class Collector:
    def __init__(self, system: System, actor: Actor, timeline: Timeline) -> None:
        self._fade = timeline.shaping
        self._system, self._actor, self._shaping = system, actor, Shaping(system.config)
        self._recorder = Recorder(system.windows, system.config.num_envs, memory.host_bytes())
        self._outcomes = Outcomes.none(system.codec)

    def step(self, policy: Params, at: int, end: int) -> int:
        """Steps each environment once from the run's step `at`, but not past `end`.

        Returns the step that is reached.
        """
        active = np.arange(self._system.config.num_envs) < end - at
        mode: Mode = "random" if at < self._system.schedule.random_steps else "explore"
        step = self._actor.step(policy, mode, active)
        left = float(self._fade(at)) if step.outcome.shaping is not None else 0.0
        self._recorder.add(self._shaping.apply(step, left), active)
        self._outcomes = self._outcomes.add(step.outcome, active)
        return at + int(active.sum())

    def take(self) -> tuple[TeamBatch | None, Outcomes]:
        """The rows that are complete, and what has happened, since the last call."""
        outcomes, self._outcomes = self._outcomes, Outcomes.none(self._system.codec)
        return self._recorder.take(), outcomes
