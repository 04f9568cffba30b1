"""Turn-based games, images, mixed teams and Jumanji, each judged by the environment's own values.

python -m benchmarks.environments [ROW...] [--seeds ...]
"""

from typing import Any

import gymnasium
import numpy as np

import mava_ext
from benchmarks import harness
from benchmarks.harness import Figure
from mava_ext.envs.sources.source import EnvSource

TAG, CONNECTOR = "mpe/simple_tag", "jumanji/Connector-v3"
PREDATORS = ("adversary_0", "adversary_1", "adversary_2")


def tictactoe(seed: int) -> dict[str, Figure]:
    """Trained by self-play alone; it has never met the random player that judges it."""
    team = harness.trained(
        "tictactoe",
        seed,
        "classic/tictactoe",
        "sac",
        20_000,
        config=harness.experiment("sac_tictactoe"),
    )
    env, rng = EnvSource("classic/tictactoe").build(), np.random.default_rng(seed)

    def play(side: str) -> tuple[int, int]:
        """The reward of the side that the team plays, and its illegal moves."""
        env.reset()
        result = illegal = 0
        for player in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            if terminated or truncated:
                result += reward * (player == side)
                move = None
            elif player == side:
                move = team.act({player: observation})[player]
                illegal += not observation["action_mask"][move]
            else:
                move = rng.choice(np.flatnonzero(observation["action_mask"]))
            env.step(move)
        return result, illegal

    first = np.array([play("player_1") for _ in range(500)])
    second = np.array([play("player_2") for _ in range(200)])
    return {
        "wins as first player": Figure(np.mean(first[:, 0] > 0), at_least=0.85),
        "wins as second player": Figure(np.mean(second[:, 0] > 0)),
        "illegal moves": Figure(first[:, 1].sum() + second[:, 1].sum(), at_most=0),
    }


class Spot(gymnasium.Env):
    """A bright spot lies anywhere in a noisy picture. Naming its quarter earns 1."""

    observation_space = gymnasium.spaces.Box(0, 255, (12, 12, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)
    length = 10

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return self._picture(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, self.steps = float(action == self.quarter), self.steps + 1
        return self._picture(), reward, False, self.steps == self.length, {}

    def _picture(self) -> np.ndarray:
        picture = self.np_random.integers(96, size=(12, 12, 3), dtype=np.uint8)
        self.quarter = self.np_random.integers(4)
        row, column = 6 * np.array(divmod(self.quarter, 2)) + self.np_random.integers(5, size=2)
        picture[row : row + 2, column : column + 2] = 255
        return picture


def pixels(seed: int) -> dict[str, Figure]:
    def accuracy(name: str, images: bool) -> float:
        settings = {"observation": {"images": images}, "n_step": 1, "discount": 0.5}
        settings |= {"warmup_steps": 400, "batch_size": 32, "updates_per_step": 0.25}
        team = harness.trained(name, seed, Spot, "sac", 3_000, **settings)
        env, right = Spot(), 0.0
        for episode in range(50):
            picture, _ = env.reset(seed=episode)
            for _ in range(env.length):
                picture, reward, *_ = env.step(team.act(picture))
                right += reward
        return right / (50 * env.length)

    return {
        "right answers": Figure(accuracy("pixels", True), at_least=0.9),
        "right answers, blind": Figure(accuracy("pixels-blind", False), at_most=0.33),
    }


def catches(predators: mava_ext.Team | None, prey: mava_ext.Team, seed: int) -> float:
    """The predators' mean return, which is 10 for each touch. Without a team they act at random."""
    env, rng, total, episodes = EnvSource(TAG).build(), np.random.default_rng(seed), 0.0, 100
    for _ in range(episodes):
        observations, _ = env.reset(seed=int(rng.integers(2**31)))
        while env.agents:
            actions = {agent: rng.integers(5) for agent in env.agents}
            for team, agents in ((predators, PREDATORS), (prey, ("agent_0",))):
                if team:
                    actions |= team.act({agent: observations[agent] for agent in agents})
            observations, rewards, *_ = env.step(actions)
            total += rewards[PREDATORS[0]]
    return total / episodes


def tag(seed: int) -> dict[str, Figure]:
    """Prey learns by DQN among random predators. Then it is frozen, and predators learn by SAC."""
    groups = {"adversary": {"algo": "random"}, "agent": {"algo": "dqn"}}
    earlier = harness.trained("tag-prey", seed, TAG, "sac", 8_000, groups=groups, batch_size=64)
    groups = {"adversary": {"share_weights": True}, "agent": {"frozen": str(earlier.path)}}
    team = harness.trained("tag", seed, TAG, "sac", 24_000, groups=groups, batch_size=64)
    chance = catches(None, earlier, seed)
    return {
        "random predators' return": Figure(chance),
        "trained predators' return": Figure(catches(team, earlier, seed), at_least=2 * chance),
    }


def connector(seed: int) -> dict[str, Figure]:
    """Jumanji's ten agents on a grid of ten by ten, by Jumanji's own count of connections."""
    quiet = {"evaluation": {"every": 0, "episodes": 0}}

    def connected(algo: str, steps: int) -> float:
        team = harness.trained(f"connector-{algo}", seed, CONNECTOR, algo, steps, **quiet)
        scores = team.evaluate(episodes=128, seed=seed, greedy=algo != "random")
        return scores["metrics"]["ratio_connections"]

    chance = connected("random", 64)
    return {
        "share connected at random": Figure(chance),
        "share connected by PPO": Figure(connected("ppo", 100_000), at_least=2 * chance),
    }


ROWS = {"tictactoe": tictactoe, "pixels": pixels, "tag": tag, "connector": connector}

if __name__ == "__main__":
    harness.main(ROWS)
