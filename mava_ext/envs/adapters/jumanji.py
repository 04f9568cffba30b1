"""Jumanji's environments as `JaxEnv`s, for one agent or a team."""

import abc
import copy
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from mava_ext._extras import require
from mava_ext.envs.adapters.single import AGENT
from mava_ext.envs.adapters.wrapped import layers
from mava_ext.envs.base import UserEnv
from mava_ext.envs.infos import measures_in
from mava_ext.envs.jax_env import ByAgent, EnvState, JaxEnv, JaxStep, Stacked
from mava_ext.errors import UsageError, suggest
from mava_ext.specs.arrays import Array
from mava_ext.specs.forms import MASK
from mava_ext.specs.team import AgentSpec, TeamSpec
from mava_ext.specs.trees import (
    CategoricalArray,
    Nest,
    is_nest,
    leaves,
    map_leaves,
    rebuild,
    unflatten,
)

_LONGEST_EPISODE = 10_000
"""For a task with no `time_limit`, which ends by its own rules."""
# A run batches and resets by itself.
_NEEDLESS_WRAPPERS = ("VmapWrapper", "AutoResetWrapper", "VmapAutoResetWrapper")
_SIGHT = 2
"""How many cells an agent of Connector sees in each direction."""


def names() -> list[str]:
    """The ids that `make` takes."""
    return sorted(require("jumanji", "jumanji").registered_environments())


def make(name: str, /, **args: Any) -> JaxEnv:
    """The environment that Jumanji registers as `name`, built with `args`."""
    if name not in names():
        raise UsageError(f"Jumanji has no environment {name!r}. {suggest(name, names())}")
    return wrap(require("jumanji", "jumanji").make(name, **args))


def wrap(env: UserEnv) -> JaxEnv:
    """A Jumanji environment object as a `JaxEnv`."""
    kinds = [type(layer).__name__ for layer in layers(env, ("_env",))]
    if kinds[0] in _NEEDLESS_WRAPPERS:
        return wrap(env._env)
    if hidden := [kind for kind in kinds if kind in _NEEDLESS_WRAPPERS]:
        raise UsageError(
            f"Leave Jumanji's {hidden[0]} out from under {kinds[0]}: a run batches and resets by "
            "itself, and needs each episode's final observation."
        )
    agents = getattr(env, "num_agents", None) or math.prod(env.reward_spec.shape)
    if env.action_spec.shape[:1] != (agents,) or not (agents > 1 or hasattr(env, "num_agents")):
        return _Single(env)
    seen = type(jax.eval_shape(env.reset, jax.random.PRNGKey(0))[1].observation)
    is_connector = seen.__module__.startswith("jumanji.environments.routing.connector")
    return (_Connector if is_connector else _Team)(env)


class _State(NamedTuple):
    inner: Any
    measures: dict[str, Array]


class _Adapter(JaxEnv):
    """Every agent stays until the episode ends, so returns are those that Jumanji pays."""

    def __init__(self, env: UserEnv) -> None:
        self._env, limit = env, getattr(env, "time_limit", None)
        self.episode_limit = int(limit or _LONGEST_EPISODE)
        self._with_more_time = _with_more_time(env) if limit else None
        state = jax.eval_shape(env.reset, jax.random.PRNGKey(0))[0]
        timestep = jax.eval_shape(env.step, state, env.action_spec.generate_value())[1]
        self._measures = list(measures_in(timestep.extras or {}))
        self.spec = self._read_spec(state, _nest(timestep.observation))

    def reset(self, key: Array) -> tuple[EnvState, ByAgent]:
        # Tasks keep the key in their state, and some need it to be a plain array.
        state, timestep = self._env.reset(jax.random.PRNGKey(jax.random.bits(key, (), np.uint32)))
        return self._state(state, timestep), self._observe(state, _nest(timestep.observation))

    def step(self, key: Array, state: EnvState, actions: ByAgent) -> JaxStep:
        action = self._action(actions).astype(self._env.action_spec.dtype)
        after, timestep = self._env.step(state.inner, action)
        terminated = timestep.last() & (timestep.discount == 0)
        if self._with_more_time:
            # Most tasks give a discount of 0 at their time limit too.
            terminated &= self._with_more_time.step(state.inner, action)[1].last()
        return JaxStep(
            self._state(after, timestep),
            self._observe(after, _nest(timestep.observation)),
            *map(self._by_agent, (timestep.reward, terminated, timestep.last())),
        )

    def infos(self, state: EnvState) -> ByAgent:
        return dict.fromkeys(self.spec.agents, state.measures)

    def _state(self, inner: Any, timestep: Any) -> _State:
        found = measures_in(timestep.extras or {})
        return _State(inner, {k: jnp.float32(found.get(k, np.nan)).sum() for k in self._measures})

    def _by_agent(self, values: Array) -> ByAgent:
        agents = self.spec.agents
        return Stacked(agents, jnp.broadcast_to(jnp.ravel(values), len(agents)))

    @abc.abstractmethod
    def _read_spec(self, state: Any, observation: Nest) -> TeamSpec:
        """From the shapes of a state and an observation, since tasks misstate their own."""

    @abc.abstractmethod
    def _observe(self, state: Any, observation: Nest) -> ByAgent: ...

    @abc.abstractmethod
    def _action(self, actions: ByAgent) -> Array: ...


class _Single(_Adapter):
    def _read_spec(self, state: Any, observation: Nest) -> TeamSpec:
        low, high = _bounds(self._env.action_spec)
        mask = next((x.spec.shape for x in leaves(observation) if x.name == MASK), None)
        # A mask over whole combinations, such as a cell and its digit, makes them one choice.
        self._joint = mask if high.ndim == 1 and mask == tuple(high - low + 1) else None
        if self._joint:
            low, high = np.array(0), np.array(math.prod(self._joint) - 1)
        elif mask and mask[:-1] == high.shape and high.dtype.kind != "f":
            high = np.minimum(high, low + mask[-1] - 1)
        agent = AgentSpec(map_leaves(_spec_like, observation), _action_spec(low, high))
        return TeamSpec({AGENT: agent}, container="bare")

    def _observe(self, state: Any, observation: Nest) -> ByAgent:
        return {AGENT: observation}

    def _action(self, actions: ByAgent) -> Array:
        action = actions[AGENT]
        return jnp.stack(jnp.unravel_index(action, self._joint)) if self._joint else action


class _Team(_Adapter):
    """Each agent sees its own row of the mask and of any `view`, and the whole of the rest."""

    def _read_spec(self, state: Any, observation: Nest) -> TeamSpec:
        lows, highs = _bounds(self._env.action_spec)
        self._agents = [f"agent_{i}" for i in range(len(lows))]
        rows = jax.eval_shape(lambda *given: self._observe(*given).rows, state, observation)
        seen = map_leaves(lambda x: _spec_like(jax.ShapeDtypeStruct(x.shape[1:], x.dtype)), rows)
        members = (AgentSpec(seen, _action_spec(*pair)) for pair in zip(lows, highs, strict=True))
        return TeamSpec(dict(zip(self._agents, members, strict=True)))

    def _observe(self, state: Any, observation: Nest) -> Stacked:
        count, rows = len(self._agents), []
        for _, name, values in leaves(observation):
            if values.shape[:1] != (count,) or not (name in ("", MASK) or "view" in name):
                values = jnp.broadcast_to(values, (count, *values.shape))
            # An agent that has finished its part may have no legal action.
            rows.append(_or_anything(values) if name == MASK else values)
        return Stacked(self._agents, unflatten(observation, rows))

    def _action(self, actions: ByAgent) -> Array:
        return jnp.stack([actions[agent] for agent in self._agents])


class _Connector(_Team):
    """The grid numbers each agent's cells, which says nothing to a policy that they share.

    So an agent sees where it is, where its target is, and the cells around it.
    """

    def _observe(self, state: Any, observation: Nest) -> Stacked:
        grid, agents = observation.grid, state.agents
        # After 0 for an empty cell, the codes go round: path, head, target. Walls count as paths.
        padded = jnp.pad(grid, _SIGHT, constant_values=1)
        kinds = jax.nn.one_hot(jnp.where(padded > 0, (padded - 1) % 3, -1), 3, dtype=bool)
        window = (2 * _SIGHT + 1, 2 * _SIGHT + 1, 3)
        nearby = jax.vmap(lambda at: jax.lax.dynamic_slice(kinds, (*at, 0 * at[0]), window))
        way = agents.target - agents.position
        rows = {
            "position": agents.position / len(grid),
            "target": jnp.concatenate([way / len(grid), jnp.sign(way)], axis=-1),
            "nearby": nearby(agents.position),
            "step_count": jnp.broadcast_to(observation.step_count, len(way)),
            MASK: observation.action_mask,
        }
        return Stacked(self._agents, rows)


def _with_more_time(env: UserEnv) -> UserEnv:
    """A copy of the environment and its wrappers, whose time runs out one step later."""
    longer, fields = copy.copy(env), vars(env)
    if "_env" in fields:
        longer._env = _with_more_time(env._env)
    if "time_limit" in fields:
        longer.time_limit = env.time_limit + 1
    return longer


def _nest(value: Any) -> Nest:
    """An observation as arrays, with dicts in place of its dataclasses."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not is_nest(value):
        return jnp.asarray(value) if isinstance(value, int | float) else value
    return rebuild(value, list(map(_nest, value.values() if isinstance(value, Mapping) else value)))


def _or_anything(masks: Array) -> Array:
    return (masks != 0) | ~masks.any(axis=-1, keepdims=True)


def _spec_like(example: Any) -> specs.Array:
    """Whole numbers are read as amounts. As uint8, a grid of codes would pass for a picture."""
    return specs.Array(example.shape, bool if example.dtype == bool else np.float32)


def _bounds(spec: Any) -> tuple[np.ndarray, np.ndarray]:
    low, high = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    return np.broadcast_to(low, spec.shape), np.broadcast_to(high, spec.shape)


def _action_spec(low: np.ndarray, high: np.ndarray) -> specs.Array:
    if low.dtype.kind == "f":
        return specs.BoundedArray(low.shape, np.float32, low, high)
    if low.shape or low:
        return CategoricalArray(low.shape, np.int64, low, high)
    return specs.DiscreteArray(int(high) + 1, np.int64)
