"""Training on JAX environments. One compiled program does the work, and the host only reports."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np

from mava_ext._jax import top_level_jit
from mava_ext.assembly import memory
from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.sharding import Devices, ring_count
from mava_ext.assembly.system import System
from mava_ext.config.placement import has_actors
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import TrainingError, UsageError
from mava_ext.specs.arrays import Array
from mava_ext.training.loops.rounds import STEP_BASE, Limits, Rounds, Totals
from mava_ext.training.run import Run

# Nothing can interrupt a call, so each should take about this long.
_CALL_SECONDS = 0.25
# Counts within a call are 32-bit.
_MOST_STEPS = 2**30


def check(system: System, source: EnvSource | None, episode_limit: int | None) -> None:
    """Refuses a run that should use this loop and cannot."""
    config = system.config
    if chosen(system, source):
        Devices(config).check_divides("num_envs", config.num_envs)
        memory.check_compiled_fits(system, episode_limit)
    elif config.loop == "compiled" and source is not None and not system.offline:
        raise UsageError(
            f"The compiled loop needs an environment written in JAX, and {source.name} is not. "
            "Set loop to 'auto' or 'host'."
        )


def chosen(system: System, source: EnvSource | None) -> bool:
    wanted = system.config.loop != "host" and not system.offline
    return wanted and not has_actors(system.config) and source is not None and source.is_jax


def rings(system: System, source: EnvSource | None) -> int:
    """How many parts this run's replay has."""
    return ring_count(system.config) if chosen(system, source) else 1


def run(run: Run) -> None:
    drive([run], _OneSeed(run))


class CallResult(NamedTuple):
    totals: list[Totals]  # for each run
    steps: list[int]  # for each run
    rounds: np.ndarray  # as in `Limits`


class Program(Protocol):
    """The compiled rounds of one seed, or of several at once."""

    blank: Totals

    def __call__(self, limits: Limits, totals: Sequence[Totals]) -> CallResult:
        """One compiled call, after which each run's trainer is up to date."""


class _OneSeed:
    def __init__(self, run: Run) -> None:
        assert run.source is not None
        self._trainer = trainer = run.trainer
        rounds = Rounds(run.system, run.source.build())
        self._devices = rounds.devices
        trainer.spread()
        self.blank = rounds.blank_totals(trainer.state, trainer.replay, trainer.demonstrations)
        start = top_level_jit(rounds.start, "least", donate_argnums=1)
        self._loop = start(loop_key(run), trainer.replay)
        trainer.replay = self._loop.replay
        # Parameters are not donated: they are small, and a run whose call fails can still save.
        effort = run.system.config.compile_effort
        self._run = top_level_jit(rounds.run, effort, donate_argnames="loop")

    def __call__(self, limits: Limits, totals: Sequence[Totals]) -> CallResult:
        trainer = self._trainer
        limits, sums = self._devices.to_all(jax.device_put((limits, totals[0])))
        now = self._run(limits, trainer.state, self._loop, sums, trainer.demonstrations)
        sums, steps, rounds, rows = jax.device_get(
            (now.totals, now.steps, now.rounds, now.loop.replay.size)
        )
        self._loop = now.loop
        trainer.state, trainer.replay = now.state, now.loop.replay
        trainer.rows = int(rows.sum())
        return CallResult([sums], [int(steps)], rounds)


def loop_key(run: Run) -> Array:
    return derive_key(run.system.config.seed, "world", run.monitor.steps)


def drive(runs: Sequence[Run], program: Program) -> None:
    """Calls the program until the runs end. They differ only in their seeds.

    Calls are sized by the clock, but sums are reported only at steps that the config fixes, so
    timing changes no result.
    """
    first, totals = runs[0], [program.blank] * len(runs)
    config, pace = first.system.config, np.ones(2, np.int32)
    schedule, timeline = first.system.schedule, first.trainer.timeline.as_float32()
    learned = first.trainer.rounds % schedule.updates.denominator
    learning_starts = max(run.learning_starts for run in runs)
    while all(run.monitor.running for run in runs):
        start, due = first.monitor.steps, first.monitor.next_due
        marks = (due, config.steps, schedule.random_steps, learning_starts)
        stop, end, warm, learn = (
            np.array(np.clip(x - start, 0, _MOST_STEPS), np.int32) for x in marks
        )
        stop = np.minimum(stop, np.int32(_MOST_STEPS // 2))
        digits = np.array(divmod(start, STEP_BASE), np.int32)
        limits = Limits(stop, end, warm, learn, pace, np.array(learned, np.int32), digits, timeline)

        started = time.perf_counter()
        totals, steps, rounds = program(limits, totals)
        pace = _next_pace(pace, rounds, time.perf_counter() - started)
        learned = (learned + int(rounds[1])) % schedule.updates.denominator

        stopping = not all(each.healthy for each in totals)
        # A seed that failed is reported last, so that the others have their steps when it raises.
        for i in sorted(range(len(runs)), key=lambda i: not totals[i].healthy):
            reached = start + steps[i]
            with _naming_seed(runs[i], len(runs) > 1):
                if stopping or reached >= due:
                    _report(runs[i], totals[i], reached)
                    totals[i] = program.blank
                    runs[i].check_episodes_end()
                else:
                    counts = int(totals[i].outcomes.episodes), int(totals[i].updates)
                    runs[i].monitor.unreported = counts
                    runs[i].monitor.advance(reached)
        # Seeds that save at one step can resume as one program.
        if any(run.monitor.overdue for run in runs):
            for run in runs:
                with _naming_seed(run, len(runs) > 1):
                    run.monitor.save()
    for run, unreported in zip(runs, totals, strict=True):
        if unreported is not program.blank:
            _report(run, unreported, run.monitor.steps)


def _next_pace(pace: np.ndarray, rounds: np.ndarray, seconds: float) -> np.ndarray:
    """Rounds with and without learning have their own limits, since their costs are far apart."""
    fitting = rounds * _CALL_SECONDS / max(seconds, 1e-6)
    return np.where(rounds > 0, np.clip(fitting, 1, 2**20), pace).astype(np.int32)


def _report(run: Run, totals: Totals, steps: int) -> None:
    monitor, updates = run.monitor, int(totals.updates)
    monitor.unreported = 0, 0
    monitor.add_outcomes(totals.outcomes)
    if updates:
        metrics = jax.tree.map(lambda x: x.astype(float) / updates, totals.metrics)
        if not totals.healthy:
            monitor.steps = steps  # the error names this step
        monitor.add_updates(updates, metrics)
    monitor.advance(steps)
    totals.fault.check(run.system.codec)


@contextlib.contextmanager
def _naming_seed(run: Run, among_others: bool) -> Iterator[None]:
    try:
        yield
    except (UsageError, TrainingError) as error:
        if among_others:
            raise type(error)(f"Seed {run.system.config.seed}: {error}") from None
        raise
