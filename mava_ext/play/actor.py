"""A trained team as an actor in somebody else's environment loop."""

import secrets
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.system import System
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.learners.group import Mode
from mava_ext.play.evaluation.episodes import check_seed
from mava_ext.play.reading import Reader
from mava_ext.specs.frames import View


class TeamActor:
    """Acts for a team, one step at a time, and holds what an episode needs. See `Team.actor`."""

    def __init__(
        self,
        system: System,
        policy: Params,
        skill_vectors: Callable[[Any], tuple[np.ndarray, ...]],
        skills: Any,
        greedy: bool,
        seed: int | None,
        reader: Reader,
    ) -> None:
        seed = secrets.randbits(32) if seed is None else check_seed(seed)
        self._system, self._policy, self._reader = system, policy, reader
        self._mode: Mode = "greedy" if greedy else "explore"
        self._key, self._tick = derive_key(seed, "actor"), 0
        self._skill_vectors, self._skills = skill_vectors, skill_vectors(skills)
        self.reset()

    def reset(self, skills: Any = None) -> None:
        """Starts an episode: the team forgets the last one.

        Args:
            skills: Skills to play from now on, as for `Team.act`. By default they stay the same.
        """
        self._memory = self._system.learner.initial_memory(1)
        if skills is not None:
            self._skills = self._skill_vectors(skills)

    def act(self, observations: Any, infos: Any = None, *, skills: Any = None) -> Any:
        """Chooses the next actions.

        Args:
            observations: What the environment returned, for any of the agents.
            infos: What it returned beside them, which may hold action masks.
            skills: Skills for this step alone, as for `Team.act`.

        Returns:
            Actions for those agents, in the form that the environment's `step` takes.
        """
        places, encoded = self._reader.read(observations, infos)
        # A finished agent's last observation may allow nothing; it needs no action either.
        able = {a: (g, i) for a, (g, i) in places.items() if encoded[g].mask[0, i].any(-1).all()}
        if places and not able:
            raise UsageError(f"Agent {next(iter(places))!r}: its action_mask allows no action.")
        vectors = self._skills if skills is None else self._skill_vectors(skills)
        self._tick += 1
        tick = np.uint32(self._tick % 2**32)
        acting = [np.zeros(observation.vector.shape[:2], bool) for observation in encoded]
        for g, i in able.values():
            acting[g][0, i] = True
        # Only `reset` clears memory here, so every agent counts as having moved.
        views = [View.of(o, now, np.ones_like(now)) for o, now in zip(encoded, acting, strict=True)]
        decision = self._system.act(
            self._policy, self._key, tick, views, vectors, self._memory, self._mode
        )
        self._memory = decision.memory
        return self._reader.write(jax.device_get(decision.actions), able, observations)
