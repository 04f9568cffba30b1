"""Keeps compiled programs on disk, in a folder of bounded size, so that a run starts at once."""

import contextlib
import gc
import json
import os
import threading
from pathlib import Path

import jax
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache import compilation_cache

from mava_ext.runs.storage import write_text

MOST_BYTES = 10**9
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_CHECKED = "checked.json"
_FOLDER, _SLOW_SECONDS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"


class _QuickStart(contextlib.ContextDecorator):
    """A context, or a decorator, that turns JAX's cache on and makes tracing cheaper.

    These settings belong to the whole process, so the last context to end restores them.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._restore = contextlib.ExitStack()

    def enable(self) -> None:
        """Enters the context for good, in a process that is this library's own."""
        with self._lock:
            self._users += 1
            if self._users > 1:
                return
            # Tracing makes many short-lived objects, and the collector would keep scanning all.
            self._restore.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            if not getattr(jax.config, _FOLDER) and (folder := _folder()):
                _tidy(folder)
                previous = _configure({_FOLDER: str(folder), _SLOW_SECONDS: 0.1})
                self._restore.callback(_configure, previous)

    def __enter__(self) -> None:
        self.enable()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore.close()


QUICK_START = _QuickStart()


def _folder() -> Path | None:
    """`$MAVA_EXT_CACHE` (`off` for none), or else the user's cache folder, if it can be written."""
    choice = os.environ.get("MAVA_EXT_CACHE")
    if choice == "off":
        return None
    # A missing or read-only home costs only time.
    with contextlib.suppress(OSError, RuntimeError):
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = Path(choice) if choice else caches / "mava-ext"
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        return folder if os.access(folder, os.W_OK) else None
    return None


def _configure(options: dict[str, object]) -> dict[str, object]:
    """Sets JAX's options, and returns the values that they had."""
    previous = {name: getattr(jax.config, name) for name in options}
    for name, value in options.items():
        jax.config.update(name, value)
    # JAX decides once whether it has a cache, and may have compiled something already.
    compilation_cache.reset_cache()
    return previous


def _tidy(folder: Path) -> None:
    """Deletes truncated entries, and the least recently used beyond the size limit.

    JAX writes an entry in place and never replaces it, so one that a kill or a full disk cut short
    would fail in every later run. JAX's own size limit reads the whole folder at each write.
    """
    before, kept, total = _checked(folder), {}, 0
    for path, stat in sorted(_entries(folder), key=lambda x: -max(x[1].st_atime, x[1].st_mtime)):
        version, fits = [stat.st_size, stat.st_mtime_ns], total + stat.st_size <= MOST_BYTES
        if fits and (before.get(path.name) == version or _is_intact(path)):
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
    """The size and the time of change that each entry had when it was last found intact."""
    try:
        return dict(json.loads((folder / _CHECKED).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _is_intact(entry: Path) -> bool:
    try:
        return bool(decompress_executable(entry.read_bytes()))
    except Exception:  # Each of the compressors that JAX may use has its own error.
        return False
