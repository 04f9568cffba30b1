"""Reads the `dm_env` timesteps of a user's own loop into frames, and follows each agent's life."""

import types
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, cast

import dm_env
import numpy as np

from mava_ext.assembly.items import stores_masks
from mava_ext.assembly.system import System
from mava_ext.envs.adapters.mava_style import STATE
from mava_ext.envs.base import TeamEnv, TimeStep
from mava_ext.envs.frames import FrameBuilder, without_divergence
from mava_ext.envs.infos import is_number
from mava_ext.errors import TrainingError, UsageError
from mava_ext.play.reading import NOT_AGENTS, Reader
from mava_ext.specs.actions import idle_action
from mava_ext.specs.arrays import Action
from mava_ext.specs.forms import by_position, infos_by_agent
from mava_ext.specs.frames import Frame
from mava_ext.specs.ids import AgentId
from mava_ext.specs.observations import read_leaf
from mava_ext.specs.trees import Nest, leaves, unflatten

ByAgent = dict[AgentId, Any]


class Moment(NamedTuple):
    """An episode after one of its timesteps."""

    frame: Frame
    acting: list[AgentId]
    observations: ByAgent
    """A copy of every agent's latest. One that has not been seen has a blank."""
    owed: ByAgent
    """For each living agent, what it has earned while waiting for its turn."""
    ended: frozenset[AgentId]


class TimestepReader:
    """A timestep that it refuses changes nothing, so a mended one can follow."""

    def __init__(self, system: System) -> None:
        self._system, self._spec = system, system.spec
        self._frames = FrameBuilder(system.codec, system.spec, 1)
        self._reader = Reader(system.codec, {})
        self._blank = {a: idle_action(own.observations) for a, own in self._spec.agents.items()}

    def is_bare(self, values: Any) -> bool:
        """Whether `values` are a lone agent's own, and not in a dict under its id."""
        in_dict = isinstance(values, Mapping) and values.keys() == self._spec.agents.keys()
        return self._spec.container == "bare" and not in_dict

    def by_agent(self, values: Any, what: str) -> ByAgent:
        spec = self._spec
        if self.is_bare(values):
            values = dict.fromkeys(spec.agents, values)
        elif not isinstance(values, Mapping):
            if spec.container == "dict":
                raise UsageError(
                    f"The {what} must be a dict by agent, not {type(values).__name__}."
                )
            values = by_position(list(spec.agents), values, what)
        named = (a for a in values if a in spec.agents or a not in NOT_AGENTS)
        return {spec.find(a): values[a] for a in named if values[a] is not None}

    def copy(self, agent: AgentId, value: Nest, field: str) -> Nest:
        """An agent's `observation` or `action`, checked and in the types of its spec."""
        spec = getattr(self._spec.agents[agent], f"{field}s")
        try:
            arrays = [np.array(read_leaf(x, value, field), x.spec.dtype) for x in leaves(spec)]
        except (UsageError, TrainingError) as error:
            raise type(error)(f"Agent {self._spec.keys[agent]!r}: {error}.") from None
        return unflatten(spec, arrays)

    def first(self, timestep: dm_env.TimeStep, extras: Any, infos: Any) -> Moment:
        seen = self.by_agent(timestep.observation, "observations")
        if not seen:
            raise UsageError("An episode's first timestep must observe at least one agent.")
        self._frames.begin_episode(0)
        start = TimeStep(list(seen), (), seen, {}, {}, self._infos(infos))
        owed = dict.fromkeys(self._spec.agents if self._spec.turn_based else seen, 0.0)
        return self._accept(start, self._state(extras), owed, None)

    def next(
        self,
        now: Moment,
        actions: tuple[Action, ...],
        movers: Collection[AgentId],
        timestep: dm_env.TimeStep,
        extras: Any,
        infos: Any,
    ) -> tuple[Frame, Moment]:
        """The frame that `movers` acted on, without agents that had left, and what followed."""
        seen = self.by_agent(timestep.observation, "observations")
        sharers = [*now.owed, *seen] if self._spec.turn_based else seen or now.owed
        rewards = self._numbers(timestep.reward, "reward", sharers)
        discounts = self._numbers(timestep.discount, "discount", [*sharers, *rewards])
        discounts |= self._mava_discounts(timestep, seen)
        terminated = {agent for agent, discount in discounts.items() if discount == 0}
        if is_number(timestep.reward):
            rewards = self._numbers(timestep.reward, "reward", [*sharers, *terminated])
        # An agent's time limit does not show in a timestep: it is just missing from the next.
        listed = {*seen, *rewards, *terminated}
        left = [] if self._spec.turn_based else [a for a in now.acting if a not in listed]
        self._check_moves(now, left, movers, timestep, seen, rewards, terminated)

        # Mava's environments go on listing a dead agent.
        dead = {a for a in now.ended if a in terminated or timestep.last() or is_mavas(seen.get(a))}
        living = [a for a in {**now.owed, **seen} if a not in dead and a not in left]
        finished = [a for a in living if timestep.last() or a in terminated]
        self._check_endings(now, finished, discounts)
        acting = [a for a in living if a in seen and a not in finished]
        if not (acting or timestep.last()):
            raise UsageError("This timestep observes nobody who can act, so it must be the last.")
        earned = {a: now.owed.get(a, 0.0) + rewards.get(a, 0.0) for a in living}
        owed = {a: 0.0 if a in seen else earned[a] for a in living if a not in finished}
        result = TimeStep(acting, finished, seen, earned, discounts, self._infos(infos))

        with self._frames.undoing_on_error():
            now = self._without(now, left) if left else now
            self._frames.begin_step(actions, np.ones(1, bool))
            self._frames.steps[0] += 1
            result = without_divergence(result, None)[0]
            return now.frame, self._accept(result, self._state(extras), owed, now)

    def _without(self, now: Moment, left: list[AgentId]) -> Moment:
        """The moment again, now that it is known to have ended these agents' lives."""
        for agent in left:
            self._frames.finish(0, agent)
        views = []
        for group, view in zip(self._system.codec.groups, now.frame.groups, strict=True):
            gone = np.array([agent in left for agent in group.agents])
            views.append(view._replace(acting=view.acting & ~gone, done=view.done | gone))
        return now._replace(
            frame=now.frame._replace(groups=tuple(views)),
            acting=[agent for agent in now.acting if agent not in left],
            ended=now.ended.union(left),
        )

    def _accept(
        self, timestep: TimeStep, state: Nest, owed: ByAgent, before: Moment | None
    ) -> Moment:
        agents = (a for a in (*timestep.acting, *timestep.finished) if a in timestep.observations)
        copies = {a: self.copy(a, timestep.observations[a], "observation") for a in agents}
        self._check_masks(timestep)
        self._frames.write(0, timestep, cast(TeamEnv, types.SimpleNamespace(state=lambda: state)))
        return Moment(
            self._frames.frame(),
            list(timestep.acting),
            (before.observations if before else self._blank) | copies,
            owed,
            frozenset(timestep.finished).union(before.ended if before else ()),
        )

    def _numbers(self, values: Any, what: str, sharers: Collection[AgentId]) -> ByAgent:
        """Rewards or discounts by agent. One number is everyone's."""
        if values is None:
            raise UsageError(f"The timestep has no {what}. Only an episode's first may lack one.")
        given = (
            dict.fromkeys(sharers, values)
            if is_number(values)
            else self.by_agent(values, f"{what}s")
        )
        for agent, value in given.items():
            if not is_number(value):
                raise UsageError(
                    f"Agent {self._spec.keys[agent]!r}: {what} is {repr(value)[:80]}, but it must "
                    "be one number."
                )
        return {agent: float(np.asarray(value).item()) for agent, value in given.items()}

    def _mava_discounts(self, timestep: dm_env.TimeStep, seen: ByAgent) -> ByAgent:
        """id-mava's wrappers give 1 when one agent dies, and 0 when only time has run out."""
        theirs = [agent for agent, observation in seen.items() if is_mavas(observation)]
        if not timestep.last():
            return {agent: 0.0 for agent in theirs if np.any(seen[agent].terminal)}
        return dict.fromkeys(theirs, 1.0) if self._at_limit else {}

    @property
    def _at_limit(self) -> bool:
        return self._frames.steps[0] + 1 == self._system.config.episode_limit

    def _check_moves(
        self,
        now: Moment,
        left: list[AgentId],
        movers: Collection[AgentId],
        timestep: dm_env.TimeStep,
        seen: ByAgent,
        rewards: ByAgent,
        terminated: Collection[AgentId],
    ) -> None:
        if self._at_limit and not timestep.last():
            raise UsageError(
                f"The episode has reached episode_limit ({self._system.config.episode_limit:,}), "
                "and only your loop can end it. Pass a last timestep, or raise the setting."
            )
        if left == now.acting:
            raise UsageError("The timestep has nothing for any of the agents that acted.")
        for agent in (agent for agent in now.acting if agent not in left):
            needed = {"action": agent in movers}
            if not self._spec.turn_based:
                needed["reward"] = agent in rewards
                needed["observation"] = agent in seen or agent in terminated
            if missing := [name for name, found in needed.items() if not found]:
                raise UsageError(
                    f"Agent {self._spec.keys[agent]!r} has no {missing[0]} in step "
                    f"{self._frames.steps[0] + 1} of its episode. If it has left, leave it out of "
                    "the whole timestep. If it has just terminated, give it a discount of 0."
                )

    def _check_endings(self, now: Moment, finished: list[AgentId], discounts: ByAgent) -> None:
        for agent in (agent for agent in finished if agent not in discounts):
            g, i = self._system.codec.places[agent]
            if agent in now.acting or now.frame.groups[g].moves[0, i]:
                raise UsageError(
                    f"Agent {self._spec.keys[agent]!r} has no discount in the last timestep. Give "
                    "0 if it has terminated, and 1 if only time has run out."
                )

    def _check_masks(self, timestep: TimeStep) -> None:
        codec, infos = self._system.codec, timestep.infos
        places = {agent: codec.places[agent] for agent in timestep.acting}
        self._reader.check_masks(places, timestep.observations, infos, any(infos.values()))
        for agent, (g, _) in places.items():
            group = codec.groups[g]
            beside = group.actions.mask_size and not group.observations.mask_path
            masked = beside and group.find_mask(None, infos.get(agent)) is not None
            if masked and not stores_masks(self._system, g):
                raise UsageError(
                    f"Agent {self._spec.keys[agent]!r} has an action_mask in its info, for which "
                    "its table has no place. Make the spec from an environment that gives a mask "
                    "at reset, or put the mask in the observation."
                )

    def _infos(self, infos: Any) -> Mapping[AgentId, Any]:
        if self._spec.container == "bare":
            return self.by_agent(infos, "infos")
        return infos_by_agent(self._spec, infos)

    def _state(self, extras: Any) -> Nest:
        if self._system.codec.state is None:
            return None
        if not (isinstance(extras, Mapping) and STATE in extras):
            raise UsageError(
                f"The spec has a global state, so each timestep needs extras[{STATE!r}]."
            )
        return extras[STATE]


def is_mavas(observation: Nest) -> bool:
    """Whether it has the fields of id-mava's observations."""
    return hasattr(observation, "legal_actions") and hasattr(observation, "terminal")
