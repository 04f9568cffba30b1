"""Between what a caller hands a team, in the environment's own forms, and the learners' arrays."""

import difflib
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mava_ext.envs.base import Statistics
from mava_ext.envs.infos import masked_agents
from mava_ext.errors import UsageError, suggest
from mava_ext.specs.actions import action_at
from mava_ext.specs.arrays import Action, Observation
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.forms import actions_in_env_form, infos_by_agent, observations_by_agent
from mava_ext.specs.frames import View
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import Masked, TeamSpec

log = logging.getLogger("mava_ext")

NOT_AGENTS = ("common", "world_state", "__all__", "__common__")
"""What PettingZoo, JaxMARL and RLlib put among the agents' observations."""
_LIKE_A_TYPO = 0.8

Places = dict[AgentId, tuple[int, int]]
"""For each agent, under the id that the caller used: its group, and its index there."""


def trained_with_masks(spec: TeamSpec, statistics: Statistics) -> dict[AgentId, Masked]:
    """The agents that had action masks beside their observations."""
    if spec.masked or not spec.mask_source:
        return masked_agents(spec, statistics)
    # Specs of formats 1 and 2 say only that somebody had one.
    everybody = spec.mask_source == "action_masks()" or len(spec.agents) == 1
    return dict.fromkeys(spec.agents, "always" if everybody else "sometimes")


class Reader:
    """Reads observations and writes actions for one team. It gives each warning once."""

    def __init__(self, codec: TeamCodec, statistics: Statistics) -> None:
        """`statistics` are what the run saved of its environment."""
        self._codec, self._spec = codec, codec.spec
        self._masked = trained_with_masks(codec.spec, statistics)
        self._warned: set[str] = set()

    def by_agent(self, observations: Any, infos: Any) -> tuple[Places, Mapping, Mapping]:
        """The agents that were given, with the observations and infos as dicts by agent."""
        observations = observations_by_agent(self._spec, observations)
        return self._places(observations), observations, infos_by_agent(self._spec, infos)

    def check_masks(
        self, places: Places, observations: Mapping, infos: Mapping, has_infos: bool
    ) -> None:
        """Refuses to act for an agent without the mask that it had in training.

        An agent that had a mask only at some steps is refused only if `infos` is missing.
        """
        for agent, (g, i) in places.items():
            group = self._codec.groups[g]
            masked = self._masked.get(group.agents[i]) if group.actions.mask_size else None
            needed = masked == "always" or (masked == "sometimes" and not has_infos)
            if needed and group.find_mask(observations[agent], infos.get(agent)) is None:
                by_method = self._spec.mask_source == "action_masks()"
                advice = 'infos={"action_mask": env.action_masks()}' if by_method else "infos=infos"
                raise UsageError(
                    f"Agent {agent!r} was trained with an action mask and was given none, so it "
                    f"could choose an illegal action. Pass {advice}, with an action_mask for each "
                    "agent that is to act. A mask of ones allows everything."
                )

    def read(
        self, observations: Any, infos: Any, needs_masks: bool = True
    ) -> tuple[Places, tuple[Observation, ...]]:
        """Checks one moment, and encodes it as [1, N, ...] with zeros for absent agents."""
        has_infos = infos is not None
        places, observations, infos = self.by_agent(observations, infos)
        groups = self._codec.groups
        values = [group.blank_values(1, len(group.agents)) for group in groups]
        for agent, (g, i) in places.items():
            try:
                groups[g].read(observations[agent], infos.get(agent), values[g], (0, i))
            except UsageError as error:
                raise UsageError(f"Agent {agent!r}: {error}.") from None
        encoded = tuple(group.encode(buffer) for group, buffer in zip(groups, values, strict=True))
        for agent, (g, i) in places.items():
            if not np.isfinite(encoded[g].vector[0, i]).all():
                raise UsageError(f"Agent {agent!r}: observation is NaN or infinite.")
        if needs_masks:
            self.check_masks(places, observations, infos, has_infos)
        return places, encoded

    def views(self, observations: Any, infos: Any) -> tuple[Places, list[View]]:
        """One moment as skill models see it: the observations, and what is described of them."""
        places, encoded = self.read(observations, infos, needs_masks=False)
        _, observations, infos = self.by_agent(observations, infos)
        groups = self._codec.groups
        described = [group.blank_described(1, len(group.agents)) for group in groups]
        for agent, (g, i) in places.items():
            if (describer := groups[g].describer) and (buffer := described[g]) is not None:
                try:
                    buffer[0, i] = describer(observations[agent], infos.get(agent))
                except UsageError as error:
                    raise UsageError(f"Agent {agent!r}: {error}.") from error
        views = (View.of(observation, None, None) for observation in encoded)
        return places, [v._replace(described=x) for v, x in zip(views, described, strict=True)]

    def write(self, actions: Sequence[Action], places: Places, observations: Any) -> Any:
        """The actions of the agents in `places`, in the form that answers `observations`."""
        groups = zip(self._codec.groups, actions, strict=True)
        decoded = [group.actions.decode(action) for group, action in groups]
        by_agent = {agent: action_at(decoded[g], (0, i)) for agent, (g, i) in places.items()}
        return actions_in_env_form(self._spec, by_agent, observations)

    def _places(self, observations: Mapping) -> Places:
        places, unknown = {}, []
        for given in observations:
            try:
                places[given] = self._codec.places[self._spec.find(given)]
            except UsageError:
                unknown.append(given)
        if not unknown:
            return places
        taken, keys = set(places.values()), self._spec.keys
        absent = [key for agent, key in keys.items() if self._codec.places[agent] not in taken]
        # Environments add entries of their own, so only what looks like a mistake is refused.
        for name in unknown:
            if places and name in NOT_AGENTS:
                continue
            if not places or difflib.get_close_matches(str(name), absent, 1, _LIKE_A_TYPO):
                raise UsageError(f"The team has no agent {name!r}. {suggest(name, absent)}")
            self._warn(
                f"The team has no agent {name!r}, so that entry gets no action. "
                + suggest(name, keys.values())
            )
        return places

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)
