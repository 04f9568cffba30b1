"""SAC and the skill learners learn, with nothing set but what a row names.

python -m benchmarks.learning [ROW...]
"""

import functools
from typing import Any

import numpy as np

from benchmarks.harness import Figure, experiment, lowest_accuracy, main, play_skills, trained
from mava_ext.envs.sources.source import EnvSource

SPREAD, RING, SPOT = "mpe/simple_spread", "benchmarks.plane:Ring", "benchmarks.plane:Spot"
EPISODES, TEST_SEED = 200, 1000
_SPREAD_SAC = {"config": experiment("sac_spread"), "central_critic": False}
FOUR_SKILLS = {"skills.count": 4, "skills.separate": False}


def sac(name: str, env: str, steps: int, at_least: float, seed: int, **settings: Any) -> dict:
    team = trained(name, seed, env, "sac", steps, **settings)
    return {"return": Figure(team.evaluate(EPISODES, seed=TEST_SEED)["return"], at_least)}


def speaker_listener(seed: int) -> dict[str, Figure]:
    team = trained(
        "speaker-listener", seed, None, None, None, config=experiment("sac_speaker_listener")
    )
    env, costs = EnvSource(team.config.env).build(), {True: 0.0, False: 0.0}
    env.action_space("speaker_0").seed(seed)
    for babbles in costs:
        for episode in range(EPISODES):
            observations, _ = env.reset(seed=TEST_SEED + episode)
            while env.agents:
                actions = team.act(observations)
                if babbles:
                    actions["speaker_0"] = env.action_space("speaker_0").sample()
                observations, rewards, *_ = env.step(actions)
                costs[babbles] -= rewards["listener_0"] / EPISODES
    return {
        "cost": Figure(costs[False]),
        "share of the cost with a random speaker": Figure(costs[False] / costs[True], at_most=0.7),
    }


def spread_skills(algo: str, seed: int) -> dict[str, Figure]:
    settings = FOUR_SKILLS | {"skills.features": [2, 3]}
    team = trained(f"spread-{algo}", seed, SPREAD, algo, 40_000, **settings)
    played = play_skills(team, lambda observation: observation[2:4], EPISODES, TEST_SEED)
    return {"accuracy": Figure(lowest_accuracy(played), 0.85)}


def spread_smerl(seed: int) -> dict[str, Figure]:
    team = trained("spread-smerl", seed, None, None, None, config=experiment("diayn_smerl_spread"))
    played = play_skills(team, lambda observation: observation[2:4], 2 * EPISODES, TEST_SEED)
    return {
        "return": Figure(played.returns.mean(), -22),
        "accuracy": Figure(lowest_accuracy(played), 0.75),
    }


def plane(name: str, env: str, algo: str, seed: int, **smerl: float) -> tuple[np.ndarray, float]:
    """Each agent's mean return under each skill, and the lowest accuracy."""
    team = trained(name, seed, env, algo, 40_000, smerl=smerl, **FOUR_SKILLS)
    played = play_skills(team, lambda observation: observation, EPISODES, TEST_SEED)
    chosen = played.skills[..., None] == np.arange(team.config.skills.count)
    return (played.returns[..., None] * chosen).sum(0) / chosen.sum(0), lowest_accuracy(played)


def ring(algo: str, seed: int) -> dict[str, Figure]:
    target, margin = 18.0, 2.0
    returns, accuracy = plane(f"ring-{algo}", RING, algo, seed, target=target, margin=margin)
    if algo == "diayn":
        return {"return": Figure(returns.mean(), at_most=target - margin)}
    return {
        "return": Figure(returns.mean(), target - margin),
        "worst skill's return": Figure(returns.min()),
        "accuracy": Figure(accuracy, 0.85),
    }


def spot(algo: str, seed: int) -> dict[str, Figure]:
    """A random policy scores about -16 here, so 1 below SAC is a small step."""
    plain = trained("spot-sac", seed, SPOT, "sac", 40_000).evaluate(EPISODES)["return"]
    shut, _ = plane(f"spot-{algo}-shut", SPOT, algo, seed, target=100.0)
    _, accuracy = plane(f"spot-{algo}-open", SPOT, algo, seed, target=-1000.0)
    return {
        "unreachable target: worst skill's return below SAC's": Figure(
            plain - shut.min(), at_most=1
        ),
        "target always met: accuracy": Figure(accuracy, 0.85),
    }


def _sac_row(name: str, *arguments: Any, **settings: Any) -> dict:
    return {name: functools.partial(sac, name, *arguments, **settings)}


ROWS = {
    **_sac_row("pendulum", "Pendulum-v1", 20_000, -170, config=experiment("sac_pendulum")),
    **_sac_row("cartpole", "CartPole-v1", 50_000, 450),
    **_sac_row("spread", SPREAD, 150_000, -17, **_SPREAD_SAC),
    **_sac_row(
        "spread-continuous",
        SPREAD,
        150_000,
        -17,
        env_args={"continuous_actions": True},
        **_SPREAD_SAC,
    ),
    **_sac_row("spread-central", SPREAD, 150_000, -17, config=experiment("sac_spread")),
    "speaker-listener": speaker_listener,
    **{f"spread-{algo}": functools.partial(spread_skills, algo) for algo in ("diayn", "dads")},
    "spread-smerl": spread_smerl,
    **{f"ring-{a}": functools.partial(ring, a) for a in ("diayn-smerl", "dads-smerl", "diayn")},
    **{f"spot-{a}": functools.partial(spot, a) for a in ("diayn-smerl", "dads-smerl")},
}

if __name__ == "__main__":
    main(ROWS)
