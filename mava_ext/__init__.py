"""Multi-agent reinforcement learning with per-agent skills, in JAX and Haiku."""

from typing import TYPE_CHECKING

from mava_ext._extras import on_first_use
from mava_ext.errors import TrainingError, UsageError

if TYPE_CHECKING:
    from mava_ext.datasets import save_dataset as save_dataset
    from mava_ext.envs.sources.source import make_spec as make_spec
    from mava_ext.launch.own_loop import trainer as trainer
    from mava_ext.launch.seeds import train_seeds as train_seeds
    from mava_ext.launch.train import resume as resume
    from mava_ext.launch.train import train as train
    from mava_ext.learners.registry import register as register
    from mava_ext.play.cross_play import crossplay as crossplay
    from mava_ext.play.recording import record as record
    from mava_ext.play.team import Team as Team
    from mava_ext.play.team import load as load
    from mava_ext.specs.team import TeamSpec as TeamSpec

__version__ = "0.2.0"

# Imported on first use, so that `--help` and environment workers never load JAX.
_HOMES = {
    "Team": "play.team",
    "TeamSpec": "specs.team",
    "crossplay": "play.cross_play",
    "load": "play.team",
    "make_spec": "envs.sources.source",
    "record": "play.recording",
    "register": "learners.registry",
    "resume": "launch.train",
    "save_dataset": "datasets",
    "train": "launch.train",
    "train_seeds": "launch.seeds",
    "trainer": "launch.own_loop",
}

__all__ = ["TrainingError", "UsageError"]
__all__ += list(_HOMES)
__getattr__ = on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
