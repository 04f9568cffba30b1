"""The description of a team, from which signatures, replay and networks are all derived."""

import copy
import dataclasses
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from dm_env import specs

from mava_ext.errors import UsageError, suggest
from mava_ext.specs.ids import AgentId, distinct_keys, id_from_json, id_text, id_to_json
from mava_ext.specs.sets import has_set_spaces, with_rows, without_new_sets
from mava_ext.specs.trees import Nest, describe, leaves, tree_from_json, tree_to_json

Kind = Literal["single", "simultaneous", "turn_based"]
"""Whether an environment has one bare agent, or agents that move together, or in turn."""
Masked = Literal["always", "sometimes"]
"""Whether an agent had an action mask every time that it acted."""

MOST_AGENTS = 10_000


class AgentSpec(NamedTuple):
    """One agent's nests of `dm_env` specs, with the fields of Acme's `EnvironmentSpec`."""

    observations: Nest
    actions: Nest
    rewards: Nest = specs.Array((), np.float32)
    discounts: Nest = specs.BoundedArray((), np.float32, 0.0, 1.0)


@dataclasses.dataclass(frozen=True, eq=False)
class TeamSpec:
    """Every agent's specs, in the environment's order."""

    agents: Mapping[AgentId, AgentSpec]
    extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    state: Nest = None
    """The spec of the global state, if the environment has one."""
    turn_based: bool = False
    groups: Mapping[str, tuple[AgentId, ...]] = dataclasses.field(default_factory=dict)
    """Agents that learn side by side. Those left out are grouped by their specs and names."""
    container: Literal["dict", "tuple", "list", "bare"] = "dict"
    """What holds the agents' observations and actions. `bare` is one agent's, as in Gymnasium."""
    mask_source: Literal["info", "action_masks()"] | None = None
    """Where the environment gave action masks, if it did so outside the observation."""
    masked: Mapping[AgentId, Masked] = dataclasses.field(default_factory=dict)
    """The agents that had such masks in the first moves. `envs.infos` adds those found later."""
    masks_show_turn: bool = False
    """Whether the game is turn-based, and a waiting player's mask allows nothing."""
    joins_late: bool = False
    """Whether agents move together, and some are absent when an episode starts."""
    isolated: bool = False
    """Whether each copy of the environment needs a process of its own."""
    unsupported: Mapping[AgentId, Mapping[str, str]] = dataclasses.field(default_factory=dict)
    """For each agent, the observation's entries that have no spec, with the type of their space.
    It is not saved."""
    largest: Mapping[AgentId, Mapping[str, float]] = dataclasses.field(default_factory=dict)
    """For each agent and observation entry, the largest magnitude in a sample, or for a set the
    most entities. It is not saved."""

    def __post_init__(self) -> None:
        if not self.agents:
            raise UsageError("The environment has no agents.")
        check_team_size(len(self.agents))
        object.__setattr__(self, "groups", _complete_groups(self.agents, self.groups))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TeamSpec) and self.to_json() == other.to_json()

    @property
    def kind(self) -> Kind:
        """`single` for one bare agent, and otherwise `turn_based` or `simultaneous`."""
        if self.container == "bare":
            return "single"
        return "turn_based" if self.turn_based else "simultaneous"

    @cached_property
    def keys(self) -> dict[AgentId, str]:
        """Each agent's name in signatures, files and JSON."""
        return distinct_keys(self.agents)

    @cached_property
    def _by_key(self) -> dict[str, AgentId]:
        return {key: agent for agent, key in self.keys.items()}

    def find(self, agent: AgentId) -> AgentId:
        """The spec's own id for an id or a key."""
        agent = id_from_json(agent)  # Files hold a tuple as a list.
        if agent in self.agents:
            return agent
        if id_text(agent) in self._by_key:
            return self._by_key[id_text(agent)]
        raise UsageError(f"The team has no agent {agent!r}. {suggest(agent, self._by_key)}")

    def has_key(self, key: str) -> bool:
        return key in self._by_key

    def with_rows(self, rows: Mapping[str, int]) -> "TeamSpec":
        """The same team, with each group's room for entities in a `Sequence` or a `Graph`."""
        agents = dict(self.agents)
        for name, members in self.groups.items():
            if has_set_spaces((own := agents[members[0]]).observations):
                own = own._replace(observations=with_rows(own.observations, rows[name]))
                agents |= dict.fromkeys(members, own)
        unchanged = all(agents[agent] is own for agent, own in self.agents.items())
        return self if unchanged else dataclasses.replace(self, agents=agents)

    def regroup(self, groups: Mapping[str, Iterable[AgentId]]) -> "TeamSpec":
        """The same team with these groups; the other agents are grouped as usual."""
        chosen = {name: tuple(map(self.find, agents)) for name, agents in groups.items()}
        return dataclasses.replace(self, groups=chosen)

    def read_like(self, other: "TeamSpec") -> "TeamSpec":
        """The same team, with what trial moves found in `other`, a copy of its environment."""
        masked = {other.keys[agent]: how for agent, how in other.masked.items()}
        spec = copy.copy(self)  # `replace` would work the groups out again.
        vars(spec).update(
            mask_source=other.mask_source,
            masked={agent: masked[key] for agent, key in self.keys.items() if key in masked},
            masks_show_turn=other.masks_show_turn,
            joins_late=other.joins_late,
            isolated=other.isolated,
        )
        return spec

    def get_agent_ids(self) -> list[AgentId]:
        """As in id-mava, like the other getters. Its agent types are the `groups`."""
        return list(self.agents)

    def get_agent_specs(self) -> dict[AgentId, AgentSpec]:
        return dict(self.agents)

    def get_extra_specs(self) -> dict[str, Any]:
        return dict(self.extras)

    def get_state_spec(self) -> Nest:
        return self.state

    def get_agent_types(self) -> list[str]:
        return list(self.groups)

    def get_agents_by_type(self) -> dict[str, list[AgentId]]:
        return {name: list(agents) for name, agents in self.groups.items()}

    def get_agent_type_specs(self) -> dict[str, AgentSpec]:
        return {name: self.agents[agents[0]] for name, agents in self.groups.items()}

    def differences(
        self, other: "TeamSpec", with_state: bool = False, in_order: bool = False
    ) -> list[str]:
        """How the agents of `other` differ from these, one sentence each. Empty if they fit.

        With `in_order`, the order of a Dict's keys counts, as it does for a trained network.
        """

        def differ(old: Nest, new: Nest) -> bool:
            if old is None or new is None:
                return old is not new
            new = without_new_sets(new, old)
            reordered = [x.path for x in leaves(old)] != [x.path for x in leaves(new)]
            before, after = (tree_to_json(with_rows(x, 1)) for x in (old, new))
            return before != after or (in_order and reordered)

        mine, theirs = self._by_key, other._by_key
        found = [f"agent {key!r} is missing" for key in mine if key not in theirs]
        found += [f"agent {key!r} is new" for key in theirs if key not in mine]
        for key in (key for key in mine if key in theirs):
            for field in ("observations", "actions"):
                old = getattr(self.agents[mine[key]], field)
                new = getattr(other.agents[theirs[key]], field)
                if old is not new and differ(old, new):
                    found.append(f"{key!r} has {field} {describe(new)}, not {describe(old)}")
        if self.turn_based != other.turn_based:
            found.append(f"the game is {'' if other.turn_based else 'not '}turn-based")
        if with_state and differ(self.state, other.state):
            old, new = ("absent" if s is None else describe(s) for s in (self.state, other.state))
            found.append(f"the global state is {new}, not {old}")
        return found

    def to_json(self) -> dict[str, Any]:
        group_of = {agent: name for name, agents in self.groups.items() for agent in agents}
        return {
            "agents": [
                {"id": id_to_json(agent), "key": self.keys[agent], "group": group_of[agent]}
                | dict(zip(_JSON_FIELDS, map(tree_to_json, spec), strict=True))
                | ({"masked": self.masked[agent]} if agent in self.masked else {})
                for agent, spec in self.agents.items()
            ],
            "extras": {name: tree_to_json(spec) for name, spec in self.extras.items()},
            "state": None if self.state is None else tree_to_json(self.state),
            "turn_based": self.turn_based,
            "bare": self.container == "bare",
        } | {x: value for x, usual in _OPTIONAL.items() if (value := vars(self)[x]) not in usual}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "TeamSpec":
        check_team_size(len(data["agents"]))
        if data["bare"]:
            data = {**data, "container": "bare"}
        agents, masked, groups = {}, {}, dict[str, list[AgentId]]()
        for entry in data["agents"]:
            agent = id_from_json(entry["id"])
            agents[agent] = AgentSpec(*(tree_from_json(entry[field]) for field in _JSON_FIELDS))
            groups.setdefault(entry["group"], []).append(agent)
            if "masked" in entry:
                masked[agent] = entry["masked"]
        return cls(
            agents,
            extras={name: tree_from_json(spec) for name, spec in data["extras"].items()},
            state=None if data["state"] is None else tree_from_json(data["state"]),
            turn_based=data["turn_based"],
            groups={name: tuple(members) for name, members in groups.items()},
            masked=masked,
            **{name: data[name] for name in _OPTIONAL if name in data},
        )

    @classmethod
    def from_mava(cls, spec: Any) -> "TeamSpec":
        """From id-mava's `MAEnvironmentSpec`, or anything else with its getters."""
        if isinstance(spec, cls):
            return spec
        agents = {
            agent: AgentSpec(each.observations, each.actions, each.rewards, each.discounts)
            for agent, each in spec.get_agent_specs().items()
        }
        return cls(agents, extras=dict(spec.get_extra_specs() or {}))


_JSON_FIELDS = ("observation", "action", "reward", "discount")
_OPTIONAL = {
    "container": ("dict", "bare"),
    "mask_source": (None,),
    "masks_show_turn": (False,),
    "joins_late": (False,),
    "isolated": (False,),
}
"""Fields that JSON leaves out when they have one of these values."""


def check_team_size(count: int) -> None:
    """Call it before doing anything for each agent, so that an absurd team is refused at once."""
    if count > MOST_AGENTS:
        raise UsageError(f"A team has a limit of {MOST_AGENTS:,} agents; this one has {count:,}.")


def how_masked(had_masks: Mapping[AgentId, Iterable[bool]]) -> dict[AgentId, Masked]:
    """`TeamSpec.masked`, from whether each agent had a mask each time that it acted."""
    return {a: "always" if all(had) else "sometimes" for a, had in had_masks.items() if any(had)}


def id_prefix(agent: AgentId) -> str:
    """`red_scout` for `red_scout_0`; empty for ids that are not a name and a number."""
    match = re.fullmatch(r"(\D.*?)[_\- ]?\d+", agent) if isinstance(agent, str) else None
    return match[1] if match else ""


def _complete_groups(
    agents: Mapping[AgentId, AgentSpec], chosen: Mapping[str, Sequence[AgentId]]
) -> dict[str, tuple[AgentId, ...]]:
    # The agents of a large team usually share their specs, so each object is described once.
    nests = {id(nest): nest for spec in agents.values() for nest in spec}
    texts = {identity: json.dumps(tree_to_json(nest)) for identity, nest in nests.items()}
    shape = {agent: tuple(texts[id(nest)] for nest in spec) for agent, spec in agents.items()}
    placed = Counter(agent for members in chosen.values() for agent in members)
    for name, members in chosen.items():
        if twice := [agent for agent in members if placed[agent] > 1]:
            raise UsageError(f"Agent {twice[0]!r} is listed in more than one group.")
        if len({shape[agent] for agent in members}) != 1:
            raise UsageError(f"Group {name!r} needs one or more agents, all with equal specs.")

    alike: dict[tuple[tuple[str, ...], str], list[AgentId]] = {}
    for agent in agents:
        if agent not in placed:
            alike.setdefault((shape[agent], id_prefix(agent)), []).append(agent)
    groups = dict(chosen)
    for (_, prefix), members in alike.items():
        stem = prefix or (id_text(members[0]) if len(members) == 1 else "team")
        name = stem = re.sub(r"[^\w-]+", "_", stem).strip("_") or "team"
        numbers = itertools.count(2)
        while name in groups:
            name = f"{stem}-{next(numbers)}"
        groups[name] = members

    # The environment's order decides, so that a saved spec gives the same groups back.
    place = {agent: index for index, agent in enumerate(agents)}
    ordered = {name: tuple(sorted(group, key=place.__getitem__)) for name, group in groups.items()}
    return dict(sorted(ordered.items(), key=lambda group: place[group[1][0]]))
