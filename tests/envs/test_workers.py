import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

from mava_ext import TrainingError, UsageError
from mava_ext.envs.batch import auto_workers, open_batch
from mava_ext.envs.in_process import InProcessBatch
from mava_ext.envs.workers.batch import WorkerBatch
from tests import toys
from tests.envs.driving import assert_same, random_actions, source_and_codec

# No __main__ guard: a worker that ran this again would print twice.
STUCK_SCRIPT = """
import numpy as np
from mava_ext.envs.batch import open_batch
from tests.envs.driving import random_actions, source_and_codec
from tests.toys import Faulty

class Own(Faulty):
    pass

print("script", flush=True)
source, codec = source_and_codec(Own, fault="hang", at=1)
batch = open_batch(source, codec, [0], workers=1)
batch.step(random_actions(codec, batch.reset(), np.random.default_rng(0)))
"""


@pytest.fixture
def new_children():
    before = set(psutil.Process().children())
    return lambda: [child for child in psutil.Process().children() if child not in before]


def run(batch, codec, steps):
    rng = np.random.default_rng(0)
    pairs = [(None, batch.reset())]
    for step in range(steps):
        active = rng.random(batch.count) < 0.7 if step % 2 else None
        pairs.append(batch.step(random_actions(codec, pairs[-1][1], rng), active))
    return pairs


def test_workers_give_the_same_frames_and_leave_nothing_behind(new_children):
    source, codec = source_and_codec(toys.Random)
    expected = run(open_batch(source, codec, range(5), 4, workers=0), codec, 40)
    with open_batch(source, codec, range(5), 4, workers=2) as batch:
        assert (batch.count, batch.episode_limit, len(new_children())) == (5, 4, 2)
        for worker in new_children():
            worker.send_signal(signal.SIGINT)
            assert worker.environ()["CUDA_VISIBLE_DEVICES"] == ""
        assert_same(run(batch, codec, 40), expected)
        assert_same(batch.reset(range(5)), expected[0])
        with open_batch(source, codec, range(5), 4) as here:
            frame, rng = here.reset(), np.random.default_rng(0)
            while not frame.over.all():
                step = random_actions(codec, frame, rng), ~frame.over, False
                assert_same(batch.step(*step), frames := here.step(*step))
                frame = frames[1]
    assert new_children() == []


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("raise", RuntimeError, "the simulator broke"),
        ("exit", TrainingError, "worker exited with status 7"),
    ],
)
def test_a_failure_reaches_the_caller_and_ends_the_workers(fault, error, message, new_children):
    source, codec = source_and_codec(toys.Faulty, fault=fault, at=3)
    batch = open_batch(source, codec, [0], workers=4)
    with pytest.raises(error, match=message) as caught:
        run(batch, codec, 10)
    assert fault == "exit" or "toys.py" in str(caught.value.__cause__)
    assert new_children() == []


def test_an_exception_that_cannot_be_rebuilt_still_arrives():
    class Awkward(Exception):
        def __init__(self, code, detail):
            super().__init__(f"{code} {detail}")

    class Broken(toys.Scripted):
        def step(self, actions):
            raise Awkward(3, "jammed")

    source, codec = source_and_codec(Broken)
    with pytest.raises(TrainingError, match="Awkward: 3 jammed"):
        run(open_batch(source, codec, [0], workers=1), codec, 1)


def test_a_stuck_worker_dies_with_its_parent(tmp_path):
    (tmp_path / "script.py").write_text(STUCK_SCRIPT)
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as parent:
        try:
            before_hanging = list(
                iter(lambda: parent.stderr.readline() or "hanging\n", "hanging\n")
            )
            assert len(psutil.Process(parent.pid).children()) == 1
        finally:
            parent.kill()
        # The worker holds the other end of stderr, so this returns only once it has gone.
        out, _ = parent.communicate(timeout=30)
    assert out == "script\n" and "script\n" not in before_hanging


@pytest.mark.parametrize(
    ("envs", "cores", "workers"), [(4, 64, 0), (15, 64, 0), (16, 64, 2), (256, 6, 4), (256, 3, 0)]
)
def test_auto_gives_each_worker_eight_environments_and_a_spare_core(envs, cores, workers):
    assert auto_workers(envs, cores) == workers


def test_a_factory_that_cannot_travel_runs_here_unless_workers_were_asked_for(monkeypatch):
    monkeypatch.setattr("mava_ext.envs.batch.usable_cores", lambda: 8)
    with open_batch(*source_and_codec(toys.Random), range(16), workers="auto") as batch:
        assert isinstance(batch, WorkerBatch)
    lock = threading.Lock()
    source, codec = source_and_codec(lambda: lock and toys.Random())
    assert isinstance(open_batch(source, codec, range(16), workers="auto"), InProcessBatch)
    with pytest.raises(UsageError, match="cannot be sent to worker processes"):
        open_batch(source, codec, [0, 1], workers=2)
