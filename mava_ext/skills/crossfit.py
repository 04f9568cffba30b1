"""Cross-fitting: predictions for episodes that the predicting network has never learned from.

Whatever stays fixed through an episode, such as where its goal is, lets a network memorise that
episode. So episodes are split into two halves, and each half is predicted by a network that learns
from the other.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mava_ext.learners.base import Array, Key, Metrics, Params
from mava_ext.learners.optimisers import Optimiser, Trainable
from mava_ext.networks.builder import Network
from mava_ext.specs.arrays import select

# Trust is a learned factor on held-out predictions, which falls if they do not generalise. It is
# stored divided by this gain, so that it moves this many times as fast as a weight.
_TRUST_GAIN = 3.0


class Outputs(NamedTuple):
    """Apply the loss to both: `fitted` trains the networks, and `held_out` only the trust."""

    fitted: Array  # by the network that learns from the row
    held_out: Array  # by the other one, with its gradient stopped, times the trust


class CrossFitted:
    """Two copies of a network, and a trust between `least_trust` and 1."""

    def __init__(self, network: Network, optimiser: Optimiser, least_trust: float) -> None:
        self._network, self._optimiser, self._least_trust = network, optimiser, least_trust

    def init(self, key: Key, trust: float) -> Trainable:
        halves = [self._network.init(k) for k in jax.random.split(key)]
        params = {"halves": halves, "trust": jnp.float32(trust / _TRUST_GAIN)}
        return Trainable.create(params, self._optimiser)

    def __call__(self, params: Params, inputs: Array, half: Array) -> Outputs:
        """For inputs [B, ...], and the half [B] that each row's episode is in."""
        first, second = (self._network(weights, inputs) for weights in params["halves"])
        other = jax.lax.stop_gradient(select(half, first, second, jnp))
        return Outputs(select(half, second, first, jnp), _TRUST_GAIN * params["trust"] * other)

    def descend(
        self, state: Trainable, loss: Callable[[Params], tuple[Array, Metrics]]
    ) -> tuple[Trainable, Metrics]:
        state, metrics = state.descend(loss, self._optimiser)
        trust = jnp.clip(state.params["trust"], self._least_trust / _TRUST_GAIN, 1 / _TRUST_GAIN)
        return state._replace(params=state.params | {"trust": trust}), metrics
