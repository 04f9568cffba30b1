"""The figures that compare experiments, whatever the format that shows them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mava_ext.reports.experiments import Experiment, SavedRun
from mava_ext.reports.statistics import (
    Band,
    bootstrap_interval,
    combine_curves,
    interquartile_mean,
    probability_above,
)

_MOST_MEASURES = 12


class Estimate(NamedTuple):
    """An interquartile mean over seeds. One seed gives no interval."""

    middle: float
    low: float | None = None
    high: float | None = None


def last_values(runs: Sequence[SavedRun], metric: str) -> np.ndarray:
    return np.array([value for run in runs if (value := run.last(metric)) is not None])


def estimate(experiment: Experiment, metric: str) -> Estimate | None:
    if not len(values := last_values(experiment.runs, metric)):
        return None
    return Estimate(
        float(interquartile_mean(values)), *map(float, bootstrap_interval(values) or ())
    )


def band(experiment: Experiment, metric: str) -> Band | None:
    curves = [curve for run in experiment.runs if len((curve := run.curve(metric))[0])]
    return combine_curves(curves) if curves else None


def last_steps(experiment: Experiment) -> list[int]:
    """The least and the most steps that a run has taken, or one number if they are equal."""
    steps = [int(max((x["step"] for x in run.metrics), default=0)) for run in experiment.runs]
    return sorted({min(steps), max(steps)})


def measures(experiments: Sequence[Experiment]) -> dict[str, str]:
    """The title of each metric that holds one of the environment's own measures."""
    runs = (run for experiment in experiments for run in experiment.runs)
    logged = dict.fromkeys(name for run in runs for line in run.metrics for name in line)
    for prefix, how in (("eval_info/", "greedy"), ("train_info/", "while training")):
        if names := [name for name in logged if name.startswith(prefix)][:_MOST_MEASURES]:
            return {name: f"{name.removeprefix(prefix)}, {how}" for name in names}
    return {}


def return_metric(experiments: Sequence[Experiment]) -> str:
    """Evaluation's return, unless no run was evaluated."""
    evaluated = any(len(last_values(each.runs, "eval_return")) for each in experiments)
    return "eval_return" if evaluated else "train_return"


def random_return(task: Sequence[Experiment]) -> float | None:
    values = last_values([run for each in task for run in each.runs], "random_return")
    return float(values.mean()) if len(values) else None


def chance_to_beat(one: Experiment, other: Experiment, metric: str) -> float | None:
    own, others = last_values(one.runs, metric), last_values(other.runs, metric)
    return probability_above(own, others) if len(own) and len(others) else None
