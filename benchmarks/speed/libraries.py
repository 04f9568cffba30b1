"""Speed beside QDax, SBX and Stable-Baselines3. Each side runs in a process of its own, in turn."""

import functools
import json
import subprocess
import sys
import time
from typing import Any

from benchmarks.harness import Measurement, Row, Trial, cpu_seconds
from benchmarks.peers import timing
from benchmarks.peers.environments import python_of, variables_for
from benchmarks.processes import compile_sources
from benchmarks.provenance import ROOT
from benchmarks.results import Figure

PEERS = {"sbx": "SBX", "sb3": "Stable-Baselines3"}
SEEDS = (0, 1, 2)


def job(side: str, program: str, name: str, **arguments: Any) -> dict[str, Any]:
    """Runs a job of `benchmarks.peers` with nothing compiled, in the interpreter of `side`.

    Its result gains `cpu_seconds`, and `seconds` from its launch to its moment `at`, if any.
    """
    compile_sources(ROOT)
    python = sys.executable if side == "own" else python_of(side)
    variables = variables_for(python) | {"MAVA_EXT_CACHE": "off"}
    command = [python, "-m", f"benchmarks.peers.{program}_jobs", name, json.dumps(arguments)]
    launched, cpu_before = time.time(), cpu_seconds()
    output = subprocess.check_output(command, cwd=ROOT, env=variables, text=True)
    result = json.loads(output.splitlines()[-1])
    seconds = result["at"] - launched if "at" in result else None
    return result | {"seconds": seconds, "cpu_seconds": cpu_seconds() - cpu_before}


def batched(copies: int, trial: Trial) -> Measurement:
    work = {"copies": copies, "steps": 300_000, "seed": trial.seed}
    own, peer = (job(side, "batched", side, **work) for side in ("own", "sb3"))
    figures = {
        "steps a second": Figure(own["rate"], at_least=50_000),
        "the peer's": Figure(peer["rate"]),
        "times as fast": Figure(own["rate"] / peer["rate"], at_least=2),
        "last return": Figure(own["return"]),
        "the peer's return": Figure(peer["return"]),
    }
    return Measurement(figures, work["steps"], own["cpu_seconds"])


def updates(algo: str, width: int, agents: int, bar: float, trial: Trial) -> Measurement:
    work = {"algo": algo, "width": width, "agents": agents, "count": 50, "seconds": 5}
    own = job("own", "own", "updates", **work)
    peer = job("qdax", "qdax", "updates", **work)
    figures = {
        "agent-updates a second": Figure(own["rate"]),
        "QDax's": Figure(peer["rate"]),
        "times as fast": Figure(own["rate"] / peer["rate"], at_least=bar),
    }
    return Measurement(figures, cpu_seconds=own["cpu_seconds"])


def pendulum_rate(every: int, trial: Trial) -> Measurement:
    work = {"every": every, "warmup": 256, "skipped": 512, "steps": 2_560}
    own = job("own", "own", "pendulum_rate", **work)
    figures = {"steps a second": Figure(own["rate"])}
    for peer, bar in (("sbx", 1.3), ("sb3", 2.5)):
        theirs = job(peer, "baselines", "pendulum_rate", peer=peer, **work)["rate"]
        figures[f"{PEERS[peer]}'s"] = Figure(theirs)
        figures[f"times {PEERS[peer]}"] = Figure(own["rate"] / theirs, at_least=bar)
    return Measurement(figures, work["steps"], own["cpu_seconds"])


def pendulum_solved(trial: Trial) -> Measurement:
    work = {"seed": trial.seed, "steps": 20_000, "every": timing.EVALUATE_EVERY}
    own = job("own", "own", "pendulum_solved", **work)
    figures = {"seconds": Figure(own["seconds"])}
    times = {x: job(x, "baselines", "pendulum_solved", peer=x, **work)["seconds"] for x in PEERS}
    figures |= {f"{PEERS[peer]}'s": Figure(seconds) for peer, seconds in times.items()}
    if solved := [seconds for seconds in times.values() if seconds]:
        share = own["seconds"] and own["seconds"] / min(solved)
        figures["share of the faster peer's time"] = Figure(share, at_most=0.5)
    return Measurement(figures, own.get("steps"), own["cpu_seconds"])


ROWS = {
    **{f"batched/{n}-copies": Row(functools.partial(batched, n), SEEDS) for n in (64, 256)},
    **{
        f"qdax/{algo}-{name}": Row(functools.partial(updates, algo, width, agents, bar), SEEDS)
        for name, width, agents, bar in (("wide", 256, 1, 1.0), ("team", 64, 3, 1.5))
        for algo in ("diayn-smerl", "dads-smerl")
    },
    **{f"sac-rate/every-{n}": Row(functools.partial(pendulum_rate, n), SEEDS) for n in (1, 16)},
    "sac-solved/pendulum": Row(pendulum_solved, SEEDS),
}
