"""Skills with learners of their own: conventions, and two advantages."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mava_ext
from mava_ext.assembly.updates import first_state
from mava_ext.config.request import read_request
from mava_ext.learners import Moments
from mava_ext.play.pool.warm_start import warm_start
from mava_ext.play.skills.verdict import _not_distinct
from mava_ext.skills.repertoire import RepertoireState
from mava_ext.skills.rollouts import Objective
from mava_ext.specs.batches import Batch
from mava_ext.training.starting import NewRun
from tests.systems.puzzles import Spots
from tests.systems.test_recipe import Pair

QUIET = {"progress": False, "evaluation.every": 0, "checkpoint.every": 0}
TEAM = {"skills.count": 3, "skills.scope": "team", "share_weights": True, "ppo.rollout": 10}


def system_of(algo="conventions", steps=30_000, **settings):
    return NewRun(
        read_request(None, {"env": Spots, "algo": algo, "steps": steps, **settings})
    ).system


def spots_of(team):
    start = dict.fromkeys("ab", np.zeros(3, np.float32))
    return np.transpose([list(team.act(start, skills=k).values()) for k in range(3)])


@pytest.fixture(scope="module")
def conventions(tmp_path_factory):
    units = {"scale": 1e-3, "shift": -7.0}
    out = tmp_path_factory.mktemp("conventions")
    return mava_ext.train(Spots, "conventions", 15_000, 0, out, env_args=units, **QUIET, **TEAM)


@pytest.mark.slow
def test_conventions_do_the_task_and_are_judged_by_how_they_fit(conventions):
    verdict, (first, second) = conventions.scores["verdict"], spots_of(conventions)
    fits = first[:, None] == second
    assert fits.diagonal().all() and verdict["competent"]
    np.testing.assert_allclose(verdict["cross_play"], 5e-3 * (fits - 7), rtol=1e-4)
    assert verdict["distinct"] == (fits.sum() == 3)
    assert verdict["plain"] == pytest.approx(-0.03)


@pytest.mark.slow
def test_conventions_load_and_resume(conventions):
    resumed = mava_ext.resume(conventions.path, steps=16_000, progress=False)
    assert resumed.metrics[-1]["step"] == 16_000
    np.testing.assert_array_equal(spots_of(mava_ext.load(resumed.path)), spots_of(conventions))


@pytest.mark.parametrize(("others", "cure"), [(0, "Lower skills.count"), (5, "only one good way")])
def test_the_advice_for_conventions_that_fit_depends_on_the_other_pairs(others, cure):
    matrix = [[5, 5, others], [0, 5, others], [others, others, 5]]
    figures = {"cross_play": matrix, "untrained": {"return": 0}}
    (said,) = _not_distinct(system_of(), SimpleNamespace(skills={}), figures, True)
    assert said.startswith("Skills 0 and 1 fit each other") and cure in said


def test_only_pairs_that_fit_and_do_the_task_are_pushed_apart():
    learner = system_of(normalize_observations=False).learner.groups[0].learner
    state = learner.init(jax.random.key(0))
    # Skill 3 is not halfway to the plain policy. Of the others, only 0 and 1 fit each other.
    state = state._replace(
        returns=state.returns._replace(mean=jnp.float32([10, 7, 10, 4, 10])),
        means=state.means._replace(mean=jnp.float32([9, 1, 5, 1, 5, 5])),
        weights=jnp.full(6, 0.2),
    )
    skill = jnp.float32([[0, 0, 0, 0], [1, 0, 0, 0], [-1, 1, 0, 0], [1, 0, -1, 0]])
    zeros, no = jnp.zeros(4), jnp.zeros(4, bool)
    batch = Batch((), (), zeros, zeros, (), ~no, ~no, skill=skill, score=zeros, done=no)
    state, objective, _ = learner.objective(state, None, batch)
    np.testing.assert_allclose(state.weights, [0.21, *[0.19] * 5], rtol=1e-5)
    own_and_mixed = [[1, 0], [1, 0], [0, -0.21], [0, -0.19]]
    np.testing.assert_allclose(objective.weights, own_and_mixed, rtol=1e-5)

    # Skills 0 and 2 earn 6 in one seating and 0 in the other.
    lopsided = Moments(np.ones(6), jnp.float32([1, 3, 1, 1, 1, 1]), jnp.float32([1, 10, *[1] * 4]))
    assert (learner._push(state, lopsided) > 0).tolist() == [False, True, *[False] * 4]


@pytest.mark.slow
@pytest.mark.benchmarked
@pytest.mark.parametrize(
    "settings", [{"skills.count": 3, "skills.scope": "team"}, TEAM | {"skills.separate": True}]
)
def test_each_skill_gets_a_spot(settings, tmp_path):
    team = mava_ext.train(Spots, "diayn-smerl", 30_000, 0, tmp_path / "a", **QUIET, **settings)
    first, second = spots_of(team)
    assert sorted(first) == [0, 1, 2] and (first == second).all()


@pytest.mark.slow
def test_skills_that_learn_from_replay_do_the_task_differ_and_resume(tmp_path):
    skills = {"count": 2, "scope": "team", "separate": True, "hidden": [8]}
    small = {"network.hidden": [16], "dqn.epsilon_decay": 300, "dqn.learning_rate": 5e-3}
    small["mixer"] = "vdn"  # A longer run would choose it.
    team = mava_ext.train(Spots, "diayn-smerl", 8_000, 0, tmp_path, skills=skills, **QUIET, **small)
    verdict = team.scores["verdict"]
    assert verdict["plain"] == 5 and verdict["lowest_return"] >= 4 and verdict["accuracy"] == 1
    assert mava_ext.resume(tmp_path, steps=8_064, progress=False).thresholds["a"] > 4


def test_a_single_learner_starts_from_the_plain_policy_of_separate_skills():
    earlier, later = (system_of("diayn-smerl"), system_of("dqn"))
    saved, fresh = (jax.tree.map(np.asarray, first_state(x)) for x in (earlier, later))
    started, _ = warm_start(later, fresh, earlier, saved)
    _, (weights, _) = later.learner.policy(started.learners)[0]
    _, (each, _) = earlier.learner.policy(saved.learners)[0]
    np.testing.assert_array_equal(weights["critic0_0"]["w"], each["critic0_0"]["w"][-1])


def replay_learner():
    return system_of("diayn-smerl", normalize_observations=False).learner.groups[0].learner


def test_a_weight_rises_only_early_and_while_its_skill_is_good_and_unclear():
    learner = replay_learner()
    returns = Moments(np.ones(6), np.float32([10, 10, 5, 9.3, 5, 10]), np.ones(6))
    state = RepertoireState((), returns, Moments.create(), np.ones(5), updates=0)
    clear = np.array([False, True, True, False, False])

    def moves(updates):
        moved = learner._moved(state._replace(updates=np.int32(updates)), clear)
        return np.sign(np.round(moved - 1, 5))

    assert moves(0).tolist() == [1, 0, -1, 0, 0]  # While skills part, only a clear one's falls.
    assert moves(10**6).tolist() == [0, 0, -1, 0, -1]


@pytest.mark.parametrize(
    ("share", "weakest", "restarts"),
    [(0.5, 4, False), (0.6, 8, True), (0.6, 9.5, False), (0.7, 4, False)],
)
def test_the_weakest_skill_restarts_from_the_plain_learner(share, weakest, restarts):
    system = system_of(steps=32_000, normalize_observations=False, **TEAM)
    learner, rollouts = system.learner.groups[0].learner, 32_000 / system.schedule.round_steps
    returns = Moments(np.ones(4), np.float32([9.6, weakest, weakest + 0.1, 10]), np.ones(4))
    state = RepertoireState(np.arange(4), returns, Moments.create(), ())
    after = learner._restarted(jax.device_put(state._replace(updates=int(share * rollouts))))
    assert after.learners.tolist() == [0, 3 if restarts else 1, 2, 3]
    assert after.returns.mean[1] == (10 if restarts else weakest)


@pytest.mark.parametrize("ending_pays", [1, -1])
def test_no_skill_gains_by_ending_later_or_sooner_than_the_task_wants(ending_pays):
    # The first two rows terminate. The skill model likes the first and the third.
    state = RepertoireState((), Moments.create().repeated(6), Moments.create(), ())
    lengths, valid = np.array([5, 5, 20, 20]), np.ones(4, bool)
    batch = Batch((), (), (), np.float32([0, 0, 1, 1]), (), valid, valid, weights=np.ones((4, 1)))
    batch = batch._replace(episode_length=lengths, episode_return=-1.0 * ending_pays * lengths)
    paid = replay_learner()._in_task_units(state, batch, np.float32([[9], [-9], [9], [-9]]))
    assert paid[0] > paid[1] and paid[2] > paid[3]
    assert (ending_pays * paid[2:] <= 0).all() and (ending_pays * paid[:2]).max() > 0


def test_episodes_of_over_50_steps_earn_less_skill_reward_in_all():
    state = RepertoireState((), Moments.create().repeated(6), Moments.create(), ())
    valid, ones = np.ones(2, bool), np.ones(2)
    batch = Batch((), (), (), ones, (), valid, valid, weights=ones[:, None], episode_return=ones)

    def in_all(length):
        rows = batch._replace(episode_length=np.full(2, length))
        return length * learner._in_task_units(state, rows, ones[:, None])[0]

    learner = replay_learner()
    np.testing.assert_allclose([in_all(x) for x in (10, 50, 1_000)], [1, 1, 0.05], rtol=1e-5)


def test_training_deals_every_learner_as_many_rows_and_mixes_some_teams():
    system = system_of()
    (skills,) = system.learner.draw_skills(jax.random.key(0), 40)
    skills = np.asarray(skills)
    assert (skills > 0).sum(axis=(0, 1)).tolist() == [16] * 4
    mixed = skills[(skills < 0).any(axis=(1, 2))]
    assert len(mixed) == 8 and (mixed[:, 0] == -mixed[:, 1]).all()
    (played,) = system.learner.draw_skills(jax.random.key(0), 40, task_only=False)
    assert (played[:, 0] == played[:, 1]).all() and played.min() == 0 and played.any(-1).all()


def test_each_learner_gets_its_own_rows_in_order():
    settings = {"ppo.rollout": 4, "normalize_observations": False, "skills.count": 2}
    learner = system_of(**settings).learner.groups[0].learner
    players = np.array([[0, 1, 2], [0, 1, 2], [2, 1, 0], [2, 0, 0]]).ravel()
    rows, valid = np.arange(12), np.arange(12) != 4
    batch = Batch((), (), rows, (), (), valid, (), first=np.zeros(12, bool))
    dealt = jax.device_get(learner._dealt(Objective(jax.device_put(batch), ()), players).batch)
    kept = [row[own].tolist() for row, own in zip(dealt.rewards, dealt.valid, strict=True)]
    assert kept == [[0, 3, 10, 8], [1, 7], [6, 9, 2, 5]]
    assert (dealt.first & dealt.valid).tolist() == [[1, 0, 1, 1], [1, 1, 0, 0], [1, 0, 1, 0]]


@pytest.mark.parametrize(
    ("settings", "learner"),
    [
        ({}, "ppo"),
        ({"episode_limit": 50}, "dqn"),
        ({"episode_limit": 50, "smerl.target": 4.0, "skills.learner": "ppo"}, "ppo"),
        ({"steps": 30_000}, "dqn"),
        ({"steps": 29_999}, False),
        ({"steps": 30_000, "ppo.rollout": 8}, False),
        ({"algo": "metra-smerl"}, False),
        ({"algo": "diayn"}, False),
        ({"algo": "dads-smerl", "skills.dimensions": 2}, False),
        ({"skills.count": 50}, "dqn"),
        ({"skills.learner": "sql"}, False),
        ({"skills.separate": False}, False),
        ({"smerl.max_scale": 3}, False),
        ({"batch_size": 32}, False),
    ],
)
def test_a_long_run_separates_its_skills_unless_told_otherwise(settings, learner):
    given = {"env": Pair, "env_args": {"length": 400}, "algo": "diayn-smerl", "steps": 10**6}
    skills = read_request(None, given | {"episode_limit": 400} | settings).config.skills
    assert (skills.separate and skills.learner) == learner


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_args": {"agents": 1}}, "only one agent.*use diayn-smerl"),
        ({"skills.scope": "agent"}, "conventions needs skills.scope=team"),
        ({"skills.learner": "dqn"}, "conventions needs skills.learner=ppo"),
        ({"algo": "diayn", "skills.separate": True}, "skills.separate needs domino"),
        ({"algo": "conventions-smerl"}, "is no skill reward"),
        ({"network.memory": 8}, "observation.history"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(mava_ext.UsageError, match=message):
        system_of(**settings)
