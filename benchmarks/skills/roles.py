"""Skills that are both distinct and good: `systems/spread_skills.toml`, scored on mpe2."""

import itertools

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

import mava_ext
from benchmarks.harness import Measurement, Row, Trial, experiment, of_teams
from benchmarks.results import Figure
from mava_ext.envs.sources.source import EnvSource

SPREAD = experiment("spread_skills")
EPISODES, TEST_SEED = 300, 1_000
COVERED_WITHIN, JUDGE_NOISE, CLOSING_STEPS = 0.1, 0.05, 5


def on_mpe2(team: mava_ext.Team) -> tuple[float, float, float]:
    """The return, the share of landmarks covered, and the lowest agent's accuracy.

    It plays through `Team.actor` and mpe2's own API, and uses nothing of `evaluate`.
    """
    env, rng = EnvSource("mpe/simple_spread").build(), np.random.default_rng(TEST_SEED)
    agents = env.possible_agents
    deals = itertools.cycle(itertools.permutations(range(len(agents))))
    skills, returns, closing = np.array(list(itertools.islice(deals, EPISODES))), [], []
    for episode, deal in enumerate(skills):
        actor = team.actor(dict(zip(agents, deal, strict=True)))
        seen, total, distances = env.reset(seed=TEST_SEED + episode)[0], 0.0, []
        while env.agents:
            seen, rewards, *_ = env.step(actor.act(seen))
            total += np.mean(list(rewards.values()))
            distances.append([np.hypot(*seen[a][4:10].reshape(3, 2).T) for a in agents])
        returns.append(total)
        closing.append(distances[-CLOSING_STEPS:])
    closing = np.array(closing)  # [episodes, steps, agents, landmarks]
    noisy = closing.mean(axis=1) + JUDGE_NOISE * rng.normal(size=closing[:, 0].shape)
    forest = RandomForestClassifier(50, random_state=0)
    accuracy = min(cross_val_score(forest, noisy[:, i], skills[:, i]).mean() for i in range(3))
    nearest = closing[:, -1].min(axis=1)
    return np.mean(returns), (nearest < COVERED_WITHIN).mean(), accuracy


def roles(trial: Trial) -> Measurement:
    team = trial.train("spread-roles", config=SPREAD, **{"evaluation.episodes": 0})
    mean_return, covered, accuracy = on_mpe2(team)
    verdict = team.evaluate(150, seed=TEST_SEED)["verdict"]
    control = trial.random_play("mpe-spread", EPISODES, env="mpe/simple_spread")
    figures = {
        "return": Figure(mean_return, -12.5),
        "random play": Figure(control["return"]),
        "landmarks covered": Figure(covered, 0.8, percent=True),
        "accuracy": Figure(accuracy, 0.85),
        "distinct and competent": Figure(verdict["distinct"] and verdict["competent"], True),
    }
    return of_teams(figures, team)


ROWS = {"roles/spread": Row(roles, (7, 8, 9))}
