"""DIAYN-SMERL through the hand-written loop of `adders/own_loop.py`, beside `train`.

    python -m benchmarks.own_loop [ROW...] [--seeds ...]

Two agents cross the navigation arena, with three skills. Both rows have the same settings, and
step the same Python environment. Each skill must do the task, and be told from the others.
"""

import shutil
import time

import mava_ext
from adders.own_loop import play_episode
from benchmarks.harness import WORK, Figure, main
from mava_ext.envs.navigation import parallel_env

STEPS, EPISODES = 20_000, 150
# About 95% of what `train` earns, and far above a guess among three skills.
GOOD, DISTINCT = 22.0, 0.8
SETTINGS = {
    "algo": "diayn-smerl",
    "steps": STEPS,
    "skills": {"count": 3, "features": ["position"]},
    "updates_per_step": 0.25,
    "evaluation": {"episodes": 0},
    "checkpoint": {"keep": 20},
    "progress": False,
}


def make_env():
    return parallel_env(agents=2)


def by_hand(seed: int, out) -> mava_ext.Team:
    env = make_env()
    env.reset(seed=seed)
    with mava_ext.trainer(mava_ext.make_spec(env), seed=seed, out=out, **SETTINGS) as trainer:
        executor = trainer.executor()
        while not trainer.done:
            play_episode(env, executor)
    return trainer.team


def by_train(seed: int, out) -> mava_ext.Team:
    return mava_ext.train(make_env, seed=seed, out=out, loop="host", **SETTINGS)


def measured(train):
    def row(seed: int) -> dict[str, Figure]:
        out = WORK / "runs" / f"own-loop-{train.__name__}-{seed}"
        shutil.rmtree(out, ignore_errors=True)
        started, team = time.process_time(), train(seed, out)
        seconds, scores = (
            time.process_time() - started,
            team.evaluate(EPISODES, make_env, seed=1_000),
        )
        return {
            "return": Figure(scores["return"]),
            "worst skill": Figure(scores["verdict"]["lowest_return"], GOOD),
            "accuracy": Figure(scores["verdict"]["accuracy"], DISTINCT),
            "untrained return": Figure(mava_ext.load(out, 0).evaluate(30, make_env)["return"]),
            "CPU seconds": Figure(seconds),
        }

    return row


if __name__ == "__main__":
    main({"by-hand": measured(by_hand), "by-train": measured(by_train)})
