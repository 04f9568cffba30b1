"""The files that a sweep ends with."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mava_ext import reports
from mava_ext._text import csv_text
from mava_ext.runs.storage import write_text, writing
from mava_ext.sweeps.folder import ADVICE, SweepFolder
from mava_ext.sweeps.results import Result, counted, summarise

log = logging.getLogger("mava_ext")

MARL_EVAL_ENVIRONMENT = "mava-ext"


def write_exports(folder: SweepFolder, results: list[Result]) -> None:
    curves = [
        _identity(result) | {"step": step, "return": value, "status": result.outcome.status}
        for result in results
        for step, value in result.curve.items()
    ]
    with writing(folder.path, ADVICE):
        write_csv(folder.path / "summary.csv", [row._asdict() for row in summarise(results)])
        write_csv(folder.path / "trials.csv", [trial_row(result) for result in counted(results)])
        write_csv(folder.path / "curves.csv", curves)
        text = json.dumps(marl_eval_data(results), indent=1)
        write_text(folder.path / "marl_eval.json", f"{text}\n")
        (folder.path / "report.html").unlink(missing_ok=True)
    names = [result.trial.name for result in results]
    if runs := [folder.run(name) for name in names if folder.started(name)]:
        # Playing episodes would compile every team again; `mava-ext report` does that on request.
        reports.write_report(runs, folder.path / "report.html", episodes=0)


def trial_row(result: Result) -> dict[str, Any]:
    return _identity(result) | {
        "status": result.outcome.status,
        "step": result.steps,
        "seconds": result.seconds,
        "return": None if result.failed else result.score,
        "skill_accuracy": None if result.failed else result.accuracy,
        "error": result.outcome.error,
        "counted_return": result.score,
    }


def _identity(result: Result) -> dict[str, Any]:
    trial = result.trial
    names = {"trial": trial.name, "task": trial.task, "method": trial.method}
    return names | trial.values | {"seed": trial.seed}


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    write_text(path, csv_text(rows))


def marl_eval_data(results: list[Result]) -> dict[str, Any]:
    """The results in the JSON layout that marl-eval reads: by task, method and run.

    A failed trial has the score that `counted` gives it. marl-eval needs the same methods on every
    task, with equally many runs and steps. So extra runs are left out, as are methods and measures
    that some tasks lack.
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
    candidates = (name for result in scored[:1] for name in result.measures if name != "return")
    measures = [name for name in candidates if all(name in each.measures for each in scored)]
    data: dict[str, dict[str, Any]] = {}
    for method, by_task in methods.items():
        for task, runs in by_task.items():
            # marl-eval refuses commas in a method's name.
            data.setdefault(task, {})[method.replace(",", ";")] = {
                f"run_{i}": _marl_eval_run(result, points, measures)
                for i, result in enumerate(runs[:count])
            }
    return {MARL_EVAL_ENVIRONMENT: data}


def _marl_eval_run(result: Result, points: int, measures: list[str]) -> dict[str, Any]:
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
