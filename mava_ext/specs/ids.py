"""Agent ids, which may be any hashable value, as strings and as JSON."""

from collections.abc import Hashable, Iterable
from enum import Enum
from typing import Any

import numpy as np

from mava_ext.errors import UsageError

AgentId = Hashable


def _plain(agent: AgentId) -> AgentId:
    """NumPy scalars print differently from one NumPy version to the next."""
    if isinstance(agent, tuple):
        return tuple(map(_plain, agent))
    return agent.item() if isinstance(agent, np.generic) else agent


def id_text(agent: AgentId) -> str:
    """A string id as it is; any other with its type, such as `int:0`."""
    agent = _plain(agent)
    if isinstance(agent, Enum):
        return f"{type(agent).__name__}:{agent.name}"
    if isinstance(agent, str):
        return agent
    if " at 0x" in repr(agent):
        raise UsageError(
            f"The agent id {agent!r} has no name that lasts from one process to the next. "
            "Use a string, a number or a tuple, or give its class a __repr__."
        )
    return f"{type(agent).__name__}:{agent!r}"


def distinct_keys(agents: Iterable[AgentId]) -> dict[AgentId, str]:
    """Each id's key in signatures, files and JSON. String ids keep their spelling."""
    agents = list(agents)
    taken = {agent for agent in agents if type(agent) is str}
    keys = {}
    for agent in agents:
        key = id_text(agent)
        while type(agent) is not str and key in taken:
            key += "_"
        taken.add(key)
        keys[agent] = key
    return keys


def id_to_json(agent: AgentId) -> Any:
    """Ids of other classes become their text, since loading a run runs no stored code."""
    agent = _plain(agent)
    if type(agent) is tuple:
        parts = [id_to_json(part) for part in agent]
        return parts if id_from_json(parts) == agent else id_text(agent)
    return agent if agent is None or type(agent) in (str, int, float, bool) else id_text(agent)


def id_from_json(data: Any) -> AgentId:
    return tuple(map(id_from_json, data)) if isinstance(data, list) else data
