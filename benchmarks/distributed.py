"""Under each launcher that is installed: DIAYN learns, the learner is fed, and actors add up.

Reverb and Launchpad listen on every interface, so their rows run only in a private namespace:

    python -m tests.netns python -m benchmarks.distributed [ROW...]
"""

import functools
import importlib.util
from typing import Any

import numpy as np

import mava_ext
from benchmarks.harness import Figure, lowest_accuracy, main, play_skills, trained
from mava_ext.runs.metrics import read_metrics
from tests.netns import is_private

EPISODES, TEST_SEED = 200, 1000
FOUR_SKILLS = {"skills.count": 4, "skills.features": [2, 3]}
SLEEPER, SECONDS_A_STEP = "benchmarks.sleeper:Sleeper", 0.02


def launched(name: str, launcher: str, *arguments: Any, **settings: Any) -> mava_ext.Team:
    if launcher == "launchpad" and not is_private():
        raise SystemExit(__doc__)
    return trained(
        f"{name}-{launcher}",
        *arguments,
        launcher=launcher,
        allow_open_ports=launcher == "launchpad",
        **settings,
    )


def time_share(team: mava_ext.Team, metric: str) -> float:
    """The metric's mean over time, from the first updates on, which leaves out starting up."""
    lines = [line for line in read_metrics(team.path) if line["updates"] and metric in line]
    seconds = np.diff([line["seconds"] for line in lines])
    return float(np.average([line[metric] for line in lines[1:]], weights=seconds))


def diayn(launcher: str, seed: int, steps: int = 40_000) -> dict[str, Figure]:
    """The run that `benchmarks.learning` makes in one process, with two actors."""
    team = launched("diayn", launcher, seed, "mpe/simple_spread", "diayn", steps, **FOUR_SKILLS)
    played = play_skills(team, lambda observation: observation[2:4], EPISODES, TEST_SEED)
    return {
        "accuracy": Figure(lowest_accuracy(played), 0.85),
        "share of time waiting on replay": Figure(time_share(team, "replay_wait"), at_most=0.2),
        "share of time waiting for actors": Figure(time_share(team, "actor_wait")),
    }


def waiting(launcher: str, seed: int, steps: int = 12_000) -> dict[str, Figure]:
    """With an update for each step, actors keep up, so only replay can hold the learner back."""
    settings = FOUR_SKILLS | {"updates_per_step": 1.0, "evaluation.episodes": 0}
    team = launched("waiting", launcher, seed, "mpe/simple_spread", "diayn", steps, **settings)
    waited = time_share(team, "replay_wait") + time_share(team, "actor_wait")
    return {"share of time waiting on replay or actors": Figure(waited, at_most=0.2)}


def scaling(
    launcher: str, seed: int, seconds: float = 30, counts: tuple[int, ...] = (1, 2, 4, 8)
) -> dict[str, Figure]:
    figures, rates = {}, {}
    for actors in counts:
        steps = round(actors * seconds / SECONDS_A_STEP)
        team = launched(
            f"scaling-{actors}",
            launcher,
            seed,
            SLEEPER,
            "sac",
            steps,
            actors=actors,
            num_envs=1,
            updates_per_step=0.125,
            warmup_steps=128,
            env_args={"seconds": SECONDS_A_STEP},
            evaluation={"episodes": 0},
        )
        # By then every actor has started, and none has run out of work.
        lines = [own for own in read_metrics(team.path) if 0.5 <= own["step"] / steps <= 0.95]
        seen = ([line[name] for line in lines] for name in ("seconds", "step"))
        rates[actors] = np.polyfit(*seen, 1)[0]
        linear = rates[counts[0]] * actors / counts[0]
        figures[f"steps a second, {actors} actors"] = Figure(rates[actors], 0.85 * linear)
    return figures


ROWS = {
    f"{row.__name__}-{launcher}": functools.partial(row, launcher)
    for launcher in ("ray", "launchpad")
    for row in (diayn, waiting, scaling)
    if importlib.util.find_spec(launcher)
}

if __name__ == "__main__":
    if not ROWS:
        raise SystemExit("This needs the 'ray' extra or the 'launchpad' extra.")
    main(ROWS)
