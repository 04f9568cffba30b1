"""From one environment's consecutive steps to rows of replay: one n-step window for each step.

Written for both NumPy and JAX, so every loop makes its rows here.
"""

import dataclasses
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal

import jax
import numpy as np

from mava_ext.adders.nstep import fold
from mava_ext.specs.arrays import Array, select
from mava_ext.specs.batches import Batch, Origin, TeamBatch, TeamStep
from mava_ext.specs.features import Features, fill_unknown
from mava_ext.specs.frames import Frame
from mava_ext.specs.trees import Nest

_Totals = tuple[list[Array], list[Array], Array]


@dataclasses.dataclass(frozen=True)
class GroupRule:
    """What one group's rows hold."""

    n_step: int
    discount: float
    features: Features | None = None
    """Set for learners with a skill model."""
    returns: Literal["agent", "team"] | None = None
    """Set for SMERL, whose rows carry the return of their finished episode."""
    hold: int = 0
    """Above 0, a window also ends after every so many of an agent's moves."""
    ordered: bool = False
    """Set for learners with memory or sequences, whose rows then carry `first` and `span`."""
    starts: bool = False
    """Whether rows carry the agent's first observation."""
    halves: bool = False
    """Whether rows say which of two halves their episode is in."""
    skills: bool = False
    """Whether rows carry the skill even without features."""
    scores: bool = False
    """Whether rows carry `score` and `done`."""


@dataclasses.dataclass(frozen=True)
class Windows:
    """The rule that turns steps into transitions. `Recorder` and `Staging` feed it."""

    groups: Sequence[GroupRule]
    turn_based: bool = False
    aligned: bool = False
    """Whether all agents' windows in a row must end together, as a central critic needs."""
    length: int = 1
    """Above 1, a row of replay is a sequence of this many windows."""
    period: int = 1
    """The steps from the start of one such sequence to the start of the next."""

    @property
    def whole_episodes(self) -> bool:
        """Whether a row cannot be made until its episode has ended."""
        return self.turn_based or any(rule.returns for rule in self.groups)

    @property
    def lookahead(self) -> int:
        """Otherwise, how many later steps a row needs."""
        return max(rule.n_step for rule in self.groups) - 1

    def with_origin(self, step: TeamStep, before: Origin | None, xp: ModuleType = np) -> TeamStep:
        """One step with its `origin`, if rows need one. `before` is that of the step before."""
        if not any(rule.starts or rule.halves for rule in self.groups):
            return step
        views, shape = step.frame.groups, np.shape(step.frame.over)
        vectors = tuple(
            view.observation.vector if rule.starts else None
            for rule, view in zip(self.groups, views, strict=True)
        )
        if before is None:
            before = Origin(vectors, np.arange(np.prod(shape, dtype=int)).reshape(shape) % 2 == 0)
        starts = tuple(
            None if first is None or kept is None else select(view.moves == 0, first, kept, xp)
            for view, first, kept in zip(views, vectors, before.starts, strict=True)
        )
        begins = ~xp.concatenate([view.moves for view in views], axis=-1).any(axis=-1)
        return step._replace(origin=Origin(starts, before.half ^ begins))

    def __call__(self, steps: TeamStep, count: int, xp: ModuleType = np) -> TeamBatch:
        """The rows that start at the first `count` of `steps`, whose leaves are [T, ...].

        The steps may span episodes, unless the game is turn-based.
        """
        returns = self.returns(steps.outcome, count, xp)
        if self.turn_based:
            steps = _own_moves(steps)
        cuts = self.cuts(steps, xp)
        groups, ends = zip(
            *(self._group(steps, g, cuts[g], returns[g], count, xp) for g in range(len(cuts))),
            strict=True,
        )
        last = ends[0][:, 0]
        return TeamBatch(
            groups,
            steps.frame.state[:count],
            steps.outcome.state[last],
            tuple(image[:count] for image in steps.frame.state_images),
            tuple(image[last] for image in steps.outcome.state_images),
        )

    def returns(self, outcome: Frame, count: int, xp: ModuleType = np) -> list[dict[str, Array]]:
        """For each group, what its rule keeps of the episodes of the first `count` steps."""
        if not any(rule.returns for rule in self.groups):
            return [{} for _ in self.groups]
        scores, moves, team = _episode_totals(outcome, count, xp)
        return [
            {
                "episode_return": own
                if rule.returns == "agent"
                else xp.broadcast_to(team, own.shape),
                "episode_length": length,
            }
            if rule.returns
            else {}
            for rule, own, length in zip(self.groups, scores, moves, strict=True)
        ]

    def cuts(self, steps: TeamStep, xp: ModuleType = np) -> list[Array]:
        """For each group, bool [T, N]: where no window may go on to the next step."""
        over = steps.outcome.over & (not self.turn_based)
        hold_ends = [
            before.acting & (after.moves % rule.hold == 0)
            if rule.hold
            else xp.zeros_like(after.done)
            for rule, before, after in zip(
                self.groups, steps.frame.groups, steps.outcome.groups, strict=True
            )
        ]
        cuts = [
            over[:, None] | view.done | hold_ends[g] for g, view in enumerate(steps.outcome.groups)
        ]
        if self.aligned:
            changes = [
                (before.acting != after.acting).any(axis=-1)
                for before, after in zip(steps.frame.groups, steps.outcome.groups, strict=True)
            ]
            cut = over | xp.stack(changes).any(axis=0) | xp.concatenate(hold_ends, -1).any(axis=-1)
            cuts = [xp.broadcast_to(cut[:, None], each.shape) for each in cuts]
        return cuts

    def _group(
        self, steps: TeamStep, g: int, cut: Array, returns: Nest, count: int, xp: ModuleType
    ) -> tuple[Batch, Array]:
        """One group's transitions [count, N, ...], and the step at which each one ends."""
        rule, before, after = self.groups[g], steps.frame.groups[g], steps.outcome.groups[g]
        valid, agents = before.acting[:count], np.arange(before.acting.shape[1])
        times = np.minimum(np.arange(rule.n_step)[:, None] + np.arange(count), len(cut) - 1)
        cut_earlier = xp.cumsum(cut[times], axis=0) - cut[times]
        inside = cut_earlier == 0  # [n, count, N]
        end = np.arange(count)[:, None] + inside.sum(axis=0) - 1
        end = xp.minimum(end, len(cut) - 1)

        folded = fold(after.reward[times], after.discount[times], inside, rule.discount, xp)
        batch = Batch(
            observations=jax.tree.map(lambda x: x[:count], before.observation),
            actions=jax.tree.map(lambda x: x[:count], steps.actions[g]),
            rewards=folded.reward,
            discounts=folded.discount,
            next_observations=jax.tree.map(lambda x: x[end, agents], after.observation),
            valid=valid,
            next_valid=after.continues[end, agents],
            **returns,
        )
        if rule.features:
            first = rule.features(steps.frame.groups, xp)[None, :count]
            # Past its end a window repeats its last step, so no change spans a reset.
            reached = xp.minimum(times[..., None], end)
            later = rule.features(steps.outcome.groups, xp)[reached, agents]
            path = xp.concatenate([first, later])
            if any(view.described is not None for view in steps.frame.groups):
                path = fill_unknown(path, xp)
            batch = batch._replace(
                features=xp.moveaxis(path, 0, 2), weights=xp.moveaxis(folded.weights, 0, 2)
            )
        if rule.features or rule.skills:
            batch = batch._replace(skill=steps.skills[g][:count])
        if rule.scores:
            done = valid & after.done[end, agents]
            batch = batch._replace(score=after.score[end, agents], done=done)
        if steps.origin is not None:
            start, half = jax.tree.map(
                lambda x: x[:count], (steps.origin.starts[g], steps.origin.half[:, None])
            )
            half = xp.broadcast_to(half, valid.shape) if rule.halves else None
            batch = batch._replace(start=start, half=half)
        if rule.ordered:
            span = inside.sum(axis=0).astype(np.int32)
            batch = batch._replace(first=before.moves[:count] == 0, span=span)
        if steps.notes:
            memory, notes = jax.tree.map(lambda x: x[:count], (steps.memory[g], steps.notes[g]))
            next_memory = jax.tree.map(lambda x: x[end, agents], steps.next_memory[g])
            batch = batch._replace(memory=memory, next_memory=next_memory, notes=notes or None)
        return batch, end


def _episode_totals(outcome: Frame, count: int, xp: ModuleType) -> _Totals:
    """Each group's returns and lengths, and the team's mean return, at each step's episode end."""
    times = np.arange(len(outcome.over))
    endings = xp.sort(xp.where(outcome.over, times, times[-1]))
    ends = endings[xp.minimum(xp.cumsum(outcome.over) - outcome.over, times[-1])[:count]]
    scores = [view.score[ends] for view in outcome.groups]
    moves = [view.moves[ends] for view in outcome.groups]
    played = xp.concatenate(moves, axis=-1) > 0
    total = (xp.concatenate(scores, axis=-1) * played).sum(axis=-1, keepdims=True)
    team = total / xp.maximum(played.sum(axis=-1, keepdims=True), 1)
    return scores, moves, team.astype(np.float32)


def _own_moves(steps: TeamStep) -> TeamStep:
    """Rearranges a turn-based episode so that step k is each agent's k-th move and its result."""

    def gather(rows: Nest, chosen: Array) -> Any:
        order = np.argsort(~chosen, axis=0, kind="stable")
        return jax.tree.map(lambda x: x[order, np.arange(chosen.shape[1])], rows)

    def as_moves(groups: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(gather(rows, steps.frame.groups[g].acting) for g, rows in enumerate(groups))

    results = tuple(
        gather(after, (after.acting | after.done) & (after.moves > 0))
        for after in steps.outcome.groups
    )
    return TeamStep(
        steps.frame._replace(groups=as_moves(steps.frame.groups)),
        as_moves(steps.actions),
        as_moves(steps.skills),
        steps.outcome._replace(groups=results),
        as_moves(steps.memory),
        as_moves(steps.next_memory),
        as_moves(steps.notes),
        steps.origin and steps.origin._replace(starts=as_moves(steps.origin.starts)),
    )
