"""A team as one file that acts with JAX alone."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from mava_ext.assembly.system import System
from mava_ext.envs.adapters.normalisers import observation_scaling
from mava_ext.envs.base import Statistics
from mava_ext.envs.compiled.arrays import jax_dtype
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.play.policy import Policy
from mava_ext.play.reading import trained_with_masks
from mava_ext.runs.storage import write_output
from mava_ext.specs.forms import MASK, observations_by_agent
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import map_leaves

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def export(
    system: System,
    policy: Policy,
    params: Params,
    out: str | os.PathLike,
    greedy: bool,
    batched: bool,
    statistics: Statistics,
) -> Path:
    """Writes the policy and its weights in `jax.export`'s format. See `Team.export`.

    `statistics` are what the run saved of its environment.
    """
    path = Path(out).expanduser()
    if path.suffix != ".jax" and path.exists():
        raise UsageError(f"{path} exists, and only a .jax file is replaced. Choose another --out.")
    spec, params = system.spec, jax.device_get(params)
    scaling = observation_scaling(statistics)
    # The file takes the team's memory as one flat float32 array.
    zeros, unravel = ravel_pytree(system.learner.initial_memory())

    def act(observations: Any, **more: Any) -> Any:
        if scaling is not None:
            shift, scale = (np.asarray(x, np.float32) for x in scaling)
            observations = (observations - shift) / scale
        infos = None
        if "masks" in more:
            infos = jax.tree.map(lambda mask: {MASK: mask}, more["masks"])
        key = None if greedy else jax.random.key(more["seed"], impl="threefry2x32")
        memory = unravel(more["memory"].astype(zeros.dtype)) if system.has_memory else None
        acting = more.get("acting")
        if _listens(system) and acting is None:
            # An agent that has left is given NaN, so that nobody hears it.
            each = observations_by_agent(spec, observations)
            acting = {agent: ~_has_nan(own) for agent, own in each.items()}
            observations = jax.tree.map(jnp.nan_to_num, observations)
        result = policy(params, observations, infos=infos, key=key, memory=memory, acting=acting)
        if not system.has_memory:
            return _plain(result)
        return _plain(result[0]), ravel_pytree(result[1])[0].astype(np.float32)

    observations, more = _inputs(system, greedy, bool(trained_with_masks(spec, statistics)))
    if batched:
        (batch,) = jax.export.symbolic_shape("batch")
        observations, more = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((batch, *x.shape), x.dtype), (observations, more)
        )
    function = jax.jit(jax.vmap(act) if batched else act)
    data = jax.export.export(function, platforms=_PLATFORMS)(observations, **more).serialize()
    write_output(path, bytes(data))
    return path


def _inputs(system: System, greedy: bool, masked: bool) -> tuple[Any, dict[str, Any]]:
    """The shapes of one moment's observations, and of the keyword arguments that the team needs."""
    spec, observations, masks = system.spec, {}, {}
    for agent, key in spec.keys.items():
        shapes = map_leaves(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, jax_dtype(leaf)),
            spec.agents[agent].observations,
        )
        observations[key] = _plain(shapes)
        size = system.codec.groups[system.codec.places[agent][0]].actions.mask_size
        masks[key] = jax.ShapeDtypeStruct((size,), np.bool_)
    more: dict[str, Any] = {}
    if masked:
        more["masks"] = _in_env_form(spec, masks)
    if not greedy:
        more["seed"] = jax.ShapeDtypeStruct((), np.int32)
    if system.has_memory:
        size = sum(x.size for x in jax.tree.leaves(system.learner.initial_memory()))
        more["memory"] = jax.ShapeDtypeStruct((size,), np.float32)
    # The file takes every agent's observation, but only those who move may remember it or be heard.
    some_wait = spec.joins_late or (spec.turn_based and not spec.masks_show_turn)
    if some_wait and (system.has_memory or _listens(system)):
        flags = dict.fromkeys(observations, jax.ShapeDtypeStruct((), np.bool_))
        more["acting"] = _in_env_form(spec, flags)
    return _in_env_form(spec, observations), more


def _listens(system: System) -> bool:
    return any(group.looks_across for group in system.groups)


def _has_nan(nest: Any) -> jax.Array:
    return jnp.stack([jnp.isnan(x).any() for x in jax.tree.leaves(nest)]).any()


def _in_env_form(spec: TeamSpec, by_key: Mapping[str, Any]) -> Any:
    """Values for every agent, in the form in which the environment holds its observations."""
    if spec.container == "bare":
        return next(iter(by_key.values()))
    if spec.container == "dict":
        return dict(by_key)
    return tuple(by_key.values()) if spec.container == "tuple" else list(by_key.values())


def _plain(nest: Any) -> Any:
    """Named tuples as plain ones, since whoever reads the file does not have their classes."""
    if isinstance(nest, Mapping):
        return {key: _plain(value) for key, value in nest.items()}
    if isinstance(nest, tuple | list):
        return (list if isinstance(nest, list) else tuple)(map(_plain, nest))
    return nest
