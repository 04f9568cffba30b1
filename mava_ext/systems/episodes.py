"""Plays whole episodes with a fixed policy."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from mava_ext.envs.batch import EnvBatch
from mava_ext.envs.sources import EnvSource
from mava_ext.learners.base import Params
from mava_ext.specs.arrays import Array, Frame, TeamStep
from mava_ext.systems.actor import Actor
from mava_ext.systems.seeds import derive_key, derive_seeds
from mava_ext.systems.system import System

_MOST_COPIES = 10
# Where nobody states a time limit, a greedy policy that is stuck would otherwise play for ever.
LONGEST_EPISODE = 10_000


class Episode(NamedTuple):
    """Each field has one entry for each group."""

    returns: tuple[Array, ...]  # [N]
    moves: tuple[Array, ...]  # [N]; 0 for an agent that never played
    skills: tuple[Array, ...]  # [N, Z]
    paths: tuple[list[Array], ...]  # for each agent with skills, its features [moves + 1, F]


class Player:
    """A few copies of an environment that fits a system, and the episodes played on them."""

    def __init__(
        self, system: System, source: EnvSource, copies: int, seed: int, render: bool = False
    ) -> None:
        self.system, self._seed, self._plays = system, seed, 0
        probe = source.make()
        probe.close()
        system.check_fits(probe.spec, f"{source.name} does not fit this team")
        limit = system.config.episode_limit or probe.episode_limit or LONGEST_EPISODE
        seeds = derive_seeds(min(copies, _MOST_COPIES), seed, "evaluation")
        self.envs = EnvBatch(source, system.codec_for(probe.spec), seeds, limit, render)

    def play(
        self,
        policy: Params,
        episodes: int,
        greedy: bool = True,
        skills: Sequence[Array] | None = None,
        watch: Callable[[TeamStep, np.ndarray], None] | None = None,
    ) -> list[Episode]:
        """`skills` is [episodes, N, Z] for each group; by default, each is played equally often.

        `watch` sees every step, with the number of each copy's episode (-1 once it is idle).
        """
        self._plays += 1
        key, count = derive_key(self._seed, "evaluation", self._plays), self.envs.count
        skills = self.balanced_skills(episodes) if skills is None else skills
        actor = Actor(self.system, self.envs, key, draws_skills=False)
        # Each copy has its own share. Taking the first to finish would favour short episodes.
        numbers, played = np.arange(count), dict[int, Episode]()
        trails = [[self._mark(actor.frame, env)] for env in range(count)]
        while (active := numbers < episodes).any():
            actor.skills = tuple(own[np.minimum(numbers, episodes - 1)] for own in skills)
            step = actor.step(policy, "greedy" if greedy else "explore", active)
            if watch:
                watch(step, np.where(active, numbers, -1))
            for env in np.flatnonzero(active if self.system.has_skills else step.outcome.over):
                trails[env].append(self._mark(step.outcome, env))
                if step.outcome.over[env]:
                    played[numbers[env]] = _episode(step, env, trails[env])
                    trails[env] = [self._mark(actor.frame, env)]
                    numbers[env] += count
        return [played[number] for number in range(episodes)]

    def balanced_skills(self, episodes: int) -> tuple[Array, ...]:
        """Discrete skills in a shuffled rota; continuous ones from their prior."""
        rng = np.random.default_rng(derive_seeds(1, self._seed, "skills", self._plays))
        if not self.system.has_skills:
            return self.system.blank_step(episodes).skills
        key = derive_key(self._seed, "skills")
        skills = list(jax.device_get(self.system.draw_skills(key, self._plays, episodes, False)))
        team_order = rng.permutation(episodes)
        for g, plan in enumerate(self.system.learner.plans):
            if plan.skills and plan.skills.kind == "discrete":
                orders = [
                    team_order if plan.team_skill else rng.permutation(episodes)
                    for _ in range(plan.size)
                ]
                one_hots = np.eye(plan.skill_size, dtype=np.float32)
                skills[g] = one_hots[np.stack(orders, axis=1) % plan.skill_size]
        return tuple(skills)

    def _mark(self, frame: Frame, env: int) -> list[tuple[Array, Array] | None]:
        """For each group with skills: its features [N, F], and who is there to have them."""
        if not self.system.has_skills:
            return [None] * len(frame.groups)
        views = jax.tree.map(lambda x: x[env], frame.groups)
        return [
            (features(views), view.acting | view.done) if features else None
            for features, view in zip(self.system.features, views, strict=True)
        ]

    def close(self) -> None:
        self.envs.close()

    def __enter__(self) -> "Player":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _episode(step: TeamStep, env: int, trail: list) -> Episode:
    paths = []
    for marks in zip(*trail, strict=True):
        features, present = map(np.stack, zip(*marks, strict=True)) if marks[0] else ((), ())
        paths.append([features[own, i] for i, own in enumerate(np.transpose(present))])
    return Episode(
        returns=tuple(view.score[env] for view in step.outcome.groups),
        moves=tuple(view.moves[env] for view in step.outcome.groups),
        skills=tuple(own[env] for own in step.skills),
        paths=tuple(paths),
    )
