"""Writes reference/configuration.md from the config classes: python -m docs.configuration"""

import ast
import inspect
import itertools
import re
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from mava_ext._settings import Settings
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

Algorithms and [presets](presets.md) replace some defaults; `train --print-config` shows what a run
gets. Counts may be written `1e5` or `100_000`, and a list of one as its item. A value out
of range is refused with the range, and sizes have [limits](runs.md#limits).
"""
_LARGE = 1_000
"""A bound this high is a limit on size, which the page on runs lists."""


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
            values = _values(field.rebuild_annotation())
            others = ", ".join(dict.fromkeys(x for x in values if x != f"`{default}`"))
            cells = f"`{prefix}{name}`", f"`{default}`" + f" ({others})" * bool(others), texts[name]
            rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n")
    summary = "" if model is Config else f"{' '.join((model.__doc__ or '').split())}\n\n"
    head = "| Setting | Default (other values) | Meaning |\n|---|---|---|\n"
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


def _values(annotation: Any) -> Iterator[str]:
    """The values that a default does not suggest: named choices, and a narrow range."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        yield from (f"`{toml_value(choice)}`" for choice in arguments)
    elif origin in (Union, types.UnionType):
        for member in arguments:
            yield from _values(member)
    elif origin is Annotated:
        rules = [rule for each in arguments[1:] for rule in getattr(each, "metadata", [each])]
        low = max((rule.ge for rule in rules if hasattr(rule, "ge")), default=0)
        high = min((rule.le for rule in rules if hasattr(rule, "le")), default=_LARGE)
        if high < _LARGE:
            yield f"{low} to {high}" if high > low else f"up to {high}"
        elif low > 1:
            yield f"from {low}"
        yield from _values(arguments[0])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
