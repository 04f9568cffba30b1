"""Memory, in whole runs: it is learned, and its state is kept apart for each life."""

import numpy as np
import pytest

import mava_ext
from mava_ext.errors import UsageError
from tests.systems import tiny_runs
from tests.systems.cues import saved_rows
from tests.systems.puzzles import RECALL, StaggeredRecall

QUIET = {"progress": False, "evaluation": {"every": 0, "episodes": 200}, "checkpoint.every": 0}
GRU = {"network": {"memory": 16, "sequence_length": 4, "burn_in": 2}}
STEPS = {"dqn": 4_000, "sac": 4_000, "ppo": 25_000}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["dqn", "ppo", pytest.param("sac", marks=pytest.mark.benchmarked)])
def test_a_cue_is_remembered_for_five_steps_only_with_memory(algo, tmp_path, optimised):
    def score(name, **settings):
        team = mava_ext.train(RECALL, algo, STEPS[algo], 0, tmp_path / name, **QUIET, **settings)
        return team.scores["return"]

    assert score("with", network={"memory": 32}) > 0.95
    if algo == "dqn":  # One control shows that the task needs memory.
        assert score("without") < 0.6


@pytest.mark.slow
def test_history_remembers_it_too(tmp_path):
    history = {"observation": {"history": 6}, "network": {"hidden": [16]}}
    team = mava_ext.train(RECALL, "dqn", 2_500, 0, tmp_path, **QUIET, **history)
    assert team.scores["return"] > 0.95


@pytest.fixture(scope="module")
def staggered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staggered")
    settings = {"algo": "dqn", "steps": 3_000, "num_envs": 4, "updates_per_step": 0.25, "n_step": 2}
    settings |= {"replay.size": 200, "dqn.learning_rate": 0.01, "dqn.epsilon": 0.5}
    settings |= {"checkpoint": {"every": 0}, "log_every": 1000, "dqn.target_update_every": 10}
    return tiny_runs.train(folder, StaggeredRecall, **GRU, **settings)


def test_memory_starts_at_zero_with_each_life_and_passes_from_step_to_step(staggered):
    (rows,) = saved_rows(staggered).groups
    starts, follows = rows.valid & rows.first, rows.valid & ~rows.first
    assert starts.any(axis=(0, 1)).all() and not rows.memory[starts].any()
    assert rows.memory[follows].any(axis=-1).all()
    whole = (rows.valid & rows.next_valid & (rows.span == 2))[:, :-2]
    np.testing.assert_array_equal(rows.next_memory[:, :-2][whole], rows.memory[:, 2:][whole])


def test_an_actor_remembers_for_agents_that_come_and_go(staggered):
    env, actor, earned = StaggeredRecall(), mava_ext.load(staggered.path).actor(), 0
    for seed in range(20):
        observations, _ = env.reset(seed)
        actor.reset()
        while env.agents:
            observations, rewards, *_ = env.step(
                actor.act({a: observations[a] for a in env.agents})
            )
            earned += sum(rewards.values())
    assert earned == 40
    with pytest.raises(UsageError, match=r"team\.actor\(\)"):
        staggered.act(observations)


def test_a_run_with_memory_resumes_with_its_sequences(staggered):
    before = tiny_runs.counters(staggered.path)["updates"]
    mava_ext.resume(staggered.path, 3_032, StaggeredRecall, progress=False)
    assert tiny_runs.counters(staggered.path)["updates"] == before + 8


def test_in_a_turn_based_game_memory_follows_each_players_own_moves(tmp_path):
    settings = {
        "algo": "random",
        "groups": {"z": {"agents": ["z"], "algo": "dqn", "n_step": 1, **GRU}},
    }
    team = tiny_runs.train(
        tmp_path, "tests.toys:Turns", steps=64, checkpoint={"every": 0}, **settings
    )
    rows = saved_rows(team).groups[list(team.spec.groups).index("z")]
    follows = (rows.valid & ~rows.first)[:, 1:]
    assert rows.memory[:, 1:][follows].any() and not rows.memory[rows.valid & rows.first].any()
    np.testing.assert_array_equal(rows.memory[:, 1:][follows], rows.next_memory[:, :-1][follows])
