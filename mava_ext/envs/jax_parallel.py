"""Any `JaxEnv` as a PettingZoo environment."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from mava_ext.envs.base import TimeStep
from mava_ext.envs.jax_env import JaxEnv
from mava_ext.envs.jax_host import HostedJaxEnv
from mava_ext.errors import UsageError
from mava_ext.specs.ids import AgentId
from mava_ext.specs.spaces import spec_to_space
from mava_ext.specs.trees import Nest


class JaxParallelEnv(ParallelEnv):
    """Masks are in `info["action_mask"]`, in the form that the action space's `sample` takes."""

    def __init__(self, env: JaxEnv, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UsageError(f"render_mode can only be 'rgb_array', not {render_mode!r}.")
        self._hosted = HostedJaxEnv(env)
        self._seeds = np.random.default_rng()
        self.metadata = {"name": type(env).__name__, "render_modes": ["rgb_array"]}
        self.render_mode, self.max_cycles = render_mode, env.episode_limit
        self.possible_agents = list(env.spec.agents)
        self.agents: list[AgentId] = []
        members = env.spec.agents.items()
        self.observation_spaces = {a: spec_to_space(spec.observations) for a, spec in members}
        self.action_spaces = {a: spec_to_space(spec.actions) for a, spec in members}
        if env.spec.state is not None:
            self.state_space = spec_to_space(env.spec.state)

    def observation_space(self, agent: AgentId) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: AgentId) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        if seed is None:
            seed = int(self._seeds.integers(2**63))
        else:
            self._seeds = np.random.default_rng(seed)
        timestep = self._accept(self._hosted.reset(seed))
        return timestep.observations, timestep.infos

    def step(self, actions: Mapping[AgentId, Nest]) -> tuple[Any, Any, Any, Any, Any]:
        timestep = self._accept(self._hosted.step(actions))
        terminated = {agent: discount == 0 for agent, discount in timestep.discounts.items()}
        truncated = {a: a in timestep.finished and not ended for a, ended in terminated.items()}
        return timestep.observations, timestep.rewards, terminated, truncated, timestep.infos

    def state(self) -> Nest:
        if self._hosted.spec.state is None:
            raise NotImplementedError("This environment has no global state.")
        return self._hosted.state()

    def render(self) -> np.ndarray | None:
        return self._hosted.render()

    def _accept(self, timestep: TimeStep) -> TimeStep:
        self.agents = list(timestep.acting)
        for agent, info in timestep.infos.items():
            if "action_mask" in info:
                info["action_mask"] = _nested(self.action_spaces[agent], iter(info["action_mask"]))
        return timestep


def _nested(space: spaces.Space, flags: Iterator[int]) -> Any:
    """Takes the flags for `space` off the front of a flat mask."""

    def choices(counts: np.ndarray) -> Any:
        return (
            tuple(map(choices, counts)) if counts.ndim else np.fromiter(flags, np.int8, int(counts))
        )

    if isinstance(space, spaces.Dict):
        return {key: _nested(part, flags) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(part, flags) for part in space)
    if isinstance(space, spaces.Discrete):
        return choices(np.asarray(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return choices(space.nvec)
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.integer):
        return choices(space.high.astype(np.int64) - space.low + 1)
    return None
