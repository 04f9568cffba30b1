"""Fills the templates beside this file, where `{METHOD ARGUMENT...}` calls a method of `Fields`."""

import re
import shlex
import statistics
from collections.abc import Iterable
from pathlib import Path

from benchmarks import results
from benchmarks.page import tables
from benchmarks.results import CPU, Figure, Line

TEMPLATES = Path(__file__).parent
_HEADLINES = re.compile(r"(<!-- Drawn by .*? -->\n).*?(<!-- End of the headlines -->)", re.S)
_UNMEASURED = "not measured"


class Fields:
    """What a template can ask of the data. Those about a single row use its lines from a CPU."""

    def __init__(self, lines: Iterable[Line]) -> None:
        self._rows = results.newest(lines)
        self._lines = [line for seeds in self._rows for line in seeds]

    def table(self, group: str) -> str:
        rows = [seeds for seeds in self._rows if seeds[0].row.startswith(f"{group}/")]
        return tables.table(rows) if rows else f"The `{group}` rows have not been measured."

    def mean(self, row: str, label: str) -> str:
        figures = [x.figures[label] for x in self._seeds(row) if label in x.figures]
        if not figures:
            return _UNMEASURED
        values = [figure.value for figure in figures]
        mean = None if None in values else float(statistics.fmean(values))
        return tables.value(Figure(mean, percent=figures[0].percent))

    def steps(self, row: str) -> str:
        return tables.steps(self._seeds(row))

    def time(self, row: str) -> str:
        return tables.cpu_time(self._seeds(row))

    def tally(self) -> str:
        barred = [x for x in self._rows if any(f.has_bar for y in x for f in y.figures.values())]
        short = sum(any(line.missed for line in seeds) for seeds in barred)
        return f"Of the {len(barred)} rows with a bar, {short} fall short on at least one seed."

    def accelerators(self) -> str:
        kinds = sorted({tables.escaped(x.device) for x in self._lines if x.device != CPU})
        if kinds:
            return f"Rows are from a CPU, unless they name an accelerator ({', '.join(kinds)})."
        return "Nothing here was measured on a GPU."

    def machines(self) -> str:
        machines = sorted({tables.escaped(x.machine) for x in self._lines if x.machine})
        return "; ".join(machines) or "not recorded"

    def _seeds(self, row: str) -> list[Line]:
        return [line for line in self._lines if (line.row, line.device) == (row, CPU)]


def filled(template: str, lines: Iterable[Line]) -> str:
    fields = Fields(lines)

    def field(match: re.Match[str]) -> str:
        method, *arguments = shlex.split(match[1])
        return getattr(fields, method)(*arguments)

    text = re.sub(r"\{([^{}]+)\}", field, (TEMPLATES / template).read_text("utf-8"))
    return re.sub(r" +\n", "\n", text)


def pages(root: Path, lines: list[Line]) -> dict[Path, str]:
    """The text that the page of results and the README should have."""
    readme, headlines = root / "README.md", filled("headlines.md", lines)
    text, count = _HEADLINES.subn(lambda m: m[1] + headlines + m[2], readme.read_text("utf-8"))
    if count != 1:
        raise ValueError(f"{readme} needs one pair of comments around its headlines.")
    return {root / "docs/reference/results.md": filled("results.md", lines), readme: text}
