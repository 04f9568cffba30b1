"""The Haiku networks. Module names are part of the checkpoint format."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from mava_ext._settings import Count, Settings, Sizes
from mava_ext.learners.distributions import Choices, TanhGaussian
from mava_ext.specs.arrays import Array, Layout, Observation

_LOG_STD_RANGE = (-20.0, 2.0)


class NetworkConfig(Settings):
    """Policies and critics."""

    hidden: Sizes = (256, 256)
    """The widths of the hidden layers."""
    conv_filters: Sizes = (4, 4)
    """The filters in each layer of the image encoder."""
    conv_kernel: Count = 3
    """The side of each filter."""
    conv_pool: Count = 2
    """The side of the max-pooling after each layer; 1 for none."""
    conv_outputs: Count = 256
    """The size of an encoded image."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The type in which dense layers multiply. Parameters and sums stay float32."""


class Dense(hk.Module):
    """A linear layer, whose first values come from `Network.init`."""

    def __init__(self, size: int, precision: str, name: str) -> None:
        super().__init__(name)
        self._size, self._precision = size, precision

    def __call__(self, x: Array) -> Array:
        w = hk.get_parameter("w", (x.shape[-1], self._size), init=jnp.zeros)
        b = hk.get_parameter("b", (self._size,), init=jnp.zeros)
        if self._precision == "bfloat16":
            return _half_product(x.astype(w.dtype), w) + b
        return x @ w + b


@jax.custom_vjp
def _half_product(x: Array, w: Array) -> Array:
    """Left to itself, JAX would take the two products of the gradient in float32."""
    x, w = x.astype(jnp.bfloat16), w.astype(jnp.bfloat16)
    return jnp.matmul(x, w, preferred_element_type=jnp.float32)


def _half_gradients(inputs: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    x, w = inputs
    rows, slopes = (array.reshape(-1, array.shape[-1]) for array in (x, slope))
    return _half_product(slope, w.T), _half_product(rows.T, slopes)


_half_product.defvjp(lambda x, w: (_half_product(x, w), (x, w)), _half_gradients)


def mlp(x: Array, sizes: Sequence[int], name: str, precision: str = "float32") -> Array:
    """Dense layers with ReLU between them."""
    for i, size in enumerate(sizes):
        x = Dense(size, precision, f"{name}_{i}")(jax.nn.relu(x) if i else x)
    return x


def encode(observation: Observation, config: NetworkConfig) -> Array:
    """The vector, with each image's encoding appended."""
    encoded = [_conv(image, config, f"image_{i}") for i, image in enumerate(observation.images)]
    return jnp.concatenate([observation.vector, *encoded], axis=-1)


def _conv(image: Array, config: NetworkConfig, name: str) -> Array:
    x, side = image.astype(jnp.float32) / 255.0, config.conv_kernel
    for i, filters in enumerate(config.conv_filters):
        # Shifted copies and one product: XLA's CPU convolutions are far slower inside a scan.
        batch, height, width, _ = x.shape
        x = jnp.pad(x, [(0, 0), *[((side - 1) // 2, side // 2)] * 2, (0, 0)])
        patches = [x[:, r : r + height, c : c + width] for r in range(side) for c in range(side)]
        x = Dense(filters, config.precision, f"{name}_conv_{i}")(jnp.concatenate(patches, -1))
        pool = min(config.conv_pool, height, width)
        height, width = height // pool, width // pool
        cells = x[:, : height * pool, : width * pool].reshape(batch, height, pool, width, pool, -1)
        x = jax.nn.relu(cells.max(axis=(2, 4)))
    flat = x.reshape(len(x), -1)
    return jax.nn.relu(Dense(config.conv_outputs, config.precision, f"{name}_out")(flat))


class Network:
    """A Haiku function that knows its own example inputs."""

    def __init__(self, function: Callable, *examples: object) -> None:
        self._transformed: Any = hk.without_apply_rng(hk.transform(function))
        self._examples = examples

    def init(self, key: Array) -> hk.Params:
        """Glorot weights `w` and zero biases, cut from one draw: each draw is slow to compile."""
        shapes = jax.eval_shape(self._transformed.init, key, *self._examples)
        params = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        layers = list(params.values())
        if not layers:
            return params
        ends = np.cumsum([layer["w"].size for layer in layers])
        draws = jnp.split(jax.random.uniform(key, (ends[-1],), minval=-1.0), ends[:-1])
        for layer, draw in zip(layers, draws, strict=True):
            shape = layer["w"].shape
            layer["w"] = draw.reshape(shape) * (6 / sum(shape[-2:])) ** 0.5
        return params

    def __call__(self, params: hk.Params, *inputs: object) -> Array:
        return self._transformed.apply(params, *inputs)


def policy_network(layout: Layout, config: NetworkConfig) -> Network:
    """observation -> (TanhGaussian, Choices)"""
    size, grid = layout.continuous, layout.options.shape

    def policy(observation: Observation) -> tuple[TanhGaussian, Choices]:
        # A lone option needs no logit.
        logit_count = layout.options.size if layout.options.size > 1 else 0
        sizes = (*config.hidden, 2 * size + logit_count)
        out = mlp(encode(observation, config), sizes, "policy", config.precision)
        mean, log_std, logits = jnp.split(out, [size, 2 * size], axis=-1)
        logits = logits.reshape(-1, *grid) if logit_count else jnp.zeros(observation.mask.shape)
        gaussian = TanhGaussian(mean, jnp.clip(log_std, *_LOG_STD_RANGE))
        return gaussian, Choices(logits, observation.mask)

    return Network(policy, layout.blank_observation(1))


def critic_network(layout: Layout, config: NetworkConfig, members: int) -> Network:
    """(observation, context or None, continuous [..., B, C]) -> values [members, ..., B, H, M]

    The value of an action is the sum over heads of the entries that it chooses.
    """
    grid = layout.options.shape

    def critic(observation: Observation, context: Array | None, continuous: Array) -> Array:
        lead = continuous.shape[:-1]
        known = [encode(observation, config)]
        if context is not None:
            # At full size, a large team's context drowns the agent's own observation.
            known.append(context * min(1.0, known[0].shape[-1] / context.shape[-1]))
        known = [jnp.broadcast_to(part, (*lead, part.shape[-1])) for part in known]
        x = jnp.concatenate([*known, continuous], axis=-1)
        sizes = (*config.hidden, layout.options.size)
        values = [mlp(x, sizes, f"critic{i}", config.precision) for i in range(members)]
        return jnp.stack(values).reshape(members, *lead, *grid)

    context = np.zeros((1, layout.context), np.float32) if layout.context else None
    return Network(critic, layout.blank_observation(1), context, layout.blank_action(1).continuous)


def mlp_network(inputs: int, sizes: Sequence[int], name: str, precision: str) -> Network:
    """x [..., inputs] -> [..., sizes[-1]]"""
    return Network(lambda x: mlp(x, sizes, name, precision), np.zeros((1, inputs), np.float32))
