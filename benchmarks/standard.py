"""The field's standard benchmarks, by name, with no setting but the family's preset.

    python -m benchmarks.standard [TASK...] [--seeds ...] [--steps N] [--method NAME]

Each finished run adds a line to `standard.jsonl`, and is not run again.
The manual's table and curves are then drawn from that file.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import mava_ext
from benchmarks.harness import experiment
from benchmarks.standard_tasks import METHODS, PRESET, TASKS, Result

RESULTS = Path(__file__).with_suffix(".jsonl")
# The presets were tuned on seed 0.
SEEDS = (1, 2, 3)


def measure(name: str, method: str, steps: int, seed: int, out: Path) -> Result:
    """Trains one team. Its score is that of its last policy, never of its best."""
    task, started = TASKS[name], _cpu_seconds()
    settings: dict[str, Any] = {"evaluation.episodes": task.episodes, "checkpoint.every": 0}
    # Steps of a Python simulator are dear, so a short run has fewer points on its curve.
    settings["evaluation.every"] = max(steps // 8, 40_000)
    settings |= METHODS[method] | {"config": task.file and experiment(task.file)}
    team = mava_ext.train(name, steps=steps, seed=seed, out=out, progress=False, **settings)
    agents = len(team.spec.agents) if task.figure == "team return" else 1
    measured = "info/win_rate" if task.figure == "win rate" else "return"

    def figure(value: float) -> float:
        return float(f"{agents * value:.4g}")

    last, minutes = team.metrics[-1], (_cpu_seconds() - started) / 60
    # A team that trained on a compiled copy is scored on the original.
    original, metric = name.replace("-jax/", "/"), f"eval_{measured}"
    score = last[metric] if original == name else team.evaluate(task.episodes, original)["return"]
    return {
        "task": name,
        "method": method,
        "steps": steps,
        "seed": seed,
        "score": figure(score),
        "random": figure(last[f"random_{measured}"]),
        "core_minutes": round(minutes, 1),
        "curve": [[line["step"], figure(line[metric])] for line in team.metrics if metric in line],
    }


def read_results() -> list[Result]:
    return list(map(json.loads, RESULTS.read_text().splitlines())) if RESULTS.exists() else []


def _cpu_seconds() -> float:
    """Of this process, and of the environment workers that have ended."""
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "tasks", nargs="*", metavar="TASK", help="a task or a family (default: the manual's table)"
    )
    parser.add_argument("--seeds", type=int, nargs="*", help="none only redraws")
    parser.add_argument("--steps", type=int, help="in place of each task's own")
    parser.add_argument("--method", choices=METHODS, default=PRESET, help="another learner")
    parser.add_argument("--out", type=Path, help="a folder in which to keep the runs")
    args = parser.parse_args()
    known = {*TASKS, *(name.partition("/")[0] for name in TASKS)}
    if unknown := set(args.tasks) - known:
        parser.error(f"no such task: {', '.join(unknown)}. Choose from {', '.join(TASKS)}")
    if args.steps is not None and args.steps < 20_000:
        parser.error("--steps should be at least 20000")

    for name, task in TASKS.items():
        if args.tasks and not {name, name.partition("/")[0]} & set(args.tasks):
            continue
        steps = args.steps or task.steps
        for seed in SEEDS[: task.seeds] if args.seeds is None else args.seeds:
            wanted = {"task": name, "method": args.method, "steps": steps, "seed": seed}
            if any(wanted.items() <= result.items() for result in read_results()):
                continue
            with tempfile.TemporaryDirectory() as scratch:
                run = "-".join(map(str, wanted.values())).replace("/", "-")
                result = measure(name, args.method, steps, seed, Path(args.out or scratch, run))
            with RESULTS.open("a") as file:
                print(json.dumps(result), file=file)
            print(f"{name}, seed {seed}: {result['score']:g}", flush=True)

    from benchmarks.standard_pages import redraw

    print(redraw(read_results()))


if __name__ == "__main__":
    main()
