"""Python values that TOML lacks, written as small tagged tables.

A constructor's arguments must come back from `config.toml` with the types that they had, so inside
`env_args` a tuple is `{ "$tuple" = [1, 2] }`, and so on. Elsewhere a tuple is just a list.
"""

import datetime
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mava_ext.errors import UsageError

MAX_FILE_CHARACTERS = 10_000_000
MAX_DEPTH = 32
NONE = {"none": True}

_PLAIN = (bool, int, float, str, datetime.date, datetime.time, datetime.datetime)


def _array(fields: Mapping[str, Any]) -> np.ndarray:
    dtype = np.dtype(fields["dtype"])
    if dtype.kind not in "biuf":
        raise ValueError(f"an array holds numbers, not {dtype}")
    return np.array(fields["values"], dtype).reshape(fields["shape"])


def _jax_array(fields: Mapping[str, Any]) -> Any:
    import jax.numpy as jnp

    return jnp.asarray(_array(fields))


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "$tuple": tuple,
    "$dict": dict,
    "$path": Path,
    "$array": _array,
    "$scalar": lambda fields: _array(fields)[()],
    "$jax": _jax_array,
}


def encode(value: Any, path: tuple[str, ...] = ()) -> Any:
    """Settings as plain TOML data. Raises `UsageError` for one that could not be restored."""
    if len(path) > MAX_DEPTH:
        raise UsageError(f"{path[0]} is nested more than {MAX_DEPTH} deep, which is the limit.")
    if value is None:
        return NONE
    if type(value) in _PLAIN:
        return value
    if "env_args" in path[:-1]:
        return _encode_argument(value, path)
    if isinstance(value, Mapping):
        return {str(key): encode(item, (*path, str(key))) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item, (*path, str(i))) for i, item in enumerate(value)]
    if hasattr(value, "tolist"):
        return encode(value.tolist(), path)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise _unsaveable(value, path)


def _encode_argument(value: Any, path: tuple[str, ...]) -> Any:
    if type(value) in (list, tuple):
        items = [encode(item, (*path, str(i))) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, Mapping):
        if all(type(key) is str for key in value) and not _is_tagged(value):
            return {key: encode(item, (*path, key)) for key, item in value.items()}
        return {"$dict": [encode([key, item], (*path, str(key))) for key, item in value.items()]}
    if isinstance(value, Path):
        return {"$path": str(value)}
    if isinstance(value, np.str_):
        return str(value)
    is_jax = type(value).__module__.startswith("jax")
    is_array = is_jax or type(value) is np.ndarray or isinstance(value, np.generic)
    if not (is_array and getattr(getattr(value, "dtype", None), "kind", "O") in "biuf"):
        raise _unsaveable(value, path)
    if value.size > MAX_FILE_CHARACTERS // 10:
        raise _unsaveable(value, path, f"has {value.size:,} numbers")
    tag = "$jax" if is_jax else "$scalar" if isinstance(value, np.generic) else "$array"
    values = value.ravel().tolist()
    return {tag: {"dtype": value.dtype.name, "shape": list(value.shape), "values": values}}


def _unsaveable(value: Any, path: tuple[str, ...], problem: str = "") -> UsageError:
    return UsageError(
        f"A run saves its settings as TOML, which cannot hold {'.'.join(path)}: it "
        f"{problem or f'is a {type(value).__name__}'}. Pass such arguments inside a factory "
        "function instead of through env_args."
    )


def _is_tagged(table: Mapping[Any, Any]) -> bool:
    return len(table) == 1 and (table.get("none") is True or next(iter(table)) in _DECODERS)


def decode(value: Any, depth: int = 0) -> Any:
    """Undoes `encode`. Raises `RecursionError` past the limit, and `ValueError` for a bad tag."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, list):
        return [decode(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    if not _is_tagged(value):
        # A quoted name with dots in it is split into sections later.
        return {key: decode(item, depth + 1 + key.count(".")) for key, item in value.items()}
    ((tag, content),) = value.items()
    if tag == "none":
        return None
    if tag not in ("$array", "$scalar", "$jax"):
        content = decode(content, depth)
    try:
        return _DECODERS[tag](content)
    except (TypeError, KeyError, OverflowError) as error:
        raise ValueError(f"{tag} is malformed ({error!r})") from error
