"""Speed against QDax, SBX and Stable-Baselines3, on whatever device JAX finds.

    python -m benchmarks.speed [ROW...] [--quick]

Every measurement is a process of its own, and the sides of a ratio take turns. Peers are installed
under `benchmarks/.work` on first use. Exits 1 if a target is missed.
"""

import argparse
import functools
import importlib.util
import json
import math
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

from benchmarks.peers import timing
from benchmarks.peers.environments import python_of, variables_for

ROOT = Path(__file__).parents[1]
NAMES = {"own": "mava-ext", "qdax": "QDax", "sbx": "SBX", "sb3": "Stable-Baselines3"}
_PROGRAMS = {"own": "own", "qdax": "qdax", "sbx": "baselines", "sb3": "baselines"}


class Size(NamedTuple):
    repeats: int = 3
    seconds: float = 5.0
    updates_in_a_call: int = 50
    skipped_steps: int = 512
    rate_steps: int = 2_560
    seeds: int = 5
    solve_steps: int = 20_000
    evaluate_every: int = timing.EVALUATE_EVERY
    spread_flags: tuple[str, ...] = ()
    spread_episodes: int = 200
    host_steps: int = 60_000


QUICK = Size(
    repeats=1,
    seconds=0.05,
    updates_in_a_call=2,
    skipped_steps=64,
    rate_steps=128,
    seeds=1,
    solve_steps=128,
    evaluate_every=128,
    spread_flags=("--steps=12000", "--set=evaluation.episodes=0"),
    spread_episodes=5,
    host_steps=4_000,
)


class Figure(NamedTuple):
    label: str
    value: float
    at_least: float = -math.inf
    at_most: float = math.inf

    @property
    def target(self) -> str:
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        return " ".join(f"{sign} {bound:g}" for sign, bound in bounds if math.isfinite(bound))

    @property
    def missed(self) -> bool:
        return bool(self.target) and not self.at_least <= self.value <= self.at_most


class Bench:
    """Starts the timed processes of one row, whose compilation cache begins empty."""

    def __init__(self, size: Size, folder: Path, gpu: bool = False) -> None:
        self.size, self.folder, self._gpu = size, folder, gpu

    def python(self, *arguments: object, side: str = "own") -> tuple[str, float, float]:
        """A process's output, and the times of its launch and its exit."""
        python = sys.executable if side == "own" else python_of(side, self._gpu)
        variables = variables_for(python)
        variables["MAVA_EXT_CACHE"] = str(self.folder / "cache")
        if self.size is QUICK:
            variables["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
        command, launched = [python, *map(str, arguments)], time.time()
        done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{done.stderr}\nThis failed: {' '.join(map(str, command))}")
        return done.stdout, launched, time.time()

    def job(self, side: str, name: str, **arguments: Any) -> dict[str, Any]:
        """Its result, with `seconds` from its launch to the moment `at`: infinite without one."""
        arguments |= {"peer": side} if _PROGRAMS[side] == "baselines" else {}
        module = f"benchmarks.peers.{_PROGRAMS[side]}_jobs"
        output, launched, _ = self.python("-m", module, name, json.dumps(arguments), side=side)
        result = json.loads(output.splitlines()[-1])
        return result | {"seconds": result.get("at", math.inf) - launched}


def updates(bench: Bench, algo: str, width: int, agents: int, target: float) -> Iterator[Figure]:
    size = bench.size
    work = {"algo": algo, "width": width, "count": size.updates_in_a_call, "seconds": size.seconds}
    ours, theirs, peaks = [], [], []
    for _ in range(size.repeats):
        ours.append(bench.job("own", "updates", agents=agents, **work))
        theirs.append(bench.job("qdax", "updates", **work)["rate"])
        peaks.append(bench.job("own", "machine", seconds=size.seconds / 2)["flops"])
    rate = median(own["rate"] for own in ours)
    yield Figure("mava-ext, agent-updates/s", rate)
    yield Figure("QDax, updates/s", median(theirs))
    yield Figure("times QDax", rate / median(theirs), at_least=target)
    yield Figure("the machine's matrix throughput, GFLOP/s", median(peaks) / 1e9)
    yield Figure("mava-ext's share of it", rate * ours[0]["flops"] / median(peaks))


def pendulum_rate(bench: Bench, every: int) -> Iterator[Figure]:
    size, rates = bench.size, {"own": [], "sbx": [], "sb3": []}
    work = {"every": every, "skipped": size.skipped_steps, "steps": size.rate_steps}
    for _ in range(size.repeats):
        for side, own in rates.items():
            own.append(bench.job(side, "pendulum_rate", warmup=size.skipped_steps // 2, **work))
    rate = {side: median(result["rate"] for result in own) for side, own in rates.items()}
    yield from (Figure(f"{NAMES[side]}, steps/s", value) for side, value in rate.items())
    for peer, target in (("sbx", 1.3), ("sb3", 2.5)):
        yield Figure(f"times {NAMES[peer]}", rate["own"] / rate[peer], at_least=target)


def pendulum_solved(bench: Bench) -> Iterator[Figure]:
    size, times = bench.size, {"own": [], "sbx": [], "sb3": []}
    work = {"steps": size.solve_steps, "every": size.evaluate_every}
    for seed in range(size.seeds):
        for side, own in times.items():
            own.append(bench.job(side, "pendulum_solved", seed=seed, **work)["seconds"])
    middle = {side: median(own) for side, own in times.items()}
    yield from (Figure(f"{NAMES[side]}, s to -200", value) for side, value in middle.items())
    yield Figure("mava-ext's first seed, with an empty cache, s", times["own"][0])
    share = middle["own"] / min(middle["sbx"], middle["sb3"])
    yield Figure("share of the faster peer's time", share, at_most=0.5)


def spread(bench: Bench) -> Iterator[Figure]:
    size, out = bench.size, bench.folder / "run"
    train = ("train", "systems/spread_fast.toml", "--out", out, *size.spread_flags)
    _, launched, ended = bench.python("-m", "mava_ext", *train)
    evaluate = ("evaluate", out, "--env=mpe/simple_spread", f"--episodes={size.spread_episodes}")
    score = json.loads(bench.python("-m", "mava_ext", *evaluate, "--json")[0])["return"]
    yield Figure("s from launch to exit, with an empty cache", ended - launched, at_most=120)
    yield Figure(f"return on mpe2, {size.spread_episodes} episodes", score, at_least=-10)


def host_loop(bench: Bench) -> Iterator[Figure]:
    found = bench.job("own", "host_shares", env="mpe/simple_spread", steps=bench.size.host_steps)
    yield Figure("steps/s", found["rate"])
    yield Figure("share of time stepping environments", found["environment"])
    yield Figure("share of time in the learner's calls", found["learner"])
    yield Figure("share of time in either", found["either"], at_least=0.8)
    yield Figure("cores busy", found["cores"], at_least=1.5)


def start_up(bench: Bench) -> Iterator[Figure]:
    runs = [bench.python("-m", "mava_ext", "--help") for _ in range(bench.size.repeats)]
    yield Figure("`--help`, s", median(end - start for _, start, end in runs), at_most=0.5)
    for env in ("mpe/simple_spread", "mava_ext/navigation"):
        count = 1 + bench.size.repeats
        first, *again = (bench.job("own", "first_update", env=env)["seconds"] for _ in range(count))
        yield Figure(f"{env}, s to the first update, with an empty cache", first)
        yield Figure(f"{env}, s to the first update, repeated", median(again), at_most=8)


ROWS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    **{
        f"{method}-{name}": functools.partial(
            updates, algo=f"{method}-smerl", width=width, agents=agents, target=target
        )
        for name, width, agents, target in (("wide", 256, 1, 1.0), ("team", 64, 3, 1.5))
        for method in ("diayn", "dads")
    },
    "pendulum-rate": functools.partial(pendulum_rate, every=1),
    "pendulum-rate-16": functools.partial(pendulum_rate, every=16),
    "pendulum-solved": pendulum_solved,
    "spread": spread,
    "host-loop": host_loop,
    "start-up": start_up,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of: {', '.join(ROWS)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes: shows only that rows run")
    args = parser.parse_args()
    rows, size = args.rows or list(ROWS), QUICK if args.quick else Size()
    if unknown := set(rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    if "spread" in rows and not importlib.util.find_spec("jaxmarl"):
        parser.error("the spread row needs JaxMARL: pip install '.[jaxmarl]'")

    with tempfile.TemporaryDirectory() as folder:
        found = Bench(size, Path(folder)).job("own", "machine", seconds=0.01)
        print(
            f"{platform.machine()}, {psutil.cpu_count()} cores; JAX {found['jax']} on "
            f"{found['device']}; Python {platform.python_version()}\n"
        )
        print("| Row | Figure | Value | Target | Reached |\n|---|---|---|---|---|")
        missed = False
        for name in rows:
            for figure in ROWS[name](Bench(size, Path(folder, name), found["platform"] == "gpu")):
                judged = bool(figure.target) and not args.quick
                missed |= judged and figure.missed
                verdict = ("no" if figure.missed else "yes") if judged else ""
                cells = (name, figure.label, f"{figure.value:.4g}", figure.target, verdict)
                print(f"| {' | '.join(cells)} |", flush=True)
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
