"""Imports on demand: of a package's names, and of optional packages, with how to install them."""

import gc
import importlib
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from mava_ext.errors import UsageError

# These extras install nothing on other Pythons, for want of wheels.
_PYTHONS = {"reverb": ("3.10", "3.11"), "launchpad": ("3.10",)}


def import_quickly(module: str) -> ModuleType:
    """Pauses the garbage collector, which would scan a large library's objects many times over."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        if enabled:
            gc.enable()


def on_first_use(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for `package`, which imports each name from its module in `mava_ext`."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_quickly(f"mava_ext.{homes[name]}"), name)

    return find


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, which the extra called `extra` installs."""
    try:
        return import_quickly(module)
    except ModuleNotFoundError as error:
        python = "{}.{}".format(*sys.version_info)
        supported = _PYTHONS.get(extra, (python,))
        if python not in supported:
            raise UsageError(
                f"The '{extra}' extra needs Python {' or '.join(supported)}; this is {python}."
            ) from error
        raise UsageError(
            f"This needs the '{extra}' extra (no module named {error.name!r}). "
            f"In the mava-ext checkout, run: pip install '.[{extra}]'"
        ) from error
