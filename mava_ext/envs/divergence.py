"""A simulator that diverges, and says so by terminating with a NaN observation, ends one episode.

No target needs the observation that follows a termination, so nothing is lost with it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mava_ext.envs.base import TimeStep
from mava_ext.specs.ids import AgentId
from mava_ext.specs.trees import Nest, leaves

Rewards = Mapping[AgentId, Any]


def has_diverged(values: Nest) -> bool:
    """Whether any float in `values` is NaN or infinite."""
    floats = (
        leaf.spec
        for leaf in leaves(values)
        if isinstance(leaf.spec, float | np.floating)
        or (isinstance(leaf.spec, np.ndarray) and leaf.spec.dtype.kind == "f")
    )
    return not all(np.isfinite(array).all() for array in floats)


def without_divergence(timestep: TimeStep, raw: Rewards | None) -> tuple[TimeStep, Rewards | None]:
    """The timestep and its raw rewards. An agent that diverged has no observation or NaN reward."""
    lost = {
        agent
        for agent in timestep.finished
        if np.array_equal(timestep.discounts.get(agent, 1), 0)
        and has_diverged(timestep.observations.get(agent))
    }
    if not lost:
        return timestep, raw

    def finite(rewards: Rewards) -> Rewards:
        return {a: 0.0 if a in lost and has_diverged(x) else x for a, x in rewards.items()}

    seen = {agent: value for agent, value in timestep.observations.items() if agent not in lost}
    return timestep._replace(observations=seen, rewards=finite(timestep.rewards)), raw and finite(
        raw
    )
