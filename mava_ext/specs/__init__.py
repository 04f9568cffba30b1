"""Team specs, and everything that is derived from them alone."""

from mava_ext.specs.arrays import Transition
from mava_ext.specs.team import AgentSpec, TeamSpec

__all__ = ["AgentSpec", "TeamSpec", "Transition"]
