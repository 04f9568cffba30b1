"""Finds the inputs of a skill model, as `skills.features` and `skills.descriptor` name them.

Some are entries of the observation. The others come from sources: an `info.KEY`, or the user's
descriptor function. A `Describer` joins the sources' values into `View.described`.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from mava_ext.envs.adapters.trials import random_timesteps
from mava_ext.envs.base import TeamEnv
from mava_ext.errors import TrainingError, UsageError
from mava_ext.learners import registry
from mava_ext.learners.checked import blaming
from mava_ext.skills.base import SkillsConfig
from mava_ext.specs.codec import GroupCodec
from mava_ext.specs.features import (
    INFO,
    Describer,
    Descriptor,
    Features,
    InfoEntry,
    NotInInfo,
    Source,
    changed_size,
    read_source,
)
from mava_ext.specs.ids import AgentId
from mava_ext.specs.observations import ObservationCodec

_TRIAL_STEPS = 200


def sources(skills: SkillsConfig, observations: ObservationCodec) -> list[Source]:
    """Each `info.KEY` among the features, and then the descriptor."""
    found: list[Source] = [
        InfoEntry(str(item).removeprefix(INFO))
        for item in skills.features
        if _is_info(item, observations)
    ]
    if skills.descriptor:
        load = functools.partial(load_descriptor, skills.descriptor)
        found.append(Descriptor(skills.descriptor, load))
    return found


def describer(skills: SkillsConfig, observations: ObservationCodec) -> Describer | None:
    """None if there is nothing to describe, or until a new run has measured the sizes."""
    found = sources(skills, observations)
    return Describer(found, skills.sizes) if found and len(found) == len(skills.sizes) else None


def positions(skills: SkillsConfig, codec: GroupCodec) -> np.ndarray | None:
    """Where the features are in the observation's vector followed by `View.described`.

    None stands for the whole observation.
    """
    if skills.whole_observation:
        return None
    observations = codec.observations
    if codec.describer is None and sources(skills, observations):
        raise UsageError(
            "skills.sizes should have a number for each info.KEY in skills.features, and one for "
            "skills.descriptor. A new run fills it in."
        )
    spans = codec.describer.spans if codec.describer else []
    described = (observations.summary_size + np.array(span) for span in spans)
    parts = [
        next(described)
        if _is_info(item, observations)
        else observations.indices([item], "skills.features")
        for item in skills.features
    ]
    return np.concatenate([*parts, *described]).astype(np.int32)


def team_features(
    skills: Mapping[int, SkillsConfig], codecs: Sequence[GroupCodec]
) -> tuple[Features | None, ...]:
    """What each group's skill model reads. `skills` has the groups that have any, by number."""
    own = {g: positions(config, codecs[g]) for g, config in skills.items()}
    shared = {g: own[g] for g, config in skills.items() if config.scope == "team"}
    sets = {g: codecs[g].layout.sets for g in skills}
    return tuple(
        Features(g, shared if g in shared else {g: own[g]}, g in shared, sets) if g in own else None
        for g in range(len(codecs))
    )


def _is_info(item: int | str, observations: ObservationCodec) -> bool:
    """Whether `item` names a key of `info`. It does not if the observation has such an entry."""
    if not (isinstance(item, str) and item.startswith(INFO)):
        return False
    return not any(f"{name}.".startswith(f"{item}.") for name in observations.spans)


def load_descriptor(name: str, reload: bool = False) -> Callable:
    """The function, ready to be pickled. With `reload`, a file that has changed is run again."""
    if not (registry.is_code(name) or name in registry.names()):
        raise UsageError(
            f"skills.descriptor is {name!r}. Name a function as module:name or file.py:name, or "
            f"call mava_ext.register({name!r}, function) first."
        )
    with blaming(name, "its import"):
        function = registry.find(name, reload).code
    if not callable(function):
        raise UsageError(f"The descriptor {name!r} is not a function.")
    registry.export([name])
    return function


def measure_sizes(env: TeamEnv, agents: Sequence[AgentId], found: Sequence[Source]) -> list[int]:
    """How many values each source gives. What an `info` lacks at first may come with a step."""
    sizes: dict[int, int] = {}
    missing: dict[int, str] = {}
    for step in itertools.islice(random_timesteps(env), _TRIAL_STEPS):
        present = [agent for agent in step.acting if agent in agents]
        for agent, (s, source) in itertools.product(present, enumerate(found)):
            who = f"Agent {env.spec.keys[agent]!r}"
            try:
                with np.errstate(all="ignore"):
                    vector = read_source(source, step.observations[agent], step.infos.get(agent))
                if sizes.setdefault(s, len(vector)) != len(vector):
                    raise UsageError(changed_size(source, sizes[s], len(vector)))
            except NotInInfo as error:
                missing[s] = f"{who}: {error}."
            except (UsageError, TrainingError) as error:
                raise UsageError(f"{who}: {str(error).rstrip('.')}.") from error
    for s, source in enumerate(found):
        if s not in sizes:
            absent = f"No agent that uses {source.name} acted in {_TRIAL_STEPS} random moves."
            raise UsageError(missing.get(s, absent))
    return [sizes[s] for s in range(len(found))]
