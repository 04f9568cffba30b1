"""Finds good skills for a team in few episodes, one agent at a time.

1. A survey: in each episode every agent tries another skill, and is credited with its own return.
2. Agents whose returns moved together in the survey share a reward, and become a coalition.
3. Sweeps, until the budget is spent: the members of a coalition take turns to try other skills,
   while the rest keep their best. Coalitions, most often single agents, sweep at the same time.

The episodes of a sweep share a scene (an environment seed), whose effect on returns cancels out.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mava_ext.learners.skill_space import SkillSpace

_CONTINUOUS_SURVEY = 8
_FIRST_RADIUS = 0.5
_RADIUS_DECAY = 0.7
# Returns are shared if their difference varies less than this share of their own variances.
_TOLERANCE = 0.2

Play = Callable[[list[np.ndarray], int], np.ndarray]
"""From a skill for each seat and a scene's number to each seat's return, NaN if it was absent."""

_Choice = tuple[int, ...]


class Found(NamedTuple):
    skills: list[np.ndarray]
    episodes: int


def search(
    spaces: Sequence[SkillSpace], play: Play, budget: int, rng: np.random.Generator
) -> Found:
    """Returns a skill for each seat. A seat is an agent, or all agents that share a team skill."""
    seats = [_Seat(space, budget, rng) for space in spaces]
    trials: list[_Trial] = []

    def try_out(choice: Sequence[int], scene: int) -> None:
        skills = [seat.options[option] for seat, option in zip(seats, choice, strict=True)]
        trials.append(_Trial(scene, np.array(choice), np.asarray(play(skills, scene), np.float64)))

    orders = [rng.permutation(len(seat.options)) for seat in seats]
    full_sweep = sum(len(order) - 1 for order in orders)
    for turn in range(min(budget, max(map(len, orders)))):
        try_out([order[turn % len(order)] for order in orders], 0)
        # If all share one reward, the survey cannot assign credit, so stop it early.
        if len(seats) > 1 and _all_share_reward(trials) and budget - len(trials) >= full_sweep:
            break

    coalitions = [_Coalition(members, seats, trials) for members in _coalition_members(trials)]
    order = np.argsort(np.concatenate([coalition.members for coalition in coalitions]))

    def joined(choices: Sequence[_Choice | None]) -> np.ndarray:
        parts = [choice or each.best() for choice, each in zip(choices, coalitions, strict=True)]
        return np.concatenate(parts)[order]

    for scene in itertools.count():
        sweeps = itertools.zip_longest(*(each.sweep(scene, budget) for each in coalitions))
        for choices in itertools.islice(sweeps, budget - len(trials)):
            try_out(joined(choices).tolist(), scene)
        if len(trials) == budget:
            break
    best = joined([None] * len(coalitions))
    return Found([seat.options[i] for seat, i in zip(seats, best, strict=True)], len(trials))


class _Trial(NamedTuple):
    scene: int
    choice: np.ndarray
    returns: np.ndarray


class _Seat:
    """One seat's candidate skills. Continuous ones gain neighbours of the best."""

    def __init__(self, space: SkillSpace, budget: int, rng: np.random.Generator) -> None:
        self._space, self._rng, self._radius = space, rng, _FIRST_RADIUS
        count = min(_CONTINUOUS_SURVEY, math.ceil(budget / 2) + 1)
        self.options = space.spread(space.size if space.kind == "discrete" else count, rng)
        self.rivals = max(1, len(self.options) // 2)
        """How many skills challenge the best in a sweep, once all have been tried."""

    def add_neighbours(self, option: int) -> None:
        if self._space.kind == "discrete":
            return
        for _ in range(math.ceil(self.rivals / 2)):
            step = self._rng.normal(size=self._space.size)
            step *= self._radius / np.linalg.norm(step)
            self.options += [self._space.project(self.options[option] + s) for s in (step, -step)]
        self._radius *= _RADIUS_DECAY


class _Coalition:
    """Seats that are judged by one return. It reads `trials` as the search adds to them."""

    def __init__(self, members: list[int], seats: Sequence[_Seat], trials: list[_Trial]) -> None:
        self.members, self._seats, self._trials = members, [seats[m] for m in members], trials

    def best(self) -> _Choice:
        values, _ = self._estimates()
        return max(values, key=values.__getitem__, default=(0,) * len(self.members))

    def sweep(self, scene: int, budget: int) -> Iterator[_Choice]:
        """What to play next. Each choice is made only after the one before it has been played."""
        if scene:
            yield self.best()
        for place, seat in enumerate(self._seats):
            best = self.best()
            if scene:
                seat.add_neighbours(best[place])
            rivals = [(*best[:place], i, *best[place + 1 :]) for i in range(len(seat.options))]
            played = {self._own(trial) for trial in self._trials if trial.scene == scene}
            rivals = [rival for rival in rivals if rival not in played]
            values, errors = self._estimates()
            # The newest untried options are the nearest to the best.
            untried = [rival for rival in reversed(rivals) if rival not in values]
            tried = [rival for rival in rivals if rival in values]
            tried.sort(key=lambda rival: -values[rival] - errors[rival])
            share = max(1, (budget - len(self._trials)) // (len(self._seats) - place))
            yield from (untried + tried)[: min(share, seat.rivals) if scene else share]

    def _own(self, trial: _Trial) -> _Choice:
        return tuple(trial.choice[self.members].tolist())

    def _estimates(self) -> tuple[dict[_Choice, float], dict[_Choice, float]]:
        """Each played choice's value, less each scene's baseline, and its standard error."""
        trials = [t for t in self._trials if not np.isnan(t.returns[self.members]).all()]
        if not trials:
            return {}, {}
        returns = np.array([np.nanmean(trial.returns[self.members]) for trial in trials])
        numbers: dict[_Choice, int] = {}
        played = np.array([numbers.setdefault(self._own(trial), len(numbers)) for trial in trials])
        _, scenes = np.unique([trial.scene for trial in trials], return_inverse=True)
        # By least squares, a return is its choice's value plus its scene's baseline (0 at first).
        terms = np.hstack([np.eye(len(numbers))[played], np.eye(scenes.max() + 1)[scenes, 1:]])
        values, baselines = np.split(np.linalg.lstsq(terms, returns, rcond=None)[0], [len(numbers)])
        errors = (returns - np.append(0, baselines)[scenes]).std() / np.sqrt(np.bincount(played))
        return dict(zip(numbers, values, strict=True)), dict(zip(numbers, errors, strict=True))


def _all_share_reward(trials: Sequence[_Trial]) -> bool:
    returns = np.stack([trial.returns for trial in trials])
    return bool((returns == returns[:, :1]).all() and np.ptp(returns) > 0)


def _coalition_members(trials: Sequence[_Trial]) -> list[list[int]]:
    """Seats whose returns move together. A false match only costs episodes."""
    returns, coalitions = np.stack([trial.returns for trial in trials], axis=1), list[list[int]]()
    for seat, seat_returns in enumerate(returns):
        for members in coalitions:
            other = returns[members[0]]
            if (seat_returns - other).var() <= _TOLERANCE * (seat_returns.var() + other.var()):
                members.append(seat)
                break
        else:
            coalitions.append([seat])
    return coalitions
