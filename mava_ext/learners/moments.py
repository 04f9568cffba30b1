"""Running means and variances."""

from typing import NamedTuple

import jax.numpy as jnp

from mava_ext.specs.arrays import Array

# Rows older than this fade, so the statistics follow the data and the count stays exact.
_HORIZON = 200_000.0
_CLIP = 10.0


class Moments(NamedTuple):
    """The mean and variance of the rows seen so far."""

    rows: Array
    mean: Array
    variance: Array

    @classmethod
    def create(cls, *shape: int) -> "Moments":
        """For rows of `shape`. Until some are seen, the mean is 0 and the variance 1."""
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(jnp.zeros((), jnp.float32), zeros, zeros + 1)

    def repeated(self, count: int) -> "Moments":
        """`count` copies along a new first axis, to be updated under `vmap`."""
        return Moments(*(jnp.full((count, *x.shape), x) for x in self))

    def update(self, x: Array, weights: Array, horizon: float | Array = _HORIZON) -> "Moments":
        """Merges the rows of `x` [B, ...], each counted `weights` [B] times."""
        w = weights.astype(jnp.float32).reshape(-1, *[1] * (x.ndim - 1))
        added = w.sum()
        # Offsets from a value that was seen are exactly 0 for a constant, and so is its variance.
        first = (self.rows == 0) & (added > 0)
        origin = jnp.where(first, jnp.asarray(x)[jnp.argmax(weights)], self.mean)
        offsets, w = jnp.where(w > 0, x - origin, 0.0), w / jnp.maximum(added, 1e-30)
        shift = (w * offsets).sum(axis=0)
        variance = (w * (offsets - shift) ** 2).sum(axis=0)
        share = jnp.where(first, 1.0, added / jnp.maximum(self.rows + added, 1e-30))
        return Moments(
            jnp.where(added > 0, jnp.minimum(self.rows + added, horizon), self.rows),
            origin + share * shift,
            (1 - share) * (self.variance + share * shift**2) + share * variance,
        )

    def standardise(self, x: Array) -> Array:
        """`x` in standard deviations from the mean, and at most 10 of them.

        An entry that has never varied gives 0, since nothing can have been learned from it.
        """
        return jnp.clip((x - self.mean) * _reciprocal_root(self.variance, 0.0), -_CLIP, _CLIP)

    def unit_scale(self) -> Array:
        """The factor that gives the rows a root mean square of 1; 1 if they have all been 0."""
        return _reciprocal_root(self.variance + self.mean**2, 1.0)


def _reciprocal_root(squares: Array, at_zero: float) -> Array:
    return jnp.where(squares > 0, 1 / jnp.sqrt(jnp.maximum(squares, 1e-36)), at_zero)
