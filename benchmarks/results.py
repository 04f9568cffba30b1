"""The data file of every benchmark: a JSON line for each row and seed."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

RESULTS = Path(__file__).with_suffix(".jsonl")
CPU = "CPU"


@dataclasses.dataclass(frozen=True)
class Figure:
    """A measured value, and its bar if it has one.

    Attributes:
        value: None if a run never got there, which misses any bar.
        percent: Whether it is a share, to be shown as a percentage.
    """

    value: float | bool | str | None
    at_least: float | None = None
    at_most: float | None = None
    percent: bool = False

    def __post_init__(self) -> None:
        for name in ("value", "at_least", "at_most"):
            number = getattr(self, name)
            number = number.item() if hasattr(number, "item") else number  # NumPy's and JAX's
            short = float(f"{number:.6g}") if isinstance(number, float) else number
            object.__setattr__(self, name, short)

    @property
    def has_bar(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    @property
    def missed(self) -> bool:
        if not isinstance(self.value, int | float):
            return self.has_bar
        low = -math.inf if self.at_least is None else self.at_least
        high = math.inf if self.at_most is None else self.at_most
        return self.has_bar and not low <= self.value <= high


@dataclasses.dataclass(frozen=True)
class Line:
    """One seed of one row. What was not recorded is None.

    Attributes:
        row: `GROUP/NAME`. The rows of a group share a table.
        device: `CPU`, or the kind of accelerator.
        machine: The processor, and the versions of Python and JAX.
        figures: By label. Those labelled `PART: NAME` get a line of the table for each part.
    """

    row: str
    seed: int
    commit: str
    device: str
    cores: int | None
    machine: str | None
    steps: int | None
    cpu_seconds: float | None
    figures: Mapping[str, Figure]

    @property
    def missed(self) -> bool:
        return any(figure.missed for figure in self.figures.values())


def read(path: Path) -> list[Line]:
    """The lines, oldest first."""
    texts = path.read_text("utf-8").splitlines() if path.exists() else []
    return [_decoded(text) for text in texts if text.strip()]


def record(path: Path, line: Line) -> None:
    """Appends a line, and drops any older one of its row, device and seed.

    Several processes may record in one file at once.
    """
    path, key = path.resolve(), (line.row, line.device, line.seed)
    with FileLock(f"{path}.lock"):
        kept = [old for old in read(path) if (old.row, old.device, old.seed) != key]
        draft = path.with_name(f"{path.name}.new")
        draft.write_text("".join(f"{_encoded(each)}\n" for each in [*kept, line]), "utf-8")
        draft.replace(path)


def newest(lines: Iterable[Line]) -> list[list[Line]]:
    """For each row and device, the seeds of the commit at which it was last measured."""
    rows: dict[tuple[str, str], list[Line]] = {}
    for line in lines:
        rows.setdefault((line.row, line.device), []).append(line)
    by_seed = ({x.seed: x for x in own if x.commit == own[-1].commit} for own in rows.values())
    return [[own[seed] for seed in sorted(own)] for own in by_seed]


def _encoded(line: Line) -> str:
    figures = {label: _fields(figure) for label, figure in line.figures.items()}
    return json.dumps(_fields(line) | {"figures": figures})


def _fields(instance: Figure | Line) -> dict[str, Any]:
    """Those that differ from their defaults."""
    values = ((field, getattr(instance, field.name)) for field in dataclasses.fields(instance))
    return {field.name: value for field, value in values if value is not field.default}


def _decoded(text: str) -> Line:
    fields = json.loads(text)
    figures = {label: Figure(**figure) for label, figure in fields["figures"].items()}
    return Line(**fields | {"figures": figures})
