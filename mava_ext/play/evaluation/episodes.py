"""The play loop: whole episodes with a fixed policy, for every command that plays a team."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from mava_ext._memory import free_bytes
from mava_ext.assembly.seeds import derive_key, derive_seeds
from mava_ext.assembly.system import System
from mava_ext.envs.base import Statistics, TimestepLog
from mava_ext.envs.batch import open_batch
from mava_ext.envs.jax_host import HostedJaxEnv
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.learners.group import Mode
from mava_ext.learners.pool import OWN, RANDOM, Pool, by_group
from mava_ext.play.evaluation.rollouts import CompiledRollout, HostRollout, Noise
from mava_ext.play.evaluation.traces import Episode, Segment, Trace, Watch, path_bytes
from mava_ext.specs.arrays import Array
from mava_ext.specs.sets import has_set_spaces

log = logging.getLogger("mava_ext")

MOST_EPISODES = 1_000_000
# Where nobody states a time limit, a greedy policy that is stuck would otherwise play for ever.
LONGEST_EPISODE = 100_000

_MOST_HOST_COPIES = 10
# Each number of copies is a program to compile, so there are few to choose from.
_COMPILED_COPIES = (1, 16, 128)


def check_count(name: str, value: object, most: int = MOST_EPISODES) -> None:
    """Refuses anything but a whole number from 1 to `most`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise UsageError(f"{name} should be a whole number, 1 or more; it is {value!r}.")
    if value > most:
        raise UsageError(f"{name} should be at most {most:,}; it is {value:,}.")


def check_seed(seed: object) -> int:
    """The seed as a Python number, if it is whole and not negative."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise UsageError(f"seed should be a whole number, 0 or more; it is {seed!r}.")
    return int(seed)


class Player:
    """Plays a system's policies on copies of an environment that fits it.

    JAX environments are played in compiled code, unless the caller needs what only Python gives:
    pictures (`render`), the environment's own values (`record`), or `noise` in the actions.

    Args:
        system: Whose policies are played.
        source: The environment.
        copies: How many episodes are likely to be asked for at once.
        seed: Decides every episode.
        pool: Acts in place of the system. Calls then give its weights, skills and seating.
    """

    def __init__(
        self,
        system: System,
        source: EnvSource,
        copies: int,
        seed: int,
        *,
        render: bool = False,
        record: bool = False,
        noise: Noise | None = None,
        pool: Pool | None = None,
    ) -> None:
        check_count("episodes", copies)
        self.system, self.source, self._seed = system, source, check_seed(seed)
        self._plays, self._warned = 0, False
        with contextlib.closing(source.make(like=system.spec)) as probe:
            self.spec = probe.spec
            """The environment's own spec, whose ids may be objects where saved ones are text."""
        system.check_fits(self.spec, f"{source.name} does not fit this team")
        if has_set_spaces(
            tuple(x.observations for x in system.spec.get_agent_type_specs().values())
        ):
            self.spec = system.codec_for(self.spec).spec  # It has the team's room for entities.
        stated = [limit for limit in (system.config.episode_limit, probe.episode_limit) if limit]
        limit = min(stated, default=LONGEST_EPISODE)
        self._cut_at = None if stated else limit

        self._rollout: HostRollout | CompiledRollout
        needs_host = render or record or noise or system.config.loop == "host"
        if isinstance(probe, HostedJaxEnv) and not needs_host:
            count = next((n for n in _COMPILED_COPIES if n >= copies), _COMPILED_COPIES[-1])
            self._rollout = CompiledRollout(system, pool, probe.env, count, limit)
            return
        # A recording keeps the global state, since a central critic may want it later.
        self.codec = system.codec_for(self.spec, with_state=record)
        seeds = derive_seeds(min(copies, _MOST_HOST_COPIES), seed, "evaluation")
        self.timesteps = TimestepLog()
        kept = self.timesteps if record else None
        self.envs = open_batch(source, self.codec, seeds, limit, render=render, log=kept)
        """The copies, unless play is compiled."""
        self._rollout = HostRollout(system, pool, self.envs, noise)

    def compile(self, policy: Params, greedy: bool) -> None:
        """If play is compiled, compiles it now. Later episodes are the same either way."""
        if isinstance(self._rollout, CompiledRollout):
            seats = np.full((1, len(self.spec.agents)), OWN, np.int32)
            given = self.system.blank_skills(1), derive_key(self._seed, "evaluation")
            mode: Mode = "greedy" if greedy else "explore"
            self._rollout.compile(policy, mode, *given, by_group(seats, self.system.learner))

    def play(self, policy: Params, episodes: int, *args: Any, **options: Any) -> list[Episode]:
        """All the episodes of `batches`. A team with skills always keeps its paths."""
        options["keep_paths"] = options.get("keep_paths") or self.system.has_skills
        played: list[Episode] = []
        for batch in self.batches(policy, episodes, *args, **options):
            if not played and (needed := path_bytes(batch) * episodes / len(batch)) > free_bytes():
                raise UsageError(
                    f"The paths of {episodes:,} episodes would take {needed / 1e9:,.1f} GB, and "
                    f"{free_bytes() / 1e9:.1f} GB is free. Ask for fewer episodes."
                )
            played += batch
        return played

    def batches(
        self,
        policy: Params,
        episodes: int,
        greedy: bool = True,
        skills: Sequence[Array] | None = None,
        watch: Watch | None = None,
        *,
        keep_paths: bool = False,
        scene: int | None = None,
        most_steps: int | None = None,
        at_random: bool = False,
        seating: np.ndarray | None = None,
    ) -> Iterator[list[Episode]]:
        """Plays whole episodes, and gives each batch that was played side by side as it ends.

        Args:
            policy: The parameters to act with.
            episodes: How many to play.
            greedy: Whether to take the best actions, or to sample.
            skills: [episodes, N, Z] for each group. By default each is played equally often.
            watch: Sees every frame, a short segment at a time. It can raise to give up.
            keep_paths: Whether the agents' paths are kept.
            scene: Calls with the same scene get the same starts. By default every episode is new.
            most_steps: Episodes are stopped after so many steps, and marked as `cut`.
            at_random: Whether agents that learn take random legal actions, as in warm-up.
            seating: int [agents], group after group: who plays each seat, as in a `Seating`. By
                default the system plays them all.
        """
        self._plays += 1
        skills = self.balanced_skills(episodes) if skills is None else skills
        mode: Mode = "random" if at_random else "greedy" if greedy else "explore"
        seating = np.full(len(self.spec.agents), OWN) if seating is None else seating
        count = self._rollout.count
        seats = by_group(seating.astype(np.int32)[None], self.system.learner)
        # A batch is played to its end. Taking the first to finish would favour short episodes.
        for first in range(0, episodes, count):
            chosen = tuple(group[first : min(first + count, episodes)] for group in skills)
            if scene is None:
                key, seeds = derive_key(self._seed, "evaluation", self._plays, first), None
            else:
                key = derive_key(self._seed, "scene", scene, first)
                seeds = derive_seeds(count, self._seed, "scene", scene, first)
            trace = Trace(self.system, chosen, keep_paths)
            segments = self._rollout(policy, mode, chosen, key, seeds, seats)
            for segment in _up_to(most_steps, segments):
                trace.add(segment)
                if watch:
                    watch(segment)
            batch = trace.episodes(self._cut_at)
            # Warn only of the team's own episodes, not of random or shortened ones.
            if not (most_steps or at_random or RANDOM in seating):
                self._report_cuts(batch)
            yield batch

    def balanced_skills(self, episodes: int) -> tuple[Array, ...]:
        """Each discrete skill equally often, shuffled; continuous ones from their prior."""
        plans = self.system.learner.plans
        skills = [np.zeros((episodes, plan.size, 0), np.float32) for plan in plans]
        if any(plan.skills and plan.skills.kind != "discrete" for plan in plans):
            key = derive_key(self._seed, "skills")
            drawn = self.system.draw_skills(key, self._plays, episodes, False)
            skills = list(jax.device_get(drawn))
        rng = np.random.default_rng(derive_seeds(1, self._seed, "skills", self._plays))
        team_order = rng.permutation(episodes)
        for g, plan in enumerate(plans):
            if plan.distinct_skills:
                # Each round of K episodes rotates a new permutation of roles through the group.
                size, turns = plan.skill_size, np.arange(episodes)[:, None]
                shuffles = rng.random((-(-episodes // size), size)).argsort(axis=1)
                roles = shuffles[turns // size, (turns + np.arange(plan.size)) % size]
                skills[g] = np.eye(size, dtype=np.float32)[roles]
            elif plan.skills and plan.skills.kind == "discrete":
                orders = [
                    team_order if plan.team_skill else rng.permutation(episodes)
                    for _ in range(plan.size)
                ]
                one_hots = np.eye(plan.skill_size, dtype=np.float32)
                skills[g] = one_hots[np.stack(orders, axis=1) % plan.skill_size]
        return tuple(skills)

    def set_statistics(self, statistics: Statistics) -> None:
        """Gives the environment's wrappers the running statistics of training, to keep."""
        if statistics and isinstance(self._rollout, HostRollout):
            self.envs.set_statistics(statistics, frozen=True)

    def close(self) -> None:
        if isinstance(self._rollout, HostRollout):
            self.envs.close()

    def __enter__(self) -> "Player":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _report_cuts(self, batch: Sequence[Episode]) -> None:
        cut = next((episode for episode in batch if episode.cut), None)
        if cut and not self._warned:
            self._warned = True
            log.warning(
                "An episode of %s had not ended after %s steps, and was cut there: its return is "
                "that of those steps.%s",
                self.source.name,
                f"{cut.steps:,}",
                " Set episode_limit to choose where episodes end." if self._cut_at else "",
            )


def _up_to(steps: int | None, segments: Iterator[Segment]) -> Iterator[Segment]:
    """The segments of the first frame and the `steps` frames after it."""
    if steps is None:
        yield from segments
        return
    left = steps + 1
    for segment in segments:
        yield segment._replace(live=segment.live & (np.arange(len(segment.live)) < left)[:, None])
        left -= len(segment.live)
        if left <= 0:
            return
