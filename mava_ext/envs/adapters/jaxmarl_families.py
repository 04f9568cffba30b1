"""A `JaxEnv` for each family of JaxMARL environments. They differ in how episodes end.

JaxMARL is optional and untyped, so its objects are `Any`.
"""

import copy
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from mava_ext._jax import quick_key
from mava_ext.envs import pictures
from mava_ext.envs.base import UserEnv
from mava_ext.envs.compiled.arrays import stack
from mava_ext.envs.jax_env import ByAgent, JaxEnv, JaxStep, Stacked
from mava_ext.specs.actions import mask_size
from mava_ext.specs.arrays import Array
from mava_ext.specs.forms import MASK
from mava_ext.specs.spaces import jax_space_to_spec
from mava_ext.specs.team import AgentSpec, TeamSpec, check_team_size
from mava_ext.specs.trees import map_leaves

_REWARD_FOR_A_SOUP = 20


class State(NamedTuple):
    inner: Any  # JaxMARL's own state
    world: jax.Array | None  # the global state
    infos: ByAgent  # from the latest step; zeros after a reset


class Adapter(JaxEnv):
    """For environments in which every end within `episode_limit` steps is a termination.

    MPE and SMAX read their clock before they advance it, and so would take one step too many.
    """

    def __init__(self, env: UserEnv, limit: int | None = None) -> None:
        self._env, self.episode_limit = env, int(env.max_steps if limit is None else limit)
        check_team_size(len(env.agents))
        example, state = jax.eval_shape(lambda: env.reset(jax.random.key(0)))
        agents = {
            agent: AgentSpec(
                jax_space_to_spec(
                    env.observation_space(agent),
                    f"{agent}'s observation",
                    jax.tree.map(_bytes_as_floats, example[agent]),
                ),
                jax_space_to_spec(env.action_space(agent), f"{agent}'s action"),
            )
            for agent in env.agents
        }
        world = jax.eval_shape(self._world, example, state)
        world_spec = None if world is None else specs.Array(world.shape, np.float32)
        self.spec = TeamSpec(agents, state=world_spec)
        self._maskable = [agent for agent, spec in agents.items() if mask_size(spec.actions)]

    def reset(self, key: Array) -> tuple[State, ByAgent]:
        observations, inner = self._env.reset(key)
        state = State(inner, self._world(observations, inner), self._first_infos(key, inner))
        return state, observations

    def step(self, key: Array, state: State, actions: ByAgent) -> JaxStep:
        # JaxMARL's `step` would reset, and throw away the final observation.
        observations, inner, rewards, dones, info = self._env.step_env(key, state.inner, actions)
        after = State(inner, self._world(observations, inner), self._by_agent(info))
        return JaxStep(after, observations, rewards, self._ended(dones))

    def action_masks(self, state: State) -> ByAgent:
        try:
            masks = self._env.get_avail_actions(state.inner) if self._maskable else {}
        except NotImplementedError:
            return {}
        return {agent: masks[agent] for agent in self._maskable if agent in masks}

    def global_state(self, state: State) -> jax.Array | None:
        return state.world

    def infos(self, state: State) -> ByAgent:
        return state.infos

    def _world(self, observations: ByAgent, inner: Any) -> jax.Array | None:
        return observations.get("world_state")

    def _ended(self, dones: ByAgent) -> ByAgent | jax.Array:
        own = stack([jnp.asarray(dones[agent]) for agent in self.spec.agents])
        return Stacked(self.spec.agents, own | dones["__all__"])

    def _first_infos(self, key: Array, inner: Any) -> ByAgent:
        """Zeros in the form of a step's infos, since a state keeps one form throughout.

        Masks among them allow everything.
        """
        actions = {
            agent: map_leaves(lambda leaf: jnp.asarray(leaf.generate_value()), spec.actions)
            for agent, spec in self.spec.agents.items()
        }
        shapes = jax.eval_shape(lambda: self._by_agent(self._env.step_env(key, inner, actions)[4]))

        def first(name: Hashable, nest: Any) -> Any:
            return jax.tree.map(lambda x: jnp.full(x.shape, name == MASK, x.dtype), nest)

        return {a: {name: first(name, x) for name, x in info.items()} for a, info in shapes.items()}

    def _by_agent(self, info: Mapping[Hashable, Any]) -> ByAgent:
        """JaxMARL's info is by name, and then a dict or an array by agent, or one value for all."""
        own = self.spec.agents
        agents = list(own)

        def part(value: Any, index: int) -> Any:
            if isinstance(value, Mapping):
                return value.get(agents[index], value)
            return value[index] if getattr(value, "shape", None) == (len(agents),) else value

        return {
            agent: {name: part(value, i) for name, value in info.items() if name not in own}
            | dict(info.get(agent, {}))
            for i, agent in enumerate(agents)
        }


class TimedAdapter(Adapter):
    """For environments that raise one flag for both termination and their time limit."""

    def step(self, key: Array, state: State, actions: ByAgent) -> JaxStep:
        # An end is a termination if it would also have come with more time. The compiler keeps
        # only what the second flags need.
        with_more_time = copy.copy(self._env)
        with_more_time.max_steps += 1
        dones = with_more_time.step_env(key, state.inner, actions)[3]
        return super().step(key, state, actions)._replace(terminated=self._ended(dones))


class MpeAdapter(Adapter):
    def render(self, state: State) -> np.ndarray:
        return pictures.particles(self._env, state.inner)


class SmaxAdapter(Adapter):
    """Both armies learn."""

    def step(self, key: Array, state: State, actions: ByAgent) -> JaxStep:
        # Not in `reset`, where XLA would repeat Philox's draw for each pair of units.
        return super().step(quick_key(key), state, actions)

    def render(self, state: State) -> np.ndarray:
        return pictures.battle(self._env, self._units(state))

    def infos(self, state: State) -> ByAgent:
        alive, allies = self._units(state).unit_alive, self._env.num_allies
        won = alive[:allies].any() & ~alive[allies:].any()
        return {agent: {"win_rate": won} for agent in self._env.agents[:allies]}

    def _units(self, state: State) -> Any:
        return state.inner

    def _first_infos(self, key: Array, inner: Any) -> ByAgent:
        """SMAX's own info is empty, and its step is slow to trace."""
        return self._by_agent({})

    def _ended(self, dones: ByAgent) -> jax.Array:
        """Fallen units stay, with one legal action, since they share in the team's later reward."""
        return dones["__all__"]


class EnemySmaxAdapter(SmaxAdapter):
    """The allies learn, and the environment plays the enemy."""

    def _units(self, state: State) -> Any:
        return state.inner.state


class SmaxEntities(EnemySmaxAdapter):
    """Each unit in sight is a row. An enemy's ends with its number, which the attacks go by."""

    def __init__(self, env: UserEnv) -> None:
        super().__init__(env)
        own = next(iter(self.spec.agents.values()))
        shapes = jax.eval_shape(self._as_sets, np.zeros(own.observations.shape, np.float32))
        seen = {key: specs.Array(x.shape, x.dtype) for key, x in shapes.items()}
        agents = dict.fromkeys(self.spec.agents, own._replace(observations=seen))
        self.spec = TeamSpec(agents, state=self.spec.state)

    def reset(self, key: Array) -> tuple[State, ByAgent]:
        state, observations = super().reset(key)
        return state, self._for_each(observations)

    def step(self, key: Array, state: State, actions: ByAgent) -> JaxStep:
        step = super().step(key, state, actions)
        return step._replace(observations=self._for_each(step.observations))

    def _for_each(self, observations: ByAgent) -> ByAgent:
        vectors = stack([observations[agent] for agent in self.spec.agents])
        return Stacked(self.spec.agents, jax.vmap(self._as_sets)(vectors))

    def _as_sets(self, vector: jax.Array) -> dict[str, jax.Array]:
        env = self._env
        mates, own = env.num_allies - 1, len(env.own_features)
        rows = vector[:-own].reshape(mates + env.num_enemies, -1)
        numbers = rows[mates:].any(axis=-1, keepdims=True) * np.eye(
            env.num_enemies, dtype=np.float32
        )
        enemies = jnp.concatenate([rows[mates:], numbers], axis=-1)
        return {"own": vector[-own:], "allies": rows[:mates], "enemies": enemies}


class OvercookedAdapter(Adapter):
    """Only the time limit ends an episode. Infos count the soups delivered so far."""

    def step(self, key: Array, state: State, actions: ByAgent) -> JaxStep:
        step = super().step(key, state, actions)
        for agent, info in step.state.infos.items():
            soups = step.rewards[agent] / _REWARD_FOR_A_SOUP
            info["deliveries"] = state.infos[agent]["deliveries"] + soups
        return step._replace(terminated=False)

    def render(self, state: State) -> np.ndarray:
        return pictures.kitchen(np.asarray(self._env.get_obs(state.inner)["agent_0"]))

    def _first_infos(self, key: Array, inner: Any) -> ByAgent:
        return self._by_agent({"shaped_reward": jnp.zeros(()), "deliveries": jnp.zeros(())})


class JaxNavAdapter(TimedAdapter):
    def action_masks(self, state: State) -> ByAgent:
        """Every action is always legal."""
        return {}

    def _world(self, observations: ByAgent, inner: Any) -> jax.Array:
        return self._env.get_world_state(inner)


class HanabiAdapter(Adapter):
    def __init__(self, env: UserEnv) -> None:
        # A turn uses up a card or a hint, and a hint comes back only for a card.
        super().__init__(env, 2 * int(env.deck_size) + env.max_info_tokens + env.num_agents)

    def action_masks(self, state: State) -> ByAgent:
        return self._env.get_legal_moves(state.inner)


def _bytes_as_floats(array: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    """Overcooked's uint8 planes are counts and flags, which must not be scaled as a picture."""
    return jax.ShapeDtypeStruct(array.shape, np.float32) if array.dtype == np.uint8 else array
