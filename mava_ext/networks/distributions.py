"""The two parts of a policy: a Gaussian over continuous actions, and masked choices."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mava_ext._jax import quick_key
from mava_ext.specs.arrays import Action, Array, Layout

# Finite, so that 0 * illegal is 0 and an empty mask gives no NaN.
_ILLEGAL = -1e30


def tanh_log_jacobian(u: Array) -> Array:
    """sum log(1 - tanh(u)^2), in a form that stays exact where tanh rounds to 1."""
    # Not softplus, whose log1p is not vectorised on CPUs.
    size = jnp.abs(u)
    return (2.0 * (jnp.log(2.0 / (1.0 + jnp.exp(-2.0 * size))) - size)).sum(axis=-1)


def normal_noise(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal draws."""
    # A flat draw takes half the time on a CPU when the last axis is short.
    noise = jax.random.normal(quick_key(key), (math.prod(shape),), jnp.float32)
    # `rem` changes no value here. It stops XLA from repeating the draw for each use of it.
    return jax.lax.rem(noise, jnp.float32(64)).reshape(shape)


def normal_log_density(x: Array) -> Array:
    """Of a standard normal vector along the last axis."""
    return (-0.5 * x**2 - 0.5 * math.log(2.0 * math.pi)).sum(axis=-1)


class Gaussian(NamedTuple):
    """A diagonal Gaussian. With `squash`, its samples go through a tanh."""

    mean: Array  # [B, C], before any tanh
    log_std: Array

    def sample(self, key: Array, squash: bool = True) -> tuple[Array, Array]:
        """A reparameterised action [B, C], and its log-density [B]."""
        noise = normal_noise(key, self.mean.shape)
        u = self.mean + jnp.exp(self.log_std) * noise
        log_density = normal_log_density(noise) - self.log_std.sum(axis=-1)
        return (jnp.tanh(u), log_density - tanh_log_jacobian(u)) if squash else (u, log_density)

    def mode(self, squash: bool = True) -> Array:
        return jnp.tanh(self.mean) if squash else self.mean


class Choices(NamedTuple):
    """One independent choice in each of H heads, among its legal options."""

    logits: Array  # [..., H, M]
    mask: Array

    @classmethod
    def uniform(cls, mask: Array) -> "Choices":
        return cls(jnp.zeros(mask.shape, jnp.float32), mask)

    @property
    def _masked(self) -> Array:
        return jnp.where(self.mask, self.logits, _ILLEGAL)

    @property
    def log_probs(self) -> Array:
        """0 in place of -inf for illegal options."""
        return jnp.where(self.mask, jax.nn.log_softmax(self._masked), 0.0)

    def sample(self, key: Array) -> Array:
        if self.logits.shape[-1] == 1:
            return self.mode()
        return jax.random.categorical(key, self._masked).astype(jnp.int32)

    def mode(self) -> Array:
        return jnp.argmax(self._masked, axis=-1).astype(jnp.int32)

    def expectation(self, values: Array) -> Array:
        """The exact mean of a value that is a sum over heads, from its terms [..., H, M]."""
        return (jax.nn.softmax(self._masked) * jnp.where(self.mask, values, 0.0)).sum(axis=(-2, -1))

    def entropy(self) -> Array:
        return -self.expectation(self.log_probs)

    def log_normaliser(self) -> Array:
        """logsumexp over all legal combinations; 0 for a head with none."""
        per_head = jax.nn.logsumexp(self._masked, axis=-1)
        return jnp.where(self.mask.any(axis=-1), per_head, 0.0).sum(axis=-1)


def uniform_entropy(layout: Layout, mask: Array) -> Array:
    """[B, 2]: the entropies of a uniform policy's continuous part and of its legal choices.

    With a fixed temperature, the entropy bonus at each step discourages ending an episode.
    Subtracting this keeps that bonus at or below 0.
    """
    discrete = Choices.uniform(mask).log_normaliser()
    return jnp.stack([jnp.full_like(discrete, layout.continuous * math.log(2.0)), discrete], -1)


def chosen(values: Array, discrete: Array) -> Array:
    """The sum over heads of `values` [..., H, M] at the options `discrete` [..., H]."""
    picked = discrete[..., None] == jnp.arange(values.shape[-1])
    return jnp.where(picked, values, 0.0).sum(axis=(-2, -1))


def random_action(layout: Layout, key: Array, mask: Array) -> Action:
    """A uniform legal action for each row of `mask` [..., H, M]."""
    continuous_key, discrete_key = jax.random.split(key)
    shape = (*mask.shape[:-2], layout.continuous)
    return Action(
        jax.random.uniform(continuous_key, shape, jnp.float32, minval=-1.0, maxval=1.0),
        Choices.uniform(mask).sample(discrete_key),
    )
