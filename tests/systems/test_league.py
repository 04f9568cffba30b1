"""A league of past selves, win rates and ratings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from scipy.special import expit

import mava_ext
from mava_ext.cli import main
from mava_ext.envs.jax_env import JaxEnv, JaxStep
from mava_ext.errors import UsageError
from mava_ext.play.ratings import ratings
from mava_ext.play.team import past_selves_of
from mava_ext.specs import AgentSpec, TeamSpec

QUIET = {"progress": False, "evaluation.every": 0, "checkpoint.every": 0, "network.hidden": [16]}
SIDES = {"red": ["red_0", "red_1"], "blue": ["blue_0", "blue_1"]}
CARDS = 6


class Quiz(JaxEnv):
    """Two against two. Each player sees a card, and the side that names more of its own wins."""

    episode_limit = 1
    spec = TeamSpec(
        dict.fromkeys(
            (*SIDES["red"], *SIDES["blue"]),
            AgentSpec(specs.DiscreteArray(CARDS), specs.DiscreteArray(CARDS)),
        )
    )

    def reset(self, key):
        cards = jax.random.randint(key, (4,), 0, CARDS)
        return cards, dict(zip(self.spec.agents, cards, strict=True))

    def step(self, key, cards, actions):
        signs = np.float32([1, 1, -1, -1])
        right = jnp.stack([actions[agent] for agent in self.spec.agents]) == cards
        rewards = dict(zip(self.spec.agents, signs * jnp.sign(right @ signs), strict=True))
        return JaxStep(*self.reset(key), rewards, True)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    settings = QUIET | {"league.size": 3, "ppo.rollout": 16, "ppo.learning_rate": 5e-3}
    return mava_ext.train(Quiz, "ppo", 8_192, 0, tmp_path_factory.mktemp("quiz"), **settings)


def test_the_team_beats_its_past_selves_and_is_rated_above_them(team):
    result = mava_ext.crossplay([team.path], 100, past_selves=True, env=Quiz)
    assert result["sides"] == SIDES and result["steps"][0] == 0
    np.testing.assert_allclose(result["steps"][1:], [2_730, 5_460, 8_192], atol=800)
    wins, returns = np.array(result["win_rates"]), np.array(result["returns"])
    np.testing.assert_allclose(wins, (returns + 1) / 2)
    assert wins[-1, 0] > 0.9 > 0.1 > wins[0, -1]
    assert np.argmin(result["ratings"]) == 0 and sum(result["ratings"]) == pytest.approx(
        0, abs=1e-6
    )


def test_results_are_kept_for_each_past_self_and_the_harder_are_drawn_more(team):
    returns = team._pool_state[-1].returns.mean
    assert returns[0] > 0.7 and returns[2] < returns[0] - 0.3
    league = mava_ext.assembly.system.System(team.config, team.spec).learner
    chances = league.chances(team._pool_state)
    assert chances.sum() == pytest.approx(1) and chances[2] > 2 * chances[0] > 0

    seating = league._draw(jax.random.key(0), team._pool_state, 400).seating
    red, blue = (np.asarray(seats) for seats in seating)
    assert (red[:, 0] == red[:, 1]).all() and not ((red >= 0) & (blue >= 0)).any()
    assert (red >= 0).mean() == pytest.approx(0.25, abs=0.08)


@pytest.mark.slow
def test_a_league_resumes_and_its_report_and_table_show_ratings(team, tmp_path, capsys):
    resumed = mava_ext.resume(team.path, steps=8_448, progress=False)
    before, after = (past_selves_of(x)[1].params for x in (team, resumed))
    jax.tree.map(np.testing.assert_array_equal, before, after)
    assert main(["report", str(team.path), "--out", str(page := tmp_path / "a.html")]) == 0
    assert "Elo rating over training" in page.read_text("utf-8")
    assert main(["crossplay", str(team.path), "--past-selves"]) == 0
    assert "rating" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.benchmarked
def test_a_league_learns_from_replay_beside_partners(team, tmp_path):
    settings = QUIET | {"league.size": 2, "partners.runs": [team.path], "partners.checkpoints": 1}
    other = mava_ext.train(Quiz, "dqn", 3_000, 0, tmp_path, sides=SIDES, **settings)
    assert len(past_selves_of(other)) == 2 and (other._pool_state[-1].returns.rows > 0).all()
    assert other.metrics[-1]["eval_return"] > 0.5


def test_ratings_recover_strengths_whatever_the_first_sides_advantage():
    strengths = np.array([-200.0, 0.0, 200.0])
    rates = expit((strengths[:, None] - strengths + 150) * np.log(10) / 400)
    np.testing.assert_allclose(ratings(rates, 10**6), strengths, atol=0.5)
    assert np.isfinite(ratings(np.array([[0.5, 0], [1, 0.5]]), 10)).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sides": {"all": list(Quiz.spec.agents)}}, "two sides that learn.*use partners"),
        ({"sides": SIDES, "groups.blue.algo": "random"}, "two sides that learn"),
        ({"sides": SIDES, "algo": "dqn", "mixer": "vdn"}, "cannot learn from one value"),
    ],
)
def test_what_cannot_work_is_refused(settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        mava_ext.train(Quiz, steps=2_000, out=tmp_path / "run", league={"size": 2}, **settings)
    assert not (tmp_path / "run").exists()
