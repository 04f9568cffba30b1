"""Keeps users' text as text, in a terminal, a shell command or a spreadsheet."""

import csv
import io
import re
import shlex
from collections.abc import Mapping, Sequence

# Control characters other than newline and tab, and those that reorder a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_BREAKS = re.compile("[\t\n\u2028\u2029]")


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that a terminal does not obey them."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str) -> str:
    """As `printable`, with line breaks and tabs spelled out too, for a name, a cell or a line."""
    return _BREAKS.sub(lambda match: ascii(match[0])[1:-1], printable(text))


def command(*words: object) -> str:
    """A `mava-ext` command that can be pasted into a shell."""
    return shlex.join(["mava-ext", *map(str, words)])


def cell(value: object) -> object:
    """A CSV cell. Text that a spreadsheet would take for a formula gets a quote in front."""
    if not isinstance(value, str):
        return value
    return printable(f"'{value}" if re.match(r"\t|\s*[=+\-@]", value) else value)


def csv_text(rows: Sequence[Mapping[str, object]]) -> str:
    """A table with a column for every key that any row has."""
    text, columns = io.StringIO(), list({name: None for row in rows for name in row})
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    for row in [dict(zip(columns, columns, strict=True)), *rows]:
        writer.writerow({name: cell(value) for name, value in row.items()})
    return text.getvalue()
