"""A member of a team that follows a fixed policy."""

from mava_ext.learners.base import (
    Decision,
    Key,
    Learner,
    LearnerFactory,
    Memory,
    Metrics,
    Needs,
    Params,
    PyTree,
)
from mava_ext.specs.arrays import Layout, Observation
from mava_ext.specs.batches import Batch


class Frozen(Learner[Params]):
    """Keeps only the policy of the inner learner, and follows it from the first step."""

    needs = Needs(data="nothing")

    def __init__(self, layout: Layout, make_inner: LearnerFactory) -> None:
        self.layout, self.inner = layout, make_inner(layout)

    def memory_spec(self) -> PyTree:
        return self.inner.memory_spec()

    def init(self, key: Key) -> Params:
        return self.inner.policy(self.inner.init(key))

    def policy(self, state: Params) -> Params:
        return state

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        return self.inner.act(policy, key, observation, memory, greedy)._replace(notes=None)

    def act_randomly(
        self, policy: Params, key: Key, observation: Observation, memory: Memory
    ) -> Decision:
        return self.act(policy, key, observation, memory, greedy=False)

    def update(self, state: Params, key: Key, batch: Batch) -> tuple[Params, Metrics]:
        return state, {}
