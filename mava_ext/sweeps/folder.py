"""A sweep's folder: a run for each trial, and beside it what was asked and how it ended."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Literal

from mava_ext.errors import UsageError
from mava_ext.reports.failures import clear_failure, mark_failed
from mava_ext.runs.storage import write_text, writing

ADVICE = "run the same command again: finished trials are kept"
"""What to do after a file of the sweep could not be written."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "stopped", "failed"]
    """`stopped` is by early stopping, and as final as `finished`."""
    error: str = ""
    warnings: tuple[str, ...] = ()


class SweepFolder:
    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).absolute()
        self.notes = self.path / "trials"

    def check_usable(self) -> None:
        """Raises `UsageError` unless the folder is new, empty, or an earlier sweep's."""
        if self.path.exists() and not self.notes.is_dir():
            empty = self.path.is_dir() and all(p.name == ".lock" for p in self.path.iterdir())
            if not empty:
                raise UsageError(f"{self.path} exists and is not a sweep. Choose another --out.")

    def run(self, trial: str) -> Path:
        return self.path / "runs" / trial

    def config(self, trial: str) -> Path:
        return self.notes / f"{trial}.toml"

    def log(self, trial: str) -> Path:
        return self.notes / f"{trial}.log"

    def started(self, trial: str) -> bool:
        return (self.run(trial) / "run.json").exists()

    def outcome(self, trial: str) -> Outcome | None:
        """How the trial ended, or None if it has not."""
        try:
            saved = json.loads(self._outcome(trial).read_text(encoding="utf-8"))
            return Outcome(saved["status"], saved["error"], tuple(saved["warnings"]))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def done(self, trial: str) -> bool:
        outcome = self.outcome(trial)
        return outcome is not None and outcome.status != "failed" and self.started(trial)

    def prepare(self, trial: str, config: str) -> None:
        with writing(self.notes, ADVICE):
            self.notes.mkdir(exist_ok=True)
            self._outcome(trial).unlink(missing_ok=True)
            if self.started(trial):
                clear_failure(self.run(trial))
            write_text(self.config(trial), config)

    def conclude(self, trial: str, outcome: Outcome) -> None:
        with writing(self.notes, ADVICE):
            write_text(self._outcome(trial), json.dumps(dataclasses.asdict(outcome)) + "\n")
            if outcome.status == "failed" and self.started(trial):
                mark_failed(self.run(trial))

    def _outcome(self, trial: str) -> Path:
        return self.notes / f"{trial}.json"
