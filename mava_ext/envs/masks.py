"""Which agents are given action masks beside their observations, as far as a run has seen.

A spec knows only an environment's first moves. What training finds later is kept in the batch's
statistics, which every loop saves with each checkpoint.
"""

from collections.abc import Iterable

import numpy as np

from mava_ext.envs.base import Statistics
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import Masked, TeamSpec

_GIVEN, _MISSING = "action_mask/", "no_action_mask/"


def mask_statistics(spec: TeamSpec, given: Iterable[str], missing: Iterable[str]) -> Statistics:
    """What `spec` does not say, from the keys of agents that acted with a mask and without one."""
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
