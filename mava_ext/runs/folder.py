"""A run's folder, and the files that describe the run."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from mava_ext.errors import UsageError
from mava_ext.runs.checkpoints import Checkpoints, Counters
from mava_ext.runs.storage import FORMAT, NewerFormat, check_format, write_text, writing
from mava_ext.runs.versions import versions
from mava_ext.specs.team import TeamSpec

_LOCK = ".lock"


def fresh_path(out: str | os.PathLike | None, name: str) -> Path:
    """`out` if nothing would be overwritten there; by default, a new folder under `runs`."""
    if out is not None:
        _check_unused(Path(out))
        return Path(out)
    stem = re.sub(r"[^\w-]+", "_", name.rpartition("/")[2]).strip("_")
    stem += time.strftime("-%Y%m%d-%H%M%S")
    candidates = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    return next(path for path in candidates if not path.exists())


def _check_unused(path: Path) -> None:
    if (path / "run.json").exists():
        raise UsageError(
            f"{path} already holds a run. Choose another --out, or go on with: "
            f"mava-ext train --resume {path}"
        )
    if path.exists() and not (path.is_dir() and all(p.name == _LOCK for p in path.iterdir())):
        raise UsageError(f"{path} exists and is not an empty folder. Choose another --out.")


class RunFolder:
    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path)
        self.config_path = self.path / "config.toml"
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    @classmethod
    def open(cls, path: str | os.PathLike) -> "RunFolder":
        folder = cls(path)
        if not (folder.path / "run.json").is_file():
            reason = "it has no run.json" if folder.path.is_dir() else "there is no such folder"
            raise UsageError(f"{path} is not a run: {reason}.")
        with folder._reading("run.json") as header:
            check_format(header, folder.path)
        return folder

    @contextlib.contextmanager
    def locked(self) -> Iterator["RunFolder"]:
        """Keeps other writers out. The system lets go of the lock however this process ends."""
        lock = filelock.FileLock(self.path / _LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(f"Another process is already training in {self.path}.") from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            yield self
        finally:
            lock.release()

    def create(self, config: str, spec: TeamSpec, arrays: Mapping[str, Any]) -> None:
        """`run.json` comes last, so whatever counts as a run has a checkpoint to resume from."""
        _check_unused(self.path)
        header = {"format": FORMAT, "versions": versions()}
        with writing(self.path):
            self.checkpoints.save(Counters(), arrays, keep=1)
            self.write_config(config)
            write_text(self.path / "spec.json", json.dumps(spec.to_json(), indent=2) + "\n")
            write_text(self.path / "run.json", json.dumps(header, indent=2) + "\n")

    def write_config(self, config: str) -> None:
        with writing(self.path):
            write_text(self.config_path, config)

    def read_spec(self) -> TeamSpec:
        with self._reading("spec.json") as data:
            return TeamSpec.from_json(data)

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[Any]:
        try:
            yield json.loads((self.path / name).read_text(encoding="utf-8-sig"))
        except NewerFormat:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{self.path / name} is damaged ({error!r}).") from error
