"""A copy of a run's metrics in Weights & Biases."""

import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from mava_ext._extras import require
from mava_ext._settings import Settings
from mava_ext._text import command
from mava_ext.errors import UsageError
from mava_ext.runs.metrics import read_metrics
from mava_ext.runs.storage import write_text, writing


class WandbConfig(Settings):
    """Weights & Biases, from the `wandb` extra. The run folder gets every metric either way."""

    project: str = ""
    """The project to log to. Empty logs nothing."""
    entity: str = ""
    """The user or team that owns it. Empty is the account's default."""
    group: str = ""
    """A name that gathers runs. A sweep gives one to the seeds of each setting."""
    offline: bool = False
    """Whether logs only go to the run's `wandb` folder, for `wandb sync` to upload later."""


def import_wandb(config: WandbConfig) -> ModuleType:
    if config.offline:
        # Its crash reporter would still call home.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    return require("wandb", "wandb")


class WandbLog:
    """Takes each line of metrics. A resumed run goes on under the same id.

    Syncing an offline folder replaces the history under its id. So each new folder starts with all
    the lines so far, and takes the place of the earlier ones.
    """

    def __init__(self, config: WandbConfig, run: Path, settings: Mapping[str, Any]) -> None:
        wandb, id_file = import_wandb(config), run / "wandb_id.txt"
        if not id_file.exists():
            with writing(id_file):
                write_text(id_file, uuid.uuid4().hex[:16])
        identity = id_file.read_text(encoding="utf-8").strip()
        earlier = [path for path in run.glob("wandb/offline-run-*") if path.name.endswith(identity)]
        try:
            self._run = wandb.init(
                project=config.project,
                entity=config.entity or None,
                group=config.group or None,
                name=run.resolve().name,
                id=identity,
                dir=run,
                config=dict(settings),
                mode="offline" if config.offline else None,
                resume=None if config.offline else "allow",
                reinit="create_new",
                settings=wandb.Settings(console="off", quiet=True),
            )
        except wandb.Error as error:
            raise UsageError(
                f"Weights & Biases cannot start: {str(error).rstrip('.')}. Mend that, or log to "
                f"disk with: {command('train', '--resume', run)} --set wandb.offline=true"
            ) from error
        # Its own step may never go back, as ours does when a run resumes from a checkpoint.
        self._run.define_metric("*", step_metric="step")
        uploaded = self._run.summary.get("step", -1) if self._run.resumed else -1
        for line in read_metrics(run):
            if line["step"] > uploaded:
                self._run.log(line)
        for folder in () if self._run.disabled else earlier:
            # Folders are named by the second, so this run may have been given the same one.
            if not Path(self._run.dir).resolve().is_relative_to(folder.resolve()):
                shutil.rmtree(folder, ignore_errors=True)

    def __call__(self, step: int, line: Mapping[str, float]) -> None:
        self._run.log({"step": step, **line})

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))
