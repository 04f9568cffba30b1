"""Environments whose `reset` and `step` serve a whole team, and the ways in which it may move."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from mava_ext.envs.adapters.gym_api import EVERYONE, GymApi, mask_method, needs_argument
from mava_ext.envs.adapters.wrapped import WrappedEnv, limit_flagged_as_termination, stated_limit
from mava_ext.envs.adapters.zoo_specs import state_spec, zoo_spec
from mava_ext.envs.base import TimeStep, UserEnv
from mava_ext.envs.faults import raised_in
from mava_ext.errors import UsageError
from mava_ext.specs import forms
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Nest

ByAgent = Mapping[AgentId, Any]


class StepResult(NamedTuple):
    """What a step returned. Either kind of flag may also be set for `EVERYONE`."""

    observations: ByAgent
    rewards: ByAgent
    terminated: ByAgent
    truncated: ByAgent
    infos: ByAgent

    def discount(self, agent: AgentId) -> float | None:
        """0 if the agent has terminated, 1 if it was truncated, and None if it lives on."""
        for key in (agent, EVERYONE):
            if self.terminated.get(key):
                return 0.0
            if self.truncated.get(key):
                return 1.0
        return None


class DictEnv:
    """PettingZoo's parallel interface, or RLlib's. Both give dicts by agent already."""

    def __init__(self, env: UserEnv) -> None:
        self.env, self._api, self._masks = env, GymApi(env), mask_method(env)
        self._masks_by_agent = self._masks is not None and needs_argument(self._masks)
        self.spec = self._read_spec()

    def reset(self, seed: int) -> StepResult:
        observations, infos = self._api.reset(seed)
        return self._with_masks(self._unpack(observations, {}, {}, {}, infos))

    def step(self, actions: ByAgent) -> StepResult:
        return self._with_masks(self._unpack(*self._api.step(actions)))

    def listed(self, observations: Iterable[AgentId]) -> list[AgentId]:
        """The agents that the environment counts as present."""
        agents = getattr(self.env, "agents", None)
        if agents is not None and (agents or not hasattr(self.env, "get_agent_ids")):
            return list(agents)
        known = set(getattr(self.env, "possible_agents", None) or ())
        return [agent for agent in observations if not known or agent in known]

    def _read_spec(self) -> TeamSpec:
        def start() -> list[AgentId]:
            return self.listed(self._api.reset(0)[0])

        return zoo_spec(self.env, start, turn_based=False)

    def _unpack(
        self, observations: Nest, rewards: Nest, terminated: Any, truncated: Any, infos: Any
    ) -> StepResult:
        for name, value in (("observations", observations), ("rewards", rewards)):
            if not isinstance(value, Mapping):
                raise UsageError(
                    f"The environment's {name} must be a dict by agent, "
                    f"not a {type(value).__name__}."
                )
        flags = self._flags(terminated, "terminations"), self._flags(truncated, "truncations")
        return StepResult(observations, rewards, *flags, self._infos(infos or {}))

    def _infos(self, infos: Any) -> ByAgent:
        """Masks for the whole team may stand beside the agents' own infos."""
        if not isinstance(infos, Mapping) or infos.get(forms.MASK) is None:
            return infos
        masks = forms.masks_by_agent(self.spec, infos[forms.MASK])
        own = {
            agent: {forms.MASK: mask, **(infos.get(agent) or {})} for agent, mask in masks.items()
        }
        return {**infos, **own}

    def _flags(self, flags: Any, field: str) -> ByAgent:
        if isinstance(flags, Mapping):
            return flags
        if forms.is_sequence(flags):
            return forms.by_position(list(self.spec.agents), flags, field)
        return {EVERYONE: flags}

    def _with_masks(self, outcome: StepResult) -> StepResult:
        if self._masks is None:
            return outcome
        observed = (agent for agent in outcome.observations if agent in self.spec.agents)
        living = [agent for agent in observed if outcome.discount(agent) != 0]
        if self._masks_by_agent:
            masks: ByAgent = {agent: self._masks(agent) for agent in living}
        else:
            masks = forms.masks_by_agent(self.spec, self._masks() if living else None)
        infos = dict(outcome.infos)
        for agent in living:
            infos[agent] = {forms.MASK: masks.get(agent), **(infos.get(agent) or {})}
        return outcome._replace(infos=infos)


class PackedEnv(DictEnv):
    """One Gymnasium environment that holds the team of `spec`, in tuples, lists or dicts."""

    def __init__(self, env: UserEnv, spec: TeamSpec) -> None:
        self.spec = spec
        self._finished: set[AgentId] = set()
        super().__init__(env)

    def reset(self, seed: int) -> StepResult:
        self._finished = set()
        return super().reset(seed)

    def step(self, actions: ByAgent) -> StepResult:
        outcome = super().step(forms.actions_in_env_form(self.spec, actions))
        if self.spec.container != "dict":
            self._finished.update(a for a in actions if outcome.discount(a) is not None)
        return outcome

    def listed(self, observations: Iterable[AgentId]) -> list[AgentId]:
        """A tuple keeps a place for an agent that has finished, whatever its flag says later."""
        return [
            agent
            for agent in observations
            if agent not in self._finished and agent not in (EVERYONE, "__common__")
        ]

    def _read_spec(self) -> TeamSpec:
        state = state_spec(self.env, lambda: self._api.reset(0))
        return dataclasses.replace(self.spec, state=state)

    def _unpack(
        self, observations: Nest, rewards: Nest, terminated: Any, truncated: Any, infos: Any
    ) -> StepResult:
        if forms.is_sequence(rewards):
            rewards = forms.by_position(list(self.spec.agents), rewards, "rewards")
        elif not isinstance(rewards, Mapping):
            rewards = dict.fromkeys(self.spec.agents, rewards)
        observations = forms.observations_by_agent(self.spec, observations)
        infos = forms.infos_by_agent(self.spec, infos)
        return super()._unpack(observations, rewards, terminated, truncated, infos)


class ParallelTeam(WrappedEnv):
    """All live agents act at once. Lives are tracked here: flags and `env.agents` can disagree."""

    def __init__(self, team: DictEnv) -> None:
        super().__init__(team.env)
        self._team, self.spec, self.episode_limit = team, team.spec, stated_limit(team.env)
        self._limit_as_termination = limit_flagged_as_termination(team.env)
        self._acting: list[AgentId] = []
        self._finished_but_listed: set[AgentId] = set()
        self._steps = 0

    def reset(self, seed: int) -> TimeStep:
        start = self._team.reset(seed)
        self._acting = self._team.listed(start.observations)
        self._finished_but_listed = set()
        self._steps = 0
        return TimeStep(self._acting, (), start.observations, {}, {}, start.infos)

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        outcome = self._team.step(actions)
        self._steps += 1
        listed = self._team.listed(outcome.observations)
        present, discounts = set(listed), {}
        for agent in self._acting:
            discount = outcome.discount(agent)
            if discount is not None:
                discounts[agent] = 1.0 if self._steps == self._limit_as_termination else discount
            elif agent not in present:
                discounts[agent] = 0.0

        # Some environments go on listing a finished agent. It is ignored unless its flags say that
        # it is alive again: then it counts as acting, and the batch raises an error for that.
        self._finished_but_listed = self._finished_but_listed.union(discounts) & present
        self._acting = [
            agent
            for agent in listed
            if outcome.discount(agent) is None
            and (
                agent not in self._finished_but_listed
                or agent in outcome.terminated
                or agent in outcome.truncated
            )
        ]
        observations, rewards, infos = outcome.observations, outcome.rewards, outcome.infos
        return TimeStep(self._acting, list(discounts), observations, rewards, discounts, infos)


class CycleTeam(ParallelTeam):
    """An AEC environment that says it is parallel. One step is a whole cycle of moves."""

    def __init__(self, env: UserEnv) -> None:
        from pettingzoo.utils.conversions import aec_to_parallel

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*render_mode")
            super().__init__(DictEnv(aec_to_parallel(env)))

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        try:
            return super().step(actions)
        except (AssertionError, ValueError) as error:
            if not raised_in(error, "pettingzoo.utils"):
                raise
            raise UsageError(
                "The environment's metadata says is_parallelizable, but it cannot be played in "
                f"whole cycles: {error} To play it turn by turn, set env_kind=turn_based."
            ) from error


class MoverTeam(WrappedEnv):
    """Takes turns as in RLlib: whoever is observed moves next, and the others wait.

    Rewards for a waiting agent are kept until its next turn, or the end of its life.
    """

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
