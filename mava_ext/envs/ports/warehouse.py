"""The multi-robot warehouse in JAX. Cells are (x, y), as in rware."""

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

_FORWARD, _LEFT, _RIGHT, _TOGGLE = 1, 2, 3, 4
# By direction: up, down, left, right.
_AHEAD = np.array([[0, -1], [0, 1], [-1, 0], [1, 0]], np.int32)
_TO_THE_LEFT, _TO_THE_RIGHT = np.array([[2, 3, 1, 0], [3, 2, 0, 1]], np.int32)


class State(NamedTuple):
    robots: jax.Array  # int32 [R, 2]
    facing: jax.Array  # int32 [R]
    loaded: jax.Array  # bool [R]: it carries the shelf in its cell
    shelves: jax.Array  # int32 [S, 2]
    requested: jax.Array  # bool [S]


class Warehouse(JaxEnv):
    """A robot earns 1 for bringing a requested shelf to a goal."""

    def __init__(self, original: UserEnv, spec: TeamSpec) -> None:
        """`original` is rware's unwrapped environment, whose settings are copied."""
        usual = original.fast_obs and original.reward_type.name != "TWO_STAGE"
        unusual = original.msg_bits, original.max_inactivity_steps, original.normalised_coordinates
        if not (usual and original.max_steps) or any(unusual):
            raise UsageError(
                "rware-jax has flat observations, a time limit, and no messages, two-stage "
                "rewards, inactivity limit or normalised coordinates. Use rware/."
            )
        self.spec, self.episode_limit = spec, int(original.max_steps)
        self._highways, self._goals = original.highways.T > 0, np.array(original.goals, np.int32)
        self._requests, self._sight = original.request_queue_size, original.sensor_range
        self._shared = original.reward_type.name == "GLOBAL"

    def reset(self, key: Array) -> tuple[State, ByAgent]:
        cell_key, facing_key, request_key = jax.random.split(key, 3)
        count, cells = len(self.spec.agents), np.argwhere(np.ones_like(self._highways))
        shelves = jnp.asarray(np.argwhere(~self._highways), np.int32)
        state = State(
            jax.random.choice(cell_key, cells.astype(np.int32), (count,), replace=False),
            jax.random.randint(facing_key, (count,), 0, len(_AHEAD), np.int32),
            jnp.zeros(count, bool),
            shelves,
            jax.random.permutation(request_key, len(shelves)) < self._requests,
        )
        return state, self.observe(state)

    def step(self, key: Array, state: State, actions: ByAgent) -> JaxStep:
        chosen, (robots, facing, loaded, shelves, requested) = self._in_order(actions), state
        targets = robots + (chosen == _FORWARD)[:, None] * jnp.asarray(_AHEAD)[facing]
        targets = jnp.clip(targets, 0, np.array(self._highways.shape) - 1)
        standing = _same(targets, shelves).any(axis=1) & ~(_same(targets, robots) & loaded).any(
            axis=1
        )
        targets = jnp.where((loaded & standing)[:, None], robots, targets)
        shift = (targets - robots) * _may_move(robots, targets)[:, None]
        carried = _same(shelves, robots) & loaded
        robots, shelves = robots + shift, shelves + (carried[..., None] * shift).sum(axis=1)

        turns = jnp.asarray(_TO_THE_LEFT)[facing], jnp.asarray(_TO_THE_RIGHT)[facing]
        facing = jnp.select([chosen == _LEFT, chosen == _RIGHT], turns, facing)
        under = _same(robots, shelves)
        toggled = jnp.where(loaded, self._on_highway(robots), under.any(axis=1))
        loaded = jnp.where(chosen == _TOGGLE, toggled, loaded)

        rewards = jnp.zeros(len(robots), np.float32)
        for goal, goal_key in zip(
            self._goals, jax.random.split(key, len(self._goals)), strict=True
        ):
            delivered = requested & (shelves == goal).all(axis=1)
            rewards += delivered.any() if self._shared else (under & delivered).any(axis=1)
            drawn = jax.random.randint(goal_key, (), 0, len(shelves) - self._requests)
            new = ~requested & (jnp.cumsum(~requested) - 1 == drawn) & delivered.any()
            requested = (requested & ~delivered) | new
        state = State(robots, facing, loaded, shelves, requested)
        by_agent = dict(zip(self.spec.agents, rewards, strict=True))
        return JaxStep(state, self.observe(state), by_agent, False)

    def observe(self, state: State) -> ByAgent:
        """Each robot's own state, and then the robot and the shelf in each cell around it."""
        # Cells are compared as single numbers, in rows that are wide enough never to wrap.
        span, width = range(-self._sight, self._sight + 1), len(self._highways) + self._sight
        robots, shelves = (xy[:, 0] + width * xy[:, 1] for xy in (state.robots, state.shelves))
        around = robots[:, None, None] + np.array([[x + width * y] for y in span for x in span])
        robot, shelf = around == robots, around == shelves
        cells = (
            robot.any(axis=-1, keepdims=True),
            jax.nn.one_hot((robot * state.facing).sum(axis=-1), len(_AHEAD)),
            shelf.any(axis=-1, keepdims=True),
            (shelf & state.requested).any(axis=-1, keepdims=True),
        )
        own = state.robots, state.loaded, jax.nn.one_hot(state.facing, len(_AHEAD))
        sensed = jnp.concatenate(cells, axis=-1).reshape(len(robots), -1)
        observations = jnp.column_stack([*own, self._on_highway(state.robots), sensed])
        return dict(zip(self.spec.agents, observations, strict=True))

    def render(self, state: State) -> np.ndarray:
        shelves = zip(state.shelves, state.requested, strict=True)
        robots = zip(state.robots, _AHEAD[state.facing], state.loaded, strict=True)
        return pictures.warehouse(self._highways.T.shape, self._goals, shelves, robots)

    def _in_order(self, actions: ByAgent) -> jax.Array:
        return jnp.stack([actions[agent] for agent in self.spec.agents])

    def _on_highway(self, cells: jax.Array) -> jax.Array:
        return jnp.asarray(self._highways)[cells[:, 0], cells[:, 1]]


def _same(first: jax.Array, second: jax.Array) -> jax.Array:
    """[A, B]: whether each pair of cells is equal."""
    return (first[:, None] == second).all(axis=-1)


def _may_move(robots: jax.Array, targets: jax.Array) -> jax.Array:
    """Which robots move: the longest queue wins a free cell, and cycles of three or more turn."""
    count, follows = len(robots), _same(targets, robots)
    queue, reaches = jnp.zeros(count, np.int32), follows
    for _ in range(count - 1):
        queue = jnp.where(follows, queue[:, None] + 1, 0).max(axis=0)
        reaches = reaches | (reaches[..., None] & follows).any(axis=1)
    in_ring = reaches.diagonal() & ~(follows & follows.T).any(axis=1)
    first = jnp.where(_same(targets, targets), queue, -1).argmax(axis=1) == jnp.arange(count)
    # A queue moves if every robot ahead wins its cell, and it does not end in a ring or at rest.
    stuck = ~first | reaches.diagonal()
    return in_ring | ~(stuck | (reaches & stuck).any(axis=1))
