"""A trained team as an actor in somebody else's environment loop."""

import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.system import System
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.learners.group import Mode
from mava_ext.learners.team import TeamMemory
from mava_ext.play.evaluation.episodes import check_seed
from mava_ext.play.reading import Reader
from mava_ext.specs.frames import View


class ActingParts(NamedTuple):
    """A team at one size."""

    system: System
    policy: Params
    reader: Reader
    skill_vectors: Callable[[Any], tuple[np.ndarray, ...]]


class TeamActor:
    """Acts for a team, one step at a time, and holds what an episode needs. See `Team.actor`."""

    def __init__(
        self,
        parts: ActingParts,
        skills: Any,
        greedy: bool,
        seed: int | None,
        resize: Callable[[ActingParts, Any], ActingParts] | None = None,
    ) -> None:
        """`resize` gives the team at the size of some observations, if it has several sizes."""
        seed = secrets.randbits(32) if seed is None else check_seed(seed)
        self._first, self._resize, self._chosen = parts, resize, skills
        self._mode: Mode = "greedy" if greedy else "explore"
        self._key, self._tick = derive_key(seed, "actor"), 0
        self._skills: tuple[np.ndarray, ...] | None = None
        self.reset()

    def reset(self, skills: Any = None) -> None:
        """Starts an episode: the team forgets the last one.

        Args:
            skills: Skills to play from now on, as for `Team.act`. By default they stay the same.
        """
        self._parts, self._memory = self._first, None
        self._chosen = self._chosen if skills is None else skills
        # Skills may name agents that only the observations will bring.
        self._skills = None if self._resize else self._parts.skill_vectors(self._chosen)

    def act(self, observations: Any, infos: Any = None, *, skills: Any = None) -> Any:
        """Chooses the next actions.

        Args:
            observations: What the environment returned, for any of the agents.
            infos: What it returned beside them, which may hold action masks.
            skills: Skills for this step alone, as for `Team.act`.

        Returns:
            Actions for those agents, in the form that the environment's `step` takes.
        """
        if self._resize and (parts := self._resize(self._parts, observations)) is not self._parts:
            self._memory = self._memory and _grown(self._memory, parts.system)
            self._parts, self._skills = parts, None
        system, policy, reader, skill_vectors = self._parts
        self._skills = self._skills or skill_vectors(self._chosen)
        places, encoded = reader.read(observations, infos)
        # A finished agent's last observation may allow nothing; it needs no action either.
        able = {a: (g, i) for a, (g, i) in places.items() if encoded[g].mask[0, i].any(-1).all()}
        if places and not able:
            raise UsageError(f"Agent {next(iter(places))!r}: its action_mask allows no action.")
        vectors = self._skills if skills is None else skill_vectors(skills)
        self._tick += 1
        tick = np.uint32(self._tick % 2**32)
        acting = [np.zeros(observation.vector.shape[:2], bool) for observation in encoded]
        for g, i in able.values():
            acting[g][0, i] = True
        # Only `reset` clears memory here, so every agent counts as having moved.
        views = [View.of(o, now, np.ones_like(now)) for o, now in zip(encoded, acting, strict=True)]
        memory = self._memory or system.learner.initial_memory(1)
        decision = system.act(policy, self._key, tick, views, vectors, memory, self._mode)
        self._memory = decision.memory
        return reader.write(jax.device_get(decision.actions), able, observations)


def _grown(memory: TeamMemory, system: System) -> TeamMemory:
    """The memory of a team that has gained agents, who come last in their groups."""

    def grow(old: jax.Array, new: jax.Array) -> jax.Array:
        if old.shape[2:] != new.shape[2:] or old.shape[1] > new.shape[1]:
            raise UsageError(
                "The observations changed size within an episode, and what the team remembers "
                "no longer fits them. Call reset first, or pad them to one size."
            )
        return new.at[:, : old.shape[1]].set(old)

    return jax.tree.map(grow, memory, system.learner.initial_memory(1))
