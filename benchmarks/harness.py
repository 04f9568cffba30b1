"""What the learning benchmarks share: runs that are kept, a fresh judge of skills, and the table.

A benchmark is a list of rows. Run some with `python -m benchmarks.NAME [ROW...] [--seeds ...]`.
Finished runs stay in `benchmarks/.work`, so an interrupted benchmark goes on where it stopped;
`--fresh` discards them.
"""

import argparse
import json
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

import mava_ext
from mava_ext.envs.sources.source import EnvSource

WORK = Path(__file__).parent / ".work"


class Figure(NamedTuple):
    """A measured value, and the bounds within which it counts as reached."""

    value: float
    at_least: float = -np.inf
    at_most: float = np.inf

    @property
    def reached(self) -> bool:
        return bool(self.at_least <= self.value <= self.at_most)


Row = Callable[[int], Mapping[str, Figure]]
"""From a seed to named figures."""


def experiment(name: str) -> Path:
    """A file in `systems/`, whose settings are tuned for one task."""
    return Path(__file__).parents[1] / "systems" / f"{name}.toml"


def trained(
    name: str, seed: int, env: Any, algo: str, steps: int, **settings: Any
) -> mava_ext.Team:
    out = WORK / "runs" / f"{name}-{seed}"
    done = out.with_suffix(".done")
    if not done.exists():
        shutil.rmtree(out, ignore_errors=True)
        mava_ext.train(env, algo, steps, seed, out, progress=False, **settings)
        done.touch()
    return mava_ext.load(out)


class Played(NamedTuple):
    returns: np.ndarray  # [episodes, agents]
    skills: np.ndarray  # [episodes, agents]
    paths: np.ndarray  # [episodes, agents, steps, features]


def play_skills(team: mava_ext.Team, features: Callable, episodes: int, seed: int) -> Played:
    """Greedy episodes with random skills, through `Team.act` and the environment's own API.

    Nothing that training or `evaluate` measures skills with is used here.
    """
    env, rng = EnvSource(team.config.env, team.config.env_args).build(), np.random.default_rng(seed)
    agents = team.spec.get_agent_ids()
    skills = rng.integers(team.config.skills.count, size=(episodes, len(agents)))
    returns, paths = np.zeros(skills.shape), []
    for episode in range(episodes):
        observations, _ = env.reset(seed=int(rng.integers(2**31)))
        path, chosen = [], dict(zip(agents, skills[episode], strict=True))
        while env.agents:
            observations, rewards, *_ = env.step(team.act(observations, chosen))
            returns[episode] += [rewards[agent] for agent in agents]
            path.append([features(observations[agent]) for agent in agents])
        paths.append(np.swapaxes(path, 0, 1))
    return Played(returns, skills, np.array(paths))


def lowest_accuracy(played: Played) -> float:
    """For the worst agent: how often a cross-validated random forest names a path's skill."""
    accuracies = []
    for agent in range(played.skills.shape[1]):
        paths = played.paths[:, agent]
        x = np.concatenate([paths, paths - paths[:, :1]], axis=1).reshape(len(paths), -1)
        forest = RandomForestClassifier(50, random_state=0)
        accuracies.append(cross_val_score(forest, x, played.skills[:, agent], cv=5).mean())
    return float(min(accuracies))


def main(rows: Mapping[str, Row], seeds: Sequence[int] = (0, 1, 2)) -> None:
    """Measures the rows, prints a Markdown table, and exits 1 if any seed missed a figure."""
    parser = argparse.ArgumentParser()
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of: {', '.join(rows)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds)
    parser.add_argument("--fresh", action="store_true", help="discard every kept run and figure")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(rows):
        parser.error(f"no such row: {', '.join(unknown)}")
    if args.fresh:
        shutil.rmtree(WORK, ignore_errors=True)

    print("| Row | Figure | Must reach | Each seed | Mean | Reached |\n|---|---|---|---|---|---|")
    missed = False
    for name in args.rows or rows:
        results = [_measured(name, rows[name], seed) for seed in args.seeds]
        for label in results[0]:
            figures = [result[label] for result in results]
            values = [figure.value for figure in figures]
            reached = sum(figure.reached for figure in figures)
            missed |= reached < len(figures)
            bound = _bound(figures)
            each = ", ".join(f"{value:.4g}" for value in values)
            verdict = f"{reached}/{len(figures)}" if bound else ""
            print(
                f"| {name} | {label} | {bound} | {each} | {np.mean(values):.4g} | {verdict} |",
                flush=True,
            )
    raise SystemExit(missed)


def _measured(name: str, row: Row, seed: int) -> dict[str, Figure]:
    kept = WORK / "figures" / f"{name}-{seed}.json"
    if not kept.exists():
        started = time.monotonic()
        figures = {label: list(map(float, figure)) for label, figure in row(seed).items()}
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps({"figures": figures, "seconds": time.monotonic() - started}))
    saved = json.loads(kept.read_text())["figures"]
    return {label: Figure(*numbers) for label, numbers in saved.items()}


def _bound(figures: Sequence[Figure]) -> str:
    for sign, bounds in (("≥", [f.at_least for f in figures]), ("≤", [f.at_most for f in figures])):
        if np.isfinite(bounds).all():
            return f"{sign} {', '.join(dict.fromkeys(f'{bound:.4g}' for bound in bounds))}"
    return ""
