"""Reads a vector environment's values, in which every array has a row for each copy.

In an info, `_KEY` says which rows really have a `KEY`.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mava_ext.envs.adapters.trials import mask_in
from mava_ext.envs.infos import DEEPEST_MEASURE, is_number
from mava_ext.specs.actions import ActionCodec
from mava_ext.specs.forms import MASK
from mava_ext.specs.observations import MASK_KEYS
from mava_ext.specs.trees import Nest


class Rows(NamedTuple):
    """What some of a simulator's copies show."""

    copies: np.ndarray  # the index of each row's copy
    observations: Nest
    info: Mapping[str, Any]

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(*(take(part, rows, len(self.copies)) for part in self))

    def one(self, row: int) -> tuple[Nest, dict[str, Any]]:
        """A row's observation and info, as a single environment would give them."""
        count = len(self.copies)
        return take(self.observations, row, count), _present(take(self.info, row, count))

    def masks(self, codec: ActionCodec) -> tuple[np.ndarray, np.ndarray]:
        """The legal actions as flags [rows, mask_size], and whether each row's info has a mask."""
        count = len(self.copies)
        flags, in_info = np.ones((count, codec.mask_size), bool), np.zeros(count, bool)
        if not codec.mask_size:
            return flags, in_info
        masks, given = mask_in(self.observations, None), ~in_info
        if masks is None:
            if (masks := self.info.get(MASK)) is None:
                return flags, in_info
            given = in_info = given & self.info.get(f"_{MASK}", True)
        if isinstance(masks, np.ndarray) and masks.dtype != object and masks.size == flags.size:
            return (masks.reshape(flags.shape) != 0) | ~given[:, None], in_info
        for row in np.flatnonzero(given):  # Nested masks, and masks of the wrong size.
            if (mask := take(masks, row, count)) is not None:
                flags[row] = codec.read_mask(mask)
        return flags, in_info

    def numbers(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each number in the info by its dotted name, with NaN in the rows that lack it."""
        return _numbers(self.info, np.ones(len(self.copies), bool), "", 1)


def take(nest: Nest, index: Any, count: int) -> Nest:
    """Some rows of each array that has `count` of them. Any other value holds for every copy."""
    if isinstance(nest, Mapping):
        return {key: take(part, index, count) for key, part in nest.items()}
    if isinstance(nest, tuple):
        return tuple(take(part, index, count) for part in nest)
    array = _array(nest)
    return array[index] if array.shape[:1] == (count,) else nest


def _array(values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        return np.fromiter(values, object)


def _entries(info: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Each key, its values, and where they are present."""
    for key, values in info.items():
        if not (str(key).startswith("_") and getattr(values, "dtype", None) == np.bool_):
            yield key, values, info.get(f"_{key}", True)


def _present(info: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _present(value) if isinstance(value, Mapping) else value
        for key, value, present in _entries(info)
        if present
    }


def _numbers(
    info: Mapping[str, Any], rows: np.ndarray, prefix: str, depth: int
) -> Iterator[tuple[str, np.ndarray]]:
    for key, values, present in _entries(info):
        if isinstance(values, Mapping):
            if depth < DEEPEST_MEASURE:
                yield from _numbers(values, rows & present, f"{prefix}{key}.", depth + 1)
        elif key not in MASK_KEYS and (array := _array(values).ravel()).size in (1, len(rows)):
            if array.dtype == object:  # Where Gymnasium puts NumPy's booleans.
                array = np.array([float(x) if is_number(x) else np.nan for x in array])
            if array.dtype.kind in "biuf":
                yield f"{prefix}{key}", np.where(rows & present, array, np.nan)
