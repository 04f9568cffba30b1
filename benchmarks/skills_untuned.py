"""SMERL with no setting at all, on a task that has each of its traps.

    python -m benchmarks.skills_untuned [ROW...] [--seeds ...]

Reaching the goal ends the episode, so skills could linger before it. The start decides part of the
return. The observation holds a number that names the episode, which a discriminator could memorise.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from benchmarks.harness import Figure, main, trained
from mava_ext.envs.jax_env import JaxEnv, JaxStep
from mava_ext.specs import AgentSpec, TeamSpec

ENV, STEPS, EPISODES = "benchmarks.skills_untuned:Goal", 40_000, 250
GOAL, RADIUS, SPEED, PRIZE, STEP_COST = (1.0, 0.0), 0.3, 0.2, 10.0, 0.1
# Nine tenths of the best return.
GOOD = 8.4
PLAIN_GATE = {
    "skills.held_out": False,
    "smerl": {
        "initial_scale": 2,
        "per_skill": False,
        "balance": False,
        "start_baseline": False,
        "pay_after_end": False,
        "target_episodes": 0,
    },
}


class Goal(JaxEnv):
    """Walk east across a square to the goal. The best return is about 9.3."""

    episode_limit = 40

    def __init__(self) -> None:
        move = specs.BoundedArray((2,), np.float32, -1, 1)
        self.spec = TeamSpec({"walker": AgentSpec(specs.Array((4,), np.float32), move)})

    def reset(self, key):
        east, *colour = jax.random.uniform(key, (3,), jnp.float32, -1, 0)
        state = jnp.stack([east, 0.0, *colour])
        return state, {"walker": state}

    def step(self, key, state, actions):
        position = jnp.clip(state[:2] + SPEED * actions["walker"], -1.5, 1.5)
        state, arrived = state.at[:2].set(position), jnp.hypot(*position - jnp.array(GOAL)) < RADIUS
        reward = PRIZE * arrived - STEP_COST
        return JaxStep(state, {"walker": state}, {"walker": reward}, {"walker": arrived})


def row(name: str, algo: str, settings: dict[str, Any], seed: int) -> dict[str, Figure]:
    team = trained(f"goal-{name}", seed, ENV, algo, STEPS, evaluation={"episodes": 0}, **settings)
    scores = team.evaluate(EPISODES, seed=1_000)
    figures = {"return": Figure(scores["return"])}
    if "verdict" not in scores:
        return figures
    verdict, logged = scores["verdict"], team.metrics[-5:]
    return figures | {
        "worst skill": Figure(verdict["lowest_return"], -np.inf if settings else GOOD),
        "its arrivals": Figure(min(scores["skills"]["walker"]["terminated"])),
        "accuracy": Figure(verdict["accuracy"]),
        "logged accuracy": Figure(np.mean([line["skill_accuracy"] for line in logged])),
    }


ROWS = {
    **{
        algo: functools.partial(row, algo, algo, {})
        for algo in ("sac", "diayn-smerl", "dads-smerl", "metra-smerl")
    },
    "shared": functools.partial(row, "shared", "diayn-smerl", {"skills.separate": False}),
    "plain-gate": functools.partial(row, "plain-gate", "diayn-smerl", PLAIN_GATE),
}

if __name__ == "__main__":
    main(ROWS, seeds=(1, 2, 3))
