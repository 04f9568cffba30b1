"""Nests of arrays under the names that a checkpoint's files give them."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mava_ext.errors import UsageError
from mava_ext.learners.optimisers import like_scheduled, without_schedules
from mava_ext.specs.trees import Nest


def named(nest: Nest) -> dict[str, Any]:
    """Leaves by path, such as `learners/0/actor/params/policy_0/w`, in JAX's order."""

    def label(entry: Any) -> str:
        return next(str(getattr(entry, a)) for a in ("key", "name", "idx") if hasattr(entry, a))

    pairs, _ = jax.tree_util.tree_flatten_with_path(without_schedules(nest))
    return {"/".join(map(label, path)): leaf for path, leaf in pairs}


def nested(saved: Mapping[str, np.ndarray], template: Nest, origin: Path, rows: bool) -> Any:
    """Saved arrays in the shape of `template`; with `rows`, under one more leading axis."""
    expected = named(template)
    if "key" in saved and "key" in expected:  # JAX's generators have keys of several lengths.
        saved = {**saved, "key": np.resize(saved["key"], expected["key"].shape)}
    shapes = {key: value.shape[rows:] for key, value in saved.items()}
    for key in (*expected, *saved):
        wanted = expected[key].shape if key in expected else "nothing"
        if shapes.get(key, "nothing") != wanted:
            raise UsageError(
                f"{origin} does not fit config.toml and spec.json: for {key} it holds "
                f"{shapes.get(key, 'nothing')}, where they need {wanted}."
            )
    structure = jax.tree.structure(without_schedules(template))
    return like_scheduled(template, jax.tree.unflatten(structure, [saved[k] for k in expected]))


def checksum(path: Path, start: int = 0) -> int:
    """The CRC-32 of a file, from the byte `start` on."""
    total = 0
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(1 << 22):
            total = zlib.crc32(block, total)
    return total
