"""SAC until a moment on the clock, then greedy episodes. Each side imports only its own library."""

import time

from benchmarks.peers import timing

# Evaluation starts from states that training, with its small seeds, never drew.
_FRESH = 10_000


def own(
    env: str, seed: int, deadline: float, warmup: int, episodes: int, out: str, settings: dict
) -> dict:
    from mava_ext import train
    from mava_ext.runs.metrics import read_metrics

    # The clock is read at each line of metrics. No evaluation takes from the budget.
    fixed = {"steps": 10**8, "log_every": 200, "evaluation.episodes": 0, "warmup_steps": warmup}
    asked = {"env": env, "algo": "sac", "seed": seed, **fixed, **settings}
    stop = [lambda event: time.time() > deadline and event.stop()]
    team = train(out=out, progress=False, callbacks=stop, **asked)
    ended, last = time.time(), read_metrics(out)[-1]
    score = team.evaluate(episodes, seed=_FRESH + seed)["return"]
    return {"steps": last["step"], "updates": last["updates"], "return": score, "at": ended}


def sbx(env: str, seed: int, deadline: float, warmup: int, episodes: int) -> dict:
    """Its defaults are the published SAC settings too: 2x256, batch 256, one update a step."""
    from sbx import SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model = SAC("MlpPolicy", env, learning_starts=warmup, seed=seed)
    model.learn(10**8, callback=lambda *_: time.time() <= deadline)
    ended = time.time()
    score, _ = evaluate_policy(model, make_vec_env(env, episodes, seed=_FRESH + seed), episodes)
    steps, updates = model.num_timesteps, model._n_updates
    return {"steps": steps, "updates": updates, "return": float(score), "at": ended}


if __name__ == "__main__":
    timing.serve(own, sbx)
