"""Rescales observations and rewards with running statistics, so that units do not matter."""

from typing import NamedTuple, TypeVar

from mava_ext.learners.base import Decision, Key, Memory, Metrics, Params, PyTree
from mava_ext.learners.moments import Moments
from mava_ext.learners.wrappers.base import Wrapper
from mava_ext.specs.arrays import Observation
from mava_ext.specs.batches import Batch, Context

Inputs = TypeVar("Inputs", Observation, Context)


class NormalisedState(NamedTuple):
    observation: Moments
    context: Moments
    inner: PyTree


class Normalised(Wrapper[NormalisedState]):
    """Gives the inner learner vectors with mean 0 and variance 1. Images pass as they are."""

    def init(self, key: Key) -> NormalisedState:
        vector, context = Moments.create(self.layout.vector), Moments.create(self.layout.context)
        return NormalisedState(vector, context, self.inner.init(key))

    def policy(self, state: NormalisedState) -> Params:
        return state.observation, self.inner.policy(state.inner)

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        moments, inner = policy
        return self.inner.act(inner, key, standardised(moments, observation), memory, greedy)

    def prepare(
        self, state: NormalisedState, key: Key, batch: Batch
    ) -> tuple[NormalisedState, Batch, Metrics]:
        moments = state.observation.update(batch.observations.vector, batch.valid)
        context = state.context
        # A rollout's stored log-probabilities hold only under the statistics that it acted with.
        used = state.observation if self.needs.on_policy else moments
        if batch.context is not None:
            context = context.update(batch.context.vector, batch.valid)

        def standardise(rows: Batch) -> Batch:
            return rows._replace(
                observations=standardised(used, rows.observations),
                next_observations=standardised(used, rows.next_observations),
                context=rows.context and standardised(context, rows.context),
                next_context=rows.next_context and standardised(context, rows.next_context),
            )

        return NormalisedState(moments, context, state.inner), self.convert(batch, standardise), {}


def standardised(moments: Moments, inputs: Inputs) -> Inputs:
    return inputs._replace(vector=moments.standardise(inputs.vector))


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
