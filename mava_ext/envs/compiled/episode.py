"""One copy of a `JaxEnv`, checked and cast, with the lives of its agents and its time limit.

Agents are in the spec's order, along an axis A or in tuples: JAX would sort the keys of a dict.
"""

import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from jax.typing import ArrayLike, DTypeLike

from mava_ext.envs.infos import measures_in, shaping_in
from mava_ext.envs.jax_env import ByAgent, EnvState, JaxEnv, JaxStep
from mava_ext.errors import UsageError
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Leaf, Nest, leaves, map_leaves


class EpisodeState(NamedTuple):
    inner: EnvState  # the environment's own state
    alive: jax.Array  # bool [A]
    time: jax.Array  # int32


class Signals(NamedTuple):
    """What the environment says at one moment."""

    observations: tuple[list[jax.Array], ...]  # the leaves of each agent's observation
    masks: tuple[jax.Array | None, ...]  # flat flags, from `action_masks`
    state: list[jax.Array]  # the leaves of the global state, if asked for
    rewards: jax.Array  # float32 [A]; 0 for agents that were gone already
    done: jax.Array  # bool [A]: its life has just ended
    terminated: jax.Array  # bool [A]: and nothing follows


class JaxEpisode:
    """Pure `reset` and `step` whose outputs have the spec's shapes and dtypes, or a UsageError."""

    def __init__(self, env: JaxEnv, limit: int | None = None, with_state: bool = True) -> None:
        name = type(env).__name__
        if not isinstance(env, JaxEnv):
            raise UsageError(f"{name} must derive from mava_ext.envs.jax_env.JaxEnv.")
        if not isinstance(getattr(env, "spec", None), TeamSpec):
            raise UsageError(f"{name}.spec must be a mava_ext.specs.TeamSpec.")
        if env.spec.turn_based:
            raise UsageError(f"{name} is turn-based, but a JaxEnv moves all its agents at once.")
        longest = check_count(getattr(env, "episode_limit", None), f"{name}.episode_limit")
        self.limit = min(longest, longest if limit is None else check_count(limit, "episode_limit"))
        self.env, self.spec = env, env.spec
        self._with_state = with_state and env.spec.state is not None

    def reset(self, key: jax.Array) -> tuple[EpisodeState, Signals]:
        inner, observations = self._reset(key)
        inner = jax.tree.map(_cast, inner, self._inner_types)
        nobody = jnp.zeros(len(self.spec.agents), bool)
        seen = self._observe(inner, observations)
        signals = Signals(*seen, nobody.astype(np.float32), nobody, nobody)
        return EpisodeState(inner, ~nobody, jnp.zeros((), np.int32)), signals

    def step(
        self, key: jax.Array, state: EpisodeState, actions: Sequence[Sequence[ArrayLike]]
    ) -> tuple[EpisodeState, Signals]:
        """`actions` holds the leaves of each agent's action."""
        step = self._step(key, state.inner, actions)
        inner = jax.tree.map(_cast, step.state, self._inner_types)
        time = state.time + 1
        terminated = state.alive & self._scalars(step.terminated, "terminated", bool)
        truncated = self._scalars(step.truncated, "truncated", bool) | (time >= self.limit)
        done = terminated | (state.alive & truncated)
        rewards = jnp.where(state.alive, self._scalars(step.rewards, "reward", np.float32), 0)
        signals = Signals(*self._observe(inner, step.observations), rewards, done, terminated)
        return EpisodeState(inner, state.alive & ~done, time), signals

    def measures(self, inner: EnvState) -> dict[str, jax.Array]:
        """float32 [A] by name: the numbers in each agent's info, and NaN where it has none."""
        found = [measures_in(info) for info in self.infos(inner)]
        names = dict.fromkeys(name for numbers in found for name in numbers)
        return {name: _stack([numbers.get(name, np.nan) for numbers in found]) for name in names}

    def shaping(self, inner: EnvState) -> jax.Array | None:
        """float32 [A], if the environment gives any."""
        found = list(map(shaping_in, self.infos(inner), self.spec.agents))
        if all(bonus is None for bonus in found):
            return None
        return _stack([0.0 if bonus is None else bonus for bonus in found])

    @cached_property
    def measure_names(self) -> list[str]:
        return list(jax.eval_shape(self.measures, self._inner_types))

    @cached_property
    def idle_actions(self) -> list[list[np.ndarray]]:
        """For each agent, the leaves of an action in its space."""
        return [
            [
                np.clip(0, *leaf.bounds()).astype(jax_dtype(leaf.spec)).reshape(leaf.spec.shape)
                for leaf in leaves(agent_spec.actions)
            ]
            for agent_spec in self.spec.agents.values()
        ]

    def masked_agents(self) -> list[AgentId]:
        """The agents that have masks outside their observations."""
        masks = jax.eval_shape(lambda: self._masks(self._reset(jax.random.key(0))[0]))
        return [a for a, mask in zip(self.spec.agents, masks, strict=True) if mask is not None]

    def infos(self, inner: EnvState) -> list[Mapping[str, Any]]:
        """Each agent's info."""
        infos = self.env.infos(inner)
        if not isinstance(infos, Mapping) or not all(
            agent in self.spec.agents and isinstance(info, Mapping) for agent, info in infos.items()
        ):
            raise UsageError("The environment's infos must return a dict of dicts, by agent id.")
        return [infos.get(agent, {}) for agent in self.spec.agents]

    def _reset(self, key: jax.Array) -> tuple[EnvState, ByAgent]:
        result = self.env.reset(key)
        if not isinstance(result, tuple) or len(result) != 2:
            raise UsageError("The environment's reset must return (state, observations).")
        return result

    def _step(
        self, key: jax.Array, inner: EnvState, actions: Sequence[Sequence[ArrayLike]]
    ) -> JaxStep:
        by_agent = {
            agent: nest_like(
                agent_spec.actions, values, lambda v, spec: jnp.asarray(v, jax_dtype(spec))
            )
            for (agent, agent_spec), values in zip(self.spec.agents.items(), actions, strict=True)
        }
        result = self.env.step(key, inner, by_agent)
        if not isinstance(result, tuple) or len(result) != len(JaxStep._fields):
            raise UsageError(f"The environment's step must return ({', '.join(JaxStep._fields)}).")
        return JaxStep(*result)

    @cached_property
    def _inner_types(self) -> Any:
        """Types that hold the state both after `reset` and after `step`: 0 may become 0.5."""

        def widened() -> Any:
            key = jax.random.key(0)
            first = self._reset(key)[0]
            _check_arrays(first)
            first = jax.tree.map(jnp.asarray, first)
            second = self._step(key, first, self.idle_actions).state
            forms: list[Any] = [jax.tree.structure(state) for state in (first, second)]
            if forms[0] != forms[1]:
                raise UsageError(
                    f"The environment's state is {forms[0]} after reset, but {forms[1]} after "
                    "step. Give both the same structure."
                )
            return jax.tree_util.tree_map_with_path(_widen, first, second)

        return jax.eval_shape(widened)

    def _observe(
        self, inner: EnvState, observations: ByAgent
    ) -> tuple[tuple[list[jax.Array], ...], tuple[jax.Array | None, ...], list[jax.Array]]:
        """The first three fields of `Signals`: observations, masks and the global state."""
        seen = tuple(
            _read(agent_spec.observations, *self._entry(observations, agent, "observation"))
            for agent, agent_spec in self.spec.agents.items()
        )
        flags = self._masks(inner)
        if not self._with_state:
            return seen, flags, []
        return seen, flags, _read(self.spec.state, self.env.global_state(inner), "global_state")

    def _masks(self, inner: EnvState) -> tuple[jax.Array | None, ...]:
        masks = self.env.action_masks(inner)
        if not isinstance(masks, Mapping) or any(agent not in self.spec.agents for agent in masks):
            raise UsageError("The environment's action_masks must return a dict by agent id.")
        infos = zip(self.spec.agents, self.infos(inner), strict=True)
        masks = {agent: info.get("action_mask") for agent, info in infos} | dict(masks)
        return tuple(self._mask(masks, agent) for agent in self.spec.agents)

    def _mask(self, masks: ByAgent, agent: AgentId) -> jax.Array | None:
        if masks.get(agent) is None:
            return None
        mask, label = self._entry(masks, agent, "action_mask")
        return flat_mask(mask, self.spec.agents[agent].actions, label)

    def _scalars(self, values: object, field: str, dtype: DTypeLike) -> jax.Array:
        """[A], from a dict by agent or from one value for everyone."""
        if not isinstance(values, Mapping):
            shared = _array(values, (), dtype, f"The team's {field}")
            return jnp.broadcast_to(shared, len(self.spec.agents))
        entries = (self._entry(values, agent, field) for agent in self.spec.agents)
        return jnp.stack([_array(value, (), dtype, label) for value, label in entries])

    def _entry(self, values: object, agent: AgentId, field: str) -> tuple[Any, str]:
        """One agent's value, and its name for error messages."""
        label = f"Agent {self.spec.keys[agent]!r}: {field}"
        if not isinstance(values, Mapping) or agent not in values:
            raise UsageError(f"{label} is missing. Return a dict with every agent, alive or not.")
        return values[agent], label


def check_count(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise UsageError(f"{name} must be a whole number, at least 1, not {value!r}.")
    return int(value)


def jax_dtype(spec: specs.Array) -> DTypeLike:
    """The spec's dtype, in 32 bits unless JAX is told otherwise."""
    return jax.dtypes.canonicalize_dtype(spec.dtype)


def nest_like(
    spec: Nest, values: Sequence[ArrayLike], convert: Callable[[Any, specs.Array], Any]
) -> Any:
    """The nest of `spec`, with `convert(value, leaf spec)` at its leaves."""
    remaining = iter(values)
    return map_leaves(lambda leaf: convert(next(remaining), leaf), spec)


def flat_mask(mask: Nest, action: Nest, label: str) -> jax.Array:
    """A mask, flat or nested like the `action` spec, as each choice's flags end to end.

    The order is the action's, since JAX sorts the keys of a dict. None allows everything.
    """
    choices = [leaf for leaf in leaves(action) if leaf.spec.dtype.kind != "f"]
    sizes = [int(np.sum(1.0 + leaf.bounds()[1] - leaf.bounds()[0])) for leaf in choices]
    is_flat = hasattr(mask, "shape") or (
        isinstance(mask, tuple | list) and all(map(np.isscalar, mask))
    )
    if is_flat:
        return _flags(mask, sum(sizes), label)
    parts = [jnp.zeros(0, bool)]
    for leaf, size in zip(choices, sizes, strict=True):
        name = f"{label}.{leaf.name}" if leaf.name else label
        parts.append(_flags(_part(leaf, mask, name), size, name))
    return jnp.concatenate(parts)


def _flags(mask: Nest, size: int, label: str) -> jax.Array:
    if mask is None:
        return jnp.ones(size, bool)
    flags = jnp.concatenate([jnp.ravel(jnp.asarray(leaf.spec)) != 0 for leaf in leaves(mask)])
    if flags.size != size:
        raise UsageError(f"{label} has {flags.size} entries, not {size}.")
    return flags


def _part(leaf: Leaf, nest: Nest, label: str) -> Any:
    try:
        return leaf.pick(nest)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UsageError(f"{label} is missing.") from error


def _read(spec: Nest, nest: Nest, field: str) -> list[jax.Array]:
    values = []
    for leaf in leaves(spec):
        label = f"{field}.{leaf.name}" if leaf.name else field
        value = _part(leaf, nest, label)
        values.append(_array(value, leaf.spec.shape, jax_dtype(leaf.spec), label))
    return values


def _array(value: Any, shape: tuple[int, ...], dtype: DTypeLike, label: str) -> jax.Array:
    try:
        if value is None:
            raise TypeError
        array = jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{label} is a {type(value).__name__}, not an array.") from error
    if array.shape != shape:
        raise UsageError(f"{label} has shape {array.shape}, but should have {shape}.")
    return jax.lax.convert_element_type(array, dtype)


def _stack(numbers: Sequence[ArrayLike]) -> jax.Array:
    return jnp.stack([jnp.asarray(number, np.float32).reshape(()) for number in numbers])


def _check_arrays(state: EnvState) -> None:
    for path, leaf in jax.tree_util.tree_leaves_with_path(state):
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic | numbers.Number):
            raise UsageError(
                f"The environment's state{jax.tree_util.keystr(path)} is a {type(leaf).__name__}. "
                "Make the state a pytree of arrays, such as a NamedTuple or a dict."
            )


def _is_key(array: jax.Array | jax.ShapeDtypeStruct) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _widen(path: tuple[object, ...], first: jax.Array, second: jax.Array) -> jax.Array:
    if first.shape != jnp.shape(second):
        raise UsageError(
            f"The environment's state{jax.tree_util.keystr(path)} has shape {first.shape} after "
            f"reset, but {jnp.shape(second)} after step."
        )
    return first if _is_key(first) else first.astype(jnp.result_type(first, second))


def _cast(value: jax.Array, like: jax.ShapeDtypeStruct) -> jax.Array:
    return value if _is_key(like) else jax.lax.convert_element_type(value, like.dtype)
