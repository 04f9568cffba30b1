"""What the defaults reach on published tasks whose names are hidden and whose units are changed."""

import functools
from unittest import mock

from benchmarks.harness import NO_PAUSES, Measurement, Row, Trial, of_teams
from benchmarks.results import Figure
from benchmarks.tasks.disguises import disguised
from benchmarks.tasks.suite import TASKS
from mava_ext.config import fitting

SHARE_OF_LEVEL = 0.9
SEEDS = (3, 4, 5)
"""Lower seeds have been used in tuning, on some tasks."""


def defaults(name: str, trial: Trial) -> Measurement:
    """The score is that of the last policy, never of the best."""
    task = TASKS[name]
    env = {"env": disguised, "env_args": task.disguise}
    evaluation = {"evaluation.episodes": task.episodes, "evaluation.every": 0}
    team = trial.train(name, steps=task.steps, **env, **evaluation)
    last, control = team.metrics[-1], trial.random_play(name, task.episodes, **env)

    if is_rate := task.figure == "win rate":
        score, random = last["eval_info/win_rate"], control["metrics"]["win_rate"]
    else:
        factor = (len(team.spec.agents) if task.figure == "team return" else 1) / task.units[0]
        score, random = factor * last["eval_return"], factor * control["return"]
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
    env, settings = "jumanji/Connector-v3", NO_PAUSES | {"evaluation.episodes": 0}
    team = trial.train("connector", env=env, algo="ppo", steps=100_000, **settings)
    scores = team.evaluate(128, seed=trial.seed), trial.random_play("connector", 128, env=env)
    learned, chance = (each["metrics"]["ratio_connections"] for each in scores)
    figures = {
        "connected": Figure(learned, at_least=2 * chance, percent=True),
        "random play": Figure(chance, percent=True),
    }
    return of_teams(figures, team)


def widened(algo: str, trial: Trial) -> Measurement:
    """Cooperative foraging, with the settings that one accelerator would get."""
    task, width = TASKS["foraging"], fitting.ACCELERATOR_WIDTH
    settings = NO_PAUSES | {"env": task.env, "algo": algo, "steps": width * task.steps}
    with mock.patch.object(fitting, "device_width", return_value=width):
        team = trial.train(f"widened-{algo}", **settings)
    control = trial.random_play("widened", task.episodes, env=task.env)
    score, random = (
        len(team.spec.agents) * each["return"] for each in (team.evaluate(task.episodes), control)
    )
    figures = {
        "environments": Figure(team.config.num_envs),
        "score": Figure(score, random + SHARE_OF_LEVEL * (task.best - random)),
        "random play": Figure(random),
    }
    return of_teams(figures, team)


ROWS = {f"suite/{name}": Row(functools.partial(defaults, name), SEEDS) for name in TASKS}
ROWS["connector/ppo"] = Row(connector, (0, 1, 2))
ROWS |= {
    f"widened/foraging-{algo}": Row(functools.partial(widened, algo), SEEDS[:1])
    for algo in ("auto", "ppo")
}
