"""What `mava-ext inspect` reports."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from dm_env import specs

from mava_ext.assembly import items
from mava_ext.assembly.system import System, grouped
from mava_ext.config.fitting import fit_to_spec
from mava_ext.config.request import read_request
from mava_ext.config.settings import Config
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.sources.spec_only import SpecSource, for_own_loop
from mava_ext.errors import UsageError
from mava_ext.play.evaluation.sides import sides_of_game
from mava_ext.specs.arrays import Transition
from mava_ext.specs.observations import ObservationCodec, ObservationConfig, within
from mava_ext.specs.sides import checked_sides
from mava_ext.specs.signatures import item_bytes, transition_signature
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Nest, leaves, tree_to_json

log = logging.getLogger("mava_ext")

Json = dict[str, Any]


def inspect(settings: Mapping[str, Any]) -> Json:
    """The spec as JSON, with how it was read, each agent's signature, and a row of replay."""
    config, origins, source, _ = read_request(None, settings)
    assert source is not None
    spec = grouped(source.probe()[0], config)
    config = fit_to_spec(config, origins, spec)
    checked_sides(config.sides, spec)
    try:
        system = System(config, spec)
    except UsageError as error:
        if "algo" in settings:
            raise
        # Specs and signatures still hold, and may be just what is needed to mend this.
        log.warning("Training would be refused. %s", error)
        system = None

    sides, spec = _sides(config, spec, source), _discretised(system) if system else spec
    signatures, report = transition_signature(spec, per_agent=True), spec.to_json()
    if system:
        signatures = _signatures(system, settings)
    for entry in report["agents"]:
        signature = signatures[entry["key"]]
        entry["signature"] = tree_to_json(signature)
        entry["bytes_per_transition"] = item_bytes(signature)
    return {"env": config.env, "algo": config.algo, "n_step": config.n_step, **report} | {
        "kind": spec.kind,
        "reading": _reading(spec),
        "sides": sides,
        "groups": {name: _group(spec, name, config) for name in spec.groups},
        "bytes_per_transition": sum(entry["bytes_per_transition"] for entry in report["agents"]),
        "bytes_per_replay_row": system.row_bytes if system else None,
        "replay_row": _replay_row(system) if system else None,
    }


def _signatures(system: System, settings: Mapping[str, Any]) -> dict[str, Transition]:
    """Those of the tables that `mava_ext.trainer` makes, given the same spec and settings.

    It has no environment to survey, so what `auto` chooses may differ from `system`.
    """
    source = SpecSource(system.config.env, spec=for_own_loop(system.spec))
    config, origins, *_ = read_request(None, {**settings, "env": source})
    return items.signatures(System(fit_to_spec(config, origins, source.spec), source.spec))


def _sides(config: Config, spec: TeamSpec, source: EnvSource) -> Json | None:
    """None for an environment that cannot be played yet, whose specs are still worth showing."""
    if len(spec.agents) == 1:
        return {}
    try:
        return {name: list(keys) for name, keys in sides_of_game(config, spec, source).items()}
    except Exception as error:
        log.warning("Random play failed, so sides are unknown. %s", error)
        return None


def _reading(spec: TeamSpec) -> str:
    """What the environment was understood to be, and how to say otherwise where it could be."""
    if spec.container == "bare":
        ((observations, actions, *_),) = spec.agents.values()
        nested = isinstance(actions, tuple | dict) and type(observations) is type(actions)
        if nested and len(observations) == len(actions):
            return "one agent with several parts (for a team, set env_kind=simultaneous)"
        return "one agent"
    count = len(spec.agents)
    moves = "turn-based" if spec.turn_based else "simultaneous"
    team = f"a team of {count} agent{'s' * (count > 1)}, with {moves} moves"
    if spec.container == "dict":
        return team
    return f"{team}, held in {spec.container}s (for one agent, set env_kind=single)"


def _group(spec: TeamSpec, name: str, config: Config) -> Json:
    """A group's agents, where its masks come from, and what the networks make of each entry."""
    agents, settings = spec.groups[name], config.for_group(name)
    observations, owner = spec.agents[agents[0]].observations, f"group {name!r}"
    try:
        codec = ObservationCodec(observations, settings.observation, owner)
    except UsageError:  # It has been reported, and the entries' names are what will mend it.
        codec = ObservationCodec((), ObservationConfig(), owner)
    names = [leaf.name for leaf in leaves(observations)] + [*spec.unsupported.get(agents[0], ())]
    names = list(
        dict.fromkeys(
            next((x.name for x in codec.sets if within(name, x.name)), name) for name in names
        )
    )
    images = dict(zip(codec.image_names, map(list, codec.image_shapes), strict=True))
    indices = {entry: [span[0], span[-1]] for entry, span in codec.spans.items() if span}
    return {
        "agents": [spec.keys[agent] for agent in agents],
        "mask": "observation" if codec.mask_path else spec.mask_source,
        "normalized": settings.normalize_observations,
        "entries": [
            {"name": entry, "indices": indices.get(entry), "image": images.get(entry)}
            for entry in names
        ],
    }


def _replay_row(system: System) -> Json:
    """The arrays of one row, by name. A sequence has time as its first axis."""

    def fields(nest: Nest) -> Json:
        stored = (leaf for leaf in leaves(nest) if leaf.spec is not None and leaf.spec.size)
        return {x.name: tree_to_json(specs.Array(x.spec.shape, x.spec.dtype)) for x in stored}

    row = jax.device_get(system.blank_row)
    return {
        "steps": system.windows.length,
        "period": system.windows.period,
        "groups": dict(zip(system.spec.groups, map(fields, row.groups), strict=True)),
        "team": fields(row._replace(groups=())),
    }


def _discretised(system: System) -> TeamSpec:
    """For a learner that chooses among candidates, an action is the index of one."""
    agents = dict(system.spec.agents)
    for members, needs in zip(system.spec.groups.values(), system.group_needs, strict=True):
        if needs.candidates:
            index = specs.DiscreteArray(needs.candidates, np.int32)
            agents |= {agent: agents[agent]._replace(actions=index) for agent in members}
    return dataclasses.replace(system.spec, agents=agents)
