"""Seconds from launch until a score is reached, for mava-ext and for its peers.

    python -m benchmarks.race 2s3z mava-ext ippo-tuned --jaxmarl ../JaxMARL --seeds 1 2 3

Each run is a new process with nothing compiled. It is stopped at the bar, or after `--minutes`.
Peers get our compiler options and random generator, and ours gets no setting but its budget.
Peers are installed under `benchmarks/.work` on first use; JaxMARL's scripts come from a checkout.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.peers import timing
from benchmarks.peers.environments import python_of, sbx_with_mujoco, variables_for
from benchmarks.race_entrants import TASKS, Entrant
from mava_ext.config.files import parse_assignments

ROOT = Path(__file__).parents[1]
# A short line of a log can reach the bar by luck, so training scores are averaged over these steps.
_WINDOW = 16_000

_PYTHONS: dict[str, Callable[[], Path]] = {
    "own": lambda: Path(sys.executable),
    "jaxmarl": lambda: python_of("jaxmarl", gpu=False),
    "sbx": sbx_with_mujoco,
}

Line = dict[str, float]


def lines_of(entrant: Entrant, job: dict[str, Any], seconds: float) -> Iterator[Line]:
    """What a run reports, with the time since its launch. The run ends with the iterator."""
    python = _PYTHONS[entrant.library]()
    variables = variables_for(python, entrant.effort)
    variables |= {"MAVA_EXT_CACHE": "off", "PYTHONPATH": str(ROOT)}
    command = [python, "-m", "benchmarks.peers.race_jobs", entrant.library, json.dumps(job)]
    launched = time.monotonic()
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True
        ) as run,
    ):
        assert run.stdout
        limit = threading.Timer(seconds, run.kill)
        limit.start()
        try:
            for text in run.stdout:
                if text.startswith(timing.SCORES):
                    line = json.loads(text.removeprefix(timing.SCORES))
                    yield line | {"seconds": time.monotonic() - launched}
            if run.wait() > 0:
                raise SystemExit(f"This failed: {' '.join(map(str, command))}")
        finally:
            limit.cancel()
            run.kill()


def score(lines: list[Line]) -> float:
    """The better of the latest greedy score and the recent training episodes' mean."""
    last = lines[-1]
    recent = (line for line in lines if line["steps"] > last["steps"] - _WINDOW)
    training = [x for line in recent if math.isfinite(x := line.get("training", math.nan))]
    scores = statistics.fmean(training or [math.nan]), last.get("greedy", math.nan)
    return max(filter(math.isfinite, scores), default=-math.inf)


def race(name: str, seed: int, args: argparse.Namespace) -> str:
    """A row of the table."""
    task = TASKS[args.task]
    entrant, bar = task.entrants[name], args.bar or task.bar
    entrant = entrant._replace(effort=args.effort or entrant.effort)
    settings = entrant.settings | parse_assignments(args.set, "--set")
    job = {"seed": seed, "figure": task.figure, "settings": settings}
    if entrant.script:
        job["script"] = str(args.jaxmarl.resolve() / "baselines" / entrant.script)
    lines, best = [], -math.inf
    for line in lines_of(entrant, job, 60 * args.minutes):
        lines.append(line)
        best = max(best, score(lines))
        if args.verbose:
            print(json.dumps({k: round(x, 2) for k, x in line.items()}), file=sys.stderr)
        if best >= bar:
            break
    seconds = f"{lines[-1]['seconds']:.0f}" if best >= bar else "not reached"
    first, steps = (f"{lines[0]['seconds']:.0f}", lines[-1]["steps"]) if lines else ("none", 0)
    return f"| {name} | {seed} | {seconds} | {first} | {steps:,} | {best:,.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("entrants", nargs="*", metavar="ENTRANT", help="default: all of the task's")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--minutes", type=float, default=10, help="at most, a run (default: 10)")
    parser.add_argument("--bar", type=float, help="in place of the task's")
    parser.add_argument("--jaxmarl", type=Path, help="a checkout of JaxMARL 0.2.0")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help="an entrant's setting")
    parser.add_argument("--effort", choices=("full", "light"), help="of a peer's compiler")
    parser.add_argument("--verbose", action="store_true", help="show each score")
    args = parser.parse_args()
    known = TASKS[args.task].entrants
    names = args.entrants or list(known)
    if unknown := set(names) - set(known):
        parser.error(f"no entrant {', '.join(unknown)}; {args.task} has {', '.join(known)}")
    if any(known[name].script for name in names) and not args.jaxmarl:
        parser.error("JaxMARL's entrants need --jaxmarl")

    print("| Entrant | Seed | Seconds to the bar | To the first report | Steps | Best score |")
    print("|---|---|---|---|---|---|", flush=True)
    for seed in args.seeds:
        for name in names:
            print(race(name, seed, args), flush=True)


if __name__ == "__main__":
    main()
