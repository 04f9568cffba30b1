"""How compile time, time and memory grow with the team, and memory with the length of a run.

    python -m benchmarks.scale [agents] [length]

Each measurement is a real run in a process of its own, with no compilation cache. Times are the
process's CPU time, which other work on the machine disturbs far less than the clock. It exits 1
if a figure is out of bounds.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import psutil
from gymnasium import spaces

SIZES = (3, 30, 100)
USUAL_STEPS = 200_000
# How far a figure may stray from flat, or from linear, before it counts as a miss.
COMPILE_GROWTH, LINEAR_SLACK, MEMORY_GROWTH = 2.0, 1.25, 1.05


class Crowd:
    """Any number of agents, each with 8 values to see and 5 actions. A step costs very little."""

    def __init__(self, size: int) -> None:
        self.possible_agents = [f"agent_{i}" for i in range(size)]

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(0, 1, (8,), np.float32)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(5)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self.rng, self.steps, self.agents = np.random.default_rng(seed), 0, self.possible_agents
        return self._observe(), {}

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        self.steps += 1
        rewards = {agent: float(action == 0) for agent, action in actions.items()}
        ended = dict.fromkeys(actions, self.steps == 25)
        return self._observe(), rewards, dict.fromkeys(actions, False), ended, {}

    def _observe(self) -> dict[str, np.ndarray]:
        values = self.rng.random((len(self.agents), 8), np.float32)
        return dict(zip(self.agents, values, strict=True))


class Sample(NamedTuple):
    step: int
    cpu: float
    resident: int


def sampled_run(size: int, settings: Mapping[str, Any]) -> tuple[list[Sample], int]:
    """A sample before the run and at each line of its metrics, and the bytes in a replay row."""
    os.environ["MAVA_EXT_CACHE"] = "off"
    from mava_ext.launch.train import train

    samples = []

    def sample(step: int) -> None:
        samples.append(Sample(step, time.process_time(), psutil.Process().memory_info().rss))

    sample(0)
    with tempfile.TemporaryDirectory() as out:
        asked = {"env": Crowd, "env_args": {"size": size}, "env_workers": 0, **settings}
        team = train(out=out, progress=False, callbacks=[lambda event: sample(event.step)], **asked)
    return samples, team._system.row_bytes


def in_new_process(function: Callable, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_team(size: int, shared: bool) -> dict[str, float]:
    settings = {"steps": 600, "warmup_steps": 100, "replay.min_size": 100, "log_every": 100}
    settings |= {"num_envs": 4, "train_every": 20, "updates_per_step": 0.1, "batch_size": 64}
    settings |= {"evaluation.episodes": 0, "checkpoint.every": 0, "share_weights": shared}
    samples, row_bytes = in_new_process(sampled_run, size, settings)
    before, warm, last = samples[0], samples[2], samples[-1]
    per_step = (last.cpu - warm.cpu) / (last.step - warm.step)
    return {
        # All that the first steps cost beyond steady ones: tracing, compiling and assembly.
        "compile (s)": warm.cpu - before.cpu - per_step * (warm.step - settings["warmup_steps"]),
        "step (ms)": 1e3 * per_step,
        "replay row (bytes)": row_bytes,
        "memory added (MB)": (max(s.resident for s in samples) - before.resident) / 1e6,
    }


def agents() -> bool:
    reached = True
    for shared in (False, True):
        results = [measure_team(size, shared) for size in SIZES]
        print(f"\n| {'Shared' if shared else 'Separate'} weights | 3 agents | 30 | 100 | Reached |")
        print("|---" * 5 + "|")
        for name in results[0]:
            values = np.array([result[name] for result in results])
            if name.startswith("compile"):
                within = values.max() <= COMPILE_GROWTH * values[0]
            else:
                within = (values / SIZES)[1:].max() <= LINEAR_SLACK * values[0] / SIZES[0]
            reached &= within
            cells = " | ".join(f"{value:,.1f}".removesuffix(".0") for value in values)
            print(f"| {name} | {cells} | {'yes' if within else 'NO'} |", flush=True)
    return reached


def length() -> bool:
    """With logging, evaluation and checkpoints at the pace of a usual run."""
    settings = {"steps": 10 * USUAL_STEPS, "num_envs": 64, "replay.size": 20_000}
    settings |= {"train_every": 512, "updates_per_step": 1 / 512, "log_every": USUAL_STEPS // 100}
    settings |= dict.fromkeys(("evaluation.every", "checkpoint.every"), USUAL_STEPS // 10)
    samples, _ = in_new_process(sampled_run, 1, settings | {"checkpoint.replay": True})
    tenths = [
        max(s.resident for s in samples if 0 <= end - s.step < USUAL_STEPS) / 1e6
        for end in range(USUAL_STEPS, 10 * USUAL_STEPS + 1, USUAL_STEPS)
    ]
    print("\nMost resident memory (MB) in each tenth:", ", ".join(f"{mb:.0f}" for mb in tenths))
    return max(tenths) <= MEMORY_GROWTH * tenths[0]


if __name__ == "__main__":
    parts = {"agents": agents, "length": length}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(parts)}")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    results = [parts[name]() for name in chosen]
    raise SystemExit(not all(results))
