"""The command itself, on a real Ray."""

import csv
import os
import signal
import subprocess
import sys
import time

import psutil

from mava_ext.distributed.ray_cluster import connected
from mava_ext.runs.metrics import read_metrics
from tests.extras import needs
from tests.sweeps.toy import LENGTH, STEPS, write_sweep


def start(home, *flags):
    """In `home`, where the sweep's relative paths lead, and as a terminal would start it."""
    return subprocess.Popen(
        [sys.executable, "-m", "mava_ext", "sweep", "sweep.toml", *flags],
        cwd=home,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    try:
        output, messages = process.communicate(timeout=900)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, output, messages


def test_a_sweep_outlives_failures_and_ctrl_c_and_redoes_nothing(tmp_path):
    needs("ray.tune")
    write_sweep(tmp_path, 'sweep.grid.env_args.orders = ["a", "b", "c"]')
    for name, order in {"a": "raise", "b": "die once", "c": "die"}.items():
        (tmp_path / name).write_text(order)
    out = tmp_path / "sweeps" / "sweep"
    a, b = (out / "runs" / f"env_args.orders={name},seed=0" for name in "ab")

    def statuses():
        with (out / "trials.csv").open() as file:
            return [(row["status"], row["return"], row["error"]) for row in csv.DictReader(file)]

    code, table, messages = finish(start(tmp_path))
    assert (code, "2 of 3 trials failed" in messages) == (1, True), messages
    finished = ("finished", str(float(LENGTH)), "")
    assert statuses() == [
        ("failed", "", "RuntimeError('the toy broke')"),
        finished,
        ("failed", "", "Its process or node died."),
    ]
    assert "1 failed" in table
    untouched = {path: path.stat().st_mtime_ns for path in b.rglob("*")}
    early_lines = read_metrics(a)[:5]

    (tmp_path / "a").write_text("hang")
    (tmp_path / "c").unlink()
    process = start(tmp_path)
    while (tmp_path / "a").read_text() != "hanging" and process.poll() is None:
        time.sleep(0.2)
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    code, _, messages = finish(process)
    assert code == 130, messages
    _, alive = psutil.wait_procs(children, timeout=30)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []

    # This time on a Ray that is already running, as a cluster's is.
    (tmp_path / "a").unlink()
    with connected() as ray:
        address = ray.get_runtime_context().gcs_address
        code, table, messages = finish(start(tmp_path, "--address", address))
    assert code == 0, messages
    assert statuses() == [finished] * 3
    assert untouched == {path: path.stat().st_mtime_ns for path in untouched}
    assert (read_metrics(a)[:5], read_metrics(a)[-1]["step"]) == (early_lines, STEPS)
    assert (out / "report.html").exists()
    assert not list(out.glob(".tune*"))


def test_a_trial_that_no_machine_could_hold_is_refused(tmp_path):
    needs("ray.tune")
    write_sweep(tmp_path, "sweep.cpus = 100_000")
    code, _, messages = finish(start(tmp_path))
    assert code == 2, messages
    assert "sweep.cpus asks for 100000" in messages
