"""Between the spaces of Gymnasium, JaxMARL and gymnax, and `dm_env` specs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from dm_env import specs
from gymnasium import spaces

from mava_ext.errors import UsageError
from mava_ext.specs.sets import MOST_CHOICES, set_spec
from mava_ext.specs.trees import CATEGORICAL, CategoricalArray, Nest, flat_bounds

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def _suits_a_row(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return all(map(_suits_a_row, parts))
    choices = getattr(space, "nvec", space.n if isinstance(space, spaces.Discrete) else 0)
    return isinstance(space, _ARRAYS) and bool(np.max(choices) <= MOST_CHOICES)


def _is_set(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Graph):
        return all(x is None or _suits_a_row(x) for x in (space.node_space, space.edge_space))
    return isinstance(space, spaces.Sequence) and _suits_a_row(space.feature_space)


def space_to_spec(
    space: spaces.Space,
    owner: str,
    unsupported: dict[str, str] | None = None,
    prefix: str = "",
    sets: bool = False,
) -> Nest:
    """The nest of specs for a space. `owner` says whose space it is, for error messages.

    With `sets`, it may hold a `Sequence` or a `Graph`. Given `unsupported`, any other entry with no
    fixed shape is not refused. It is left out, and its name and type of space are added there.
    """

    def entry(key: object, part: spaces.Space) -> Nest:
        shapeless = isinstance(part, spaces.Space) and not (
            isinstance(part, (*_ARRAYS, spaces.Dict, spaces.Tuple)) or (sets and _is_set(part))
        )
        if unsupported is None or not shapeless:
            return space_to_spec(part, f"{owner}[{key!r}]", unsupported, f"{prefix}{key}.", sets)
        unsupported[f"{prefix}{key}"] = type(part).__name__
        return None

    if isinstance(space, spaces.Box):
        return specs.BoundedArray(space.shape, space.dtype, space.low, space.high)
    if isinstance(space, spaces.Discrete):
        if space.start == 0:
            return specs.DiscreteArray(int(space.n), space.dtype)
        return CategoricalArray((), space.dtype, space.start, space.start + space.n - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return CategoricalArray(space.shape, space.dtype, space.start, space.start + space.nvec - 1)
    if isinstance(space, spaces.MultiBinary):
        return specs.BoundedArray(space.shape, np.int8, 0, 1)
    if isinstance(space, spaces.Dict):
        return {key: spec for key, part in space.items() if (spec := entry(key, part)) is not None}
    if isinstance(space, spaces.Tuple):
        # An empty tuple stands in for an entry that is left out, so the others keep their places.
        return tuple(() if (spec := entry(i, x)) is None else spec for i, x in enumerate(space))
    if sets and _is_set(space):
        if isinstance(space, spaces.Graph):
            parts = space.node_space, space.edge_space
            return set_spec(
                tuple(() if x is None else space_to_spec(x, owner) for x in parts), "graph"
            )
        assert isinstance(space, spaces.Sequence)
        form = "stacked" if space.stack else "tuple"
        return set_spec(space_to_spec(space.feature_space, owner), form)
    if type(space).__module__.startswith("gym."):
        raise UsageError(f"{owner} comes from the old gym package. Use gymnasium.spaces instead.")
    raise UsageError(
        f"{owner} is a {type(space).__name__} space, which has no fixed shape that networks can "
        "take. Use Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple "
        "of those."
    )


def jax_space_to_spec(space: Any, owner: str, example: Nest = None) -> Nest:
    """The same for a space of JaxMARL or gymnax.

    `example` has the shapes and dtypes really returned, which some environments misstate.
    Choices are int64, as in Gymnasium, so that a port has the spec of its original.
    """
    kind = type(space).__name__
    if kind == "Dict":
        return {
            key: jax_space_to_spec(part, f"{owner}[{key!r}]", example and example[key])
            for key, part in space.spaces.items()
        }
    if kind == "Tuple":
        return tuple(
            jax_space_to_spec(part, f"{owner}[{i}]", example and example[i])
            for i, part in enumerate(space.spaces)
        )
    if kind not in ("Box", "Discrete", "MultiDiscrete"):
        raise UsageError(f"{owner} is a {kind}, not a Box, Discrete, MultiDiscrete, Dict or Tuple.")
    shape = tuple(np.ravel(space.shape).tolist())
    if example is not None and example.shape != shape:
        return specs.Array(example.shape, example.dtype)
    if kind == "Discrete":
        return specs.DiscreteArray(int(space.n), np.int64)
    if kind == "MultiDiscrete":
        return CategoricalArray(shape, np.int64, 0, np.asarray(space.num_categories) - 1)
    dtype = np.dtype(space.dtype)
    if example is not None and example.dtype.kind == "f" and dtype.kind != "f":
        dtype = example.dtype
    return specs.BoundedArray(shape, dtype, np.asarray(space.low), np.asarray(space.high))


def spec_to_space(spec: Nest) -> spaces.Space:
    """The inverse of `space_to_spec`."""
    if isinstance(spec, Mapping):
        # Given a dict, Gymnasium would sort the keys.
        return spaces.Dict([(key, spec_to_space(part)) for key, part in spec.items()])
    if isinstance(spec, tuple | list):
        return spaces.Tuple(map(spec_to_space, spec))
    low, high = (side.reshape(spec.shape) for side in flat_bounds(spec))
    if isinstance(spec, CATEGORICAL):
        if spec.shape:
            return spaces.MultiDiscrete(high - low + 1, spec.dtype, start=low)
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low))
    if not isinstance(spec, specs.BoundedArray) and spec.dtype.kind != "f":
        limits = None if spec.dtype == bool else np.iinfo(spec.dtype)
        ends = (0, 1) if limits is None else (limits.min, limits.max)
        low, high = (np.full(spec.shape, end, spec.dtype) for end in ends)
    return spaces.Box(low.astype(spec.dtype), high.astype(spec.dtype), spec.shape, spec.dtype)
