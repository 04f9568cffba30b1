"""The rewards that enter a wrapper such as `NormalizeReward`, which reported returns add up."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mava_ext.envs.base import UserEnv
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import TeamSpec

_RUNNING_SCALES = ("return_rms", "ret_rms", "reward_rms")


def normalises_rewards(wrapper: UserEnv) -> bool:
    """Whether a class of the wrapper is named for that, or it keeps the usual statistics."""
    names = [cls.__name__.lower() for cls in type(wrapper).__mro__]
    named = any("rew" in name and ("norm" in name or "standardi" in name) for name in names)
    return named or any(field in vars(wrapper) for field in _RUNNING_SCALES)


class RawRewards:
    """Listens to the steps of `inner`, the environment just inside the wrapper.

    Dividing by the wrapper's scale would not do, since wrappers further out often clip the result.
    """

    def __init__(self, inner: UserEnv, spec: TeamSpec) -> None:
        self._inner, self._step, self._spec = inner, inner.step, spec
        self._earned: dict[AgentId, float] = collections.defaultdict(float)
        inner.step = self._noted_step

    def take(self, agents: Sequence[AgentId]) -> dict[AgentId, float]:
        """What each of `agents` has earned since it was last taken."""
        return {agent: self._earned.pop(agent, 0.0) for agent in agents}

    def _noted_step(self, action: Any) -> Any:
        result = self._step(action)
        # A turn-based game returns nothing, and leaves each move's rewards in an attribute.
        rewards = self._inner.rewards if result is None else result[1]
        for agent, reward in self._by_agent(rewards).items():
            self._earned[agent] += float(np.sum(reward))
        return result

    def _by_agent(self, rewards: Any) -> Mapping[AgentId, Any]:
        agents = self._spec.agents
        if isinstance(rewards, Mapping):
            return (
                dict.fromkeys(agents, sum(rewards.values()))
                if self._spec.container == "bare"
                else rewards
            )
        if np.shape(rewards)[:1] == (len(agents),):
            return dict(zip(agents, rewards, strict=True))
        return dict.fromkeys(agents, rewards)
