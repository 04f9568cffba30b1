"""Agents of several systems in one team: each seat follows the system that holds it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from mava_ext.assembly.system import System
from mava_ext.config.settings import AgentConfig
from mava_ext.errors import UsageError
from mava_ext.learners.base import Key, Params
from mava_ext.learners.group import Mode
from mava_ext.learners.seats import regroup, reverse, seats_of
from mava_ext.learners.team import TeamMemory
from mava_ext.learners.trees import tree_where
from mava_ext.specs.arrays import Action, Array
from mava_ext.specs.frames import View


def frame_differences(settings: AgentConfig, wanted: AgentConfig) -> list[str]:
    """Why a policy with `settings` cannot act on frames that were encoded under `wanted`."""
    found = []
    for section in ("observation", "action"):
        ours, theirs = (getattr(each, section).model_dump() for each in (wanted, settings))
        # A policy keeps its history itself.
        names = [name for name in ours if name != "history" and ours[name] != theirs[name]]
        found += [f"{section}.{name} = {theirs[name]!r}, not {ours[name]!r}" for name in names]
    return found


def check_can_join(host: System, guest: System, problem: str) -> None:
    """Refuses a guest that cannot take the seats of the host's agents."""
    host.check_fits(guest.spec, problem)
    for g, group in enumerate(seats_of(guest.codec, host.codec)):
        for key, (host_group, _) in zip(guest.codec.groups[g].keys, group, strict=True):
            if differences := frame_differences(guest.groups[g], host.groups[host_group]):
                raise UsageError(f"{problem}: {key!r} has {'; '.join(differences)}.")


class Seating(NamedTuple):
    """What a lineup takes in place of a policy."""

    policies: tuple[Params, ...]  # one for each system
    holders: tuple[Array, ...]  # int32 [N] for each of the first system's groups


class LineupDecision(NamedTuple):
    actions: tuple[Action, ...]
    memory: tuple[TeamMemory, ...]


class Lineup:
    """Acts for several systems in the play loop. Frames and actions follow the first one's groups.

    Every system acts in every seat, and the holder's action is taken, so one compiled program
    serves any seating. Its skills are those of each system's groups, one system after another.
    """

    def __init__(self, systems: Sequence[System]) -> None:
        self._systems = tuple(systems)
        self.act = jax.jit(self._act, static_argnames="mode")

    def initial_memory(self, count: int) -> tuple[TeamMemory, ...]:
        return tuple(system.learner.initial_memory(count) for system in self._systems)

    def _act(
        self,
        seating: Seating,
        key: Key,
        tick: np.uint32,
        views: Sequence[View],
        skills: Sequence[Array],
        memory: Sequence[TeamMemory],
        mode: Mode,
    ) -> LineupDecision:
        memories, unread = [], iter(skills)
        actions: tuple[Action, ...] = ()
        for s, system in enumerate(self._systems):
            seats = seats_of(system.codec, self._systems[0].codec)
            given = regroup(views, seats), tuple(itertools.islice(unread, len(seats))), memory[s]
            decision = system.act(
                seating.policies[s], jax.random.fold_in(key, s), tick, *given, mode
            )
            offered = regroup(decision.actions, reverse(seats))
            groups = zip(seating.holders, offered, actions or offered, strict=True)
            actions = tuple(
                tree_where(holders[None] == s, new, old) for holders, new, old in groups
            )
            memories.append(decision.memory)
        return LineupDecision(actions, tuple(memories))
