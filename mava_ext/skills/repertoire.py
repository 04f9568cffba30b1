"""A PPO learner for each skill, and one for the task alone that the skills are measured against.

Skills that share a network stay alike under a reward that is flat while they are alike, and they
drag the policy for the task down with them. Each row trains one learner, so separate networks cost
little more arithmetic than shared ones.
"""

import abc
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.errors import UsageError
from mava_ext.learners.algorithms.ppo import PPO, PPOConfig, PPOState
from mava_ext.learners.base import Array, Decision, Key, Learner, Memory, Metrics, Params, PyTree
from mava_ext.learners.moments import Moments
from mava_ext.learners.setup import Setup
from mava_ext.learners.trees import as_sequences, tree_where
from mava_ext.skills.smerl import SMERLConfig
from mava_ext.specs.arrays import Layout, Observation
from mava_ext.specs.batches import Batch

# A mean return remembers this many episodes, or the episodes of this many rollouts if that is more.
_EPISODES, _ROLLOUTS = 32, 10
_MARGIN = 0.1
"""The share of the way from the untrained return to the plain one that skills may give up."""
_WEIGHT_STEP = 0.01


class Yardstick(NamedTuple):
    """The returns that skills are measured against."""

    floor: Array  # of the untrained team
    target: Array
    margin: Array

    @property
    def threshold(self) -> Array:
        return self.target - self.margin

    def slack(self, returns: Array) -> Array:
        """In [-1, 1]: how many margins the returns lie above the threshold."""
        return self.in_margins(returns - self.threshold)

    def in_margins(self, lead: Array) -> Array:
        """A difference of returns as a number of margins, from -1 to 1."""
        return jnp.clip(lead / jnp.maximum(self.margin, 1e-30), -1, 1)


class RepertoireState(NamedTuple):
    learners: PPOState  # leaves [K + 1, ...]: each skill's, and then that of the task alone
    returns: Moments  # leaves [K + 1]
    floor: Moments
    weights: Array  # of the pressure on skills to differ
    model: PyTree = ()  # the skill model
    means: PyTree = ()  # of what the pressure follows: each skill's features, or each pair's return


class Objective(NamedTuple):
    """What each row is learned from: the weighted sum of S standardised advantages."""

    batch: Batch  # with rewards and discounts [B, S]
    weights: Array  # [B, S]


class Repertoire(Learner[RepertoireState]):
    """A subclass says what makes the `count` skills differ.

    A row is played by the skill whose entry is positive, and otherwise for the task alone.
    """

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
        if setup.networks.config.memory:
            raise UsageError(
                "Skills with networks of their own have no recurrent form. Give them "
                "observation.history in place of network.memory."
            )
        self.layout, self.count, self._smerl = layout, count, smerl
        seen = dataclasses.replace(layout, context=layout.context + context)
        self.ppo = PPO(seen, ppo, setup, streams)
        self.needs = dataclasses.replace(self.ppo.needs, scores=True)

    @abc.abstractmethod
    def start(self, key: Key) -> tuple[Array, PyTree, PyTree]:
        """The first `weights`, `model` and `means` of the state."""

    @abc.abstractmethod
    def objective(
        self, state: RepertoireState, key: Key, batch: Batch
    ) -> tuple[RepertoireState, Objective, Metrics]:
        """Updates those three from a rollout, and says how to learn it."""

    def init(self, key: Key) -> RepertoireState:
        keys = jax.random.split(key, self.count + 2)
        learners = jax.vmap(self.ppo.init)(keys[1:])
        returns = Moments.create().repeated(self.count + 1)
        return RepertoireState(learners, returns, Moments.create(), *self.start(keys[0]))

    def policy(self, state: RepertoireState) -> Params:
        return self.ppo.policy(state.learners)

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        assert observation.skill is not None
        players, seen = self.players(observation.skill), observation._replace(skill=None)
        decisions = jax.vmap(lambda own: self.ppo.act(own, key, seen, None, greedy))(policy)
        return jax.tree.map(lambda x: x[players, np.arange(len(players))], decisions)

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
        yardstick = self.yardstick(state)
        metrics |= jax.tree.map(jnp.mean, each) | {
            "smerl_target": yardstick.target,
            "smerl_threshold": yardstick.threshold,
            "lowest_skill_return": state.returns.mean[:-1].min(),
        }
        return state._replace(learners=learners), metrics

    def players(self, skill: Array) -> Array:
        """The learner [B] that plays each skill [B, K]."""
        return jnp.where(skill.max(axis=-1) > 0, skill.argmax(axis=-1), self.count)

    def yardstick(self, state: RepertoireState) -> Yardstick:
        floor, target, margin = state.floor.mean, self._smerl.target, self._smerl.margin
        best = state.returns.mean[..., -1] if target == "auto" else jnp.float32(target)
        auto = _MARGIN * jnp.maximum(best - floor, 0.0)
        return Yardstick(floor, best, auto if margin == "auto" else jnp.float32(margin))

    def threshold(self, state: RepertoireState) -> Array:
        return self.yardstick(state).threshold

    def _learn(self, state: PPOState, key: Key, objective: Objective) -> tuple[PPOState, Metrics]:
        batch, weights = objective
        targets, advantages = self.ppo.advantages(state, batch)
        mixed = (weights * advantages).sum(axis=-1)
        updated, metrics = self.ppo.optimise(state, key, batch, targets, mixed)
        return tree_where(jnp.any(batch.valid), updated, state), metrics

    def _dealt(self, objective: Objective, players: Array) -> Objective:
        """A rollout of equal size for each learner, [K + 1, B / (K + 1), ...], from its own rows.

        Consecutive steps stay together. A learner with too few rows gets padding, and one with too
        many loses the last.
        """
        length, learners, rows = self.ppo.config.rollout, self.count + 1, len(players)
        columns = rows // length
        room = length * -(-columns // learners)
        players = jnp.where(objective.batch.valid, players, learners)
        in_time_order = as_sequences(jnp.arange(rows), length).T.ravel()
        order = in_time_order[jnp.argsort(players[in_time_order], stable=True)]
        counts = (players == np.arange(learners)[:, None]).sum(axis=1, keepdims=True)
        places = np.arange(room).reshape(-1, length).T.ravel()
        index = order[jnp.minimum(counts.cumsum(axis=0) - counts + places, rows - 1)]

        batch, weights = jax.tree.map(lambda x: x[index], objective)
        follows = index == jnp.roll(index, room // length, axis=1) + columns
        batch = batch._replace(valid=places < counts, first=batch.first | ~follows)
        return Objective(batch, weights)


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
