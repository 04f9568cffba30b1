"""What a wrapper is: a learner that prepares batches for another."""

import abc
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax

from mava_ext.learners.base import (
    Array,
    Decision,
    Key,
    Learner,
    LearnerFactory,
    Memory,
    Metrics,
    Params,
    PyTree,
    TDParts,
)
from mava_ext.specs.arrays import Layout, Observation
from mava_ext.specs.batches import Batch


class _HasInner(Protocol):
    @property
    def inner(self) -> PyTree: ...

    def _replace(self, *, inner: PyTree) -> PyTree: ...


WrapperState = TypeVar("WrapperState", bound=_HasInner)


class Wrapper(Learner[WrapperState]):
    """Its state is a named tuple whose field `inner` holds the inner learner's.

    It takes a factory, since it may change the layout that the inner learner sees. Whatever a
    subclass does not override is the inner learner's.
    """

    def __init__(
        self, layout: Layout, make_inner: LearnerFactory, inner_layout: Layout | None = None
    ) -> None:
        self.layout, self.inner = layout, make_inner(inner_layout or layout)
        self.needs = self.inner.needs
        self.reads_recent: bool = getattr(self.inner, "reads_recent", self.needs.recent_rows)
        """Whether the innermost learner reads `batch.recent`, and not only a wrapper."""

    @abc.abstractmethod
    def prepare(
        self, state: WrapperState, key: Key, batch: Batch
    ) -> tuple[WrapperState, Batch, Metrics]:
        """Learns the wrapper's own part, and returns the batch as the inner learner sees it."""

    def convert(self, batch: Batch, function: Callable[[Batch], Batch]) -> Batch:
        """Applies `function` to the batch, and to `batch.recent` if the algorithm reads it."""
        if self.reads_recent and batch.recent is not None:
            batch = batch._replace(recent=function(batch.recent))
        return function(batch)

    def memory_spec(self) -> PyTree:
        return self.inner.memory_spec()

    def policy(self, state: WrapperState) -> Params:
        return self.inner.policy(state.inner)

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        return self.inner.act(policy, key, observation, memory, greedy)

    def update(self, state: WrapperState, key: Key, batch: Batch) -> tuple[WrapperState, Metrics]:
        return self._learn(self.inner.update, state, key, batch)

    def pretrain(self, state: WrapperState, key: Key, batch: Batch) -> tuple[WrapperState, Metrics]:
        return self._learn(self.inner.pretrain, state, key, batch)

    def td_parts(self, state: WrapperState, key: Key, batch: Batch) -> TDParts:
        inner_key, key = jax.random.split(key)
        return self.inner.td_parts(state.inner, inner_key, self.prepare(state, key, batch)[1])

    def log_ratios(self, state: WrapperState, key: Key, batch: Batch) -> Array:
        return self.inner.log_ratios(state.inner, key, self.prepare(state, key, batch)[1])

    def relabel(self, state: WrapperState, key: Key, batch: Batch) -> Array:
        inner_key, key = jax.random.split(key)
        return self.inner.relabel(state.inner, inner_key, self.prepare(state, key, batch)[1])

    def with_stored_skills(self, state: WrapperState, policy: Params) -> WrapperState:
        return state._replace(inner=self.inner.with_stored_skills(state.inner, policy))

    def _learn(
        self,
        learn: Callable[[PyTree, Key, Batch], tuple[PyTree, Metrics]],
        state: WrapperState,
        key: Key,
        batch: Batch,
    ) -> tuple[WrapperState, Metrics]:
        inner_key, key = jax.random.split(key)
        state, batch, metrics = self.prepare(state, key, batch)
        inner, inner_metrics = learn(state.inner, inner_key, batch)
        return state._replace(inner=inner), metrics | inner_metrics


def unwrap(learner: Learner, state: PyTree, *kinds: type) -> tuple[Any, PyTree]:
    """The outermost learner of one of these classes among a learner's wrappers, and its state."""
    while not isinstance(learner, kinds):
        assert isinstance(learner, Wrapper), f"this learner holds none of {kinds}"
        learner, state = learner.inner, state.inner
    return learner, state
