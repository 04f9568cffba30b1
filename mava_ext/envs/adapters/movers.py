"""Teams that take turns as in RLlib: whoever is observed moves next, and the others wait."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from mava_ext.envs.adapters.by_agent import DictEnv, StepResult
from mava_ext.envs.adapters.gym_api import EVERYONE
from mava_ext.envs.adapters.time_limits import stated_limit
from mava_ext.envs.adapters.wrapped import WrappedEnv
from mava_ext.envs.base import TimeStep
from mava_ext.errors import UsageError
from mava_ext.specs.ids import AgentId
from mava_ext.specs.trees import Nest


class MoverTeam(WrappedEnv):
    """Rewards for a waiting agent are kept until its next turn, or the end of its life."""

    def __init__(self, team: DictEnv) -> None:
        super().__init__(team.env)
        self._team, self.episode_limit = team, stated_limit(team.env)
        self.spec = dataclasses.replace(team.spec, turn_based=True)
        self._owed: dict[AgentId, Any] = {}
        """For each live agent, its reward since it last had the turn."""
        self._finished: set[AgentId] = set()

    def reset(self, seed: int) -> TimeStep:
        self._owed, self._finished = {}, set()
        return self._next_turn(self._team.reset(seed))

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        return self._next_turn(self._team.step(actions))

    def truncate(self, timestep: TimeStep) -> TimeStep:
        waiting = {
            agent: owed for agent, owed in self._owed.items() if agent not in timestep.acting
        }
        timestep = timestep._replace(
            finished=(*timestep.finished, *waiting), rewards={**timestep.rewards, **waiting}
        )
        return super().truncate(timestep)

    def state(self) -> Nest:
        return self.env.state()

    def _next_turn(self, outcome: StepResult) -> TimeStep:
        listed = self._team.listed(outcome.observations)
        observed = [agent for agent in listed if agent in outcome.observations]
        rewarded = [agent for agent in outcome.rewards if agent in self.spec.agents]
        for agent in dict.fromkeys((*observed, *rewarded)):
            if agent not in self._finished:
                self._owed[agent] = self._owed.get(agent, 0.0) + outcome.rewards.get(agent, 0.0)

        flagged = {agent: outcome.discount(agent) for agent in self._owed}
        discounts = {agent: value for agent, value in flagged.items() if value is not None}
        acting = [agent for agent in observed if agent in self._owed and agent not in discounts]
        if not acting:
            if EVERYONE in outcome.terminated and len(discounts) < len(self._owed):
                raise UsageError(
                    "The environment observes no live agent, so nobody can move, but it has not "
                    f"ended the episode with {EVERYONE!r}."
                )
            discounts = dict.fromkeys(self._owed, 0.0) | discounts
        rewards = {agent: self._owed.pop(agent) for agent in (*acting, *discounts)}
        self._owed |= dict.fromkeys(acting, 0.0)
        self._finished.update(discounts)
        return TimeStep(
            acting, list(discounts), outcome.observations, rewards, discounts, outcome.infos
        )
