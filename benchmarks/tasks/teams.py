"""Tasks for teams that see each other: one of any size, and one of two against two."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from mava_ext.envs.jax_env import ByAgent, JaxEnv, JaxStep, Stacked
from mava_ext.specs.team import AgentSpec, TeamSpec

MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)


class Cover(JaxEnv):
    """As many targets as agents, on a torus with one unit of area for each.

    An agent that is near a target earns 1, less what it shares with others that are near it. So the
    team's mean reward is about the share of targets that are covered.
    """

    episode_limit, stacked_actions = 25, True
    speed, reach, sight = 0.15, 0.2, 1.0

    def __init__(self, agents: int = 4, rows: int = 0) -> None:
        """Each agent sees all that is in sight, or with `rows`, so many of the nearest."""
        self.count, self.side, self.rows = agents, agents**0.5, min(rows or agents, agents)
        sets = {name: specs.Array((self.rows, 3), np.float32) for name in ("mates", "targets")}
        own = AgentSpec(sets, specs.DiscreteArray(len(MOVES)))
        self.spec = TeamSpec({f"agent_{i}": own for i in range(agents)})

    def reset(self, key: jax.Array) -> tuple[jax.Array, ByAgent]:
        places = jax.random.uniform(key, (2, self.count, 2), maxval=self.side)
        return places, self._observe(places)

    def step(self, key: jax.Array, state: jax.Array, actions: ByAgent) -> JaxStep:
        assert isinstance(actions, Stacked)
        places = state.at[0].add(self.speed * jnp.asarray(MOVES)[actions.rows])
        distances = jnp.linalg.norm(self._offsets(*places), axis=-1)
        holds = (distances < self.reach) & (distances == distances.min(axis=1, keepdims=True))
        rewards = (holds / jnp.maximum(holds.sum(axis=0), 1)).sum(axis=1)
        return JaxStep(places, self._observe(places), Stacked(self.spec.agents, rewards), False)

    def _offsets(self, agents: jax.Array, things: jax.Array) -> jax.Array:
        return (things - agents[:, None] + self.side / 2) % self.side - self.side / 2

    def _observe(self, places: jax.Array) -> ByAgent:
        def rows(things: jax.Array, hidden: np.ndarray | bool) -> jax.Array:
            offsets = self._offsets(places[0], things)
            distances = jnp.where(hidden, np.inf, jnp.linalg.norm(offsets, axis=-1))
            seen = jnp.concatenate([offsets, self.sight - distances[..., None]], axis=-1)
            seen = jnp.where(distances[..., None] < self.sight, seen, 0.0)
            if self.rows == self.count:
                return seen
            return jnp.take_along_axis(seen, jax.lax.top_k(-distances, self.rows)[1][..., None], 1)

        mates = rows(places[0], np.eye(self.count, dtype=bool))
        return Stacked(self.spec.agents, {"mates": mates, "targets": rows(places[1], False)})


class Pitch(NamedTuple):
    players: jax.Array  # [4, 2]: red's two, and then blue's
    ball: jax.Array
    velocity: jax.Array


class Football(JaxEnv):
    """Two against two. Whoever is near the ball kicks it away from themselves.

    The first side to get it over the other's end line wins 1, and the other loses 1. Every player
    sees and moves as if it attacked to the right. Shaping pays for the ball's progress.
    """

    episode_limit, stacked_actions = 60, True
    speed, reach, kick = 0.08, 0.14, 0.14
    signs = np.array([1, 1, -1, -1], np.float32)

    def __init__(self) -> None:
        own = AgentSpec(specs.Array((12,), np.float32), specs.DiscreteArray(len(MOVES)))
        self.spec = TeamSpec(dict.fromkeys(("red_0", "red_1", "blue_0", "blue_1"), own))

    def reset(self, key: jax.Array) -> tuple[Pitch, ByAgent]:
        low, high = np.float32([-0.7, -0.5]), np.float32([-0.2, 0.5])
        players = self.signs[:, None] * jax.random.uniform(key, (4, 2), minval=low, maxval=high)
        pitch = Pitch(players, jnp.zeros(2), jnp.zeros(2))
        return pitch, self._observe(pitch)

    def step(self, key: jax.Array, state: Pitch, actions: ByAgent) -> JaxStep:
        assert isinstance(actions, Stacked)
        moves = self.speed * self.signs[:, None] * jnp.asarray(MOVES)[actions.rows]
        players = (state.players + moves).clip(-np.float32([1, 0.7]), np.float32([1, 0.7]))
        offsets = state.ball - players
        distances = jnp.linalg.norm(offsets, axis=-1, keepdims=True)
        near = distances < self.reach
        kicks = self.kick * (near * offsets / (distances + 1e-6)).sum(axis=0)
        velocity = jnp.where(near.any(), kicks, 0.8 * state.velocity)
        velocity = velocity.at[1].multiply(jnp.where(abs(state.ball + velocity)[1] > 0.6, -1, 1))
        pitch = Pitch(players, state.ball + velocity, velocity)
        scored = abs(pitch.ball[0]) > 1
        rewards = Stacked(self.spec.agents, self.signs * jnp.sign(pitch.ball[0]) * scored)
        return JaxStep(pitch, self._observe(pitch), rewards, scored)

    def infos(self, state: Pitch) -> ByAgent:
        return Stacked(self.spec.agents, {"shaped_reward": self.signs * state.velocity[0]})

    def _observe(self, pitch: Pitch) -> ByAgent:
        others = pitch.players[np.array([[1, 2, 3], [0, 2, 3], [3, 0, 1], [2, 0, 1]])]
        own = pitch.players[:, None]
        velocity = jnp.broadcast_to(pitch.velocity, own.shape)
        seen = jnp.concatenate([own, pitch.ball - own, velocity, others - own], axis=1)
        return Stacked(self.spec.agents, self.signs[:, None] * seen.reshape(4, -1))


def chase(observation: jax.Array) -> jax.Array:
    """A scripted footballer: it gets behind the ball, and then runs at it."""
    ball = observation[2:4]
    lined_up = (ball[0] > 0) & (abs(ball[1]) < 0.08)
    goal = jnp.where(lined_up, ball, ball - np.float32([0.18, 0]))
    return jnp.argmin(jnp.linalg.norm(goal - Football.speed * MOVES, axis=-1))
