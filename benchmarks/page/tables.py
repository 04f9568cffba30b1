"""Lines of results as Markdown tables."""

import re
import statistics
from collections.abc import Iterable, Sequence

from benchmarks.results import CPU, Figure, Line

Seeds = Sequence[Line]
"""The lines of one row, from one commit and device."""

BLANK = "-"
_ABOUT = ("Bar", "Seeds", "Steps", "CPU time", "Commit")


def table(rows: Sequence[Seeds]) -> str:
    """A line for each row, or for each of its parts. Values that miss their bar are bold."""
    rows = sorted(rows, key=lambda seeds: _natural_order(seeds[0].row))
    columns = _unique(_split(label)[1] for label in _labels(x for seeds in rows for x in seeds))
    lines = [["Row", *(escaped(name[0].upper() + name[1:]) for name in columns), *_ABOUT]]
    lines.append(["---"] * len(lines[0]))
    for seeds in rows:
        name, about = f"`{seeds[0].row.partition('/')[2]}`", _about(seeds)
        for part in _unique(_split(label)[0] for label in _labels(seeds)):
            labels = [f"{part}: {column}" if part else column for column in columns]
            by_label = [[line.figures.get(label) for line in seeds] for label in labels]
            title = f"{name} {escaped(part)}".strip()
            lines.append([title, *map(_cell, by_label), _bar(by_label), *about])
            about = [""] * len(about)
    shown = [i for i, name in enumerate(lines[0]) if name != "Bar" or any(x[i] for x in lines[2:])]
    return "\n".join(f"| {' | '.join(line[i] for i in shown)} |" for line in lines)


def value(figure: Figure) -> str:
    if figure.value is None:
        return "not reached"
    if isinstance(figure.value, bool):
        return "yes" if figure.value else "no"
    if isinstance(figure.value, str):
        return escaped(figure.value)
    return number(figure.value, figure.percent)


def number(x: float, percent: bool = False) -> str:
    if percent:
        return f"{x:.0%}"
    return f"{x:,.0f}" if abs(x) >= 100 else f"{round(x, 3) + 0:.3g}"


def steps(seeds: Seeds) -> str:
    count = _mean(line.steps for line in seeds)
    if count is None:
        return BLANK
    return f"{count / 1e6:.3g}M" if count >= 1e6 else f"{count:,.0f}"


def cpu_time(seeds: Seeds) -> str:
    seconds = _mean(line.cpu_seconds for line in seeds)
    if seconds is None:
        return BLANK
    return f"{seconds / 60:.1f} min" if seconds >= 100 else f"{seconds:.0f} s"


def escaped(text: str) -> str:
    """Text that Markdown shows as it is, on one line. An underscore inside a word is safe."""
    return re.sub(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _cell(figures: Sequence[Figure | None]) -> str:
    """Each seed's value, and then the bar."""
    found = [figure for figure in figures if figure]
    if not found:
        return ""
    values = (BLANK if not x else f"**{value(x)}**" if x.missed else value(x) for x in figures)
    barred = [x for x in found if x.has_bar and not isinstance(x.value, bool)]
    if not barred:
        return _each(values)
    sign = "≤" if barred[0].at_least is None else "≥"
    bars = (number(x.at_most if x.at_least is None else x.at_least, x.percent) for x in barred)
    return f"{_each(values)} ({sign} {_each(bars)})"


def _bar(by_label: Sequence[Sequence[Figure | None]]) -> str:
    by_seed = [[x for x in own if x and x.has_bar] for own in zip(*by_label, strict=True)]
    if not any(by_seed):
        return ""
    short = sum(any(figure.missed for figure in own) for own in by_seed)
    return f"**short on {short} of {len(by_seed)}**" if short else "met"


def _about(seeds: Seeds) -> list[str]:
    first = seeds[0]
    places = _unique(filter(None, map(_place, seeds)))
    commit = ", ".join([escaped(first.commit), *places])
    return [", ".join(str(line.seed) for line in seeds), steps(seeds), cpu_time(seeds), commit]


def _place(line: Line) -> str:
    if line.device != CPU:
        return escaped(line.device)
    return f"{line.cores} core{'s' * (line.cores > 1)}" if line.cores else ""


def _labels(lines: Iterable[Line]) -> list[str]:
    """In the order of the line that has the most."""
    fullest_first = sorted(lines, key=lambda line: -len(line.figures))
    return _unique(label for line in fullest_first for label in line.figures)


def _split(label: str) -> tuple[str, str]:
    part, _, column = label.rpartition(": ")
    return part, column


def _each(texts: Iterable[str]) -> str:
    """One for each seed, or just one if they agree."""
    texts = list(texts)
    return texts[0] if len(set(texts)) == 1 else "; ".join(texts)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [x for x in values if x is not None]
    return statistics.fmean(known) if known else None


def _unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)
