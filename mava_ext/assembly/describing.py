"""Tries a new run's descriptors and `info.KEY` features on random moves, before it trains."""

import contextlib

import jax

from mava_ext.assembly.system import System, grouped
from mava_ext.config.resolution import changed
from mava_ext.config.settings import Config
from mava_ext.envs.jax_batch import JaxBatch
from mava_ext.envs.sources.source import EnvSource
from mava_ext.skills.features import load_descriptor, measure_sizes, sources
from mava_ext.specs.features import Source
from mava_ext.specs.observations import ObservationCodec
from mava_ext.specs.team import TeamSpec


def with_feature_sizes(config: Config, spec: TeamSpec, source: EnvSource | None) -> Config:
    """The config with `skills.sizes` filled in, so that the run can load without its descriptor."""
    spec = grouped(spec, config)
    wanted: dict[str, list[Source]] = {}
    for name, agents in spec.groups.items():
        settings, first = config.for_group(name), spec.agents[agents[0]]
        if settings.has_skills:
            if settings.skills.descriptor:
                load_descriptor(settings.skills.descriptor, reload=True)
            codec = ObservationCodec(first.observations, settings.observation, f"group {name!r}")
            wanted[name] = sources(settings.skills, codec)
    if source is None or not any(wanted.values()):
        return config
    with contextlib.closing(source.make(like=spec)) as env:
        sizes = {
            name: measure_sizes(env, spec.groups[name], found)
            for name, found in wanted.items()
            if found
        }
    if len(spec.groups) == 1 and not config.groups:
        return changed(config, {"skills.sizes": sizes.popitem()[1]})
    return changed(config, {"groups": {name: {"skills.sizes": s} for name, s in sizes.items()}})


def check_compiles(system: System, source: EnvSource | None) -> None:
    """Traces the descriptors of a JAX environment, which training and evaluation will compile."""
    described = any(group.describer for group in system.codec.groups)
    if described and source is not None and source.is_jax and system.config.loop != "host":
        envs = JaxBatch(source.build(), system.codec, 1)
        jax.eval_shape(lambda: envs.reset(jax.random.key(0)))
