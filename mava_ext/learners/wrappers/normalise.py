"""Standardises observations with running statistics."""

from typing import NamedTuple

from mava_ext.learners.base import Decision, Key, LearnerFactory, Memory, Metrics, Params, PyTree
from mava_ext.learners.moments import Moments
from mava_ext.learners.wrappers.base import Wrapper
from mava_ext.specs.arrays import Layout, Observation
from mava_ext.specs.batches import Batch


class NormalisedState(NamedTuple):
    observation: Moments
    context: Moments
    inner: PyTree


class Normalised(Wrapper[NormalisedState]):
    """Gives the inner learner vectors with mean 0 and variance 1. Images pass as they are."""

    def __init__(self, layout: Layout, make_inner: LearnerFactory) -> None:
        super().__init__(layout, make_inner, layout)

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
        # A rollout's stored log-probabilities hold only under the statistics that it acted with.
        used = state.observation if self.needs.data == "rollouts" else moments
        batch = batch._replace(
            observations=standardised(used, batch.observations),
            next_observations=standardised(used, batch.next_observations),
        )
        shared, now, then = state.context, batch.context, batch.next_context
        if now is not None and then is not None:
            shared = shared.update(now.vector, batch.valid)
            batch = batch._replace(
                context=now._replace(vector=shared.standardise(now.vector)),
                next_context=then._replace(vector=shared.standardise(then.vector)),
            )
        return NormalisedState(moments, shared, state.inner), batch, {}


def standardised(moments: Moments, observation: Observation) -> Observation:
    return observation._replace(vector=moments.standardise(observation.vector))
