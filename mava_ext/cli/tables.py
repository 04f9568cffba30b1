"""Results as tables."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.table import Table


def table(*columns: str, caption: str | None = None) -> Table:
    result = Table(box=box.SIMPLE_HEAD, caption=caption, caption_justify="left", pad_edge=False)
    for column in columns:
        result.add_column(column, overflow="fold")
    return result


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if abs(value) >= 0.1 or value == 0 else f"{value:.2g}"


def scores_table(scores: Mapping[str, Any]) -> Table:
    skills = scores.get("skills", {})
    columns = ("skill accuracy", "return by skill") if skills else ()
    result = table("agent", "return", *columns, caption=f"{scores['episodes']} greedy episodes")
    for key, value in scores["agents"].items():
        own = skills.get(key, {})
        cells = number(own.get("accuracy")), " ".join(map(number, own.get("returns", ()))) or "-"
        result.add_row(key, number(value), *cells[: len(columns)])
    if len(scores["agents"]) > 1:
        result.add_row("mean", number(scores["return"]), style="bold")
    return result
