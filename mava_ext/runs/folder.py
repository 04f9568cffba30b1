"""A run's folder, and the files that describe the run."""

import contextlib
import itertools
import json
import numbers
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import tomli
import tomli_w

from mava_ext._text import command
from mava_ext.errors import UsageError
from mava_ext.runs import discovered, provenance
from mava_ext.runs.checkpoints import BestCheckpoint, Checkpoint, Checkpoints, Counters
from mava_ext.runs.seeds import SeedsFolder, seeds_folder_of
from mava_ext.runs.storage import FORMAT, NewerFormat, check_format, sync, write_text, writing
from mava_ext.runs.versions import versions
from mava_ext.specs.team import TeamSpec

_LOCK = ".lock"
# Marks the files of a run that is not whole yet, which a new attempt may write over.
_STARTING = ".starting"


def fresh_path(out: str | os.PathLike | None, name: str) -> Path:
    """`out` if nothing would be overwritten there; by default, a new folder under `runs`."""
    if out is not None:
        check_unused(out)
        return Path(out).expanduser()
    stem = re.sub(r"[^\w-]+", "_", name.rpartition("/")[2]).strip("_")
    stem += time.strftime("-%Y%m%d-%H%M%S")
    path, suffixes = Path("runs", stem), itertools.count(2)
    # Making the folder claims its name, so runs that start together get one each.
    while True:
        try:
            path.mkdir(parents=True)
            return path
        except OSError as error:
            if not os.path.lexists(path):
                raise UsageError(f"Cannot write to {path}: {error.strerror}.") from error
        path = Path("runs", f"{stem}-{next(suffixes)}")


def check_unused(out: str | os.PathLike) -> None:
    """Raises `UsageError` if a new run at `out` would overwrite anything."""
    path = Path(out).expanduser()
    if (path / "run.json").exists():
        raise UsageError(
            f"{path} already holds a run. Choose another --out, or go on with: "
            f"{command('train', '--resume', seeds_folder_of(path) or path)}"
        )
    if (path / _STARTING).exists() or not path.exists():
        return
    if not (path.is_dir() and all(entry.name == _LOCK for entry in path.iterdir())):
        raise UsageError(f"{path} exists and is not an empty folder. Choose another --out.")


def _values(toml: str) -> provenance.Values:
    return list(provenance.leaves(tomli.loads(toml)))


class RunFolder:
    """Reads and writes the files of one run. docs/guide/runs.md describes them."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser()
        self.config_path = self.path / "config.toml"
        self.discovered_path = self.path / "discovered.toml"
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.best = BestCheckpoint(self.path / "best")

    @classmethod
    def open(cls, path: str | os.PathLike) -> "RunFolder":
        folder = cls(path)
        if not (folder.path / "run.json").is_file():
            reason = "it has no run.json" if folder.path.is_dir() else "there is no such folder"
            if (folder.path / _STARTING).exists():
                reason = "it has no first checkpoint yet. If it was stopped, start it again"
            elif seeds := SeedsFolder(path).started():
                reason = f"it holds one for each seed, such as {SeedsFolder(path).run(seeds[0])}"
            raise UsageError(f"{path} is not a run: {reason}.")
        with folder._reading("run.json") as header:
            check_format(header, folder.path)
        return folder

    @classmethod
    def of_config(cls, file: Path) -> "RunFolder | None":
        """The run whose `config.toml` this file is, if it is one."""
        folder = cls(file.parent)
        is_its_config = file.name == folder.config_path.name and (folder.path / "run.json").exists()
        return cls.open(folder.path) if is_its_config else None

    @property
    def format(self) -> int:
        """The format of its config. Each checkpoint has its own."""
        with self._reading("run.json") as header:
            return int(header["format"])

    @property
    def is_own(self) -> bool:
        """Whether this user made the run, and it still names the code that it did then."""
        with self._reading("run.json") as header:
            config = self._written_values()
            return config is not None and provenance.is_signed(config, header)

    def changed_files(self) -> list[provenance.ChangedFile]:
        with self._reading("run.json") as header:
            return list(provenance.changed_files(self._written_values() or [], header, self.locate))

    def first_name(self, name: str) -> str:
        """What a `file.py:Name` of the config was called before its project was moved."""
        with self._reading("run.json") as header:
            return str(header.get("first_names", {}).get(name, name))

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

    def create(
        self,
        config: str,
        spec: TeamSpec,
        arrays: Mapping[str, Any],
        copies: Mapping[Path, Path] | None = None,
    ) -> None:
        """Writes a new run. `run.json` comes last, so every run has a checkpoint to resume from.

        `config` is TOML, with what the run has discovered. `copies` maps folders that the run must
        keep to their places in it.
        """
        check_unused(self.path)
        header = {"format": FORMAT, "versions": versions(), "folder": str(self.path.resolve())}
        header |= provenance.record(_values(config), signed=True)
        with writing(self.path, advice="start the run again"):
            (self.path / _STARTING).touch()
            self.checkpoints.save(Counters(), arrays, keep=1)
            for source, target in (copies or {}).items():
                shutil.copytree(source, target, dirs_exist_ok=True)
            self._write_settings(config)
            self._write_json("spec.json", spec.to_json())
            self._write_json("run.json", header)
            (self.path / _STARTING).unlink()
            sync(self.path)

    def write_config(self, config: str) -> None:
        """Replaces the config with one in the current format, whose paths are right for now.

        Somebody else's run stays theirs.
        """
        with self._reading("run.json") as header:
            before, after = self._written_values() or [], _values(config)
            header["first_names"] = provenance.first_names(before, after, header, self.locate)
            header |= provenance.record(after, signed=self.is_own)
            header |= {"format": FORMAT, "folder": str(self.path.resolve())}
        with writing(self.path):
            self._write_settings(config)
            self._write_json("run.json", header)

    def locate(self, path: str) -> str:
        """Where a file that the config names is now: beside this folder, if it moved along.

        That holds even if the old path is still there, as it is when a project was copied.
        """
        with self._reading("run.json") as header:
            origin = Path(header.get("folder", self.path))
        if not Path(path).is_absolute():
            return path
        moved = os.path.normpath(self.path.resolve() / os.path.relpath(path, origin))
        return moved if os.path.exists(moved) else path  # noqa: PTH110

    def kept_steps(self) -> list[int]:
        """The steps of all its checkpoints, the best among them."""
        return sorted({*self.checkpoints.steps(), *self.best.steps()})

    def checkpoint(self, step: int | str) -> Checkpoint:
        """The `last` whole checkpoint, the `best`, or that of a step. Its replay is not read."""
        if step == "last":
            return self.checkpoints.newest()
        if step == "best":
            if not self.best.steps():
                raise UsageError(f"{self.path} has no best checkpoint, which evaluations choose.")
            return self.best.newest()
        kept = self.kept_steps()
        if not isinstance(step, numbers.Real) or isinstance(step, bool) or step not in kept:
            raise UsageError(
                f"{self.path} has no checkpoint {step!r}. "
                f"Choose last, best, or one of its steps: {', '.join(map(str, kept))}."
            )
        return (self.checkpoints if step in self.checkpoints.steps() else self.best).at(int(step))

    def read_spec(self) -> TeamSpec:
        with self._reading("spec.json") as data:
            return TeamSpec.from_json(data)

    def _written_values(self) -> provenance.Values | None:
        """Those of both files. None unless they are TOML in UTF-8, as a run writes them."""
        files = [self.config_path, *filter(Path.exists, [self.discovered_path])]
        try:
            return [pair for file in files for pair in _values(file.read_text("utf-8-sig"))]
        except (OSError, ValueError):
            return None

    def _write_settings(self, config: str) -> None:
        chosen, found = discovered.split(tomli.loads(config))
        if found:
            write_text(self.discovered_path, tomli_w.dumps(found))
        else:
            self.discovered_path.unlink(missing_ok=True)
        write_text(self.config_path, tomli_w.dumps(chosen))

    def _write_json(self, name: str, data: Mapping[str, Any]) -> None:
        write_text(self.path / name, json.dumps(data, indent=2) + "\n")

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[Any]:
        try:
            yield json.loads((self.path / name).read_text(encoding="utf-8-sig"))
        except NewerFormat:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f"{self.path / name} is damaged ({error!r}).") from error
