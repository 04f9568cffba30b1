"""Writes the results of `benchmarks.standard` into the manual: a table, and the curves."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.standard_tasks import METHODS, PRESET, TASKS, Result

DOCS = Path(__file__).parents[1] / "docs"
Row = list[Result]
"""The seeds of one task, method and length of run."""


def redraw(results: Sequence[Result]) -> str:
    """Returns the table as text."""
    rows, page = _rows(results), DOCS / "reference" / "results.md"
    table = _table(rows, "Task Method Figure Steps Seeds Mean Random Minutes")
    page.write_text(re.sub(r"\| Task \| Method .*\n(\|.*\n)*", table, page.read_text(), count=1))
    if presets := [row for row in rows if row[0]["method"] == PRESET]:
        _curves(presets).savefig(DOCS / "images" / "benchmarks.png", dpi=80)
    return table


def _rows(results: Iterable[Result]) -> list[Row]:
    found: dict[tuple[int, int, int], Row] = {}
    for result in sorted(results, key=lambda result: result["seed"]):
        place = list(TASKS).index(result["task"]), list(METHODS).index(result["method"])
        found.setdefault((*place, result["steps"]), []).append(result)
    return [found[key] for key in sorted(found)]


def _table(rows: Sequence[Row], columns: str) -> str:
    names = columns.split()
    lines = [names, *([_cells(row)[name] for name in names] for row in rows)]
    head, *body = (f"| {' | '.join(line)} |\n" for line in lines)
    return "".join([head, "|---" * len(names) + "|\n", *body])


def _cells(row: Row) -> dict[str, str]:
    first, task = row[0], TASKS[row[0]["task"]]
    form = "{:,.0f}" if task.figure == "return" else "{:.2f}"
    form = "{:.0%}" if task.figure == "win rate" else form

    def mean(name: str) -> float:
        return float(np.mean([each[name] for each in row]))

    return {
        "Task": f"`{first['task']}`",
        "Figure": task.figure,
        "Method": f"`{first['method']}`",
        "Steps": f"{first['steps'] / 1e6:g}M",
        "Seeds": "; ".join(form.format(each["score"]) for each in row),
        "Mean": form.format(mean("score")),
        "Random": form.format(mean("random")),
        "Minutes": f"{mean('core_minutes'):.1f}",
    }


def _curves(rows: Sequence[Row]) -> Figure:
    """A panel for each row of the table, and a line for each seed."""
    height = -(-len(rows) // 4)
    picture = Figure(figsize=(11, 2.2 * height), layout="constrained")
    for place, row in enumerate(rows, 1):
        axes, name = picture.add_subplot(height, 4, place), row[0]["task"]
        for each in row:
            steps, scores = np.transpose(each["curve"])
            axes.plot(steps / 1e6, scores, "C0.-")
        axes.axhline(row[0]["random"], color="grey", linestyle=":")
        axes.set(xlabel="million steps", ylabel=TASKS[name].figure, xlim=0)
        axes.set_title(name, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    return picture
