"""Cross-play: how agents that were trained apart do together."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.system import System
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.learners.pool import Architecture, Pool
from mava_ext.play.evaluation.episodes import Player, check_count, check_seed
from mava_ext.play.evaluation.sides import find_sides, given_sides, recorded_sides
from mava_ext.play.evaluation.traces import Episode, standard_error
from mava_ext.play.pool.earlier_runs import check_can_join
from mava_ext.play.ratings import ratings
from mava_ext.play.skills.adaptation import skills_to_play
from mava_ext.play.team import Team, as_team, past_selves_of, sized_for, skill_vectors, system_of
from mava_ext.specs.sides import Sides, seat_mask

MOST_ENTRIES = 64

Run = str | os.PathLike | Team


class _Entry(NamedTuple):
    """A row of the matrix, and the column with the same number."""

    name: str
    team: Team
    skills: Any  # as for `Team.evaluate`


def crossplay(
    runs: Sequence[Run | tuple[Run, Any]],
    episodes: int = 20,
    *,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    seats: Iterable[Any] | None = None,
    each_skill: bool = False,
    past_selves: bool = False,
    greedy: bool = True,
    seed: int = 0,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Plays every run with every other, and with itself, from the same starts.

    Args:
        runs: Runs' folders or teams, each alone or as `(run, skills)` with skills as for
            `Team.evaluate`.
        episodes: How many each pair plays.
        env, env_args: Where to play, as for the first run's `Team.evaluate`.
        seats: The agents that a row's run plays; the column's run plays the rest. By default, the
            first side of a game with sides, or else the first half of the team.
        each_skill: Whether a run with discrete skills gets a row for each.
        past_selves: Whether each run follows its earlier policies: those of its league, or else
            its kept checkpoints.
        greedy: Whether to take the best actions, or to sample.
        seed: Decides the episodes.
        trust_code: As for `load`.

    Returns:
        A dict that is ready for JSON. `returns[row][column]` is the team's mean return and `stderr`
        its standard error. In a game with `sides`, both are those of the row's side. `row_returns`
        and `column_returns` count one run's agents only, and `column_stderr` goes with the latter.
        `self_play` is the mean of the diagonal, and `cross_play` that of the other cells.
        With sides, `win_rates` holds how often the row's side earned more, a draw counting half,
        and `ratings` an Elo rating for each row. `steps` says how long each row had trained.

    Example:
        >>> mava_ext.crossplay(["runs/a", "runs/b"], episodes=20)["returns"]
        [[212.0, 18.0], [24.0, 204.0]]
    """
    check_count("episodes", episodes)
    entries = _entries(runs, each_skill, past_selves, trust_code)
    check_count("The episodes of all pairs", episodes * len(entries) ** 2)
    source = entries[0].team.environment(env, env_args)
    sized = {team: sized_for(team, source) for team in {entry.team for entry in entries}}
    entries = [entry._replace(team=sized[entry.team]) for entry in entries]
    host = entries[0].team
    first = system_of(host)
    teams = list(dict.fromkeys(entry.team for entry in entries))
    for team in teams:
        check_can_join(first, system_of(team), f"{team.path} cannot play with {host.path}")
    keys = list(first.spec.keys.values())
    in_row = _named_seats(first, seats)
    sides = _known_sides(entries, same_game=env is None and not env_args)
    vectors = [_skill_vectors(entry, source, episodes, check_seed(seed)) for entry in entries]

    architectures = _architectures(teams)
    pool, cells = Pool([architectures[team] for team in teams]), []
    weights = jax.device_put(pool.stack([team.params for team in teams]))

    def skills(row: int, column: int) -> list[np.ndarray]:
        """For the pool. An architecture without a seat takes any skills of the right shape."""
        chosen = {architectures[x.team]: vectors[e] for e, x in enumerate(entries)}
        chosen[architectures[entries[row].team]] = vectors[row]
        other = entries[column].team  # It may share the row's architecture, seat by seat.
        groups = system_of(other).codec.groups, chosen[architectures[other]], vectors[column]
        chosen[architectures[other]] = tuple(
            np.where(np.isin(group.keys, list(in_row))[:, None], rows, columns)
            for group, rows, columns in zip(*groups, strict=True)
        )
        return [group for each in pool.architectures for group in chosen[each]]

    with Player(first, source, episodes, seed, pool=pool) as player:
        if sides is None:
            sides = find_sides(player, weights, skills=skills(0, 0), greedy=greedy) or {}
        in_row = in_row or set(next(iter(sides.values()), keys[: len(keys) // 2]))
        # Seats that span several sides count as a side of their own.
        row_side = next((side for side in sides.values() if in_row <= set(side)), in_row)
        row_seats = seat_mask(first.codec, in_row)
        counted = seat_mask(first.codec, row_side if sides else keys)
        for row, column in itertools.product(range(len(entries)), repeat=2):
            seating = np.where(row_seats, *(teams.index(entries[e].team) for e in (row, column)))
            batches = player.batches(
                weights, episodes, greedy, skills(row, column), scene=0, seating=seating
            )
            cells.append(_summary(list(itertools.chain(*batches)), row_seats, counted))

    size = len(entries)
    result: dict[str, Any] = {
        "names": [entry.name for entry in entries],
        "steps": [int(entry.team.step) for entry in entries],
        "row_agents": [key for key in keys if key in in_row],
        "column_agents": [key for key in keys if key not in in_row],
        "sides": {name: list(side) for name, side in sides.items()},
        "episodes": int(episodes),
    }
    for field in cells[0]:
        result[field] = [[cell[field] for cell in cells[r * size :][:size]] for r in range(size)]
    returns, diagonal = np.array(result["returns"]), np.eye(size, dtype=bool)
    wins = result.pop("win_rates")
    if sides:
        result |= {"win_rates": wins, "ratings": ratings(np.array(wins), episodes)}
    result["self_play"] = float(returns[diagonal].mean())
    result["cross_play"] = float(returns[~diagonal].mean()) if size > 1 else None
    return result


def _entries(
    runs: Sequence[Run | tuple[Run, Any]], each_skill: bool, past_selves: bool, trust_code: bool
) -> list[_Entry]:
    runs = [runs] if isinstance(runs, str | os.PathLike | Team) else list(runs)
    check_count("The number of runs", len(runs), MOST_ENTRIES)
    pairs = [run if isinstance(run, tuple) else (run, None) for run in runs]
    loaded = {run: as_team(run, trust_code) for run in dict.fromkeys(run for run, _ in pairs)}
    earlier = {run: past_selves_of(team) if past_selves else [] for run, team in loaded.items()}
    rows = [(team, skills) for run, skills in pairs for team in (*earlier[run], loaded[run])]
    entries = []
    for (team, skills), name in zip(rows, _names([team for team, _ in rows]), strict=True):
        every = each_skill and skills is None and system_of(team).has_skills
        for option in range(_discrete_skills(team)) if every else [skills]:
            entries.append(
                _Entry(name if option is None else f"{name}, skill {option}", team, option)
            )
    check_count("The number of runs and skills", len(entries), MOST_ENTRIES)
    return entries


def _architectures(teams: Sequence[Team]) -> dict[Team, Architecture]:
    """Teams with equal settings and shapes have the same networks, which are compiled once."""
    systems = list(map(system_of, teams))
    kinds = [
        (system.spec.groups, system.groups, jax.tree.map(np.shape, team.params))
        for team, system in zip(teams, systems, strict=True)
    ]
    each = [Architecture(system.learner, system.codec, systems[0].codec) for system in systems]
    return {team: each[kinds.index(kind)] for team, kind in zip(teams, kinds, strict=True)}


def _skill_vectors(
    entry: _Entry, source: EnvSource, episodes: int, seed: int
) -> tuple[np.ndarray, ...]:
    """The entry's skills in each episode: those that were named, or else draws from their prior."""
    skills = skills_to_play(entry.skills, entry.team.adapted, source)
    if skills is not None or not system_of(entry.team).has_skills:
        return skill_vectors(entry.team, skills, episodes)
    key = derive_key(seed, "cross-play")
    return jax.device_get(system_of(entry.team).draw_skills(key, 0, episodes, False))


def _discrete_skills(team: Team) -> int:
    spaces = [plan.skills for plan in system_of(team).learner.plans if plan.skills]
    if any(space.kind != "discrete" for space in spaces):
        raise UsageError(
            f"The skills of {team.path} are continuous, so there is no row for each. "
            "In Python, list the ones to play as (run, vector)."
        )
    return min(space.size for space in spaces)


def _names(teams: Sequence[Team]) -> list[str]:
    """As much of each path as tells the runs apart, and the step where one run comes twice."""
    paths = [team.path.resolve() for team in teams]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    steps = {
        path: {t.step for t, p in zip(teams, paths, strict=True) if p == path} for path in paths
    }
    return [
        str(path.relative_to(root)) + f" at step {team.step:,}" * (len(steps[path]) > 1)
        for team, path in zip(teams, paths, strict=True)
    ]


def _known_sides(entries: Sequence[_Entry], same_game: bool) -> Sides | None:
    """Those that a run's settings name, or else those that the first found in this same game."""
    host = entries[0].team
    given = (given_sides(system_of(entry.team)) for entry in entries)
    named = next((sides for sides in given if sides is not None), None)
    return recorded_sides(system_of(host), host.path) if named is None and same_game else named


def _named_seats(system: System, seats: Iterable[Any] | None) -> set[str]:
    """The keys of the agents that the caller gives to the row's run, if any."""
    spec, keys = system.spec, list(system.spec.keys.values())
    if len(keys) < 2:
        raise UsageError("Cross-play needs two agents or more, and this team has one.")
    if seats is None:
        return set()
    chosen = {
        spec.keys[spec.find(agent)] for agent in ([seats] if isinstance(seats, str) else seats)
    }
    if not 0 < len(chosen) < len(keys):
        raise UsageError(
            f"seats should name some of the agents, not all: {', '.join(map(repr, keys))}."
        )
    return chosen


def _summary(
    played: Sequence[Episode], in_row: np.ndarray, counted: np.ndarray
) -> dict[str, float | None]:
    """`in_row` marks the row's seats, and `counted` those that make up the return."""
    returns = np.array([np.concatenate(episode.returns) for episode in played], np.float64)
    present = np.array([np.concatenate(episode.moves) > 0 for episode in played])
    by_episode = [episode.return_of(counted) for episode in played]

    def mean_of(side: np.ndarray) -> float | None:
        return float(returns[present & side].mean()) if (present & side).any() else None

    rivals = (
        [episode.return_of(~counted) for episode in played] if not counted.all() else by_episode
    )
    return {
        "win_rates": float((1 + np.sign(np.subtract(by_episode, rivals)).mean()) / 2),
        "returns": float(np.mean(by_episode)),
        "stderr": standard_error(by_episode),
        "row_returns": mean_of(in_row),
        "column_returns": mean_of(~in_row),
        "column_stderr": standard_error([episode.return_of(~in_row) for episode in played]),
    }
