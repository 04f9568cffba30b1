"""The entrants of a race. Each imports only its own library, and prints its scores as it learns."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.peers import timing

# The line of JaxMARL's IPPO for SMAX that applies its GRU.
_RECURRENCE = "hidden, embedding = ScannedRNN()(hidden, rnn_in)"


def _say(steps: Any, **scores: Any) -> None:
    found = {name: float(score) for name, score in scores.items() if score is not None}
    print(timing.SCORES + json.dumps({"steps": int(steps)} | found), flush=True)


def own(seed: int, figure: str, settings: dict) -> dict:
    from mava_ext import train

    name = {"win_rate": "info/win_rate", "return": "return"}[figure]

    def say(event: Any) -> None:
        line = event.metrics
        _say(event.step, training=line.get(f"train_{name}"), greedy=line.get(f"eval_{name}"))

    with tempfile.TemporaryDirectory() as out:
        train(out=out, progress=False, callbacks=[say], **settings | {"seed": seed})
    return {}


def jaxmarl(seed: int, figure: str, settings: dict, script: str, without_gru: bool) -> dict:
    """One of JaxMARL's baselines. What it would send to Weights & Biases is printed."""
    import wandb

    source = Path(script).read_text()
    if without_gru:
        before, after = source.split(_RECURRENCE)
        source = before + after

    names = {"win_rate": "returned_won_episode", "return": "returned_episode_returns"}

    def say(line: dict, **_: Any) -> None:
        training = line.get(figure, line.get(names[figure]))
        _say(line["env_step"], training=training, greedy=line.get(f"test_{names[figure]}"))

    wandb.init, wandb.log = lambda **_: None, say
    # The Q-learners log nothing when the mode is "disabled".
    fixed = {"SEED": seed, "ENTITY": "none", "WANDB_MODE": "offline", "hydra.run.dir": "."}
    sys.argv = [script, *(f"{name}={value}" for name, value in (settings | fixed).items())]
    exec(compile(source, script, "exec"), {"__name__": "__main__", "__file__": script})
    return {}


def sbx(seed: int, figure: str, settings: dict) -> dict:
    """SAC with its defaults, the published settings: 2x256, batch 256, an update a step."""
    from sbx import SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    env, episodes = settings["env"], settings["evaluation.episodes"]
    model = SAC("MlpPolicy", env, learning_starts=settings["warmup_steps"], seed=seed)
    copies = make_vec_env(env, episodes, seed=10_000 + seed)
    while True:
        model.learn(settings["evaluation.every"], reset_num_timesteps=False)
        _say(model.num_timesteps, greedy=evaluate_policy(model, copies, episodes)[0])


if __name__ == "__main__":
    timing.serve(own, jaxmarl, sbx)
