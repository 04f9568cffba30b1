"""The training loops that run in one process, and the rule that chooses the compiled one."""

from mava_ext.assembly import memory
from mava_ext.assembly.sharding import Devices, ring_count
from mava_ext.assembly.system import System
from mava_ext.config.placement import has_actors, uses_reverb
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.sources.spec_only import SpecSource
from mava_ext.errors import UsageError


def is_compiled(system: System, source: EnvSource | None) -> bool:
    wanted = system.config.loop != "host" and not system.offline
    return wanted and not has_actors(system.config) and source is not None and source.is_jax


def check(system: System, source: EnvSource | None, episode_limit: int | None) -> None:
    """Refuses a run whose environment does not suit its loop or its `num_envs`."""
    config = system.config
    if source is not None and not system.offline and source.copies not in (None, config.num_envs):
        raise UsageError(
            f"num_envs is {config.num_envs}, but the vector environment steps {source.copies} "
            f"copies. Set num_envs={source.copies}, or build it with {config.num_envs}."
        )
    if is_compiled(system, source):
        Devices(config).check_divides("num_envs", config.num_envs)
        memory.check_compiled_fits(system, episode_limit)
    elif config.loop == "compiled" and source is not None and not system.offline:
        raise UsageError(
            f"The compiled loop needs an environment written in JAX, and {source.name} is not. "
            "Set loop to 'auto' or 'host'."
        )


def samples_reverb(system: System, source: EnvSource | None) -> bool:
    """Whether batches come from Reverb. A user's own loop only passes its items through there."""
    return uses_reverb(system.config) and not isinstance(source, SpecSource)


def rings(system: System, source: EnvSource | None) -> int:
    """How many parts this run's replay has."""
    return ring_count(system.config) if is_compiled(system, source) else 1
