"""Keeps a run's counters and metrics, and evaluates and saves when that is due, for every loop."""

import collections
import contextlib
import logging
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_ext._progress import ProgressBar
from mava_ext.assembly.outcomes import Outcomes
from mava_ext.assembly.trainer import Trainer
from mava_ext.assembly.updates import TrainState
from mava_ext.config.resolution import flatten
from mava_ext.envs.base import Statistics
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import TrainingError
from mava_ext.learners.base import WHOLE
from mava_ext.learners.team import TeamMetrics
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.team import Team
from mava_ext.runs.checkpoints import Counters
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.metrics import MetricsLog, read_metrics
from mava_ext.runs.wandb_log import WandbLog
from mava_ext.specs.arrays import Array
from mava_ext.specs.sides import Sides
from mava_ext.training.best import BestKeeper
from mava_ext.training.callbacks import Callback, Event, notify
from mava_ext.training.diagnosis import diagnose
from mava_ext.training.evaluator import Evaluator
from mava_ext.training.health import Health
from mava_ext.training.interrupts import Interrupts
from mava_ext.training.recovery import how_to_resume
from mava_ext.training.saving import Saver
from mava_ext.training.waits import why_nothing_was_learned

log = logging.getLogger("mava_ext")


class _Line(NamedTuple):
    """A line of metrics that may still wait for its evaluation, and the run as it then was."""

    counters: Counters
    state: TrainState
    env_statistics: Statistics
    values: dict[str, float]
    evaluation: Future | None


class Monitor:
    """A loop reports episodes and updates, then calls `advance`, for as long as `running` holds. It
    calls `save` whenever `overdue` does.

    As a context, it ends with a last evaluation and checkpoint, whatever stopped the loop.
    """

    def __init__(
        self,
        trainer: Trainer,
        folder: RunFolder,
        counters: Counters,
        source: EnvSource | None,
        player: Player | None,
        interrupts: Interrupts,
        show_progress: bool,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self._trainer, self._folder, self._player = trainer, folder, player
        self._system, self._source, self._interrupts = trainer.system, source, interrupts
        self._config = config = trainer.system.config
        self.steps, self.episodes, self.updates = (
            counters.steps,
            counters.episodes,
            counters.updates,
        )
        self.unreported = 0, 0
        """The episodes and updates that the state holds, and that the loop has yet to report."""
        self.is_trial = False
        """If set, ending without an update is no error."""
        self.keeps_score = False
        """If set, the closing evaluation is returned but not logged."""
        self.evaluate_elsewhere: Callable[[int], Future] | None = None
        """If set, it starts each evaluation but the last, and later gives its scores or None."""
        self._unwritten: collections.deque[_Line] = collections.deque()
        self._best = BestKeeper(folder, config, counters.steps)
        self._saver = Saver(trainer, folder.checkpoints, counters.steps)
        self._shares: dict[str, np.ndarray] = {}
        self._peaks: dict[str, float] = {}
        self._started = time.monotonic() - counters.seconds
        self._saved_at = self._logged_at = self.steps
        self._bar, self._note = ProgressBar(self.steps, config.steps, show_progress), ""
        self._callbacks, self._ended, self._wandb = callbacks, False, None
        self._metrics = MetricsLog(folder.path, counters.steps)
        if config.wandb.project:
            self._wandb = WandbLog(config.wandb, folder.path, config.model_dump())
        self._health = Health(trainer, read_metrics(folder.path))
        self._evaluator = Evaluator(trainer, player, interrupts, self._health, folder.path)
        # For each metric and group: a sum and a weight for each agent, since the last line.
        self._sums: dict[tuple[str, int], np.ndarray] = {}
        self._latest: dict[str, collections.deque[float]] = {}
        self._log_every = _interval(config.log_every, config.steps, 100)
        self._evaluate_every = _interval(config.evaluation.every, config.steps, 10)
        self._save_every = _interval(config.checkpoint.every, config.steps, 10)

    @property
    def scores(self) -> dict[str, Any] | None:
        """The newest evaluation."""
        return self._evaluator.scores

    @property
    def sides(self) -> Sides:
        """The game's sides, as far as they are known by now."""
        return self._evaluator.sides()

    @property
    def interrupted(self) -> bool:
        return self._interrupts.received is not None

    @property
    def running(self) -> bool:
        return self.steps < self._config.steps and not (self.interrupted or self._ended)

    @property
    def overdue(self) -> bool:
        """Whether the clock asks for a checkpoint."""
        return self._saver.overdue

    @property
    def next_due(self) -> int:
        """The step at which `advance` next has something to do, or the run's end."""
        intervals = (self._log_every, self._evaluate_every, self._save_every)
        marks = [(self.steps // every + 1) * every for every in intervals if every]
        return min([self._config.steps, *marks])

    def add_outcomes(self, outcomes: Outcomes) -> None:
        """Counts what the environments did: episodes, their returns and their own measures."""
        for name in ("largest_reward", "largest_shaping"):
            if size := float(getattr(outcomes, name)):
                self._peaks[name] = max(size, self._peaks.get(name, 0.0))
        if not outcomes.episodes:
            return
        self.episodes += int(outcomes.episodes)
        for g, played in enumerate(outcomes.played):
            self._add("train_return", g, outcomes.returns[g], played)
            self._add("episode_length", g, outcomes.moves[g], played)
        for name, (total, count) in outcomes.measures.items():
            self.add_share(f"train_info/{name}", total, count)

    def add_updates(self, count: int, metrics: TeamMetrics) -> None:
        """`metrics` are the means over `count` updates, as NumPy arrays."""
        self.updates += count
        for g, (codec, by_name) in enumerate(zip(self._system.codec.groups, metrics, strict=True)):
            for name, values in by_name.items():
                if not (finite := np.isfinite(values)).all():
                    raise self._diverged(f"The {name} of agent {codec.keys[finite.argmin()]!r}")
                if not name.endswith(WHOLE):
                    wholes = by_name.get(name + WHOLE, np.ones(len(values)))
                    self._add(name, g, count * values, count * wholes)

    def add_share(self, name: str, part: float, whole: float) -> None:
        """Each line has `name`: the parts added since the line before, over the wholes."""
        self._shares[name] = self._shares.get(name, 0.0) + np.array([part, whole], float)

    def advance(self, steps: int) -> None:
        """Does whatever has fallen due. The trainer must hold the state as of `steps`."""
        before, self.steps = self.steps, steps

        def due(every: int) -> bool:
            return self.running and every > 0 and steps // every > before // every

        self.write_lines()
        if self.evaluate_elsewhere and due(self._evaluate_every):
            self.log({}, self.evaluate_elsewhere(self._config.evaluation.episodes))
        elif self._player and due(self._evaluate_every):
            self.log(self._evaluator.periodic())
        elif due(self._log_every):
            self.log({})
        if due(self._save_every):
            self.save()
        self._bar.update(steps, self._note)

    def write_lines(self) -> None:
        """Writes lines in order, so those after an unfinished evaluation wait for it."""
        while self._unwritten:
            counters, state, statistics, line, evaluation = self._unwritten[0]
            step = counters.steps
            if evaluation and not evaluation.done():
                return
            self._unwritten.popleft()
            if evaluation and (scores := evaluation.result()):
                line |= self._evaluator.record(scores)
            self._metrics.write(step, line)
            if "eval_return" in line:
                sides = self._evaluator.scored_sides
                self._best.offer(line["eval_return"], counters, state, statistics, sides)
            if self._wandb:
                self._wandb(step, line)
            self._ended |= notify(self._callbacks, Event(step, line, self.team_maker()))

    def team_maker(self) -> Callable[[], Team]:
        """A function that makes the team as it is now, however much later it is called."""
        learners, path, step = self._trainer.state.learners, self._folder.path, self.steps
        rest = path, self._source, step, dict(self._trainer.env_statistics)
        return lambda: Team(self._system, jax.device_get(learners), *rest)

    def save(self) -> None:
        """Writes a checkpoint, unless this step has one."""
        if self.steps == self._saved_at:
            return
        state = jax.device_get(self._trainer.state)
        for group, learned in zip(self._system.codec.groups, state.learners, strict=False):
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(learned)):
                raise self._diverged(f"A parameter of {', '.join(map(repr, group.keys))}")
        arrays = {"state": state, "environment": self._trainer.env_statistics}
        self._saver.save(self._counters(), arrays)
        self._saved_at = self.steps

    def _counters(self) -> Counters:
        episodes, updates = self.episodes + self.unreported[0], self.updates + self.unreported[1]
        return Counters(self.steps, episodes, updates, time.monotonic() - self._started)

    def __enter__(self) -> "Monitor":
        self._bar.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        with contextlib.closing(self._metrics), contextlib.ExitStack() as stack:
            if self._wandb:
                stack.callback(self._wandb.close, failed=kind is not None)
            self._bar.stop()
            if kind is None:
                self._finish()
            elif issubclass(kind, Exception):
                # The first failure is the one to report; `save` refuses a state with a NaN.
                with contextlib.suppress(Exception):
                    self.save()
                    self._saver.save_replay(self.steps)

    def _finish(self) -> None:
        if self.steps > self._logged_at:
            self.log({})
        self.save()
        self._saver.save_replay(self.steps)
        if self._interrupts.received:
            log.warning(
                "Stopped and saved at step %s (%s). To go on: %s",
                f"{self.steps:,}",
                signal.Signals(self._interrupts.received).name,
                how_to_resume(self._config, self._folder.path),
            )
            return
        if self._system.learning and not (self.updates or self._ended):
            problem = why_nothing_was_learned(self._system, self.episodes)
            if not self.is_trial:
                raise TrainingError(problem)
            log.warning(problem)
        latest = {name: float(np.mean(values)) for name, values in self._latest.items()}
        if self._player:
            scores = self._evaluator.closing(self.steps, self.updates > 0, latest)
            if not self.keeps_score:
                self.log(scores)
        for warning in diagnose(self._system, self.updates, latest, self.scores):
            log.warning(warning)

    def _add(self, name: str, group: int, total: Array, weight: Array) -> None:
        added = np.array([total, weight], float)
        self._sums[name, group] = self._sums.get((name, group), 0.0) + added

    def log(self, more: dict[str, float], awaited: Future | None = None) -> None:
        """Writes a line: each metric for each agent, its mean under the bare name, and `more`."""
        by_name: dict[str, dict[str, float]] = {}
        for (name, g), (totals, weights) in self._sums.items():
            for key, total, weight in zip(
                self._system.codec.groups[g].keys, totals, weights, strict=True
            ):
                if weight:
                    by_name.setdefault(name, {})[f"{name}/{key}"] = float(total / weight)
        line = {name: float(part / whole) for name, (part, whole) in self._shares.items() if whole}
        for name, values in by_name.items():
            line |= {name: float(np.mean(list(values.values()))), **values}
        line |= self._peaks
        for name, value in line.items():
            self._latest.setdefault(name, collections.deque(maxlen=10)).append(value)
        for warning in self._health.warnings(self.steps, line):
            log.warning(warning)
        self._sums, self._shares, self._peaks, self._logged_at = {}, {}, {}, self.steps

        counts = {"episodes": self.episodes, "updates": self.updates}
        seconds = round(time.monotonic() - self._started, 3)
        line = {"seconds": seconds, **counts, **line, **more}
        state, statistics = self._trainer.state, dict(self._trainer.env_statistics)
        self._unwritten.append(_Line(self._counters(), state, statistics, line, awaited))
        self.write_lines()
        shown = {"train_return": "return", "skill_accuracy": "accuracy", "gate_open": "gate"}
        if self._evaluator.scored_sides:  # The mean return of opposed sides says nothing.
            del shown["train_return"]
        self._note = "  ".join(
            f"{label} {self._latest[name][-1]:.3g}"
            for name, label in shown.items()
            if name in self._latest
        )

    def _diverged(self, what: str) -> TrainingError:
        saved_at, self._saved_at = self._saved_at, self.steps
        names = (name for name, _ in flatten(self._config.model_dump()))
        sections = {p.section for g in self._system.groups if g.learns for p in g.plugins_used}
        rates = [x for x in names if x.endswith(".learning_rate") and x.split(".")[0] in sections]
        return TrainingError(
            f"{what} is NaN or infinite at step {self.steps:,}. The last good checkpoint is at "
            f"step {saved_at:,}. Try a lower {' or '.join(rates) or 'learning rate'}, or smaller "
            "rewards and observations."
        )


def _interval(setting: int | str, steps: int, times: int) -> int:
    return setting if isinstance(setting, int) else max(1, steps // times)
