"""SQL, DQN, CRR and AQuaDem: `python -m benchmarks.algorithms [ROW...]`.

Experts and demonstrators are scripted, and each seed has its own data. A return is the mean of 100
fresh episodes, which are greedy unless the figure says that they are sampled. Plain SAC on
MountainCarContinuous, whose episodes run to their limit, plays 10.
"""

import functools
import itertools
import shutil

import numpy as np

import mava_ext
from benchmarks import demonstrated as tasks
from benchmarks import harness
from benchmarks.harness import WORK, Figure, experiment, main

# Evaluating along the way changes nothing that is learned, and would take as long as the learning.
trained = functools.partial(harness.trained, evaluation={"episodes": 0})


def data(seed: int, *names: str) -> tuple[str, list[str], list[float]]:
    """The environment of some of `tasks.DATASETS`, their folders and their mean returns."""
    folders, returns = [str(WORK / "datasets" / f"{name}-{seed}") for name in names], []
    for name, folder in zip(names, folders, strict=True):
        shutil.rmtree(folder, ignore_errors=True)
        returns.append(tasks.make_dataset(name, folder, seed))
    return tasks.DATASETS[names[0]][0], folders, returns


def score(team: mava_ext.Team, seed: int, greedy: bool = True) -> float:
    return team.evaluate(100, seed=1000 + seed, greedy=greedy)["return"]


def online(name: str, env: str, algo: str, steps: int, bar: float, seed: int) -> dict[str, Figure]:
    team = trained(name, seed, env, algo, steps, config=experiment(name.replace("-", "_")))
    return {"return": Figure(score(team, seed), bar)}


def four_goals(seed: int) -> dict[str, Figure]:
    shares = tasks.goal_shares(trained("sql-goals", seed, tasks.FOUR_GOALS, "sql", 10_000), 400)
    return {
        "share of the rarest goal, sampled": Figure(shares.min(), 0.1),
        "share that reaches any": Figure(shares.sum()),
    }


def mixture(task: str, steps: int, seed: int) -> dict[str, Figure]:
    env, dataset, returns = data(seed, f"{task}-expert", f"{task}-random")
    best, mean = returns[0], float(np.mean(returns))
    given = {
        "config": experiment(f"crr_{task.replace('spread', 'simple_spread')}"),
        "dataset": dataset,
    }
    crr, clone = (
        trained(f"{name}-{task}", seed, env, "crr", steps, **given, **settings)
        for name, settings in (("crr", {}), ("clone", {"crr.weight": "clone"}))
    )
    ours = score(crr, seed)
    figures = {
        "expert's return": Figure(best),
        "data's return": Figure(mean),
        "return": Figure(ours),
        "share of the gap closed": Figure((ours - mean) / (best - mean), 0.8),
        "lead over cloning": Figure(ours - score(clone, seed), 0.01),
    }
    if task == "cartpole":
        # With two actions, a greedy clone recovers the expert by majority vote.
        figures["return, sampled"] = Figure(score(crr, seed, greedy=False))
        figures["cloning's return, sampled"] = Figure(score(clone, seed, greedy=False))
    return figures


def obstacle(seed: int) -> dict[str, Figure]:
    env, dataset, _ = data(seed, "obstacle-left", "obstacle-right")
    many = trained("obstacle", seed, env, "aquadem", 10_000, dataset=dataset)
    # The candidates are fixed before the first step, so a short run shows them.
    one = trained(
        "obstacle-one", seed, env, "aquadem", 100, dataset=dataset, aquadem={"candidates": 1}
    )
    ways = np.array([tasks.around_obstacle(side)(np.array([0.0, -1.0])) for side in (-1, 1)])
    errors = np.linalg.norm(tasks.first_moves(many)[:, None] - ways, axis=-1).min(axis=0)
    (lone,) = tasks.first_moves(one)
    return {
        "error of the worse-matched way": Figure(errors.max(), at_most=0.2),
        "K = 1: distance to the nearer way": Figure(np.linalg.norm(ways - lone, axis=1).min(), 0.3),
        "K = 1: distance to their mean": Figure(np.linalg.norm(ways.mean(0) - lone), at_most=0.3),
        "return": Figure(score(many, seed)),
    }


def mountain_car(seed: int, steps: int = 12_000) -> dict[str, Figure]:
    env, dataset, (shown,) = data(seed, "mountain-car")
    team = trained("aquadem-car", seed, env, "aquadem", steps, dataset=dataset)
    sac = trained("sac-car", seed, env, "sac", steps)
    return {
        "demonstrations' return": Figure(shown),
        "return": Figure(score(team, seed), 90),
        "sac's return": Figure(sac.evaluate(10, seed=1000 + seed)["return"]),
    }


def couriers(algo: str, seed: int) -> dict[str, Figure]:
    env, dataset, (shown,) = data(seed, "couriers")
    worst, best = (
        tasks.mean_return(list(itertools.islice(tasks.demonstrate(env, teacher, seed), 200)))
        for teacher in (None, tasks.courier)
    )
    ours = score(trained(f"{algo}-team", seed, env, algo, 15_000, dataset=dataset), seed)
    return {
        "demonstrations' share of the way": Figure((shown - worst) / (best - worst)),
        "share of the way": Figure((ours - worst) / (best - worst), 0.9),
    }


ROWS = {
    "sql-pendulum": functools.partial(online, "sql-pendulum", "Pendulum-v1", "sql", 30_000, -250),
    "sql-goals": four_goals,
    "dqn-cartpole": functools.partial(online, "dqn-cartpole", "CartPole-v1", "dqn", 50_000, 475),
    "crr-pendulum": functools.partial(mixture, "pendulum", 15_000),
    "crr-cartpole": functools.partial(mixture, "cartpole", 5_000),
    "crr-spread": functools.partial(mixture, "spread", 10_000),
    "aquadem-obstacle": obstacle,
    "aquadem-car": mountain_car,
    "crr-team": functools.partial(couriers, "crr"),
    "aquadem-team": functools.partial(couriers, "aquadem"),
}

if __name__ == "__main__":
    main(ROWS)
