"""Published tasks as a user's own environments: with no name, and in other units."""

import dataclasses
from typing import Any

import gymnasium
import jax
import numpy as np
from dm_env import specs
from pettingzoo.utils import BaseParallelWrapper

from mava_ext.envs.jax_env import ByAgent, JaxEnv, JaxStep
from mava_ext.envs.sources.source import EnvSource


@dataclasses.dataclass(frozen=True)
class Units:
    rewards: float
    observations: float

    def observe(self, values: Any) -> Any:
        """Scaled, and shifted so that 0 has no special meaning."""
        return (self.observations * (values + 0.5)).astype(np.float32)

    def box(self, space: gymnasium.Space) -> gymnasium.spaces.Box:
        return gymnasium.spaces.Box(-np.inf, np.inf, space.shape, np.float32)


def disguised(name: str, args: dict[str, Any], rewards: float, observations: float) -> Any:
    """The environment `name`, with its rewards scaled, and its observations shifted and scaled."""
    env, units = EnvSource(name, args).build(), Units(rewards, observations)
    if isinstance(env, JaxEnv):
        return _Compiled(env, units)
    if isinstance(env, gymnasium.Env):
        env = gymnasium.wrappers.TransformReward(env, lambda reward: rewards * reward)
        space = units.box(env.observation_space)
        return gymnasium.wrappers.TransformObservation(env, units.observe, space)
    return _Parallel(env, units)


class _Compiled(JaxEnv):
    def __init__(self, env: JaxEnv, units: Units) -> None:
        self._env, self._units, self.episode_limit = env, units, env.episode_limit
        agents = {
            agent: spec._replace(observations=specs.Array(spec.observations.shape, np.float32))
            for agent, spec in env.spec.agents.items()
        }
        self.spec = dataclasses.replace(env.spec, agents=agents)

    def reset(self, key: jax.Array) -> tuple[Any, ByAgent]:
        state, observations = self._env.reset(key)
        return state, self._observe(observations)

    def step(self, key: jax.Array, state: Any, actions: ByAgent) -> JaxStep:
        step = self._env.step(key, state, actions)
        rewards = jax.tree.map(lambda reward: self._units.rewards * reward, step.rewards)
        return step._replace(observations=self._observe(step.observations), rewards=rewards)

    def action_masks(self, state: Any) -> ByAgent:
        return self._env.action_masks(state)

    def global_state(self, state: Any) -> Any:
        return self._units.observe(self._env.global_state(state))

    def infos(self, state: Any) -> ByAgent:
        def converted(name: str, value: Any) -> Any:
            return self._units.rewards * value if name == "shaped_reward" else value

        return {
            agent: {name: converted(name, value) for name, value in info.items()}
            for agent, info in self._env.infos(state).items()
        }

    def _observe(self, observations: ByAgent) -> ByAgent:
        return {agent: self._units.observe(observations[agent]) for agent in self.spec.agents}


class _Parallel(BaseParallelWrapper):
    def __init__(self, env: Any, units: Units) -> None:
        super().__init__(env)
        self._units = units

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self._units.box(self.env.observation_space(agent))

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        observations, infos = self.env.reset(seed=seed)
        return jax.tree.map(self._units.observe, observations), infos

    def step(self, actions: Any) -> tuple[Any, ...]:
        observations, rewards, *rest = self.env.step(actions)
        rewards = {agent: self._units.rewards * reward for agent, reward in rewards.items()}
        return jax.tree.map(self._units.observe, observations), rewards, *rest

    def state(self) -> np.ndarray:
        return self._units.observe(self.env.state())
