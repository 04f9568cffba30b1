"""Who plays together, in a game whose sides have opposed rewards."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from mava_ext.errors import UsageError
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import TeamSpec

Sides = dict[str, tuple[str, ...]]
"""The keys of each side's agents, by the side's name. Empty if all play together."""


def checked_sides(given: Mapping[str, Iterable[AgentId]], spec: TeamSpec) -> Sides:
    """The setting `sides`, with keys for ids. It must put every agent on exactly one side."""
    sides: Sides = {}
    for name, agents in given.items():
        try:
            sides[name] = tuple(spec.keys[spec.find(agent)] for agent in agents)
        except (UsageError, TypeError) as error:
            raise UsageError(f"The side {name!r} should list agents' ids. {error}") from None
        if not sides[name]:
            raise UsageError(f"The side {name!r} has no agents.")
    counts = Counter(key for keys in sides.values() for key in keys)
    for key in spec.keys.values() if sides else ():
        if counts[key] != 1:
            fault = "more than once" if counts[key] else "on no side"
            raise UsageError(f"sides lists {key!r} {fault}. Put each agent on exactly one side.")
    return sides


def seat_keys(codec: TeamCodec) -> list[str]:
    """The agents' keys, group after group: the order of arrays with one entry for each seat."""
    return [key for group in codec.groups for key in group.keys]


def seat_mask(codec: TeamCodec, keys: Iterable[str]) -> np.ndarray:
    """bool [agents]: true at the seats of these agents."""
    chosen = set(keys)
    return np.array([key in chosen for key in seat_keys(codec)])
