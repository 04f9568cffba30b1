"""One trial, in whichever process Ray gives it."""

import contextlib
import dataclasses
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from mava_ext.config.request import names_same_code, read_request
from mava_ext.errors import TrainingError, UsageError
from mava_ext.launch.train import launch
from mava_ext.runs.folder import RunFolder
from mava_ext.sweeps.config import SweepConfig
from mava_ext.sweeps.folder import Outcome, SweepFolder
from mava_ext.sweeps.stopping import EarlyStopping
from mava_ext.training.callbacks import Callback
from mava_ext.training.resuming import ResumedRun
from mava_ext.training.starting import NewRun

log = logging.getLogger("mava_ext")


@dataclasses.dataclass(frozen=True)
class Job:
    folder: SweepFolder
    config: SweepConfig
    trial: str
    steps: int
    rivals: Sequence[str]
    """The trials that early stopping compares it with."""
    working_folder: Path
    origins: dict[str, str]
    """Which settings are defaults that may still be fitted. The trial's file does not say."""
    trust_code: bool = False

    def run(self, callbacks: Sequence[Callback] = ()) -> None:
        """Starts or resumes the trial, and records how it ends, a failure included."""
        folder, run = self.folder, self.folder.run(self.trial)
        if not folder.config(self.trial).exists():
            raise TrainingError(
                f"This node cannot see {folder.path}. Put --out on storage that every node mounts."
            )
        # Ray moves each trial to a folder of its own, where relative paths would break.
        with contextlib.suppress(OSError):
            os.chdir(self.working_folder)
        rivals = [folder.run(name) for name in self.rivals if name != self.trial]
        stopping = EarlyStopping(self.config.early_stopping, run, self.steps, rivals)
        with _logged(folder.log(self.trial)) as warnings:
            try:
                self._train(run, [*callbacks, stopping])
                outcome = Outcome("stopped" if stopping.stopped else "finished", "", (*warnings,))
            except Exception as error:
                log.exception("The trial failed.")
                explained = isinstance(error, UsageError | TrainingError)
                outcome = Outcome("failed", str(error) if explained else repr(error))
        folder.conclude(self.trial, outcome)

    def _train(self, run: Path, callbacks: Sequence[Callback]) -> None:
        request = read_request(self.folder.config(self.trial), {}, self.trust_code)
        if self.folder.started(self.trial):
            # A node that retries a trial may not have the key that signed it.
            trusted = self.trust_code or names_same_code(RunFolder.open(run), request.config)
            wandb = {"wandb": request.config.wandb.model_dump()}
            launch(ResumedRun(run, wandb, trusted), False, callbacks)
        else:
            # A kill while the folder was being made leaves a part of it.
            shutil.rmtree(run, ignore_errors=True)
            launch(NewRun(request._replace(origins=self.origins), run), False, callbacks)


@contextlib.contextmanager
def _logged(path: Path) -> Iterator[list[str]]:
    """Sends messages to a file, and gathers the warnings among them."""
    warnings: list[str] = []

    class Handler(logging.FileHandler):
        def emit(self, record: logging.LogRecord) -> None:
            super().emit(record)
            if record.levelno == logging.WARNING:
                warnings.append(record.getMessage())

    with contextlib.closing(Handler(path, encoding="utf-8")) as handler:
        log.addHandler(handler)
        try:
            yield warnings
        finally:
            log.removeHandler(handler)
