"""How learning rates and shaping move with a run's steps, also when a resume changes its length."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mava_ext.config.settings import Config
from mava_ext.errors import UsageError
from mava_ext.runs.storage import write_text, writing
from mava_ext.specs.arrays import Array

_FILE = "timeline.json"
# The share of its remaining steps over which a run moves to the schedule of its new length.
_TRANSITION = 0.1


class Curve(NamedTuple):
    """Straight lines through four points, and level beyond them. It works in NumPy and in JAX."""

    steps: Array
    values: Array

    @classmethod
    def through(cls, *points: tuple[float, Array | float]) -> "Curve":
        # A fixed number of points lets a resumed run use the program that was compiled before.
        return cls(*np.array([*[points[0]] * (4 - len(points)), *points], np.float64).T)

    def __call__(self, step: Array | float) -> Array:
        lengths = (self.steps[1:] - self.steps[:-1]).clip(1e-3)
        ahead = ((self.steps[1:] - step) / lengths).clip(0, 1)
        return self.values[-1] - ((self.values[1:] - self.values[:-1]) * ahead).sum()


class Timeline(NamedTuple):
    progress: Curve
    """How far along their schedules learning rates are, from 0 to 1."""
    shaping: Curve
    """What is left of `shaping.weight`, from 1 to 0."""

    @classmethod
    def of(cls, config: Config) -> "Timeline":
        """That of a run which has had this config from its start."""
        faded_at = max(1, round(config.shaping.fade * config.steps, 0))
        shaping = Curve.through((0, 1), (faded_at, 0 if config.shaping.fade else 1))
        return cls(Curve.through((0, 0), (config.steps, 1)), shaping)

    @property
    def steps(self) -> float:
        return float(self.progress.steps[-1])

    @property
    def settled_at(self) -> int:
        """The step from which `progress` is the share of the run's steps."""
        return int(self.progress.steps[-2])

    @property
    def faded_at(self) -> int:
        return int(self.shaping.steps[-1])

    def resumed(self, step: int, before: Config, after: Config) -> "Timeline":
        """For a run that goes on from `step`. Neither curve jumps unless shaping is set anew."""
        (progress, shaping), unbroken = self, Timeline.of(after)
        if not step:
            return unbroken
        settled = step + max(1, round(_TRANSITION * (after.steps - step)))
        if float(after.steps) != self.steps:
            transition = (step, progress(step)), (settled, settled / after.steps)
            progress = Curve.through((0, 0), *transition, (after.steps, 1))
            # A longer run keeps the step at which shaping ends. A shorter one brings it forward.
            if after.shaping.fade and (sooner := max(unbroken.faded_at, settled)) < self.faded_at:
                shaping = Curve.through((0, 1), (step, shaping(step)), (sooner, 0))
        old, new = ((x.shaping.initial_weight, x.shaping.fade) for x in (before, after))
        return Timeline(progress, shaping if old == new else unbroken.shaping)

    def as_float32(self) -> "Timeline":
        """For compiled code."""
        return Timeline(*(Curve(*np.array(curve, np.float32)) for curve in self))


def read_timeline(run: Path, config: Config) -> Timeline:
    """The timeline that a run has followed under its saved `config`."""
    if not (run / _FILE).exists():
        return Timeline.of(config)
    try:
        saved = json.loads((run / _FILE).read_bytes())
        points = np.array([saved[name] for name in Timeline._fields], np.float64).reshape(2, 4, 2)
        if not np.isfinite(points).all():
            raise ValueError("its numbers are not finite")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{run / _FILE} is damaged ({error!r}). Delete it, and learning rates and shaping "
            f"go on as in an unbroken run of {config.steps:,} steps."
        ) from error
    return Timeline(*(Curve(*curve.T) for curve in points))


def write_timeline(run: Path, timeline: Timeline, config: Config) -> None:
    """Keeps the timeline in the run's folder, unless the config alone gives it."""
    if (run / _FILE).exists() or not np.array_equal(timeline, Timeline.of(config)):
        points = {name: np.transpose(curve).tolist() for name, curve in timeline._asdict().items()}
        with writing(run / _FILE):
            write_text(run / _FILE, json.dumps(points) + "\n")
