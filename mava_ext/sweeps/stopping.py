"""Early stopping. It reads the other trials' metrics from disk, so it outlives an interruption."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mava_ext.reports.failures import has_failed
from mava_ext.runs.metrics import read_metrics
from mava_ext.sweeps.config import EarlyStoppingConfig
from mava_ext.training.callbacks import Event


@dataclasses.dataclass
class EarlyStopping:
    """A callback for the trial in `run`. Tune's schedulers would end it without a last save."""

    config: EarlyStoppingConfig
    run: Path
    steps: int
    rivals: Sequence[Path]
    stopped: bool = False

    def __call__(self, event: Event) -> None:
        step, line = event.step, event.metrics
        judged = self.config.metric in line and self.config.after * self.steps <= step < self.steps
        if judged and not self.stopped:
            healthy = [run for run in self.rivals if not has_failed(run)]
            others = [best for run in healthy if (best := self._best(run, step)) is not None]
            best_so_far, failures = self._best(self.run, step), len(self.rivals) - len(healthy)
            if best_so_far is not None and len(others) + failures >= self.config.min_trials:
                # A rival that failed counts as the worst, however well it did before.
                others += [min([best_so_far, *others])] * failures
                self.stopped = bool(best_so_far < np.quantile(others, self.config.quantile))
        if self.stopped:
            event.stop()

    def _best(self, run: Path, step: int) -> float | None:
        """A run's best value up to `step`, or None if it has not come so far."""
        metric, lines = self.config.metric, read_metrics(run)
        if not lines or lines[-1]["step"] < step:
            return None
        values = [line[metric] for line in lines if metric in line and line["step"] <= step]
        return max(values, default=None)
