"""The Haiku layers that networks are built from. Module names are part of the checkpoint format."""

from collections.abc import Sequence

import haiku as hk
import jax
import jax.numpy as jnp

from mava_ext.specs.arrays import Array

_GLOROT = hk.initializers.VarianceScaling(1.0, "fan_avg", "uniform")


class Dense(hk.Module):
    """A linear layer that can multiply in bfloat16."""

    def __init__(self, size: int, precision: str = "float32", name: str | None = None) -> None:
        super().__init__(name)
        self._size, self._precision = size, precision

    def __call__(self, x: Array) -> Array:
        w = hk.get_parameter("w", (x.shape[-1], self._size), jnp.float32, _GLOROT)
        b = hk.get_parameter("b", (self._size,), jnp.float32, jnp.zeros)
        if self._precision == "bfloat16":
            return _half_product(x.astype(w.dtype), w) + b
        return x @ w + b


@jax.custom_vjp
def _half_product(x: Array, w: Array) -> Array:
    """A bfloat16 product. Without a custom VJP, JAX would compute its gradients in float32."""
    x, w = x.astype(jnp.bfloat16), w.astype(jnp.bfloat16)
    return jnp.matmul(x, w, preferred_element_type=jnp.float32)


def _half_gradients(inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, w = inputs
    rows, grads = (array.reshape(-1, array.shape[-1]) for array in (x, grad))
    return _half_product(grad, w.T), _half_product(rows.T, grads)


_half_product.defvjp(lambda x, w: (_half_product(x, w), (x, w)), _half_gradients)


def mlp(x: Array, sizes: Sequence[int], name: str, precision: str = "float32") -> Array:
    """Dense layers with ReLU between them."""
    for i, size in enumerate(sizes):
        x = Dense(size, precision, f"{name}_{i}")(jax.nn.relu(x) if i else x)
    return x


def conv_pool(x: Array, filters: int, kernel: int, pool: int, precision: str, name: str) -> Array:
    """A padded convolution of images [B, height, width, channels], max-pooling, and ReLU."""
    # Shifted copies and one product: XLA's CPU convolutions are far slower inside a scan.
    batch, height, width, _ = x.shape
    x = jnp.pad(x, [(0, 0), *[((kernel - 1) // 2, kernel // 2)] * 2, (0, 0)])
    patches = [x[:, r : r + height, c : c + width] for r in range(kernel) for c in range(kernel)]
    x = Dense(filters, precision, name)(jnp.concatenate(patches, -1))
    pool = min(pool, height, width)
    height, width = height // pool, width // pool
    cells = x[:, : height * pool, : width * pool].reshape(batch, height, pool, width, pool, -1)
    return jax.nn.relu(cells.max(axis=(2, 4)))
