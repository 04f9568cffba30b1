"""Real Launchpad and Reverb: runs in processes and in threads, and faults."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import mava_ext
from mava_ext import TrainingError, UsageError
from mava_ext.runs.metrics import read_metrics
from tests.distributed import probes, runs
from tests.netns import private_network
from tests.systems import tiny_runs

ONE_ACTOR = {"launcher": "launchpad", "actors": 1}
IN_THREADS = ONE_ACTOR | {"launchpad_threads": True}

OWN_LAUNCH = """
import sys
import launchpad as lp
from mava_ext.distributed import make_program

program = make_program(config=sys.argv[1], out=sys.argv[2], actors=3, allow_open_ports=True)
assert isinstance(program, lp.Program)
print({label: len(nodes) for label, nodes in program.groups.items()})
lp.launch(program, "local_mt").wait()
"""


def train(folder, watch=None, **changes):
    return runs.train(folder, watch, allow_open_ports=True, **changes)


def family(pid=None):
    return psutil.Process(pid).children(recursive=True)


@private_network("launchpad")
def test_processes_train_and_a_second_run_resumes_off_the_main_thread(tmp_path):
    handler, nodes = signal.getsignal(signal.SIGINT), []
    watch = runs.once_learning(lambda: nodes.extend(family()))
    with runs.node_pids() as pids:
        team = train(tmp_path, watch, launcher="launchpad", evaluation={"every": 256})
    runs.check_finished(tmp_path, team)
    assert len(set(pids.values())) == 4 and set(pids) == {
        "Replay",
        "Actor 0",
        "Actor 1",
        "Evaluator",
    }
    assert sum("eval_return" in line for line in read_metrics(team.path)) == 3
    hidden = {own["pid"] for own in probes.notes(tmp_path) if own["CUDA_VISIBLE_DEVICES"] == ""}
    assert hidden == set(pids.values()) - {pids["Replay"]}
    assert signal.getsignal(signal.SIGINT) == handler and not runs.survivors(nodes)

    with pytest.raises(UsageError, match="--allow-open-ports"):
        mava_ext.resume(team.path, 800)
    with ThreadPoolExecutor() as thread:
        thread.submit(mava_ext.resume, team.path, 800, allow_open_ports=True, **IN_THREADS).result()
    assert runs.saved(tmp_path).steps == 800 and runs.saved(tmp_path).updates > runs.UPDATES


@private_network("launchpad")
def test_every_algorithm(tmp_path):
    runs.check_every_algorithm(tmp_path, allow_open_ports=True, **IN_THREADS)


@private_network("launchpad")
def test_a_killed_actor_ends_the_run_with_its_cause(tmp_path):
    with (
        runs.node_pids() as pids,
        pytest.raises(TrainingError, match="Actor 0 was killed by signal 9"),
    ):
        watch = runs.once_learning(lambda: os.kill(pids["Actor 0"], signal.SIGKILL))
        train(tmp_path, watch, steps=runs.ENDLESS, **ONE_ACTOR)
    assert runs.saved(tmp_path).updates > 0
    assert not runs.survivors(runs.existing(pids.values()))


@private_network("launchpad")
def test_an_exception_reaches_the_caller(tmp_path):
    watch = runs.once_learning((tmp_path / "raise").touch)
    with pytest.raises(ZeroDivisionError, match="simulator broke") as raised:
        train(tmp_path, watch, steps=runs.ENDLESS, **IN_THREADS)
    assert "probes.py" in str(raised.value.__cause__) and runs.saved(tmp_path).updates > 0


@private_network("launchpad")
def test_a_frozen_replay_is_reported_with_its_counters(tmp_path):
    def freeze(name, pids):
        if name == "Actor 0":
            os.kill(pids["Replay"], signal.SIGSTOP)

    counters = r"Updates: .* rows inserted, .* sampled; the Reverb server does not answer"
    # The same limit holds for the first calls to the server, before it is frozen.
    with runs.node_pids(freeze) as pids, pytest.raises(TrainingError, match=counters):
        train(tmp_path, steps=runs.ENDLESS, timeouts={"stall": 6}, **ONE_ACTOR)
    assert not runs.survivors(runs.existing(pids.values()))


@private_network("launchpad")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_no_node_outlives_the_command(tmp_path, number):
    placement = ONE_ACTOR if number == signal.SIGKILL else IN_THREADS
    arguments = runs.arguments(tmp_path, steps=runs.ENDLESS, **placement)
    with tiny_runs.started(tiny_runs.command(*arguments, "--allow-open-ports")) as process:
        tiny_runs.wait_for(lambda: runs.is_learning(tmp_path), process)
        nodes = family(process.pid)
        os.killpg(process.pid, number)
        _, said = process.communicate(timeout=120)
    assert nodes and not runs.survivors(nodes)
    if number == signal.SIGINT:
        assert process.returncode == 130 and runs.saved(tmp_path).updates > 0
        assert f"Stopped and saved at step {runs.saved(tmp_path).steps:,} (SIGINT)" in said


@private_network("launchpad")
def test_a_program_that_the_user_launches_trains_and_stops(tmp_path):
    _, config, _, out = runs.arguments(tmp_path)
    words = [sys.executable, "-c", OWN_LAUNCH, config, out]
    done = subprocess.run(words, cwd=tiny_runs.ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "{'actor': 3, 'replay': 1, 'learner': 1}" in done.stdout
    assert (runs.saved(tmp_path).steps, runs.saved(tmp_path).updates) == (643, runs.UPDATES)
