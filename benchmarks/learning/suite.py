"""What the defaults reach on published tasks whose names are hidden and whose units are changed."""

import functools

from benchmarks.harness import NO_PAUSES, Measurement, Row, Trial, of_teams
from benchmarks.results import Figure
from benchmarks.tasks.disguises import disguised
from benchmarks.tasks.suite import TASKS

SHARE_OF_LEVEL = 0.9
SEEDS = (3, 4, 5)
"""Lower seeds have been used in tuning, on some tasks."""


def defaults(name: str, trial: Trial) -> Measurement:
    """The score is that of the last policy, never of the best."""
    task = TASKS[name]
    evaluation = {"evaluation.episodes": task.episodes, "evaluation.every": 0}
    team = trial.train(name, env=disguised, env_args=task.disguise, steps=task.steps, **evaluation)

    metric, factor, is_rate = "info/win_rate", 1.0, task.figure == "win rate"
    if not is_rate:
        agents = len(team.spec.agents) if task.figure == "team return" else 1
        metric, factor = "return", agents / task.units[0]
    score, random = (factor * team.metrics[-1][f"{who}_{metric}"] for who in ("eval", "random"))
    figures = {
        "algorithm": Figure(team.config.algo),
        "score": Figure(score, percent=is_rate),
        "random play": Figure(random, percent=is_rate),
        "known level": Figure(task.best, percent=is_rate),
        "share": Figure((score - random) / (task.best - random), SHARE_OF_LEVEL, percent=True),
    }
    return of_teams(figures, team)


def connector(trial: Trial) -> Measurement:
    """Jumanji's ten agents on a grid of ten by ten, by Jumanji's own count of connections."""
    settings = NO_PAUSES | {"env": "jumanji/Connector-v3", "evaluation.episodes": 0}
    team = trial.train("connector-ppo", algo="ppo", steps=100_000, **settings)
    control = trial.train("connector-random", algo="random", steps=64, **settings)
    learned, chance = (
        each.evaluate(128, seed=trial.seed, greedy=each is team)["metrics"]["ratio_connections"]
        for each in (team, control)
    )
    figures = {
        "connected": Figure(learned, at_least=2 * chance, percent=True),
        "random play": Figure(chance, percent=True),
    }
    return of_teams(figures, team)


ROWS = {f"suite/{name}": Row(functools.partial(defaults, name), SEEDS) for name in TASKS}
ROWS["connector/ppo"] = Row(connector, (0, 1, 2))
