"""Partners for Overcooked: a scripted cook, and a noisy copy of the learner."""

from typing import Any

import jax
import jax.numpy as jnp

from mava_ext.envs.jax_env import ByAgent, JaxEnv, JaxStep
from mava_ext.envs.sources.source import EnvSource

ME, OTHER, FACING, POT, COUNTER, ONION_PILE, PLATE_PILE, HATCH = 0, 1, 2, 10, 11, 12, 14, 15
FULL_POT, SOUP, PLATE, ONION = 18, 21, 22, 23
INTERACT = 5
_FAR, _LONGEST_WALK = 99, 12
_FUMBLES = 0.1


class NoisyPartner(JaxEnv):
    """In each episode, one seat makes a share of its moves at random, drawn from [0, 1].

    In half of the episodes, those moves are uniform. In the rest, some actions are favoured.
    """

    def __init__(self, name: str) -> None:
        self._env = EnvSource(name).build()
        self.spec, self.episode_limit = self._env.spec, self._env.episode_limit

    def reset(self, key: jax.Array) -> tuple[Any, ByAgent]:
        keys = jax.random.split(key, 5)
        state, observations = self._env.reset(keys[0])
        chances = jax.random.uniform(keys[1]) * jax.random.permutation(keys[2], 2)
        bias = jax.random.bernoulli(keys[3]) * jax.random.normal(keys[4], (INTERACT + 1,))
        return (state, chances, bias), observations

    def step(self, key: jax.Array, state: Any, actions: ByAgent) -> JaxStep:
        (inner, chances, bias), keys = state, jax.random.split(key, 3)
        noisy, move = jax.random.bernoulli(keys[0], chances), jax.random.categorical(keys[1], bias)
        moves = {x: jnp.where(noisy[i], move, actions[x]) for i, x in enumerate(self.spec.agents)}
        step = self._env.step(keys[2], inner, moves)
        return step._replace(state=(step.state, chances, bias))

    def global_state(self, state: Any) -> Any:
        return self._env.global_state(state[0])

    def infos(self, state: Any) -> ByAgent:
        return self._env.infos(state[0])


def scripted_cook(serves: bool, key: jax.Array, planes: jax.Array) -> jax.Array:
    """Walks the shortest way to its next job. Unless it `serves`, it only brings onions.

    It moves at random when it is blocked, and now and then besides.
    """
    on = planes > 0
    me, full = on[..., ME], on[..., POT] & on[..., FULL_POT]
    holds = [(me & on[..., item]).any() for item in (SOUP, PLATE, ONION)]
    pile = jnp.where(serves & full.any(), on[..., PLATE_PILE], on[..., ONION_PILE])
    target = jnp.select(holds, [on[..., HATCH], full, on[..., POT] & ~full], pile)
    # A cook that could never use what it holds puts it down.
    target = jnp.where(target.any() | (not serves), target, on[..., COUNTER])

    furniture = on[..., POT : HATCH + 1].any(axis=-1) | on[..., SOUP : ONION + 1].any(axis=-1)
    floor, distance = ~furniture & ~on[..., OTHER], jnp.where(target, 0, _FAR)
    for _ in range(_LONGEST_WALK):
        distance = jnp.where(floor, _neighbours(distance).min(axis=0) + 1, distance)
    by_move = (_neighbours(distance) * me).sum(axis=(1, 2))
    facing = on[..., FACING : FACING + 4].any(axis=(0, 1))
    action = jnp.where((facing & (by_move == 0)).any(), INTERACT, by_move.argmin())

    fumble_key, move_key = jax.random.split(key)
    lost = (by_move.min() >= _FAR) | (jax.random.uniform(fumble_key) < _FUMBLES)
    return jnp.where(lost, jax.random.randint(move_key, (), 0, INTERACT), action)


def _neighbours(grid: jax.Array) -> jax.Array:
    """The value in the cell above, below, right and left of each cell: the order of the moves."""
    padded = jnp.pad(grid, 1, constant_values=_FAR)
    return jnp.stack([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, 2:], padded[1:-1, :-2]])
