"""Four team skills with learners of their own, and no descriptor, target or scale.

    python -m benchmarks.skills_separate [ROW...] [--seeds ...]

The suite's tasks have their names hidden and their units changed. Figures are the verdict's, in the
task's own units. A skill is held to 85% of the way from the untrained return to that of a separate
run with no skills and as many steps.
"""

import functools
from typing import Any

import numpy as np

from benchmarks.disguises import disguised
from benchmarks.harness import Figure, main, trained
from benchmarks.suite import SEEDS
from benchmarks.suite_tasks import TASKS

QUIET = {"evaluation.every": 0, "checkpoint.every": 0}
TEAM = {"skills.scope": "team", "skills.count": 4, "skills.separate": True}
OTHERS = {"drones": "benchmarks.drones:Drones", "cramped_room": "overcooked/cramped_room"}


def skills(task: str, algo: str, steps: int, episodes: int, seed: int) -> dict[str, Figure]:
    env: Any = OTHERS.get(task)
    settings, unit = dict[str, Any](QUIET), 1.0
    if known := TASKS.get(task):
        env, unit, settings["env_args"] = disguised, known.units[0], known.disguise
    team = trained(f"{task}-{algo}", seed, env, algo, steps, **settings, **TEAM)
    plain = trained(f"{task}-plain", seed, env, "auto", steps, **settings).evaluate(episodes)
    verdict = team.evaluate(episodes)["verdict"]

    matrix, floor = np.array(verdict["cross_play"]) / unit, verdict["untrained"]["return"] / unit
    own, best = matrix.diagonal(), plain["return"] / unit
    figures = {
        "separate plain run": Figure(best),
        "own plain policy": Figure(verdict["plain"] / unit),
        "untrained": Figure(floor),
        "mean skill": Figure(own.mean()),
        "worst skill": Figure(own.min(), at_least=floor + 0.85 * (best - floor)),
    }
    if algo != "conventions":
        return figures | {"accuracy": Figure(verdict["accuracy"], at_least=0.8)}
    pair = matrix[~np.eye(len(own), dtype=bool)].max()
    return figures | {"best pair": Figure(pair, at_most=own.min() / 2)}


ROWS = {
    f"{task}-{algo}": functools.partial(skills, task, algo, steps, episodes)
    for tasks, algos, steps, episodes in (
        (("coord_ring", "counter_circuit"), ("conventions",), 4_000_000, 16),
        (("drones",), ("diayn-smerl", "dads-smerl", "domino"), 1_000_000, 256),
        (("spread",), ("diayn-smerl",), 3_000_000, 256),
        (("cramped_room",), ("diayn-smerl", "dads-smerl", "domino"), 1_000_000, 16),
    )
    for task in tasks
    for algo in algos
}

if __name__ == "__main__":
    main(ROWS, SEEDS)
