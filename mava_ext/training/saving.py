"""Writes a run's checkpoints, the best one and its replay, and says how to go on from them."""

import contextlib
import hashlib
import json
import logging
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from mava_ext._text import command
from mava_ext.assembly.updates import TrainState
from mava_ext.config import placement
from mava_ext.config.files import to_toml
from mava_ext.config.request import needs_trust
from mava_ext.config.settings import Config
from mava_ext.envs.base import Statistics
from mava_ext.envs.sources.spec_only import OWN_LOOP
from mava_ext.learners.base import PyTree
from mava_ext.replay.snapshots import bytes_per_row
from mava_ext.runs.checkpoints import Counters
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.seeds import seeds_folder_of
from mava_ext.runs.storage import WriteFailed
from mava_ext.specs.sides import Sides
from mava_ext.training.run import Run

log = logging.getLogger("mava_ext")

SAVE_SECONDS = 300.0
"""The longest that a run trains without saving."""

# Replay that takes longer than this to write may use only this share of a run's time.
_QUICK_SECONDS, _TIME_SHARE = 0.5, 0.05
# The speed of writing that is assumed until it has been measured.
_BYTES_A_SECOND = 2e8

# A resumed run that changes any of these earns returns that cannot be compared with its old ones.
_TASK = {
    "env": True,
    "env_args": True,
    "episode_limit": True,
    "evaluation": {"env", "env_args", "greedy"},
}


class SavePoint(NamedTuple):
    """A run as it was at one step: all that a checkpoint holds."""

    counters: Counters
    state: TrainState
    env_statistics: Statistics


class NotFinite(Exception):
    """A group's parameters are NaN or infinite, so nothing was saved."""

    def __init__(self, group: int) -> None:
        self.group = group


class Saver:
    """Writes the weights first, and then replay, which may be far larger."""

    def __init__(self, run: Run) -> None:
        self._run, self._checkpoints = run, run.folder.checkpoints
        self._keeps_replay = run.config.checkpoint.replay and not run.system.offline
        self._saved_time = self._replay_time = time.monotonic()
        self._replay_seconds = 0.0
        self._step = self._replay_step = run.start.steps
        self._warned = False
        settings = run.config.model_dump(include=_TASK)  # type: ignore[arg-type]
        # An environment whose file has moved is still the same task.
        for section in (settings, settings["evaluation"]):
            section["env"] = run.folder.first_name(section["env"])
        self._task_settings, self._best_scores = to_toml(settings), dict[str, float]()

    @property
    def overdue(self) -> bool:
        return time.monotonic() - self._saved_time >= SAVE_SECONDS

    def save(self, point: SavePoint) -> None:
        """Adds a checkpoint. If writing replay must wait, the last saved rows move into it."""
        keep = self._run.config.checkpoint.keep
        self._checkpoints.save(point.counters, self._arrays(point), keep)
        self._step = point.counters.steps
        if not self._keeps_replay:
            self._checkpoints.remove_replay()
        elif self._can_afford_replay():
            self.save_replay(self._step)
        self._saved_time = time.monotonic()

    def save_if_best(self, point: SavePoint, score: float, sides: Sides) -> None:
        """Replaces the best checkpoint, unless that scored higher with the same task and sides."""
        played = json.dumps(sorted(map(sorted, sides.values()))) if sides else ""
        task = hashlib.sha256((self._task_settings + played).encode()).hexdigest()[:16]
        if task not in self._best_scores:
            self._best_scores = {task: self._run.folder.best.score(task)}
        if score >= self._best_scores[task] and point.counters.steps > self._run.start.steps:
            with contextlib.suppress(NotFinite):
                self._run.folder.best.replace(point.counters, self._arrays(point), score, task)
                self._best_scores[task] = score

    def save_replay(self, step: int) -> None:
        """Brings the replay of the newest checkpoint up to date, if that is the one of `step`."""
        if not self._keeps_replay or step != self._step or step == self._replay_step:
            return
        started, self._replay_step = time.monotonic(), step
        exponent = self._run.config.replay.priority_exponent
        try:
            self._checkpoints.save_replay(step, self._run.trainer.snapshot(), exponent=exponent)
        except WriteFailed as error:
            if not self._warned:
                log.warning("The weights of step %s are saved, but not replay. %s", step, error)
            self._warned = True
        self._replay_time, self._replay_seconds = started, time.monotonic() - started

    def _can_afford_replay(self) -> bool:
        trainer = self._run.trainer
        size = min(trainer.rows, trainer.replay.capacity) * bytes_per_row(trainer.replay)
        seconds = self._replay_seconds or size / _BYTES_A_SECOND
        return seconds <= max(_QUICK_SECONDS, _TIME_SHARE * (time.monotonic() - self._replay_time))

    def _arrays(self, point: SavePoint) -> dict[str, PyTree]:
        """The contents of a checkpoint's files, by name. Raises `NotFinite`."""
        state = jax.device_get(point.state)
        for group, learned in enumerate(state.learners[: len(self._run.system.groups)]):
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(learned)):
                raise NotFinite(group)
        return {"state": state, "environment": point.env_statistics}


def how_to_resume(config: Config, run: Path) -> str:
    """A command, or a Python call if the run needs an object, with all that it must be given."""
    opens_ports = placement.launcher(config) == "launchpad" or placement.uses_reverb(config)
    flags = {"allow_open_ports": opens_ports, "trust_code": needs_trust(RunFolder(run))}
    needed, seeds = [name for name, is_needed in flags.items() if is_needed], seeds_folder_of(run)
    if config.env == OWN_LOOP:
        return f"call mava_ext.trainer as before, with out={str(run)!r} and resume=True"
    unnamed_env = config.env.startswith("<python")
    if not (unnamed_env or "" in config.plugins.values()):
        words = [f"--{name.replace('_', '-')}" for name in needed]
        words += ["--address", config.address] if config.address else []
        return command("train", "--resume", seeds or run, *words)
    if seeds:
        return f"call mava_ext.train_seeds as before, with out={str(seeds)!r}"
    arguments = [repr(str(run)), *["env=..."] * unnamed_env, *(f"{name}=True" for name in needed)]
    arguments += [f"address={config.address!r}"] if config.address else []
    return f"mava_ext.resume({', '.join(arguments)})"
