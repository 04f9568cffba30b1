"""OG-MARL's datasets: Flashbax vaults whose arrays are [streams, time, agents, ...].

A vault names neither agents nor spaces, and holds no observation after an episode's last action.
"""

import collections
import dataclasses
import itertools
import logging
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from dm_env import specs

from mava_ext._extras import require
from mava_ext._jax import on_host
from mava_ext.datasets.arrays import LastRewards, convert
from mava_ext.datasets.records import STATE, Dataset, RecordLayout
from mava_ext.envs.quiet import stdout_to_stderr
from mava_ext.errors import UsageError
from mava_ext.specs.team import AgentSpec, TeamSpec

_FIELDS = ("observations", "actions", "rewards", "terminals", "truncations")
_EPISODE_FIELDS = {name: name for name in _FIELDS[:3]} | {"action_masks": "legals"}

_log = logging.getLogger(__name__)

Experience = Mapping[str, np.ndarray]


class _Span(NamedTuple):
    """One episode's place in a vault."""

    stream: int
    start: int
    ends: np.ndarray
    """For each agent, the row after its last."""
    finished: bool

    @property
    def length(self) -> int:
        return int(self.ends.max()) - self.start


def open_vault(path: Path, like: TeamSpec | None, episode_limit: int | None = None) -> Dataset:
    """Opens a vault, whose agents are those of `like`, in its order.

    An episode of `episode_limit` steps or more ended in a time limit, whatever its flags say. Time
    limits with a terminal reward are terminations.
    """
    experience = _read(path)
    count, state = experience["rewards"].shape[2], experience.get(STATE)
    if like is None:
        spec = TeamSpec({f"agent_{i}": _guess_spec(experience) for i in range(count)})
    elif len(like.agents) != count or like.turn_based:
        raise UsageError(
            f"The vault {path} holds {count} agents that act at once, but the environment has "
            f"{len(like.agents)}{' that take turns' if like.turn_based else ''}."
        )
    else:
        spec = TeamSpec(like.agents)
    if "legals" in experience:
        spec = dataclasses.replace(spec, masked=dict.fromkeys(spec.agents, "always"))
    if state is not None:
        spec = dataclasses.replace(spec, state=specs.Array(state.shape[2:], np.float32))
    layout = RecordLayout(spec)

    def chunks() -> Iterator[np.ndarray]:
        episodes = _episodes(str(path), experience, spec, episode_limit)
        return layout.in_chunks(convert(str(path), layout, episodes, check_endings=False))

    return Dataset(str(path), layout, chunks)


def _read(path: Path) -> dict[str, np.ndarray]:
    vaults, path = require("flashbax.vault", "vault"), path.resolve()
    try:
        with stdout_to_stderr(), on_host():
            vault = vaults.Vault(path.parent.name, rel_dir=path.parent.parent, vault_uid=path.name)
            stored = vault.read().experience
    except (OSError, KeyError, ValueError, AssertionError) as error:
        raise UsageError(f"Flashbax cannot read {path}: {error!r}.") from error
    for field in _FIELDS:
        if getattr(stored.get(field), "ndim", 0) < 3:
            raise UsageError(
                f"The vault {path} is not in OG-MARL's layout: it has no array {field!r} of shape "
                "[streams, time, agents, ...]. Convert it with mava_ext.save_dataset."
            )
    found = {field: stored[field] for field in _FIELDS} | dict(stored.get("infos", {}))
    return {name: np.asarray(found[name]) for name in (*_FIELDS, "legals", STATE) if name in found}


def _guess_spec(experience: Experience) -> AgentSpec:
    observations, actions = experience["observations"], experience["actions"]
    observed = specs.Array(observations.shape[3:], observations.dtype)
    if "legals" in experience:
        return AgentSpec(observed, specs.DiscreteArray(experience["legals"].shape[-1], np.int64))
    if actions.dtype.kind != "f":
        return AgentSpec(observed, specs.DiscreteArray(int(actions.max(initial=0)) + 1, np.int64))
    # OG-MARL's tasks take [-1, 1], which is widened to hold the data.
    known = np.isfinite(actions)
    low = actions.min(axis=(0, 1, 2), initial=-1, where=known)
    high = actions.max(axis=(0, 1, 2), initial=1, where=known)
    return AgentSpec(observed, specs.BoundedArray(actions.shape[3:], np.float32, low, high))


def _spans(experience: Experience) -> Iterator[_Span]:
    """Where each episode lies, without the padding that may follow it."""
    ended = (experience["terminals"] != 0) | (experience["truncations"] != 0)
    blank = _all_blank(experience["observations"]) & _all_blank(experience["rewards"])
    no_moves = _all_blank(experience["legals"]) if "legals" in experience else np.zeros_like(blank)
    for stream, flags in enumerate(ended):
        over = _team_ends(flags)
        cuts = np.unique([0, *(np.flatnonzero(over) + 1), len(flags)])
        for start, stop in itertools.pairwise(cuts.tolist()):
            # A real step can be all zeros too, so blank rows count as padding only where nothing
            # is legal, where no end follows, or where each is marked as an end.
            padding = blank[stream, start:stop] & no_moves[stream, start:stop]
            start += _leading(padding)
            if not over[stop - 1] or stop - start == 1:
                stop -= _leading(blank[stream, start:stop][::-1])
            if start < stop:
                # An agent's rows go on after its own end, until the team's.
                rows = flags[start:stop]
                ends = np.where(rows.any(axis=0), start + rows.argmax(axis=0) + 1, stop)
                yield _Span(stream, start, ends, bool(over[stop - 1]))


def _team_ends(flags: np.ndarray) -> np.ndarray:
    """[time]: where the last agent ends. The others' flags [time, agents] need not stay set."""
    over, ended = np.zeros(len(flags), bool), np.zeros(flags.shape[1], bool)
    for t in np.flatnonzero(flags.any(axis=-1)):
        ended |= flags[t]
        if ended.all():
            over[t], ended[:] = True, False
    return over


def _all_blank(values: np.ndarray) -> np.ndarray:
    """[streams, time]: whether a step holds nothing but zeros or NaNs."""
    return ~(np.abs(values) > 0).any(axis=tuple(range(2, values.ndim)))


def _leading(flags: np.ndarray) -> int:
    """How many flags are true before the first false one."""
    return int(np.append(flags, False).argmin())


def _time_limit(name: str, experience: Experience, spans: list[_Span]) -> float:
    """OG-MARL mostly marks a time limit as terminal. It shows as a longest length that recurs."""
    lengths = [span.length for span in spans if span.finished]
    longest = max(lengths, default=0)
    if experience["truncations"].any() or longest < 2 or lengths.count(longest) < 2:
        return math.inf
    _log.info(
        f"{name} marks no time limits, and {lengths.count(longest):,} of its episodes end at the "
        f"longest length, {longest:,} steps, so that is taken as the limit. If it is not, set "
        "episode_limit to the true one."
    )
    return longest


def _at_time_limit(experience: Experience, span: _Span, limit: float) -> np.ndarray:
    """[agents]: whose life ended at a time limit."""
    last = span.stream, span.ends - 1, np.arange(len(span.ends))
    return (experience["truncations"][last] != 0) | (span.ends - span.start >= limit)


def _episodes(
    name: str, experience: Experience, spec: TeamSpec, episode_limit: int | None
) -> Iterator[dict[str, Any]]:
    """The episodes, in the form that `save_dataset` takes."""
    spans = list(_spans(experience))
    limit = episode_limit or _time_limit(name, experience, spans)
    at_limit = [_at_time_limit(experience, span, limit) for span in spans]
    last_rewards = LastRewards()
    for span, agents in zip(spans, at_limit, strict=True):
        for i in np.flatnonzero(agents).tolist():
            last_rewards.add(experience["rewards"][span.stream, span.start : span.ends[i], i])
    for (stream, start, ends, _), timed_out in zip(spans, at_limit, strict=True):
        episode: dict[str, Any] = collections.defaultdict(dict)
        for i, (agent, end) in enumerate(zip(spec.agents, ends, strict=True)):
            for field, stored in _EPISODE_FIELDS.items():
                if stored in experience:
                    episode[field][agent] = experience[stored][stream, start:end, i]
            terminal = experience["terminals"][stream, end - 1, i]
            ends_here = last_rewards.are_terminal_rewards if timed_out[i] else bool(terminal)
            episode["terminations"][agent] = ends_here
        if STATE in experience:
            episode[STATE] = experience[STATE][stream, start : ends.max()]
        yield dict(episode)
