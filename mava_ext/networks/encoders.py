"""Encoders: from an observation to the one vector of features that a torso takes."""

import math
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp

from mava_ext._settings import Settings
from mava_ext.networks.config import NetworkConfig
from mava_ext.networks.layers import Dense, conv_pool
from mava_ext.specs.arrays import Array, EntitySet, Observation
from mava_ext.specs.observations import ObservationCodec


class Structure(NamedTuple):
    """Where an environment's named entries lie in an `Observation`. Dots join nested keys."""

    shapes: Mapping[str, tuple[int, ...]] = {}
    """Of each entry in `vector`, which starts with them in this order. Choices are one-hot.
    A set is [rows, 1 + F]: each row is a flag that the entity is present, and its features."""
    images: tuple[str, ...] = ()
    """The name of each of `images`."""
    sets: tuple[EntitySet, ...] = ()
    """Those of the entries that are sets, followed by the same sets in any earlier frames."""

    @classmethod
    def of(cls, codec: ObservationCodec) -> "Structure":
        widths = [len(span) for span in codec.spans.values()][: len(codec.spans) - len(codec.sets)]
        shapes = {
            leaf.name: leaf.spec.shape if width == leaf.size else (width,)
            for leaf, width in zip(codec.leaves, widths, strict=False)
        }
        return cls(shapes | {x.name: x.shape for x in codec.sets}, codec.image_names, codec.sets)

    def split(self, vector: Array) -> tuple[dict[str, Array], Array]:
        """The entries [..., *shape] by name, and the rest [..., R] of a vector.

        The rest is what the library appends: the agent's identity, earlier frames, skill, memory.
        """
        entries, start = {}, 0
        for name, shape in self.shapes.items():
            end = start + math.prod(shape)
            entries[name], start = vector[..., start:end].reshape(*vector.shape[:-1], *shape), end
        return entries, vector[..., start:]


class Encoder(hk.Module):
    """The first part of a policy or critic: `__call__` maps an `Observation` to features [B, F].

    `self.config` is an instance of `settings`, `self.structure` the observation's `Structure`, and
    `self.network` the run's `network` settings.
    """

    settings: ClassVar[type[Settings]] = Settings

    def __init__(
        self, config: Settings, structure: Structure, network: NetworkConfig, name: str
    ) -> None:
        super().__init__(name)
        self.config, self.structure, self.network = config, structure, network

    @hk.transparent
    def encode_images(self, observation: Observation) -> list[Array]:
        """Features [B, F] of each image, by the built-in convolutions."""
        images = enumerate(observation.images)
        return [encode_image(image, self.network, f"image_{i}") for i, image in images]


class Flat(Encoder):
    """The observation's vector, with each image's features appended."""

    @hk.transparent
    def __call__(self, observation: Observation) -> Array:
        return jnp.concatenate([observation.vector, *self.encode_images(observation)], axis=-1)


def encode_image(image: Array, config: NetworkConfig, name: str) -> Array:
    """uint8 [B, height, width, channels] as features [B, F]."""
    x = image.astype(jnp.float32) / 255.0
    for i, filters in enumerate(config.conv_filters):
        sizes = filters, config.conv_kernel, config.conv_pool
        x = conv_pool(x, *sizes, config.precision, f"{name}_conv_{i}")
    flat = x.reshape(len(x), -1)
    return jax.nn.relu(Dense(config.conv_outputs, config.precision, f"{name}_out")(flat))
