"""Nests of arrays or of `dm_env` specs: their leaves, their JSON form and their description."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from dm_env import specs

from mava_ext.specs.ids import id_from_json, id_to_json

Nest = Any
"""An array or a spec, or dicts, tuples and lists of them, to any depth."""


class CategoricalArray(specs.BoundedArray):
    """Integers that name choices, not amounts: MultiDiscrete, or Discrete with a start."""

    __slots__ = ()

    def __reduce__(self) -> Any:
        return CategoricalArray, (self.shape, self.dtype, self.minimum, self.maximum, self.name)


class SetArray(specs.Array):
    """A `Sequence` or a `Graph`, as float32 [rows, 1 + F]: each entity's flag and features.

    `form` is how the environment gives it: a `tuple` of `element`s, one `stacked` element, or a
    `graph`, whose `element` holds the specs of a node and of an edge.
    """

    def __init__(self, shape: tuple[int, ...], element: Nest, form: str) -> None:
        super().__init__(shape, np.float32)
        self.element, self.form = element, form

    def __reduce__(self) -> Any:
        return SetArray, (self.shape, self.element, self.form)


CATEGORICAL = (specs.DiscreteArray, CategoricalArray)


class Leaf(NamedTuple):
    """One array of a nest."""

    path: tuple[Any, ...]
    name: str
    """The path joined with dots; empty when the nest is a bare array."""
    spec: Any

    def pick(self, value: Any) -> Any:
        for step in self.path:
            value = value[step]
        return value

    def label(self, field: str) -> str:
        """Its name in a message about `field`, such as `observation.goal`."""
        return f"{field}.{self.name}" if self.name else field

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return flat_bounds(self.spec)

    @property
    def size(self) -> int:
        return int(math.prod(self.spec.shape))


def flat_bounds(spec: specs.Array) -> tuple[np.ndarray, np.ndarray]:
    """The minimum and maximum of each element, flattened. Infinite where the spec has none."""
    low, high = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    return np.broadcast_to(low, spec.shape).ravel(), np.broadcast_to(high, spec.shape).ravel()


def is_nest(value: object) -> bool:
    return isinstance(value, Mapping | tuple | list)


def is_empty(nest: Nest) -> bool:
    return nest is None or (is_nest(nest) and not nest)


def rebuild(nest: Nest, children: list[Any]) -> Nest:
    """A container like `nest` around other children."""
    if isinstance(nest, Mapping):
        return dict(zip(nest, children, strict=True))
    return type(nest)(*children) if hasattr(nest, "_fields") else type(nest)(children)


def leaves(nest: Nest, path: tuple[Any, ...] = (), name: str = "") -> Iterator[Leaf]:
    """The leaves in the nest's own order; `dm-tree` would sort the keys."""
    if isinstance(nest, Mapping):
        children = [(key, key, child) for key, child in nest.items()]
    elif isinstance(nest, tuple | list):
        labels = getattr(nest, "_fields", range(len(nest)))
        children = list(zip(range(len(nest)), labels, nest, strict=True))
    else:
        yield Leaf(path, name, nest)
        return
    for step, label, child in children:
        yield from leaves(child, (*path, step), f"{name}.{label}" if name else str(label))


def map_leaves(function: Callable[[Any], Any], nest: Nest) -> Nest:
    """The same nest with each leaf replaced, visited in the order of `leaves`."""
    if isinstance(nest, Mapping):
        return {key: map_leaves(function, child) for key, child in nest.items()}
    if isinstance(nest, tuple | list):
        return rebuild(nest, [map_leaves(function, child) for child in nest])
    return function(nest)


def flatten(nest: Nest) -> list[Any]:
    """The leaves' values, in the order of `leaves`."""
    return [leaf.spec for leaf in leaves(nest)]


def unflatten(nest: Nest, values: Iterable[Any]) -> Nest:
    """The same nest with `values` at its leaves."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), nest)


def _is_uniform(bound: np.ndarray) -> bool:
    return bound.size > 0 and bool((bound == bound[0]).all())


def _bound_to_json(bound: np.ndarray) -> Any:
    uniform = _is_uniform(bound)
    # Strict JSON has no infinity.
    values = [v if math.isfinite(v) else str(v) for v in (bound[:1] if uniform else bound).tolist()]
    return values[0] if uniform else values


def _bound_from_json(data: Any, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    bound = np.array(data, dtype=object).astype(dtype)
    return bound.reshape(shape) if bound.ndim else bound


def tree_to_json(nest: Nest) -> dict[str, Any]:
    if isinstance(nest, Mapping):
        fields = [(id_to_json(key), tree_to_json(child)) for key, child in nest.items()]
        if all(isinstance(key, str) for key, _ in fields):
            return {"type": "dict", "fields": dict(fields)}
        return {"type": "dict", "fields": list(map(list, fields))}
    if hasattr(nest, "_asdict"):
        return {**tree_to_json(nest._asdict()), "type": "record", "name": type(nest).__name__}
    if isinstance(nest, tuple | list):
        return {"type": "tuple", "items": [tree_to_json(child) for child in nest]}
    data = {
        "type": "array",
        "shape": list(map(int, nest.shape)),
        "dtype": np.dtype(nest.dtype).name,
    }
    if isinstance(nest, SetArray):
        return {**data, "type": "set", "element": tree_to_json(nest.element), "form": nest.form}
    if isinstance(nest, specs.DiscreteArray):
        return {**data, "type": "discrete", "count": int(nest.num_values)}
    if isinstance(nest, specs.BoundedArray):
        low, high = flat_bounds(nest)
        data["type"] = "categorical" if isinstance(nest, CategoricalArray) else "bounded"
        data |= {"minimum": _bound_to_json(low), "maximum": _bound_to_json(high)}
    return data


def tree_from_json(data: Mapping[str, Any]) -> Nest:
    kind = data["type"]
    if kind in ("dict", "record"):
        pairs = data["fields"].items() if isinstance(data["fields"], dict) else data["fields"]
        fields: dict[Any, Any] = {id_from_json(key): tree_from_json(child) for key, child in pairs}
        if kind == "dict":
            return fields
        return collections.namedtuple(data["name"], list(fields))(**fields)
    if kind == "tuple":
        return tuple(tree_from_json(child) for child in data["items"])
    shape, dtype = tuple(data["shape"]), data["dtype"]
    if kind == "array":
        return specs.Array(shape, dtype)
    if kind == "set":
        return SetArray(shape, tree_from_json(data["element"]), data["form"])
    if kind == "discrete":
        return specs.DiscreteArray(data["count"], dtype)
    bounded = CategoricalArray if kind == "categorical" else specs.BoundedArray
    low, high = (_bound_from_json(data[side], shape, dtype) for side in ("minimum", "maximum"))
    return bounded(shape, dtype, low, high)


def describe(nest: Nest) -> str:
    """A nest on one line, such as `float32[3] in [-1, 1]`."""
    if hasattr(nest, "_asdict"):
        nest = nest._asdict()
    if isinstance(nest, Mapping):
        return "{" + ", ".join(f"{key}: {describe(child)}" for key, child in nest.items()) + "}"
    if isinstance(nest, tuple | list):
        return "(" + ", ".join(map(describe, nest)) + ")"
    if isinstance(nest, specs.DiscreteArray):
        return f"Discrete({nest.num_values})"
    if isinstance(nest, SetArray):
        return f"{'Graph' if nest.form == 'graph' else 'Sequence'} of {describe(nest.element)}"
    text = f"{np.dtype(nest.dtype).name}[{', '.join(map(str, nest.shape))}]"
    low, high = flat_bounds(nest)
    if np.isinf(low).all() and np.isinf(high).all():
        return text
    return f"{text} in [{_describe_bound(low)}, {_describe_bound(high)}]"


def _describe_bound(bound: np.ndarray) -> str:
    values = [f"{value:g}" for value in bound[:6].tolist()]
    if _is_uniform(bound):
        return values[0]
    return "(" + " ".join(values) + (" ..." if bound.size > 6 else "") + ")"
