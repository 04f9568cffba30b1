"""When a run learns, and from how many rows: the settings, as the team's needs modify them."""

import dataclasses
import math
from fractions import Fraction
from typing import TypeVar

from mava_ext._settings import size_limits
from mava_ext.adders.windows import Windows
from mava_ext.config.settings import Config
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Array

Count = TypeVar("Count", int, Array)

# The update rate is met to within one update in this many rounds.
_LONGEST_CYCLE = 10_000


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A round steps every environment `ticks` times, and makes `updates` updates on average."""

    ticks: int
    updates: Fraction
    batch_rows: int
    """Rows in each update. A row is a step, or a sequence."""
    min_rows: int
    """Learning waits for this many rows."""
    warmup_steps: int
    random_steps: int = 0
    """The steps of random actions: those of the warm-up, unless the run starts from a policy."""

    @classmethod
    def of(cls, config: Config, windows: Windows, rollouts: bool) -> "Schedule":
        envs = config.num_envs
        if rollouts:
            return cls(windows.length, Fraction(1), envs, envs, 0)
        if config.update_rate < (least := 1 / size_limits(Config)["train_every"]):
            raise UsageError(
                f"updates_per_step has a lower limit of {least:f}; it is {config.update_rate:g}."
            )
        ticks = math.ceil(max(config.train_every, 1 / config.update_rate) / envs)
        updates = Fraction(ticks * envs * config.update_rate).limit_denominator(_LONGEST_CYCLE)
        settings = config.batch_size, config.replay.min_size
        batch_rows, min_rows = (math.ceil(steps / windows.period) for steps in settings)
        random_steps = 0 if config.init_from else config.warmup_steps
        return cls(ticks, updates, batch_rows, min_rows, config.warmup_steps, random_steps)

    @property
    def most_updates(self) -> int:
        return math.ceil(self.updates)

    def updates_in(self, round_number: Count) -> Count:
        """A whole number for each round that learns, such that their mean is `updates`."""
        cycle = self.updates.denominator
        whole, rest = divmod(self.updates.numerator, cycle)
        place = round_number % cycle
        return whole + (place + 1) * rest // cycle - place * rest // cycle
