"""Loads a user's code from a name such as `module:Name` or `file.py:Name`."""

import hashlib
import importlib
import os
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from mava_ext.errors import UsageError, suggest

UNTRUSTED = "<untrusted> "
"""Goes before a name in a loaded run's settings, so that nothing can load it by mistake."""

_LIBRARIES = ("mava_ext", "optax")
"""Where built-in code is."""
_INSTALLED = {"site-packages", "dist-packages"}


def refusal(run: str, names: str, reason: str) -> str:
    return (
        f"{run} names the code {names}. {reason}, so it was not run. If you trust it, open the "
        "run with trust_code=True (--trust-code)."
    )


def relocated(name: str, find: Callable[[str], str]) -> str:
    """A `file.py:Name` with `find` applied to its path. Other names stay as they are."""
    file, separator, attribute = name.rpartition(".py:")
    return f"{find(f'{file}.py')}:{attribute}" if separator else name


def source_file(name: str) -> Path | None:
    """The user's file that a name would run, found without running it. None for a library's."""
    location = name.rpartition(":")[0]
    file = location if location.endswith(".py") else _module_file(location)
    return Path(file).resolve() if file and os.path.isfile(file) else None  # noqa: PTH113


def _module_file(name: str) -> str | None:
    parts = name.split(".")
    if parts[0] in (*_LIBRARIES, *sys.stdlib_module_names) or not all(map(str.isidentifier, parts)):
        return None
    file = getattr(sys.modules.get(name), "__file__", None)
    folders = [*sys.path, str(Path.cwd())]
    for part in () if file else parts:
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return None
        # A namespace package's own list of folders needs its parent to have been imported.
        file, folders = spec.origin, [str(Path(folder, part)) for folder in folders]
    return None if file is None or _INSTALLED & set(Path(file).parts) else file


def load_object(location: str, attribute: str) -> Any:
    """The object called `attribute` in `location`, which is a module or a `.py` file."""
    if location.startswith(UNTRUSTED):
        name = f"{location.removeprefix(UNTRUSTED)}:{attribute}"
        raise UsageError(refusal("This run", name, "It was loaded without trust in that code"))
    target = load_file(Path(location)) if location.endswith(".py") else load_module(location)
    for part in attribute.split("."):
        if not hasattr(target, part):
            names = [k for k, v in vars(target).items() if callable(v) and k[0] != "_"]
            raise UsageError(f"{location} has no {attribute!r}. {suggest(part, names)}")
        target = getattr(target, part)
    return target


def load_module(name: str) -> ModuleType:
    # `python -m mava_ext` finds modules in the working folder, so `mava-ext` should too.
    # Built-in code must not add that folder: it may be somebody else's, and stand in for an extra.
    if name.partition(".")[0] not in _LIBRARIES:
        _search_also(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"There is no module {name!r}. Install it, or give a file as path/to/file.py:Name."
        ) from error


def load_file(path: Path) -> ModuleType:
    """Runs the file once for each content, under a name that hides no other module."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    source = path.read_bytes()
    name = f"_mava_ext_file_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        _search_also(path.parent)
        _search_also(Path.cwd())
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _search_also(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
