"""SAC on Pendulum in SBX or Stable-Baselines3, which share an interface."""

import importlib
import time
from collections.abc import Callable

import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.peers import timing

_MODULES = {"sbx": "sbx", "sb3": "stable_baselines3"}


def _train(peer: str, steps: int, watch: Callable, policy: dict, **settings: object) -> None:
    """Defaults with a learning rate of 1e-3 are RL Baselines3 Zoo's settings for Pendulum."""
    if peer == "sb3":
        torch.distributions.Distribution.set_default_validate_args(False)
        policy = {**policy, "optimizer_kwargs": {"fused": True}}
    sac = importlib.import_module(_MODULES[peer]).SAC
    model = sac("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, policy_kwargs=policy, **settings)
    model.learn(steps, callback=lambda *_: not watch(model))


def pendulum_rate(peer: str, every: int, warmup: int, skipped: int, steps: int) -> dict:
    marks = []

    def mark(model) -> None:
        if model.num_timesteps % every == 0:
            marks.append((model.num_timesteps, time.perf_counter()))

    equal = {"batch_size": 256, "seed": 0}
    rounds = {"learning_starts": warmup, "train_freq": every, "gradient_steps": every}
    _train(peer, steps, mark, {"net_arch": [256, 256]}, **equal, **rounds)
    return {"rate": timing.steps_a_second(marks, skipped)}


def pendulum_solved(peer: str, seed: int, steps: int, every: int) -> dict:
    envs, result = make_vec_env("Pendulum-v1", timing.EPISODES, seed=seed + 1000), {}

    def solved(model) -> bool:
        if model.num_timesteps % every == 0:
            score = evaluate_policy(model, envs, timing.EPISODES)[0]
            if score >= timing.SOLVED:
                result.update(at=time.time(), steps=model.num_timesteps)
        return bool(result)

    _train(peer, steps, solved, {}, seed=seed)
    return result


if __name__ == "__main__":
    timing.serve(pendulum_rate, pendulum_solved)
