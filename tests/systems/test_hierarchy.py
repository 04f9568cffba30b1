"""Choosing among frozen skills. Here skill k takes action k, so every value is known."""

import shutil

import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.assembly.saved import saved_state
from mava_ext.errors import UsageError
from mava_ext.learners.wrappers.base import unwrap
from mava_ext.runs.folder import RunFolder
from tests.systems.cues import AGENTS, CUES, TINY, assert_close, saved_rows
from tests.systems.made_runs import WALKERS, make_run

IMMORTAL = {"env_args": {"death": 0.0}}
LEARNING = TINY | IMMORTAL | {"checkpoint.replay": True, "steps": 2000, "env_workers": 0}
LEARNING |= {"dqn": {"learning_rate": 0.003, "target_update_every": 20, "epsilon": 0.3}}


def sights(cue):
    return dict.fromkeys(AGENTS, np.append(np.eye(3)[cue], (cue + 0.5) / 3))


def answers(actor, agent, cues):
    infos = {name: {"action_mask": np.ones(3, bool)} for name in AGENTS}
    return [actor.act(sights(cue), infos=infos)[agent] for cue in cues]


@pytest.fixture(scope="module")
def skills(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("skills"), CUES, **IMMORTAL)


@pytest.fixture(scope="module", params=["compiled", pytest.param("host", marks=pytest.mark.slow)])
def team(request, skills, tmp_path_factory):
    """Its source of skills is gone by the time that it is loaded."""
    folder = tmp_path_factory.mktemp("hierarchy")
    hierarchy = {"skills": shutil.copytree(skills, folder / "skills"), "hold": 2}
    settings = LEARNING | {"hierarchy": hierarchy, "loop": request.param}
    mava_ext.train(CUES, "hierarchy", out=folder / "run", **settings)
    shutil.rmtree(folder / "skills")
    return mava_ext.load(folder / "run")


def test_it_chooses_well_and_holds_its_choice(team, skills):
    actor = team.actor()
    assert answers(actor, "ann", (2, 0, 1, 2, 0, 1)) == [2, 2, 1, 1, 0, 0]
    answers(actor, "ann", [1])
    actor.reset()
    assert answers(actor, "ann", [2]) == [2]
    assert_close(team.params[0][0], mava_ext.load(skills).params[0])
    assert team.evaluate(16)["return"] > 3


def test_a_transition_ends_with_its_hold(team):
    rows = saved_rows(team).groups[0]
    starts = rows.memory.elapsed == 0
    assert starts.mean() == pytest.approx(0.5, abs=0.05) and not rows.next_memory.elapsed.any()
    assert set(rows.rewards[starts]) == {0, 0.5, 1, 1.5} and set(rows.discounts[starts]) == {0.5}
    assert set(rows.rewards[~starts]) == {0, 1} and set(rows.discounts[~starts]) == {1}


def test_values_are_discounted_by_steps_and_not_by_choices(team):
    """A choice earns 1, and then 1/3 by luck. Discounting once for each hold would give 2.33."""
    system = team._system
    state = saved_state(system, RunFolder(team.path).checkpoint("last")).learners[0]
    kind = system.groups[0].base_learner.code
    dqn, state = unwrap(system.learner.groups[0].learner, jax.tree.map(lambda x: x[0], state), kind)
    vector = np.float32([np.append(sights(cue)["ann"], 0) for cue in range(3)])
    values = dqn.values(
        state.critic.params, dqn.layout.blank_observation(3)._replace(vector=vector)
    )
    assert np.diag(values[:, 0]).mean() == pytest.approx((1 + 0.5 / 3) / (1 - 0.25), abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        {"hierarchy.learner": "ppo", "ppo": {"rollout": 12, "learning_rate": 0.01}},
        {"hierarchy.learner": "sac", "central_critic": True, "normalize_observations": True},
    ],
)
def test_other_learners_can_choose(skills, tmp_path, more):
    settings = LEARNING | more | {"hierarchy.skills": skills, "hierarchy.hold": 2}
    actor = mava_ext.train(CUES, "hierarchy", out=tmp_path, **settings).actor()
    assert answers(actor, "bob", (2, 0, 1, 2, 0, 1)) == [2, 2, 1, 1, 0, 0]


@pytest.mark.parametrize("algo", ["dads", "metra"])
def test_continuous_skills_become_choices_that_lie_apart(algo, tmp_path):
    def follow_heading(learners):
        """Takes the action that leads most nearly along the skill."""
        learners[0].inner.actor.params["policy_0"]["w"][-2:] = [[1, 0, -1], [0, 1, 0]]

    settings = {"skills.dimensions": 2, "share_weights": True}
    run = make_run(tmp_path / "skills", algo=algo, weights=follow_heading, **settings)
    hierarchy = {"skills": run, "hold": 3, "learner": "random", "choices": 6}
    quiet = {"progress": False, "evaluation.episodes": 0, "env_workers": 0}
    team = mava_ext.train(
        WALKERS, "hierarchy", 1, out=tmp_path / "run", hierarchy=hierarchy, **quiet
    )
    actor, place = team.actor(seed=0), {"a": {"place": np.zeros(2)}}
    holds = np.reshape([actor.act(place)["a"] for _ in range(90)], (30, 3))
    assert (holds == holds[:, :1]).all() and set(holds[:, 0]) == {0, 1, 2}


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ({"algo": "sac"}, {}, "it has no skills, since it was trained with sac"),
        ({"env_args": {"key": "spot"}}, {}, "has observations .*place.*, not .*spot"),
        ({"env_args": {"names": "a"}}, {}, "agent 'b' is new"),
        ({}, {"share_weights": True}, "share_weights = True, not False"),
        ({}, {"algo": "dqn"}, "hierarchy.skills is set, but algo is dqn"),
        ({}, {"hierarchy.skills": ""}, "set hierarchy.skills to a run"),
    ],
)
def test_skills_that_do_not_fit_are_refused(tmp_path, source, settings, message):
    run = make_run(tmp_path / "skills", weights=None, **source)
    settings = {"algo": "hierarchy", "hierarchy.skills": run} | settings
    with pytest.raises(UsageError, match=message):
        mava_ext.train(WALKERS, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
