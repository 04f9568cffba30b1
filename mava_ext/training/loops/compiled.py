"""Training on JAX environments. One compiled program does the work, and the host only reports."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from mava_ext._jax import compile_beside, top_level_jit
from mava_ext.assembly.seeds import derive_key
from mava_ext.errors import TrainingError, UsageError
from mava_ext.specs.arrays import Array
from mava_ext.training.loops.rounds import STEP_BASE, Limits, Rounds, Totals
from mava_ext.training.monitor import Monitor
from mava_ext.training.run import Run

# Nothing can interrupt a call, so each should take about this long.
_CALL_SECONDS = 0.25
# Counts within a call are 32-bit.
_MOST_STEPS = 2**30


def train(monitor: Monitor) -> None:
    drive([monitor], _OneSeed(monitor))


class CallResult(NamedTuple):
    totals: list[Totals]  # for each run
    steps: list[int]  # for each run
    rounds: np.ndarray  # as in `Limits`


class Program(Protocol):
    """The compiled rounds of one seed, or of several at once."""

    zero_totals: Totals

    def __call__(self, limits: Limits, totals: Sequence[Totals]) -> CallResult:
        """One compiled call, after which each run's trainer is up to date."""


class _OneSeed:
    def __init__(self, monitor: Monitor) -> None:
        run = monitor.run
        self._trainer = trainer = run.trainer
        rounds = Rounds(run.system, run.training_source.build())
        self._devices = rounds.devices
        trainer.spread()

        def trace_update() -> None:
            given = trainer.state, trainer.replay, trainer.demonstrations
            self.zero_totals = rounds.zero_totals(*given)

        start = top_level_jit(rounds.start, "least", donate_argnums=1)
        compile_beside(trace_update, start, loop_key(run), trainer.replay)
        self._loop = start(loop_key(run), trainer.replay)
        trainer.replay = self._loop.replay
        # Parameters are not donated: they are small, and a run whose call fails can still save.
        self._run = run.system.training_jit(rounds.run, donate_argnames="loop")
        inputs = self._inputs(Limits.none(trainer.timeline), self.zero_totals)
        compile_beside(monitor.compile_evaluation, self._run, *inputs)

    def _inputs(self, limits: Limits, totals: Totals) -> tuple[Any, ...]:
        limits, totals = self._devices.to_all(jax.device_put((limits, totals)))
        return limits, self._trainer.state, self._loop, totals, self._trainer.demonstrations

    def __call__(self, limits: Limits, totals: Sequence[Totals]) -> CallResult:
        trainer, progress = self._trainer, self._run(*self._inputs(limits, totals[0]))
        sums, steps, rounds, rows = jax.device_get(
            (progress.totals, progress.steps, progress.rounds, progress.loop.replay.size)
        )
        self._loop = progress.loop
        trainer.state, trainer.replay = progress.state, progress.loop.replay
        trainer.rows = int(rows.sum())
        return CallResult([sums], [int(steps)], rounds)


def loop_key(run: Run) -> Array:
    return derive_key(run.config.seed, "world", run.start.steps)


def drive(monitors: Sequence[Monitor], program: Program) -> None:
    """Calls the program until the runs end. They differ only in their seeds.

    Calls are sized by the clock, but sums are reported only at steps that the config fixes, so
    timing changes no result.
    """
    first, totals = monitors[0].run, [program.zero_totals] * len(monitors)
    config, quota = first.config, np.ones(2, np.int32)
    schedule, timeline = first.system.schedule, first.trainer.timeline.as_float32()
    learned = first.trainer.rounds % schedule.updates.denominator
    learning_starts = max(monitor.run.learning_starts for monitor in monitors)
    while all(monitor.running for monitor in monitors):
        start, due = monitors[0].steps, monitors[0].next_due
        marks = (due, config.steps, schedule.random_steps, learning_starts)
        stop, end, warm, learn = (
            np.array(np.clip(x - start, 0, _MOST_STEPS), np.int32) for x in marks
        )
        stop = np.minimum(stop, np.int32(_MOST_STEPS // 2))
        digits = np.array(divmod(start, STEP_BASE), np.int32)
        limits = Limits(
            stop, end, warm, learn, quota, np.array(learned, np.int32), digits, timeline
        )

        started = time.perf_counter()
        totals, steps, rounds = program(limits, totals)
        quota = _rounds_per_call(quota, rounds, time.perf_counter() - started)
        learned = (learned + int(rounds[1])) % schedule.updates.denominator

        failed = not all(each.healthy for each in totals)
        # A seed that failed is reported last, so that the others have their steps when it raises.
        for i in sorted(range(len(monitors)), key=lambda i: not totals[i].healthy):
            monitor, reached = monitors[i], start + steps[i]
            with _naming_seed(monitor, len(monitors) > 1):
                if failed or reached >= due:
                    _report(monitor, totals[i], reached)
                    totals[i] = program.zero_totals
                    monitor.check_episodes_end()
                else:
                    monitor.unreported = int(totals[i].outcomes.episodes), int(totals[i].updates)
                    monitor.advance(reached)
        # Seeds that save at one step can resume as one program.
        if any(monitor.overdue for monitor in monitors):
            for monitor in monitors:
                with _naming_seed(monitor, len(monitors) > 1):
                    monitor.save()
    for monitor, unreported in zip(monitors, totals, strict=True):
        if unreported is not program.zero_totals:
            _report(monitor, unreported, monitor.steps)


def _rounds_per_call(quota: np.ndarray, rounds: np.ndarray, seconds: float) -> np.ndarray:
    """How many rounds fit into a call: without learning, and with it, which costs far more."""
    affordable = rounds * _CALL_SECONDS / max(seconds, 1e-6)
    return np.where(rounds > 0, np.clip(affordable, 1, 2**20), quota).astype(np.int32)


def _report(monitor: Monitor, totals: Totals, steps: int) -> None:
    updates = int(totals.updates)
    monitor.unreported = 0, 0
    monitor.add_outcomes(totals.outcomes)
    if updates:
        metrics = jax.tree.map(lambda x: x.astype(float) / updates, totals.metrics)
        if not totals.healthy:
            monitor.steps = steps  # the error names this step
        monitor.add_updates(updates, metrics)
    monitor.advance(steps)
    totals.fault.check(monitor.run.system.codec)


@contextlib.contextmanager
def _naming_seed(monitor: Monitor, among_others: bool) -> Iterator[None]:
    try:
        yield
    except (UsageError, TrainingError) as error:
        if among_others:
            raise type(error)(f"Seed {monitor.run.config.seed}: {error}") from None
        raise
