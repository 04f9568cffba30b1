"""A run that is under way: what every loop is given."""

import dataclasses

from mava_ext.envs.sources import EnvSource
from mava_ext.systems.monitor import Monitor
from mava_ext.systems.system import System
from mava_ext.systems.trainer import Trainer


@dataclasses.dataclass
class Run:
    system: System
    source: EnvSource | None
    """None when training offline with no environment."""
    trainer: Trainer
    monitor: Monitor

    def __post_init__(self) -> None:
        # A run that resumes without its replay collects as much again as it did to warm up.
        start = 0 if self.trainer.rows else self.monitor.steps
        self.learning_starts = start + self.system.config.warmup_steps

    @property
    def ready_to_learn(self) -> bool:
        return (
            any(own.learns for own in self.system.groups)
            and self.monitor.steps >= self.learning_starts
            and self.trainer.rows >= self.system.config.replay.min_size
        )
