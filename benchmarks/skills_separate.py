"""Skills with learners of their own, and no descriptor, target or scale.

    python -m benchmarks.skills_separate [ROW...] [--seeds ...]

The suite's tasks have their names hidden and their units changed. Figures are the verdict's, in the
task's own units. A skill is held to 85% of the way from the untrained return to that of a separate
run with no skills and as many steps.
"""

import functools
from typing import Any

import jax
import numpy as np

import mava_ext
from benchmarks.disguises import disguised
from benchmarks.harness import Figure, main, trained
from benchmarks.small_tasks import EXITS, Exits, Spots
from benchmarks.suite_tasks import TASKS
from mava_ext.envs.jax_env import JaxEnv

QUIET = {"evaluation.every": 0, "checkpoint.every": 0}
TEAM = {"skills.scope": "team", "skills.count": 4}
SMALL = "benchmarks.small_tasks"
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


def last_moments(team: mava_ext.Team, env: JaxEnv) -> list[tuple[Any, bool]]:
    """For each of three skills: the observations that end an episode, and whether it terminated."""
    step, ends = jax.jit(env.step), []
    for skill in range(3):
        state, seen = env.reset(key := jax.random.key(skill))
        for _ in range(env.episode_limit):
            state, seen, _, terminated, _ = step(key, state, team.act(seen, skill))
            if terminated:
                break
        ends.append((seen, bool(terminated)))
    return ends


def exits(seed: int) -> dict[str, Figure]:
    team = trained("exits", seed, f"{SMALL}:Exits", "diayn-smerl", 60_000, skills={"count": 3})
    ends = last_moments(team, Exits())
    used = {int(np.argmax(EXITS @ seen["point"])) for seen, arrived in ends if arrived}
    arrivals = min(team.evaluate(150)["skills"]["point"]["terminated"])
    return {"worst skill's arrivals": Figure(arrivals, 0.9), "exits used": Figure(len(used), 2)}


def spots(seed: int) -> dict[str, Figure]:
    settings = {"count": 3, "scope": "team"}
    team = trained("spots", seed, f"{SMALL}:Spots", "diayn-smerl", 30_000, skills=settings)
    picks = [[int(x.argmax()) for x in seen.values()] for seen, _ in last_moments(team, Spots())]
    worst = team.evaluate(30)["verdict"]["lowest_return"]
    return {
        "spots used": Figure(len({a for a, b in picks if a == b}), 3),
        "worst skill": Figure(worst, 4.5),
    }


ROWS = {"exits": exits, "spots": spots} | {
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
    main(ROWS, seeds=(20, 21, 22))
