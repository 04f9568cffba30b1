"""Runs that failed in a sweep. Leaving them out would favour a setting that often diverges."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from mava_ext.runs.metrics import read_metrics
from mava_ext.runs.storage import write_text

OF_THE_TASK = re.compile(r"(evaluation\.)?env(_args\..*)?|variant|dataset|episode_limit")
"""The settings that change what a return means. Runs that differ in them are never compared."""

_FILE = "failure.json"


def mark_failed(run: Path) -> None:
    write_text(run / _FILE, json.dumps({"step": _last_step(run)}) + "\n")


def clear_failure(run: Path) -> None:
    (run / _FILE).unlink(missing_ok=True)


def has_failed(run: Path) -> bool:
    """Whether it was marked as failed, and has not been resumed past that step since."""
    try:
        failed_at = json.loads((run / _FILE).read_bytes())["step"]
        return bool(_last_step(run) <= failed_at)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def worst_scores(lines: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """What a failed run counts as: its task's evaluation, and training, with the lowest return."""
    lines = list(lines)
    worst: dict[str, float] = {}
    for phase in ("eval_", "train_"):
        scored = [line for line in lines if f"{phase}return" in line]
        lowest = min(scored, key=lambda line: line[f"{phase}return"], default={})
        worst |= {name: value for name, value in lowest.items() if name.startswith(phase)}
    return worst


def _last_step(run: Path) -> float:
    return max((line["step"] for line in read_metrics(run)), default=0)
