"""A `JaxEnv` stepped from Python, one copy at a time."""

import copy
import dataclasses
import functools
import hashlib
import itertools
import pickle
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np

from mava_ext._jax import Effort, host_device, top_level_jit
from mava_ext.envs.base import TeamEnv, TimeStep
from mava_ext.envs.compiled.episode import EpisodeState, JaxEpisode, Signals
from mava_ext.envs.jax_env import JaxEnv, Stacked
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Array
from mava_ext.specs.ids import AgentId
from mava_ext.specs.observations import read_leaf
from mava_ext.specs.team import Masked, TeamSpec
from mava_ext.specs.trees import Nest, leaves, map_leaves

_KEPT_PROGRAMS = 32


class HostedJaxEnv(TeamEnv):
    """One copy on the CPU: a step is one compiled call, which returns one buffer."""

    def __init__(self, env: JaxEnv, effort: Effort = "light") -> None:
        episode = JaxEpisode(env)
        self.env, self.spec, self.episode_limit = env, env.spec, episode.limit
        self._program = _shared(_Program(env, effort))
        self._groups, self._idle = episode.groups, episode.idle_actions
        self._action_leaves = [list(leaves(group.spec.actions)) for group in self._groups]
        self._places = {
            agent: (g, i)
            for g, group in enumerate(self._groups)
            for i, agent in enumerate(group.agents)
        }
        self._cpu = host_device()
        self._traced = jax.device_put([getattr(env, name) for name in env.traced], self._cpu)
        self._carry: Any = None
        self._alive = np.zeros(len(env.spec.agents), bool)
        self._state: list[np.ndarray] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy goes on with the same episode. Devices and compiled code cannot be copied."""
        episode = {"_carry": self._carry, "_alive": self._alive, "_state": self._state}
        return HostedJaxEnv, (self.env,), episode | {"spec": self.spec}

    def reset(self, seed: int) -> TimeStep:
        # Arguments that are committed to the CPU keep this call there, and all later steps.
        words = jax.device_put(np.random.SeedSequence(seed).generate_state(2), self._cpu)
        return self._timestep(*self._program.reset(self._traced, words))

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        if not self._alive.any():
            raise UsageError("No episode is running: call reset first.")
        values = [[idle.copy() for idle in group] for group in self._idle]
        for agent in itertools.compress(self.spec.agents, self._alive):
            self._read_action(actions, agent, values)
        return self._timestep(*self._program.step(self._traced, self._carry, values))

    def spec_with_masks(self) -> TeamSpec:
        if not (agents := JaxEpisode(self.env).masked_agents()):
            return self.spec
        masked: dict[AgentId, Masked] = dict.fromkeys(agents, "always")
        return dataclasses.replace(self.spec, masked=masked, mask_source="info")

    def state(self) -> Nest:
        return _as_specified(self.spec.state, self._state) if self._state else None

    def render(self) -> np.ndarray | None:
        if self._carry is None:
            return None
        return self.env.render(jax.device_get(self._carry[1].inner))

    def _read_action(self, actions: Mapping[AgentId, Nest], agent: AgentId, values: Nest) -> None:
        g, i = self._places[agent]
        try:
            if agent not in actions:
                raise UsageError("action is missing")
            for leaf, buffer in zip(self._action_leaves[g], values[g], strict=True):
                buffer[i] = read_leaf(leaf, actions[agent], "action")
        except UsageError as error:
            raise UsageError(f"Agent {self.spec.keys[agent]!r}: {error}.") from None

    def _timestep(self, carry: Any, packed: "_PackedTree") -> TimeStep:
        self._carry = carry
        self._alive, signals, agent_infos = packed.unpack()
        self._state = signals.state
        if isinstance(agent_infos, dict):
            agent_infos = list(Stacked(self.spec.agents, agent_infos).values())
        acting, finished, observations, rewards, discounts, infos = [], [], {}, {}, {}, {}
        for i, (agent, agent_spec) in enumerate(self.spec.agents.items()):
            if self._alive[i]:
                acting.append(agent)
            elif signals.done[i]:
                finished.append(agent)
            else:
                continue
            g, member = self._places[agent]
            arrays = [values[member] for values in signals.observations[g]]
            observations[agent] = _as_specified(agent_spec.observations, arrays)
            rewards[agent] = float(signals.rewards[i])
            discounts[agent] = 0.0 if signals.terminated[i] else 1.0
            infos[agent] = agent_infos[i]
            if signals.masked[i]:
                infos[agent]["action_mask"] = signals.masks[g][member].astype(np.int8)
        return TimeStep(acting, finished, observations, rewards, discounts, infos)


def _as_specified(spec: Nest, values: Sequence[np.ndarray]) -> Nest:
    """Copies of `values`, in the nest and the dtypes of `spec`."""
    remaining = iter(values)
    return map_leaves(lambda leaf: np.array(next(remaining), leaf.dtype), spec)


@functools.partial(jax.tree_util.register_dataclass, data_fields=["data"], meta_fields=["layout"])
@dataclasses.dataclass
class _PackedTree:
    """A pytree as one array of bytes: each array that leaves a compiled call has its own cost."""

    data: Array
    layout: tuple[Any, np.dtype]  # the tree's structure, and a record with a field for each leaf

    @classmethod
    def pack(cls, tree: Any) -> "_PackedTree":
        arrays, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, tree))
        record = np.dtype([(f"f{i}", array.dtype, array.shape) for i, array in enumerate(arrays)])
        flat = (array.astype(np.uint8) if array.dtype == bool else array for array in arrays)
        parts = [jax.lax.bitcast_convert_type(array, np.uint8).ravel() for array in flat]
        return cls(jnp.concatenate(parts), (structure, record))

    def unpack(self) -> Any:
        structure, record = self.layout
        return structure.unflatten(np.array(self.data).view(record)[0])


class _Program:
    """An environment's compiled functions. Two are equal if the classes and attributes are."""

    def __init__(self, env: JaxEnv, effort: Effort) -> None:
        # Tracing happens later, when the caller may have changed its own object.
        self._env = copy.copy(env)
        self._identity = fingerprint(env), effort
        self.reset, self.step = (top_level_jit(x, effort) for x in (self._reset, self._step))

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Program) and self._identity == other._identity

    def _episode(self, traced: list[Array]) -> JaxEpisode:
        return JaxEpisode(with_traced(self._env, traced))

    def _reset(self, traced: list[Array], words: jax.Array) -> tuple[Any, _PackedTree]:
        episode = self._episode(traced)
        key, env_key = jax.random.split(jax.random.wrap_key_data(words, impl="threefry2x32"))
        return _outputs(episode.env, key, *episode.reset(env_key))

    def _step(self, traced: list[Array], carry: Any, actions: Nest) -> tuple[Any, _PackedTree]:
        episode = self._episode(traced)
        key, env_key = jax.random.split(jax.random.wrap_key_data(carry[0], impl="threefry2x32"))
        return _outputs(episode.env, key, *episode.step(env_key, carry[1], actions))


def _outputs(
    env: JaxEnv, key: jax.Array, state: EpisodeState, signals: Signals
) -> tuple[Any, _PackedTree]:
    infos = env.infos(state.inner)
    in_order: Any
    if isinstance(infos, Stacked):
        in_order = dict(infos.rows)
    else:
        in_order = [dict(infos.get(agent, {})) for agent in env.spec.agents]
    return (jax.random.key_data(key), state), _PackedTree.pack((state.alive, signals, in_order))


def with_traced(env: JaxEnv, values: Sequence[Array]) -> JaxEnv:
    """A copy of the environment whose `traced` attributes are `values`."""
    env = copy.copy(env)
    vars(env).update(zip(env.traced, values, strict=True))
    return env


def fingerprint(env: JaxEnv) -> Hashable:
    """Equal for two environments that can share compiled code: only `traced` values may differ."""
    fixed = {name: value for name, value in vars(env).items() if name not in env.traced}
    # The spec caches things in itself as it is used.
    fixed["spec"] = repr((list(env.spec.agents), env.spec.to_json()))
    try:
        return type(env), hashlib.sha256(cloudpickle.dumps(fixed)).digest()
    except (pickle.PicklingError, TypeError, ValueError):
        return object()


@functools.lru_cache(_KEPT_PROGRAMS)
def _shared(program: _Program) -> _Program:
    """The first of the programs that are equal to this one."""
    return program
