"""Pictures of runs: a page, a table or a figure to read, and skills to watch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mava_ext.reports.animation import write_gif as write_gif
    from mava_ext.reports.report import write_report as write_report

# Imported on first use, so that the statistics load neither JAX nor matplotlib.
_HOMES = {"write_gif": "animation", "write_report": "report"}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mava_ext.reports' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mava_ext.reports.{_HOMES[name]}"), name)
