"""This code's speed beside that of an earlier commit.

A row's seed numbers its turn, and every run trains with the default seed. At each turn, the sides
swap their order, or their cores if they run at once.
"""

import contextlib
import functools
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import Measurement, Row, Trial, experiment
from benchmarks.processes import assignments, training, two_cores
from benchmarks.provenance import ROOT
from benchmarks.results import Figure
from benchmarks.speed.rates import rate

BASELINE = "734b594"
OVER_BASELINE, NO_SLOWER = 1.5, 0.95
TURNS = (0, 1)


class Side(NamedTuple):
    """What one side measured, by the part of the row that each value belongs to."""

    values: dict[str, float]
    steps: int
    cpu_seconds: float
    updates: int


Timer = Callable[[Trial, Path, Sequence[int]], Side]
"""Measures the code in a folder, on some cores."""


def steady(
    counter: str, arguments: list[str], trial: Trial, tree: Path, cores: Sequence[int]
) -> Side:
    with training(arguments, trial, tree, cores=cores) as command:
        cost, lines = command.wait(), command.learning_lines()
    return Side(
        {"": rate(lines, counter)}, lines[-1]["step"], cost.cpu_seconds, lines[-1]["updates"]
    )


def launches(
    to_exit: bool, arguments: list[str], trial: Trial, tree: Path, cores: Sequence[int]
) -> Side:
    """Seconds until a run exits or logs its first update, with an empty cache and a warm one."""
    costs = {}
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty cache", "warm cache"):
            with training(arguments, trial, tree, Path(cache), cores) as command:
                costs[state] = command.wait(None if to_exit else bool)
                line = command.learning_lines()[-1 if to_exit else 0]
    seconds = {state: cost.seconds for state, cost in costs.items()}
    return Side(seconds, line["step"], costs["empty cache"].cpu_seconds, line["updates"])


def in_turn(timer: Timer, trial: Trial) -> Measurement:
    """One side after the other, each with both cores."""
    with _earlier_tree(trial) as earlier:
        trees = (ROOT, earlier)[:: (-1) ** trial.seed]
        sides = {tree: timer(trial, tree, two_cores()) for tree in trees}
    bar = OVER_BASELINE if trial.options.earlier == BASELINE else NO_SLOWER
    found = _compared(sides[ROOT], sides[earlier], trial, is_rate=False, bar=bar)
    work = {
        "updates: measured": Figure(sides[ROOT].updates),
        f"updates: at {trial.options.earlier}": Figure(sides[earlier].updates),
    }
    return found._replace(figures={**found.figures, **work})


def at_once(timer: Timer, is_rate: bool, trial: Trial) -> Measurement:
    """Each side has one core, so that they share the machine's noise."""
    cores = [[core] for core in two_cores()[:: (-1) ** trial.seed]]
    with _earlier_tree(trial) as earlier, ThreadPoolExecutor() as pool:
        now, then = pool.map(functools.partial(timer, trial), (ROOT, earlier), cores)
    return _compared(now, then, trial, is_rate, NO_SLOWER)


def _compared(now: Side, then: Side, trial: Trial, is_rate: bool, bar: float) -> Measurement:
    figures = {}
    for part, value in now.values.items():
        prefix, ratio = f"{part}: " if part else "", value / then.values[part]
        figures |= {
            f"{prefix}measured": Figure(value),
            f"{prefix}at {trial.options.earlier}": Figure(then.values[part]),
            f"{prefix}times as fast": Figure(ratio if is_rate else 1 / ratio, at_least=bar),
        }
    return Measurement(figures, now.steps, now.cpu_seconds)


@contextlib.contextmanager
def _earlier_tree(trial: Trial) -> Iterator[Path]:
    commit, repository = trial.options.earlier, trial.options.repository
    command = ["git", "-C", repository, "archive", "--end-of-options", commit, "mava_ext"]
    archive = subprocess.run(command, stdout=subprocess.PIPE)
    if archive.returncode:
        raise SystemExit(f"{repository} has no commit {commit}. Give a clone as --repository.")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        yield Path(folder)


def _short_run(**settings: Any) -> Row:
    timer = functools.partial(launches, True, assignments(settings))
    return Row(functools.partial(in_turn, timer), TURNS)


def _start(**settings: Any) -> Row:
    arguments = assignments(_SAME_WORK | {"log_every": 256} | settings)
    timer = functools.partial(launches, False, arguments)
    return Row(functools.partial(at_once, timer, False), TURNS)


def _rate(counter: str, settings: dict[str, Any], *file: str) -> Row:
    timer = functools.partial(steady, counter, [*file, *assignments(settings)])
    return Row(functools.partial(at_once, timer, True), TURNS)


# In `same-work`, `rates` and `start`, both sides do the same work, whatever their defaults.
_SAME_NETWORK = {
    "normalize_observations": True,
    "normalize_rewards": True,
    "network.hidden": [128, 128],
    "network.layer_norm": True,
}
_SAME_WORK = _SAME_NETWORK | {"num_envs": 4, "train_every": 32, "updates_per_step": 0.125}
_SAME_WORK |= {"algo": "sac", "optimiser": "adam", "batch_size": 128, "warmup_steps": 1_000}
_REFERENCE = {"preset": "reference", "evaluation.episodes": 0, "checkpoint.every": 0}
_SKILLS = _REFERENCE | {"algo": "diayn-smerl", "n_step": 3, "smerl.target": -19, "smerl.margin": 3}
_SKILLS |= {"network.hidden": [64, 64], "skills.hidden": [64, 64], "skills.features": [2, 3]}
_HOST = {"share_weights": True, "network.hidden": [128, 128], "num_envs": 16, "train_every": 64}
_HOST |= {"updates_per_step": 1 / 8, "batch_size": 64}
_NAVIGATION, _SPREAD = "mava_ext/navigation", "mpe/simple_spread"

ROWS = {
    "short-run/navigation": _short_run(env=_NAVIGATION, steps=5_000),
    "short-run/same-work": _short_run(**_SAME_WORK, env=_NAVIGATION, steps=5_000),
    "short-run/navigation-skills": _short_run(env=_NAVIGATION, steps=5_000, algo="diayn-smerl"),
    "short-run/spread": _short_run(env=_SPREAD, steps=5_000),
    "short-run/2s3z": _short_run(env="smax/2s3z", steps=20_000),
    "start/host": _start(env=_SPREAD, steps=50_000, central_critic=False, share_weights=True),
    "start/compiled": _start(env=_NAVIGATION, steps=50_000),
    # A run of the default length first surveys its environment.
    "start/long": _start(env=_NAVIGATION),
    "rates/wide-updates": _rate(
        "updates", _REFERENCE | {"env": "Pendulum-v1", "steps": 1_900, "warmup_steps": 1_000}
    ),
    "rates/team-updates": _rate(
        "updates", _SKILLS | {"env": _NAVIGATION, "steps": 6_000, "num_envs": 4, "log_every": 256}
    ),
    "rates/compiled-steps": _rate(
        "step",
        _SAME_NETWORK | {"steps": 600_000, "evaluation.episodes": 0},
        str(experiment("spread_fast")),
    ),
    "rates/host-steps": _rate("step", _SKILLS | _HOST | {"env": _SPREAD, "steps": 12_000}),
}
