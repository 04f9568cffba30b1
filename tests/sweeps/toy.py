"""A task whose return is known, and which misbehaves for as long as a file says so."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np

ENV = f"{__file__}:Toy"
LENGTH, STEPS, TROUBLE_AT = 5, 200, 130

# Nothing learns, which spares these tests most of the compiling.
SHARED = f"""
env = '{ENV}'
algo = "random"
steps = {STEPS}
num_envs = 1
train_every = 10
evaluation.episodes = 2
"""


class Toy(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, reward=1.0, orders=""):
        self._reward, self._orders, self._total = reward, Path(orders or "no orders"), 0

    def reset(self, seed=None, options=None):
        self._step = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self._step, self._total = self._step + 1, self._total + 1
        if self._orders.exists():
            self._obey(self._orders.read_text())
        return np.zeros(1, np.float32), self._reward, False, self._step == LENGTH, {}

    def _obey(self, order):
        if order == "hang":
            self._orders.write_text("hanging")
            time.sleep(600)
        if self._total == TROUBLE_AT or order == "die":
            if order == "raise":
                raise RuntimeError("the toy broke")
            if order == "die once":
                self._orders.unlink()
            os._exit(1)


def write_sweep(folder, text, shared=SHARED):
    path = folder / "sweep.toml"
    path.write_text(f"{shared}\n{text}")
    return path
