"""Settings chosen by environment and algorithm, from the TOML files in this folder.

Published settings come first, then this project's tuning. Each goes from the algorithm layer
through the domain to the task, and a later preset beats an earlier one.
"""

import fnmatch
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import pydantic

from mava_ext._settings import Settings
from mava_ext.systems.config_files import read_toml

Layer = Literal["algorithm", "domain", "task"]


class Preset(Settings):
    """One `[[preset]]` entry. `envs` and `algos` hold shell patterns; empty matches all."""

    name: str
    layer: Layer
    tuned: bool = False
    envs: tuple[str, ...] = ()
    algos: tuple[str, ...] = ()
    env_args: dict[str, Any] = pydantic.Field(default_factory=dict)
    """Arguments that the run must have."""
    settings: dict[str, Any]

    def matches(self, env: str, env_args: Mapping[str, Any], algo: str) -> bool:
        names_fit = all(
            not patterns or any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
            for name, patterns in ((env, self.envs), (algo, self.algos))
        )
        return names_fit and all(env_args.get(key) == v for key, v in self.env_args.items())

    @property
    def label(self) -> str:
        return f"{'tuned' if self.tuned else 'reference'} {self.layer} preset '{self.name}'"


@functools.cache
def all_presets() -> tuple[Preset, ...]:
    files = sorted(Path(__file__).parent.glob("*.toml"))
    found = [Preset(**entry) for file in files for entry in read_toml(file)["preset"]]
    # Within a layer, the more particular goes last.
    return tuple(
        sorted(found, key=lambda p: (p.tuned, get_args(Layer).index(p.layer), bool(p.algos)))
    )


def presets_for(env: str, env_args: Mapping[str, Any], algo: str, tuned: bool) -> list[Preset]:
    found = [preset for preset in all_presets() if preset.matches(env, env_args, algo)]
    named = [preset.tuned for preset in found if preset.envs]
    # The general tuning is for small tasks. A domain with only published settings keeps them.
    tuned = tuned and (not named or any(named))
    return [preset for preset in found if tuned or not preset.tuned]
