"""One copy of a vector environment as a team, for trial moves and recordings."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

import numpy as np

from mava_ext.envs.adapters.single import AGENT
from mava_ext.envs.adapters.wrapped import WrappedEnv
from mava_ext.envs.base import Statistics, TimeStep, UserEnv
from mava_ext.envs.vector.simulator import VectorSimulator
from mava_ext.specs.ids import AgentId
from mava_ext.specs.trees import Nest, map_leaves


class FirstCopy(WrappedEnv):
    """The other copies idle, and a reset restarts them all."""

    def __init__(self, env: UserEnv) -> None:
        super().__init__(env)
        self._simulator = VectorSimulator(env)
        self.spec, self.episode_limit = self._simulator.spec, self._simulator.episode_limit
        self._raw = 0.0

    def reset(self, seed: int) -> TimeStep:
        observation, info = self._simulator.reset(seed).one(0)
        return TimeStep((AGENT,), (), {AGENT: observation}, {}, {}, {AGENT: info})

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        simulator = self._simulator
        rows = map_leaves(lambda part: np.repeat([part], simulator.count, axis=0), actions[AGENT])
        step = simulator.step(rows, np.arange(simulator.count) == 0)
        shown = step.final if step.final and step.ended[0] else step.shown
        observation, info = deepcopy(shown.one(0))
        self._raw = step.raw_rewards[0]
        if simulator.can_restart and (stopped := step.ended & ~step.began).any():
            simulator.restart(stopped)
        timestep = TimeStep(
            acting=(AGENT,),
            finished=(),
            observations={AGENT: observation},
            rewards={AGENT: step.rewards[0]},
            discounts={AGENT: float(not step.terminated[0])},
            infos={AGENT: info},
        )
        return self.truncate(timestep) if step.ended[0] else timestep

    def raw_rewards(self, agents: Sequence[AgentId]) -> Mapping[AgentId, float]:
        return {AGENT: self._raw}

    def statistics(self) -> Statistics:
        return self._simulator.wrappers.statistics()

    def set_statistics(self, statistics: Statistics, frozen: bool) -> None:
        self._simulator.wrappers.set_statistics(statistics, frozen)

    def render(self) -> np.ndarray | None:
        return self._simulator.render()

    def close(self) -> None:
        self._simulator.close()
