"""Run folders and checkpoints, with plain arrays in place of a learner."""

import contextlib
import json
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

import mava_ext
from mava_ext import TrainingError, UsageError, make_spec
from mava_ext.replay import snapshots
from mava_ext.replay.ring import Replay
from mava_ext.replay.snapshots import Snapshot
from mava_ext.runs.checkpoints import Checkpoints, Counters
from mava_ext.runs.folder import RunFolder, fresh_path
from mava_ext.runs.metrics import MetricsLog, read_metrics
from mava_ext.runs.versions import versions
from tests import toys
from tests.disks import files_no_larger_than


def numbered(step, size=4):
    return {"state": {"x": np.full(size, step, np.float32)}}


ROW = {"seen": np.zeros(1024, np.float32), "none": np.zeros(0, np.int32), "valid": np.bool_(0)}


def counting(size):
    """A replay whose rows are numbered, and are made only when they are read."""

    def read(start, stop):
        numbers = np.arange(start, stop)
        return {k: np.add.outer(numbers, x).astype(x.dtype) for k, x in ROW.items()}

    return Snapshot(size, 4097, read)


@pytest.fixture
def checkpoints(tmp_path):
    checkpoints = Checkpoints(tmp_path / "checkpoints")
    for step in (1, 2, 3):
        checkpoints.save(Counters(step), numbered(step), keep=2)
        checkpoints.save_replay(step, counting(step))
    return checkpoints


def test_only_the_newest_stay(checkpoints):
    assert sorted(p.name for p in checkpoints.path.iterdir()) == [f"step_{s:010d}" for s in (2, 3)]
    assert checkpoints.newest().read("state", numbered(0)["state"])["x"].tolist() == [3] * 4


DAMAGE = {
    "missing": lambda file: file.unlink(),
    "empty": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-5]),
    "zeros": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "swapped": lambda file: file.write_bytes(
        (file.parents[1] / "step_0000000002" / file.name).read_bytes()
    ),
}


@pytest.mark.parametrize("name", ["checkpoint.json", "state.safetensors"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(checkpoints, name, damage, caplog):
    DAMAGE[damage](checkpoints.path / "step_0000000003" / name)
    assert checkpoints.newest().counters.steps == 2
    assert "step_0000000003 is damaged" in caplog.text
    assert checkpoints.replay(ROW)[0].size == 3


@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "zeros"])
def test_damaged_replay_costs_no_weights(checkpoints, damage, caplog):
    DAMAGE[damage](checkpoints.path / "step_0000000003" / "replay.safetensors")
    assert checkpoints.newest().counters.steps == 3 and not caplog.text
    assert checkpoints.replay(ROW) is None
    assert ("replay.safetensors is damaged" in caplog.text) == (damage != "missing")


def test_replay_moves_on_to_each_checkpoint_and_outlasts_a_failed_write(checkpoints):
    checkpoints.save(Counters(4), numbered(4), keep=1)
    with pytest.raises(TrainingError, match="File too large"), files_no_larger_than(10**6):
        checkpoints.save_replay(4, counting(1000))
    (file,) = checkpoints.path.rglob("*replay*")
    assert file.parent.name == "step_0000000004"
    assert load_file(file)["seen"][:, -1].tolist() == [0, 1, 2]


def test_replay_is_saved_and_restored_without_a_second_copy(checkpoints, monkeypatch):
    monkeypatch.setattr(snapshots, "BLOCK_BYTES", 2**21)
    size, process, peaks = 25_000, psutil.Process(), []  # 100 MB

    def watched(saved):
        def read(start, stop):
            rows = saved.read(start, stop)
            peaks.append(process.memory_info().rss)
            return rows

        return saved._replace(read=read)

    ring = snapshots.restored(Replay.create(ROW, size), counting(size))
    snapshots.snapshot(ring).read(0, 1)  # Compiling takes memory too.
    held = process.memory_info().rss
    checkpoints.save_replay(3, watched(snapshots.snapshot(ring)))
    ring = snapshots.restored(ring, watched(checkpoints.replay(ROW)[0].newest(size - 7)))
    assert len(peaks) > 90 and max(peaks) - held < 30e6
    assert np.array_equal(np.asarray(ring.rows["seen"])[: size - 7, -1], np.arange(7, size))


def test_with_none_whole_each_is_named(checkpoints):
    for file in checkpoints.path.glob("*/state.safetensors"):
        DAMAGE["cut"](file)
    with pytest.raises(UsageError, match=r"no whole checkpoint.*03 is damaged.*02 is damaged"):
        checkpoints.newest()


def test_arrays_of_another_shape_are_named(checkpoints):
    with pytest.raises(UsageError, match=r"for x it holds \(4,\), where they need \(5,\)"):
        checkpoints.newest().read("state", numbered(0, size=5)["state"])


def test_a_failed_save_prunes_nothing_and_leaves_nothing(checkpoints):
    with pytest.raises(TrainingError, match="File too large"), files_no_larger_than(10**6):
        checkpoints.save(Counters(4), numbered(4, size=10**6), keep=1)
    assert len(list(checkpoints.path.iterdir())) == 2 and checkpoints.newest().counters.steps == 3


KILLER = """
import itertools, os, pathlib, random, signal, sys, time
import numpy as np
from mava_ext.runs.checkpoints import Checkpoints, Counters

checkpoints, chance, torn = Checkpoints(pathlib.Path(sys.argv[1])), random.Random(0), 0
for _ in range(40):
    start = checkpoints.steps()[-1]
    if not (child := os.fork()):
        for step in itertools.count(start + 1):
            checkpoints.save(Counters(step), {"state": {"x": np.full(4, step, "f")}}, keep=1)
    while checkpoints.steps()[-1:] <= [start]:
        time.sleep(0.001)
    time.sleep(chance.uniform(0, 0.02))
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    torn += (checkpoints.path / ".partial").exists()
    newest = checkpoints.newest()
    assert newest.counters.steps == checkpoints.steps()[-1] > start
    assert (newest.read("state", {"x": np.zeros(4)})["x"] == newest.counters.steps).all()
print(torn)
"""


def test_a_kill_in_the_middle_of_a_save_never_costs_the_only_checkpoint(checkpoints):
    words = [sys.executable, "-c", KILLER, checkpoints.path]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 0, "no kill landed inside a save"


def test_a_run_that_failed_to_start_can_be_started_again(tmp_path):
    folder, spec = RunFolder(tmp_path), make_spec(toys.Scripted)
    with pytest.raises(TrainingError, match="start the run again"), files_no_larger_than(10**6):
        folder.create(f"env = '{'x' * 2 * 10**6}'", spec, numbered(0))
    with pytest.raises(UsageError, match="no first checkpoint"):
        RunFolder.open(tmp_path)
    RunFolder(fresh_path(tmp_path, "any")).create("", spec, numbered(0))
    assert RunFolder.open(tmp_path).read_spec() == spec
    assert json.loads((tmp_path / "run.json").read_text())["versions"]["jax"]
    with pytest.raises(UsageError, match="already holds a run"):
        fresh_path(tmp_path, "any")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_versions_hold_the_revision_of_the_checkout(tmp_path, monkeypatch):
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init"], ["commit", "--allow-empty", "--no-gpg-sign", "-m", "Start"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    monkeypatch.setattr(mava_ext, "__file__", str(tmp_path / "mava_ext" / "__init__.py"))
    assert versions()["git_revision"] == head


def test_somebody_elses_folder_is_never_used(tmp_path):
    (tmp_path / "config.toml").write_text("mine")
    with pytest.raises(UsageError, match="not an empty folder"):
        fresh_path(tmp_path, "any")


def test_runs_that_start_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({fresh_path(None, "mpe/simple_spread-sac") for _ in range(3)}) == 3


def test_metrics_go_on_from_the_checkpoint_whatever_a_crash_left(tmp_path):
    lines = [json.dumps({"step": step}).encode() for step in (1, 2, 3)]
    (tmp_path / "metrics.jsonl").write_bytes(b"\n".join([*lines, b'{"step": 4, "a', b"\0\xff"]))
    with contextlib.closing(MetricsLog(tmp_path, 2)) as log:
        log.write(3, {"a": 1.0})
    assert read_metrics(tmp_path) == [{"step": 1}, {"step": 2}, {"step": 3, "a": 1.0}]
