"""id-mava's environments: `dm_env` time steps that hold a dict by agent."""

import inspect
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from mava_ext.envs.adapters.gym_api import seeded_reset
from mava_ext.envs.adapters.wrapped import WrappedEnv, layers
from mava_ext.envs.base import TimeStep, UserEnv
from mava_ext.errors import UsageError
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import AgentSpec, TeamSpec, check_team_size
from mava_ext.specs.trees import Nest

STATE = "s_t"
"""The extra in which id-mava keeps the global state."""
_LIMITS = ("max_cycles", "episode_limit", "_max_episode_steps", "max_episode_steps", "max_steps")
"""What PettingZoo, SMAC, Flatland, Gym and others call their time limit."""


class MavaTeam(WrappedEnv):
    def __init__(self, env: UserEnv) -> None:
        super().__init__(env)
        observations, actions = env.observation_spec(), env.action_spec()
        if not (isinstance(observations, Mapping) and isinstance(actions, Mapping)):
            raise UsageError(
                "A dm_env environment must give its specs as dicts by agent, as in id-mava. "
                "Wrap a single-agent one for Gymnasium, and a turn-based one for PettingZoo."
            )
        ids = list(getattr(env, "possible_agents", actions))
        check_team_size(len(ids))
        fields = {"observations": observations, "actions": actions}
        for field, method in (("rewards", "reward_spec"), ("discounts", "discount_spec")):
            if hasattr(env, method):
                fields[field] = _by_agent(getattr(env, method)(), ids)
        agents = {
            agent: AgentSpec(**{field: specs[agent] for field, specs in fields.items()})
            for agent in ids
        }
        extras = dict(env.extra_spec() or {}) if hasattr(env, "extra_spec") else {}
        self.spec = TeamSpec(agents, extras=extras, state=extras.get(STATE))
        self._reset_takes_seed = "seed" in inspect.signature(env.reset).parameters
        self._acting: list[AgentId] = []
        self._extras: Mapping[str, Any] = {}
        self._steps = 0

    def reset(self, seed: int) -> TimeStep:
        timestep = self._timestep(seeded_reset(self.env, seed, self._reset_takes_seed))
        self._acting, self._steps = self._listed(), 0
        return TimeStep(self._acting, (), timestep.observation, {}, {}, {})

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        timestep = self._timestep(self.env.step(actions))
        self._steps += 1
        before, self._acting = self._acting, [] if timestep.last() else self._listed()
        staying = set(self._acting)
        finished = [agent for agent in before if agent not in staying]
        discounts = _by_agent(timestep.discount, before)
        if not timestep.last():
            # id-mava leaves every discount at 1 until the whole episode ends.
            discounts |= dict.fromkeys(finished, 0.0)
        elif self._steps == _time_limit(self.env):
            # Its wrappers give discount 0 at every end, even when only time has run out.
            discounts |= dict.fromkeys(finished, 1.0)
        rewards = _by_agent(timestep.reward, before)
        return TimeStep(self._acting, finished, timestep.observation, rewards, discounts, {})

    def state(self) -> Nest:
        return self._extras.get(STATE)

    def _timestep(self, result: Any) -> Any:
        timestep, self._extras = (result, {}) if hasattr(result, "step_type") else result
        return timestep

    def _listed(self) -> list[AgentId]:
        return list(getattr(self.env, "agents", self.spec.agents))


def _time_limit(env: UserEnv) -> int | None:
    """The first time limit to run out, of an id-mava wrapper and the environments inside it."""
    nested = layers(env, ("_environment", "environment", "env", "aec_env"))
    limits = (getattr(layer, name, None) for layer in nested for name in _LIMITS)
    return min((int(x) for x in limits if isinstance(x, Integral) and int(x) > 0), default=None)


def _by_agent(value: Any, agents: list[AgentId]) -> dict[AgentId, Any]:
    """One value for the whole team is every agent's."""
    if isinstance(value, Mapping):
        return dict(value)
    return {} if value is None else dict.fromkeys(agents, value)
