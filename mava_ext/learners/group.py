"""One agent's learner, lifted to a group of agents with equal specs."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.learners.base import Key, LearnerFactory, Metrics, Params
from mava_ext.specs.arrays import Action, Array, Layout, Observation, Transition, select

Mode = Literal["greedy", "explore", "random"]

_LARGEST_ONE_HOT = 16


def _identities(count: int) -> np.ndarray:
    """A code for each agent. Large groups count in binary, or inputs would grow as N squared."""
    if count <= _LARGEST_ONE_HOT:
        return np.eye(count, dtype=np.float32)
    bits = np.arange((count - 1).bit_length())
    return (np.arange(count)[:, None] >> bits & 1).astype(np.float32)


class Group:
    """Separate weights are stacked and mapped over; shared weights take agents as more rows.

    Arrays come and go as [B, N, ...].
    """

    def __init__(self, layout: Layout, size: int, make: LearnerFactory, shared: bool) -> None:
        self.size, self.shared = size, shared and size > 1
        self._identities = _identities(size) if self.shared else np.zeros((size, 0), np.float32)
        vector = layout.vector + self._identities.shape[1]
        self.learner = make(dataclasses.replace(layout, vector=vector))

    def init(self, key: Key) -> Any:
        if self.shared:
            return self.learner.init(key)
        return jax.vmap(self.learner.init)(jax.random.split(key, self.size))

    def act(self, policy: Params, key: Key, observation: Observation, mode: Mode) -> Action:
        def act(policy: Params, key: Key, observation: Observation) -> Action:
            if mode == "random":
                return self.learner.act_randomly(policy, key, observation)
            return self.learner.act(policy, key, observation, greedy=mode == "greedy")

        observation = self._identify(observation)
        if self.shared:
            action = act(policy, key, _merge_agents(observation))
            return jax.tree.map(
                lambda x: x.reshape(len(x) // self.size, self.size, x.shape[-1]), action
            )
        keys = jax.random.split(key, self.size)
        return jax.vmap(act, in_axes=(0, 0, 1), out_axes=1)(policy, keys, observation)

    def update(self, state: Any, key: Key, batch: Transition) -> tuple[Any, Metrics]:
        """Metrics have one entry for each agent."""
        state, metrics = self.apply(self.learner.update, state, key, batch)
        return state, {name: jnp.broadcast_to(x, self.size) for name, x in metrics.items()}

    def apply(
        self,
        update: Callable[[Any, Key, Transition], tuple[Any, Metrics]],
        state: Any,
        key: Key,
        batch: Transition,
    ) -> tuple[Any, Metrics]:
        """Lifts any one-agent `update`, such as a learner's own or its pre-training."""

        def update_if_present(state: Any, key: Key, batch: Transition) -> tuple[Any, Metrics]:
            # With no rows the gradient is 0, but Adam's momentum and the targets would still move.
            updated, metrics = update(state, key, batch)
            present = batch.extras["valid"].any()
            return jax.tree.map(
                lambda new, old: jnp.where(present, new, old), updated, state
            ), metrics

        batch = self.prepare(batch)
        if self.shared:
            return update_if_present(state, key, _merge_agents(batch))
        keys = jax.random.split(key, self.size)
        return jax.vmap(update_if_present, in_axes=(0, 0, 1))(state, keys, batch)

    def prepare(self, batch: Transition) -> Transition:
        """The batch as the learner sees it: padding blanked, and agents told who they are."""
        extras = dict(batch.extras)
        recent = {"recent": blank(r, r["valid"])} if (r := extras.pop("recent", None)) else {}
        batch = blank(batch._replace(extras=extras), extras["valid"])
        return batch._replace(
            observations=self._identify(batch.observations),
            next_observations=self._identify(batch.next_observations),
            extras=batch.extras | recent,
        )

    def _identify(self, observation: Observation) -> Observation:
        codes = jnp.broadcast_to(
            self._identities, (len(observation.vector), *self._identities.shape)
        )
        return observation._replace(vector=jnp.concatenate([observation.vector, codes], axis=-1))


def blank(rows: Any, valid: Array) -> Any:
    """Zeroes invalid rows. A mask in the loss is not enough: 0 * NaN would reach the gradient."""
    return jax.tree.map(lambda x: select(valid, x, jnp.zeros((), x.dtype), jnp), rows)


def _merge_agents(rows: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), rows)
