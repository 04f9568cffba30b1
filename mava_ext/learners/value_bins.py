"""Critics that predict a distribution of returns over evenly spaced bins, as in C51.

The bins span the returns that recent rewards allow, so they need no scale.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from mava_ext.learners.base import Array

_RANGE_RATE = 1e-3


class RewardRange(NamedTuple):
    """Running means of each batch's lowest and highest reward. The range always holds 0."""

    ends: Array  # [2]

    @classmethod
    def create(cls) -> "RewardRange":
        return cls(jnp.array([-1.0, 1.0], jnp.float32))

    def update(self, rewards: Array, valid: Array, steps: Array) -> "RewardRange":
        """Takes in a batch's rewards [B], after `steps` earlier batches."""
        ends = jnp.stack([rewards.min(initial=0, where=valid), rewards.max(initial=0, where=valid)])
        rate = jnp.maximum(1 / (steps + 2), _RANGE_RATE) * (ends[1] > ends[0])
        return RewardRange(self.ends + rate * (ends - self.ends))

    def bins(self, count: int, horizon: float) -> Array:
        """[count]: from the lowest return to the highest that `horizon` rewards add up to."""
        return horizon * jnp.linspace(self.ends[0], self.ends[1], count)


def expected_value(logits: Array, bins: Array) -> Array:
    """The mean [...] of the distributions that `logits` [..., bins] give."""
    return jax.nn.softmax(logits) @ bins


def project(returns: Array, probabilities: Array, bins: Array) -> Array:
    """The distribution [B, bins] that shares each return [B, R] between its two nearest bins.

    It keeps the mean, except that returns beyond the bins count as the first or last.
    """
    last = len(bins) - 1
    position = jnp.clip((returns - bins[0]) / (bins[-1] - bins[0]) * last, 0, last)
    below = jnp.minimum(position.astype(jnp.int32), last - 1)
    upper_share = probabilities * (position - below)
    rows = jnp.arange(len(returns))[:, None]
    empty = jnp.zeros((len(returns), len(bins)), probabilities.dtype)
    return (
        empty.at[rows, below].add(probabilities - upper_share).at[rows, below + 1].add(upper_share)
    )
