"""DOMiNO, DIAYN-SMERL and DADS-SMERL beside the plain learner, on simple_spread and Overcooked.

    python -m benchmarks.skills_compared [TASK-METHOD...] [--seeds ...]

Every row of a task has the same learner, descriptor, target and margin: those of its file in
`systems/`. The figures are the verdict's, from fresh greedy episodes.
"""

import functools
from pathlib import Path
from typing import Any

from benchmarks.harness import Figure, main, trained
from mava_ext import Team
from mava_ext.config.files import read_toml

SYSTEMS = Path(__file__).parents[1] / "systems"
TASKS = {"spread": "spread_skills.toml", "kitchen": "kitchen_skills.toml"}
EPISODES = {"spread": 150, "kitchen": 48}
TEST_SEED = 1_000
QUIET = {"evaluation": {"episodes": 0}}
# A discriminator's reward is flat while skills are alike, so it needs more weight than DOMiNO's.
GATED = {
    "spread": {"initial_scale": 2, "min_scale": 0.35, "max_scale": 10},
    "kitchen": {"initial_scale": 0.5, "min_scale": 0.06, "max_scale": 2},
}


def scores(team: Team, task: str) -> dict[str, Any]:
    """On the environment that the task's file names for evaluation, if it names one."""
    return team.evaluate(EPISODES[task], team.config.evaluation.env or None, seed=TEST_SEED)


def plain(task: str, seed: int) -> dict[str, Figure]:
    settings = read_toml(SYSTEMS / TASKS[task])
    algo, _ = settings.pop("skills")["learner"], settings.pop("smerl")
    settings |= {"algo": algo, "evaluation": settings["evaluation"] | {"episodes": 0}}
    team = trained(f"{task}-plain", seed, **settings)
    return {"return": Figure(scores(team, task)["return"])}


def skilled(algo: str, task: str, seed: int) -> dict[str, Figure]:
    settings: dict[str, Any] = QUIET if algo == "domino" else QUIET | {"smerl": GATED[task]}
    file = SYSTEMS / TASKS[task]
    team = trained(f"{task}-{algo}", seed, None, algo, None, config=file, **settings)
    verdict = scores(team, task)["verdict"]
    wanted = 1 if algo == "domino" else 0
    return {
        "return": Figure(verdict["return"]),
        "worst skill": Figure(verdict["lowest_return"]),
        "accuracy": Figure(verdict["accuracy"]),
        "untrained accuracy": Figure(verdict["untrained"]["accuracy"]),
        "distance": Figure(verdict["distance"]),
        "distinct": Figure(verdict["distinct"], wanted),
        "competent": Figure(verdict["competent"], wanted),
    }


METHODS = {
    "plain": plain,
    **{x: functools.partial(skilled, x) for x in ("domino", "diayn-smerl", "dads-smerl")},
}

if __name__ == "__main__":
    rows = {f"{x}-{name}": functools.partial(f, x) for x in TASKS for name, f in METHODS.items()}
    main(rows, seeds=(10, 11))
