"""Rescales observations and rewards with running statistics, so that units do not matter."""

from typing import NamedTuple, TypeVar

import jax.numpy as jnp

from mava_ext.learners.base import Array, Decision, Key, Memory, Metrics, Params, PyTree
from mava_ext.learners.moments import Moments
from mava_ext.learners.trees import merge_axes
from mava_ext.learners.wrappers.base import Wrapper
from mava_ext.specs.arrays import EntitySet, Observation
from mava_ext.specs.batches import Batch, Context
from mava_ext.specs.sets import join_sets, split_sets

Inputs = TypeVar("Inputs", Observation, Context)
Sets = tuple[EntitySet, ...]


class SetMoments(NamedTuple):
    """Statistics of a vector that holds sets: by feature, over the entities that are present."""

    others: Moments
    features: tuple[Moments, ...]


class NormalisedState(NamedTuple):
    observation: Moments | SetMoments
    context: Moments | SetMoments
    inner: PyTree


class Normalised(Wrapper[NormalisedState]):
    """Gives the inner learner vectors with mean 0 and variance 1. Images pass as they are."""

    def init(self, key: Key) -> NormalisedState:
        layout = self.layout
        vector = create_moments(layout.vector, layout.sets)
        context = create_moments(layout.context, layout.context_sets)
        return NormalisedState(vector, context, self.inner.init(key))

    def policy(self, state: NormalisedState) -> Params:
        return state.observation, self.inner.policy(state.inner)

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        moments, inner = policy
        observation = standardised(moments, observation, self.layout.sets)
        return self.inner.act(inner, key, observation, memory, greedy)

    def prepare(
        self, state: NormalisedState, key: Key, batch: Batch
    ) -> tuple[NormalisedState, Batch, Metrics]:
        sets, context_sets = self.layout.sets, self.layout.context_sets
        moments = update_moments(state.observation, batch.observations.vector, batch.valid, sets)
        context = state.context
        # A rollout's stored log-probabilities hold only under the statistics that it acted with.
        used = state.observation if self.needs.on_policy else moments
        if batch.context is not None:
            context = update_moments(context, batch.context.vector, batch.valid, context_sets)

        def standardise(rows: Batch) -> Batch:
            return rows._replace(
                observations=standardised(used, rows.observations, sets),
                next_observations=standardised(used, rows.next_observations, sets),
                context=rows.context and standardised(context, rows.context, context_sets),
                next_context=rows.next_context
                and standardised(context, rows.next_context, context_sets),
            )

        return NormalisedState(moments, context, state.inner), self.convert(batch, standardise), {}


def standardised(moments: Moments | SetMoments, inputs: Inputs, sets: Sets = ()) -> Inputs:
    if isinstance(moments, Moments):
        return inputs._replace(vector=moments.standardise(inputs.vector))
    others, rows = split_sets(inputs.vector, sets, jnp)
    rows = [
        x[..., :1] * jnp.concatenate([x[..., :1], own.standardise(x[..., 1:])], axis=-1)
        for own, x in zip(moments.features, rows, strict=True)
    ]
    return inputs._replace(vector=join_sets(moments.others.standardise(others), rows, sets, jnp))


def create_moments(size: int, sets: Sets) -> Moments | SetMoments:
    others = Moments.create(size - sum(each.end - each.start for each in sets))
    features = tuple(Moments.create(each.shape[1] - 1) for each in sets)
    return SetMoments(others, features) if sets else others


def update_moments(
    moments: Moments | SetMoments, vector: Array, valid: Array, sets: Sets
) -> Moments | SetMoments:
    if isinstance(moments, Moments):
        return moments.update(vector, valid)
    others, rows = split_sets(vector, sets, jnp)
    features = (
        own.update(*merge_axes((x[..., 1:], valid[:, None] & (x[..., 0] > 0))))
        for own, x in zip(moments.features, rows, strict=True)
    )
    return SetMoments(moments.others.update(others, valid), tuple(features))


class ScaledRewardsState(NamedTuple):
    sizes: Moments
    inner: PyTree


class ScaledRewards(Wrapper[ScaledRewardsState]):
    """Divides rewards by the running root mean square of those that are not 0.

    Leaving zeros out gives a rare reward the size 1, however rare it is. Nothing is subtracted,
    since that would change whether it pays to end an episode.
    """

    def init(self, key: Key) -> ScaledRewardsState:
        return ScaledRewardsState(Moments.create(), self.inner.init(key))

    def prepare(
        self, state: ScaledRewardsState, key: Key, batch: Batch
    ) -> tuple[ScaledRewardsState, Batch, Metrics]:
        sizes = state.sizes.update(batch.rewards, batch.valid & (batch.rewards != 0))
        scale = sizes.unit_scale()
        scaled = self.convert(batch, lambda rows: rows._replace(rewards=scale * rows.rewards))
        return state._replace(sizes=sizes), scaled, {"reward_scale": scale}
