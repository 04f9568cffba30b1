import numpy as np
import pytest

import mava_ext
from mava_ext.errors import UsageError
from tests.systems.made_runs import HEADINGS, Walkers, make_run, obey


def knows(moves, obeys=False):
    """A model under which a skill moves the features by its product with `moves`."""

    def weights(learners):
        state = learners[0]
        model = state.model if hasattr(state, "model") else state.inner.model
        model.dynamics.params["dynamics_0"]["w"][..., -len(moves) :, 1:] = moves
        model.deltas.variance[:] = 1
        if obeys:
            obey(learners)

    return weights


def dads(path, weights, **settings):
    settings = {"dads.components": 1} | settings
    return mava_ext.load(make_run(path, algo="dads", weights=weights, **settings))


def at(**places):
    return {agent: {"place": np.float32(place)} for agent, place in places.items()}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return dads(tmp_path_factory.mktemp("run"), knows(HEADINGS, obeys=True))


def test_discrete_skills_are_chained_to_reach_goals_that_no_one_skill_reaches(team):
    env, goals = Walkers(steps=5), {"a": [3, 2], "b": [-1, 4]}
    seen, _ = env.reset()
    while env.agents:
        seen, *_ = env.step(team.act(seen, team.plan(seen, goals, horizon=3, hold=1)))
    assert {agent: place.tolist() for agent, place in env.places.items()} == goals


def test_only_agents_that_are_present_and_have_goals_are_planned_for(team):
    assert team.plan(at(a=[0, 0], b=[0, 0]), {"b": [-9, 0]}, 3, 1) == {"b": 2}
    assert team.plan(at(a=[0, 0]), [np.nan, 9], 3, 1) == {"a": 1}


def test_continuous_skills_steer_with_shared_weights_and_normalised_observations(tmp_path):
    settings = {"skills.dimensions": 2, "share_weights": True, "normalize_observations": True}
    team = dads(tmp_path, knows(0.1 * np.eye(2)), **settings)
    places, goals = {"a": np.zeros(2), "b": np.ones(2)}, {"a": [1, -0.4], "b": [0.3, 0.9]}
    for _ in range(16):
        for agent, skill in team.plan(at(**places), goals).items():
            assert np.abs(skill).max() <= 1
            places[agent] += 0.1 * skill
    assert np.array([*places.values()]) == pytest.approx(np.array([*goals.values()]), abs=0.06)


def test_a_team_skill_is_planned_once_on_joint_features(tmp_path):
    team = dads(tmp_path, knows(np.hstack([HEADINGS, -HEADINGS])), **{"skills.scope": "team"})
    assert team.plan(at(a=[0, 0], b=[0, 0]), {"b": [9, 0]}) == {"a": 2, "b": 2}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"goals": [1, 2, 3]}, "should be 2 numbers"),
        ({"goals": {"a": "north"}}, "should be 2 numbers"),
        ({"goals": [np.inf, 0]}, "should be 2 numbers"),
        ({"goals": {"c": [0, 0]}}, "no agent 'c'"),
        ({"goals": [0, 0], "hold": 0}, "hold should be"),
    ],
)
def test_mistakes_are_named(team, arguments, message):
    with pytest.raises(UsageError, match=message):
        team.plan(at(a=[0, 0]), **arguments)


def test_other_methods_have_no_model(tmp_path):
    with pytest.raises(UsageError, match="trained with diayn"):
        mava_ext.load(make_run(tmp_path)).plan(at(a=[0, 0]), [1, 0])
