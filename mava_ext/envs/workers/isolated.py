"""One environment in a process of its own, for simulators that allow one copy in a process."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mava_ext.envs.base import Statistics, TeamEnv, TimeStep
from mava_ext.envs.workers.process import SECONDS_TO_CLOSE, Worker, pickled_for_worker
from mava_ext.specs.ids import AgentId
from mava_ext.specs.trees import Nest


class IsolatedEnv(TeamEnv):
    """Passes every call to the environment that `factory` builds in a new process."""

    def __init__(self, factory: Callable[[], TeamEnv], name: str) -> None:
        pickled = pickled_for_worker(factory, name)
        self._worker, self._may_normalise = Worker(), True
        try:
            self._worker.open(pickled)
            self._worker.receive()
            self.spec, self.episode_limit = self._call("spec"), self._call("episode_limit")
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int) -> TimeStep:
        return self._call("reset", seed)

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        return self._call("step", actions)

    def raw_rewards(self, agents: Sequence[AgentId]) -> Mapping[AgentId, float] | None:
        raw = self._call("raw_rewards", agents) if self._may_normalise else None
        self._may_normalise = raw is not None
        return raw

    def truncate(self, timestep: TimeStep) -> TimeStep:
        return self._call("truncate", timestep)

    def state(self) -> Nest:
        return self._call("state")

    def render(self) -> np.ndarray | None:
        return self._call("render")

    def statistics(self) -> Statistics:
        return self._call("statistics")

    def set_statistics(self, statistics: Statistics, frozen: bool) -> None:
        self._call("set_statistics", statistics, frozen)

    def close(self) -> None:
        self._worker.hang_up()
        self._worker.end(time.monotonic() + SECONDS_TO_CLOSE)

    def _call(self, method: str, *arguments: object) -> Any:
        self._worker.send(method, *arguments)
        return self._worker.receive()
