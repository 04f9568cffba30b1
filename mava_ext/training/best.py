"""Keeps the state that has done best in a run's evaluations."""

import hashlib
import json
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from mava_ext.assembly.updates import TrainState
from mava_ext.config.files import to_toml
from mava_ext.config.settings import Config
from mava_ext.envs.base import Statistics
from mava_ext.runs.checkpoints import Counters
from mava_ext.runs.folder import RunFolder

# A resumed run that changes any of these earns returns that cannot be compared with its old ones.
_TASK = {
    "env": True,
    "env_args": True,
    "episode_limit": True,
    "evaluation": {"env", "env_args", "greedy"},
}


class BestKeeper:
    def __init__(self, folder: RunFolder, config: Config, start: int) -> None:
        """`start` is the step from which the run goes on."""
        settings = config.model_dump(include=_TASK)  # type: ignore[arg-type]
        # An environment whose file has moved is still the same task.
        for section in (settings, settings["evaluation"]):
            section["env"] = folder.first_name(section["env"])
        self._checkpoint, self._settings, self._start = folder.best, to_toml(settings), start
        self._scores: dict[str, float] = {}

    def offer(
        self,
        score: float,
        counters: Counters,
        state: TrainState,
        statistics: Statistics,
        sides: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """Saves `state` if no earlier one has scored higher. `sides` are those that it scored."""
        played = json.dumps(sorted(map(sorted, sides.values()))) if sides else ""
        task = hashlib.sha256((self._settings + played).encode()).hexdigest()[:16]
        if task not in self._scores:
            self._scores = {task: self._checkpoint.score(task)}
        if score >= self._scores[task] and counters.steps > self._start:
            state = jax.device_get(state)
            if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.learners)):
                arrays = {"state": state, "environment": statistics}
                self._checkpoint.replace(counters, arrays, score, task)
                self._scores[task] = score
