"""gymnax's environments as `JaxEnv`s for a team of one."""

import dataclasses
import inspect
from typing import Any

import jax
import jax.numpy as jnp

from mava_ext._extras import require
from mava_ext.envs.adapters.single import AGENT
from mava_ext.envs.base import UserEnv
from mava_ext.envs.jax_env import ByAgent, EnvState, JaxEnv, JaxStep
from mava_ext.errors import UsageError, suggest
from mava_ext.specs.arrays import Array
from mava_ext.specs.spaces import jax_space_to_spec
from mava_ext.specs.team import AgentSpec, TeamSpec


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


class _Adapter(JaxEnv):
    def __init__(self, env: UserEnv, params: Any) -> None:
        self._env, self._params = env, params
        self.episode_limit = int(params.max_steps_in_episode)
        example = jax.eval_shape(lambda: jnp.asarray(self.reset(jax.random.key(0))[1][AGENT]))
        agent_spec = AgentSpec(
            jax_space_to_spec(env.observation_space(params), "The observation", example),
            jax_space_to_spec(env.action_space(params), "The action"),
        )
        self.spec = TeamSpec({AGENT: agent_spec}, container="bare")

    def reset(self, key: Array) -> tuple[EnvState, ByAgent]:
        observation, state = self._env.reset_env(key, self._params)
        return state, {AGENT: observation}

    def step(self, key: Array, state: EnvState, actions: ByAgent) -> JaxStep:
        # gymnax's `step` would reset, and throw away the final observation.
        observation, after, reward, *_ = self._env.step_env(
            key, state, actions[AGENT], self._params
        )
        # Its one flag covers the time limit too. An end is a termination if it would also have
        # come with more time; the compiler merges the work that the two calls share.
        more_time = self._params.replace(max_steps_in_episode=self.episode_limit + 1)
        terminated = self._env.step_env(key, state, actions[AGENT], more_time)[3]
        return JaxStep(after, {AGENT: observation}, jnp.squeeze(reward), jnp.squeeze(terminated))
