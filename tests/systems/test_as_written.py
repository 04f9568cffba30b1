"""Environments as people write them, through training, saving, loading and resuming."""

import json
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import mava_ext
from mava_ext import UsageError
from mava_ext.cli import main
from mava_ext.config.files import read_toml, to_toml
from mava_ext.config.fitting import fit_to_spec
from mava_ext.config.request import read_request
from mava_ext.runs.metrics import read_metrics
from tests.envs.conventions import OnePerProcess, Packed
from tests.systems import tiny_runs as tiny

PACKED = "tests.envs.conventions:Packed"
IDLE = {"algo": "random", "steps": 16, "evaluation": {"episodes": 2}}
"""A run that compiles no update."""


def train(out, env, **changes):
    return tiny.train(out, env, **IDLE | changes)


class Shows(gymnasium.Env):
    """Observes values near `highest` for four steps."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(2,), dtype="float32", bound=np.inf, highest=1e6):
        self.observation_space, self.highest = spaces.Box(0, bound, shape, dtype), highest

    def observe(self):
        space = self.observation_space
        return (self.np_random.uniform(0.9, 1, space.shape) * self.highest).astype(space.dtype)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), 0.0, False, self.t == 4, {}


class PaysTheMean(gymnasium.RewardWrapper):
    def reward(self, reward):
        return float(self.env.obs_rms.mean[0])


def normalised():
    return PaysTheMean(gymnasium.wrappers.NormalizeObservation(Shows()))


@pytest.mark.parametrize(
    ("shape", "bound", "highest", "given", "boards"),
    [
        ((8, 8, 3), 2, 2, {}, ("*",)),
        ((7, 7), 255, 9, {}, ("*",)),
        ((8, 8, 3), 255, 255, {}, ()),
        ((8, 8, 3), 2, 2, {"observation.boards": []}, ()),
    ],
)
def test_observations_choose_the_boards_unless_they_are_given(shape, bound, highest, given, boards):
    arguments = {"shape": shape, "dtype": "uint8", "bound": bound, "highest": highest}
    config, origins, source, _ = read_request(None, {"env": Shows, "env_args": arguments, **given})
    assert fit_to_spec(config, origins, source.probe()[0]).observation.boards == boards


def test_a_run_keeps_the_scaling_that_it_chose(tmp_path):
    board = {"shape": (8, 8), "dtype": "uint8", "bound": 2, "highest": 2}
    train(tmp_path, Shows, env_args=board)
    layout = mava_ext.load(tmp_path)._system.codec.groups[0].layout
    assert (layout.vector, layout.images) == (64 * 3, ())


@pytest.mark.parametrize("workers", [0, 1])
def test_a_wrappers_statistics_reach_evaluation_loading_and_resuming(tmp_path, workers):
    team = train(tmp_path, normalised, env_workers=workers)
    (mean,) = [x for name, x in tiny.arrays(tmp_path, name="environment").items() if "mean" in name]
    # Each of an episode's four steps pays the mean, which a copy that went on learning would move.
    paid = pytest.approx(4 * float(mean[0]), rel=1e-6)
    assert team.scores["return"] == paid
    for step in ("last", "best"):
        assert mava_ext.load(tmp_path, step).evaluate(3)["returns"] == [paid] * 3
    assert team.environment().build().env.obs_rms.mean[0] == mean[0]

    mava_ext.resume(tmp_path, 24, progress=False)
    counts = [tiny.arrays(tmp_path, step, "environment") for step in (16, 24)]
    before, after = (x["NormalizeObservation0.obs_rms.count"] for x in counts)
    assert before > 16 and after > before + 8


def test_a_run_goes_on_reading_a_tuple_as_it_did(tmp_path):
    """Earlier versions took every Tuple for one agent, and stored no `env_kind`."""
    train(tmp_path, PACKED, env_kind="single")
    config = read_toml(tmp_path / "config.toml")
    del config["env_kind"]
    (tmp_path / "config.toml").write_text(to_toml(config))

    assert len(mava_ext.make_spec(PACKED).agents) == 2
    team = mava_ext.resume(tmp_path, 24, progress=False)
    assert team.spec.container == "bare" and team.scores["return"] == 9
    assert mava_ext.load(tmp_path).evaluate(1)["return"] == 9
    assert Packed().action_space.contains(team.act(Packed().reset()[0]))


def test_the_reading_that_was_asked_for_holds_in_evaluation(tmp_path):
    settings = {"env_kind": "simultaneous", "evaluation": {"episodes": 1, "env": PACKED}}
    team = train(tmp_path, PACKED, env_args={"shared_reward": True}, **settings)
    assert team.scores["agents"] == {"agent_0": 3, "agent_1": 6}
    assert mava_ext.load(tmp_path).evaluate(1)["agents"] == {"agent_0": 3, "agent_1": 3}


def test_a_simulator_that_allows_one_copy_trains_and_evaluates(tmp_path):
    team = train(tmp_path, OnePerProcess, evaluation={"episodes": 1})
    assert team.scores["return"] == team.evaluate(1)["return"] == 4.5


PROJECT = """
import optax
from tests.envs.conventions import Packed

class Mine(Packed):
    pass

def slow(rate):
    return optax.sgd(rate)
"""


def test_a_projects_files_are_found_beside_its_config_and_after_it_moves(tmp_path, capsys):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    (old / "mine.py").write_text(PROJECT)
    files = {"env": "mine.py:Mine", "optimiser": "mine.py:slow"}
    (old / "run.toml").write_text(to_toml(tiny.TINY | IDLE | files))
    assert main(["train", str(old / "run.toml"), "--out", str(old / "run")]) == 0
    shutil.move(old, new)

    assert main(["train", "--resume", str(new / "run"), "--steps", "24"]) == 0
    assert str(old) not in (new / "run/config.toml").read_text()
    capsys.readouterr()
    assert main(["evaluate", str(new / "run"), "--episodes", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["return"] == 4.5


@pytest.mark.parametrize("changes", [{}, {"env_args": {"first_dies_at": 1}}, {"episode_limit": 1}])
def test_a_finished_run_keeps_its_score(tmp_path, changes):
    train(tmp_path, PACKED)
    before = read_metrics(tmp_path), (tmp_path / "config.toml").read_text()
    team = mava_ext.resume(tmp_path, progress=False, **changes)
    assert (team.scores["return"] == 4.5) == (not changes)
    assert (read_metrics(tmp_path), (tmp_path / "config.toml").read_text()) == before


def test_a_run_that_was_killed_in_its_closing_evaluation_gets_one(tmp_path):
    train(tmp_path, PACKED)
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "metrics.jsonl").write_text("".join(lines[:-1]))
    mava_ext.resume(tmp_path, progress=False)
    assert read_metrics(tmp_path)[-1]["eval_return"] == 4.5


def test_a_resumed_run_takes_a_new_time_limit_but_no_absurd_size(tmp_path):
    train(tmp_path, PACKED)
    with pytest.raises(UsageError, match="num_envs has a limit"):
        mava_ext.resume(tmp_path, 24, num_envs=1e8)
    assert mava_ext.resume(tmp_path, 24, progress=False, episode_limit=2).scores["return"] == 3
    assert read_metrics(tmp_path)[-2]["episode_length"] == 2


def test_a_short_resume_is_no_stall(tmp_path, caplog):
    train(tmp_path, "classic/tictactoe", steps=32, train_every=1, checkpoint={"replay": False})
    caplog.clear()
    mava_ext.resume(tmp_path, 36, progress=False)
    assert "stalled" not in caplog.text
