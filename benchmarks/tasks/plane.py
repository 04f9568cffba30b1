"""Two small continuous team tasks, for checking SMERL. Neither has a preset."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Plane(ParallelEnv):
    """Two agents start near the middle of a square, see their position, and choose a velocity."""

    metadata: ClassVar[dict[str, Any]] = {"name": "plane"}
    possible_agents: ClassVar[list[str]] = ["ant", "bee"]
    max_cycles = 20

    def reward(self, position: np.ndarray) -> float:
        raise NotImplementedError

    def observation_space(self, agent: str) -> spaces.Box:
        return spaces.Box(-2.0, 2.0, (2,))

    def action_space(self, agent: str) -> spaces.Box:
        return spaces.Box(-1.0, 1.0, (2,))

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        starts = np.random.default_rng(seed).uniform(-0.05, 0.05, (2, 2)).astype(np.float32)
        self.agents, self._steps = list(self.possible_agents), 0
        self._positions = dict(zip(self.agents, starts, strict=True))
        return self._positions, {agent: {} for agent in self.agents}

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        self._steps += 1
        self._positions = {
            agent: np.clip(position + 0.2 * actions[agent], -2, 2)
            for agent, position in self._positions.items()
        }
        rewards = {agent: self.reward(position) for agent, position in self._positions.items()}
        agents, over = self.agents, self._steps == self.max_cycles
        self.agents = [] if over else agents
        flags = dict.fromkeys(agents, False), dict.fromkeys(agents, over)
        return self._positions, rewards, *flags, {agent: {} for agent in agents}


class Ring(Plane):
    """Every point of a ring is equally good. The best return is about 19."""

    def reward(self, position: np.ndarray) -> float:
        return 1.0 - 2.0 * abs(float(np.hypot(*position)) - 0.6)


class Spot(Plane):
    """Only one point is good, so diversity costs return. The best return is about -0.7."""

    def reward(self, position: np.ndarray) -> float:
        return -float(np.hypot(*(position - 0.5)))
