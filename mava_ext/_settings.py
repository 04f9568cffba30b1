"""The base of every config class, and the types of its fields.

A size has a limit far above what any run needs, so that a typo is refused before anything is built.
"""

import functools
from collections.abc import Iterator
from typing import Annotated, Any, get_args

import pydantic
from pydantic.fields import FieldInfo

MAX_WHOLE = 2**31 - 1
"""Compiled programs count in 32 bits."""
_SMALLEST_LIMIT = 1_000
"""An upper bound below this is part of a setting's meaning, like 1 for a probability."""


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _whole(value: Any) -> Any:
    """Accepts counts written as `1e5`, quoted or not."""
    if isinstance(value, str) and "e" in value.lower():
        try:
            return float(value)
        except ValueError:
            return value
    return _not_a_flag(value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


_WHOLE = pydantic.BeforeValidator(_whole)
_NUMBER = pydantic.BeforeValidator(_not_a_flag)
ONE_OR_MORE = pydantic.BeforeValidator(_listed)
LAYERS = pydantic.Field(max_length=100)

Whole = Annotated[int, pydantic.Field(ge=0, le=MAX_WHOLE), _WHOLE]
Count = Annotated[int, pydantic.Field(ge=1, le=MAX_WHOLE), _WHOLE]
Several = Annotated[int, pydantic.Field(ge=2, le=MAX_WHOLE), _WHOLE]
# For numbers that stay on the host, or only cap something smaller.
LargeWhole = Annotated[int, pydantic.Field(ge=0), _WHOLE]
LargeCount = Annotated[int, pydantic.Field(ge=1), _WHOLE]
Number = Annotated[float, _NUMBER]
NonNegative = Annotated[float, pydantic.Field(ge=0), _NUMBER]
Positive = Annotated[float, pydantic.Field(gt=0), _NUMBER]
Fraction = Annotated[float, pydantic.Field(ge=0, le=1), _NUMBER]
Sizes = Annotated[tuple[Annotated[Count, pydantic.Field(le=100_000)], ...], LAYERS, ONE_OR_MORE]


class Settings(pydantic.BaseModel):
    """Frozen and validated. The string under a field is its entry in the config reference."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def fields(model: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """The fields of `model` and of its sections, by dotted name."""
    for name, field in model.model_fields.items():
        if isinstance(field.default, Settings):
            yield from fields(type(field.default), f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", field


@functools.cache
def size_limits(model: type[Settings]) -> dict[str, int]:
    """The highest value of each size that has a limit of its own, by dotted name."""

    def bounds(hint: Any) -> Iterator[int]:
        for part in (*get_args(hint), *getattr(hint, "metadata", ())):
            yield from [part.le] if hasattr(part, "le") else bounds(part)

    highest = {name: min(bounds(x.rebuild_annotation()), default=0) for name, x in fields(model)}
    return {name: bound for name, bound in highest.items() if _SMALLEST_LIMIT <= bound < MAX_WHOLE}
