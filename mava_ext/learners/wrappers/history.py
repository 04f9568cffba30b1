"""Stacks an agent's latest observations, for any algorithm."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mava_ext.learners.base import (
    Array,
    Decision,
    Key,
    LearnerFactory,
    Memory,
    Metrics,
    Params,
    PyTree,
)
from mava_ext.learners.wrappers.base import Wrapper
from mava_ext.specs.arrays import Layout, Observation
from mava_ext.specs.batches import Batch


class Frames(NamedTuple):
    """Earlier observations, newest first. Leaves are [B, frames - 1, ...]."""

    vector: Array
    images: tuple[Array, ...]


class HistoryMemory(NamedTuple):
    frames: Frames
    inner: Memory


class HistoryState(NamedTuple):
    inner: PyTree


class History(Wrapper[HistoryState]):
    """Shows the inner learner `frames` observations, newest first, with zeros before a life starts.

    Vectors are joined end to end, and images along their channels.
    """

    def __init__(self, layout: Layout, make_inner: LearnerFactory, frames: int) -> None:
        images = tuple((height, width, frames * depth) for height, width, depth in layout.images)
        sets = tuple(x.shifted(i * layout.vector) for i in range(frames) for x in layout.sets)
        stacked = dataclasses.replace(
            layout, vector=frames * layout.vector, images=images, sets=sets
        )
        super().__init__(layout, make_inner, stacked)
        self._earlier = frames - 1

    def memory_spec(self) -> HistoryMemory:
        blank = self.layout.blank_observation(self._earlier)
        frames = Frames(blank.vector, blank.images)
        spec = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), frames)
        return HistoryMemory(spec, self.inner.memory_spec())

    def init(self, key: Key) -> HistoryState:
        return HistoryState(self.inner.init(key))

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        def push(earlier: Array, newest: Array) -> Array:
            return jnp.concatenate([newest[:, None].astype(earlier.dtype), earlier[:, :-1]], axis=1)

        stacked = _stacked(observation, memory.frames)
        decision = self.inner.act(policy, key, stacked, memory.inner, greedy)
        frames = jax.tree.map(push, memory.frames, Frames(observation.vector, observation.images))
        return decision._replace(memory=HistoryMemory(frames, decision.memory))

    def prepare(
        self, state: HistoryState, key: Key, batch: Batch
    ) -> tuple[HistoryState, Batch, Metrics]:
        def stack(rows: Batch) -> Batch:
            return rows._replace(
                observations=_stacked(rows.observations, rows.memory.frames),
                next_observations=_stacked(rows.next_observations, rows.next_memory.frames),
                memory=rows.memory.inner,
                next_memory=rows.next_memory.inner,
            )

        return state, self.convert(batch, stack), {}


def _stacked(observation: Observation, frames: Frames) -> Observation:
    def join(newest: Array, earlier: Array) -> Array:
        return jnp.concatenate([newest, *jnp.moveaxis(earlier, 1, 0)], axis=-1)

    vector, images = jax.tree.map(join, Frames(observation.vector, observation.images), frames)
    return observation._replace(vector=vector, images=images)
