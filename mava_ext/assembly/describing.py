"""Tries a new run's descriptors and `info.KEY` features on random moves, before it trains."""

import contextlib
import math
from collections.abc import Sequence

import jax
import numpy as np
from dm_env import specs

from mava_ext.assembly.system import System, grouped
from mava_ext.config.resolution import changed
from mava_ext.config.settings import Config
from mava_ext.envs.jax_batch import JaxBatch
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.sources.spec_only import SpecSource
from mava_ext.errors import TrainingError, UsageError
from mava_ext.skills.features import load_descriptor, measure_sizes, sources
from mava_ext.specs.features import Source, read_source
from mava_ext.specs.observations import ObservationCodec
from mava_ext.specs.team import AgentSpec, TeamSpec
from mava_ext.specs.trees import flat_bounds, map_leaves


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
    used = [(name, spec.groups[name], found) for name, found in wanted.items() if found]
    if isinstance(source, SpecSource):
        sizes = {name: _sizes_for(spec.agents[agents[0]], found) for name, agents, found in used}
    else:
        with contextlib.closing(source.make(like=spec)) as env:
            sizes = {name: measure_sizes(env, agents, found) for name, agents, found in used}
    if len(spec.groups) == 1 and not config.groups:
        return changed(config, {"skills.sizes": sizes.popitem()[1]})
    return changed(config, {"groups": {name: {"skills.sizes": s} for name, s in sizes.items()}})


def _sizes_for(agent: AgentSpec, found: Sequence[Source]) -> list[int]:
    """How many values each source gives for a made-up observation, where there is no real one."""
    rng = np.random.default_rng(0)

    def made_up(spec: specs.Array) -> np.ndarray:
        values = np.clip(rng.random(math.prod(spec.shape)), *flat_bounds(spec))
        return values.astype(spec.dtype).reshape(spec.shape)

    try:
        observation = map_leaves(made_up, agent.observations)
        return [len(read_source(source, observation, {})) for source in found]
    except (UsageError, TrainingError) as error:
        raise UsageError(
            f"Tried on a made-up observation with no info, {str(error).rstrip('.')}. In your own "
            "loop, skill features must come from the observation."
        ) from error


def check_compiles(system: System, source: EnvSource | None) -> None:
    """Traces the descriptors of a JAX environment, which training and evaluation will compile."""
    described = any(group.describer for group in system.codec.groups)
    if described and source is not None and source.is_jax and system.config.loop != "host":
        envs = JaxBatch(source.build(), system.codec, 1)
        jax.eval_shape(lambda: envs.reset(jax.random.key(0)))
