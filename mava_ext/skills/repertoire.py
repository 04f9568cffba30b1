"""A learner for each skill, and one for the task alone that the skills are measured against.

Skills that share a network stay alike under a reward that is flat while they are alike, and they
drag the policy for the task down with them. Each row trains one learner, so separate networks cost
little more arithmetic than shared ones.
"""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.errors import UsageError
from mava_ext.learners.base import Array, Decision, Key, Learner, Memory, Metrics, Params, PyTree
from mava_ext.learners.moments import Moments
from mava_ext.skills.smerl import SMERLConfig
from mava_ext.specs.arrays import Layout, Observation

_MARGIN = 0.1
"""The share of the way from the untrained return to the plain one that skills may give up."""
_CUSHION = 0.3
"""Weights settle where returns are this share of the margin above the threshold."""


class Yardstick(NamedTuple):
    """The returns that skills are measured against."""

    floor: Array  # of the untrained team
    target: Array
    margin: Array

    @property
    def threshold(self) -> Array:
        return self.target - self.margin

    def push(self, returns: Array, clear: Array) -> Array:
        """In [-1, 1]: how each skill's weight should move. One that is `clear` needs no more."""
        lead = returns - _CUSHION * self.margin - self.threshold
        return jnp.minimum(self.in_margins(lead), ~clear)

    def in_margins(self, lead: Array) -> Array:
        """A difference of returns as a number of margins, from -1 to 1."""
        return jnp.clip(lead / jnp.maximum(self.margin, 1e-30), -1, 1)


class RepertoireState(NamedTuple):
    learners: PyTree  # leaves [K + 1, ...]: each skill's, and then that of the task alone
    returns: Moments  # leaves [K + 1]
    floor: Moments
    weights: Array  # of the pressure on skills to differ
    model: PyTree = ()  # the skill model
    means: PyTree = ()  # of what the pressure follows: each skill's features, or each pair's return
    updates: Array = np.zeros((), np.int32)


class Repertoire(Learner[RepertoireState]):
    """A subclass says what makes the `count` skills differ.

    A row is played by the skill whose entry is positive, and otherwise for the task alone.
    """

    def __init__(self, layout: Layout, count: int, learner: Learner, smerl: SMERLConfig) -> None:
        """`learner` is the algorithm of every skill."""
        if learner.memory_spec() is not None:
            raise UsageError(
                "Skills with networks of their own have no recurrent form. Give them "
                "observation.history in place of network.memory."
            )
        self.layout, self.count, self.learner, self._smerl = layout, count, learner, smerl

    @abc.abstractmethod
    def start(self, key: Key) -> tuple[Array, PyTree, PyTree]:
        """The first `weights`, `model` and `means` of the state."""

    def init(self, key: Key) -> RepertoireState:
        keys = jax.random.split(key, self.count + 2)
        learners = jax.vmap(self.learner.init)(keys[1:])
        returns = Moments.create().repeated(self.count + 1)
        weights, model, means = self.start(keys[0])
        updates = jnp.zeros((), jnp.int32)
        return RepertoireState(learners, returns, Moments.create(), weights, model, means, updates)

    def policy(self, state: RepertoireState) -> Params:
        return self.learner.policy(state.learners)

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        assert observation.skill is not None
        players, seen = self.players(observation.skill), observation._replace(skill=None)
        decisions = jax.vmap(lambda own: self.learner.act(own, key, seen, None, greedy))(policy)
        return jax.tree.map(lambda x: x[players, np.arange(len(players))], decisions)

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

    def levels(self, state: RepertoireState) -> Metrics:
        yardstick = self.yardstick(state)
        return {
            "smerl_target": yardstick.target,
            "smerl_threshold": yardstick.threshold,
            "lowest_skill_return": state.returns.mean[:-1].min(),
        }

    def deal(self, players: Array, order: Array, places: np.ndarray) -> tuple[Array, Array]:
        """Each learner's own rows, [K + 1, places], and which of them are not padding.

        Rows are taken in `order`, and `places` says which goes where. A learner with more rows
        than places loses the last. A row whose player is K + 1 goes to nobody.
        """
        order = order[jnp.argsort(players[order], stable=True)]
        counts = (players == np.arange(self.count + 1)[:, None]).sum(axis=1, keepdims=True)
        starts = counts.cumsum(axis=0) - counts
        return order[jnp.minimum(starts + places, len(order) - 1)], places < counts
