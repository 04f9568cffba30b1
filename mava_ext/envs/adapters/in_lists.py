"""Teams in the forms of HARL and PyMARL, which hold each agent's values at its place in a list."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from mava_ext.envs.adapters.gym_api import seeded_reset, takes_seed
from mava_ext.envs.adapters.wrapped import WrappedEnv
from mava_ext.envs.adapters.zoo_specs import spec_from_spaces, spec_like
from mava_ext.envs.base import TimeStep, UserEnv
from mava_ext.errors import UsageError
from mava_ext.specs.forms import MASK, by_position, infos_by_agent, is_sequence
from mava_ext.specs.ids import AgentId
from mava_ext.specs.trees import Nest


class _ListTeam(WrappedEnv):
    """Every agent stays until the episode ends, so that a fallen one shares the later reward."""

    def _describe(self, observations: Sequence[Any], actions: Sequence[Any], state: Nest) -> None:
        """Sets the spec, from each agent's spaces and a sample of the state."""
        self._agents = [f"agent_{i}" for i in range(len(actions))]
        seen = by_position(self._agents, list(observations), "observation spaces")
        pairs = {agent: (seen[agent], actions[i]) for i, agent in enumerate(self._agents)}
        state_spec = None if state is None else spec_like(np.asarray(state))
        self.spec = spec_from_spaces(pairs, container="list", state=state_spec)

    def _timestep(
        self,
        observations: Any,
        masks: Any,
        rewards: Any = 0.0,
        infos: Any = None,
        discount: float | None = None,
    ) -> TimeStep:
        """A `discount` ends the episode."""
        agents, infos = self._agents, infos_by_agent(self.spec, infos)
        legal = {} if masks is None else by_position(agents, masks, "available actions")
        if np.size(rewards) == 1:
            rewards = [rewards] * len(agents)
        timestep = TimeStep(
            acting=agents,
            finished=(),
            observations=by_position(agents, observations, "observations"),
            rewards=by_position(agents, rewards, "rewards"),
            discounts={},
            infos={a: {**(infos.get(a) or {}), MASK: _or_no_op(legal.get(a))} for a in agents},
        )
        if discount is None:
            return timestep
        return self.truncate(timestep)._replace(discounts=dict.fromkeys(agents, discount))


class HarlTeam(_ListTeam):
    """`reset` gives (observations, states, masks), and `step` gives six values."""

    def __init__(self, env: UserEnv) -> None:
        super().__init__(env)
        self._takes_seed = takes_seed(env)
        states = self._states = seeded_reset(env, 0, self._takes_seed)[1]
        self._one_for_each = len(states) == len(env.action_space) and np.ndim(states[0]) > 0
        self._alike = self._one_for_each and all(np.array_equal(x, states[0]) for x in states)
        # For StarCraft, an observation's space is a list that starts with its size.
        seen = [_box(x[:1]) if isinstance(x, list) else x for x in env.observation_space]
        self._describe(seen, env.action_space, self.state())

    def reset(self, seed: int) -> TimeStep:
        observations, self._states, masks = seeded_reset(self.env, seed, self._takes_seed)
        return self._timestep(observations, masks)

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        result = self.env.step(_joined([np.atleast_1d(actions[a]) for a in self._agents]))
        if len(result) != 6:
            raise UsageError(
                f"The environment's step() returned {len(result)} values. In HARL's form it must "
                "return (observations, states, rewards, dones, infos, available_actions)."
            )
        observations, self._states, rewards, dones, infos, masks = result
        discount = None
        if np.all(dones):
            info = infos_by_agent(self.spec, infos).get(self._agents[0]) or {}
            discount = float(bool(info.get("bad_transition") or info.get("TimeLimit.truncated")))
        return self._timestep(observations, masks, rewards, infos, discount)

    def state(self) -> Nest:
        """The state that all agents are given, or else all of theirs end to end."""
        if self._alike:
            return self._states[0]
        return np.concatenate(self._states, axis=None) if self._one_for_each else self._states


class PymarlTeam(_ListTeam):
    """Getters give the observations, state and masks, and `step` gives (reward, done, info)."""

    def __init__(self, env: UserEnv) -> None:
        super().__init__(env)
        self._takes_seed, self._steps = takes_seed(env), 0
        seeded_reset(env, 0, self._takes_seed)
        about = _optional(env, "get_env_info") or {}
        self.episode_limit = about.get("episode_limit") or getattr(env, "episode_limit", None)
        # FACMAC's environments give spaces, since their actions are continuous.
        actions = about.get("action_spaces")
        self._has_masks = actions is None or isinstance(actions[0], spaces.Discrete)
        actions = actions or [spaces.Discrete(len(mask)) for mask in self._masks()]
        seen = [_box(np.shape(observation)) for observation in env.get_obs()]
        self._describe(seen, actions, _optional(env, "get_state"))

    def reset(self, seed: int) -> TimeStep:
        seeded_reset(self.env, seed, self._takes_seed)
        self._steps = 0
        return self._timestep(self.env.get_obs(), self._masks())

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        result = self.env.step(_joined([actions[agent] for agent in self._agents]))
        self._steps += 1
        if len(result) == 3:
            (reward, done, info), truncated = result, False
        elif len(result) == 5:
            _, reward, done, truncated, info = result
        else:
            raise UsageError(
                f"The environment's step() returned {len(result)} values. It must return "
                "PyMARL's (reward, done, info), or EPyMARL's (observations, reward, terminated, "
                "truncated, info)."
            )
        discount = None
        if np.all(done):
            discount = float(isinstance(info, Mapping) and bool(info.get("episode_limit")))
        elif np.all(truncated) or self._steps == self.episode_limit:
            discount = 1.0
        return self._timestep(self.env.get_obs(), self._masks(), reward, info, discount)

    def state(self) -> Nest:
        return self.env.get_state()

    def _masks(self) -> Any:
        if not self._has_masks:
            return None
        if (masks := _optional(self.env, "get_avail_actions")) is not None:
            return masks
        return [self.env.get_avail_agent_actions(i) for i in range(self.env.n_agents)]


def has_harl_form(env: UserEnv) -> bool:
    """The on-policy repository's particle tasks declare a state too, but `reset` gives none."""
    if not hasattr(env, "share_observation_space"):
        return False
    start = seeded_reset(env, 0, takes_seed(env))
    if not (isinstance(start, tuple | list) and len(start) == 3 and is_sequence(start[0])):
        return False
    return len(start[0]) == len(env.action_space) and is_sequence(start[0][0])


def has_pymarl_form(env: UserEnv) -> bool:
    """An environment with spaces may have such getters as helpers, but no `get_env_info`."""
    masked = hasattr(env, "get_avail_actions") or hasattr(env, "get_avail_agent_actions")
    if hasattr(env, "possible_agents") or not hasattr(env, "get_obs"):
        return False
    return hasattr(env, "get_env_info") or (masked and not hasattr(env, "action_space"))


def _optional(env: UserEnv, method: str) -> Any:
    """PyMARL's base class has every method, and raises from those that a task leaves out."""
    with contextlib.suppress(NotImplementedError):
        return getattr(env, method, lambda: None)()
    return None


def _box(shape: Sequence[int]) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, tuple(shape), np.float32)


def _joined(actions: Sequence[Nest]) -> Any:
    """One array with a row for each agent, or a list if their actions differ in shape."""
    return np.array(actions) if len(set(map(np.shape, actions))) == 1 else actions


def _or_no_op(mask: Any) -> Any:
    """A fallen agent may have no legal action. It takes the first, which is StarCraft's no-op."""
    if isinstance(mask, list | np.ndarray) and np.size(mask) and not np.any(mask):
        return np.arange(np.size(mask)) == 0
    return mask
