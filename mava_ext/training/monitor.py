"""Keeps a run's counters and metrics, and evaluates and saves when that is due, for every loop."""

import collections
import contextlib
import logging
import math
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_ext._progress import ProgressBar
from mava_ext.config.placement import actor_count
from mava_ext.config.resolution import flatten
from mava_ext.errors import TrainingError
from mava_ext.learners.base import WHOLE
from mava_ext.learners.team import TeamMetrics
from mava_ext.play.team import Team
from mava_ext.runs.checkpoints import Counters
from mava_ext.runs.metrics import MetricsLog, read_metrics
from mava_ext.runs.wandb_log import WandbLog
from mava_ext.specs.arrays import Array
from mava_ext.specs.sides import Sides
from mava_ext.training.callbacks import Callback, Event, notify
from mava_ext.training.evaluator import Evaluator
from mava_ext.training.experience import Outcomes
from mava_ext.training.health import Health, diagnose
from mava_ext.training.interrupts import Interrupts
from mava_ext.training.run import Run
from mava_ext.training.saving import NotFinite, SavePoint, Saver, how_to_resume
from mava_ext.training.waits import why_nothing_was_learned

log = logging.getLogger("mava_ext")

# The steps after which an episode with no time limit within the run counts as endless.
_ENDLESS_STEPS = 10_000


class _Line(NamedTuple):
    """A line of metrics that may still wait for its evaluation, and the run as it then was."""

    point: SavePoint
    values: dict[str, float]
    evaluation: Future | None


class Monitor:
    """While `running`, a loop reports its work, calls `advance`, and saves if `overdue`.

    As a context, it ends with a last evaluation and checkpoint, whatever stopped the loop.
    """

    def __init__(
        self,
        run: Run,
        interrupts: Interrupts,
        show_progress: bool,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.run, self._trainer, self._system = run, run.trainer, run.system
        self._config, self._interrupts = run.config, interrupts
        config, start, path = run.config, run.start, run.folder.path
        self.steps, self.episodes, self.updates = start.steps, start.episodes, start.updates
        self.unreported = 0, 0
        """The episodes and updates that the state holds, and that the loop has yet to report."""
        self.evaluate_elsewhere: Callable[[int], Future] | None = None
        """If set, it starts each evaluation but the last, and later gives its scores or None."""
        self._unwritten: collections.deque[_Line] = collections.deque()
        self._saver = Saver(run)
        self._shares: dict[str, np.ndarray] = {}
        self._peaks: dict[str, float] = {}
        self._started = time.monotonic() - start.seconds
        self._saved_at = self._logged_at = self.steps
        self._bar = ProgressBar(self.steps, config.steps, show_progress)
        self.note = ""
        """What the progress bar says beside the steps."""
        self._callbacks, self._stop_asked, self._wandb = callbacks, False, None
        self._metrics = MetricsLog(path, start.steps)
        if config.wandb.project:
            self._wandb = WandbLog(config.wandb, path, config.model_dump())
        self._health = Health(run.trainer, read_metrics(path))
        self._evaluator = Evaluator(run, interrupts, self._health)
        # For each metric and group: a sum and a weight for each agent, since the last line.
        self._sums: dict[tuple[str, int], np.ndarray] = {}
        # The values of each metric in the last few lines.
        self._latest: dict[str, collections.deque[float]] = {}
        self._log_every = _interval(config.log_every, config.steps, 100)
        self._evaluate_every = _interval(config.evaluation.every, config.steps, 10)
        self._save_every = _interval(config.checkpoint.every, config.steps, 10)
        copies = config.num_envs * actor_count(config)
        ends_in_time = self.steps + copies * (run.episode_limit or math.inf) < config.steps
        waits = run.system.windows.whole_episodes and run.system.learning and not ends_in_time
        self._episode_due = self.steps + copies * _ENDLESS_STEPS if waits else math.inf
        for line in run.first_metrics:
            self._log(line)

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
        return self.steps < self._config.steps and not (self.interrupted or self._stop_asked)

    @property
    def overdue(self) -> bool:
        """Whether enough wall-clock time has passed for another checkpoint."""
        return self._saver.overdue

    @property
    def next_due(self) -> int:
        """The step at which `advance` next has something to do, or the run's end."""
        intervals = (self._log_every, self._evaluate_every, self._save_every)
        marks = [(self.steps // every + 1) * every for every in intervals if every]
        return min([self._config.steps, *marks])

    def compile_evaluation(self) -> None:
        """Does now what would otherwise hold up the first evaluation."""
        self._evaluator.compile()

    def stop(self) -> None:
        """Ends the run at the step that it has reached."""
        self._stop_asked = True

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
        """Adds to a ratio: the next line has the sum of the parts over that of the wholes."""
        self._shares[name] = self._shares.get(name, 0.0) + np.array([part, whole], float)

    def advance(self, steps: int) -> None:
        """Does whatever has fallen due. The trainer must hold the state as of `steps`."""
        before, self.steps = self.steps, steps

        def due(every: int) -> bool:
            return self.running and every > 0 and steps // every > before // every

        self.write_lines()
        if self.evaluate_elsewhere and due(self._evaluate_every):
            self._log({}, self.evaluate_elsewhere(self._config.evaluation.episodes))
        elif self.run.player and due(self._evaluate_every):
            self._log(self._evaluator.periodic())
        elif due(self._log_every):
            self._log({})
        if due(self._save_every):
            self.save()
        self._bar.update(steps, self.note)

    def write_lines(self) -> None:
        """Writes lines in order, so those after an unfinished evaluation wait for it."""
        while self._unwritten:
            point, line, evaluation = self._unwritten[0]
            step = point.counters.steps
            if evaluation and not evaluation.done():
                return
            self._unwritten.popleft()
            if evaluation and (scores := evaluation.result()):
                line |= self._evaluator.record(scores)
            self._metrics.write(step, line)
            if "eval_return" in line:
                self._saver.save_if_best(point, line["eval_return"], self._evaluator.scored_sides)
            if self._wandb:
                self._wandb(step, line)
            self._stop_asked |= notify(self._callbacks, Event(step, line, self._team_maker()))

    def _team_maker(self) -> Callable[[], Team]:
        """A function that makes the team as it is now, however much later it is called."""
        learners, statistics = self._trainer.state.learners, dict(self._trainer.env_statistics)
        rest = self.run.folder.path, self.run.source, self.steps, statistics
        return lambda: Team(self._system, jax.device_get(learners), *rest)

    def team(self) -> Team:
        """The team as training left it, with its closing evaluation."""
        team = self._team_maker()()
        team.scores = self.scores
        return team

    def check_episodes_end(self) -> None:
        """Stops a run whose rows wait for episodes that do not end."""
        if self.steps >= self._episode_due and not self.episodes:
            raise TrainingError(
                "This run cannot learn: it learns from episodes once they end, and each has gone "
                f"on for {_ENDLESS_STEPS:,} steps. Set episode_limit to the length that they may "
                "have."
            )

    def save(self) -> None:
        """Writes a checkpoint, unless this step has one."""
        if self.steps == self._saved_at:
            return
        try:
            self._saver.save(self._save_point())
        except NotFinite as error:
            keys = self._system.codec.groups[error.group].keys
            raise self._diverged(f"A parameter of {', '.join(map(repr, keys))}") from None
        self._saved_at = self.steps

    def _save_point(self) -> SavePoint:
        episodes, updates = self.episodes + self.unreported[0], self.updates + self.unreported[1]
        counters = Counters(self.steps, episodes, updates, time.monotonic() - self._started)
        return SavePoint(counters, self._trainer.state, dict(self._trainer.env_statistics))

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
            self._log({})
        self.save()
        self._saver.save_replay(self.steps)
        if self._interrupts.received:
            log.warning(
                "Stopped and saved at step %s (%s). To go on: %s",
                f"{self.steps:,}",
                signal.Signals(self._interrupts.received).name,
                how_to_resume(self._config, self.run.folder.path),
            )
            return
        if self._system.learning and not (self.updates or self._stop_asked):
            problem = why_nothing_was_learned(self._system, self.episodes)
            if not self.run.is_trial:
                raise TrainingError(problem)
            log.warning(problem)
        latest = {name: float(np.mean(values)) for name, values in self._latest.items()}
        if self.run.player:
            scores = self._evaluator.closing(self.steps, self.updates > 0, latest)
            if not self.run.keeps_score:
                self._log(scores)
        for warning in diagnose(self._system, self.updates, latest, self.scores):
            log.warning(warning)

    def _add(self, name: str, group: int, total: Array, weight: Array) -> None:
        added = np.array([total, weight], float)
        self._sums[name, group] = self._sums.get((name, group), 0.0) + added

    def _log(self, extra: dict[str, float], awaited: Future | None = None) -> None:
        """Writes a line: each metric for each agent, its mean under the bare name, and `extra`."""
        by_name: dict[str, dict[str, float]] = {}
        for (name, g), (totals, weights) in self._sums.items():
            keys = self._system.codec.groups[g].keys
            for key, total, weight in zip(keys, totals, weights, strict=True):
                if weight:
                    by_name.setdefault(name, {})[f"{name}/{key}"] = float(total / weight)
        line = {name: float(part / whole) for name, (part, whole) in self._shares.items() if whole}
        for name, values in by_name.items():
            line |= {name: float(np.mean(list(values.values()))), **values}
        line |= self._peaks
        for name, value in line.items():
            self._latest.setdefault(name, collections.deque(maxlen=10)).append(value)
        self._health.check_line(self.steps, line)
        self._sums, self._shares, self._peaks, self._logged_at = {}, {}, {}, self.steps

        counts = {"episodes": self.episodes, "updates": self.updates}
        seconds = round(time.monotonic() - self._started, 3)
        line = {"seconds": seconds, **counts, **line, **extra}
        self._unwritten.append(_Line(self._save_point(), line, awaited))
        self.note = self._progress_note()
        self.write_lines()

    def _progress_note(self) -> str:
        """The newest returns and skill metrics. Opponents' returns are not averaged."""
        newest = {name: values[-1] for name, values in self._latest.items()}
        figures = {}
        for side, keys in self._evaluator.likely_sides().items():
            if names := newest.keys() & {f"train_return/{key}" for key in keys}:
                figures[f"return of {side}"] = float(np.mean([newest[name] for name in names]))
        returns = list(self._health.unequal_returns.values())
        zero_sum = returns and abs(sum(returns)) <= 1e-5 * max(map(abs, returns))
        labels = {} if figures or zero_sum else {"train_return": "return"}
        labels |= {"skill_accuracy": "accuracy", "gate_open": "gate"}
        figures |= {label: newest[name] for name, label in labels.items() if name in newest}
        return "  ".join(f"{label} {value:.3g}" for label, value in figures.items())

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
    """The steps between events. `auto` means so many `times` in a run."""
    return setting if isinstance(setting, int) else max(1, steps // times)
