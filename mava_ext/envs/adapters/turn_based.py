"""PettingZoo's turn-based (AEC) environments. One step is one move."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from mava_ext.envs.adapters.gym_api import GymApi, mask_method, needs_argument
from mava_ext.envs.adapters.wrapped import WrappedEnv
from mava_ext.envs.adapters.zoo_specs import zoo_spec
from mava_ext.envs.base import TimeStep, UserEnv
from mava_ext.errors import UsageError
from mava_ext.specs.forms import MASK, masks_by_agent
from mava_ext.specs.ids import AgentId
from mava_ext.specs.trees import Nest

_Ending = tuple[Any, Any, float, Any]
"""An agent's last observation, reward, discount and info."""
_PATIENCE = 1_000
"""Moves for which a game may hold back its first reward, if the episode does not end sooner."""


class TurnBasedTeam(WrappedEnv):
    def __init__(self, env: UserEnv) -> None:
        super().__init__(env)
        self._live: list[AgentId] = []
        self._gone: set[AgentId] = set()
        self._api, self._masks = GymApi(env), mask_method(env)
        self._accumulates = False  # True once the game is seen to pass rewards on to `last()`.
        self._moves_since_first_reward = 0
        self.spec = zoo_spec(env, self._first_agents, turn_based=True)

    def reset(self, seed: int) -> TimeStep:
        self._api.reset(seed)
        self._live, self._gone = [], set()
        return self._next_turn()

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        (action,) = actions.values()
        self.env.step(action)
        return self._next_turn() if self._accumulates else self._next_turn_checking_rewards()

    def truncate(self, timestep: TimeStep) -> TimeStep:
        timestep = deepcopy(timestep)  # Observing the others may write over the mover's arrays.
        waiting = {
            agent: self._ending(agent, cut_short=True)
            for agent in self._live
            if agent not in timestep.acting
        }
        return super().truncate(_with_endings(timestep, waiting))

    def _first_agents(self) -> list[AgentId]:
        self._api.reset(0)
        return list(self.env.agents)

    def _next_turn_checking_rewards(self) -> TimeStep:
        """Refuses a game that fills `rewards`, but from which `last()` never gets any."""
        rewarded = _any_nonzero(getattr(self.env, "rewards", None))
        accumulated = _any_nonzero(getattr(self.env, "_cumulative_rewards", None))
        timestep = self._next_turn()
        self._accumulates = accumulated or _any_nonzero(timestep.rewards)
        if not self._accumulates and (rewarded or self._moves_since_first_reward):
            self._moves_since_first_reward += 1
            if not timestep.acting or self._moves_since_first_reward > _PATIENCE:
                raise UsageError(
                    "The environment puts rewards in self.rewards, but last() always gives 0, so "
                    "they would be lost. Call self._accumulate_rewards() at the end of step()."
                )
        return timestep

    def _with_mask(self, agent: AgentId, info: Any) -> Any:
        if self._masks is None:
            return info
        if needs_argument(self._masks):
            return {MASK: self._masks(agent), **(info or {})}
        return {MASK: masks_by_agent(self.spec, self._masks()).get(agent), **(info or {})}

    def _next_turn(self) -> TimeStep:
        """Retires finished agents until one can move, or none is left."""
        env, repeats = self.env, 0
        endings: dict[AgentId, _Ending] = {}
        timestep = TimeStep((), (), {}, {}, {}, {})
        while env.agents:
            agent = env.agent_selection
            observation, reward, terminated, truncated, info = env.last()
            if not (terminated or truncated):
                info = self._with_mask(agent, info)
                timestep = TimeStep(
                    (agent,), (), {agent: observation}, {agent: reward}, {}, {agent: info}
                )
                break
            if agent not in self._gone:
                self._gone.add(agent)
                endings[agent] = deepcopy((observation, reward, float(not terminated), info))
            elif all(
                self._flag("terminations", a) or self._flag("truncations", a) for a in env.agents
            ):
                break  # The game is over, though the environment removes nobody.
            elif (repeats := repeats + 1) > len(env.agents):
                raise UsageError(
                    f"Agent {agent!r} has finished, but the environment keeps giving it the turn. "
                    "Its step() should call self._was_dead_step(action) for a finished agent."
                )
            env.step(None)

        # End the agents that left without a last turn, and all the rest if nobody can move.
        listed = [agent for agent in env.agents if agent not in self._gone]
        staying = listed if timestep.acting else []
        stays = set(staying)
        for agent in (*self._live, *listed):
            if agent not in stays and agent not in self._gone:
                self._gone.add(agent)
                endings[agent] = self._ending(agent, self._flag("truncations", agent))
        self._live = staying
        return _with_endings(timestep, endings) if endings else timestep

    def _flag(self, name: str, agent: AgentId) -> bool:
        return bool(getattr(self.env, name, {}).get(agent))

    def _ending(self, agent: AgentId, cut_short: bool) -> _Ending:
        """The ending of an agent that does not have the turn."""
        has_future = cut_short and not self._flag("terminations", agent)
        observable = has_future or agent in self.env.agents
        reward = getattr(self.env, "_cumulative_rewards", {}).get(agent, 0.0)
        info = getattr(self.env, "infos", {}).get(agent)
        return deepcopy(
            (self.env.observe(agent) if observable else None, reward, float(has_future), info)
        )


def _any_nonzero(rewards: Nest) -> bool:
    return isinstance(rewards, Mapping) and any(map(np.any, rewards.values()))


def _with_endings(timestep: TimeStep, endings: Mapping[AgentId, _Ending]) -> TimeStep:
    # `timestep[2:]` is observations, rewards, discounts and infos: the order of an `_Ending`.
    fields = [
        {**known, **{agent: ending[index] for agent, ending in endings.items()}}
        for index, known in enumerate(timestep[2:])
    ]
    return TimeStep(timestep.acting, (*timestep.finished, *endings), *fields)
