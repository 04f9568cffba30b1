"""Small tasks for SQL, CRR and AQuaDem, and the scripted teachers that they learn from.

`python -m benchmarks.tasks.demonstrated NAME...` writes the datasets that `systems/` names.
"""

import argparse
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import jax
import numpy as np
from pettingzoo import ParallelEnv

import mava_ext
from mava_ext.envs.sources.source import EnvSource

Teacher = Callable[[np.ndarray], Any]
"""From one agent's observation to its action."""


def _box(size: int, bound: float = np.inf) -> gymnasium.spaces.Box:
    return gymnasium.spaces.Box(-bound, bound, (size,), np.float32)


class FourGoals(gymnasium.Env):
    """A point starts near the origin, and pays for its distance to the nearest of four goals."""

    GOALS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    observation_space, action_space = _box(2), _box(2, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.t = self.np_random.normal(0, 0.02, 2), 0
        return np.float32(self.position), {}

    def step(self, action):
        self.position, self.t = np.clip(self.position + 0.2 * action, -1.4, 1.4), self.t + 1
        distances = np.linalg.norm(self.GOALS - self.position, axis=1)
        arrived = bool(distances.min() < 0.2)
        info = {"goal": int(distances.argmin())} if arrived else {}
        return np.float32(self.position), arrived - distances.min(), arrived, self.t == 30, info


class Obstacle(gymnasium.Env):
    """A point must get from (0, -1) to (0, 1), touching neither the disc between nor a wall."""

    observation_space, action_space = _box(2), _box(2, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.t = self.np_random.normal([0, -1], 0.02), 0
        return np.float32(self.position), {}

    def step(self, action):
        self.position, self.t = self.position + 0.15 * action, self.t + 1
        crashed = bool(np.linalg.norm(self.position) < 0.35 or np.abs(self.position).max() > 1.5)
        arrived = bool(np.linalg.norm(self.position - [0, 1]) < 0.2)
        reward = float(arrived) - crashed
        return np.float32(self.position), reward, arrived or crashed, self.t == 40, {}


class Couriers(ParallelEnv):
    """Two agents with momentum must each reach and hold a target, and share the reward.

    Each sees the way to its own target, its velocity, and the way from its partner to theirs.
    """

    possible_agents = ("courier_0", "courier_1")

    def observation_space(self, agent):
        return _box(6)

    def action_space(self, agent):
        return _box(2, 1)

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        self.offset = np.random.default_rng(seed).uniform(-1, 1, (2, 2))
        self.velocity = np.zeros((2, 2))
        return self._observe(), self._each({})

    def step(self, actions):
        self.velocity = 0.5 * self.velocity + 0.1 * np.stack([actions[a] for a in self.agents])
        self.offset, self.t = self.offset - self.velocity, self.t + 1
        self.agents = self.agents if self.t < 25 else []
        reward = -np.linalg.norm(self.offset, axis=1).mean()
        return self._observe(), *map(self._each, (reward, False, not self.agents, {}))

    def _observe(self):
        seen = np.concatenate([self.offset, self.velocity, self.offset[::-1]], axis=1)
        return dict(zip(self.possible_agents, np.float32(seen), strict=True))

    def _each(self, value):
        return dict.fromkeys(self.possible_agents, value)


def courier(seen: np.ndarray) -> np.ndarray:
    return np.clip(5 * seen[:2] - 4 * seen[2:4], -1, 1)


def around_obstacle(side: int) -> Teacher:
    def teacher(seen: np.ndarray) -> np.ndarray:
        way = ([0.7 * side, 0] if seen[1] < -0.1 else [0, 1]) - seen
        return way / np.linalg.norm(way)

    return teacher


def swing_up(seen: np.ndarray) -> np.ndarray:
    """Pendulum: pumps in the energy of the upright position, then balances."""
    cos, sin, speed = seen
    if cos > 0.9:
        return np.clip([-10 * np.arctan2(sin, cos) - 2 * speed], -2, 2)
    missing = 15 * (1 - cos) - speed**2 / 2
    return np.clip([missing * np.copysign(1, speed)], -2, 2)


def balance(seen: np.ndarray) -> int:
    """CartPole."""
    return int(seen @ [0.1, 0.3, 3, 1] > 0)


def rock(seen: np.ndarray) -> np.ndarray:
    """MountainCarContinuous: pushes the way that the car is rolling."""
    return np.array([0.8 if seen[1] > 0 else -0.8])


def to_landmark(index: int) -> Teacher:
    """simple_spread: heads for one landmark, braking as it nears."""

    def teacher(seen: np.ndarray) -> int:
        x, y = seen[4 + 2 * index : 6 + 2 * index] - 0.3 * seen[:2]
        return int(np.argmax([0.05, -x, x, -y, y]))

    return teacher


def demonstrate(
    env: str, teachers: Teacher | dict[str, Teacher] | None, seed: int, noise: float = 0.0
) -> Iterator[dict[str, Any]]:
    """Endless episodes for `mava_ext.save_dataset`, played through the environment's own API.

    One teacher serves every agent; with none, actions are random.
    `noise` is in half-ranges of a continuous action.
    """
    game, rng = EnvSource(env).build(), np.random.default_rng(seed)
    alone = isinstance(game, gymnasium.Env)

    def choose(agent: Any, seen: np.ndarray) -> Any:
        teacher = teachers[agent] if isinstance(teachers, dict) else teachers
        space = game.action_space if alone else game.action_space(agent)
        if isinstance(space, gymnasium.spaces.Discrete):
            return teacher(seen) if teacher else rng.integers(space.n)
        action = teacher(seen) if teacher else rng.uniform(space.low, space.high)
        action = rng.normal(action, noise * (space.high - space.low) / 2)
        return np.float32(action.clip(space.low, space.high))

    while True:
        seen, _ = game.reset(seed=int(rng.integers(2**31)))
        episode = {"observations": [seen], "actions": [], "rewards": [], "terminations": []}
        states, over = [], False
        while not over:
            states += [game.state()] if hasattr(game, "state_space") else []
            action = choose(None, seen) if alone else {a: choose(a, seen[a]) for a in game.agents}
            seen, reward, terminated, truncated, _ = game.step(action)
            for values, value in zip(
                episode.values(), (seen, action, reward, terminated), strict=True
            ):
                values.append(value)
            over = terminated or truncated if alone else not game.agents
        if not alone:
            episode = {
                field: {agent: [step[agent] for step in steps] for agent in steps[0]}
                for field, steps in episode.items()
            }
        yield episode | ({"state": [*states, game.state()]} if states else {})


def mean_return(episodes: list[dict[str, Any]]) -> float:
    rewards = [episode["rewards"] for episode in episodes]
    by_agent = [list(own.values()) if isinstance(own, dict) else [own] for own in rewards]
    return float(np.mean([np.sum(own, axis=-1).mean() for own in by_agent]))


def goal_shares(team: Any, episodes: int) -> np.ndarray:
    """How often the sampling policy of a team trained on `FourGoals` reaches each goal."""
    env, counts = FourGoals(), np.zeros(len(FourGoals.GOALS))
    for episode in range(episodes):
        (seen, info), over = env.reset(seed=episode), False
        while not over:
            seen, _, arrived, late, info = env.step(team.act(seen, greedy=False))
            over = arrived or late
        if info:
            counts[info["goal"]] += 1
    return counts / episodes


def first_moves(team: Any) -> np.ndarray:
    """[K, 2]: the candidates of a team trained on `Obstacle`, at the start between the two ways."""
    learner = team._system.learner.groups[0].learner
    seen = learner.layout.blank_observation(1)._replace(vector=np.float32([[0, -1]]))
    policy = jax.tree.map(lambda x: x[0], team.params[0])
    return np.asarray(jax.jit(learner.candidates)(policy, seen))[0]


FOUR_GOALS, OBSTACLE, COURIERS = (
    f"benchmarks.tasks.demonstrated:{name}" for name in ("FourGoals", "Obstacle", "Couriers")
)
# Environment, teacher, episodes and noise. A task's expert and random sets hold equally many steps.
DATASETS = {
    "pendulum-expert": ("Pendulum-v1", swing_up, 100, 0.0),
    "pendulum-random": ("Pendulum-v1", None, 100, 0.0),
    "cartpole-expert": ("CartPole-v1", balance, 20, 0.0),
    "cartpole-random": ("CartPole-v1", None, 450, 0.0),
    "spread-expert": (
        "mpe/simple_spread",
        {f"agent_{i}": to_landmark(i) for i in range(3)},
        500,
        0.0,
    ),
    "spread-random": ("mpe/simple_spread", None, 500, 0.0),
    "obstacle-left": (OBSTACLE, around_obstacle(-1), 25, 0.1),
    "obstacle-right": (OBSTACLE, around_obstacle(1), 25, 0.1),
    "mountain-car": ("MountainCarContinuous-v0", rock, 25, 0.2),
    "couriers": (COURIERS, courier, 100, 0.5),
}


def make_dataset(name: str, folder: Any, seed: int = 0) -> float:
    """Writes one of `DATASETS`, and gives its mean return."""
    env, teacher, count, noise = DATASETS[name]
    own_seed = len(DATASETS) * seed + list(DATASETS).index(name)
    episodes = list(itertools.islice(demonstrate(env, teacher, own_seed, noise), count))
    mava_ext.save_dataset(folder, episodes, env)
    return mean_return(episodes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="+", choices=DATASETS)
    for name in parser.parse_args().names:
        print(f"datasets/{name}: mean return {make_dataset(name, f'datasets/{name}'):.4g}")
