"""How cooks that were trained in four ways do with strangers in Overcooked's coord_ring.

    python -m benchmarks.partners [ROW...] [--seeds ...]

| Row | Its partners come from | Their steps | Its own | In all |
|---|---|---|---|---|
| self-play | itself | | 4M | 4M |
| noisy-copies | itself, with a share of its moves made at random | | 4M | 4M |
| population | three seeds of self-play | 3M | 1M | 4M |
| conventions | one run of `conventions` | 3M | 1M | 4M |

Each partner run gives its first, middle and last checkpoints. No training sees the six strangers:
three from PPO's self-play, one from DQN's, and two scripts. The `strangers` row pairs each with
itself. The `sabotage` row seats each convention, and each plain seed, beside the scripted cook.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mava_ext
from benchmarks.harness import Figure, main, trained
from benchmarks.kitchen import NoisyPartner, scripted_cook

KITCHEN = "overcooked/coord_ring"
MILLION, EPISODES, STEPS = 1_000_000, 16, 400
AGENTS = ("agent_0", "agent_1")
OVER_SELF_PLAY = 1.25

Cook = Callable[[jax.Array, dict], dict]
"""From a key and a batch of both seats' observations to their actions."""


def run(
    name: str, seed: int, algo: str, millions: int, env: Any = KITCHEN, **settings: Any
) -> mava_ext.Team:
    steps = millions * MILLION
    settings |= {"checkpoint.every": steps // 8, "checkpoint.keep": 10, "evaluation.episodes": 0}
    return trained(f"cook-{name}", seed, env, algo, steps, **settings)


def self_play(seed: int) -> mava_ext.Team:
    return run("self-play", seed, "ppo", 4)


def noisy_copies(seed: int) -> mava_ext.Team:
    """It gets the kitchens' preset, which a wrapper would lose."""
    preset = {"env_args": {"name": KITCHEN}, "shaping.fade": 1.0, "ppo.learning_rate": 1.5e-3}
    return run("noisy-copies", seed, "ppo", 4, NoisyPartner, **preset)


def members(seed: int) -> list[mava_ext.Team]:
    return [run("member", 1_000 + 3 * seed + k, "ppo", 1) for k in range(3)]


def population(seed: int) -> mava_ext.Team:
    return beside(members(seed), "population", seed)


def skills(seed: int) -> mava_ext.Team:
    return run("skills", 2_000 + seed, "conventions", 3)


def conventions(seed: int) -> mava_ext.Team:
    return beside([skills(seed)], "conventions", seed)


def beside(teams: list[mava_ext.Team], name: str, seed: int) -> mava_ext.Team:
    return run(name, seed, "ppo", 1, partners={"runs": [x.path for x in teams], "checkpoints": 3})


def as_cook(team: mava_ext.Team, skill: int | None = None) -> Cook:
    """It samples, as in training: two greedy cooks can block each other for ever."""
    policy = jax.jit(team.policy(skill))
    return lambda key, seen: policy(team.params, seen, key=key)


def scripted(serves: bool) -> Cook:
    def cook(key, seen):
        keys = jax.random.split(key, (2, 2 * EPISODES))
        act = jax.vmap(functools.partial(scripted_cook, serves))
        return {agent: act(keys[i], seen[agent]) for i, agent in enumerate(AGENTS)}

    return jax.jit(cook)


@functools.cache
def strangers() -> dict[str, Cook]:
    first, second = (run("stranger", seed, "ppo", 1) for seed in (9_000, 9_001))
    kept = sorted(int(x.name[5:]) for x in (first.path / "checkpoints").glob("step_*"))
    return {
        "another seed": as_cook(first),
        "a third seed": as_cook(second),
        "half-trained": as_cook(mava_ext.load(first.path, kept[len(kept) // 2 - 1])),
        "DQN": as_cook(run("stranger-dqn", 9_002, "dqn", 1)),
        "scripted cook": scripted(serves=True),
        "scripted, onions only": scripted(serves=False),
    }


@functools.cache
def kitchen() -> tuple[Callable, Callable]:
    env = run("stranger", 9_000, "ppo", 1).environment().build()
    first_seat = np.arange(2 * EPISODES) < EPISODES

    def step(key, state, ours, theirs):
        seats = zip(AGENTS, (first_seat, ~first_seat), strict=True)
        actions = {agent: jnp.where(seat, ours[agent], theirs[agent]) for agent, seat in seats}
        return jax.vmap(env.step)(jax.random.split(key, 2 * EPISODES), state, actions)[:3]

    return jax.jit(jax.vmap(env.reset)), jax.jit(step)


def together(ours: Cook, theirs: Cook, seed: int) -> float:
    """The mean return, with each cook in each seat equally often."""
    (reset, step), total = kitchen(), 0.0
    reset_key, key = jax.random.split(jax.random.PRNGKey(seed))
    state, seen = reset(jax.random.split(reset_key, 2 * EPISODES))
    for keys in np.asarray(jax.random.split(key, (STEPS, 3))):
        state, seen, rewards = step(keys[0], state, ours(keys[1], seen), theirs(keys[2], seen))
        total += np.asarray(rewards[AGENTS[0]]).mean()
    return float(total)


@functools.cache
def scores(method: Callable, seed: int) -> dict[str, float]:
    cook = as_cook(method(seed))
    each = {name: together(cook, other, seed) for name, other in strangers().items()}
    mean = float(np.mean(list(each.values())))
    return {"with strangers": mean, **each, "with itself": together(cook, cook, seed)}


def row(method: Callable, seed: int) -> dict[str, Figure]:
    figures = {name: Figure(value) for name, value in scores(method, seed).items()}
    if method is not conventions:
        return figures
    wanted = OVER_SELF_PLAY * scores(self_play, seed)["with strangers"]
    return figures | {"with strangers": figures["with strangers"]._replace(at_least=wanted)}


def strangers_alone(seed: int) -> dict[str, Figure]:
    return {name: Figure(together(x, x, seed)) for name, x in strangers().items()}


def sabotage(seed: int) -> dict[str, Figure]:
    team, script = skills(seed), strangers()["scripted cook"]
    plain = [together(as_cook(member), script, seed) for member in members(seed)]
    each = [together(as_cook(team, k), script, seed) for k in range(team.config.skills.count)]
    return {
        "plain seeds": Figure(np.mean(plain)),
        "conventions": Figure(np.mean(each), at_least=np.mean(plain)),
        "worst plain seed": Figure(min(plain)),
        "worst convention": Figure(min(each)),
    }


ROWS = {
    "strangers": strangers_alone,
    "self-play": functools.partial(row, self_play),
    "noisy-copies": functools.partial(row, noisy_copies),
    "population": functools.partial(row, population),
    "conventions": functools.partial(row, conventions),
    "sabotage": sabotage,
}

if __name__ == "__main__":
    main(ROWS, seeds=(3, 4, 5))
