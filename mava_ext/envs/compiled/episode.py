"""One copy of a `JaxEnv`, checked and cast, with a time limit and a record of who is alive."""

import itertools
import numbers
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mava_ext.envs.compiled.arrays import Members, jax_dtype, read, stack
from mava_ext.envs.infos import SHAPING_KEY, measures_in, shaping_in
from mava_ext.envs.jax_env import ByAgent, EnvState, JaxEnv, JaxStep, Stacked
from mava_ext.errors import UsageError
from mava_ext.specs.actions import mask_size
from mava_ext.specs.arrays import Array, select
from mava_ext.specs.forms import MASK
from mava_ext.specs.ids import AgentId
from mava_ext.specs.signatures import check_count
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import describe, flatten, leaves, unflatten


class EpisodeState(NamedTuple):
    inner: EnvState  # the environment's own state
    alive: jax.Array  # bool [A]
    time: jax.Array  # int32


class Signals(NamedTuple):
    """The environment's outputs at one step."""

    observations: tuple[list[jax.Array], ...]  # the leaves [N, ...] of each group's observations
    masks: tuple[jax.Array | None, ...]  # flat flags [N, size], for each group that has any
    masked: np.ndarray  # bool [A]: the agent has a mask there
    state: list[jax.Array]  # the leaves of the global state, if asked for
    rewards: jax.Array  # float32 [A]; 0 for agents that were gone already
    done: jax.Array  # bool [A]: the agent's episode has just ended
    terminated: jax.Array  # bool [A]: it ended by termination, not truncation
    diverged: jax.Array  # bool [A]: it terminated with a NaN or infinite observation


class JaxEpisode:
    """Pure `reset` and `step` whose outputs have the spec's shapes and dtypes, or a UsageError."""

    def __init__(
        self,
        env: JaxEnv,
        limit: int | None = None,
        with_state: bool = True,
        groups: Sequence[Sequence[str]] | None = None,
    ) -> None:
        """`groups` holds the keys of each group's agents. By default they are the spec's."""
        name = type(env).__name__
        if not isinstance(env, JaxEnv):
            raise UsageError(f"{name} must derive from mava_ext.envs.jax_env.JaxEnv.")
        if not isinstance(getattr(env, "spec", None), TeamSpec):
            raise UsageError(f"{name}.spec must be a mava_ext.specs.TeamSpec.")
        if env.spec.turn_based:
            raise UsageError(f"{name} is turn-based, but a JaxEnv moves all its agents at once.")
        longest = check_count(f"{name}.episode_limit", getattr(env, "episode_limit", None))
        self.limit = longest if limit is None else min(longest, check_count("episode_limit", limit))
        self.env, self.spec = env, env.spec
        self._with_state = with_state and env.spec.state is not None
        keys = env.spec.keys
        groups = groups or [[keys[agent] for agent in ids] for ids in env.spec.groups.values()]
        places = {key: place for place, key in enumerate(keys.values())}
        self.groups = [Members(env.spec, [places[key] for key in group]) for group in groups]
        self._team = Members(env.spec, range(len(keys)))
        if env.stacked_actions and len({describe(g.spec.actions) for g in self.groups}) > 1:
            raise UsageError(f"{name}.stacked_actions needs the same action spec for every agent.")

    def reset(self, key: Array) -> tuple[EpisodeState, Signals]:
        inner, observations = self._reset(key)
        inner = jax.tree.map(_cast, inner, self._inner_types)
        everybody = jnp.ones(len(self.spec.agents), bool)
        signals = self._observe(inner, observations)
        return EpisodeState(inner, everybody, jnp.zeros((), np.int32)), signals

    def step(
        self, key: Array, state: EpisodeState, actions: Sequence[Sequence[ArrayLike]]
    ) -> tuple[EpisodeState, Signals]:
        """`actions` holds the leaves [N, ...] of each group's actions."""
        step, team = self._step(key, state.inner, actions), self._team
        inner = jax.tree.map(_cast, step.state, self._inner_types)
        time = state.time + 1
        terminated = state.alive & team.scalars(step.terminated, "terminated", bool)
        truncated = team.scalars(step.truncated, "truncated", bool) | (time >= self.limit)
        done = terminated | (state.alive & truncated)
        rewards = jnp.where(state.alive, team.scalars(step.rewards, "reward", np.float32), 0)
        signals = self._observe(inner, step.observations)
        signals = signals._replace(rewards=rewards, done=done, terminated=terminated)
        after = EpisodeState(inner, state.alive & ~done, time)
        return after, self._without_divergence(signals, state.alive)

    def measures(self, inner: EnvState) -> dict[str, Array]:
        """float32 [A] by name: the numbers in each agent's info, and NaN where it has none."""
        if isinstance(infos := self.infos(inner), Stacked):
            found = jax.vmap(measures_in, axis_size=len(infos))(self._team.rows(infos, "info"))
            return {name: x.reshape(len(infos)).astype(np.float32) for name, x in found.items()}
        each = [measures_in(infos.get(agent, {})) for agent in self.spec.agents]
        names = dict.fromkeys(name for numbers in each for name in numbers)
        return {name: _as_numbers([own.get(name, np.nan) for own in each]) for name in names}

    def shaping(self, inner: EnvState) -> jax.Array | None:
        """float32 [A], if the environment gives any."""
        if isinstance(infos := self.infos(inner), Stacked):
            if SHAPING_KEY not in infos.rows:
                return None
            return self._team.scalars(Stacked(infos, infos.rows[SHAPING_KEY]), SHAPING_KEY, "f4")
        found = [shaping_in(infos.get(agent, {}), agent) for agent in self.spec.agents]
        if all(bonus is None for bonus in found):
            return None
        return _as_numbers([0.0 if bonus is None else bonus for bonus in found])

    @cached_property
    def measure_names(self) -> list[str]:
        return list(jax.eval_shape(self.measures, self._inner_types))

    @cached_property
    def idle_actions(self) -> list[list[np.ndarray]]:
        """For each group, the leaves [N, ...] of actions in its space."""
        return [
            [
                np.tile(np.clip(0, *leaf.bounds()), len(group.agents))
                .astype(jax_dtype(leaf.spec))
                .reshape(len(group.agents), *leaf.spec.shape)
                for leaf in leaves(group.spec.actions)
            ]
            for group in self.groups
        ]

    def masked_agents(self) -> list[AgentId]:
        """The agents that have masks outside their observations."""
        found: list[AgentId] = []

        def look() -> None:
            masks = self._masks(self._reset(jax.random.key(0))[0])
            found.extend(itertools.compress(self.spec.agents, self._has_mask(masks)))

        jax.eval_shape(look)
        return [agent for agent in found if mask_size(self.spec.agents[agent].actions)]

    def infos(self, inner: EnvState) -> ByAgent:
        """A dict for any of the agents."""
        infos = self.env.infos(inner)
        if isinstance(infos, Stacked):
            fits = isinstance(infos.rows, Mapping)
        else:
            fits = isinstance(infos, Mapping) and all(
                agent in self.spec.agents and isinstance(info, Mapping)
                for agent, info in infos.items()
            )
        if not fits:
            raise UsageError("The environment's infos must return a dict of dicts, by agent id.")
        return infos

    def _reset(self, key: Array) -> tuple[EnvState, ByAgent]:
        result = self.env.reset(key)
        if not isinstance(result, tuple) or len(result) != 2:
            raise UsageError("The environment's reset must return (state, observations).")
        return result

    def _step(self, key: Array, inner: EnvState, actions: Sequence[Sequence[ArrayLike]]) -> JaxStep:
        result = self.env.step(key, inner, self._by_agent(actions))
        if not isinstance(result, tuple) or len(result) != len(JaxStep._fields):
            raise UsageError(f"The environment's step must return ({', '.join(JaxStep._fields)}).")
        return JaxStep(*result)

    def _by_agent(self, actions: Sequence[Sequence[ArrayLike]]) -> ByAgent:
        stacks = [
            list(map(jnp.asarray, values, map(jax_dtype, flatten(group.spec.actions))))
            for group, values in zip(self.groups, actions, strict=True)
        ]
        if self.env.stacked_actions:
            order = np.argsort([place for group in self.groups for place in group.places])
            columns = zip(*stacks, strict=True)
            joined = [x[0] if len(x) == 1 else jnp.concatenate(x)[order] for x in columns]
            return Stacked(self.spec.agents, unflatten(self._team.spec.actions, joined))
        found: dict[AgentId, Any] = {}
        for group, rows in zip(self.groups, stacks, strict=True):
            found.update(Stacked(group.agents, unflatten(group.spec.actions, rows)))
        return {agent: found[agent] for agent in self.spec.agents}

    @cached_property
    def _inner_types(self) -> Any:
        """Types that hold the state both after `reset` and after `step`: 0 may become 0.5."""

        def widened() -> Any:
            key = jax.random.key(0)
            first = self._reset(key)[0]
            _check_arrays(first)
            first = jax.tree.map(jnp.asarray, first)
            second = self._step(key, first, self.idle_actions).state
            trees: list[Any] = [jax.tree.structure(state) for state in (first, second)]
            if trees[0] != trees[1]:
                raise UsageError(
                    f"The environment's state is {trees[0]} after reset, but {trees[1]} after "
                    "step. Give both the same structure."
                )
            return jax.tree_util.tree_map_with_path(_widen, first, second)

        return jax.eval_shape(widened)

    def _observe(self, inner: EnvState, observations: ByAgent) -> Signals:
        """The signals for these observations, with zero rewards and no agent done."""
        by_group = tuple(
            group.read(observations, group.spec.observations, "observation")
            for group in self.groups
        )
        masks = self._masks(inner)
        flags = tuple(group.masks(masks) for group in self.groups)
        state = []
        if self._with_state:
            state = read(self.spec.state, self.env.global_state(inner), "global_state")
        false = jnp.zeros(len(self.spec.agents), bool)
        masked = self._has_mask(masks)
        return Signals(by_group, flags, masked, state, false.astype(np.float32), *[false] * 3)

    def _without_divergence(self, signals: Signals, alive: jax.Array) -> Signals:
        """Zeroes the NaNs of an agent that terminated with them. No target reads those values."""
        diverged, cleaned = jnp.zeros_like(alive), []
        for group, arrays in zip(self.groups, signals.observations, strict=True):
            broken = group.take(signals.terminated) & _not_finite(arrays, len(group.agents))
            cleaned.append([finite_where(broken, array) for array in arrays])
            diverged = diverged.at[np.array(group.places)].set(broken)
        all_terminated = (signals.terminated == alive).all()
        return signals._replace(
            observations=tuple(cleaned),
            state=[finite_where(all_terminated, array) for array in signals.state],
            rewards=finite_where(diverged, signals.rewards),
            diverged=diverged,
        )

    def _masks(self, inner: EnvState) -> ByAgent:
        """Those of `action_masks`, or else any in the infos."""
        masks = self.env.action_masks(inner)
        if not isinstance(masks, Mapping) or any(agent not in self.spec.agents for agent in masks):
            raise UsageError("The environment's action_masks must return a dict by agent id.")
        infos = self.infos(inner)
        if isinstance(infos, Stacked):
            in_infos: ByAgent = Stacked(infos, infos.rows[MASK]) if MASK in infos.rows else {}
        else:
            in_infos = {agent: info[MASK] for agent, info in infos.items() if MASK in info}
        return {**in_infos, **masks} if in_infos and masks else masks or in_infos

    def _has_mask(self, masks: ByAgent) -> np.ndarray:
        if isinstance(masks, Stacked):
            return np.ones(len(masks), bool)
        return np.array([masks.get(agent) is not None for agent in self.spec.agents])


def _as_numbers(numbers: Sequence[ArrayLike]) -> jax.Array:
    arrays = [x if isinstance(x, jax.Array) else np.asarray(x, np.float32) for x in numbers]
    return stack([x.reshape(()) if x.ndim else x for x in arrays]).astype(np.float32)


def _not_finite(arrays: Sequence[jax.Array], count: int) -> jax.Array:
    """bool [count]: the rows in which any of the arrays is NaN or infinite."""
    found = jnp.zeros(count, bool)
    for array in arrays:
        if array.dtype.kind == "f":
            found |= ~jnp.isfinite(array).all(axis=tuple(range(1, array.ndim)))
    return found


def finite_where(condition: Array, array: Array) -> jax.Array:
    """`array` with 0 for each NaN or infinity, in the rows where the condition holds."""
    if array.dtype.kind != "f":
        return jnp.asarray(array)
    return jnp.asarray(select(condition, jnp.where(jnp.isfinite(array), array, 0), array, jnp))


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
