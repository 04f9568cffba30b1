"""Learned messages between the agents of a group, with gradients through them."""

import jax
import jax.numpy as jnp

from mava_ext.networks.config import NetworkConfig
from mava_ext.networks.layers import mlp
from mava_ext.specs.arrays import Array

_HIDDEN = 64


def received(features: Array, present: Array | None, agents: int, config: NetworkConfig) -> Array:
    """[B, messages]: for each row, the mean message of the other agents that are present.

    The `agents` rows of each step lie side by side. Without `present`, rows are unrelated, and
    each hears nothing.
    """
    sent = jax.nn.tanh(mlp(features, (_HIDDEN, config.messages), "message", config.precision))
    if present is None:
        return jnp.zeros_like(sent)
    speaks = present.reshape(-1, agents, 1)
    sent = jnp.where(speaks, sent.reshape(len(speaks), agents, -1), 0.0)
    others = speaks.sum(axis=1, keepdims=True) - speaks
    heard = (sent.sum(axis=1, keepdims=True) - sent) / jnp.maximum(others, 1)
    return heard.reshape(len(features), -1).astype(jnp.float32)
