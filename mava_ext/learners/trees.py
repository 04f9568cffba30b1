"""Small operations on nests of arrays."""

from types import ModuleType
from typing import TypeVar

import jax
import jax.numpy as jnp

from mava_ext.specs.arrays import Array, select

Tree = TypeVar("Tree")


def tree_where(condition: Array, chosen: Tree, other: Tree, xp: ModuleType = jnp) -> Tree:
    """`chosen` where the condition holds, and `other` elsewhere, along the leading axes."""
    return jax.tree.map(lambda a, b: select(condition, a, b, xp), chosen, other)


def mask_out(rows: Tree, valid: Array) -> Tree:
    """Zeroes invalid rows. A mask in the loss is not enough: 0 * NaN would reach the gradient."""
    return jax.tree.map(lambda x: select(valid, x, jnp.zeros((), x.dtype), jnp), rows)


def as_sequences(tree: Tree, length: int) -> Tree:
    """From [B, ...] to [length, B / length, ...], for a batch that is made of sequences."""
    return jax.tree.map(lambda x: x.reshape(length, len(x) // length, *x.shape[1:]), tree)


def merge_axes(tree: Tree) -> Tree:
    """Joins the two leading axes into one, which undoes `as_sequences`."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def minibatches(key: Array, rows: int, count: int) -> Array:
    """Shuffled row indices [count, rows // count]. `count` is capped at `rows`."""
    count = min(count, rows)
    # Each index carries its random rank in its spare bits. On a CPU, sorting that one array is
    # several times quicker than `jax.random.permutation`, which sorts pairs.
    width = rows.bit_length()
    ranked = jax.random.bits(key, (rows,), jnp.uint32) << width | jnp.arange(rows, dtype=jnp.uint32)
    order = (jnp.sort(ranked, stable=False) % 2**width).astype(jnp.int32)
    return order[: rows - rows % count].reshape(count, -1)
