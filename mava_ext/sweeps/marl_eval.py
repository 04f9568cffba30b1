"""Results in the JSON layout that marl-eval reads."""

import logging
from typing import Any

import numpy as np

from mava_ext.sweeps.results import Result, counted

log = logging.getLogger("mava_ext")

ENVIRONMENT = "mava-ext"


def marl_eval_data(results: list[Result]) -> dict[str, Any]:
    """Nests the results by task, method and run.

    Failed trials are there, as `counted`. marl-eval needs the same methods on every task, and as
    many runs and steps in each, so spare runs are left out, and so are measures that some lack.
    """
    scored = [result for result in counted(results) if result.score is not None]
    tasks = dict.fromkeys(result.trial.task for result in scored)
    methods: dict[str, dict[str, list[Result]]] = {}
    for result in scored:
        methods.setdefault(result.trial.method, {}).setdefault(result.trial.task, []).append(result)
    methods = {name: by_task for name, by_task in methods.items() if len(by_task) == len(tasks)}
    count = min((len(runs) for by_task in methods.values() for runs in by_task.values()), default=0)
    if left_out := len(scored) - count * len(methods) * len(tasks):
        log.warning("marl_eval.json leaves out %d run(s), to have as many of each kind.", left_out)

    points = max((len(result.curve) for result in results), default=0)
    everywhere = (name for result in scored[:1] for name in result.measures if name != "return")
    measures = [name for name in everywhere if all(name in each.measures for each in scored)]
    data: dict[str, dict[str, Any]] = {}
    for method, by_task in methods.items():
        for task, runs in by_task.items():
            # It refuses commas in a method's name.
            data.setdefault(task, {})[method.replace(",", ";")] = {
                f"run_{i}": _run(result, points, measures) for i, result in enumerate(runs[:count])
            }
    return {ENVIRONMENT: data}


def _run(result: Result, points: int, measures: list[str]) -> dict[str, Any]:
    curves = {"return": result.curve} | {name: result.measures[name] for name in measures}
    steps = list(result.curve)
    if len(steps) != points or result.failed:
        steps = [result.trial.request.config.steps * k // points for k in range(1, points + 1)]

    def values_at(step: int) -> dict[str, list[float]]:
        """Past the end of a trial that stopped early, these hold their last values."""
        return {
            name: [float(np.interp(step, list(curve), list(curve.values())))]
            for name, curve in curves.items()
        }

    run = {f"step_{k}": {"step_count": step} | values_at(step) for k, step in enumerate(steps, 1)}
    return run | {"absolute_metrics": values_at(max(result.curve))}
