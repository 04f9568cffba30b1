"""Writes reference/configuration.md from the config classes: python -m docs.configuration"""

import ast
import inspect
import itertools
import re
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from mava_ext._settings import MAX_WHOLE, Settings
from mava_ext.config.files import toml_value
from mava_ext.config.settings import AgentConfig, Config
from mava_ext.runs import discovered
from mava_ext.sweeps.config import SweepConfig

PAGE = Path(__file__).parent / "reference" / "configuration.md"

_OPENING = """\
# Configuration reference

Every setting, with its default. `python -m docs.configuration` writes this page from the code.

| Where | Example |
|---|---|
| A TOML file | `skills.count = 4`, or `count = 4` under `[skills]` |
| The command line | `--set skills.count=4` |
| Python | `mava_ext.train(env, skills={"count": 4})` |

[Presets](presets.md) replace many defaults, by environment and algorithm. `train --print-config`
shows the values that a run gets. Counts may be written `1e5` or `100_000`, and a list of one may
be written as its item.
"""
_NAMES = {bool: "true or false", int: "whole number", float: "number", str: "text"}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def page() -> str:
    per_group = list(AgentConfig.model_fields)
    whole_run = [name for name in Config.model_fields if name not in per_group]
    parts = [
        _OPENING,
        *_section("## The whole run", Config, "", whole_run),
        *_section("## Each group", AgentConfig, "", per_group),
        *_section("## [Sweeps](sweeps.md)", SweepConfig, "sweep.", list(SweepConfig.model_fields)),
    ]
    return re.sub(r"(?<=\]\()[\w-]+\.md", _path_to_page, "\n".join(parts))


def _path_to_page(name: re.Match[str]) -> str:
    """Docstrings link to a page by its name alone."""
    (found,) = PAGE.parents[1].glob(f"*/{name[0]}")
    return name[0] if found.parent == PAGE.parent else f"../{found.parent.name}/{name[0]}"


def _section(title: str, model: type[Settings], prefix: str, names: Sequence[str]) -> Iterator[str]:
    texts, rows, inner = _docstrings(model), [], {}
    for name in names:
        field = model.model_fields[name]
        if f"{prefix}{name}" in discovered.NAMES:
            continue
        if isinstance(field.default, Settings):
            inner[f"{prefix}{name}"] = type(field.default)
        elif name not in texts:
            raise ValueError(f"{model.__name__}.{name} needs a docstring under it.")
        else:
            default = toml_value(field.get_default(call_default_factory=True)).replace("{  }", "{}")
            kind = _kind(field.annotation, field.metadata)
            cells = f"`{prefix}{name}`", f"`{default}`", kind, texts[name]
            rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n")
    summary = "" if model is Config else f"{' '.join((model.__doc__ or '').split())}\n\n"
    head = "| Setting | Default | Values | Meaning |\n|---|---|---|---|\n"
    yield f"{title}\n\n{summary.lstrip()}{head}{''.join(rows)}"
    for name, own in inner.items():
        yield from _section(f"### `{name}`", own, f"{name}.", list(own.model_fields))


def _docstrings(model: type[Settings]) -> dict[str, str]:
    """The string under each field, which Python itself throws away."""
    texts = {}
    for owner in reversed(model.__mro__[: model.__mro__.index(Settings)]):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        for pair in itertools.pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    texts[name] = " ".join(text.split())
    return texts


def _kind(annotation: Any, rules: Sequence[Any] = ()) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kind(arguments[0], [*arguments[1:], *rules])
    if origin in (Union, types.UnionType):
        return " or ".join(dict.fromkeys(_kind(member, rules) for member in arguments))
    if origin is Literal:
        return ", ".join(f"`{toml_value(choice)}`" for choice in arguments)
    if origin is tuple:
        return f"list of ({_kind(arguments[0])})"
    if origin is dict or (inspect.isclass(annotation) and issubclass(annotation, Settings)):
        return "table"
    flat = [x for rule in rules for x in (rule.metadata if isinstance(rule, FieldInfo) else [rule])]
    # A later bound of one kind replaces an earlier one.
    bounds = {
        sign: getattr(rule, key)
        for key, sign in _BOUNDS.items()
        for rule in flat
        if getattr(rule, key, MAX_WHOLE) != MAX_WHOLE
    }
    limits = " and ".join(f"{sign} {value:,}" for sign, value in bounds.items())
    return f"{_NAMES[annotation]} {limits}".strip()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
