"""What replay adds to a checkpoint in disk, time and memory.

A run fills 1 GB of replay, ends, and is resumed for one round: once saving its replay, and once
not. Each part has a process of its own.
"""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import mava_ext
from benchmarks.harness import Measurement, Row, Trial
from benchmarks.results import Figure

STEPS, WIDTH, COPIES = 30_720, 4_096, 64


class Wide(gymnasium.Env):
    """Its observations make a row of replay take 32 KiB."""

    observation_space = gymnasium.spaces.Box(0, 1, (WIDTH,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.seen = self.np_random.random(WIDTH, np.float32)
        return self.seen, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.seen, 0.0, False, False, {}


def part(run: str, seed: int, replay: bool, resuming: bool) -> tuple[float, float]:
    """The peak of memory in GB, and the seconds after the last line or before the first."""
    times = [time.perf_counter()]
    options = {"progress": False, "callbacks": [lambda _: times.append(time.perf_counter())]}
    if resuming:
        mava_ext.resume(run, STEPS + COPIES, **options)
    else:
        settings = {"num_envs": COPIES, "env_workers": 0, "evaluation.episodes": 0}
        settings |= {"replay.size": STEPS, "checkpoint.every": 0, "checkpoint.replay": replay}
        mava_ext.train(f"{__name__}:Wide", "random", STEPS, seed, run, **settings, **options)
    seconds = times[1] - times[0] if resuming else time.perf_counter() - times[-1]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, seconds


def saving(trial: Trial) -> Measurement:
    """Saving and loading may raise the peak of memory by a quarter of replay's size."""
    figures, plain_peak = {}, 0.0
    for name, replay in (("without replay", False), ("with replay", True)):
        with tempfile.TemporaryDirectory() as run:
            parts = []
            for resuming in (False, True):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    parts.append(process.submit(part, run, trial.seed, replay, resuming).result())
            disk = sum(file.stat().st_size for file in Path(run).rglob("*")) / 1e9
        peaks, (save, resume) = zip(*parts, strict=True)
        bar = plain_peak + disk / 4 if replay else None
        figures |= {
            f"{name}: disk GB": Figure(disk),
            f"{name}: seconds to save": Figure(save),
            f"{name}: seconds to resume": Figure(resume),
            f"{name}: peak GB": Figure(max(peaks), at_most=bar),
        }
        plain_peak = max(peaks)
    return Measurement(figures, STEPS)


ROWS = {"replay/wide": Row(saving, (0,))}
