"""A team task with random starts: four drones with partial sight keep moving targets in view."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from mava_ext.envs.jax_env import ByAgent, JaxEnv, JaxStep
from mava_ext.specs.team import AgentSpec, TeamSpec

_DRONES, _TARGETS = 4, 6
_MOVES = 0.12 * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)
_TARGET_SPEED, _REACH, _SIGHT = 0.03, 0.3, 1.2


class World(NamedTuple):
    drones: jax.Array
    targets: jax.Array
    velocities: jax.Array


class Drones(JaxEnv):
    """In a square of side 2, each step pays everyone the share of targets that a drone is near."""

    episode_limit = 50

    def __init__(self) -> None:
        observations = specs.Array((2 + 3 * (_TARGETS + _DRONES - 1),), np.float32)
        agent = AgentSpec(observations, specs.DiscreteArray(len(_MOVES)))
        self.spec = TeamSpec({f"drone_{i}": agent for i in range(_DRONES)})

    def reset(self, key: jax.Array) -> tuple[World, ByAgent]:
        places_key, angle_key = jax.random.split(key)
        places = jax.random.uniform(places_key, (_DRONES + _TARGETS, 2), minval=-1)
        angles = jax.random.uniform(angle_key, (_TARGETS,), maxval=2 * np.pi)
        velocities = _TARGET_SPEED * jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=-1)
        world = World(places[:_DRONES], places[_DRONES:], velocities)
        return world, self._observe(world)

    def step(self, key: jax.Array, state: World, actions: ByAgent) -> JaxStep:
        moves = jnp.asarray(_MOVES)[jnp.stack([actions[agent] for agent in self.spec.agents])]
        bounces = jnp.abs(state.targets + state.velocities) > 1
        velocities = jnp.where(bounces, -state.velocities, state.velocities)
        world = World((state.drones + moves).clip(-1, 1), state.targets + velocities, velocities)
        distances = jnp.linalg.norm(world.targets[:, None] - world.drones, axis=-1)
        covered = (distances < _REACH).any(axis=1).mean()
        return JaxStep(world, self._observe(world), covered, False)

    def _observe(self, world: World) -> ByAgent:
        def view(place: jax.Array) -> jax.Array:
            mates = _nearest_first(world.drones - place)[1:]
            return jnp.concatenate([place, *_nearest_first(world.targets - place), *mates])

        return dict(zip(self.spec.agents, jax.vmap(view)(world.drones), strict=True))


def _nearest_first(offsets: jax.Array) -> jax.Array:
    """A row for each thing: its offset and a 1, or zeros if it is out of sight."""
    distances = jnp.linalg.norm(offsets, axis=-1, keepdims=True)
    rows = (distances < _SIGHT) * jnp.concatenate([offsets, jnp.ones_like(distances)], axis=-1)
    return rows[distances[:, 0].argsort()]
