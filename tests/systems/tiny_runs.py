"""One tiny config for the tests of whole runs, so that they share their compiled programs."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import mava_ext
from mava_ext.config.settings import merge
from mava_ext.runs.folder import RunFolder
from tests import toys

ROOT = Path(__file__).resolve().parents[2]
NOISY = "tests.systems.tiny_runs:Noisy"
TINY = {
    "preset": "reference",
    "steps": 96,
    "num_envs": 1,
    "env_workers": 0,
    "warmup_steps": 16,
    "train_every": 8,
    "updates_per_step": 0.25,
    "batch_size": 32,
    "log_every": 8,
    "normalize_observations": True,
    "network": {"hidden": [8], "conv_filters": [2], "conv_outputs": 4},
    "skills": {"count": 2, "hidden": [8]},
    "replay": {"size": 64, "min_size": 8},
    "evaluation": {"every": 0, "episodes": 0},
    "checkpoint": {"every": 8, "keep": 100, "replay": True},
}


class Noisy(toys.Scripted):
    """Two agents see noise for four steps. After `calm` steps in all, rewards overflow a loss."""

    def __init__(self, size=1, state=2, calm=None):
        super().__init__(steps=4)
        self.size, self.state_space, self.calm = size, toys.box(state), calm

    def observation_space(self, agent):
        return toys.box(self.size)

    def observation(self, agent):
        return self.rng.random(self.size, np.float32)

    def reward(self, agent, action):
        wild = agent == "b" and self.calm is not None and len(self.received) > self.calm
        return 1e30 if wild else float(action)

    def state(self):
        return np.full(self.state_space.shape, self.t, np.float32)


def train(out, env=NOISY, **changes):
    return mava_ext.train(env, out=out, progress=False, **merge(TINY, changes))


def stop_after_warm_up(event):
    """A callback for a run that should only collect rows."""
    if event.step >= event.team.config.warmup_steps:
        event.stop()


def steps(run):
    """Those that have a checkpoint."""
    return RunFolder(run).checkpoints.steps()


def checkpoint(run, step=None):
    return Path(run, "checkpoints", f"step_{steps(run)[-1] if step is None else step:010d}")


def arrays(run, step=None, name="state"):
    return load_file(checkpoint(run, step) / f"{name}.safetensors")


def counters(run, step=None):
    return json.loads((checkpoint(run, step) / "checkpoint.json").read_text())["counters"]


def differing(first, second):
    assert first.keys() == second.keys()
    return [name for name in first if not np.array_equal(first[name], second[name])]


def command(*arguments):
    return [sys.executable, "-m", "mava_ext", *map(str, arguments)]


@contextlib.contextmanager
def started(words):
    """A process that leads a group of its own, as under a shell. The group ends with the block."""
    options = {"cwd": ROOT, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(words, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline, "the process made no progress"
        time.sleep(0.01)
