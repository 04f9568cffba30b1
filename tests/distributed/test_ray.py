"""Real Ray: runs, faults, and what a local Ray shows to the network."""

import contextlib
import os
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

import mava_ext
from mava_ext import TrainingError, UsageError
from mava_ext.distributed.ray_cluster import connected
from mava_ext.runs.metrics import read_metrics
from tests.distributed import probes, runs
from tests.netns import private_network
from tests.systems import tiny_runs

# A default route, which makes Ray listen everywhere. Both ends of the cable are in the namespace.
DEAD_END = """
ip link set lo up && ip link add out type veth peer name nowhere &&
ip link set out addrgenmode none up && ip link set nowhere addrgenmode none up &&
ip address add 10.9.9.1/24 dev out && ip route add default dev out && exec "$@"
"""


@private_network("ray")
def test_runs_share_a_ray_that_the_caller_started(tmp_path):
    for name in ("all", "raise", "hang"):
        (tmp_path / name).mkdir()
    with connected() as ray, runs.node_pids() as pids:
        runs.check_every_algorithm(tmp_path / "all", launcher="ray", actors=1)

        folder = tmp_path / "raise"
        with pytest.raises(ZeroDivisionError, match="simulator broke") as raised:
            watch = runs.once_learning((folder / "raise").touch)
            runs.train(folder, watch, launcher="ray", actors=1)
        assert "probes.py" in str(raised.value.__cause__) and runs.saved(folder).updates > 0

        folder = tmp_path / "hang"
        (folder / "hang").touch()
        with pytest.raises(TrainingError, match=r"Actor 0 has not answered.*0 rows inserted"):
            runs.train(folder, launcher="ray", actors=1, timeouts={"stall": 1})
        stuck = runs.existing([pids["Actor 0"]])
        assert ray.is_initialized() and not runs.survivors(stuck)


@private_network("ray")
def test_a_killed_actor_is_replaced_and_a_second_run_resumes(tmp_path, caplog):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    variables, children = dict(os.environ), set(psutil.Process().children(recursive=True))
    killed = []

    def kill():
        killed.append(pids.get("Actor 1") or pids["Actor 0"])
        os.kill(killed[0], signal.SIGKILL)

    with runs.node_pids() as pids:
        team = runs.train(
            tmp_path, runs.once_learning(kill), launcher="ray", evaluation={"every": 256}
        )
    runs.check_finished(tmp_path, team)
    assert "was lost, and is being replaced" in caplog.text and killed[0] not in pids.values()
    assert sum("eval_return" in line for line in read_metrics(team.path)) == 3
    elsewhere = [note for note in probes.notes(tmp_path) if note["pid"] != os.getpid()]
    assert {note["pid"] for note in elsewhere} >= set(pids.values())
    assert {(own["JAX_PLATFORMS"], own["CUDA_VISIBLE_DEVICES"]) for own in elsewhere} == {
        ("cpu", "")
    }
    assert "tensorflow" not in sys.modules

    mava_ext.resume(team.path, 800, progress=False, actors=1, evaluation={"every": 0})
    assert runs.saved(tmp_path).steps == 800 and runs.saved(tmp_path).updates > runs.UPDATES
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers
    assert all(
        os.environ.get(name) == variables.get(name)
        for name in ("RAY_AUTH_MODE", "RAY_USAGE_STATS_ENABLED")
    )
    assert not runs.survivors(set(psutil.Process().children(recursive=True)) - children)


@private_network("ray")
def test_a_run_whose_own_ray_node_dies_saves_and_gives_the_cause(tmp_path):
    def kill():
        children = psutil.Process().children(recursive=True)
        next(child for child in children if child.name() == "raylet").kill()

    with pytest.raises(TrainingError, match="Ray node on the learner's own host has died"):
        runs.train(tmp_path, runs.once_learning(kill), launcher="ray", actors=1, steps=runs.ENDLESS)
    assert runs.saved(tmp_path).updates > 0


@private_network("ray")
def test_a_run_saves_before_ray_ends_it_for_want_of_a_head(tmp_path):
    arguments = runs.arguments(tmp_path, steps=runs.ENDLESS)
    with tiny_runs.started(
        tiny_runs.command(*arguments, "--launcher", "ray", "--actors", 1)
    ) as run:
        tiny_runs.wait_for(lambda: runs.is_learning(tmp_path), run)
        family = psutil.Process(run.pid).children(recursive=True)
        try:
            next(child for child in family if child.name() == "gcs_server").kill()
            assert any("does not answer, so the run has saved" in line for line in run.stderr)
            assert runs.saved(tmp_path).updates > 0
        finally:
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def listening_addresses(pid):
    """In that process's namespace, as the kernel spells them."""
    tables = [Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6")]
    text = "".join(table.read_text() for table in tables if table.exists())
    rows = [line.split() for line in text.splitlines()]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A"}


def packets_sent(pid, interface):
    rows = [line.split() for line in Path(f"/proc/{pid}/net/dev").read_text().splitlines()]
    return next(int(row[10]) for row in rows if row[0] == f"{interface}:")


@private_network("ray")
def test_a_local_ray_stays_on_this_host_and_ctrl_c_saves(tmp_path):
    arguments = runs.arguments(tmp_path, steps=runs.ENDLESS)
    command = tiny_runs.command(*arguments, "--launcher", "ray", "--actors", 1)
    with tiny_runs.started(["unshare", "-n", "sh", "-c", DEAD_END, "sh", *command]) as process:
        tiny_runs.wait_for(lambda: runs.is_learning(tmp_path), process)
        family = psutil.Process(process.pid).children(recursive=True)
        loopback = {"0100007F", "0000000000000000FFFF00000100007F"}
        assert set() < listening_addresses(process.pid) <= loopback
        assert packets_sent(process.pid, "out") == 0
        (raylet,) = [own for own in family if own.name() == "raylet"]
        assert raylet.environ()["RAY_AUTH_MODE"] == "token"
        assert raylet.environ()["RAY_USAGE_STATS_ENABLED"] == "0"

        os.killpg(process.pid, signal.SIGINT)
        _, said = process.communicate(timeout=120)
        assert process.returncode == 130, said
        assert not runs.survivors(family)
    assert f"Stopped and saved at step {runs.saved(tmp_path).steps:,}" in said
    assert runs.saved(tmp_path).updates > 0 and "Traceback" not in said


@private_network("ray")
@pytest.mark.parametrize("address", ["127.0.0.1:{port}", "127.0.0.1"])
def test_a_cluster_that_is_not_there_is_refused_before_the_folder_is_made(tmp_path, address):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match="Cannot join Ray at 127"):
            address = address.format(port=unused.getsockname()[1])
            runs.train(tmp_path, launcher="ray", address=address)
    assert not (tmp_path / "run").exists()
