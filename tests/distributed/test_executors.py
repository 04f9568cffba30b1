"""Executors that write to a trainer's Reverb server from other processes."""

import contextlib
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mava_ext
from mava_ext import TrainingError, UsageError
from tests.netns import private_network
from tests.systems import tiny_runs
from tests.systems.own_loops import play, play_until_done, trainer

REVERB = {"replay": {"backend": "reverb", "size": 1_000}, "allow_open_ports": True}


class Signed(tiny_runs.Noisy):
    """Every observation and reward is the environment's own number."""

    def __init__(self, number=0):
        super().__init__()
        self.number = number

    def observation(self, agent):
        return np.float32([self.number])

    def reward(self, agent, action):
        return self.number


@contextlib.contextmanager
def process(*arguments):
    child = multiprocessing.get_context("spawn").Process(target=play_until_done, args=arguments)
    child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def copy_of(executor):
    """As another process would get it. A thread can run it far more cheaply."""
    return pickle.loads(pickle.dumps(executor))


@private_network("reverb")
def test_executors_share_the_tables_and_a_death_leaves_a_run_that_resumes(tmp_path):
    def kill_once_it_has_written(event):
        seen = np.asarray(opened._run.trainer.replay.rows.groups[0].observations.vector)
        if brief.done() and 1 in seen:
            child.kill()

    settings = REVERB | {"algo": "diayn-smerl", "steps": 1_000, "smerl": {"target": 0}}
    with (
        ThreadPoolExecutor() as threads,
        pytest.raises(TrainingError, match=r"executor in process \d+ has died"),
        trainer(tmp_path, Signed, callbacks=[kill_once_it_has_written], **settings) as opened,
        process(opened.executor(), Signed(1)) as child,
    ):
        brief = threads.submit(play_until_done, copy_of(opened.executor()), Signed(2), 3)
        opened.run()
    brief.result()
    saved = mava_ext.load(tmp_path).step
    assert saved == opened.team.step >= 20

    settings |= {"steps": saved + 48}
    with (
        ThreadPoolExecutor() as threads,
        trainer(tmp_path, Signed, resume=True, **settings) as opened,
    ):
        copies = [copy_of(opened.executor()) for _ in range(2)]
        loops = [threads.submit(play_until_done, x, Signed(3 + i), 6) for i, x in enumerate(copies)]
        opened.run()
    for loop in loops:
        loop.result()
    assert tiny_runs.counters(tmp_path)["updates"] >= 12 and opened.team.step == saved + 48

    held = opened._run.trainer
    rows = held.replay.oldest(held.rows).groups[0]
    numbers = np.asarray(rows.observations.vector)[..., 0]
    assert held.rows == saved + 48 and set(numbers.ravel()) == {1, 2, 3, 4}
    assert (numbers[:, 0] == numbers[:, 1]).all(), "a row's items come from one executor"
    assert np.array_equal(rows.episode_return, 4 * numbers)


@private_network("reverb")
def test_an_executor_that_hangs_is_reported(tmp_path):
    with pytest.raises(UsageError, match="allow_open_ports"):
        trainer(tmp_path, replay={"backend": "reverb"})
    settings = REVERB | {"timeouts": {"start": 0.2}}
    with trainer(tmp_path, **settings) as opened:
        play(opened.executor(), Signed())
        silent = copy_of(opened.executor())
        with pytest.raises(TrainingError, match=r"has not reported for 0.2 s"):
            opened.run()
        silent._disconnect()
    assert mava_ext.load(tmp_path).step == 4
