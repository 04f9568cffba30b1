"""What a run finds out for itself, and needs in order to load without its sources.

In memory these are fields of its config. In its folder they are in `discovered.toml`, so that
`config.toml` holds only what a user can choose.
"""

from collections.abc import Mapping
from typing import Any

NAMES = ("plugins", "skills.sizes", "partners.stored", "hierarchy.stored")
"""Each may also be under `groups.NAME`."""


def split(settings: Mapping[str, Any], prefix: str = "") -> tuple[dict[str, Any], dict[str, Any]]:
    """Splits nested settings into the user's own and the non-empty discovered ones."""
    chosen, discovered = {}, {}
    for key, value in settings.items():
        is_group = prefix == "groups."
        if f"{prefix}{key}" in NAMES:
            discovered[key] = value
        elif isinstance(value, Mapping) and value and (is_group or not prefix):
            inner, discovered[key] = split(value, "" if is_group else f"{key}.")
            if inner or key == "groups":
                chosen[key] = inner
        else:
            chosen[key] = value
    return chosen, {key: value for key, value in discovered.items() if value}
