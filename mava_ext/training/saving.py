"""Writes a run's checkpoints: the weights first, and then replay, which may be far larger."""

import logging
import math
import time
from collections.abc import Mapping
from typing import Any

from mava_ext.assembly.trainer import Trainer
from mava_ext.runs.checkpoints import Checkpoints, Counters
from mava_ext.runs.storage import WriteFailed

log = logging.getLogger("mava_ext")

SAVE_SECONDS = 300.0
"""The longest that a run trains without saving."""

# Replay that takes longer than this to write may use only this share of a run's time.
_QUICK_SECONDS, _TIME_SHARE = 0.5, 0.05


class Saver:
    def __init__(self, trainer: Trainer, checkpoints: Checkpoints, step: int) -> None:
        """`step` is that of the checkpoint from which the run goes on."""
        self._trainer, self._checkpoints = trainer, checkpoints
        self._config = trainer.system.config.checkpoint
        self._keeps_replay = self._config.replay and not trainer.system.offline
        self._saved_time, self._replay_due = time.monotonic(), -math.inf
        self._step = self._replay_step = step
        self._warned = False

    @property
    def overdue(self) -> bool:
        return time.monotonic() - self._saved_time >= SAVE_SECONDS

    def save(self, counters: Counters, arrays: Mapping[str, Any]) -> None:
        """Adds a checkpoint. It takes over the replay of the one before, if new rows must wait."""
        self._checkpoints.save(counters, arrays, self._config.keep)
        self._step = counters.steps
        if not self._keeps_replay:
            self._checkpoints.remove_replay()
        elif time.monotonic() >= self._replay_due:
            self.save_replay(counters.steps)
        self._saved_time = time.monotonic()

    def save_replay(self, step: int) -> None:
        """Brings the replay of the newest checkpoint up to date, if that is the one of `step`."""
        if not self._keeps_replay or step != self._step or step == self._replay_step:
            return
        started, self._replay_step = time.monotonic(), step
        exponent = self._trainer.system.config.replay.priority_exponent
        try:
            self._checkpoints.save_replay(step, self._trainer.snapshot(), exponent=exponent)
        except WriteFailed as error:
            if not self._warned:
                log.warning("The weights of step %s are saved, but not replay. %s", step, error)
            self._warned = True
        if (seconds := time.monotonic() - started) > _QUICK_SECONDS:
            self._replay_due = started + seconds / _TIME_SHARE
