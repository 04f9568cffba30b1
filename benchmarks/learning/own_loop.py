"""DIAYN-SMERL through the hand-written loop of `adders/own_loop.py`, beside `train`."""

import functools
import tempfile
from collections.abc import Callable
from typing import Any

from pettingzoo import ParallelEnv

import mava_ext
from adders.own_loop import play_episode
from benchmarks.harness import Measurement, Row, Trial, cpu_seconds
from benchmarks.results import Figure
from mava_ext.envs.navigation import parallel_env

EPISODES, TEST_SEED = 150, 1_000
# About 95% of the best return, and far above a guess among three skills.
GOOD, DISTINCT = 22.0, 0.8
SETTINGS = {
    "algo": "diayn-smerl",
    "steps": 20_000,
    "skills.count": 3,
    "skills.features": ["position"],
    "updates_per_step": 0.25,
    "evaluation.episodes": 0,
    "progress": False,
}


def make_env() -> ParallelEnv:
    return parallel_env(agents=2)


def by_hand(seed: int, **settings: Any) -> mava_ext.Team:
    env = make_env()
    env.reset(seed=seed)
    with mava_ext.trainer(mava_ext.make_spec(env), seed=seed, **settings) as trainer:
        executor = trainer.executor()
        while not trainer.done:
            play_episode(env, executor)
    return trainer.team


def by_train(seed: int, **settings: Any) -> mava_ext.Team:
    return mava_ext.train(make_env, seed=seed, loop="host", **settings)


def measure(train: Callable[..., mava_ext.Team], trial: Trial) -> Measurement:
    with tempfile.TemporaryDirectory() as out:
        started = cpu_seconds()
        team = train(trial.seed, out=out, **{**SETTINGS, **trial.overrides})
        seconds = cpu_seconds() - started
        verdict = team.evaluate(EPISODES, make_env, seed=TEST_SEED)["verdict"]
    figures = {
        "return": Figure(verdict["return"]),
        "worst skill": Figure(verdict["lowest_return"], GOOD),
        "untrained": Figure(verdict["untrained"]["return"]),
        "accuracy": Figure(verdict["accuracy"], DISTINCT),
        "untrained accuracy": Figure(verdict["untrained"]["accuracy"]),
    }
    return Measurement(figures, team.config.steps, seconds)


ROWS = {
    "own-loop/by-hand": Row(functools.partial(measure, by_hand), (0, 1, 2)),
    "own-loop/by-train": Row(functools.partial(measure, by_train), (0, 1, 2)),
}
