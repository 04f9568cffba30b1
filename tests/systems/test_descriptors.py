"""`skills.descriptor`, `info.KEY` features and roles, from the environment to replay."""

import subprocess

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest

import mava_ext
from mava_ext.descriptors import landmark_closeness
from mava_ext.envs.navigation import Navigation
from mava_ext.errors import TrainingError, UsageError
from tests import toys
from tests.systems import tiny_runs as tiny
from tests.systems.made_runs import WALKERS, make_run

HERE = "tests.systems.test_descriptors"
# The rows that reach replay are what is tested, so nothing is learned.
COLLECT = {"algo": "diayn", "steps": 64, "warmup_steps": 24, "n_step": 2, "checkpoint.every": 0}
COLLECT["callbacks"] = [tiny.stop_after_warm_up]


class Clock(gym.Env):
    """Sees the time. Its info, which a reset leaves empty, holds multiples of it."""

    observation_space, action_space = toys.box(1), gym.spaces.Discrete(2)

    def __init__(self, forgets_at=None):
        self.forgets_at = forgets_at

    def reset(self, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        info = {"tens": 10 * self.t, "body": {"at": [-self.t, 0.5]}, "word": "text"}
        return (
            np.float32([self.t]),
            0.0,
            False,
            self.t == 4,
            info if self.t != self.forgets_at else {},
        )


class Placed(Navigation):
    def infos(self, state):
        return {a: {"twice": 2 * state.position[i]} for i, a in enumerate(self.spec.agents)}


def squared(observation):
    return observation**2


def with_info(observation, info):
    return observation[0] + info["tens"]


def way_left(observation, info=None):
    return jnp.concatenate([observation["goal"] - observation["position"], info["twice"][:1]])


def raises(observation):
    return 1 / 0


def grows(observation):
    return np.zeros(1 + int(observation[0]))


def undefined(observation):
    return np.sqrt(2 - observation)


def wordy(observation):
    return {"at": observation}


def branches(observation):
    return 1.0 if observation["position"][0] > 0 else 0.0


def undefined_far_out(observation):
    return jnp.where(observation["goal"][0] > 0.5, jnp.nan, 0.0)


def rows(run):
    stored = tiny.arrays(run, name="replay")
    return {name.removeprefix("groups/0/"): x for name, x in stored.items()}


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_features_reach_replay_in_order_and_the_policy_sees_none(tmp_path, workers):
    skills = {"features": ["info.tens", 0, "info.body.at"], "descriptor": lambda seen: seen**2}
    team = tiny.train(tmp_path / "run", Clock, skills=skills, env_workers=workers, **COLLECT)
    stored = rows(team.path)
    t, features = stored["observations/vector"][:, 0, 0], stored["features"][:, 0]
    assert stored["observations/vector"].shape[-1] == 1 and team.config.skills.sizes == (1, 2, 1)
    after = t + 1
    expected = np.stack([10 * after, after, -after, 0 * t + 0.5, after**2], axis=-1)
    np.testing.assert_array_equal(features[:, 1], expected)
    # What the reset's info lacks is taken from the first step, so that no change is made up.
    np.testing.assert_array_equal(features[t == 0, 0], np.tile([10, 0, -1, 0.5, 0], (6, 1)))
    assert team.evaluate(8)["coverage"]["mean"] == 5


def test_a_jax_environment_is_described_in_compiled_code(tmp_path):
    skills = {"features": ["info.twice"], "descriptor": f"{HERE}:way_left"}
    team = tiny.train(tmp_path / "run", Placed, skills=skills, **COLLECT)
    stored = rows(team.path)
    layout = team._system.codec.groups[0].observations.spans
    position, goal = (stored["observations/vector"][..., layout[k]] for k in ("position", "goal"))
    expected = np.concatenate([2 * position, goal - position, 2 * position[..., :1]], axis=-1)
    assert np.ptp(position) > 1
    np.testing.assert_allclose(stored["features"][:, :, 0], expected, atol=1e-6)


def test_a_descriptor_that_asks_for_info_gets_it(tmp_path):
    team = tiny.train(tmp_path / "run", Clock, skills={"descriptor": with_info}, **COLLECT)
    assert team.config.skills.descriptor == f"{HERE}:with_info"
    assert set(rows(team.path)["features"][:, 0, 1, 0]) == {11, 22, 33, 44}


@pytest.mark.parametrize(
    ("skills", "message"),
    [
        ({"descriptor": f"{HERE}:raises"}, "raises' raised ZeroDivisionError"),
        ({"descriptor": f"{HERE}:grows"}, "grows' changed shape, from 1 values to 2"),
        ({"descriptor": f"{HERE}:undefined"}, "undefined' gave NaN"),
        ({"descriptor": f"{HERE}:wordy"}, "wordy' should give numbers"),
        ({"descriptor": f"{HERE}:squard"}, "no 'squard'.*squared"),
        ({"descriptor": f"{HERE}:HERE"}, "is not a function"),
        ({"descriptor": "squared"}, "module:name or file.py:name"),
        ({"features": ["info.ten"]}, "'info.ten' is not in its info.*'tens'"),
        ({"features": ["info.word"]}, "'info.word' should give numbers"),
    ],
)
def test_a_faulty_feature_is_named_before_a_run_is_made(tmp_path, skills, message):
    with pytest.raises(UsageError, match=message):
        tiny.train(tmp_path / "run", Clock, skills=skills, **COLLECT)
    assert not (tmp_path / "run").exists()


def test_a_key_that_goes_missing_never_becomes_zero(tmp_path):
    settings = COLLECT | {"skills": {"features": ["info.tens"]}, "env_args": {"forgets_at": 2}}
    with pytest.raises(UsageError, match=r"step 2 .*'info.tens' is not in its info"):
        tiny.train(tmp_path / "run", Clock, **settings)


@pytest.mark.slow
def test_what_cannot_be_compiled_is_named_and_works_from_python(tmp_path):
    settings = COLLECT | {"skills": {"descriptor": f"{HERE}:branches"}}
    with pytest.raises(UsageError, match=r"branches' cannot be compiled.*loop=host"):
        tiny.train(tmp_path / "run", Placed, **settings)
    team = tiny.train(tmp_path / "run", Placed, loop="host", **settings)
    assert set(rows(team.path)["features"].ravel()) == {0, 1}


def test_a_later_nan_in_compiled_code_is_named(tmp_path):
    settings = {"skills.descriptor": f"{HERE}:undefined_far_out", "skills.sizes": [1]}
    team = mava_ext.load(make_run(tmp_path, "mava_ext/navigation", weights=None, **settings))
    with pytest.raises(TrainingError, match=r"'agent_0'.*undefined_far_out' gave NaN"):
        team.evaluate(1)


@pytest.mark.slow
def test_loading_and_acting_run_no_descriptor(tmp_path):
    file = tmp_path / "loud.py"
    file.write_text("print('it ran')\ndef describe(seen):\n    return seen['place'][0]\n")
    settings = {"skills.descriptor": f"{file}:describe", "skills.sizes": [1]}
    run = make_run(tmp_path / "run", **settings)
    program = (
        f"import mava_ext; team = mava_ext.load({str(run)!r})\n"
        "print(team.act({'a': {'place': [0.0, 0.0]}}, skills=2)['a'])\n"
        "print(team.evaluate(12)['coverage']['mean'])"
    )
    done = subprocess.run(
        [tiny.command()[0], "-c", program], cwd=tiny.ROOT, capture_output=True, text=True
    )
    assert done.stdout.split("\n") == ["2", "it ran", "9.0", ""], done.stderr


@pytest.mark.parametrize("xp", [np, jnp])
def test_landmark_closeness_is_relative_to_the_average_landmark(xp):
    seen = np.zeros(18, np.float32)
    seen[4:10] = 0.3, 0, 0, 0, 0.36, -0.48
    closeness = np.exp([-1, 0, -2])
    expected = closeness - closeness.mean()
    np.testing.assert_allclose(landmark_closeness(xp.array(seen)), expected, atol=1e-6)


def test_roles_are_dealt_without_repeats_and_evenly(tmp_path):
    team = mava_ext.load(make_run(tmp_path, **{"skills.draw": "distinct"}))
    key = np.uint32([0, 1])
    dealt = np.asarray(team._system.draw_skills(key, 0, 3_000, True)[0]).argmax(axis=-1)
    pairs, counts = np.unique(dealt, axis=0, return_counts=True)
    assert pairs.tolist() == [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]]
    assert counts == pytest.approx(500, abs=80)


@pytest.mark.parametrize(
    ("skills", "message"),
    [({"count": 2}, "each of the 3 agents"), ({"count": 3, "scope": "team"}, "Choose one")],
)
def test_roles_that_cannot_be_dealt_are_refused(tmp_path, skills, message):
    settings = {"skills": skills | {"draw": "distinct"}, "env_args": {"names": "abc"}}
    with pytest.raises(UsageError, match=message):
        tiny.train(tmp_path / "run", WALKERS, algo="diayn", **settings)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        pytest.param("mava_ext/navigation", {"episode_limit": 4}, marks=pytest.mark.slow),
        ("classic/tictactoe", {"warmup_steps": 48}),
    ],
)
def test_rows_know_the_start_and_the_half_of_their_episode(tmp_path, env, settings):
    gated = {"algo": "diayn-smerl", "n_step": 1, "smerl": {"start_baseline": True}}
    stored = rows(tiny.train(tmp_path / "run", env, **COLLECT | gated | settings).path)
    episodes = np.split(
        np.arange(len(stored["half"])), np.flatnonzero(np.diff(stored["half"][:, 0])) + 1
    )
    assert len(episodes) >= 5
    for steps in episodes:
        assert len(steps) == stored["episode_length"][steps].max()
        assert (stored["start"][steps] == stored["observations/vector"][steps[0]])[
            stored["valid"][steps]
        ].all()
