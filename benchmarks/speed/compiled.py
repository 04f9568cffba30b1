"""The compiled loop's steady rate on a SMAX battle: with a second core, and in bfloat16."""

from collections.abc import Sequence
from typing import Any

from benchmarks.harness import Measurement, Row, Trial
from benchmarks.processes import Metrics, assignments, training, two_cores
from benchmarks.results import Figure
from benchmarks.speed.rates import rate

BATTLE = {"env": "smax/2s3z", "steps": 1_000_000, "evaluation.episodes": 0}
SECONDS, LEAST_LINES = 8, 8
TWO_CORES_GAIN = 1.5


def steady(
    trial: Trial, cores: Sequence[int] | None = None, **settings: Any
) -> tuple[float, int, float]:
    """Steps a second over the first seconds of learning, and the steps and CPU time in all."""

    def enough(lines: Metrics) -> bool:
        return len(lines) >= LEAST_LINES and lines[-1]["seconds"] - lines[1]["seconds"] >= SECONDS

    arguments = assignments(BATTLE | {"seed": trial.seed} | settings)
    with training(arguments, trial, cores=cores) as command:
        cost, lines = command.wait(enough), command.learning_lines()
    return rate(lines, "step"), lines[-1]["step"], cost.cpu_seconds


def second_core(trial: Trial) -> Measurement:
    cores = two_cores()
    (one, *_), (two, *cost) = steady(trial, [cores[trial.seed % 2]]), steady(trial, cores)
    figures = {
        "one core": Figure(one),
        "two cores": Figure(two),
        "times as fast": Figure(two / one, at_least=TWO_CORES_GAIN),
    }
    return Measurement(figures, *cost)


def precision(trial: Trial) -> Measurement:
    (full, *_), (half, *cost) = (
        steady(trial, **{"network.precision": name}) for name in ("float32", "bfloat16")
    )
    figures = {
        "with float32": Figure(full),
        "with bfloat16": Figure(half),
        "times as fast": Figure(half / full),
    }
    return Measurement(figures, *cost)


ROWS = {"cores/2s3z": Row(second_core, (0, 1)), "precision/2s3z": Row(precision, (0, 1))}
