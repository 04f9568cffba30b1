"""Bounds the folder of compiled programs, and removes entries that were cut short.

JAX writes an entry in place and never replaces it, so one that a kill or a full disk cut short
would fail in every later run. JAX's own size limit reads the whole folder at each write.
"""

import contextlib
import json
import os
from pathlib import Path

from jax._src.compilation_cache import decompress_executable

from mava_ext.runs.storage import write_text

MOST_BYTES = 10**9
_CHECKED = "checked.json"


def tidy(folder: Path) -> None:
    """Keeps the whole entries that were used last. Each is read only once, unless it changes."""
    before, kept, total = _checked(folder), {}, 0
    for path, stat in sorted(_entries(folder), key=lambda x: -max(x[1].st_atime, x[1].st_mtime)):
        version, fits = [stat.st_size, stat.st_mtime_ns], total + stat.st_size <= MOST_BYTES
        if fits and (before.get(path.name) == version or _is_whole(path)):
            kept[path.name], total = version, total + stat.st_size
        else:
            with contextlib.suppress(OSError):
                path.unlink()
    if kept != before:
        # A full disk, or another process that is doing the same, costs only a second reading.
        with contextlib.suppress(OSError):
            write_text(folder / _CHECKED, json.dumps(kept))


def _entries(folder: Path) -> list[tuple[Path, os.stat_result]]:
    found = []
    for path in folder.glob("*-cache"):
        with contextlib.suppress(FileNotFoundError):
            found.append((path, path.stat()))
    return found


def _checked(folder: Path) -> dict[str, list[int]]:
    """The size and the time of change that each entry had when it was found whole."""
    try:
        return dict(json.loads((folder / _CHECKED).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _is_whole(entry: Path) -> bool:
    try:
        return bool(decompress_executable(entry.read_bytes()))
    except Exception:  # Each of the compressors that JAX may use has its own error.
        return False
