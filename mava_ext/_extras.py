"""Imports of optional packages, with the way to install what is missing."""

import importlib
import sys
from types import ModuleType

from mava_ext.errors import UsageError

# These extras install nothing on other Pythons, for want of wheels.
_PYTHONS = {"reverb": ("3.10", "3.11"), "launchpad": ("3.10",)}


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, which the extra called `extra` installs."""
    try:
        return importlib.import_module(module)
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
