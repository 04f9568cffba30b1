"""The table of results as CSV, Markdown or LaTeX. Users' labels stay text in each."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mava_ext._text import csv_text, one_line
from mava_ext.reports import summary
from mava_ext.reports.experiments import Experiment
from mava_ext.reports.markup import number
from mava_ext.reports.summary import Estimate

Row = dict[str, Any]
"""By column: text, a number, an `Estimate` or None."""

_TEXT_COLUMNS = 2
_LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as an argument of the line break before.
    "[": "{[}",
    "*": "{*}",
}


def results(tasks: Mapping[str, Sequence[Experiment]]) -> list[Row]:
    """A row for each experiment. Every row has the same columns."""
    experiments = [each for task in tasks.values() for each in task]
    metric, measures = summary.return_metric(experiments), summary.measures(experiments)
    scores = {"Return" if metric == "eval_return" else "Training return": metric}
    scores |= {title: name for name, title in measures.items()}
    scores["Skill accuracy"] = "eval_accuracy"
    rows = []
    for env, task in tasks.items():
        for each in task:
            row: Row = {"Environment": env, "Experiment": each.label, "Runs": len(each.runs)}
            row["Failed"] = sum(run.failed for run in each.runs) or None
            row["Unscored"] = len(each.runs) - len(summary.last_values(each.runs, metric)) or None
            *fewer, row["Steps"] = summary.last_steps(each)
            row["Fewest steps"] = min(fewer, default=None)
            row |= {title: summary.estimate(each, name) for title, name in scores.items()}
            row["Random return"] = summary.random_return(task)
            for other in task:
                chance = None if other is each else summary.chance_to_beat(each, other, metric)
                row[f"P(beats {other.label})"] = chance
            rows.append(row)
    columns = dict.fromkeys(name for row in rows for name in row)
    filled = [name for name in columns if any(row.get(name) is not None for row in rows)]
    return [{name: row.get(name) for name in filled} for row in rows]


def as_csv(rows: Sequence[Row]) -> str:
    """Numbers keep every digit, and each end of an interval has a column."""
    estimated = {name for row in rows for name, x in row.items() if isinstance(x, Estimate)}

    def spread(name: str, value: Any) -> Row:
        if name not in estimated:
            return {name: value}
        return dict(zip((name, f"{name} low", f"{name} high"), value or 3 * [None], strict=True))

    return csv_text(
        [{k: x for cell in row.items() for k, x in spread(*cell).items()} for row in rows]
    )


def as_markdown(rows: Sequence[Row]) -> str:
    head, *body = _cells(rows, _markdown_text)
    rule = _TEXT_COLUMNS * ["---"] + (len(head) - _TEXT_COLUMNS) * ["---:"]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (head, rule, *body))


def _markdown_text(text: str) -> str:
    """Any but plain words go in a code span: escapes would not stop links, mentions and emoji."""
    if re.fullmatch(r"[\w ,()=/+-]*", text) and not re.search(r"\b_|_\b", text):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}".replace("|", r"\|")


def as_latex(rows: Sequence[Row]) -> str:
    """A `tabular` that needs no package."""
    table = _cells(rows, lambda text: text.translate(str.maketrans(_LATEX)))
    head, *body = (" & ".join(cells) + r" \\" for cells in table)
    start = rf"\begin{{tabular}}{{{('l' * _TEXT_COLUMNS).ljust(len(table[0]), 'r')}}}"
    return "\n".join([start, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _cells(rows: Sequence[Row], escape: Callable[[str], str]) -> list[list[str]]:
    """The heading and each row, for people to read."""

    def shown(value: Any) -> str:
        if isinstance(value, str):
            return escape(one_line(value))
        if not isinstance(value, Estimate):
            return number(value)
        middle, low, high = map(number, value)
        return middle if value.low is None else f"{middle} ({low} to {high})"

    return [list(map(shown, cells)) for cells in (rows[0], *(row.values() for row in rows))]
