"""Torsos: the hidden layers between an encoded observation and the last layer."""

from typing import ClassVar

import haiku as hk
import jax
import jax.numpy as jnp

from mava_ext._settings import Settings
from mava_ext.networks.config import NetworkConfig
from mava_ext.networks.layers import Dense
from mava_ext.specs.arrays import Array


class Torso(hk.Module):
    """The hidden part of a policy or critic: `__call__` maps inputs [..., D] to features [..., F].

    `self.config` is an instance of `settings`. In `self.network`, `hidden` and `layer_norm` have
    the values for the policy or critic that is being built.
    """

    settings: ClassVar[type[Settings]] = Settings

    def __init__(self, config: Settings, network: NetworkConfig, name: str) -> None:
        super().__init__(name)
        self.config, self.network = config, network


class MLP(Torso):
    """Dense layers with ReLU."""

    @hk.transparent
    def __call__(self, x: Array) -> Array:
        for i, size in enumerate(self.network.hidden):
            x = Dense(size, self.network.precision, f"{self.name}_{i}")(x)
            if self.network.layer_norm:
                x = hk.LayerNorm(-1, True, True, name=f"{self.name}_norm_{i}")(jnp.asarray(x))
            x = jax.nn.relu(x)
        return x
