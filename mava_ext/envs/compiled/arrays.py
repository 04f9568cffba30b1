"""Checks, casts and stacks the arrays that a `JaxEnv` returns, while it is traced."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from jax.typing import DTypeLike

from mava_ext.errors import UsageError
from mava_ext.specs.actions import mask_size
from mava_ext.specs.trees import Leaf, Nest, leaves


def jax_dtype(spec: specs.Array) -> DTypeLike:
    """The spec's dtype, in 32 bits unless JAX is told otherwise."""
    return jax.dtypes.canonicalize_dtype(spec.dtype)


def stack(arrays: Sequence[Any]) -> jax.Array:
    """Unlike `jnp.stack` under `vmap`, this lets XLA see that rows of one array are that array."""
    if all(array is arrays[0] for array in arrays):
        return jnp.broadcast_to(arrays[0], (len(arrays), *jnp.shape(arrays[0])))
    return jnp.concatenate([array.reshape(1, *array.shape) for array in arrays])


def read(spec: Nest, nest: Nest, field: str, lead: tuple[int, ...] = ()) -> list[jax.Array]:
    """The leaves of `nest`, checked against `spec` and cast to its types."""
    return [
        jax.lax.convert_element_type(array, jax_dtype(leaf.spec))
        for leaf, array in zip(leaves(spec), checked(spec, nest, field, lead), strict=True)
    ]


def checked(spec: Nest, nest: Nest, field: str, lead: tuple[int, ...] = ()) -> list[jax.Array]:
    """The leaves of `nest`, which must have the shapes of `spec` after the axes `lead`."""
    arrays = []
    for leaf in leaves(spec):
        label = f"{field}.{leaf.name}" if leaf.name else field
        value = _part(leaf, nest, label)
        try:
            if value is None:
                raise TypeError
            arrays.append(value if isinstance(value, jax.Array) else jnp.asarray(value))
        except (TypeError, ValueError) as error:
            raise UsageError(f"{label} is a {type(value).__name__}, not an array.") from error
        if (shape := arrays[-1].shape[len(lead) :]) != leaf.spec.shape:
            raise UsageError(f"{label} has shape {shape}, but should have {leaf.spec.shape}.")
    return arrays


def flat_mask(mask: Nest, action: Nest, label: str) -> jax.Array:
    """A mask, flat or nested like the `action` spec, as each choice's flags end to end.

    The order is the action's, since JAX sorts the keys of a dict. None allows everything.
    """
    sizes = _option_counts(action)
    is_flat = hasattr(mask, "shape") or (
        isinstance(mask, tuple | list) and all(map(np.isscalar, mask))
    )
    if is_flat:
        return _flags(mask, sum(sizes.values()), label)
    parts = [jnp.zeros(0, bool)]
    for leaf in leaves(action):
        if leaf.path in sizes:
            name = f"{label}.{leaf.name}" if leaf.name else label
            parts.append(_flags(_part(leaf, mask, name), sizes[leaf.path], name))
    return jnp.concatenate(parts)


def _option_counts(action: Nest) -> dict[tuple[Any, ...], int]:
    """By the path of each discrete leaf."""
    choices = (leaf for leaf in leaves(action) if leaf.spec.dtype.kind != "f")
    return {leaf.path: mask_size(leaf.spec) for leaf in choices}


def _flags(mask: Nest, size: int, label: str) -> jax.Array:
    if mask is None:
        return jnp.ones(size, bool)
    flags = jnp.concatenate([jnp.ravel(jnp.asarray(leaf.spec)) != 0 for leaf in leaves(mask)])
    if flags.size != size:
        raise UsageError(f"{label} has {flags.size} entries, not {size}.")
    return flags


def _part(leaf: Leaf, nest: Nest, label: str) -> Any:
    try:
        return leaf.pick(nest)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UsageError(f"{label} is missing.") from error
