"""The base of every config class."""

from typing import Annotated, Any

import pydantic


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _whole(value: Any) -> Any:
    """People write counts as `1e5`, in quotes or not."""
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

Whole = Annotated[int, pydantic.Field(ge=0), _WHOLE]
Count = Annotated[int, pydantic.Field(ge=1), _WHOLE]
Several = Annotated[int, pydantic.Field(ge=2), _WHOLE]
Number = Annotated[float, _NUMBER]
NonNegative = Annotated[float, pydantic.Field(ge=0), _NUMBER]
Positive = Annotated[float, pydantic.Field(gt=0), _NUMBER]
Fraction = Annotated[float, pydantic.Field(ge=0, le=1), _NUMBER]
Sizes = Annotated[tuple[Count, ...], ONE_OR_MORE]


class Settings(pydantic.BaseModel):
    """Frozen and validated. The string under a field is its entry in the config reference."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
