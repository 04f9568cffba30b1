"""Writes reference/python.md from the docstrings: python -m docs.reference"""

import ast
import functools
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mava_ext
from mava_ext import learners, reports
from mava_ext._settings import Settings
from mava_ext.envs.jax_env import JaxEnv, JaxStep
from mava_ext.launch.own_loop import CentralTrainer
from mava_ext.play.actor import TeamActor
from mava_ext.training.callbacks import Event
from mava_ext.training.executor import Executor

PAGE = Path(__file__).parent / "reference" / "python.md"

_OPENING = """\
# Python reference

`python -m docs.reference` writes this page from the docstrings. [Configuration](configuration.md)
lists the settings, and [specs and adders](adders.md) have a page of their own.
An argument that is not explained is as for `train`, `load` or `Team.act`.

In shapes, B is the batch, T time, N agents, C the size of a continuous action, H discrete heads,
M the options of the widest head, Z the size of a skill and F that of its features.
"""
# Members that only the library itself uses.
_INTERNAL = {
    "TeamSpec": {
        *("mask_source", "masked", "masks_show_turn", "joins_late", "isolated"),
        *("unsupported", "largest", "read_like"),
    },
    "Needs": {"online", "on_policy"},
    "SkillSpace": {"spread", "project"},
}


def page() -> str:
    def exported(module: Any) -> list[Any]:
        return [getattr(module, name) for name in sorted(module.__all__)]

    sections = {
        "`mava_ext`": exported(mava_ext),
        "Actors and events": [TeamActor, Event],
        "Your own loop": [CentralTrainer, Executor],
        "`mava_ext.reports`": exported(reports),
        "`mava_ext.envs.jax_env`": [JaxEnv, JaxStep],
        "`mava_ext.learners`": exported(learners),
    }
    parts = [_OPENING]
    for title, things in sections.items():
        parts.append(f"## {title}\n")
        for thing in things:
            if inspect.isfunction(thing) or inspect.isclass(thing):
                parts.extend(_entry(thing))
    return "\n".join(parts)


def _entry(thing: Any) -> Iterator[str]:
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(thing))).body
    yield f"### `{thing.__name__}`\n"
    if isinstance(node, ast.FunctionDef):
        yield f"**`{_call(node)}`**\n"
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    yield from _docstring(node)
    if isinstance(node, ast.ClassDef) and not issubclass(thing, Settings):
        yield from _members(thing, node)


def _members(owner: type, node: ast.ClassDef) -> Iterator[str]:
    source = textwrap.dedent(inspect.getsource(owner)).splitlines()
    internal = _INTERNAL.get(node.name, set())
    methods = [
        method
        for method in node.body
        if isinstance(method, ast.FunctionDef) and ast.get_docstring(method)
        if not method.name.startswith("_") and method.name not in internal
    ]
    if owner.__base__.__name__ in ("Learner", "SkillReward") and not inspect.isabstract(owner):
        if methods:
            yield f"A subclass may override {', '.join(f'`{_call(x)}`' for x in methods)}.\n"
        return
    fields = [(name, text) for name, text in _fields(node, source) if name not in internal]
    plain = ", ".join(f"`{name}`" for name, text in fields if not text)
    explained = [f"`{name}`: {text}" for name, text in fields if text]
    if fields:
        yield "".join(f"- {line}\n" for line in [plain, *explained] if line)
    for method in methods:
        attribute = isinstance(vars(owner)[method.name], property | functools.cached_property)
        yield f"**`{node.name}.{method.name if attribute else _call(method)}`**\n"
        yield from _docstring(method)


def _fields(node: ast.ClassDef, source: list[str]) -> Iterator[tuple[str, str]]:
    """Each field's name, with the string under it or the comment beside it."""
    for pair in itertools.pairwise([*node.body, None]):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                yield name, " ".join(text.split())
            case ast.AnnAssign(ast.Name(name)) as field, _:
                yield name, source[field.lineno - 1].partition("  # ")[2]


def _call(node: ast.FunctionDef) -> str:
    """The signature, without `self` and annotations."""
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"{node.name}({re.sub(r'^(self|cls)(, )?', '', ast.unparse(node.args))})"


def _docstring(node: ast.FunctionDef | ast.ClassDef) -> Iterator[str]:
    opening, *sections = re.split(r"^(\w+):\n", ast.get_docstring(node) or "", flags=re.M)
    if opening:
        yield opening.strip() + "\n"
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        text = textwrap.dedent(indented).strip()
        if title == "Example":
            yield f"```python\n{text}\n```\n"
        elif title in ("Args", "Attributes"):
            # An argument that only refers to another function's is already in the signature.
            text = re.sub(r"^[^:\n]*: As for `[\w.]+`\.\n", "", text + "\n", flags=re.M)
            yield re.sub(r"^(\S[^:\n]*):", r"- `\1`:", text, flags=re.M)
        else:
            yield f"{title}: {text}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
