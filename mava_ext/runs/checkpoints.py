"""Checkpoints: a folder of safetensors files, and a JSON header with their checksums."""

import contextlib
import dataclasses
import json
import logging
import math
import re
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from mava_ext.errors import UsageError
from mava_ext.replay.snapshots import Snapshot
from mava_ext.runs.arrays import checksum, named, nested
from mava_ext.runs.migrations import migrate
from mava_ext.runs.replay_file import ReplayFile, write_replay
from mava_ext.runs.storage import FORMAT, NewerFormat, check_format, sync, write_text, writing
from mava_ext.specs.trees import Nest

log = logging.getLogger("mava_ext")

_HEADER, _REPLAY = "checkpoint.json", "replay.safetensors"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, SafetensorError)


@dataclasses.dataclass(frozen=True)
class Counters:
    steps: int = 0
    episodes: int = 0
    updates: int = 0
    seconds: float = 0.0

    def __post_init__(self) -> None:
        counts = self.steps, self.episodes, self.updates
        if not all(value % 1 == 0 <= value for value in counts) or not 0 <= self.seconds < math.inf:
            raise ValueError(f"{self} is impossible")

    @property
    def checksum(self) -> int:
        return zlib.crc32(f"{self.steps} {self.episodes} {self.updates}".encode())


class Checkpoint:
    """One intact checkpoint. Opening a damaged one raises. Its replay is not checked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        header = json.loads((path / _HEADER).read_text(encoding="utf-8"))
        check_format(header, path)
        self._format = header["format"]
        self.counters, self._checksums = Counters(**header["counters"]), dict(header["crc32"])
        if self.counters.steps != int(path.name.removeprefix("step_")):
            raise ValueError(f"{_HEADER} is that of step {self.counters.steps}")
        if header.get("counters_crc32", self.counters.checksum) != self.counters.checksum:
            raise ValueError(f"the counters in {_HEADER} do not match their checksum")
        self.notes: dict[str, Any] = dict(header.get("notes", {}))
        self._checksums.pop("replay", None)  # Formats 1 and 2 list it.
        for name, expected in self._checksums.items():
            if checksum(self._file(name)) != expected:
                raise ValueError(f"{self._file(name).name} does not match its checksum")
        # Read now: a run that is still training may prune this folder at any moment.
        self._state = load_file(self._file("state"))
        self.env_statistics: dict[str, np.ndarray] = {}
        """What the environment's wrappers had learned, such as a running mean, by name."""
        if "environment" in self._checksums:
            self.env_statistics = load_file(self._file("environment"))

    def read(self, name: str, template: Nest, rows: bool = False) -> Any:
        """Saved arrays in the shape of `template`; with `rows`, under one more leading axis."""
        saved = self._state if name == "state" else load_file(self._file(name))
        return nested(migrate(saved, self._format), template, self.path, rows)

    def _file(self, name: str) -> Path:
        return self.path / f"{name}.safetensors"


class Checkpoints:
    """A run's checkpoints. Each appears, and disappears, in one rename.

    There is one file of replay, which moves on to each new checkpoint.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def steps(self) -> list[int]:
        matches = (re.fullmatch(r"step_(\d+)", entry.name) for entry in self.path.glob("step_*"))
        return sorted(int(match[1]) for match in matches if match)

    def save(self, counters: Counters, arrays: Mapping[str, Any], keep: int, **notes: Any) -> None:
        """Adds a checkpoint, and prunes all but the newest `keep`. `notes` go into its header."""
        partial = self.path / ".partial"
        try:
            with writing(self.path):
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir(parents=True)
                self._write(partial, counters, arrays, notes)
                self._remove(counters.steps)
                partial.rename(self._folder(counters.steps))
                sync(self.path)
                self._move_replay(counters.steps)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        # Any later step is a damaged checkpoint that resuming passed over; it must not count.
        for step in [step for step in self.steps() if step <= counters.steps][:-keep]:
            self._remove(step)

    def save_replay(self, step: int, replay: Snapshot, **notes: Any) -> None:
        """Replaces the replay in the checkpoint of `step`. If that fails, the old one stays."""
        partial, file = self.path / ".replay", self._folder(step) / _REPLAY
        if not replay.size:
            return self.remove_replay()
        try:
            with writing(file, "it is saved with the next checkpoint"):
                write_replay(partial, replay, {"step": step, **notes})
                partial.replace(file)
                sync(file.parent)
        finally:
            partial.unlink(missing_ok=True)

    def replay(self, row: Nest) -> tuple[Snapshot, dict[str, Any]] | None:
        """The newest whole replay, whose rows are like `row`, and its notes. It reads them all."""
        for file in self._replay_files():
            header = {}
            with contextlib.suppress(*_DAMAGE):
                header = dict(json.loads((file.parent / _HEADER).read_bytes()))
            try:
                saved = ReplayFile(file, header)
                return saved.snapshot(row), saved.notes
            except (UsageError, *_DAMAGE) as error:
                log.warning("%s is damaged (%s). The weights do not depend on it.", file, error)
        return None

    def remove_replay(self) -> None:
        with writing(self.path):
            for file in self._replay_files():
                file.unlink()

    def newest(self) -> Checkpoint:
        """The newest whole checkpoint."""
        problems = []
        for step in reversed(steps := self.steps()):
            try:
                checkpoint = Checkpoint(self._folder(step))
            except NewerFormat:
                raise
            except _DAMAGE as error:
                if self.steps() != steps:
                    return self.newest()
                problems.append(f"{self._folder(step)} is damaged ({error}).")
                continue
            for problem in problems:
                log.warning("%s Using step %s instead.", problem, f"{step:,}")
            return checkpoint
        raise UsageError(" ".join([f"{self.path.parent} has no whole checkpoint.", *problems]))

    def at(self, step: int) -> Checkpoint:
        """The checkpoint of one step."""
        try:
            return Checkpoint(self._folder(step))
        except NewerFormat:
            raise
        except _DAMAGE as error:
            raise UsageError(f"{self._folder(step)} is damaged ({error}).") from error

    @staticmethod
    def _write(
        folder: Path, counters: Counters, arrays: Mapping[str, Any], notes: Mapping[str, Any]
    ) -> None:
        checksums = {}
        arrays = {name: nest for name, nest in arrays.items() if jax.tree.leaves(nest)}
        for name, nest in arrays.items():
            file = folder / f"{name}.safetensors"
            save_file({key: np.asarray(x, order="C") for key, x in named(nest).items()}, file)
            sync(file)
            checksums[name] = checksum(file)
        header = {"format": FORMAT, "counters": dataclasses.asdict(counters), "crc32": checksums}
        header |= {"counters_crc32": counters.checksum, "notes": notes}
        write_text(folder / _HEADER, json.dumps(header, indent=2) + "\n")
        # safetensors makes files that only their owner can read.
        for name in arrays:
            shutil.copymode(folder / _HEADER, folder / f"{name}.safetensors")
        sync(folder)

    def _replay_files(self) -> list[Path]:
        """Newest first. A run of format 1 or 2 may have one in each checkpoint."""
        files = (self._folder(step) / _REPLAY for step in reversed(self.steps()))
        return [file for file in files if file.exists()]

    def _move_replay(self, step: int) -> None:
        kept = self._folder(step) / _REPLAY
        for file in self._replay_files():
            if not kept.exists():
                file.rename(kept)
            elif file != kept:
                file.unlink()

    def _remove(self, step: int) -> None:
        trash = self.path / ".removed"
        shutil.rmtree(trash, ignore_errors=True)
        if self._folder(step).exists():
            shutil.rmtree(self._folder(step).rename(trash))

    def _folder(self, step: int) -> Path:
        return self.path / f"step_{step:010d}"


class BestCheckpoint(Checkpoints):
    """The state whose evaluation had the highest return. Of equals, it keeps the latest."""

    def score(self, task: str) -> float:
        """The return to beat. One that was earned on another `task` does not count."""
        with contextlib.suppress(UsageError, *_DAMAGE):
            notes = self.newest().notes
            if notes["task"] == task:
                return float(notes["return"])
        return -math.inf

    def replace(
        self, counters: Counters, arrays: Mapping[str, Any], score: float, task: str
    ) -> None:
        self.save(counters, arrays, 1, **{"return": score, "task": task})
        # A run that resumed from before its best checkpoint has left one with a later step.
        for step in self.steps():
            if step != counters.steps:
                self._remove(step)
