"""A trained team: it acts, and can be evaluated."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mava_ext.envs.sources import EnvSource
from mava_ext.errors import UsageError, suggest
from mava_ext.learners.skills import SkillSpace
from mava_ext.runs.checkpoints import Checkpoint
from mava_ext.runs.folder import RunFolder
from mava_ext.specs.actions import action_at
from mava_ext.specs.arrays import Array
from mava_ext.specs.ids import AgentId
from mava_ext.systems.config import Config
from mava_ext.systems.config_files import read_toml
from mava_ext.systems.episodes import Player
from mava_ext.systems.resolution import validate
from mava_ext.systems.scores import score
from mava_ext.systems.seeds import derive_key
from mava_ext.systems.system import System
from mava_ext.systems.trainer import TrainState, initial_state


class Team:
    """What `train` and `load` return."""

    def __init__(
        self, system: System, learners: tuple[Any, ...], path: Path, source: EnvSource | None = None
    ) -> None:
        self.spec, self.config, self.path = system.spec, system.config, path
        self.scores: dict[str, Any] | None = None
        """The closing evaluation, on a team that `train` has just returned."""
        self._system, self._learners, self._source = system, learners, source
        self._policy = jax.device_put(system.learner.policy(learners))
        self._key, self._tick = derive_key(system.config.seed, "team"), 0

    def act(
        self, observations: Any, skills: Any = None, infos: Any = None, greedy: bool = True
    ) -> Any:
        """Actions for the agents in `observations`, in the form that the environment takes.

        `skills` maps agents to a skill's number, or to a vector if skills are continuous; a bare
        value goes to every agent, and the default is the first skill. `infos` may hold action
        masks. A team of one from Gymnasium takes and gives bare values.
        """
        if self.spec.bare:
            (only,) = self.spec.agents
            observations, infos = {only: observations}, {only: infos}
        asked = self._known(observations)
        codec = self._system.codec
        values = [group.blank_values(1, len(group.agents)) for group in codec.groups]
        for given, (g, i) in asked.items():
            try:
                codec.groups[g].read(
                    observations[given], (infos or {}).get(given), values[g], (0, i)
                )
            except UsageError as error:
                raise UsageError(f"Agent {given!r}: {error}.") from None
        seen = tuple(group.encode(own) for group, own in zip(codec.groups, values, strict=True))
        for given, (g, i) in asked.items():
            if not np.isfinite(seen[g].vector[0, i]).all():
                raise UsageError(f"Agent {given!r}: observation is NaN or infinite.")
        # A finished agent's last observation may allow nothing; it needs no action either.
        able = {
            given: (g, i) for given, (g, i) in asked.items() if seen[g].mask[0, i].any(-1).all()
        }
        if asked and not able:
            raise UsageError(f"Agent {next(iter(asked))!r}: its action_mask allows no action.")

        self._tick += 1
        mode = "greedy" if greedy else "explore"
        vectors = self._skill_vectors(skills, 1)
        chosen = jax.device_get(
            self._system.act(self._policy, self._key, self._tick, seen, vectors, mode)
        )
        decoded = [
            group.actions.decode(own) for group, own in zip(codec.groups, chosen, strict=True)
        ]
        actions = {given: action_at(decoded[g], (0, i)) for given, (g, i) in able.items()}
        return actions[only] if self.spec.bare else actions

    def evaluate(
        self,
        episodes: int = 100,
        env: Any = None,
        env_args: Mapping[str, Any] | None = None,
        skills: Any = None,
        seed: int = 0,
        greedy: bool = True,
    ) -> dict[str, Any]:
        """Plays fresh episodes: each skill equally often, unless `skills` fixes them."""
        if episodes < 1:
            raise UsageError(f"episodes should be 1 or more; it is {episodes}.")
        vectors = None if skills is None else self._skill_vectors(skills, episodes)
        with Player(self._system, self._environment(env, env_args), episodes, seed) as player:
            return score(self._system, player.play(self._policy, episodes, greedy, vectors))

    def _environment(self, env: Any = None, args: Mapping[str, Any] | None = None) -> EnvSource:
        """Another environment with only `args`, or the run's own with `args` on top of its own."""
        if env is not None:
            source = EnvSource(env, dict(args or {}))
            if source.name != self.config.env:
                return source
        elif self._source is None and not self.config.env:
            raise UsageError("This run was trained without an environment: name one with --env.")
        if env is None:
            env = self.config.env if self._source is None else self._source.env
        return EnvSource(env, self.config.env_args | dict(args or {}))

    def _known(self, observations: Any) -> dict[AgentId, tuple[int, int]]:
        """The places of the agents among the keys; environments add keys of their own."""
        if not isinstance(observations, Mapping):
            raise UsageError("act takes a dict of observations by agent.")
        places = {}
        for given in observations:
            try:
                places[given] = self._system.codec.places[self.spec.find(given)]
            except UsageError:
                continue
        if observations and not places:
            stranger = next(iter(observations))
            raise UsageError(
                f"The team has no agent {stranger!r}. {suggest(stranger, self.spec.agents)}"
            )
        return places

    def _skill_vectors(self, skills: Any, count: int) -> tuple[Array, ...]:
        """[count, N, Z] for each group."""
        if skills is not None and not self._system.has_skills:
            raise UsageError(f"This team has no skills: it was trained with {self.config.algo}.")
        if not isinstance(skills, Mapping):
            skills = dict.fromkeys(self.spec.agents, skills)
        by_agent = {self.spec.find(agent): skill for agent, skill in skills.items()}
        vectors = []
        for group, plan in zip(self._system.codec.groups, self._system.learner.plans, strict=True):
            own = np.zeros((count, plan.size, plan.skill_size), np.float32)
            for i, agent in enumerate(group.agents if plan.skills else ()):
                own[:, i] = _skill_vector(plan.skills, by_agent.get(agent), agent)
            vectors.append(own)
        return tuple(vectors)


def _skill_vector(space: SkillSpace | None, skill: Any, agent: AgentId) -> np.ndarray:
    assert space is not None
    if skill is None:
        return np.eye(space.size)[0]
    value = np.asarray(skill)
    if space.kind == "discrete":
        if value.shape == () and value.dtype.kind in "iu" and 0 <= value < space.size:
            return np.eye(space.size)[value]
        wanted = f"a whole number from 0 to {space.size - 1}"
    elif value.size == space.size and value.dtype.kind in "iuf" and np.isfinite(value).all():
        return value.ravel()
    else:
        wanted = f"a vector of {space.size} numbers"
    raise UsageError(f"The skill of agent {agent!r} should be {wanted}; it is {skill!r}.")


def saved_system(folder: RunFolder) -> System:
    return System(validate(Config, read_toml(folder.config_path)), folder.read_spec())


def saved_state(system: System, checkpoint: Checkpoint) -> TrainState:
    template = jax.eval_shape(lambda: initial_state(system, derive_key(0, "shapes")))
    return checkpoint.read("state", template)


def load(run: str | os.PathLike) -> Team:
    """The team in a run's newest whole checkpoint. Builds no environment; runs no stored code."""
    folder = RunFolder.open(run)
    system = saved_system(folder)
    return Team(system, saved_state(system, folder.checkpoints.newest()).learners, folder.path)
