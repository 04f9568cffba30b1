"""Simulators that exit, hang, or will not share a process."""

import signal
import sys
import time

import psutil
import pytest

from mava_ext import TrainingError
from mava_ext.envs.batch import open_batch
from mava_ext.envs.sources.source import EnvSource, make_spec
from mava_ext.specs.codec import TeamCodec
from tests import toys
from tests.envs.conventions import OnePerProcess, Packed
from tests.envs.driving import assert_same
from tests.envs.test_workers import run


class Stops(toys.Scripted):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def reward(self, agent, action):
        if self.how == "exit":
            sys.exit(0)
        if self.how == "pipe":
            raise BrokenPipeError("the simulator went away")
        if self.how == "deaf":
            signal.signal(signal.SIGURG, signal.SIG_IGN)
        while True:
            try:
                time.sleep(600)
            except Exception:
                continue

    def close(self):
        if self.how == "pipe" and self.received:
            raise BrokenPipeError("and cannot be told to quit")


def steps_of(source, seeds=(0,), workers=0):
    codec = TeamCodec(make_spec(source))
    with open_batch(source, codec, seeds, workers=workers) as batch:
        return run(batch, codec, 4)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("exit", r"called sys.exit\(0\)"),
        ("pipe", r"BrokenPipeError\('the simulator went away'\)"),
        ("hang", "hangs: it gave no answer for 1 s,"),
    ],
)
def test_an_environment_that_stops_is_a_failure_with_its_cause_and_place(how, cause, workers):
    with pytest.raises(TrainingError, match=rf"{cause} in reward \(.*test_faults.py, line \d+\)"):
        steps_of(EnvSource(Stops, {"how": how}, timeout=1), workers=workers)


def test_a_worker_that_cannot_be_interrupted_is_ended():
    before = psutil.Process().children()
    with pytest.raises(TrainingError, match="its worker gave no answer"):
        steps_of(EnvSource(Stops, {"how": "deaf"}, timeout=0.5), workers=1)
    assert psutil.Process().children() == before


def test_a_constructor_that_exits_is_a_failure():
    with pytest.raises(TrainingError, match=r"sys.exit\('no licence'\)"):
        make_spec(lambda: sys.exit("no licence"))


@pytest.mark.parametrize("starts", ["built", "reset"])
def test_copies_that_refuse_to_share_a_process_get_their_own(starts):
    before = psutil.Process().children()
    frames = steps_of(EnvSource(OnePerProcess, {"starts": starts}), [0, 1])
    assert_same(frames, steps_of(EnvSource(Packed), [0, 1]))
    assert psutil.Process().children() == before


def test_isolation_can_be_asked_for_and_stays_with_the_spec():
    spec = make_spec(EnvSource(OnePerProcess, isolated=True))
    team = EnvSource(OnePerProcess).make(like=type(spec).from_json(spec.to_json()))
    assert team.reset(0).acting and OnePerProcess.running is None
    team.close()
