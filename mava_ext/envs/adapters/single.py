"""Gymnasium environments, as a team of one."""

from collections.abc import Mapping
from typing import Any

from mava_ext.envs.adapters.gym_api import EVERYONE, GymApi, mask_method
from mava_ext.envs.adapters.wrapped import WrappedEnv, limit_flagged_as_termination, stated_limit
from mava_ext.envs.adapters.zoo_specs import spec_from_spaces
from mava_ext.envs.base import TimeStep, UserEnv
from mava_ext.specs.forms import MASK, is_sequence
from mava_ext.specs.ids import AgentId
from mava_ext.specs.trees import Nest

AGENT = "agent_0"


class GymnasiumTeam(WrappedEnv):
    """One agent. If its spaces split into `parts`, each with a reward, it earns their sum."""

    def __init__(self, env: UserEnv, parts: int = 0) -> None:
        super().__init__(env)
        self.spec = spec_from_spaces(
            {AGENT: (env.observation_space, env.action_space)}, container="bare"
        )
        self.episode_limit = stated_limit(env)
        self._limit_as_termination, self._steps = limit_flagged_as_termination(env), 0
        self._api, self._masks, self._parts = GymApi(env), mask_method(env), parts

    def reset(self, seed: int) -> TimeStep:
        observation, info = self._api.reset(seed)
        self._steps = 0
        return TimeStep((AGENT,), (), {AGENT: observation}, {}, {}, {AGENT: self._with_mask(info)})

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        observation, reward, terminated, truncated, info = self._api.step(actions[AGENT])
        self._steps += 1
        if self._parts:
            if isinstance(reward, Mapping):
                reward = sum(reward.values())
            elif is_sequence(reward) and len(reward) == self._parts:
                reward = sum(reward)
            terminated, truncated = _for_everyone(terminated), _for_everyone(truncated)
        over = terminated or truncated
        return TimeStep(
            acting=() if over else (AGENT,),
            finished=(AGENT,) if over else (),
            observations={AGENT: observation},
            rewards={AGENT: reward},
            discounts={AGENT: float(not terminated or self._steps == self._limit_as_termination)},
            infos={AGENT: info if terminated else self._with_mask(info)},
        )

    def _with_mask(self, info: Any) -> Any:
        if self._masks is None:
            return info
        return {MASK: self._masks(), **(info if isinstance(info, Mapping) else {})}


def _for_everyone(flags: Any) -> bool:
    if isinstance(flags, Mapping):
        return bool(flags.get(EVERYONE, flags and all(flags.values())))
    return all(flags) if is_sequence(flags) else bool(flags)
