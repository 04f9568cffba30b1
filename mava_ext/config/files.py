"""Settings as text: TOML files, and values typed on a command line."""

import ast
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli
import tomli_w

from mava_ext.config import tagged
from mava_ext.config.tagged import MAX_DEPTH, MAX_FILE_CHARACTERS
from mava_ext.errors import UsageError

_QUOTED = r""""(?:\\.|[^"\\])*"|'[^']*'"""
_PUNCTUATION = re.compile(rf"(?<!\w)(?:{_QUOTED})|[\[\]{{}}(),]")
_ENTRY = re.compile(rf"""({_QUOTED}|[^"'=:]+)\s*[=:](.+)""", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(?:\d{1,100}|inf|nan)")


def parse_value(text: str) -> Any:
    """Reads a value typed on a command line.

    `[a, b]` is a list and `{key = a}` a table, whose items follow this same rule. Anything else is
    `true`, `false` or a Python literal if it reads as one, and otherwise text. As in TOML, single
    quotes keep backslashes.
    """
    text = text.strip()
    ends = text[:1] + text[1:][-1:]
    items = _split(text[1:-1]) if ends in ("[]", "{}") else None
    if items is not None and ends == "[]":
        return [parse_value(item) for item in items]
    if items is not None and all(entries := [_ENTRY.fullmatch(item) for item in items]):
        return {_scalar(entry[1].strip()): parse_value(entry[2]) for entry in entries if entry}
    return _scalar(text)


def _scalar(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if _NUMBER.fullmatch(text):  # Python has no literal for 007 or inf.
        return int(text) if text[-1].isdecimal() else float(text)
    if re.fullmatch("'[^']*'", text):
        return text[1:-1]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError):
        return text


def _split(text: str) -> list[str] | None:
    """Splits at the commas outside quotes and brackets. None if the brackets do not pair up."""
    items, start, depth = [], 0, 0
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in "[{(") - (mark[0] in "]})")
        if depth < 0:
            return None
        if depth >= MAX_DEPTH:
            raise UsageError(f"A value is nested more than {MAX_DEPTH} deep, which is the limit.")
        if mark[0] == "," and depth == 0:
            items.append(text[start : mark.start()])
            start = mark.end()
    return None if depth else [item.strip() for item in [*items, text[start:]] if item.strip()]


def parse_assignments(assignments: list[str] | None, flag: str) -> dict[str, Any]:
    """The values of a repeated `--flag key=value`."""
    values = {}
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"{flag} takes key=value, not {assignment!r}.")
        if key.count(".") >= MAX_DEPTH:
            raise UsageError(f"A name given to {flag} has over {MAX_DEPTH} parts, the limit.")
        values[key.strip()] = parse_value(text)
    return values


def read_toml(path: str | os.PathLike) -> dict[str, Any]:
    """Reads a TOML file in UTF-8, with or without a byte-order mark, and with any line ending."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if len(text) > MAX_FILE_CHARACTERS:
        raise UsageError(f"{path} has over {MAX_FILE_CHARACTERS:,} characters, which is the limit.")
    try:
        return tagged.decode(tomli.loads(text))
    except tomli.TOMLDecodeError as error:
        line = text.rstrip().split("\n")[: error.lineno][-1]
        raise UsageError(
            f"{path} is not valid TOML: {error}.\n    {line[:200]}\n{_advice(line)}".rstrip()
        ) from error
    except RecursionError:
        raise UsageError(f"{path} is nested more than {MAX_DEPTH} deep, the limit.") from None
    except ValueError as error:
        raise UsageError(f"{path} holds a value that cannot be read: {error}") from error


def _advice(line: str) -> str:
    if "\0" in line:  # UTF-16 or UTF-32, without a byte-order mark.
        return "It is not UTF-8 text. Save it as UTF-8."
    if line.startswith("```"):
        return "Remove the code fence."
    if odd := sorted(set(line) & set("\u201c\u201d\u2018\u2019\u00a0\u200b\u2212\u2013")):
        return f"Retype its typographic characters: {', '.join(map(ascii, odd))}."
    if "\\" in line:
        return "Put a path with backslashes in 'single quotes'."
    if line.lstrip().startswith("["):
        return ""
    return 'Set each name once, as in: algo = "sac", steps = 100_000, x = 0.5, y = true, z = [1, 2]'


def to_toml(settings: Mapping[str, Any]) -> str:
    """Writes settings so that `read_toml` gives them back."""
    text = tomli_w.dumps(tagged.encode(settings))
    if len(text) > MAX_FILE_CHARACTERS:
        raise UsageError(
            f"The settings take {len(text):,} characters as TOML, and the limit is "
            f"{MAX_FILE_CHARACTERS:,}. Load large env_args inside a factory function instead."
        )
    return text


def toml_lines(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each setting's dotted name, and a line of TOML that sets it."""

    def visit(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        if isinstance(value, Mapping) and "env_args" not in path[:-1]:
            for key, item in value.items():
                yield from visit(item, (*path, key))
        else:
            keys = (x if re.fullmatch(r"[\w-]+", x, re.ASCII) else toml_value(x) for x in path)
            yield ".".join(path), f"{'.'.join(keys)} = {toml_value(value)}"

    return visit(tagged.encode(settings), ())


def toml_value(value: Any) -> str:
    """A value on one line, for people to read. Tuples and arrays are shown as lists."""
    # Within nested lists every table is written inline, and only lists break lines.
    text = tomli_w.dumps({"x": [[tagged.encode(value)]]})
    text = re.sub(r",\n *(?=\])|(?<=\[)\n *", "", text)
    return re.sub(r"\n *", " ", text).removeprefix("x = [[").removesuffix("]] ")
