"""Learning curves as a figure for a paper, with a panel for each task."""

import io
import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mava_ext._text import one_line
from mava_ext.errors import UsageError
from mava_ext.reports import charts, summary
from mava_ext.reports.experiments import Experiment
from mava_ext.reports.paths import colour

_COLUMNS, _PANEL_INCHES, _LINE_INCHES = 3, (4.2, 3.0), 0.18
_LINE_LETTERS = 48
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def learning_figure(tasks: Mapping[str, Sequence[Experiment]], kind: str) -> bytes:
    """`kind` is `pdf` or `svg`. A label has the same colour in every panel."""
    experiments = [each for task in tasks.values() for each in task]
    metric = summary.return_metric(experiments)
    if not any(summary.estimate(each, metric) for each in experiments):
        raise UsageError("These runs have logged no return yet, so there is no curve to draw.")
    labels = list(dict.fromkeys(each.label for each in experiments))
    colours = {label: colour(i, len(labels)) for i, label in enumerate(labels)}
    columns, rows = min(len(tasks), _COLUMNS), math.ceil(len(tasks) / _COLUMNS)
    legend_lines = 1 + max(
        sum(_wrapped(x.label).count("\n") + 1 for x in task) for task in tasks.values()
    )
    size = columns * _PANEL_INCHES[0], rows * (_PANEL_INCHES[1] + _LINE_INCHES * legend_lines)
    with charts.chart_style():
        if kind == "pdf":  # It holds its own font, so the user must hear of a missing letter.
            warnings.filterwarnings("default", "Glyph .* missing")
        figure, file = Figure(size, layout="constrained"), io.BytesIO()
        for place, (title, task) in enumerate(tasks.items(), 1):
            axes = figure.add_subplot(rows, columns, place, title=_wrapped(title))
            _panel(axes, task, metric, colours)
        figure.savefig(file, format=kind, metadata=_UNDATED[kind])
    return file.getvalue()


def _panel(axes: Axes, task: Sequence[Experiment], metric: str, colours: dict[str, str]) -> None:
    drawn = [(band, each.label) for each in task if (band := summary.band(each, metric))]
    lines = charts.draw_bands(axes, [(band, colours[label]) for band, label in drawn])
    names = [label for _, label in drawn]
    for each in task:
        if each.label not in names:
            lines.extend(axes.plot([], [], linestyle="none"))
            names.append(f"{each.label}: not measured")
    if (random := summary.random_return(task)) is not None:
        lines.append(axes.axhline(random, color="grey", linestyle="--", linewidth=1.2))
        names.append("random play")
    measured = "return in evaluation" if metric == "eval_return" else "return while training"
    axes.set(xlabel="steps", ylabel=measured)
    # Matplotlib would drop a label that starts with an underscore, so they are set afterwards.
    legend = axes.legend(
        lines, len(lines) * [""], loc="upper left", bbox_to_anchor=(0, -0.2), frameon=False
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(_wrapped(name))


def _wrapped(text: str) -> str:
    return textwrap.fill(one_line(text), _LINE_LETTERS)
