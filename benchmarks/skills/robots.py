"""Whether choosing among skills helps a robot whose body or world has changed."""

import functools

import numpy as np

from benchmarks.harness import NO_PAUSES, Measurement, Row, Trial, of_teams
from benchmarks.results import Figure
from benchmarks.tasks.robots import Changed

STEPS, TRIALS, EPISODES, TEST_SEED = 300_000, 10, 5, 1_000
OVER_PLAIN = 1.5
CHANGES: dict[str, dict[str, float]] = {
    "weak first motor": {"weak_motor": 0},
    "weak last motor": {"weak_motor": -1},
    "push": {"push": -4.0},
    "slippery": {"friction": 0.4},
    "sticky": {"friction": 2.0},
}


def adapted(robot: str, trial: Trial) -> Measurement:
    settings = NO_PAUSES | {"env": robot, "steps": STEPS}
    plain = trial.train(f"{robot}-sac", algo="sac", **settings)
    team = trial.train(f"{robot}-skills", algo="diayn-smerl", skills={"count": 5}, **settings)
    figures = {
        "sound: SAC": Figure(plain.evaluate(2 * EPISODES, seed=TEST_SEED)["return"]),
        "sound: mean skill": Figure(team.evaluate(TRIALS, seed=TEST_SEED)["return"]),
    }
    returns = {}
    for change, args in CHANGES.items():
        changed = Changed, {"name": robot, **args}
        chosen = team.adapt(*changed, budget=TRIALS, seed=trial.seed, save=False)["skills"]
        returns[change] = [
            each.evaluate(EPISODES, *changed, skills=skills, seed=TEST_SEED)["return"]
            for each, skills in ((plain, None), (team, "all"), (team, chosen))
        ]
    returns["all changes"] = np.mean(list(returns.values()), axis=0)
    for change, (sac, mean, best) in returns.items():
        bar = sac + (OVER_PLAIN - 1) * abs(sac) if change == "all changes" else None
        figures[f"{change}: SAC"] = Figure(sac)
        figures[f"{change}: mean skill"] = Figure(mean)
        figures[f"{change}: chosen skill"] = Figure(best, bar)
    return of_teams(figures, team)


ROWS = {
    "robots/hopper": Row(functools.partial(adapted, "Hopper-v5"), (4, 5)),
    "robots/cheetah": Row(functools.partial(adapted, "HalfCheetah-v5"), (4, 5)),
}
