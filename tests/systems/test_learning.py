"""Short runs with default settings, and bars that chance cannot clear."""

import gymnasium
import numpy as np
import pytest

import mava_ext

pytestmark = pytest.mark.usefixtures("optimised")

RING, SPOT = "benchmarks.tasks.plane:Ring", "benchmarks.tasks.plane:Spot"


@pytest.fixture
def train(tmp_path):
    def train(env, algo, steps, **settings):
        settings = {"evaluation.episodes": 0, "env_workers": 0} | settings
        return mava_ext.train(env, algo, steps, 0, tmp_path / "run", progress=False, **settings)

    return train


def skills(team, episodes=80):
    """Every agent's return under every skill, and the lowest accuracy."""
    found = team.evaluate(episodes)["skills"].values()
    return np.array([own["returns"] for own in found]), min(own["accuracy"] for own in found)


@pytest.mark.slow
@pytest.mark.benchmarked
def test_sac_swings_the_pendulum_up_as_a_team_of_one(train):
    team, env, total = train("Pendulum-v1", "sac", 6_000), gymnasium.make("Pendulum-v1"), 0.0
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        for _ in range(200):
            observation, reward, *_ = env.step(team.act(observation))
            total += reward
    assert total / 10 > -400  # Random: -1,200.


@pytest.mark.slow
def test_discrete_sac_balances_the_pole(train):
    assert train("CartPole-v1", "sac", 8_000).evaluate(10)["return"] > 120  # Random: 22.


@pytest.mark.slow
@pytest.mark.benchmarked
def test_a_team_with_a_central_critic_spreads_out(train):
    team = train("mpe/simple_spread", "sac", 16_000, central_critic=True)
    assert team.evaluate(60)["return"] > -23  # Random: -27.


@pytest.mark.slow
@pytest.mark.benchmarked
def test_agents_with_different_specs_learn_together(train):
    team = train("mpe/simple_speaker_listener", "sac", 12_000)
    assert team.evaluate(60)["return"] > -25  # Random: -40.


@pytest.mark.slow
def test_diayn_finds_skills_and_ignores_the_task(train):
    returns, accuracy = skills(train(RING, "diayn", 6_000, skills={"count": 4}))
    assert accuracy > 0.85
    assert returns.mean() < 16


@pytest.mark.slow
@pytest.mark.benchmarked
@pytest.mark.parametrize("algo", ["diayn-smerl", "dads-smerl"])
def test_smerl_finds_skills_inside_the_margin(train, algo):
    team = train(RING, algo, 16_000, skills={"count": 4}, smerl={"target": 18, "margin": 2})
    returns, accuracy = skills(team)
    assert returns.mean() > 16
    assert accuracy > 0.75


@pytest.mark.slow
@pytest.mark.benchmarked
def test_an_unreachable_target_leaves_every_skill_on_the_task(train, caplog):
    returns, _ = skills(
        train(SPOT, "diayn-smerl", 12_000, skills={"count": 4}, smerl={"target": 99})
    )
    assert returns.min() > -2.5  # Random: -16.
    assert "smerl.target" in caplog.text


@pytest.mark.slow
def test_skills_that_stay_at_chance_are_reported_with_the_setting(train, caplog):
    # Nothing that these agents do changes what they observe.
    train("tests.toys:Scripted", "diayn", 2_000, **{"evaluation.episodes": 10})
    assert "stay at chance" in caplog.text
    assert "skills.features" in caplog.text
