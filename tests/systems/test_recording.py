import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.adders.recorder import Recorder
from mava_ext.adders.windows import GroupRule, Windows
from mava_ext.cli import main
from mava_ext.datasets.native import DatasetWriter
from mava_ext.envs.in_process import InProcessBatch
from mava_ext.errors import UsageError
from mava_ext.play import recording
from mava_ext.play.evaluation import episodes
from mava_ext.specs.arrays import Action
from mava_ext.specs.batches import TeamStep
from tests import toys
from tests.datasets.reading import G, moves, read
from tests.learners.batches import assert_same

ENVS = {
    "dying, with a state": toys.Random,
    "arriving": toys.Arriving,
    "vanishing": lambda: toys.Scripted({"a": (0, 2, "vanished"), "b": (0, 4)}),
    "turns": toys.Turns,
    "mask in the info": lambda: toys.Masked("info", empty_at=5, ending="terminated"),
    "mask in the observation": toys.Masked,
    "nested": toys.OddSpaces,
    "pictures": lambda: toys.OddSpaces("image", "grid"),
    "odd ids": toys.OddIds,
    "one array, reused": toys.Sloppy,
    "alone": toys.Counter,
}


def record(out, env, **options):
    return mava_ext.record(out=out, env=env, progress=False, **options)


def without_padding(rows):
    def keep(own):
        return jax.tree.map(lambda x: x[own.valid], own)

    return [own.valid for own in rows.groups], rows._replace(groups=[*map(keep, rows.groups)])


@pytest.mark.parametrize("name", ENVS)
def test_a_recording_gives_the_rows_that_live_training_would(name, tmp_path, monkeypatch):
    spec = mava_ext.make_spec(ENVS[name])
    live = Recorder(Windows([GroupRule(3, G)] * len(spec.groups), spec.turn_based), 1)

    class Watched(InProcessBatch):
        def reset(self, seeds):
            self.frame = super().reset(seeds)
            return self.frame

        def step(self, actions, active, restart):
            before, (outcome, self.frame) = self.frame, super().step(actions, active, restart)
            skills = tuple(np.zeros((*view.acting.shape, 0)) for view in before.groups)
            live.add(TeamStep(before, actions, skills, outcome))
            return outcome, self.frame

    monkeypatch.setattr("mava_ext.envs.batch.InProcessBatch", Watched)
    monkeypatch.setattr(episodes, "_MOST_HOST_COPIES", 1)
    found = read(record(tmp_path, ENVS[name], episodes=3), n_step=3, with_state=True)
    assert_same(without_padding(found), without_padding(live.take()), 1e-6)


def test_the_seed_decides_the_episodes_and_each_differs(tmp_path):
    first, again, other = (
        moves(read(record(tmp_path / name, toys.Random, episodes=13, seed=seed)))
        for name, seed in (("first", 1), ("again", 1), ("other", np.int64(2)))
    )
    assert first == again != other
    assert len(set(first)) == len(first)
    assert sum(discount == 0 for *_, discount in first) == 13


def test_a_failure_keeps_the_finished_episodes(tmp_path, caplog):
    with pytest.raises(RuntimeError, match="the simulator broke"):
        record(tmp_path, lambda: toys.Faulty(at=12, steps=5), episodes=100)
    assert len(moves(read(tmp_path))) == 10 * 2 * 5
    assert "did not finish" in caplog.text


def test_each_episode_is_on_disk_before_the_next_ends(tmp_path, monkeypatch):
    add, found = DatasetWriter.add, []

    def add_and_read(writer, episode):
        add(writer, episode)
        found.append(len(moves(read(tmp_path))))

    monkeypatch.setattr(DatasetWriter, "add", add_and_read)
    record(tmp_path, toys.Counter, episodes=3)
    assert found == [3, 6, 9]


def test_noise_is_in_half_ranges_or_a_chance_of_a_legal_action():
    action = Action(np.tile(np.float32([0, 1]), (9000, 1)), np.zeros((9000, 1), np.int32))
    mask = np.tile([True, False, True], (9000, 1, 1))
    noisy = recording._disturb(action, mask, 0.2, np.random.default_rng(0))
    assert noisy.continuous[:, 0].std() == pytest.approx(0.2, abs=0.01)
    assert (noisy.continuous[:, 1] == 1).mean() == pytest.approx(0.5, abs=0.02)
    assert np.bincount(noisy.discrete[:, 0]) / 9000 == pytest.approx([0.9, 0, 0.1], abs=0.01)


def test_the_command_records_a_random_policy(tmp_path, capsys):
    given = ["--env-arg", "limit=50", "--set", "episode_limit=4", "--episodes", "2"]
    assert main(["record", "--env", "tests.toys:Counter", "--out", str(tmp_path), *given]) == 0
    assert capsys.readouterr().out == f"Saved 2 episodes to {tmp_path}\n"
    assert [start for start, *_ in moves(read(tmp_path))] == [0, 1, 2, 3] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": None}, "Name a run to record"),
        ({"noise": -0.1}, "noise should be 0 or more"),
        ({"noise": float("nan")}, "noise should be 0 or more"),
        ({"noise": 2}, "noise is a chance"),
        ({"episodes": 0}, "episodes should be"),
        ({"seed": -1}, "seed should be"),
    ],
)
def test_mistakes_are_refused_before_a_folder_is_made(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        record(tmp_path / "data", **{"env": toys.Dying} | options)
    assert not (tmp_path / "data").exists()
