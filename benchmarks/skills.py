"""What skills are good for: adapting, finding the target alone, planning, covering ground.

python -m benchmarks.skills [ROW...] [--seeds 0 1 2 3 4]
"""

import functools

import numpy as np

import mava_ext
from benchmarks.harness import Figure, Played, experiment, lowest_accuracy, main, trained
from mava_ext.envs.navigation import LAYOUTS
from mava_ext.envs.sources.source import EnvSource

NAVIGATION, SPREAD = "mava_ext/navigation", "mpe/simple_spread"
OPEN_ARENA = {"goals": False}
STEPS = {NAVIGATION: 300_000, SPREAD: 150_000}
OPEN_STEPS = 60_000
EPISODES = 100
TEST_SEED = 1_000
BUDGET = 20
GOALS, GOAL_RADIUS, GOAL_REACH = 50, 0.1, 2.0
CELL_SIZE, COVERAGE_EPISODES = 0.5, 48


def task_run(seed, env, algo, **env_args):
    name = "-".join([env.rpartition("/")[2], algo, *map(str, env_args.values())])
    file = experiment("navigation_smerl") if (env, algo) == (NAVIGATION, "diayn-smerl") else None
    return trained(name, seed, env, algo, STEPS[env], config=file, env_args=env_args)


def open_run(name, seed, algo, **settings):
    file = experiment("navigation_dads")  # Its pace and features suit any method in the open.
    return trained(f"open-{name}", seed, NAVIGATION, algo, OPEN_STEPS, config=file, **settings)


def adaptation(seed):
    """Trained in the open, then tested among obstacles, on other episodes than `adapt` played."""
    sac, smerl = (task_run(seed, NAVIGATION, algo) for algo in ("sac", "diayn-smerl"))

    def arrivals(team, args, skills=None):
        scores = team.evaluate(20, env_args=args, skills=skills, seed=TEST_SEED)
        return scores["terminated"]["mean"]

    shares = []
    for layout in range(len(LAYOUTS)):
        args = {"layout": layout}
        chosen = smerl.adapt(env_args=args, budget=BUDGET, seed=seed, save=False)["skills"]
        shares.append(
            [arrivals(sac, args), arrivals(smerl, args, "all"), arrivals(smerl, args, chosen)]
        )
    plain, unadapted, adapted = np.mean(shares, axis=0)
    return {
        "SAC arrives": Figure(plain),
        "SMERL arrives, any skill": Figure(unadapted),
        "SMERL arrives, adapted": Figure(adapted, max(0.7, 2 * plain)),
    }


def auto_target(env, accuracy, seed, **env_args):
    """The margin is SMERL's own default: a tenth of the target's size."""
    sac, smerl = task_run(seed, env, "sac"), task_run(seed, env, "diayn-smerl", **env_args)
    target = sac.evaluate(2 * EPISODES, env_args=env_args, seed=TEST_SEED)["return"]
    scores = smerl.evaluate(2 * EPISODES, skills="all", seed=TEST_SEED)
    return {
        "SAC return": Figure(target),
        "SMERL return": Figure(scores["return"], target - 0.1 * abs(target)),
        "lowest accuracy": Figure(min(s["accuracy"] for s in scores["skills"].values()), accuracy),
    }


def planning(seed):
    """Each agent gets a goal of its own, and must pass near it before the episode ends."""
    team, rng = open_run("dads", seed, "dads"), np.random.default_rng(TEST_SEED + seed)
    env, reached = EnvSource(NAVIGATION, OPEN_ARENA).make(), []
    for _ in range(GOALS):
        goals = {agent: rng.uniform(-GOAL_REACH, GOAL_REACH, 2) for agent in team.spec.agents}
        moment, arrived = env.reset(int(rng.integers(2**31))), set()
        while moment.acting and len(arrived) < len(goals):
            seen = moment.observations
            moment = env.step(team.act(seen, team.plan(seen, goals)))
            for agent, own in moment.observations.items():
                if np.linalg.norm(own["position"] - goals[agent]) <= GOAL_RADIUS:
                    arrived.add(agent)
        reached.append(len(arrived) / len(goals))
    return {"goals reached": Figure(np.mean(reached), 0.8)}


def coverage(seed):
    """Both methods get the same steps, networks and number of discrete skills."""

    def cells(name, algo, **skills):
        team = open_run(name, seed, algo, skills=skills)
        scores = team.evaluate(COVERAGE_EPISODES, seed=TEST_SEED, cell_size=CELL_SIZE)
        return scores["coverage"]["mean"]

    diayn, metra = (cells(algo, algo, count=16) for algo in ("diayn", "metra"))
    return {
        "DIAYN cells": Figure(diayn),
        "METRA cells": Figure(metra),
        "METRA over DIAYN": Figure(metra / diayn, 1.5),
    }


def team_skills(seed):
    """A random forest names the shared skill from the joint path of all agents."""
    team = open_run("team", seed, "diayn", skills={"scope": "team", "count": 4})
    skills, paths = _joint_paths(team, np.random.default_rng(TEST_SEED + seed))
    joint = Played(np.zeros((len(skills), 1)), skills[:, None], paths[:, None])
    return {"accuracy from joint features": Figure(lowest_accuracy(joint), 0.8)}


def _joint_paths(team: mava_ext.Team, rng):
    env, paths = EnvSource(NAVIGATION, OPEN_ARENA).make(), []
    skills = rng.integers(team.config.skills.count, size=EPISODES)
    for skill in skills:
        moment, path = env.reset(int(rng.integers(2**31))), []
        while moment.acting:
            moment = env.step(team.act(moment.observations, skill))
            path.append(np.concatenate([own["position"] for own in moment.observations.values()]))
        paths.append(path)
    return skills, np.array(paths)


ROWS = {
    "adapt": adaptation,
    "auto-navigation": functools.partial(auto_target, NAVIGATION, 0.8),
    "auto-navigation-x100": functools.partial(auto_target, NAVIGATION, 0.8, reward_scale=100),
    "auto-spread": functools.partial(auto_target, SPREAD, -np.inf),
    "planning": planning,
    "coverage": coverage,
    "team": team_skills,
}

if __name__ == "__main__":
    main(ROWS, seeds=range(5))
