"""Multi-agent reinforcement learning with per-agent skills, in JAX and Haiku."""

from typing import TYPE_CHECKING, Any

from mava_ext._extras import import_quickly
from mava_ext.errors import TrainingError, UsageError

if TYPE_CHECKING:
    from mava_ext.datasets import save_dataset as save_dataset
    from mava_ext.envs.sources.source import make_spec as make_spec
    from mava_ext.learners.registry import register as register
    from mava_ext.specs.team import TeamSpec as TeamSpec
    from mava_ext.systems.many_seeds import train_seeds as train_seeds
    from mava_ext.systems.trained.cross_play import crossplay as crossplay
    from mava_ext.systems.trained.recording import record as record
    from mava_ext.systems.trained.team import Team as Team
    from mava_ext.systems.trained.team import load as load
    from mava_ext.systems.training import resume as resume
    from mava_ext.systems.training import train as train

__version__ = "0.2.0"

# Imported on first use, so that `--help` and environment workers never load JAX.
_HOMES = {
    "Team": "systems.trained.team",
    "TeamSpec": "specs.team",
    "crossplay": "systems.trained.cross_play",
    "load": "systems.trained.team",
    "make_spec": "envs.sources.source",
    "record": "systems.trained.recording",
    "register": "learners.registry",
    "resume": "systems.training",
    "save_dataset": "datasets",
    "train": "systems.training",
    "train_seeds": "systems.many_seeds",
}

__all__ = ["TrainingError", "UsageError"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mava_ext' has no attribute {name!r}")
    return getattr(import_quickly(f"mava_ext.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
