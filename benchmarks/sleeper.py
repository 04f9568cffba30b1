"""An environment that takes time but no CPU, like a simulator on another machine."""

import time
from typing import Any

import gymnasium
import numpy as np

_EPISODE_STEPS = 25


class Sleeper(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (4,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, seconds: float = 0.02) -> None:
        self._seconds, self._steps = seconds, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._steps = 0
        return self.np_random.random(4, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        time.sleep(self._seconds)
        self._steps += 1
        over = self._steps == _EPISODE_STEPS
        return self.np_random.random(4, np.float32), float(action), False, over, {}
