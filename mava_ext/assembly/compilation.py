"""Keeps compiled programs on disk, so that a repeated run starts at once."""

import contextlib
import os
import threading
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from mava_ext.assembly.cache_upkeep import tidy

_FOLDER, _SLOW_SECONDS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"


class _CompilationCache(contextlib.ContextDecorator):
    """A context, or a decorator, that turns JAX's cache on and then restores JAX's configuration.

    That configuration belongs to the whole process, so the last context to end restores it.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._previous: dict[str, object] = {}

    def enable(self) -> None:
        """Enters the context for good, in a process that is this library's own."""
        with self._lock:
            self._users += 1
            if self._users == 1 and not getattr(jax.config, _FOLDER) and (folder := _folder()):
                tidy(folder)
                self._previous = _configure({_FOLDER: str(folder), _SLOW_SECONDS: 0.1})

    def __enter__(self) -> None:
        self.enable()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and self._previous:
                _configure(self._previous)
                self._previous = {}


COMPILATION_CACHE = _CompilationCache()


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
