"""Small tasks that have several equally good ways to play."""

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from mava_ext.envs.jax_env import ByAgent, JaxEnv, JaxStep
from mava_ext.specs.team import AgentSpec, TeamSpec

_ANGLES = np.pi / 2 + 2 * np.pi * np.arange(3) / 3
EXITS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=-1).astype(np.float32)
_SPEED, _RADIUS, _PRIZE, _STEP_COST = 0.15, 0.25, 10.0, 0.1


class Exits(JaxEnv):
    """A point starts near the middle of a square. Reaching any of three exits pays, and ends it."""

    episode_limit = 40

    def __init__(self) -> None:
        move = specs.BoundedArray((2,), np.float32, -1, 1)
        self.spec = TeamSpec({"point": AgentSpec(specs.Array((2,), np.float32), move)})

    def reset(self, key: jax.Array) -> tuple[jax.Array, ByAgent]:
        place = jax.random.uniform(key, (2,), jnp.float32, -0.1, 0.1)
        return place, {"point": place}

    def step(self, key: jax.Array, state: jax.Array, actions: ByAgent) -> JaxStep:
        place = jnp.clip(state + _SPEED * actions["point"], -1.5, 1.5)
        arrived = (jnp.linalg.norm(place - EXITS, axis=-1) < _RADIUS).any()
        return JaxStep(place, {"point": place}, _PRIZE * arrived - _STEP_COST, arrived)


class Spots(JaxEnv):
    """Two agents each pick one of three spots, five times. They are paid for picking the same."""

    episode_limit = 5

    def __init__(self) -> None:
        own = AgentSpec(specs.Array((3,), np.float32), specs.DiscreteArray(3))
        self.spec = TeamSpec({"a": own, "b": own})

    def reset(self, key: jax.Array) -> tuple[tuple[()], ByAgent]:
        return (), dict.fromkeys(self.spec.agents, jnp.zeros(3))

    def step(self, key: jax.Array, state: tuple[()], actions: ByAgent) -> JaxStep:
        spots = {agent: jax.nn.one_hot(pick, 3) for agent, pick in actions.items()}
        return JaxStep((), spots, 1.0 * (actions["a"] == actions["b"]), False)
