"""Learns from the agents' tables, at the pace at which executors fill them."""

import contextlib
import threading
from collections.abc import Iterator

from mava_ext.training.executor import Report
from mava_ext.training.monitor import Monitor
from mava_ext.training.tables import Tables


class TableLearner:
    """`receive` moves an executor's rows into replay, and `learn` makes the updates they earn."""

    def __init__(self, monitor: Monitor, tables: Tables) -> None:
        self._monitor, self._run, self._tables = monitor, monitor.run, tables
        self.steps = monitor.steps
        """Those that have been received."""
        self._backlog = 0  # steps that have earned updates, and have not had them
        self._lock = threading.Lock()  # Executors may be in threads of their own.

    @property
    def done(self) -> bool:
        return self.steps >= self._run.config.steps or not self._monitor.running

    def receive(self, executor: int, report: Report) -> None:
        with self._working():
            if self.done:
                return
            run, before = self._run, self.steps
            run.trainer.insert(self._tables.take_rows(executor, report.members))
            self._monitor.add_outcomes(report.outcomes)
            if report.is_last:
                self._tables.forget(executor)
            self.steps = min(before + report.steps, run.config.steps)
            if run.ready_at(self.steps):
                self._backlog += self.steps - max(before, run.learning_starts)

    def learn(self) -> None:
        """Makes the rounds that are owed. Then the monitor logs and saves, if that is due."""
        monitor, trainer = self._monitor, self._run.trainer
        with self._working():
            for step in self._owed_rounds():
                count = trainer.next_updates
                monitor.add_updates(count, trainer.learn(count, step=step))
            monitor.advance(self.steps)
            if monitor.overdue:
                monitor.save()
            monitor.check_episodes_end()

    def _owed_rounds(self) -> Iterator[int]:
        """The run's step for each. A rollout is learned from at the step that completes it."""
        run, round_steps = self._run, self._run.system.schedule.round_steps
        while run.ready_at(self.steps) and not self._monitor.interrupted:
            if run.system.needs.on_policy:
                yield self.steps
            elif self._backlog >= round_steps:
                yield self.steps - self._backlog
                self._backlog -= round_steps
            else:
                return

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """The user's loop may catch an error, but the run cannot go on after one."""
        with self._lock:
            try:
                yield
            except BaseException:
                self._monitor.stop()
                raise
