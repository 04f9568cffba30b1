"""Teams that see each other: any size, sets against a flat vector, and a league.

python -m benchmarks.teams [ROW...] [--seeds ...]
"""

import functools
import time
from typing import Any

import jax
import numpy as np

import mava_ext
from benchmarks.harness import Figure, main, trained
from benchmarks.team_tasks import Football, chase
from mava_ext.envs.jax_env import Stacked

QUIET = {"evaluation.every": 0, "checkpoint.every": 0, "checkpoint.replay": False}
COVER, FOOTBALL = "benchmarks.team_tasks:Cover", "benchmarks.team_tasks:Football"
AGENT_STEPS, ROWS_SEEN, GAMES = 4_000_000, 8, 200


def cover_team(agents: int, encoder: str, seed: int) -> mava_ext.Team:
    """Teams of every size learn from as many moves of single agents, and as many in each batch."""
    settings: dict[str, Any] = QUIET | {"network.encoder": encoder, "agent_ids": False}
    settings |= {"observation.entities": ["mates", "targets"], "batch_size": 256 // agents}
    settings |= {
        "env_args": {"agents": agents, "rows": ROWS_SEEN},
        "updates_per_step": agents / 256,
    }
    settings |= {"num_envs": 256 // agents, "train_every": 256 // agents, "dqn.learning_rate": 2e-3}
    return trained(
        f"cover-{agents}-{encoder}", seed, COVER, "dqn", AGENT_STEPS // agents, **settings
    )


def encoders(seed: int) -> dict[str, Figure]:
    teams = {name: cover_team(4, name, seed) for name in ("flat", "pool", "attention")}
    return {name: Figure(team.evaluate(256)["return"]) for name, team in teams.items()}


def any_size(seed: int) -> dict[str, Figure]:
    small, figures = cover_team(4, "auto", seed), {}
    for agents in (8, 16):
        team = cover_team(agents, "auto", seed)
        native = team.evaluate(256)["return"]
        moved = small.evaluate(256, env_args={"agents": agents})["return"]
        figures[f"{agents}: random"] = Figure(team.metrics[-1]["random_return"])
        figures[f"{agents}: trained there"] = Figure(native)
        figures[f"{agents}: trained with 4"] = Figure(moved, at_least=0.9 * native)
    return figures


def growth(seed: int) -> dict[str, Figure]:
    """The compiled policy of the team of 4, on 64 moments of larger teams."""
    team, figures = cover_team(4, "auto", seed), {}
    for agents in (10, 100, 1_000):
        system = mava_ext.play.team.system_of(
            mava_ext.play.team.sized_for(team, team.environment(env_args={"agents": agents}))
        )
        views = jax.device_put(system.codec.blank_frame(64).groups)
        given = team.params, jax.random.key(0), 0, views, system.blank_skills(64), (None,)
        program = system.act.lower(*given, mode="greedy").compile()
        started = time.process_time()
        for _ in range(20):
            jax.block_until_ready(program(*given))
        microseconds = 1e6 * (time.process_time() - started) / (20 * 64 * agents)
        figures[f"{agents}: microseconds an agent"] = Figure(microseconds)
        memory = program.memory_analysis().temp_size_in_bytes / (64 * agents)
        figures[f"{agents}: bytes an agent"] = Figure(memory)
    return figures


def against_script(team: mava_ext.Team, seed: int) -> float:
    """The share of games that the team wins as red, with a draw as half."""
    env, policy = Football(), team.policy()

    def game(key: jax.Array) -> jax.Array:
        def step(carry: Any, key: jax.Array) -> tuple[Any, None]:
            state, seen, result = carry
            own = policy(team.params, {agent: seen[agent] for agent in ("red_0", "red_1")})
            actions = [*own.values(), chase(seen["blue_0"]), chase(seen["blue_1"])]
            state, seen, rewards, *_ = env.step(key, state, Stacked(seen, jax.numpy.stack(actions)))
            return (state, dict(seen), jax.numpy.where(result == 0, rewards["red_0"], result)), None

        state, seen = env.reset(key)
        keys = jax.random.split(key, env.episode_limit)
        return jax.lax.scan(step, (state, dict(seen), np.float32(0)), keys)[0][2]

    results = jax.jit(jax.vmap(game))(jax.random.split(jax.random.key(seed), GAMES))
    return float(results.mean() + 1) / 2


def _overall(rates: Any) -> np.ndarray:
    """How often each row beats each column, over both sides."""
    return (np.array(rates) + 1 - np.transpose(rates)) / 2


def league(seed: int) -> dict[str, Figure]:
    kept = QUIET | {"checkpoint.every": 200_000, "checkpoint.keep": 20}
    teams = {
        "league": trained("league", seed, FOOTBALL, "ppo", 2_000_000, **QUIET, league={"size": 10}),
        "self-play": trained("self-play", seed, FOOTBALL, "ppo", 2_000_000, **kept),
    }
    figures = {}
    for name, team in teams.items():
        wins = _overall(mava_ext.crossplay([team], GAMES, past_selves=True)["win_rates"])[-1, :-1]
        bar = 0.9 if name == "league" else -np.inf
        figures[f"{name}: share of past selves beaten"] = Figure((wins > 0.5).mean(), bar)
        figures[f"{name}: lowest win rate against them"] = Figure(wins.min())
        figures[f"{name}: win rate against the script"] = Figure(
            against_script(team, seed), min(bar, 0.5)
        )
    rates = mava_ext.crossplay(list(teams.values()), GAMES)["win_rates"]
    return figures | {"league against self-play": Figure(_overall(rates)[0, 1])}


def smacv2(variant: str, steps: int, seed: int) -> dict[str, Figure]:
    env, started = "smax/smacv2_10_units", time.process_time()
    team = trained(f"smacv2-{variant}", seed, env, "auto", steps, **QUIET, variant=variant)
    minutes = (time.process_time() - started) / 60
    return {
        "win rate": Figure(team.evaluate(256)["metrics"]["win_rate"]),
        "minutes": Figure(minutes),
    }


ROWS = {
    "encoders": encoders,
    "any-size": any_size,
    "growth": growth,
    "league": league,
    "smacv2-flat": functools.partial(smacv2, "", 10_000_000),
    "smacv2-entities": functools.partial(smacv2, "entities", 5_000_000),
}

if __name__ == "__main__":
    main(ROWS, seeds=(3, 4, 5))
