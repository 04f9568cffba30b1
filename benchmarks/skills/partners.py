"""How cooks that were trained in four ways do with strangers in Overcooked's coord_ring.

| Row | Its partners come from | Their steps | Its own |
|---|---|---|---|
| self-play | itself | | 4M |
| noisy-copies | itself, with a share of its moves made at random | | 4M |
| population | three seeds of self-play | 3M | 1M |
| conventions | one run of `conventions` | 3M | 1M |

Each partner run gives its first, middle and last checkpoints, and the cook starts from the plain
policy of the first. No training sees the six strangers.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mava_ext
from benchmarks.harness import Measurement, Row, Trial, of_teams
from benchmarks.results import Figure
from benchmarks.tasks.kitchen import NoisyPartner, scripted_cook
from mava_ext.envs.sources.source import EnvSource

KITCHEN = "overcooked/coord_ring"
MILLION, EPISODES, STEPS = 1_000_000, 16, 400
AGENTS = ("agent_0", "agent_1")
OVER_SELF_PLAY = 1.25
SEEDS = (3, 4, 5)

Cook = Callable[[jax.Array, dict], dict]
"""From a key and a batch of both seats' observations to their actions."""
Method = Callable[[Trial], list[mava_ext.Team]]
"""Trains a cook, and returns it and then the runs that its partners came from."""


def run(trial: Trial, name: str, algo: str, millions: int, **settings: Any) -> mava_ext.Team:
    steps = millions * MILLION
    settings |= {"checkpoint.every": steps // 8, "checkpoint.keep": 10, "evaluation.episodes": 0}
    return trial.train(f"cook-{name}", algo=algo, steps=steps, **{"env": KITCHEN} | settings)


def self_play(trial: Trial) -> list[mava_ext.Team]:
    return [run(trial, "self-play", "ppo", 4)]


def noisy_copies(trial: Trial) -> list[mava_ext.Team]:
    """It gets the kitchens' preset, which a wrapper would lose."""
    preset = {"env_args": {"name": KITCHEN}, "shaping.fade": 1.0, "ppo.learning_rate": 1.5e-3}
    return [run(trial, "noisy-copies", "ppo", 4, env=NoisyPartner, **preset)]


def members(trial: Trial) -> list[mava_ext.Team]:
    return [run(trial, "member", "ppo", 1, seed=1_000 + 3 * trial.seed + k) for k in range(3)]


def population(trial: Trial) -> list[mava_ext.Team]:
    return beside(members(trial), "population", trial)


def skills(trial: Trial) -> mava_ext.Team:
    return run(trial, "skills", "conventions", 3, seed=2_000 + trial.seed)


def conventions(trial: Trial) -> list[mava_ext.Team]:
    return beside([skills(trial)], "conventions", trial)


def beside(teams: list[mava_ext.Team], name: str, trial: Trial) -> list[mava_ext.Team]:
    partners = {"runs": [team.path for team in teams], "checkpoints": 3}
    return [run(trial, name, "ppo", 1, partners=partners, init_from=teams[0].path), *teams]


def as_cook(team: mava_ext.Team, skill: int | None = None) -> Cook:
    """It samples, as in training: two greedy cooks can block each other for ever."""
    policy = jax.jit(team.policy(skill))
    return lambda key, seen: policy(team.params, seen, key=key)


def scripted(serves: bool) -> Cook:
    def cook(key: jax.Array, seen: dict) -> dict:
        keys = jax.random.split(key, (2, 2 * EPISODES))
        act = jax.vmap(functools.partial(scripted_cook, serves))
        return {agent: act(keys[i], seen[agent]) for i, agent in enumerate(AGENTS)}

    return jax.jit(cook)


def strangers(trial: Trial) -> dict[str, Cook]:
    first, second = (run(trial, "stranger", "ppo", 1, seed=seed) for seed in (9_000, 9_001))
    kept = sorted(int(x.name[5:]) for x in (first.path / "checkpoints").glob("step_*"))
    return {
        "another seed": as_cook(first),
        "a third seed": as_cook(second),
        "half-trained": as_cook(mava_ext.load(first.path, kept[len(kept) // 2 - 1])),
        "DQN": as_cook(run(trial, "stranger-dqn", "dqn", 1, seed=9_002)),
        "scripted cook": scripted(serves=True),
        "scripted, onions only": scripted(serves=False),
    }


@functools.cache
def kitchen() -> tuple[Callable, Callable]:
    env = EnvSource(KITCHEN).build()
    first_seat = np.arange(2 * EPISODES) < EPISODES

    def step(key: jax.Array, state: Any, ours: dict, theirs: dict) -> tuple[Any, ...]:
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


def with_strangers(method: Method, trial: Trial) -> Measurement:
    teams, others = method(trial), strangers(trial).values()

    def mean_return(cook: Cook) -> float:
        return float(np.mean([together(cook, other, trial.seed) for other in others]))

    cook, bar = as_cook(teams[0]), None
    if method is conventions:
        bar = OVER_SELF_PLAY * mean_return(as_cook(self_play(trial)[0]))
    figures = {
        "with strangers": Figure(mean_return(cook), bar),
        "with itself": Figure(together(cook, cook, trial.seed)),
    }
    return of_teams(figures, *teams)


def strangers_alone(trial: Trial) -> Measurement:
    """Each stranger with a copy of itself, which shows how well it can cook."""
    cooks = strangers(trial).items()
    return Measurement({name: Figure(together(x, x, trial.seed)) for name, x in cooks})


def sabotage(trial: Trial) -> Measurement:
    """A convention could stand apart just by refusing to work with others. A script tests that."""
    team, script, seed = skills(trial), scripted(serves=True), trial.seed
    plain = [together(as_cook(member), script, seed) for member in members(trial)]
    each = [together(as_cook(team, k), script, seed) for k in range(team.config.skills.count)]
    figures = {
        "mean convention": Figure(np.mean(each), at_least=np.mean(plain)),
        "mean plain seed": Figure(np.mean(plain)),
        "worst convention": Figure(min(each)),
        "worst plain seed": Figure(min(plain)),
    }
    return of_teams(figures, team)


ROWS = {
    "partners/self-play": Row(functools.partial(with_strangers, self_play), SEEDS),
    "partners/noisy-copies": Row(functools.partial(with_strangers, noisy_copies), SEEDS),
    "partners/population": Row(functools.partial(with_strangers, population), SEEDS),
    "partners/conventions": Row(functools.partial(with_strangers, conventions), SEEDS),
    "strangers/alone": Row(strangers_alone, SEEDS[:1]),
    "sabotage/conventions": Row(sabotage, SEEDS),
}
