"""The files that a sweep ends with."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mava_ext import reports
from mava_ext._text import cell
from mava_ext.runs.storage import write_text, writing
from mava_ext.sweeps.folder import ADVICE, SweepFolder
from mava_ext.sweeps.marl_eval import marl_eval_data
from mava_ext.sweeps.results import Result, counted, summarise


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
    text, columns = io.StringIO(), list({name: None for row in rows for name in row})
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    for row in [dict(zip(columns, columns, strict=True)), *rows]:
        writer.writerow({name: cell(value) for name, value in row.items()})
    write_text(path, text.getvalue())
