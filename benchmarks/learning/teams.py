"""Teams that see each other: any size, sets against a flat vector, and a league."""

import functools
import time
from typing import Any

import jax
import numpy as np

import mava_ext
from benchmarks.harness import NO_PAUSES, Measurement, Row, Trial, of_teams
from benchmarks.results import Figure
from benchmarks.tasks.teams import Football, chase
from mava_ext.envs.jax_env import Stacked
from mava_ext.play.team import sized_for, system_of

COVER, FOOTBALL = "benchmarks.tasks.teams:Cover", "benchmarks.tasks.teams:Football"
AGENT_STEPS, ROWS_SEEN, EPISODES, GAMES = 4_000_000, 8, 256, 200
SEEDS = (3, 4, 5)


def cover_team(agents: int, encoder: str, trial: Trial) -> mava_ext.Team:
    """Teams of every size learn from as many moves of single agents, and as many in each batch."""
    settings = {
        "env_args": {"agents": agents, "rows": ROWS_SEEN},
        "steps": AGENT_STEPS // agents,
        "network.encoder": encoder,
        "observation.entities": ["mates", "targets"],
        "agent_ids": False,
        "batch_size": 256 // agents,
        "num_envs": 256 // agents,
        "train_every": 256 // agents,
        "updates_per_step": agents / 256,
        "dqn.learning_rate": 2e-3,
    }
    return trial.train(f"cover-{agents}-{encoder}", env=COVER, algo="dqn", **NO_PAUSES, **settings)


def random_cover(agents: int, trial: Trial) -> Figure:
    env = {"env": COVER, "env_args": {"agents": agents}}
    return Figure(trial.random_play(f"cover-{agents}", EPISODES, **env)["return"])


def encoded(encoder: str, trial: Trial) -> Measurement:
    team = cover_team(4, encoder, trial)
    figures = {
        "return": Figure(team.evaluate(EPISODES)["return"]),
        "random play": random_cover(4, trial),
    }
    return of_teams(figures, team)


def resized(agents: int, trial: Trial) -> Measurement:
    small, team = cover_team(4, "auto", trial), cover_team(agents, "auto", trial)
    native = team.evaluate(EPISODES)["return"]
    moved = small.evaluate(EPISODES, env_args={"agents": agents})["return"]
    figures = {
        "trained with 4 agents": Figure(moved, at_least=0.9 * native),
        "trained at this size": Figure(native),
        "random play": random_cover(agents, trial),
    }
    return of_teams(figures, small)


def growth(trial: Trial) -> Measurement:
    """The compiled policy of the team of 4, on 64 moments of larger teams."""
    team, figures = cover_team(4, "auto", trial), {}
    for agents in (10, 100, 1_000):
        system = system_of(sized_for(team, team.environment(env_args={"agents": agents})))
        views = jax.device_put(system.codec.blank_frame(64).groups)
        given = team.params, jax.random.key(0), 0, views, system.blank_skills(64), (None,)
        program = system.act.lower(*given, mode="greedy").compile()
        started = time.process_time()
        for _ in range(20):
            jax.block_until_ready(program(*given))
        microseconds = 1e6 * (time.process_time() - started) / (20 * 64 * agents)
        figures[f"{agents:,} agents: microseconds an agent"] = Figure(microseconds)
        memory = program.memory_analysis().temp_size_in_bytes / (64 * agents)
        figures[f"{agents:,} agents: bytes an agent"] = Figure(memory)
    return of_teams(figures, team)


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


def league(trial: Trial) -> Measurement:
    game = NO_PAUSES | {"env": FOOTBALL, "algo": "ppo", "steps": 2_000_000}
    past_selves = {"checkpoint.every": 200_000, "checkpoint.keep": 20}
    teams = {
        "league": trial.train("football-league", **game, league={"size": 10}),
        "self-play": trial.train("football-self-play", **game | past_selves),
    }
    mutual = _overall(mava_ext.crossplay(list(teams.values()), GAMES)["win_rates"])
    figures = {}
    for i, (name, team) in enumerate(teams.items()):
        wins = _overall(mava_ext.crossplay([team], GAMES, past_selves=True)["win_rates"])[-1, :-1]
        most, half = (0.9, 0.5) if name == "league" else (None, None)
        figures |= {
            f"{name}: past selves beaten": Figure((wins > 0.5).mean(), most, percent=True),
            f"{name}: lowest win rate against one": Figure(wins.min()),
            f"{name}: against a script": Figure(against_script(team, trial.seed), half),
            f"{name}: against the other": Figure(mutual[i, 1 - i], half),
        }
    return of_teams(figures, teams["league"])


def smacv2(variant: str, steps: int, trial: Trial) -> Measurement:
    env = "smax/smacv2_10_units"
    team = trial.train(f"smacv2-{variant}", env=env, steps=steps, variant=variant, **NO_PAUSES)
    control = trial.random_play("smacv2", EPISODES, env=env)
    figures = {
        "wins": Figure(team.evaluate(EPISODES)["metrics"]["win_rate"], percent=True),
        "random play": Figure(control["metrics"]["win_rate"], percent=True),
    }
    return of_teams(figures, team)


ROWS = {
    **{f"sizes/{n}-agents": Row(functools.partial(resized, n), SEEDS) for n in (8, 16)},
    "growth/cover": Row(growth, SEEDS[:1]),
    **{
        f"encoders/{name}": Row(functools.partial(encoded, name), SEEDS)
        for name in ("flat", "pool", "attention")
    },
    "smacv2/flat": Row(functools.partial(smacv2, "", 10_000_000), SEEDS),
    "smacv2/entities": Row(functools.partial(smacv2, "entities", 5_000_000), SEEDS),
    "league/football": Row(league, SEEDS),
}
