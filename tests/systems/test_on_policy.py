"""PPO in each loop, and the mixers' known answers."""

import numpy as np
import pytest

import mava_ext
from mava_ext.runs.metrics import read_metrics
from tests.systems.cues import CUES, follows_cues
from tests.systems.puzzles import TWO_STEP

QUIET = {"progress": False, "evaluation.every": 0, "checkpoint.every": 0, "network.hidden": [16]}
PPO = {**QUIET, "num_envs": 8, "ppo": {"rollout": 16, "learning_rate": 0.02}, "discount": 0.5}


@pytest.mark.parametrize("loop", ["compiled", "host"])
def test_ppo_learns_once_from_each_fresh_rollout(loop, tmp_path):
    once = {"ppo.epochs": 1, "ppo.minibatches": 1, "normalize_observations": False}
    team = mava_ext.train(CUES, "ppo", 40 * 128, 0, tmp_path, loop=loop, **PPO, **once)
    lines = read_metrics(tmp_path)
    assert follows_cues(team) and lines[-1]["updates"] == 39
    # The one gradient step starts from the policy that acted, so every ratio is 1.
    assert max(line.get("kl", 0) for line in lines) < 1e-6


@pytest.mark.slow
def test_mappo_learns_continuous_actions_for_many_seeds_at_once(tmp_path):
    settings = {"central_critic": True, "env_args": {"continuous": True}, "evaluation.episodes": 40}
    teams = mava_ext.train_seeds(CUES, "ppo", 3_000, [0, 1], tmp_path, **PPO, **settings)
    for team in teams:
        first, *_, last = (line for line in team.metrics if "train_return" in line)
        shares = [line["train_return"] / line["episode_length"] for line in (first, last)]
        assert shares[0] < 0.5 and shares[1] > 0.8


@pytest.mark.parametrize(
    ("mixer", "uneven", "value"),
    [
        ("vdn", False, 7),
        pytest.param("qmix", False, 8, marks=[pytest.mark.slow, pytest.mark.benchmarked]),
        pytest.param("qmix", True, 8, marks=pytest.mark.slow),
    ],
)
def test_the_two_step_game(mixer, uneven, value, tmp_path):
    settings = {"mixer": mixer, "dqn.epsilon": 1.0, "env_args": {"uneven": uneven}}
    team = mava_ext.train(TWO_STEP, "dqn", 5_000, 0, tmp_path, **QUIET, **settings)
    assert team.scores["return"] == value


def test_a_mixer_says_what_it_optimises_when_rewards_differ(tmp_path, caplog):
    settings = {"mixer": "vdn", "env_args": {"selfish": True}, "evaluation.episodes": 0}
    team = mava_ext.train(TWO_STEP, "dqn", 1_200, 0, tmp_path, **QUIET, **settings)
    assert caplog.text.count("the mean of their rewards") == 1
    assert np.isfinite(team.metrics[-1]["critic_loss"])
