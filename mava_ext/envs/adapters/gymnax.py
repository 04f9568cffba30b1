"""gymnax's environments as `JaxEnv`s for a team of one."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from mava_ext._extras import require
from mava_ext.envs.adapters.single import AGENT
from mava_ext.envs.adapters.wrapped import inherits_from, layers
from mava_ext.envs.base import UserEnv
from mava_ext.envs.jax_env import ByAgent, EnvState, JaxEnv, JaxStep
from mava_ext.errors import UsageError, suggest
from mava_ext.specs.arrays import Array
from mava_ext.specs.spaces import jax_space_to_spec
from mava_ext.specs.team import AgentSpec, TeamSpec

_FLATTEN = "FlattenObservationWrapper"


def make(name: str, **args: Any) -> JaxEnv:
    """`args` are for the environment's constructor, or are fields of its `EnvParams`."""
    library = require("gymnax", "gymnax")
    if name not in library.registered_envs:
        hint = suggest(name, library.registered_envs)
        raise UsageError(f"gymnax has no environment {name!r}. {hint}")
    env, params = library.make(name)
    fields = [field.name for field in dataclasses.fields(params)]
    options = list(inspect.signature(type(env)).parameters)
    if unknown := [argument for argument in args if argument not in fields + options]:
        hint = suggest(unknown[0], fields + options)
        raise UsageError(f"gymnax's {name} has no argument {unknown[0]!r}. {hint}")
    if for_constructor := {key: value for key, value in args.items() if key in options}:
        env, params = library.make(name, **for_constructor)
    return _Adapter(env, params.replace(**{key: args[key] for key in fields if key in args}))


def wrap(env: UserEnv, params: Any = None) -> JaxEnv:
    """A gymnax environment object as a `JaxEnv`, with `params` or else its default ones."""
    *outer, core = layers(env, ("_env",))
    if any("step_env" in vars(type(layer)) for layer in outer):
        outer, core = [], env  # It is an environment of its own, which uses another inside.
    kinds = [type(layer).__name__ for layer in outer]
    # A run counts returns anyway.
    changing = [kind for kind in kinds if kind not in (_FLATTEN, "LogWrapper")]
    if inherits_from(core, "gymnax") and not core.step.__module__.startswith("gymnax."):
        changing.append(type(core).__name__)
    if changing:
        raise UsageError(
            f"{changing[0]} changes gymnax's `step`, which resets by itself and loses the final "
            "observation. Make the change in the environment's `step_env` instead."
        )
    params = core.default_params if params is None else params
    if not hasattr(params, "max_steps_in_episode"):
        raise UsageError(f"The params of {type(core).__name__} need a max_steps_in_episode.")
    adapter = _Adapter(core, params, flat=_FLATTEN in kinds)
    adapter.check_limit()
    return adapter


class _Adapter(JaxEnv):
    def __init__(self, env: UserEnv, params: Any, flat: bool = False) -> None:
        self._env, self._params, self._flat = env, params, flat
        self.episode_limit = int(params.max_steps_in_episode)
        example = jax.eval_shape(lambda: self.reset(jax.random.key(0))[1][AGENT])
        agent_spec = AgentSpec(
            jax_space_to_spec(env.observation_space(params), "The observation", example),
            jax_space_to_spec(env.action_space(params), "The action"),
        )
        self.spec = TeamSpec({AGENT: agent_spec}, container="bare")

    def reset(self, key: Array) -> tuple[EnvState, ByAgent]:
        observation, state = self._env.reset_env(key, self._params)
        return state, self._observe(observation)

    def step(self, key: Array, state: EnvState, actions: ByAgent) -> JaxStep:
        # gymnax's `step` would reset, and throw away the final observation.
        observation, after, reward, *_ = self._env.step_env(
            key, state, actions[AGENT], self._params
        )
        # Its one flag covers the time limit too. An end is a termination if it would also have
        # come with more time; the compiler merges the work that the two calls share.
        more_time = self._params.replace(max_steps_in_episode=self.episode_limit + 1)
        terminated = self._env.step_env(key, state, actions[AGENT], more_time)[3]
        return JaxStep(after, self._observe(observation), *map(jnp.squeeze, (reward, terminated)))

    def check_limit(self) -> None:
        """`EnvParams` has a limit of one step, which a task that keeps its own time may inherit."""
        if self.episode_limit > 1:
            return
        key, actions = jax.random.key(0), self._env.action_space(self._params)
        state = self.reset(key)[0]
        if not self._env.step_env(key, state, actions.sample(key), self._params)[3]:
            raise UsageError(
                f"The max_steps_in_episode of {type(self._env).__name__} is 1, but its episodes "
                "go on. Set it to the most steps that one can have."
            )

    def _observe(self, observation: Any) -> ByAgent:
        if not isinstance(observation, Mapping):
            observation = jnp.asarray(observation)
        return {AGENT: jnp.ravel(observation) if self._flat else observation}
