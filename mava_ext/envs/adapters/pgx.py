"""Pgx's games, played turn by turn from Python. One step is one move."""

import dataclasses
import functools
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle
import jax
import numpy as np
from dm_env import specs

from mava_ext._extras import require
from mava_ext._jax import host_device
from mava_ext.envs.adapters.single import AGENT
from mava_ext.envs.base import TeamEnv, TimeStep, UserEnv
from mava_ext.errors import UsageError, suggest
from mava_ext.specs.forms import MASK
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import AgentSpec, Masked, TeamSpec
from mava_ext.specs.trees import Nest

_KEPT_GAMES = 8


def games() -> list[str]:
    """The names that `make` takes."""
    return list(require("pgx", "pgx").available_envs())


def make(name: str) -> UserEnv:
    if name not in games():
        raise UsageError(f"Pgx has no game {name!r}. {suggest(name, games())}")
    return require("pgx", "pgx").make(name)


class PgxTeam(TeamEnv):
    """Rewards for a waiting player are kept until its next turn, or the end of the game."""

    def __init__(self, env: UserEnv) -> None:
        self.env, self._game = env, _compiled(cloudpickle.dumps(env))
        alone = env.num_players == 1
        self._players: list[AgentId] = [f"player_{i}" for i in range(env.num_players)]
        if alone:
            self._players = [AGENT]
        example = self._game.example
        player = AgentSpec(
            specs.Array(example.observation.shape, example.observation.dtype),
            specs.DiscreteArray(len(example.legal_action_mask), np.int64),
        )
        self.spec = TeamSpec(
            dict.fromkeys(self._players, player),
            turn_based=not alone,
            container="bare" if alone else "dict",
        )
        self._owed = np.zeros(len(self._players))

    def spec_with_masks(self) -> TeamSpec:
        masked: dict[AgentId, Masked] = dict.fromkeys(self._players, "always")
        return dataclasses.replace(self.spec, masked=masked, mask_source="info")

    def reset(self, seed: int) -> TimeStep:
        # An argument that is committed to the CPU keeps this call there, and all later steps.
        self._key, self._state = self._game.init(jax.device_put(np.uint32(seed), host_device()))
        self._owed[:] = 0
        return self._next_turn()

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        (action,) = actions.values()
        self._key, self._state = self._game.step(self._key, self._state, np.int32(action))
        self._owed += np.asarray(self._state.rewards)
        if self._state.terminated:
            rewards = dict(zip(self._players, self._owed, strict=True))
            observations = {self._players[int(self._state.current_player)]: self._state.observation}
            return TimeStep((), self._players, observations, rewards, dict.fromkeys(rewards, 0), {})
        timestep = self._next_turn()
        return self.truncate(timestep) if self._state.truncated else timestep

    def truncate(self, timestep: TimeStep) -> TimeStep:
        players = list(enumerate(self._players))
        observations = {player: self._game.observe(self._state, i) for i, player in players}
        rewards = {player: self._owed[i] for i, player in players} | dict(timestep.rewards)
        return TimeStep((), self._players, observations, rewards, {}, timestep.infos)

    def _next_turn(self) -> TimeStep:
        state = self._state
        seat = int(state.current_player)
        mover, reward, self._owed[seat] = self._players[seat], self._owed[seat], 0
        observation, mask = np.asarray(state.observation), np.asarray(state.legal_action_mask)
        infos = {mover: {MASK: mask}}
        return TimeStep((mover,), (), {mover: observation}, {mover: reward}, {}, infos)


class _Game:
    """A game's compiled functions."""

    def __init__(self, env: UserEnv) -> None:
        def init(seed: jax.Array) -> tuple[jax.Array, Any]:
            key, now = jax.random.split(jax.random.PRNGKey(seed))
            return key, env.init(now)

        def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[jax.Array, Any]:
            key, now = jax.random.split(key)
            return key, env.step(state, action, now)

        self.init, self.step = jax.jit(init), jax.jit(step)
        # The public `observe` deprecates the view of a player who is waiting.
        self.observe = jax.jit(env._observe)
        self.example = jax.eval_shape(self.init, np.uint32(0))[1]


@functools.lru_cache(_KEPT_GAMES)
def _compiled(pickled: bytes) -> _Game:
    """Copies of a game pickle alike, and so share one compilation."""
    return _Game(pickle.loads(pickled))
