"""What is kept of the episodes that are played: returns, endings and paths."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mava_ext.assembly.system import System
from mava_ext.errors import UsageError
from mava_ext.skills.features import positions
from mava_ext.specs.arrays import Array
from mava_ext.specs.features import Features, fill_unknown
from mava_ext.specs.frames import Frame


class Episode(NamedTuple):
    """One episode. Each tuple has an entry for each group."""

    returns: tuple[np.ndarray, ...]  # [N]
    moves: tuple[np.ndarray, ...]  # [N]; 0 for an agent that never played
    terminated: tuple[np.ndarray, ...]  # [N]; false at a time limit
    skills: tuple[Array, ...]  # [N, Z]
    paths: tuple[list[np.ndarray], ...]  # for each agent, what its skill model sees: [moves + 1, F]
    tracks: tuple[list[np.ndarray], ...]  # each agent's features: its path, unless skills are joint
    steps: int
    cut: bool  # it was stopped before the environment, or a stated time limit, ended it
    measures: dict[str, float]  # the environment's own, such as `win_rate`

    @property
    def team_return(self) -> float:
        """The mean over the agents that played; 0 if none has yet."""
        return self.return_of(True)

    def return_of(self, seats: np.ndarray | bool) -> float:
        """The same for some agents: bool [agents], group after group."""
        returns = np.concatenate(self.returns)[seats & (np.concatenate(self.moves) > 0)]
        return float(returns.mean(dtype=np.float64)) if len(returns) else 0.0


class Segment(NamedTuple):
    """T consecutive frames of E episodes that are played side by side."""

    frames: Frame  # [T, E, ...]
    live: np.ndarray  # bool [T, E]; false after an episode's last frame
    skills: tuple[Array, ...]  # [E, N, Z]


Watch = Callable[[Segment], None]
"""Sees every segment that is played. It can raise to give up."""


class Trace:
    """Gathers the segments of E episodes, from their first frames on."""

    def __init__(self, system: System, skills: tuple[Array, ...], keep_paths: bool) -> None:
        count, self._skills = len(skills[0]), skills
        shapes = [(count, plan.size) for plan in system.learner.plans]
        self._returns = [np.zeros(shape, np.float32) for shape in shapes]
        self._moves = [np.zeros(shape, np.int32) for shape in shapes]
        self._terminated = [np.zeros(shape, bool) for shape in shapes]
        self._measures: list[dict[str, float]] = [{} for _ in range(count)]
        self._frames, self._over = np.zeros(count, int), np.zeros(count, bool)

        self._features = agent_features(system) if keep_paths else ()
        self._joint = [f if f and f.joint else None for f in system.features]
        # For each group and segment: who is present, their features, and any joint features.
        self._pieces: list[list[list[Array]]] = [[] for _ in self._features]

    def add(self, segment: Segment) -> None:
        frames, live, _ = segment
        lengths = live.sum(axis=0)
        self._frames += lengths
        (copies,) = lengths.nonzero()
        last = lengths[copies] - 1, copies
        self._over[copies] = frames.over[last]
        for g, view in enumerate(frames.groups):
            self._returns[g][copies], self._moves[g][copies] = view.score[last], view.moves[last]
            self._terminated[g] |= (view.done & (view.discount == 0) & live[..., None]).any(axis=0)
        for name, values in (frames.measures or {}).items():
            for t, e in np.argwhere(frames.over & live & np.isfinite(values)):
                self._measures[e][name] = float(values[t, e])
        for g, features in enumerate(self._features):
            view, joint = frames.groups[g], self._joint[g]
            piece: list[Array] = [
                (view.acting | view.done) & live[..., None],
                features(frames.groups),
            ]
            self._pieces[g].append([*piece, joint(frames.groups)[..., 0, :]] if joint else piece)

    def episodes(self, cut_at: int | None) -> list[Episode]:
        """The episodes so far. One counts as cut if it is not over, or has `cut_at` steps."""
        tracks, paths = [], []
        for pieces in self._pieces:
            present, own, *joint = (np.concatenate(column) for column in zip(*pieces, strict=True))
            tracks.append(_by_agent(own, present))
            paths.append(_shared(joint[0], present) if joint else tracks[-1])
        return [
            Episode(
                returns=tuple(group[e] for group in self._returns),
                moves=tuple(group[e] for group in self._moves),
                terminated=tuple(group[e] for group in self._terminated),
                skills=tuple(group[e] for group in self._skills),
                paths=tuple(group[e] for group in paths),
                tracks=tuple(group[e] for group in tracks),
                steps=steps,
                cut=not self._over[e] or steps == cut_at,
                measures=self._measures[e],
            )
            for e, steps in enumerate((self._frames - 1).tolist())
        ]


def _by_agent(values: np.ndarray, present: np.ndarray) -> list[list[np.ndarray]]:
    """From [T, E, N, F] to each episode's list of each agent's rows where it is present."""
    values, present = np.moveaxis(values, 0, 2), np.moveaxis(present, 0, 2)
    rows, agents = np.split(values[present], np.cumsum(present.sum(axis=2))[:-1]), present.shape[1]
    if np.isnan(values).any():
        rows = [np.asarray(fill_unknown(path)) for path in rows]
    return [rows[start : start + agents] for start in range(0, len(rows), agents)]


def _shared(values: np.ndarray, present: np.ndarray) -> list[list[np.ndarray]]:
    """The same from the team's [T, E, F]. Agents that are present together share one array."""
    episodes = []
    for e in range(present.shape[1]):
        spells, owners = np.unique(present[:, e].T, axis=0, return_inverse=True)
        paths = [np.asarray(fill_unknown(values[spell, e])) for spell in spells]
        episodes.append([paths[i] for i in owners.ravel()])
    return episodes


def mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def standard_error(values: Sequence[float] | np.ndarray) -> float | None:
    """The standard error of the mean. One value says nothing about spread, so it gives None."""
    return float(np.std(values, ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None


def path_bytes(episodes: Sequence[Episode]) -> int:
    """The memory that these episodes' tracks take."""
    return sum(track.nbytes for each in episodes for group in each.tracks for track in group)


def agent_features(system: System) -> tuple[Features, ...]:
    """For each group, what `skills.features` picks from one agent's observation, skills or not."""
    found = []
    for g, (settings, codec) in enumerate(zip(system.groups, system.codec.groups, strict=True)):
        chosen = None
        # A group without skills need not have the keys that its team-mates' features name.
        with contextlib.suppress(UsageError):
            chosen = positions(settings.skills, codec)
        found.append(Features(g, {g: chosen}, sets={g: codec.layout.sets}))
    return tuple(found)
