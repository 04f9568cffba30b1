"""Level-based foraging in JAX. Cells are (row, column), as in lbforaging."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.envs import pictures
from mava_ext.envs.base import UserEnv
from mava_ext.envs.jax_env import ByAgent, JaxEnv, JaxStep
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Array
from mava_ext.specs.team import TeamSpec

# Nothing, north, south, west, east, load.
_MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1], [0, 0]], np.int32)
_LOAD = 5
_UNSEEN = np.array([-1, -1, 0], np.int32)


class State(NamedTuple):
    players: jax.Array  # int32 [P, 2]
    levels: jax.Array  # int32 [P]
    food: jax.Array  # int32 [F, 2], in reading order
    food_levels: jax.Array  # int32 [F]; 0 once eaten
    spawned: jax.Array  # int32: the sum of the food's levels at the start


class Foraging(JaxEnv):
    """Players earn a food by loading it together, with levels that add up to its own."""

    def __init__(self, original: UserEnv, spec: TeamSpec) -> None:
        """`original` is lbforaging's unwrapped environment, whose settings are copied."""
        if original._grid_observation or not original._observe_agent_levels:
            raise UsageError("lbf-jax has only lbforaging's default observations. Use lbf/.")
        self.spec, self.episode_limit = spec, int(original._max_episode_steps)
        self._shape, self._sight = original.field.shape, int(original.sight)
        self._levels = original.min_player_level, original.max_player_level
        self._food_levels = original.min_food_level, original.max_food_level
        self._coop, self._penalty = original.force_coop, original.penalty
        self._normalised = original._normalize_reward

    def reset(self, key: Array) -> tuple[State, ByAgent]:
        player_key, level_key, food_key, food_level_key = jax.random.split(key, 4)
        cells = jnp.asarray(np.argwhere(np.ones(self._shape)), np.int32)
        _, taken = jax.lax.top_k(
            jax.random.uniform(player_key, (len(cells),)), len(self._levels[0])
        )
        levels = _draw_levels(level_key, *self._levels)

        # Food keeps off the border, and more than two moves from other food.
        free = ((cells > 0) & (cells < np.array(self._shape) - 1)).all(axis=1).at[taken].set(False)
        order, chosen, fitted = jax.random.uniform(food_key, (len(cells),)), [], []
        for _ in self._food_levels[0]:
            chosen.append(jnp.where(free, order, -1).argmax())
            fitted.append(free.any())
            free &= abs(cells - cells[chosen[-1]]).sum(axis=1) > 2
        lowest, highest = self._food_levels
        if highest is None:
            highest = jnp.full(len(lowest), jnp.sort(levels)[:3].sum())
        food_levels = _draw_levels(food_level_key, highest if self._coop else lowest, highest)
        reading = jnp.argsort(places := jnp.stack(chosen))
        food_levels = (food_levels * jnp.stack(fitted))[reading]
        state = State(cells[taken], levels, cells[places[reading]], food_levels, food_levels.sum())
        return state, self.observe(state)

    def step(self, key: Array, state: State, actions: ByAgent) -> JaxStep:
        chosen, left = jnp.stack([actions[a] for a in self.spec.agents]), state.food_levels > 0
        targets = state.players + jnp.asarray(_MOVES)[chosen]
        blocked = ((targets < 0) | (targets >= np.array(self._shape))).any(axis=1)
        blocked |= ((_distances(targets, state.food) == 0) & left).any(axis=1)
        targets = jnp.where(blocked[:, None], state.players, targets)
        contested = (_distances(targets, targets) == 0).sum(axis=1) > 1
        players = jnp.where(contested[:, None], state.players, targets)

        loading = (_distances(players, state.food) == 1) & left & (chosen == _LOAD)[:, None]
        strength = (loading * state.levels[:, None]).sum(axis=0)
        eaten = left & (strength >= state.food_levels)
        shares = state.levels[:, None] * state.food_levels
        if self._normalised:
            shares = shares / jnp.maximum(strength * state.spawned, 1)
        rewards = (loading * jnp.where(eaten, shares, -self._penalty)).sum(axis=1)
        state = state._replace(players=players, food_levels=state.food_levels * ~eaten)
        by_agent = dict(zip(self.spec.agents, rewards, strict=True))
        return JaxStep(state, self.observe(state), by_agent, ~state.food_levels.any())

    def observe(self, state: State) -> ByAgent:
        """Food and then players, itself first, as cells within each player's window and levels."""
        views = {}
        for i, agent in enumerate(self.spec.agents):
            me, others = state.players[i], np.delete(np.arange(len(state.levels)), i)
            corner, order = jnp.maximum(me - self._sight, 0), np.array([i, *others])
            near = (abs(state.food - me) <= self._sight).all(axis=1) & (state.food_levels > 0)
            players = state.players[order] - corner
            inside = ((players >= 0) & (players <= 2 * self._sight)).all(axis=1)
            food = _listed(state.food - corner, state.food_levels, near)
            views[agent] = jnp.concatenate([food, _listed(players, state.levels[order], inside)])
        return views

    def render(self, state: State) -> np.ndarray:
        food = [pair for pair in zip(state.food, state.food_levels, strict=True) if pair[1]]
        return pictures.foraging(self._shape, food, zip(state.players, state.levels, strict=True))


def _draw_levels(key: Array, lowest: Array, highest: Array) -> jax.Array:
    """One from each inclusive range, in a random order."""
    level_key, order_key = jax.random.split(key)
    levels = jax.random.randint(level_key, (len(lowest),), lowest, highest + 1, np.int32)
    return jax.random.permutation(order_key, levels)


def _distances(first: jax.Array, second: jax.Array) -> jax.Array:
    """[A, B]: the Manhattan distance between each pair of cells."""
    return abs(first[:, None] - second).sum(axis=-1)


def _listed(cells: jax.Array, levels: jax.Array, visible: jax.Array) -> jax.Array:
    """The visible entries' cells and levels, end to end, and then blanks."""
    entries = jnp.column_stack([cells, levels])
    in_slot = visible & (jnp.cumsum(visible) - 1 == jnp.arange(len(visible))[:, None])
    listed = (in_slot[..., None] * entries).sum(axis=1)
    return jnp.where(in_slot.any(axis=1, keepdims=True), listed, _UNSEEN).ravel()
