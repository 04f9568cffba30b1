"""Separate skills that learn by PPO, each from its own rows of a rollout."""

import abc
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.learners.algorithms.ppo import PPO, PPOConfig, PPOState
from mava_ext.learners.base import Array, Key, Metrics
from mava_ext.learners.losses import standardised
from mava_ext.learners.moments import Moments
from mava_ext.learners.setup import Setup
from mava_ext.learners.trees import as_sequences, tree_where
from mava_ext.skills.repertoire import Repertoire, RepertoireState
from mava_ext.skills.smerl import SMERLConfig
from mava_ext.specs.arrays import Layout
from mava_ext.specs.batches import Batch

# A mean return remembers this many episodes, or the episodes of this many rollouts if that is more.
_EPISODES, _ROLLOUTS = 32, 10
_WEIGHT_STEP = 0.01
_RESTART = 0.6
"""The share of the run after which the weakest skill may restart from the plain policy."""


class Objective(NamedTuple):
    """What each row is learned from: the weighted sum of S standardised advantages."""

    batch: Batch  # with rewards and discounts [B, S]
    weights: Array  # [B, S]


class RolloutRepertoire(Repertoire):
    """A subclass says which advantages each row is learned from."""

    def __init__(
        self,
        layout: Layout,
        count: int,
        ppo: PPOConfig,
        smerl: SMERLConfig,
        setup: Setup,
        streams: int,
        context: int = 0,
    ) -> None:
        """Critics value `streams` rewards, and see `context` more numbers than the layout has."""
        seen = dataclasses.replace(layout, context=layout.context + context)
        self.ppo = PPO(seen, ppo, setup, streams)
        super().__init__(layout, count, self.ppo, smerl)
        self.needs = dataclasses.replace(self.ppo.needs, scores=True)
        self._restart_at = int(_RESTART * setup.steps_per_env / ppo.rollout)

    @abc.abstractmethod
    def objective(
        self, state: RepertoireState, key: Key, batch: Batch
    ) -> tuple[RepertoireState, Objective, Metrics]:
        """Updates `weights`, `model` and `means` from a rollout, and says how to learn it."""

    def update(
        self, state: RepertoireState, key: Key, batch: Batch
    ) -> tuple[RepertoireState, Metrics]:
        assert batch.skill is not None and batch.score is not None and batch.done is not None
        players, keys = self.players(batch.skill), jax.random.split(key, self.count + 2)
        among_own = batch.skill.min(axis=-1) >= 0
        played = (players == np.arange(self.count + 1)[:, None]) & among_own
        floor = state.floor.update(batch.score, batch.done & (state.floor.rows < _EPISODES))
        state = state._replace(returns=follow_returns(state.returns, batch, played), floor=floor)
        state, objective, metrics = self.objective(state, keys[0], batch)

        learners, each = jax.vmap(self._learn)(
            state.learners, keys[1:], self._dealt(objective, players)
        )
        metrics |= jax.tree.map(jnp.mean, each) | self.levels(state)
        state = state._replace(learners=learners, updates=state.updates + 1)
        return self._restarted(state), metrics

    def _restarted(self, state: RepertoireState) -> RepertoireState:
        """Once in a run, the weakest skill becomes a copy of the plain learner, if it falls short.

        PPO seldom leaves a poor strategy, and skills need only differ from each other. Two such
        copies would stay alike.
        """
        returns, plain = state.returns.mean[:-1], state.returns.mean[-1]
        lags = returns.min() < jnp.minimum(self.threshold(state), plain)
        due = lags & (state.updates == self._restart_at)
        source = jnp.arange(self.count + 1)
        source = jnp.where(due & (source == returns.argmin()), self.count, source)
        learners, returns = jax.tree.map(lambda x: x[source], (state.learners, state.returns))
        return state._replace(learners=learners, returns=returns)

    def _learn(self, state: PPOState, key: Key, objective: Objective) -> tuple[PPOState, Metrics]:
        batch, weights = objective
        targets, advantages = self.ppo.advantages(state, batch)
        # A row with no weight on a stream sets the scale of neither its values nor its advantages.
        counted = (weights != 0) & batch.valid[:, None]
        targets = jnp.where(counted, targets, state.returns.mean)
        mixed = (weights * jax.vmap(standardised, -1, -1)(advantages, counted)).sum(axis=-1)
        updated, metrics = self.ppo.optimise(state, key, batch, targets, mixed)
        return tree_where(jnp.any(batch.valid), updated, state), metrics

    def _dealt(self, objective: Objective, players: Array) -> Objective:
        """A rollout of equal size for each learner, [K + 1, B / (K + 1), ...], from its own rows.

        Consecutive steps stay together.
        """
        length, learners, rows = self.ppo.config.rollout, self.count + 1, len(players)
        columns = rows // length
        room = length * -(-columns // learners)
        players = jnp.where(objective.batch.valid, players, learners)
        in_time_order = as_sequences(jnp.arange(rows), length).T.ravel()
        places = np.arange(room).reshape(-1, length).T.ravel()
        index, valid = self.deal(players, in_time_order, places)

        batch, weights = jax.tree.map(lambda x: x[index], objective)
        follows = index == jnp.roll(index, room // length, axis=1) + columns
        return Objective(batch._replace(valid=valid, first=batch.first | ~follows), weights)


def follow_returns(returns: Moments, batch: Batch, played: Array) -> Moments:
    """Adds the episodes that end in the batch. `played` [kinds, B] says which are of each kind."""

    scores, done = batch.score, batch.done
    assert scores is not None and done is not None

    def follow(moments: Moments, ended: Array) -> Moments:
        return moments.update(scores, ended, jnp.maximum(_EPISODES, _ROLLOUTS * ended.sum()))

    return jax.vmap(follow)(returns, played & done)


def step_weights(weights: Array, direction: Array, bounds: tuple[float, float]) -> Array:
    """The weights after one rollout's step in a `direction` from -1 to 1."""
    return jnp.clip(weights + _WEIGHT_STEP * direction, *bounds)
