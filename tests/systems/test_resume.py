"""Stopping a run in every way, and going on from it."""

import asyncio
import json
import os
import pty
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from dm_env import specs

import mava_ext
from mava_ext import UsageError
from mava_ext.assembly.system import System
from mava_ext.cli import main
from mava_ext.config.resolution import validate
from mava_ext.config.settings import Config
from mava_ext.play.pool import earlier_runs
from mava_ext.runs.checkpoints import Checkpoint
from mava_ext.runs.metrics import read_metrics
from mava_ext.specs import AgentSpec, TeamSpec
from mava_ext.training.interrupts import Interrupts
from mava_ext.training.resuming import resumed_config
from mava_ext.training.saving import how_to_resume
from tests.systems import tiny_runs as tiny

ENDLESS = 10**7


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return tiny.train(tmp_path_factory.mktemp("unbroken"), steps=96).path


@pytest.fixture(scope="module")
def shorter(tmp_path_factory):
    """One round short of `unbroken`. As in a notebook, it runs in an event loop, in a thread."""

    async def cell():
        return tiny.train(tmp_path_factory.mktemp("shorter"), steps=88).path

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, cell()).result()


@pytest.fixture
def run(shorter, tmp_path):
    return shutil.copytree(shorter, tmp_path / "run")


def resuming(run, steps, *settings):
    flags = [word for setting in settings for word in ("--set", setting)]
    return tiny.command("train", "--resume", run, "--steps", steps, *flags)


def optimiser_steps(run):
    return {int(x[0]) for name, x in tiny.arrays(run).items() if name.endswith("optimiser/0/count")}


def test_two_runs_with_one_seed_are_identical(unbroken, shorter):
    for step in (0, 16, 88):
        assert not tiny.differing(tiny.arrays(unbroken, step), tiny.arrays(shorter, step))
    longer, other = (tiny.arrays(run, name="replay") for run in (unbroken, shorter))
    assert all(np.array_equal(other[name][8:], longer[name][:-8]) for name in other)
    assert tiny.differing(tiny.arrays(shorter, 16), tiny.arrays(shorter, 88))


def test_seeds_episodes_and_copies_of_the_environment_all_differ(shorter, tmp_path):
    tiny.train(tmp_path, seed=1, num_envs=2, steps=64)
    seen = [tiny.arrays(run, name="replay") for run in (shorter, tmp_path)]
    seen = np.concatenate([rows["groups/0/observations/vector"] for rows in seen])
    assert len(np.unique(seen)) == seen.size == 2 * 64 * 2
    assert tiny.differing(tiny.arrays(shorter, 0), tiny.arrays(tmp_path, 0))


def test_a_new_process_learns_exactly_as_if_the_run_had_never_stopped(unbroken, run):
    before = tiny.arrays(run, name="replay")
    subprocess.run(resuming(run, 96), cwd=tiny.ROOT, check=True)

    # The next round's updates depend on all that was saved, and on nothing collected since.
    assert not tiny.differing(tiny.arrays(unbroken, 96), tiny.arrays(run, 96))
    moved = " ".join(tiny.differing(tiny.arrays(run, 88), tiny.arrays(run, 96)))
    for part in ("actor/params", "optimiser/0/mu", "target", "observation/mean", "key"):
        assert part in moved
    for name in ("steps", "episodes", "updates"):
        assert tiny.counters(run)[name] == tiny.counters(unbroken)[name]
    assert [line["step"] for line in read_metrics(run)] == list(range(8, 97, 8))

    after = tiny.arrays(run, name="replay")
    assert [file.parent for file in run.rglob("replay*")] == [tiny.checkpoint(run, 96)]
    assert all(np.array_equal(before[name][8:], after[name][:-8]) for name in before)
    seen = after["groups/0/observations/vector"]
    assert len(np.unique(seen)) == seen.size, "episodes were played again"


def test_without_saved_replay_it_refills_before_learning_goes_on(tmp_path):
    tiny.train(tmp_path, steps=64, checkpoint={"replay": False})
    assert not list(tmp_path.rglob("replay*"))
    mava_ext.resume(tmp_path, 96, progress=False)

    updates = {line["step"]: line["updates"] for line in read_metrics(tmp_path)}
    assert [updates[step] for step in (64, 72, 80, 88, 96)] == [12, 12, 12, 14, 16]
    assert not tiny.differing(tiny.arrays(tmp_path, 64), tiny.arrays(tmp_path, 80))
    assert optimiser_steps(tmp_path) == {16}


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_first_and_meanwhile_the_run_is_locked(run, number, status):
    # A terminal signals the whole group, so the worker gets it too.
    with tiny.started(resuming(run, ENDLESS, "checkpoint.every=0", "env_workers=1")) as process:
        tiny.wait_for(lambda: read_metrics(run)[-1]["step"] > 104, process)
        with pytest.raises(UsageError, match="Another process is already training"):
            mava_ext.resume(run)
        workers = psutil.Process(process.pid).children()
        os.killpg(process.pid, number)
        messages = process.communicate(timeout=120)[1]
        assert workers and not any(worker.is_running() for worker in workers)

    step = read_metrics(run)[-1]["step"]
    assert process.returncode == status
    assert f"saved at step {step:,}" in messages and "Traceback" not in messages
    assert tiny.steps(run)[-2:] == [88, step]
    assert optimiser_steps(run) == {tiny.counters(run)["updates"]}


def test_a_run_saves_when_its_terminal_closes(run):
    controller, terminal = pty.openpty()
    words = resuming(run, ENDLESS, "checkpoint.every=0")
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    # Under nohup, the run would inherit an ignored SIGHUP.
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    process = subprocess.Popen(words, cwd=tiny.ROOT, **streams)
    signal.signal(signal.SIGHUP, inherited)
    with process:
        try:
            os.close(terminal)
            while read_metrics(run)[-1]["step"] <= 104:
                os.read(controller, 4096)  # The progress bar, which would fill the terminal.
            os.close(controller)
            for _ in ("from the kernel", "from the shell"):
                process.send_signal(signal.SIGHUP)
            assert process.wait(120) == 129
        finally:
            process.kill()
    assert tiny.steps(run)[-2:] == [88, read_metrics(run)[-1]["step"]]


def test_under_nohup_a_closed_terminal_is_no_reason_to_stop():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with Interrupts() as interrupts:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert interrupts.received is None


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({}, "mava-ext train --resume 'my runs/a'"),
        ({"launcher": "launchpad"}, "'my runs/a' --allow-open-ports"),
        ({"launcher": "ray", "address": "head:6379"}, "'my runs/a' --address head:6379"),
        ({"env": "<python: Mine>"}, "mava_ext.resume('my runs/a', env=...)"),
    ],
)
def test_the_advice_for_resuming_has_all_that_the_run_needs(
    settings, advice, shorter, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("my runs").mkdir()
    Path("my runs/a").symlink_to(shorter)
    assert how_to_resume(validate(Config, settings), Path("my runs/a")).endswith(advice)


def test_the_advice_for_somebody_elses_run_trusts_its_code(run):
    header = json.loads((run / "run.json").read_text())
    del header["signature"]
    (run / "run.json").write_text(json.dumps(header))
    assert how_to_resume(Config(), run).endswith("--trust-code")


@pytest.mark.slow
def test_a_run_survives_kills_at_random_moments(run):
    chance, reached = random.Random(0), 88
    for _ in range(3):
        with tiny.started(resuming(run, ENDLESS, "checkpoint.keep=2")) as process:
            tiny.wait_for(lambda: tiny.steps(run)[-1] > reached + 8, process)  # noqa: B023
            time.sleep(chance.uniform(0, 0.2))
            process.kill()
            process.wait()
        assert len(tiny.steps(run)) in (2, 3)
        for step in tiny.steps(run):
            assert Checkpoint(tiny.checkpoint(run, step)).counters.updates == (step - 16) // 4
        reached = tiny.steps(run)[-1]

    mava_ext.resume(run, reached + 8, progress=False)
    assert [line["step"] for line in read_metrics(run)] == list(range(8, reached + 9, 8))
    assert optimiser_steps(run) == {(reached + 8 - 16) // 4}
    assert len(list((run / "checkpoints").iterdir())) == 2


def test_a_full_disk_stops_the_run_and_spoils_nothing(run, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    private = ["unshare", "-rm", "sh", "-c"]
    mount = f"mount -t tmpfs -o size=640k none '{disk}'"
    if shutil.which("unshare") and subprocess.run([*private, mount]).returncode == 0:
        script = f"""{mount} && cp -r '{run}/.' '{disk}' && rm -r '{run}' && "$@"
            status=$?; cp -r '{disk}' '{run}'; exit $status"""
        words, cause = [*private, script, "sh", *resuming(disk, ENDLESS)], "No space left"
    else:
        words = ["sh", "-c", 'ulimit -f 64; exec "$@"', "sh", *resuming(run, ENDLESS)]
        cause = "File too large"
    with tiny.started(words) as process:
        messages = process.communicate(timeout=300)[1]

    assert process.returncode == 1
    assert cause in messages and "--resume" in messages and "Traceback" not in messages
    reached = tiny.steps(run)[-1]
    assert reached > 88
    for step in tiny.steps(run):
        Checkpoint(tiny.checkpoint(run, step))
    mava_ext.resume(run, reached + 8, progress=False)
    assert optimiser_steps(run) == {(reached + 8 - 16) // 4}


def test_a_damaged_checkpoint_is_passed_over_and_then_replaced(run, shorter, caplog):
    file = tiny.checkpoint(run, 88) / "state.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    mava_ext.resume(run, progress=False)
    assert "step_0000000088 is damaged" in caplog.text and "Using step 80" in caplog.text
    # It goes on with the replay of the damaged checkpoint, so there is no second warm-up.
    assert tiny.counters(run)["updates"] == tiny.counters(shorter)["updates"]
    assert optimiser_steps(run) == optimiser_steps(shorter)
    assert Checkpoint(tiny.checkpoint(run, 88)).counters.steps == 88


def test_damaged_replay_costs_no_weights_and_a_short_extension_still_learns(run, shorter, caplog):
    file = tiny.checkpoint(run, 88) / "replay.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    mava_ext.resume(run, 104, progress=False)
    assert "replay.safetensors is damaged" in caplog.text and "Using step" not in caplog.text
    assert not tiny.differing(tiny.arrays(run, 96), tiny.arrays(shorter, 88))
    assert tiny.counters(run)["updates"] == tiny.counters(shorter)["updates"] + 2


def test_rows_of_another_files_class_of_the_same_name_are_not_learned_from(run, tmp_path):
    (tmp_path / "other.py").write_text(f"from {tiny.__name__} import Noisy")
    mava_ext.resume(run, 104, progress=False, env=f"{tmp_path}/other.py:Noisy")
    assert len(tiny.arrays(run, name="replay")["state"]) == 104 - 88


def test_rows_of_another_task_are_not_learned_from(run):
    mava_ext.resume(run, 104, progress=False, env_args={"calm": 1000})
    assert len(tiny.arrays(run, name="replay")["state"]) == 104 - 88


@pytest.mark.parametrize("name", ["run.json", "checkpoints/step_0000000088/checkpoint.json"])
def test_a_newer_format_is_refused_rather_than_passed_over(run, name, capsys):
    (run / name).write_text(json.dumps({"format": 99}))
    assert main(["evaluate", str(run)]) == main(["train", "--resume", str(run)]) == 2
    assert capsys.readouterr().err.count("has format 99, and this version of mava-ext reads") == 2


@pytest.mark.parametrize("name", ["run.json", "spec.json", "config.toml"])
@pytest.mark.parametrize("text", ["", '{"agents": [', "[1]"])
def test_a_damaged_description_is_named(run, name, text):
    (run / name).write_text(text)
    for use in (mava_ext.load, mava_ext.resume):
        with pytest.raises(UsageError, match=name):
            use(run)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env_args": {"size": 3}}, r"'a' has observations .*3.*, not .*1"),
        ({"env": "tests.toys:Arriving", "env_args": {}}, "'a' is missing; agent 'c' is new"),
        ({"network": {"hidden": [16]}}, "cannot change network.hidden"),
        ({"algo": "dqn"}, "cannot change algo"),
        ({"warmup_steps": 200}, "cannot learn: it ends at step 200, and updates wait for warmup"),
    ],
)
def test_a_change_that_does_not_fit_is_reported_and_touches_nothing(run, change, message):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    with pytest.raises(UsageError, match=message):
        mava_ext.resume(run, 200, **change)
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_a_policy_is_never_given_its_inputs_in_another_order():
    one = specs.Array((1,), np.float32)
    then, now = (
        TeamSpec({"a": AgentSpec(dict.fromkeys(keys, one), specs.DiscreteArray(2))})
        for keys in ("xy", "yx")
    )
    system, message = System(Config(), then), r"observations \{y: .*, not \{x: "
    with pytest.raises(UsageError, match=message):
        system.check_fits(now, "It has changed")
    with pytest.raises(UsageError, match=message):
        earlier_runs.check_fit(system, now, {"a": "a"}, "It cannot be frozen")
    assert not then.differences(now), "datasets are read by key, so they fit in any order"


def test_a_dataset_given_on_resume_is_found_again_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "moved").mkdir()
    config = resumed_config(Config(algo="crr"), {"dataset": ["moved", "minari/id-v0"]})
    assert config.dataset == (str(tmp_path / "moved"), "minari/id-v0")


def test_a_resumed_run_keeps_the_newest_rows_in_a_smaller_replay(run):
    changes = {"replay": {"size": 20}, "sac": {"learning_rate": 1e-5}}
    before = tiny.arrays(run, name="replay")
    team = mava_ext.resume(run, 96, progress=False, **changes)
    after = tiny.arrays(run, name="replay")
    assert all(np.array_equal(before[name][-12:], after[name][:-8]) for name in before)
    assert mava_ext.load(run).config == team.config and team.config.sac.learning_rate == 1e-5


def test_train_never_overwrites_a_run(run):
    with pytest.raises(UsageError, match="already holds a run"):
        tiny.train(run)
    assert tiny.steps(run)[-1] == 88
