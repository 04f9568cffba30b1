"""Skills with learners of their own, and no descriptor, target or scale."""

import functools
from typing import Any

import jax
import numpy as np

import mava_ext
from benchmarks.harness import NO_PAUSES, Measurement, Row, Trial, of_teams
from benchmarks.results import Figure
from benchmarks.tasks.disguises import disguised
from benchmarks.tasks.small import EXITS, Exits, Spots
from benchmarks.tasks.suite import TASKS
from mava_ext.envs.jax_env import JaxEnv

TEAM = {"skills.scope": "team", "skills.count": 4}
SMALL = "benchmarks.tasks.small"
NAMED = {"drones": "benchmarks.tasks.drones:Drones", "cramped_room": "overcooked/cramped_room"}
"""The other tasks are the suite's, with their names hidden and their units changed."""
SHARE_OF_PLAIN, DISTINCT = 0.85, 0.8
SEEDS, CONVENTION_SEEDS = (23, 24, 25), (26, 27, 28)
"""Lower seeds have been used in tuning."""


def skills(task: str, algo: str, steps: int, episodes: int, trial: Trial) -> Measurement:
    """The verdict's figures, in the task's own units. A task's rows share its plain run."""
    settings, unit = NO_PAUSES | {"env": NAMED.get(task), "steps": steps}, 1.0
    if task not in NAMED:
        settings |= {"env": disguised, "env_args": TASKS[task].disguise}
        unit = TASKS[task].units[0]
    team = trial.train(f"{task}-{algo}", algo=algo, **settings, **TEAM)
    plain = trial.train(f"{task}-plain", **settings).evaluate(episodes)["return"] / unit
    verdict = team.evaluate(episodes)["verdict"]

    matrix, floor = np.array(verdict["cross_play"]) / unit, verdict["untrained"]["return"] / unit
    own = matrix.diagonal()
    figures = {
        "untrained": Figure(floor),
        "plain run": Figure(plain),
        "plain policy": Figure(verdict["plain"] / unit),
        "mean skill": Figure(own.mean()),
        "worst skill": Figure(own.min(), at_least=floor + SHARE_OF_PLAIN * (plain - floor)),
    }
    if algo == "conventions":
        pair = matrix[~np.eye(len(own), dtype=bool)].max()
        figures["best mixed pair"] = Figure(pair, at_most=own.min() / 2)
    else:
        figures["accuracy"] = Figure(verdict["accuracy"], at_least=DISTINCT)
    return of_teams(figures, team)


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


def exits(trial: Trial) -> Measurement:
    settings = {"env": f"{SMALL}:Exits", "steps": 60_000, "skills.count": 3}
    team = trial.train("exits", algo="diayn-smerl", **settings)
    ends, scores = last_moments(team, Exits()), team.evaluate(150)
    used = {int(np.argmax(EXITS @ seen["point"])) for seen, arrived in ends if arrived}
    arrivals = min(scores["skills"]["point"]["terminated"])
    figures = {
        "ways used": Figure(len(used), 2),
        "worst skill": Figure(scores["verdict"]["lowest_return"]),
        "untrained": Figure(scores["verdict"]["untrained"]["return"]),
        "fewest arrivals": Figure(arrivals, 0.9, percent=True),
    }
    return of_teams(figures, team)


def spots(trial: Trial) -> Measurement:
    settings = {"env": f"{SMALL}:Spots", "steps": 30_000, "skills.count": 3, "skills.scope": "team"}
    team = trial.train("spots", algo="diayn-smerl", **settings)
    picks = [[int(x.argmax()) for x in seen.values()] for seen, _ in last_moments(team, Spots())]
    verdict = team.evaluate(30)["verdict"]
    figures = {
        "ways used": Figure(len({a for a, b in picks if a == b}), 3),
        "worst skill": Figure(verdict["lowest_return"], 4.5),
        "untrained": Figure(verdict["untrained"]["return"]),
    }
    return of_teams(figures, team)


_METHODS = ("diayn-smerl", "dads-smerl", "domino")
ROWS = {"small/exits": Row(exits, SEEDS), "small/spots": Row(spots, SEEDS)} | {
    f"separate/{task}-{algo}": Row(functools.partial(skills, task, algo, steps, episodes), seeds)
    for task, algos, steps, episodes in (
        ("coord_ring", ("conventions",), 4_000_000, 16),
        ("counter_circuit", ("conventions",), 4_000_000, 16),
        ("drones", _METHODS, 3_000_000, 256),
        ("spread", ("diayn-smerl",), 3_000_000, 256),
        ("cramped_room", _METHODS, 2_000_000, 16),
    )
    for algo in algos
    for seeds in [CONVENTION_SEEDS if algo == "conventions" else SEEDS]
}
