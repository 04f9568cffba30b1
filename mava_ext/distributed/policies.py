"""Sends nodes only the parts of the policy that have changed since they last heard.

So AQuaDem's encoder, and the policy of a frozen group, travel once.
"""

from typing import NamedTuple

import jax
import numpy as np

from mava_ext.learners.base import Params


class PolicyUpdate(NamedTuple):
    version: int
    structure: Params
    leaves: dict[int, np.ndarray]


class PolicySource:
    """The learner's end. It knows the version in which each array last changed."""

    def __init__(self, policy: Params) -> None:
        self._leaves, self._structure = jax.tree.flatten(jax.device_get(policy))
        self._version, self._changed_in = 1, [1] * len(self._leaves)

    def publish(self, policy: Params) -> None:
        self._version += 1
        for i, leaf in enumerate(jax.tree.leaves(jax.device_get(policy))):
            if not np.array_equal(leaf, self._leaves[i]):
                self._leaves[i], self._changed_in[i] = leaf, self._version

    def since(self, version: int) -> PolicyUpdate:
        """Version 0 is that of a node which has nothing yet."""
        newer = {i: leaf for i, leaf in enumerate(self._leaves) if self._changed_in[i] > version}
        # As a nest of positions, since JAX's own structures do not pickle everywhere.
        positions = jax.tree.unflatten(self._structure, range(len(self._leaves)))
        return PolicyUpdate(self._version, positions, newer)


class PolicyClient:
    """A node's end. It keeps the arrays that it has been sent."""

    def __init__(self) -> None:
        self._leaves: dict[int, jax.Array] = {}

    def updated(self, update: PolicyUpdate) -> Params:
        self._leaves |= jax.device_put(update.leaves)
        return jax.tree.map(self._leaves.__getitem__, update.structure)
