"""The pieces that losses are made of. Each checks the shapes that it is given."""

import jax
import jax.numpy as jnp

from mava_ext.learners.base import Array
from mava_ext.specs.batches import Batch


def check_shape(shape: tuple[int, ...], **arrays: Array | None) -> None:
    """Raises unless each array has exactly `shape`. [B] and [B, 1] would broadcast in silence."""
    for name, array in arrays.items():
        if array is None:
            raise ValueError(f"{name} should have shape {shape}, and is None")
        if jnp.shape(array) != shape:
            raise ValueError(f"{name} should have shape {shape}, not {jnp.shape(array)}")


def masked_mean(values: Array, valid: Array) -> Array:
    """The mean of `values` where `valid`, which has the same shape; 0 if nothing is valid."""
    check_shape(valid.shape, values=values)
    return jnp.where(valid, values, 0.0).sum() / jnp.maximum(valid.sum(), 1)


def standardised(values: Array, valid: Array) -> Array:
    """`values`, shifted and scaled to a mean of 0 and a variance of 1 where `valid`."""
    centred = values - masked_mean(values, valid)
    return centred / jnp.sqrt(masked_mean(centred**2, valid) + 1e-16)


def mean_loss(losses: Array, batch: Batch) -> Array:
    """The mean of `losses` [B] over valid rows, with the importance weights of prioritised rows."""
    check_shape(batch.valid.shape, losses=losses)
    weighted = losses if batch.importance is None else losses * batch.importance
    return masked_mean(weighted, batch.valid)


def td_target(batch: Batch, discount: float, next_value: Array, scale: float = 1.0) -> Array:
    """scale * R + discount * D * V(s'), of shape [B], with no gradient."""
    check_shape(batch.valid.shape, rewards=batch.rewards, next_value=next_value)
    return jax.lax.stop_gradient(scale * batch.rewards + discount * batch.discounts * next_value)


def lambda_returns(
    rewards: Array, discounts: Array, next_values: Array, follows: Array, lambda_: float
) -> Array:
    """TD(lambda) targets for sequences of single steps, with no gradient. Arrays are [T, B].

    `discounts` include gamma. `follows` is true where a step continues the episode of the step
    before it. Where none follows, at a time limit or a sequence's end, the target bootstraps.
    """
    check_shape(rewards.shape, discounts=discounts, next_values=next_values, follows=follows)
    lambdas = lambda_ * jnp.concatenate([follows[1:], jnp.zeros_like(follows[:1])])

    def step_back(next_return: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, discount, next_value, weight = step
        target = reward + discount * (next_value + weight * (next_return - next_value))
        return target, target

    steps = (rewards, discounts, next_values, lambdas)
    _, targets = jax.lax.scan(step_back, next_values[-1], steps, reverse=True)
    return jax.lax.stop_gradient(targets)
