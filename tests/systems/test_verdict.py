"""The judge, its controls, and the verdict. Weights are set, so the right answers are known."""

import json

import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.assembly.updates import first_state
from mava_ext.cli import main
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.team import Team, system_of
from mava_ext.reports import write_report
from mava_ext.skills.recognition import explained_share, noise_floor, recognise
from mava_ext.skills.separation import distances
from tests.systems.made_runs import WALKERS, Walkers, make_run, obey

LABELS = np.arange(150) % 3


class Hikers(Walkers):
    """Three ways to walk pay 1 a step. Three more go nowhere and cost 1."""

    def action_space(self, agent):
        return type(super().action_space(agent))(6)

    def step(self, actions):
        self.idle = {agent: action > 2 for agent, action in actions.items()}
        before = {agent: place.copy() for agent, place in self.places.items()}
        _, *rest = super().step({agent: action % 3 for agent, action in actions.items()})
        self.places |= {agent: before[agent] for agent in actions if self.idle[agent]}
        return {agent: self.observation(agent) for agent in actions}, *rest

    def reward(self, agent, action):
        return -1.0 if self.idle[agent] else 1.0


def hikers(path, actions=(0, 1, 2), target=4.0, algo="domino", **settings):
    """Skill k takes `actions[k]`."""

    def weights(learners):
        (state,) = learners
        state.inner.actor.params["policy_0"]["w"][..., -3:, :] = 50 * np.eye(6)[list(actions)]
        if state.gate:
            state.gate.target[...] = target

    env = "tests.systems.test_verdict:Hikers"
    return mava_ext.load(make_run(path, env, algo, weights, **{"smerl.target": target}, **settings))


def accuracy(paths, labels=LABELS):
    return np.mean(recognise(paths, labels, noise_floor(paths)) == labels)


def test_the_judge_sees_which_landmark_a_skill_holds():
    """Vectors to three landmarks, of which one shrinks to zero. All skills have the same means."""
    starts = np.random.default_rng(0).uniform(-1, 1, (150, 1, 3, 2))
    walked = np.linspace(0, 1, 10)[:, None, None] * starts[np.arange(150), :, LABELS][:, :, None]
    assert accuracy((starts - walked).reshape(150, 10, 6)) > 0.85


def test_the_judge_sees_skills_that_differ_only_in_a_combination():
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (120, 1, 2))
    labels = (signs.prod(axis=(1, 2)) > 0).astype(int)
    assert accuracy(signs.repeat(4, axis=1), labels) > 0.95


def test_a_difference_under_the_noise_floor_is_no_difference():
    paths = np.zeros((150, 10, 2))
    paths[..., 0], paths[..., 1] = np.linspace(0, 1, 10), 1e-3 * LABELS[:, None]
    assert np.mean(recognise(paths, LABELS) == LABELS) == 1
    assert accuracy(paths) < 0.45
    assert explained_share(paths, LABELS[:, None], noise_floor(paths)) < 0.1


def test_distances_are_in_the_features_units_and_not_inflated_by_noise():
    centres = np.array([[0, 0], [3, 4], [0, 0.0]])
    paths = centres[LABELS, None] + np.random.default_rng(0).normal(size=(150, 20, 2))
    expected = [[0, 5, 0], [5, 0, 5], [0, 5, 0]]
    np.testing.assert_allclose(distances(paths, LABELS, 3), expected, atol=0.2)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return hikers(tmp_path_factory.mktemp("run"))


def test_good_skills_pass_with_their_figures(good):
    scores = good.evaluate(30)
    verdict, own = scores["verdict"], scores["skills"]["a"]
    assert verdict["distinct"] is verdict["competent"] is True
    assert verdict["advice"] == {"distinct": [], "competent": []}
    assert verdict["thresholds"] == pytest.approx({"a": 3.6, "b": 3.6})
    assert (verdict["accuracy"], verdict["lowest_return"], own["stderr"]) == (1, 4, [0, 0, 0])
    assert verdict["shuffled"] < 0.6 and verdict["untrained"]["return"] < 4
    assert own["distances"][0][2] == pytest.approx(2**0.5 * own["distance"])
    json.dumps(scores, allow_nan=False)
    assert "verdict" not in good.evaluate(3, skills=1)


@pytest.mark.parametrize(
    ("settings", "expected", "advice"),
    [
        ({"actions": (0, 0, 0)}, (False, True), "stay at chance"),
        ({"actions": (0, 1, 1)}, (False, True), "accuracy is"),
        ({"actions": (0, 1, 5)}, (True, False), "Skill 2 of a returns -4"),
        ({"target": 5.0}, (True, False), "below the threshold of 4.5"),
        ({"algo": "diayn"}, (True, False), "ignores the task's reward"),
    ],
)
def test_each_failure_is_named(tmp_path, settings, expected, advice):
    verdict = hikers(tmp_path, **settings).evaluate(30)["verdict"]
    assert (verdict["distinct"], verdict["competent"]) == expected
    assert advice in str(verdict["advice"])


def test_first_weights_earn_no_credit_however_well_they_show(good, monkeypatch):
    """Here the run starts from the very weights that pass above."""
    learners = mava_ext.load(good.path)._learners
    lucky = first_state(good._system)._replace(learners=learners)
    monkeypatch.setattr("mava_ext.play.skills.verdict.first_state", lambda system: lucky)
    verdict = good.evaluate(30)["verdict"]
    assert (verdict["accuracy"], verdict["lowest_return"]) == (1, 4)
    assert verdict["distinct"] is verdict["competent"] is False


def test_an_untrained_team_is_neither(tmp_path):
    system = hikers(tmp_path, target=-100.0, **{"network.hidden": []})._system
    team = Team(system, jax.device_get(first_state(system).learners), tmp_path)
    verdict = team.evaluate(30)["verdict"]
    assert verdict["distinct"] is verdict["competent"] is False
    assert verdict["accuracy"] == verdict["untrained"]["accuracy"]


def test_the_command_and_the_report_give_the_same_verdict(tmp_path, capsys):
    team = hikers(tmp_path, actions=(0, 1, 5))
    assert main(["evaluate", str(tmp_path), "--episodes", "30"]) == 0
    page = write_report(team, episodes=30).read_text(encoding="utf-8")
    for text in (" ".join(capsys.readouterr().out.split()), page):
        assert "distinct, but not competent" in text and "Skill 2 of a returns -4" in text
    assert "Return against diversity" in page


def test_roles_stay_distinct_wherever_a_team_plays(tmp_path):
    settings = {"skills.draw": "distinct", "env_args": {"wants": [1, 1]}}
    team = mava_ext.load(make_run(tmp_path, weights=obey, **settings))
    seen = dict.fromkeys("ab", {"place": np.zeros(2, np.float32)})  # noqa: RUF024
    assert team.act(seen) == {"a": 0, "b": 1}
    assert team.act(seen, skills={"b": 0}) == {"a": 1, "b": 0}
    scores = team.evaluate(12)
    assert max(scores["returns"]) == 2  # Both want skill 1, and only one can have it.
    assert scores["skills"]["a"]["confusion"] == (4 * np.eye(3)).tolist()
    choice = team.adapt(env_args={"wants": [2, 1]}, budget=12)
    assert choice["skills"] == {"a": 2, "b": 1}
    assert all(len(set(each["skills"].values())) == 2 for each in choice["tried"])


def team_of_hikers(path, first, second):
    """Skill k takes `first[k]` in one seat and `second[k]` in the other. Zeros take action 0."""

    def weights(learners):
        layer = learners[0].inner.actor.params["policy_0"]
        layer["w"][:, -2:, :] = 50 * np.eye(6)[[first, second]]
        layer["b"][:, 0] = 1

    settings = {"skills.count": 2, "skills.scope": "team"}
    run = make_run(path, "tests.systems.test_verdict:Hikers", "domino", weights, **settings)
    return mava_ext.load(run).evaluate(16)["verdict"]


def test_swapped_seats_are_not_two_strategies(tmp_path):
    verdict = team_of_hikers(tmp_path, (0, 1), (1, 0))
    assert (verdict["accuracy"], verdict["swapped_seats"]) == (1, [[0, 1]])
    assert not verdict["distinct"] and "seats swapped" in verdict["advice"]["distinct"][0]


def test_team_skills_are_measured_against_the_plain_policy_and_each_other(tmp_path):
    verdict = team_of_hikers(tmp_path, (0, 1), (2, 5))
    assert (verdict["plain"], verdict["swapped_seats"]) == (4, [])
    assert verdict["cross_play"] == [[4, 0], [4, 0]]
    untrained = verdict["untrained"]["return"]
    assert np.mean([*verdict["thresholds"].values()]) == pytest.approx(4 - 0.15 * (4 - untrained))
    assert verdict["distinct"] and not verdict["competent"]


def test_team_mates_share_one_copy_of_the_teams_path_while_they_are_present_together(tmp_path):
    settings = {
        "env_args": {"lives": {"a": (0, 4), "b": (0, 4), "c": (0, 2)}},
        "skills.scope": "team",
    }
    team = mava_ext.load(make_run(tmp_path / "run", WALKERS, "diayn", **settings))
    with Player(system_of(team), team.environment(), 1, 0) as player:
        (episode,) = player.play(team.params, 1)
    (a, b, c), tracks = episode.paths[0], episode.tracks[0]
    assert a is b and a.shape == (5, 6)
    np.testing.assert_array_equal(a[:, :4], np.hstack(tracks[:2]))
    np.testing.assert_array_equal(c, a[:3])
