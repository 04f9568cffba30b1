"""One agent's learner, lifted to a group of agents with equal specs."""

import dataclasses
from collections.abc import Callable
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.learners.base import (
    Decision,
    Key,
    LearnerFactory,
    Memory,
    Metrics,
    Params,
    PyTree,
    TDParts,
)
from mava_ext.learners.trees import Tree, mask_out, merge_axes, tree_where
from mava_ext.specs.arrays import Layout, Observation
from mava_ext.specs.batches import Batch

Mode = Literal["greedy", "explore", "random"]
Rows = TypeVar("Rows")

_LARGEST_ONE_HOT = 16


class Group:
    """Separate weights are stacked and mapped over; shared weights take agents as more rows.

    Arrays come and go as [B, N, ...].
    """

    def __init__(self, layout: Layout, size: int, make: LearnerFactory, shared: bool) -> None:
        self.size, self.shared = size, shared and size > 1
        self._identities = _identities(size) if self.shared else np.zeros((size, 0), np.float32)
        vector = layout.vector + self._identities.shape[1]
        self.learner = make(dataclasses.replace(layout, vector=vector))

    def init(self, key: Key) -> PyTree:
        if self.shared:
            return self.learner.init(key)
        return jax.vmap(self.learner.init)(jax.random.split(key, self.size))

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, mode: Mode
    ) -> Decision:
        def act(policy: Params, key: Key, given: tuple[Observation, Memory]) -> Decision:
            if mode == "random":
                return self.learner.act_randomly(policy, key, *given)
            return self.learner.act(policy, key, *given, mode == "greedy")

        return self.map_rows(act, policy, key, (self.identify(observation), memory))

    def update(self, state: PyTree, key: Key, batch: Batch) -> tuple[PyTree, Metrics]:
        """Metrics have one entry for each agent."""
        state, metrics = self.apply(self.learner.update, state, key, batch)
        return state, {name: jnp.broadcast_to(x, self.size) for name, x in metrics.items()}

    def td_parts(self, state: PyTree, key: Key, batch: Batch) -> TDParts:
        # An agent that is about to join has not acted, but has a part in the next joint value.
        after, skill = mask_out(
            (batch.next_observations, batch.skill), batch.valid | batch.next_valid
        )
        batch = self.prepare(batch)._replace(next_observations=self.identify(after), skill=skill)
        return self.map_rows(self.learner.td_parts, state, key, batch)

    def apply(
        self,
        update: Callable[[PyTree, Key, Batch], tuple[PyTree, Metrics]],
        state: PyTree,
        key: Key,
        batch: Batch,
    ) -> tuple[PyTree, Metrics]:
        """Lifts any one-agent `update`, such as a learner's own or its pre-training."""

        def update_if_present(state: PyTree, key: Key, batch: Batch) -> tuple[PyTree, Metrics]:
            # With no rows the gradient is 0, but Adam's momentum and the targets would still move.
            updated, metrics = update(state, key, batch)
            return tree_where(jnp.any(batch.valid), updated, state), metrics

        batch = self.prepare(batch)
        if self.shared:
            return update_if_present(state, key, merge_axes(batch))
        keys = jax.random.split(key, self.size)
        if self.size == 1:
            # Under `vmap`, XLA would leave a lone agent's gradients transposed, which slows Adam.
            own = jax.tree.map(lambda x: x[0], state)
            result = update_if_present(own, keys[0], merge_axes(batch))
            return jax.tree.map(lambda x: x[None], result)
        return jax.vmap(update_if_present, in_axes=(0, 0, 1))(state, keys, batch)

    def map_rows(
        self, function: Callable[[PyTree, Key, Rows], Tree], state: PyTree, key: Key, rows: Rows
    ) -> Tree:
        """Lifts a one-agent function from rows [B, ...] to results [B, ...]."""
        if self.shared:
            results = function(state, key, merge_axes(rows))
            return jax.tree.map(
                lambda x: x.reshape(len(x) // self.size, self.size, *x.shape[1:]), results
            )
        keys = jax.random.split(key, self.size)
        return jax.vmap(function, in_axes=(0, 0, 1), out_axes=1)(state, keys, rows)

    def prepare(self, batch: Batch) -> Batch:
        """The batch as the learner sees it: padding zeroed, and agents told who they are."""
        recent = None if batch.recent is None else self.prepare(batch.recent)
        batch = mask_out(batch._replace(recent=None), batch.valid)
        return batch._replace(
            observations=self.identify(batch.observations),
            next_observations=self.identify(batch.next_observations),
            recent=recent,
        )

    def identify(self, observation: Observation) -> Observation:
        """Under shared weights, appends a code that tells each agent who it is."""
        shape = (len(observation.vector), *self._identities.shape)
        codes = jnp.broadcast_to(self._identities, shape)
        return observation._replace(vector=jnp.concatenate([observation.vector, codes], axis=-1))


def _identities(count: int) -> np.ndarray:
    """A code for each agent. Large groups count in binary, or inputs would grow as N squared."""
    if count <= _LARGEST_ONE_HOT:
        return np.eye(count, dtype=np.float32)
    bits = np.arange((count - 1).bit_length())
    return (np.arange(count)[:, None] >> bits & 1).astype(np.float32)
