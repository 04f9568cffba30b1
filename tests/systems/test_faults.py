"""Environments and losses that go wrong in the middle of a run."""

import os
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import mava_ext
from mava_ext import TrainingError, UsageError
from mava_ext.assembly import memory
from mava_ext.config.files import to_toml
from mava_ext.config.request import read_request
from mava_ext.config.settings import merge
from mava_ext.envs import in_process
from tests.systems import tiny_runs as tiny
from tests.systems.made_runs import assembled

FAULTY = "tests.toys:Faulty"


def check_newest_is_good(run):
    state = tiny.arrays(run)
    assert all(np.isfinite(x).all() for x in state.values())
    assert (
        state["learners/0/inner/actor/optimiser/0/count"] == tiny.counters(run)["updates"]
    ).all()


@pytest.mark.parametrize(("fault", "field"), [("nan", "observation"), ("nan_reward", "reward")])
def test_a_nan_stops_the_run_which_saves_what_it_had(tmp_path, fault, field):
    with pytest.raises(TrainingError, match=f"Agent 'b' at step 50 .*: {field} is .*(NaN|nan)"):
        tiny.train(tmp_path, FAULTY, env_args={"fault": fault}, checkpoint={"every": 0})
    assert tiny.steps(tmp_path) == [0, 48] and tiny.counters(tmp_path)["updates"] > 0
    check_newest_is_good(tmp_path)


def test_a_loss_that_overflows_stops_the_run_and_is_never_saved(tmp_path):
    with pytest.raises(TrainingError, match="of agent 'b' is NaN or infinite at step 48") as error:
        tiny.train(tmp_path, env_args={"calm": 40}, checkpoint={"every": 32})
    assert "checkpoint is at step 32. Try a lower sac.learning_rate" in str(error.value)
    assert tiny.steps(tmp_path) == [0, 32]
    check_newest_is_good(tmp_path)


def test_an_environment_that_raises_in_a_worker_gives_its_traceback_and_leaves_nothing(tmp_path):
    file = tmp_path / "run.toml"
    file.write_text(to_toml(tiny.TINY | {"env": FAULTY, "env_workers": 1}))
    with tiny.started(tiny.command("train", file, "--out", tmp_path / "run")) as process:
        messages = process.communicate(timeout=300)[1]
        with pytest.raises(ProcessLookupError):
            os.killpg(process.pid, 0)
    assert process.returncode == 1
    assert "the simulator broke" in messages and re.search(r'toys.py", line \d+', messages)
    assert tiny.steps(tmp_path / "run")[-1] == 48


def test_a_run_whose_environment_raised_can_go_on_once_it_is_mended(tmp_path):
    with pytest.raises(RuntimeError, match="the simulator broke") as error:
        tiny.train(tmp_path, FAULTY)
    assert error.traceback[-1].name == "observation"
    mava_ext.resume(tmp_path, progress=False, env_args={"fault": "none"})
    assert tiny.steps(tmp_path)[-1] == 96
    check_newest_is_good(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replay": {"size": 10**13}}, r"take [\d,.]+ GB \(10,000,000,000,000 rows.* replay.size"),
        ({"replay": {"episodes": 10**9}, "episode_limit": 10**4}, "Set replay.episodes to"),
        (
            {"algo": "diayn-smerl", "episode_limit": 10**9, "num_envs": 1000},
            r"[\d,.]+ GB.* Lower episode_limit",
        ),
        ({"network": {"hidden": [10**5] * 9}}, r"[\d,.]+ GB for the networks.* network.hidden\."),
        ({"network": {"hidden": [10**5, 1] * 9}, "batch_size": 10**6}, "or batch_size"),
        ({"replay": {"min_size": 65}}, "never start: replay holds 64 rows, and waits for 65"),
    ],
)
def test_what_cannot_fit_is_refused_before_a_folder_is_made(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        tiny.train(tmp_path / "run", steps=10**14, **settings)
    assert not (tmp_path / "run").exists()


def test_the_suggested_replay_size_fits_and_uses_most_of_the_room(tmp_path, monkeypatch):
    free = memory.free_bytes()
    monkeypatch.setattr(memory, "free_bytes", lambda: free)  # Other processes come and go.
    with pytest.raises(UsageError) as error:
        tiny.train(tmp_path, steps=10**14, replay={"size": 10**13})
    row, size = re.search(r"rows of (\d+) bytes.* to (\d+) or less", str(error.value)).groups()
    assert 0.4 < int(row) * int(size) / memory.host_bytes() <= 0.9


def test_only_the_free_part_of_a_devices_memory_counts(tmp_path, monkeypatch):
    stats = {"bytes_limit": 80 * 10**9, "bytes_in_use": 0}
    device = SimpleNamespace(memory_stats=lambda: stats)
    monkeypatch.setattr(
        memory, "jax", SimpleNamespace(**vars(jax) | {"local_devices": lambda: [device]})
    )
    large = {"steps": 10**8, "replay": {"size": 10**8}, "checkpoint": {"replay": False}}
    request = read_request(None, merge(tiny.TINY, large) | {"env": tiny.NOISY})
    assert assembled(request).capacity == 10**8
    stats["bytes_in_use"] = 79 * 10**9
    with pytest.raises(UsageError, match=r"0.7 GB can be spared. Set replay.size"):
        assembled(request)
    with pytest.raises(UsageError, match=r"The dataset takes 1.0 GB, and 0.7 GB can be spared"):
        memory.check_data_fits(np.broadcast_to(np.uint8(0), 10**9))


def test_more_copies_of_an_environment_than_fit_are_refused_early(tmp_path, monkeypatch):
    copies = []
    monkeypatch.setattr(in_process, "free_bytes", lambda: 10**9)
    monkeypatch.setattr(in_process, "held_bytes", lambda: 10**6 * len(copies))
    with pytest.raises(UsageError, match=r"5,000 copies .* 5.0 GB, .* about 1,065. Lower num_envs"):
        tiny.train(
            tmp_path, lambda: copies.append(None) or tiny.Noisy(), num_envs=5000, steps=20_000
        )
    assert len(copies) < 100
