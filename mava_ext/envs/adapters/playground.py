"""MuJoCo Playground's control suite as `JaxEnv`s for a team of one."""

import functools
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from mava_ext._extras import require
from mava_ext.envs.adapters.single import AGENT
from mava_ext.envs.base import UserEnv
from mava_ext.envs.jax_env import ByAgent, EnvState, JaxEnv, JaxStep
from mava_ext.envs.quiet import stdout_to_stderr
from mava_ext.errors import UsageError, suggest
from mava_ext.specs.arrays import Array
from mava_ext.specs.team import AgentSpec, TeamSpec

# The other entries of a task's config are for Playground's wrappers or for Warp, and do nothing.
_ARGUMENTS = ("episode_length", "ctrl_dt", "sim_dt")
_KEPT_TASKS = 4
_BODY = ("qpos", "qvel", "xpos")
_LARGEST_VALUE = 1e10
"""Beyond this, MuJoCo itself calls a simulation unstable."""


def tasks() -> list[str]:
    """The names that `make` takes."""
    return list(_suite().ALL_ENVS)


def make(name: str, /, **args: Any) -> JaxEnv:
    """A task simulated by MJX, such as `make("CheetahRun", episode_length=500)`."""
    if name not in tasks():
        raise UsageError(f"Playground's control suite has no {name!r}. {suggest(name, tasks())}")
    for argument, value in args.items():
        if argument not in _ARGUMENTS:
            hint = suggest(argument, _ARGUMENTS)
            raise UsageError(f"playground/{name} has no argument {argument!r}. {hint}")
        kind = int if argument == "episode_length" else int | float
        if isinstance(value, bool) or not isinstance(value, kind) or not 0 < value < np.inf:
            wanted = "a whole number" if kind is int else "a number"
            raise UsageError(f"{argument} should be {wanted} above 0; it is {value!r}.")
    return _load(name, **args)


@functools.lru_cache(_KEPT_TASKS)
def _load(name: str, **args: float) -> JaxEnv:
    """A run builds its environment several times, and tracing the physics takes seconds."""
    config = _suite().get_default_config(name)
    config.update(args, impl="jax")
    if config.ctrl_dt < config.sim_dt:
        raise UsageError(f"ctrl_dt ({config.ctrl_dt}) cannot be below sim_dt ({config.sim_dt}).")
    return _Adapter(_suite().load(name, config), config.episode_length)


def _suite() -> ModuleType:
    with stdout_to_stderr():
        return require("mujoco_playground._src.dm_control_suite", "playground")


class _Adapter(JaxEnv):
    def __init__(self, env: UserEnv, episode_limit: int) -> None:
        self._env, self.episode_limit = env, episode_limit
        # With `jit`, the physics is traced once however often a run asks for its shapes.
        self._reset, self._step = jax.jit(env.reset), jax.jit(env.step)
        example = jax.eval_shape(lambda: self._reset(jax.random.key(0)).obs)
        actions = specs.BoundedArray((env.action_size,), np.float32, -1, 1)
        self.spec = TeamSpec(
            {AGENT: AgentSpec(specs.Array(example.shape, np.float32), actions)}, container="bare"
        )

    def reset(self, key: Array) -> tuple[EnvState, ByAgent]:
        state = self._reset(key)
        return state, {AGENT: state.obs}

    def step(self, key: Array, state: EnvState, actions: ByAgent) -> JaxStep:
        after = self._step(state, actions[AGENT])
        # A simulation that diverges terminates at its last stable state, with no reward.
        stable = (abs(after.obs) < _LARGEST_VALUE).all() & jnp.isfinite(after.reward)
        for name in _BODY:
            stable &= (abs(getattr(after.data, name)) < _LARGEST_VALUE).all()

        def last_stable(new: Any, old: Any) -> Any:
            return jax.tree.map(functools.partial(jnp.where, stable), new, old)

        body = {x: last_stable(getattr(after.data, x), getattr(state.data, x)) for x in _BODY}
        after = after.replace(
            data=after.data.replace(**body),
            obs=last_stable(after.obs, state.obs),
            metrics=last_stable(after.metrics, state.metrics),
            reward=jnp.where(stable, after.reward, 0),
        )
        return JaxStep(after, {AGENT: after.obs}, after.reward, (after.done > 0) | ~stable)

    def infos(self, state: EnvState) -> ByAgent:
        body = {name: getattr(state.data, name) for name in _BODY}
        return {AGENT: state.metrics | body}
