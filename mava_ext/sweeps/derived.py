"""Values that depend on other settings. A formula is parsed and walked, never run as Python."""

import ast
import fnmatch
import graphlib
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mava_ext.config.files import parse_value
from mava_ext.errors import UsageError, suggest

MAX_FORMULA_CHARACTERS = 1_000

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    # In floats, where a huge power overflows instead of filling memory.
    ast.Pow: math.pow,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "abs": abs,
    "round": lambda x: round(x),
    "sqrt": math.sqrt,
    "log": math.log,
}


class Formula:
    """Arithmetic on settings, such as `max(100, steps // 10)`."""

    def __init__(self, label: str, text: str) -> None:
        self._label, self._text, self.needs = label, text, set[str]()
        if len(text) > MAX_FORMULA_CHARACTERS:
            raise UsageError(f"{label} has over {MAX_FORMULA_CHARACTERS:,} characters, the limit.")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._compute = self._translate(ast.parse(text.strip(), mode="eval").body)
        except UsageError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._refusal(text) from None

    def __call__(self, settings: Mapping[str, Any]) -> Any:
        try:
            return self._compute(settings)
        except (ArithmeticError, ValueError, TypeError, RecursionError) as error:
            raise UsageError(f"{self._label} cannot compute {self._text!r}: {error}.") from None

    def _translate(self, node: ast.expr) -> Callable[[Mapping[str, Any]], Any]:
        match node:
            case ast.Constant(int() | float() as number):
                return lambda _: number
            case ast.Name() | ast.Attribute() if _is_dotted(name := ast.unparse(node)):
                self.needs.add(name)
                return operator.itemgetter(name)
            case ast.List(items):
                return self._applied(lambda *values: list(values), items)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return self._applied(_OPERATORS[type(sign)], [left, right])
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return self._applied(_OPERATORS[type(sign)], [operand])
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                return self._applied(_FUNCTIONS[name], arguments)
        raise self._refusal(ast.unparse(node))

    def _applied(self, function: Callable[..., Any], nodes: list[ast.expr]) -> Callable[..., Any]:
        parts = [self._translate(node) for node in nodes]
        return lambda settings: function(*(_number(part(settings)) for part in parts))

    def _refusal(self, part: str) -> UsageError:
        return UsageError(
            f"{self._label} cannot hold {part!r}. A formula has settings, numbers, lists, "
            f"+ - * / // % ** and {', '.join(_FUNCTIONS)}."
        )


def _is_dotted(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _number(value: Any) -> Any:
    if not isinstance(value, int | float):
        raise TypeError(f"{value!r} is not a number")
    return value


class Table:
    """`{by = "env", values = {"Hopper*" = 30, "*" = 1}}`: the first key that fits decides."""

    def __init__(self, label: str, entry: Mapping[str, Any]) -> None:
        by, values = entry["by"], entry.get("values")
        if len(entry) != 2 or not isinstance(by, str) or not isinstance(values, Mapping):
            raise UsageError(f'{label} should be {{ by = "SETTING", values = {{ KEY = VALUE }} }}.')
        self._label, self._by, self._values, self.needs = label, by, values, {by}

    def __call__(self, settings: Mapping[str, Any]) -> Any:
        chosen = settings[self._by]
        chosen = list(chosen) if isinstance(chosen, tuple) else chosen
        for key, value in self._values.items():
            if key == "*" or (
                fnmatch.fnmatchcase(chosen, key)
                if isinstance(chosen, str)
                else parse_value(key) == chosen
            ):
                return value
        raise UsageError(
            f"{self._label} has no value for {self._by} = {chosen!r}. Add that key, or '*'."
        )


Rule = Formula | Table


def read_rules(section: Mapping[str, Any]) -> dict[str, Rule]:
    """Parses `sweep.derived`, and orders the rules so that each follows those that it needs.

    A rule that names its own setting reads the value that it replaces.
    """
    rules = dict(_rules(section, ""))
    needs = {name: sorted(rule.needs & set(rules) - {name}) for name, rule in rules.items()}
    try:
        return {name: rules[name] for name in graphlib.TopologicalSorter(needs).static_order()}
    except graphlib.CycleError as error:
        circle = " needs ".join(reversed(error.args[1]))
        raise UsageError(f"sweep.derived goes in a circle: {circle}.") from None


def derive(name: str, rule: Rule, settings: Mapping[str, Any]) -> Any:
    """Applies a rule to `settings`, which holds every value by dotted name."""
    for needed in sorted(rule.needs - set(settings)):
        raise UsageError(
            f"sweep.derived.{name} needs {needed!r}, which is not a setting. "
            f"{suggest(needed, settings)}"
        )
    return rule(settings)


def _rules(section: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Rule]]:
    for key, entry in section.items():
        name, label = f"{prefix}{key}", f"sweep.derived.{prefix}{key}"
        if isinstance(entry, str):
            yield name, Formula(label, entry)
        elif not isinstance(entry, Mapping):
            raise UsageError(
                f"{label} should be a formula in quotes, or a table with `by` and `values`; "
                f"it is {entry!r}."
            )
        elif "by" in entry:
            yield name, Table(label, entry)
        else:
            yield from _rules(entry, f"{name}.")
