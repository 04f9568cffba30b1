"""The environment of a user's own loop, of which a run knows only the spec."""

import dataclasses
from typing import NoReturn

from mava_ext.envs.adapters.mava_style import STATE
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.specs.team import TeamSpec

OWN_LOOP = "<python: your own loop>"
"""What a run records as its `env`, unless it is given a name."""


def for_own_loop(spec: TeamSpec) -> TeamSpec:
    """Timesteps hold no global state, so a loop has one only if the spec lists it as an extra."""
    return dataclasses.replace(spec, state=spec.extras.get(STATE))


@dataclasses.dataclass(frozen=True)
class SpecSource(EnvSource):
    """A source that builds nothing. Its `env` is only a name for the run to record."""

    spec: TeamSpec = dataclasses.field(kw_only=True)
    is_jax, copies = False, None

    @property
    def name(self) -> str:
        return self.env if str(self.env).startswith("<python") else super().name

    def probe(self, like: TeamSpec | None = None) -> tuple[TeamSpec, None]:
        return self.spec, None

    def make(self, render: bool = False, like: TeamSpec | None = None) -> NoReturn:
        self.build()

    def build(self, render: bool = False) -> NoReturn:
        raise UsageError(
            "mava_ext.trainer builds no environment, so it cannot play to find what these settings "
            "leave open. Give smerl.target as a number, and with partners or a league, give sides."
        )
