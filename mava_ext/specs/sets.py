"""Observations that are sets of entities, and where their rows lie in an observation's vector.

In the vector, a row is a flag that is 1 if the entity is present, and then its features. An absent
entity's row is all zeros.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Array, EntitySet
from mava_ext.specs.trees import CATEGORICAL, Nest, SetArray, flat_bounds, leaves, map_leaves

DEFAULT_MAX_ROWS = 32
MOST_CHOICES = 10_000


def split_sets(
    vector: Array, sets: Sequence[EntitySet], xp: ModuleType
) -> tuple[Array, list[Array]]:
    """All of a vector that is in no set, and the rows [..., R, 1 + F] of each set."""
    others, rows, start = [], [], 0
    for each in sets:
        others.append(vector[..., start : each.start])
        rows.append(vector[..., each.start : each.end].reshape(*vector.shape[:-1], *each.shape))
        start = each.end
    return xp.concatenate([*others, vector[..., start:]], axis=-1), rows


def join_sets(
    others: Array, rows: Sequence[Array], sets: Sequence[EntitySet], xp: ModuleType
) -> Array:
    """Undoes `split_sets`."""
    parts, used, end = [], 0, 0
    for each, own in zip(sets, rows, strict=True):
        gap = others[..., used : used + each.start - end]
        parts += [gap, own.reshape(*others.shape[:-1], each.end - each.start)]
        used, end = used + each.start - end, each.end
    return xp.concatenate([*parts, others[..., used:]], axis=-1)


def pooled(features: Array, present: Array, xp: ModuleType) -> Array:
    """[..., 2F]: the mean and the maximum of the rows [..., R, F] that are `present` [..., R, 1].

    An empty set gives zeros.
    """
    count = present.sum(axis=-2, dtype=np.float32)
    mean = xp.where(present, features, 0).sum(axis=-2) / xp.maximum(count, 1)
    highest = xp.where(present, features, -np.inf).max(axis=-2, initial=-np.inf)
    return xp.concatenate([mean, xp.where(count > 0, highest, 0)], axis=-1)


def summarised(vector: Array, sets: Sequence[EntitySet], xp: ModuleType) -> Array:
    """The vector with each set's mean and maximum at the end, in place of its rows."""
    if not sets:
        return vector
    others, rows = split_sets(vector, sets, xp)
    return xp.concatenate([others, *(pooled(x[..., 1:], x[..., :1] > 0, xp) for x in rows)], -1)


def row_features(spec: Nest, values: Array, lead: int, xp: ModuleType) -> Array:
    """`values` of `spec`, flattened after `lead` axes. Choices become one-hot."""
    size = math.prod(values.shape[lead:])
    if isinstance(spec, CATEGORICAL):
        low, high = flat_bounds(spec)
        if high.max() - low.min() >= MOST_CHOICES:
            raise UsageError(
                f"An entity's feature has over {MOST_CHOICES:,} values, too many to give each an "
                "input. Make it a Box."
            )
        choices = np.arange(low.min(), high.max() + 1)
        values, size = values[..., None] == choices, size * len(choices)
    return values.reshape(*values.shape[:lead], size).astype(np.float32)


def set_spec(element: Nest, form: str) -> SetArray:
    """For a `Sequence` of `element`s, or a `Graph` whose `element` is (node, edge)."""

    def width(nest: Nest) -> int:
        blanks = ((x.spec, np.zeros(x.spec.shape, x.spec.dtype)) for x in leaves(nest))
        return sum(row_features(*blank, 0, np).size for blank in blanks)

    features = 1 + 2 * width(element[0]) + width(element[1]) if form == "graph" else width(element)
    return SetArray((DEFAULT_MAX_ROWS, 1 + features), element, form)


def with_rows(nest: Nest, rows: int) -> Nest:
    """The same specs, with room for so many entities in each `Sequence` and `Graph`."""

    def resized(x: Nest) -> Nest:
        return SetArray((rows, x.shape[1]), x.element, x.form) if isinstance(x, SetArray) else x

    return map_leaves(resized, nest) if has_set_spaces(nest) else nest


def without_new_sets(nest: Nest, old: Nest) -> Nest:
    """The specs less any `Sequence` or `Graph` that `old` lacks. Format 2 saved no spec of one."""
    if isinstance(nest, dict) and isinstance(old, dict):
        kept = {k: x for k, x in nest.items() if k in old or not isinstance(x, SetArray)}
        return {key: without_new_sets(x, old.get(key)) for key, x in kept.items()}
    if type(nest) is type(old) is tuple and len(nest) == len(old):
        return tuple(map(without_new_sets, nest, old))
    return () if isinstance(nest, SetArray) and isinstance(old, tuple) and not old else nest


def in_rows(values: np.ndarray, spec: SetArray, label: str) -> np.ndarray:
    """Flagged rows [..., R, 1 + F], of which the present come first, with the spec's own R."""
    room, count = spec.shape[0], np.shape(values)[-2]
    if count > room and values[..., room:, 0].any():
        most = int(values[..., 0].sum(axis=-1).max())
        raise UsageError(
            f"{label} has {most:,} entities, and there is room for {room:,}. Raise "
            "observation.max_rows"
        )
    padding = [(0, 0)] * (values.ndim - 2) + [(0, max(room - count, 0)), (0, 0)]
    return np.pad(values[..., :room, :], padding)


def has_set_spaces(nest: Nest) -> bool:
    return any(isinstance(leaf.spec, SetArray) for leaf in leaves(nest))


def is_padded(spec: SetArray, value: Any) -> bool:
    """Whether a value is an array of flagged rows, which are wider than any raw element."""
    return getattr(value, "ndim", 0) >= 2 and value.shape[-1] == spec.shape[1]


def set_rows(spec: SetArray, value: Any, label: str) -> np.ndarray:
    """The flagged rows [n, 1 + F] of a value of a `Sequence` or `Graph` space.

    A graph has a row for each node, and one for each edge that also holds both of its nodes.
    """
    try:
        if spec.form == "graph":
            features = _graph_rows(spec, value)
        else:
            features = _rows(spec.element, value, spec.form == "stacked")
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{label} does not fit its space ({error})") from error
    return np.pad(features, ((0, 0), (1, 0)), constant_values=1)


def padded_rows(spec: SetArray, value: Any, label: str) -> Array:
    """`set_rows`, with absent rows added up to the spec's shape."""
    return value if is_padded(spec, value) else in_rows(set_rows(spec, value, label), spec, label)


def _rows(element: Nest, value: Any, stacked: bool) -> np.ndarray:
    parts = []
    for leaf in leaves(element):
        spec, given = leaf.spec, leaf.pick(value) if stacked else list(map(leaf.pick, value))
        values = np.asarray(given, np.float64).reshape(len(given), *spec.shape)
        if isinstance(spec, CATEGORICAL) and (
            ((values < spec.minimum) | (values > spec.maximum) | (values % 1 != 0)).any()
        ):
            raise ValueError("a choice is outside it")
        parts.append(row_features(spec, values, 1, np))
    return np.concatenate(parts, axis=1)


def _graph_rows(spec: SetArray, graph: Any) -> np.ndarray:
    node, edge = spec.element
    nodes = _rows(node, graph.nodes, stacked=True)
    links = np.reshape(() if graph.edge_links is None else graph.edge_links, (-1, 2)).astype(int)
    parts = [np.ones((len(links), 1), np.float32), nodes[links[:, 0]], nodes[links[:, 1]]]
    if edge != ():
        parts.append(_rows(edge, graph.edges if len(links) else (), stacked=len(links) > 0))
    edges = np.concatenate(parts, axis=1)
    return np.concatenate(
        [np.pad(nodes, ((0, 0), (1, edges.shape[1] - 1 - nodes.shape[1]))), edges]
    )
