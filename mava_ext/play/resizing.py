"""A trained team at another size: with more or fewer agents, or more rows in its sets."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from dm_env import specs

from mava_ext.assembly.system import System
from mava_ext.config.settings import AgentConfig, Config, merge
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.play.reading import NOT_AGENTS
from mava_ext.specs.forms import is_sequence
from mava_ext.specs.ids import AgentId, id_text
from mava_ext.specs.observations import within
from mava_ext.specs.sets import is_padded, set_rows
from mava_ext.specs.sides import Sides
from mava_ext.specs.team import AgentSpec, TeamSpec, id_prefix
from mava_ext.specs.trees import Leaf, SetArray, leaves, tree_to_json, unflatten


def can_resize(system: System) -> bool:
    pairs = zip(system.groups, system.codec.groups, strict=True)
    return any(not config.agent_ids or codec.layout.sets for config, codec in pairs)


def resized(
    system: System, policy: Params, spec: TeamSpec, sides: Sides
) -> tuple[System, Params] | None:
    """The team for the agents of `spec`. None if they differ in more than size, or not at all."""
    homes = {
        agent: _group_that_plays(system, spec.keys[agent], x) for agent, x in spec.agents.items()
    }
    rows = [_rows_needed(system, spec, agent, g) for agent, g in homes.items() if g is not None]
    more_rows = any(rows)
    if len(rows) < len(homes) or not (more_rows or system.spec.differences(spec)):
        return None
    names, groups, side_of = list(system.spec.groups), {}, _side_by_key(system, sides)
    for g in dict.fromkeys(g for g in homes.values() if g is not None):
        keys = [spec.keys[agent] for agent, home in homes.items() if home == g]
        if system.groups[g].agent_ids and tuple(keys) != system.codec.groups[g].keys:
            return None
        room = {"observation": {"max_rows": max(rows)}} if more_rows else {}
        groups[names[g]] = merge(system.config.groups.get(names[g], {}), {"agents": keys} | room)
        usual = side_of[system.codec.groups[g].keys[-1]]
        side_of |= {key: side_of.get(key, usual) for key in keys}

    keys = list(spec.keys.values())
    new_sides = {x: [k for k in keys if side_of[k] == x] for x in map(side_of.__getitem__, keys)}
    config: Config = system.config.model_copy(update={"groups": groups, "sides": new_sides})
    other = System(config, spec, with_partners=False)
    params = tuple(policy[names.index(name)] for name in other.spec.groups)
    wanted = jax.eval_shape(lambda: other.learner.policy(other.learner.init(jax.random.key(0))))
    if jax.tree.map(np.shape, wanted) != jax.tree.map(np.shape, params):
        raise UsageError(
            "This team's networks depend on the number of its agents or of their entities, so it "
            "plays only at the size that it was trained at. For any size, train with "
            "network.encoder=pool or attention, and a learner whose weights do not count agents."
        )
    return other, params


def spec_for(system: System, observations: Any) -> TeamSpec | None:
    """The team's spec, with the agents and rows that one moment shows. None if nothing is new."""
    spec = system.spec
    agents, masked = dict(spec.agents), dict(spec.masked)
    if spec.container == "bare":
        observations = dict.fromkeys(agents, observations)
    elif spec.container != "dict" and is_sequence(observations):
        if len(observations) != len(agents) and _is_one_group_without_ids(system):
            ids = [
                *agents,
                *(f"{next(iter(spec.groups))}_{i}" for i in range(len(agents), len(observations))),
            ]
            agents = dict.fromkeys(ids[: len(observations)], agents[ids[0]])
            masked = dict.fromkeys(agents, masked[ids[0]]) if ids[0] in masked else {}
        observations = dict(zip(agents, observations, strict=False))
    if not isinstance(observations, Mapping):
        return None

    known, homes = {key: a for a, key in spec.keys.items()}, dict[AgentId, int]()
    seen: dict[int, list[Any]] = {}
    for agent in (*agents, *observations):
        own = agent if agent in spec.agents else known.get(id_text(agent))
        g = system.codec.places[own][0] if own is not None else _group_without_ids(system, agent)
        if g is not None:
            homes[agent if own is None else own] = g
            seen.setdefault(g, []).extend([observations[agent]] if agent in observations else [])
    by_group = {g: _with_rows_seen(system, g, values) for g, values in seen.items()}
    first = [group.agents[0] for group in system.codec.groups]
    if homes.keys() == spec.agents.keys() and all(
        own is spec.agents[first[g]] for g, own in by_group.items()
    ):
        return None
    masked |= {
        a: masked[first[g]] for a, g in homes.items() if a not in agents and first[g] in masked
    }
    agents = {agent: by_group[g] for agent, g in homes.items()}
    return dataclasses.replace(spec, agents=agents, groups={}, masked=masked, largest={})


def _with_rows_seen(system: System, g: int, observations: list[Any]) -> AgentSpec:
    """The group's spec itself, unless these observations of its agents have other rows."""
    own, config = system.spec.agents[system.codec.groups[g].agents[0]], system.groups[g]

    def fitted(leaf: Leaf) -> Any:
        spec = leaf.spec
        if not (observations and _is_set(leaf, config)):
            return spec
        try:
            values = [leaf.pick(x) for x in observations]
            if not isinstance(spec, SetArray) or is_padded(spec, values[0]):
                rows = np.shape(values[0])[-len(spec.shape)]
            else:
                # Each new size is compiled, so room grows in steps.
                most = max(len(set_rows(spec, value, "")) for value in values)
                rows = spec.shape[0] if most <= spec.shape[0] else 1 << most.bit_length()
        except (KeyError, IndexError, TypeError, ValueError):
            return spec  # Reading the observation will say what is wrong with it.
        return spec if rows == spec.shape[0] else _with_first_axis(spec, rows)

    before = list(leaves(own.observations))
    after = list(map(fitted, before))
    same = all(new is old.spec for new, old in zip(after, before, strict=True))
    return own if same else own._replace(observations=unflatten(own.observations, after))


def _with_first_axis(spec: specs.Array, rows: int) -> specs.Array:
    shape = (rows, *spec.shape[1:])
    if isinstance(spec, SetArray):
        return SetArray(shape, spec.element, spec.form)
    if not isinstance(spec, specs.BoundedArray):
        return specs.Array(shape, spec.dtype)
    return type(spec)(shape, spec.dtype, spec.minimum.min(), spec.maximum.max())


def _rows_needed(system: System, spec: TeamSpec, agent: AgentId, g: int) -> int:
    """The `max_rows` that an agent's `Sequence` and `Graph` spaces need, or 0 for no more."""
    sets = [x for x in leaves(spec.agents[agent].observations) if isinstance(x.spec, SetArray)]
    if agent in spec.largest:  # The spec is an environment's own.
        headroom = 1 if system.groups[g].network.encoder == "flat" else 2
        wanted = [headroom * int(spec.largest[agent].get(leaf.name, 0)) for leaf in sets]
    else:
        wanted = [leaf.spec.shape[0] for leaf in sets]
    return max((x for x in wanted if x > system.groups[g].observation.max_rows), default=0)


def _group_that_plays(system: System, key: str, own: AgentSpec) -> int | None:
    """The group whose policy can play this agent."""
    spec = system.spec
    known = spec.find(key) if spec.has_key(key) else None
    g = _group_without_ids(system, key) if known is None else system.codec.places[known][0]
    if g is None:
        return None
    theirs, config = spec.agents[system.codec.groups[g].agents[0]], system.groups[g]

    def form(agent: AgentSpec) -> Any:
        """Bounds are left out, since a larger world often has wider ones."""
        seen = leaves(agent.observations)
        shapes = [(x.path, x.spec.shape[_is_set(x, config) :], x.spec.dtype) for x in seen]
        return shapes, tree_to_json(agent.actions)

    return g if own is theirs or form(own) == form(theirs) else None


def _group_without_ids(system: System, agent: AgentId) -> int | None:
    """For a newcomer, the group without ids whose agents are named as it is."""
    for g, (config, group) in enumerate(zip(system.groups, system.codec.groups, strict=True)):
        if not config.agent_ids and id_prefix(agent) == id_prefix(group.keys[-1]):
            return None if agent in NOT_AGENTS else g
    return None


def _is_one_group_without_ids(system: System) -> bool:
    return len(system.groups) == 1 and not system.groups[0].agent_ids


def _is_set(leaf: Leaf, config: AgentConfig) -> bool:
    named = any(within(leaf.name, key) for key in config.observation.entities)
    return named or isinstance(leaf.spec, SetArray)


def _side_by_key(system: System, sides: Sides) -> dict[str, str]:
    sides = sides or {"team": tuple(system.spec.keys.values())}
    return {key: name for name, keys in sides.items() for key in keys}
