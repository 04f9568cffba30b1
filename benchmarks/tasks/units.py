"""Tiny tasks whose rewards and observations come in any units, and every method's score on them."""

import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import mava_ext


class _Task(gymnasium.Env):
    """Rewards are multiplied by `pay`, and observations by `size`. The best return is `pay`."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)

    def __init__(self, pay: float = 1.0, size: float = 1.0, continuous: bool = False) -> None:
        self.pay, self.size, self.continuous = pay, size, continuous
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(4)

    def choice(self, action: Any) -> int:
        """One of four. A continuous action chooses by the quarter of its range that it is in."""
        return min(int((action[0] + 1) * 2), 3) if self.continuous else int(action)

    def show(self, place: int) -> np.ndarray:
        return (self.size * (np.arange(4) == place)).astype(np.float32)


class Signal(_Task):
    """For ten steps, naming the lit one of four lamps pays. Random play earns a quarter."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.lamp = 0, self.np_random.integers(4)
        return self.show(self.lamp), {}

    def step(self, action):
        reward = self.pay * (self.choice(action) == self.lamp) / 10
        self.t, self.lamp = self.t + 1, self.np_random.integers(4)
        return self.show(self.lamp), reward, False, self.t == 10, {}


class Ladder(_Task):
    """The top of a ladder pays and ends the episode. Each rung has its own way up, a way down, and
    two actions that do nothing. Random play arrives within the 20 steps in a third of episodes."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.rung = 0
        return self.show(0), {}

    def step(self, action):
        move = (1, 0, -1, 0)[(self.choice(action) + self.rung) % 4]
        self.t, self.rung = self.t + 1, max(self.rung + move, 0)
        top = self.rung == 4
        return self.show(self.rung), self.pay * top, top, self.t == 20, {}


class Rooms(_Task):
    """Each action leads to its own room, for skills to differ in. The second room pays a little."""

    def __init__(self, ends: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(-1), {}

    def step(self, action):
        self.t, room = self.t + 1, self.choice(action)
        over = self.t == 10
        return self.show(room), self.pay * (room == 1) / 10, over and self.ends, over, {}


_CONTINUOUS = {"env_args": {"continuous": True}}
METHODS: dict[str, dict[str, Any]] = {
    **{name: {"algo": name} for name in ("sac", "sql", "dqn", "ppo", "crr")},
    **{f"{name}-continuous": {"algo": name} | _CONTINUOUS for name in ("sac", "sql", "ppo", "crr")},
    "aquadem": {"algo": "aquadem"} | _CONTINUOUS,
    **{name: {"algo": "dqn", "mixer": name} for name in ("vdn", "qmix")},
    **{name: {"algo": name} for name in ("diayn-smerl", "dads-smerl", "metra-smerl", "domino")},
    **{name: {"algo": name, "skills.count": 2} for name in ("diayn", "dads", "metra")},
    "hierarchy": {"algo": "hierarchy"},
}
_FROM_DATA, _NO_TASK = ("crr", "aquadem"), ("diayn", "dads", "metra")


def score(method: str, goal: bool, pay: float, size: float, steps: int, seed: int = 0) -> float:
    """The share of the best return that the method earns with its defaults.

    For skills that never see the task's reward, it is how often they are told apart.
    """
    settings = dict(METHODS[method])
    env, algo = Ladder if goal else Signal, settings.pop("algo")
    args = {"pay": pay, "size": size} | settings.pop("env_args", {})
    if algo in (*_NO_TASK, "hierarchy"):
        env, args = Rooms, args | {"ends": goal}

    with tempfile.TemporaryDirectory() as scratch:

        def train(algo: str, out: str, **more: Any) -> mava_ext.Team:
            more |= {"env_args": args, "evaluation.episodes": 0, "checkpoint.every": 0}
            return mava_ext.train(
                env, algo, steps, seed, Path(scratch, out), progress=False, **more
            )

        if algo in _FROM_DATA:
            settings["dataset"] = Path(scratch, "data")
            mava_ext.record(train("random", "random").path, episodes=200, out=settings["dataset"])
        if algo == "hierarchy":
            settings["hierarchy.skills"] = train("diayn", "skills", skills={"count": 4}).path
        scores = train(algo, "run", **settings).evaluate(40)
    return scores["verdict"]["accuracy"] if algo in _NO_TASK else scores["return"] / pay
