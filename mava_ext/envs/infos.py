"""What is read from an environment's `info`: its measures, its shaping, and who has masks."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mava_ext.envs.base import Statistics
from mava_ext.specs.arrays import Array
from mava_ext.specs.ids import AgentId
from mava_ext.specs.observations import MASK_KEYS
from mava_ext.specs.team import Masked, TeamSpec

SHAPING_KEY = "shaped_reward"
MOST_MEASURES = 100
DEEPEST_MEASURE = 3
_GIVEN, _MISSING = "action_mask/", "no_action_mask/"


def is_number(value: object) -> bool:
    """True of one real number or flag: Python's, NumPy's or JAX's, or an array of just one."""
    if isinstance(value, int | float):
        return True
    kind = getattr(getattr(value, "dtype", None), "kind", "O")
    return kind in "biuf" and getattr(value, "size", None) == 1


def measures_in(info: Mapping[Any, Any]) -> dict[str, Array]:
    """The first `MOST_MEASURES` numbers in one agent's info. Nested names are joined with dots."""
    return dict(itertools.islice(_numbers(info, "", 1), MOST_MEASURES))


def shaping_in(info: Mapping[Any, Any], agent: object) -> Array | None:
    """The agent's shaping, given as a number or in a dict by agent. None if there is none."""
    value = info.get(SHAPING_KEY)
    if isinstance(value, Mapping):
        value = value.get(agent)
    return value if is_number(value) else None


def _numbers(info: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Array]]:
    for key, value in info.items():
        if key == SHAPING_KEY or key in MASK_KEYS:
            continue
        if is_number(value):
            yield f"{prefix}{key}", value
        elif isinstance(value, Mapping) and depth < DEEPEST_MEASURE:
            yield from _numbers(value, f"{prefix}{key}.", depth + 1)


def mask_statistics(spec: TeamSpec, given: Iterable[str], missing: Iterable[str]) -> Statistics:
    """Mask findings that `spec` lacks, from the keys of agents that acted with and without one.

    A spec knows only the first moves. Later findings go in the batch's statistics, which every
    loop saves with each checkpoint.
    """
    known = {spec.keys[agent]: how for agent, how in spec.masked.items()}
    names = [_GIVEN + key for key in given if key not in known]
    names += [_MISSING + key for key in missing if known.get(key) == "always"]
    return {name: np.array(1, np.int8) for name in names}


def masked_agents(spec: TeamSpec, statistics: Statistics) -> dict[AgentId, Masked]:
    """`spec.masked`, with what the run's `statistics` add to it."""
    later: dict[AgentId, Masked] = {
        agent: "sometimes"
        for agent, key in spec.keys.items()
        if _GIVEN + key in statistics or _MISSING + key in statistics
    }
    return {**spec.masked, **later}
