"""What replay adds to a checkpoint in disk, time and memory.

    python -m benchmarks.checkpoints

A run fills 1 GB of replay, ends, and is resumed for one round: once saving its replay, and once
not. Each part has a process of its own. It exits 1 if saving or loading raises the peak of memory
by a quarter of replay's size.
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

ROWS, WIDTH, COPIES = 30_720, 4_096, 64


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


def measure(run: str, replay: bool, resuming: bool) -> tuple[float, float]:
    """The peak of memory in GB, and the seconds after the last line or before the first."""
    import mava_ext

    times = [time.perf_counter()]
    options = {"progress": False, "callbacks": [lambda _: times.append(time.perf_counter())]}
    if resuming:
        mava_ext.resume(run, ROWS + COPIES, **options)
    else:
        settings = {"num_envs": COPIES, "env_workers": 0, "evaluation.episodes": 0}
        settings |= {"replay.size": ROWS, "checkpoint.every": 0, "checkpoint.replay": replay}
        mava_ext.train(
            "benchmarks.checkpoints:Wide", "random", ROWS, out=run, **settings, **options
        )
    seconds = times[1] - times[0] if resuming else time.perf_counter() - times[-1]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, seconds


def main() -> bool:
    print("| `checkpoint.replay` | Disk (GB) | Save (s) | Resume (s) | Peak memory of each (GB) |")
    print("|---" * 5 + "|")
    peaks = []
    for replay in (False, True):
        with tempfile.TemporaryDirectory() as run:
            results = []
            for resuming in (False, True):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    results.append(process.submit(measure, run, replay, resuming).result())
            disk = sum(file.stat().st_size for file in Path(run).rglob("*")) / 1e9
        (saving, save), (loading, load) = results
        peaks.append(max(saving, loading))
        cells = f"{disk:.2f} | {save:.1f} | {load:.1f} | {saving:.2f}, {loading:.2f}"
        print(f"| `{str(replay).lower()}` | {cells} |", flush=True)
    return peaks[1] - peaks[0] < disk / 4


if __name__ == "__main__":
    raise SystemExit(not main())
