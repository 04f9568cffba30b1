"""Demonstrations that are given to `train` as an iterator."""

import itertools
import shutil

import numpy as np
import pytest

import mava_ext
from mava_ext import UsageError
from mava_ext.datasets.saving import as_episodes
from mava_ext.runs.metrics import read_metrics
from mava_ext.specs.arrays import Transition
from mava_ext.specs.signatures import SingleTransition
from tests.datasets.reading import read
from tests.systems import tiny_runs as tiny

SEEN = np.arange(12, dtype=np.float32).reshape(4, 3) / 12
MOVES = SingleTransition(SEEN[:-1], SEEN[:-1, :1], np.float32([1, 2, 3]), [1, 1, 0], SEEN[1:])
EPISODE = {"observations": SEEN, "actions": MOVES.action, "rewards": MOVES.reward}


def rows_of(items, env, folder, most_steps=100):
    spec = mava_ext.make_spec(env)
    (rows,) = read(mava_ext.save_dataset(folder, as_episodes(items, spec, most_steps), spec)).groups
    return rows


@pytest.mark.parametrize(
    "items",
    [
        [EPISODE | {"terminations": True}],
        [MOVES],
        [SingleTransition(*step) for step in zip(*MOVES[:5], strict=True)],
    ],
    ids=["an episode", "a batch", "single transitions"],
)
def test_every_form_gives_the_same_rows(items, tmp_path):
    rows = rows_of(iter(items), "Pendulum-v1", tmp_path)
    np.testing.assert_array_equal(rows.next_observations.vector[:, 0], SEEN[1:])
    np.testing.assert_allclose(2 * rows.actions.continuous[:, 0], MOVES.action)
    assert (rows.rewards[:, 0].tolist(), rows.discounts[:, 0].tolist()) == ([1, 2, 3], [1, 1, 0])


def test_a_fractional_discount_is_kept(tmp_path):
    rows = rows_of([MOVES._replace(discount=[0.25, 1, 0])], "Pendulum-v1", tmp_path)
    assert rows.discounts[:, 0].tolist() == [0.25, 1, 0]


@pytest.mark.parametrize(("form", "most_steps"), [(list, 2), (iter, 2), (itertools.chain, 6)])
def test_data_that_ends_is_read_whole(form, most_steps, tmp_path, caplog):
    assert len(rows_of(form([EPISODE] * 2), "Pendulum-v1", tmp_path, most_steps).rewards) == 6
    assert "WARNING" not in caplog.text


def test_a_teams_endless_transitions_are_cut_off(tmp_path, caplog):
    seen = dict.fromkeys("ab", np.zeros((2, 1)))
    ones = dict.fromkeys("ab", np.ones(2))
    batch = Transition(seen, {"a": [0, 1], "b": [2, 2]}, ones, ones, seen)
    rows = rows_of(itertools.repeat(batch), tiny.NOISY, tmp_path, most_steps=5)
    assert rows.actions.discrete[:, :, 0].tolist() == [[0, 2], [1, 2]] * 2 + [[0, 2]]
    assert "first 5 steps" in caplog.text


@pytest.mark.parametrize(
    ("items", "message"),
    [([], "no episodes"), ([3], "gave a int"), ([{"observations": SEEN}], "actions is missing")],
)
def test_what_is_no_data_is_refused_before_a_folder_is_made(items, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        mava_ext.train("Pendulum-v1", "aquadem", out=tmp_path / "run", dataset=iter(items))
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_aquadem_keeps_its_demonstrations_and_logs_its_encoders_loss(tmp_path):
    sizes = {"candidates": 2, "shared_hidden": 4, "head_hidden": 4, "fit_batch_size": 4}
    aquadem = {"fit_steps": 200, "fit_evaluate_every": 20, "learning_rate": 0.01, **sizes}
    settings = {"algo": "aquadem", "aquadem": aquadem, "callbacks": [tiny.stop_after_warm_up]}
    team = tiny.train(tmp_path / "old", "Pendulum-v1", dataset=iter([EPISODE] * 2), **settings)
    assert team.config.dataset == (str(tmp_path / "old/dataset"),)
    losses = [x["candidate_loss"] for x in read_metrics(team.path) if "candidate_loss" in x]
    assert len(losses) == 10 and losses[-1] < losses[0]

    shutil.move(team.path, tmp_path / "new")
    again = {"warmup_steps": 24, "callbacks": settings["callbacks"], "progress": False}
    assert mava_ext.resume(tmp_path / "new", **again).step == 24
