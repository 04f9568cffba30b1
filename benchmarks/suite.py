"""What the defaults reach on tasks whose names are hidden and whose units are changed.

    python -m benchmarks.suite [TASK...] [--seeds ...] [--named] [--set NAME=VALUE]...

Each finished run adds a line to `suite.jsonl`, and is not run again: delete that file after a
change of defaults. The table gives each score as a share of the way from random play to the best
that is known.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import mava_ext
from benchmarks.disguises import disguised
from benchmarks.suite_tasks import TASKS
from mava_ext.config.files import parse_assignments

RESULTS = Path(__file__).with_suffix(".jsonl")
SEEDS = (3, 4, 5)
"""Lower seeds have been used in tuning, on some tasks."""
_FORMS = {"return": "{:,.5g}", "team return": "{:.2f}", "win rate": "{:.0%}"}

Result = dict[str, Any]
"""A line of `suite.jsonl`."""


def measure(name: str, named: bool, settings: Mapping[str, Any], seed: int, out: Path) -> Result:
    """Trains one team. Its score is that of its last policy, never of its best."""
    task, started = TASKS[name], _cpu_seconds()
    rewards = 1 if named else task.units[0]
    env, args = (task.env, task.args) if named else (disguised, task.disguise)
    given = {"steps": task.steps, "evaluation.episodes": task.episodes, "evaluation.every": 0}
    team = mava_ext.train(
        env, seed=seed, out=out, progress=False, env_args=args, **given | settings
    )

    measured, factor = "info/win_rate", 1.0
    if task.figure != "win rate":
        agents = len(team.spec.agents) if task.figure == "team return" else 1
        measured, factor = "return", agents / rewards
    last = team.metrics[-1]
    return {
        "algo": team.config.algo,
        "steps": team.config.steps,
        "score": float(f"{factor * last[f'eval_{measured}']:.4g}"),
        "random": float(f"{factor * last[f'random_{measured}']:.4g}"),
        "cpu_minutes": round((_cpu_seconds() - started) / 60, 1),
    }


def _cpu_seconds() -> float:
    """Of this process, and of the environment workers that have ended."""
    return sum(os.times()[:4])


def kept_or_measured(run: Result, results: Path, keep_in: Path | None) -> Result:
    """`run`, which has the task, `named`, the settings and the seed, with its figures."""
    lines = results.read_text().splitlines() if results.exists() else []
    if kept := next((x for x in map(json.loads, lines) if run.items() <= x.items()), None):
        return kept
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(keep_in or scratch, f"{run['task']}-{run['seed']}")
        result = run | measure(run["task"], run["named"], run["settings"], run["seed"], out)
    with results.open("a") as file:
        print(json.dumps(result), file=file)
    return result


def table_row(seeds: Sequence[Result]) -> str:
    first, task = seeds[0], TASKS[seeds[0]["task"]]
    score, random, minutes = (
        np.mean([result[name] for result in seeds]) for name in ("score", "random", "cpu_minutes")
    )
    number = _FORMS[task.figure].format
    cells = (
        f"`{first['task']}`",
        f"`{first['algo']}`",
        f"{first['steps']:,}",
        "; ".join(number(result["score"]) for result in seeds),
        number(random),
        number(task.best),
        f"{(score - random) / (task.best - random):.0%}",
        f"{minutes:.1f}",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"some of: {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--named", action="store_true", help="by name, and in its own units")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the file of results")
    parser.add_argument("--out", type=Path, help="a folder in which to keep the runs")
    args = parser.parse_args()
    if unknown := set(args.tasks) - set(TASKS):
        parser.error(f"no such task: {', '.join(unknown)}")

    print("| Task | Algorithm | Steps | Each seed | Random | Best known | Share | CPU minutes |")
    print("|---" * 8 + "|")
    for name in args.tasks or TASKS:
        run = {"task": name, "named": args.named, "settings": parse_assignments(args.set, "--set")}
        seeds = [kept_or_measured(run | {"seed": x}, args.results, args.out) for x in args.seeds]
        print(table_row(seeds), flush=True)


if __name__ == "__main__":
    main()
