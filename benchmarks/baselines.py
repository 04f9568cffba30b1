"""What SAC reaches on MuJoCo in a fixed time, alone and as a team, beside SBX.

    python -m benchmarks.baselines [ROW...] [--minutes 30] [--seeds 0]

It needs the `mujoco` extra. Rows run one after another, each in a new process with nothing
compiled, and the budget counts from its launch. Runs stay in `benchmarks/.work/baselines`.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.peers.environments import HOME, sbx_with_mujoco, variables_for
from mava_ext.config.files import parse_assignments

ROOT, RUNS = Path(__file__).parents[1], HOME.parent / "baselines"


class Row(NamedTuple):
    side: str
    env: str
    settings: dict[str, Any]


ROWS = {
    "cheetah": Row("own", "HalfCheetah-v5", {"preset": "reference"}),
    "cheetah-sbx": Row("sbx", "HalfCheetah-v5", {}),
    "cheetah-team": Row(
        "own", "mamujoco/HalfCheetah-2x3", {"central_critic": True, "preset": "reference"}
    ),
}


def measure(name: str, seed: int, args: argparse.Namespace) -> dict[str, Any]:
    row = ROWS[name]
    job = {"env": row.env, "seed": seed, "warmup": args.warmup, "episodes": args.episodes}
    if row.side == "own":
        out = RUNS / f"{name}-{seed}"
        shutil.rmtree(out, ignore_errors=True)
        job |= {"out": str(out), "settings": row.settings | parse_assignments(args.set, "--set")}
    python = sys.executable if row.side == "own" else sbx_with_mujoco()
    variables = variables_for(python)

    launched = time.time()
    job["deadline"] = launched + 60 * args.minutes
    done = subprocess.run(
        [python, "-m", "benchmarks.peers.budget_jobs", row.side, json.dumps(job)],
        cwd=ROOT,
        env=variables | {"MAVA_EXT_CACHE": "off"},
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"The row {name} failed, with exit code {done.returncode}.")
    result = json.loads(done.stdout.splitlines()[-1])
    return result | {"minutes": (result["at"] - launched) / 60}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of: {', '.join(ROWS)}")
    parser.add_argument("--minutes", type=float, default=30, help="for each run (default: 30)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--episodes", type=int, default=20, help="greedy ones (default: 20)")
    parser.add_argument("--warmup", type=int, default=10_000, help="random steps (default: 10000)")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help="for mava-ext's rows")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    if args.minutes <= 0 or args.episodes < 1:
        parser.error("--minutes and --episodes should be above 0")

    print(f"| Row | Task | Seed | Minutes | Steps | Updates | Return, {args.episodes} episodes |")
    print("|---|---|---|---|---|---|---|", flush=True)
    for name in args.rows or ROWS:
        for seed in args.seeds:
            result = measure(name, seed, args)
            print(
                f"| {name} | {ROWS[name].env} | {seed} | {result['minutes']:.1f} | "
                f"{result['steps']:,} | {result['updates']:,} | {result['return']:,.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
