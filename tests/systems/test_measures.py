import json

import numpy as np
import pytest

import mava_ext
from mava_ext.cli import main
from mava_ext.play.evaluation.diversity import pair_distances
from mava_ext.skills.recognition import explained_share, recognise
from mava_ext.specs.arrays import Action, Layout
from tests.systems.made_runs import HEADINGS, make_run


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return mava_ext.load(make_run(tmp_path_factory.mktemp("run"), env_args={"wants": [0, 2]}))


def test_each_skill_gets_its_return_and_is_recognised(team):
    scores = team.evaluate(12)
    assert scores["return"] == pytest.approx(4 / 3)
    assert [own["returns"] for own in scores["skills"].values()] == [[4, 0, 0], [0, 0, 4]]
    own = scores["skills"]["a"]
    assert (own["accuracy"], own["confusion"]) == (1, (4 * np.eye(3)).tolist())
    assert own["accuracy_interval"] == pytest.approx([12 / (12 + 1.96**2), 1])


def test_few_episodes_give_no_accuracy_and_say_why(team):
    own = team.evaluate(11)["skills"]["a"]
    assert own["accuracy"] is None and "confusion" not in own
    assert "4 episodes of each of the 3 skills" in own["note"]


def test_coverage_counts_cells_of_the_stated_size(team):
    # Three rays of four unit steps from the origin; at size 3, each reaches one more cell.
    assert team.evaluate(12)["coverage"] == {
        "mean": 13,
        "agents": {"a": 13, "b": 13},
        "cell_size": 0.1,
        "states": 60,
    }
    assert team.evaluate(12, cell_size=3)["coverage"]["mean"] == 4
    assert team.evaluate(12, skills=1)["coverage"]["mean"] == 5


def test_only_termination_counts_as_termination(team):
    lives = {"a": (0, 2, "terminated"), "b": (0, 4, "truncated")}
    scores = team.evaluate(12, env_args={"lives": lives})
    assert scores["terminated"] == {"mean": 0.5, "agents": {"a": 1, "b": 0}}
    assert scores["skills"]["a"]["terminated"] == [1, 1, 1]


def test_an_agent_that_never_plays_has_no_figures(team):
    scores = team.evaluate(12, env_args={"lives": {"a": (0, 2), "b": None}})
    assert scores["agents"]["b"] is scores["terminated"]["agents"]["b"] is None
    assert scores["skills"]["b"]["returns"] == [None] * 3 and scores["coverage"]["agents"]["b"] == 0
    json.dumps(scores, allow_nan=False)


def test_diversity_is_0_for_equal_behaviour_and_1_for_disjoint_actions(team):
    assert team.evaluate(12, skills=1)["snd"] == 0
    assert team.evaluate(12, skills={"a": 0, "b": 2})["snd"] == 1


def favour_first(learners):
    """Agent a always takes action 0, and b is uniform."""
    learners[0].actor.params["policy_0"]["b"][0, 0] = 50


def greedy_apart(learners):
    learners[0].critic.params["critic0_0"]["b"][:] = np.eye(3)[:2]


def softly_apart(learners):
    learners[0].critic.params["critic0_0"]["b"][:] = np.log([[0.6, 0.2, 0.2], [0.2, 0.6, 0.2]])


@pytest.mark.parametrize(
    ("algo", "weights", "expected"),
    [("sac", favour_first, 2 / 3), ("dqn", greedy_apart, 0.99), ("sql", softly_apart, 0.4)],
)
def test_diversity_is_the_total_variation_of_any_learner(tmp_path, algo, weights, expected):
    settled = {"dqn": {"epsilon": 0.01, "epsilon_decay": 0}}
    scores = mava_ext.load(make_run(tmp_path, algo=algo, weights=weights, **settled)).evaluate(10)
    assert scores["snd"] == pytest.approx(expected, abs=0.03)
    assert "skills" not in scores and scores["coverage"]["mean"] == 5


def test_agents_with_different_spaces_have_no_diversity(tmp_path):
    run = make_run(tmp_path, "tests.toys:OddIds", "random", None, env_args={"ids": "names"})
    assert mava_ext.load(run).evaluate(1)["snd"] is None


def test_continuous_distances_match_the_closed_form_for_gaussians():
    means, spreads = np.array([[0, 0], [3, 0], [0, 4.0]]), np.array([[1, 1], [1, 1], [4, 1.0]])
    noise = np.random.default_rng(0).normal(size=(3, 4_000, 2, 2))
    samples = means[:, None, None] + spreads[:, None, None] * noise
    actions = Action(samples, np.zeros((3, 4_000, 2, 1), int))
    assert pair_distances(actions, Layout(1, 2)) == pytest.approx([3, 5, 34**0.5], rel=0.03)


def test_judges_find_nothing_in_noise_however_wide():
    rng = np.random.default_rng(0)
    paths, labels = rng.normal(size=(120, 5, 30)), np.arange(120) % 4
    assert np.mean(recognise(paths, labels) == labels) < 0.4
    assert explained_share(paths, rng.normal(size=(120, 2))) < 0.05


def test_continuous_skills_are_judged_by_regression(tmp_path):
    def steer(learners):
        learners[0].inner.actor.params["policy_0"]["w"][:, -2:] = HEADINGS.T

    run = make_run(tmp_path, algo="metra", weights=steer, **{"skills.dimensions": 2})
    team = mava_ext.load(run)
    own = team.evaluate(60)["skills"]["a"]
    assert own["accuracy"] is None and 0.4 < own["r2"] < 0.9  # Three headings lose some of it.
    for few in (team.evaluate(19), team.evaluate(20, skills=[1, 0])):
        assert few["skills"]["a"]["r2"] is None
    chosen = team.adapt(env_args={"wants": [1, 2]}, budget=12)["skills"]
    assert (HEADINGS @ np.transpose([chosen["a"], chosen["b"]])).argmax(axis=0).tolist() == [1, 2]
    assert (
        mava_ext.load(run).evaluate(1, skills="adapted", env_args={"wants": [1, 2]})["return"] == 4
    )


def test_a_team_skill_is_recognised_from_joint_features(tmp_path):
    def only_b_obeys(learners):
        learners[0].inner.actor.params["policy_0"]["w"][1, -3:] = 50 * np.eye(3)

    team = mava_ext.load(make_run(tmp_path, weights=only_b_obeys, **{"skills.scope": "team"}))
    scores = team.evaluate(12)
    assert scores["skills"]["a"]["accuracy"] == 1
    assert scores["coverage"]["agents"] == {"a": 5, "b": 13}
    assert team.adapt(env_args={"wants": [0, 2]}, budget=3)["skills"] == {"a": 2, "b": 2}


@pytest.mark.parametrize(
    ("skills", "returns"),
    [(["0"], [4, 0]), (["a=0,b=2"], [4, 4]), (["a=1", "b=2"], [0, 4]), (['{"b": 2}'], [4, 4])],
)
def test_the_command_takes_skills(team, capsys, skills, returns):
    flags = [word for text in skills for word in ("--skills", text)]
    assert main(["evaluate", str(team.path), "--episodes", "12", "--json", *flags]) == 0
    assert list(json.loads(capsys.readouterr().out)["agents"].values()) == returns


def test_the_table_shows_every_measure(team, capsys):
    assert main(["evaluate", str(team.path), "--episodes", "12"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "a 1.33 0% 13 1.00 4.00 0.00 0.00" in text
    assert "side 0.1" in text and "System Neural Diversity" in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--skills", "3"], "from 0 to 2"),
        (["--skills", "best"], "all, adapted"),
        (["--skills", "c=1"], "no agent 'c'"),
        (["--skills", "adapted"], "mava-ext adapt"),
        (["--cell-size", "0"], "above 0"),
    ],
)
def test_mistakes_are_named(team, capsys, flags, message):
    assert main(["evaluate", str(team.path), *flags]) == 2
    assert message in capsys.readouterr().err
