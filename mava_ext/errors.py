"""The failures that the library reports in its own words."""

import difflib
from collections.abc import Iterable

from mava_ext._text import one_line


class UsageError(ValueError):
    """A mistake in a name, a setting, a file or an environment, which the caller can mend."""


class TrainingError(RuntimeError):
    """A run that cannot go on: a NaN, a stall, a lost process or a failed save."""


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known names, or all of them if few and none is near."""
    names = [str(candidate) for candidate in known]
    close = difflib.get_close_matches(str(name), names, n=3)
    close = close or difflib.get_close_matches(str(name).lower(), names, n=3)
    if close:
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return one_line(f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}.")
