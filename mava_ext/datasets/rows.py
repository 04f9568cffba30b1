"""From datasets to rows of replay, through the same codec and windows as live experience."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np

from mava_ext._memory import free_bytes
from mava_ext.adders.recorder import played_rows
from mava_ext.adders.windows import Windows
from mava_ext.datasets.formats import Paths, open_dataset
from mava_ext.datasets.records import STATE, Dataset
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Action, Array
from mava_ext.specs.batches import TeamBatch, TeamStep
from mava_ext.specs.codec import GroupCodec, TeamCodec
from mava_ext.specs.frames import Frame, View
from mava_ext.specs.sets import in_rows
from mava_ext.specs.trees import Leaf, Nest, SetArray

_log = logging.getLogger(__name__)

# The discrete action of a move to skip. It stays with the move when windows rearrange steps.
_NO_CHOICE = -1
_LARGEST = np.finfo(np.float32).max


def load_rows(
    paths: Paths,
    codec: TeamCodec,
    windows: Windows,
    least_rewards: Mapping[str, float] | None = None,
    skill_sizes: Sequence[int] = (),
    episode_limit: int | None = None,
) -> TeamBatch:
    """One row for each step of every dataset.

    `least_rewards` are floors on the reward for each of an agent's moves, by group. Datasets hold
    no skills, so each group gets the zero skill of its width in `skill_sizes`. `episode_limit`
    tells time limits from terminations in formats that mark them alike.
    """
    if not paths:
        raise UsageError("There is no dataset. Give one with --dataset PATH.")
    datasets = [open_dataset(path, codec.spec, episode_limit) for path in paths]
    skill_sizes = skill_sizes or [0] * len(codec.groups)
    budget, pieces = free_bytes() / 2, []
    for dataset in datasets:
        for rows in _Reader(dataset, codec, windows, least_rewards or {}, skill_sizes).rows():
            leaves, structure = jax.tree.flatten(rows)
            pieces.append(leaves)
            budget -= sum(leaf.nbytes for leaf in leaves)
            if budget < 0:
                size = sum(leaf.nbytes for piece in pieces for leaf in piece)
                raise UsageError(
                    f"The data does not fit in memory: it had taken {size / 1e9:.1f} GB partway "
                    f"through {dataset.name}, and training needs a copy. Use fewer episodes, or "
                    "narrow them with observation.keys or observation.image_size."
                )
    # Each leaf's pieces are freed as soon as they are joined.
    joined = [np.concatenate([piece.pop(0) for piece in pieces]) for _ in range(len(pieces[0]))]
    return jax.tree.unflatten(structure, joined)


@dataclasses.dataclass
class _Count:
    """How often something was found, and in which episodes."""

    found: int = 0
    episodes: set[int] = dataclasses.field(default_factory=set)

    def add(self, flags: np.ndarray, episodes: np.ndarray) -> None:
        self.found += int(flags.sum())
        self.episodes.update(episodes[flags.any(axis=-1)].tolist())

    def warn(self, name: str, what: str) -> None:
        if self.found:
            first, more = sorted(self.episodes)[:5], len(self.episodes) - 5
            where = f"episode{'s' * (len(first) > 1)} {', '.join(map(str, first))}"
            where += f" and {more:,} more" * (more > 0)
            _log.warning("%s has %s, in %s.", name, what.format(f"{self.found:,}"), where)


class _Reader:
    """One pass over one dataset. Arrays are [moments, N, ...]."""

    def __init__(
        self,
        dataset: Dataset,
        codec: TeamCodec,
        windows: Windows,
        least_rewards: Mapping[str, float],
        skill_sizes: Sequence[int],
    ) -> None:
        self._dataset, self._codec, self._windows = dataset, codec, windows
        self._least_rewards, self._skill_sizes = least_rewards, skill_sizes
        self._clipped, self._illegal = _Count(), _Count()
        (size,) = dataset.layout.dtype[STATE].shape
        if codec.state and size != codec.state_size:
            raise UsageError(
                f"Central critics read a global state of {codec.state_size} values, but "
                f"{dataset.name} holds {size or 'none'}. Set central_critic=false, or train "
                "without --env: critics then read what the first dataset has."
            )

    def rows(self) -> Iterator[TeamBatch]:
        name, episodes, played, steps, total = self._dataset.name, 0, 0, 0, 0.0
        for records in self._dataset.chunks():
            self._records, over = records, self._dataset.layout.over(records)
            self._episode = episodes + np.cumsum(over) - over
            self._firsts = np.searchsorted(self._episode, self._episode)
            frame, actions = self._encode(over)
            yield from self._windowed(frame, actions)

            ends = over & (self._firsts < np.arange(len(over)))
            scores = np.concatenate([view.score[ends] for view in frame.groups], axis=-1)
            present = np.concatenate([view.moves[ends] for view in frame.groups], axis=-1) > 0
            total += float(((scores * present).sum(axis=-1) / present.sum(axis=-1)).sum())
            episodes += over.sum()
            played += ends.sum()
            steps += (~over).sum()
        if not steps:
            raise UsageError(f"The dataset {name} holds no finished episode.")
        self._clipped.warn(name, "{} actions outside the action space, which are clipped")
        self._illegal.warn(
            name, "{} discrete actions outside the space or the mask, which are skipped"
        )
        _log.info(f"{name}: {played:,} episodes, {steps:,} steps, mean return {total / played:.4g}")

    def _windowed(self, frame: Frame, actions: tuple[Action, ...]) -> Iterator[TeamBatch]:
        starts = np.flatnonzero(~frame.over)
        # Turn-based windows take one episode at a time.
        cuts = np.flatnonzero(self._windows.turn_based & (np.diff(starts) > 1)) + 1
        for moments in np.split(starts, cuts) if len(starts) else ():
            before, taken = _at((frame, actions), moments)
            skills = tuple(
                np.zeros((*view.acting.shape, size), np.float32)
                for view, size in zip(before.groups, self._skill_sizes, strict=True)
            )
            steps = TeamStep(before, taken, skills, _at(frame, moments + 1))
            rows = self._windows(self._windows.with_origin(steps, None), len(moments))
            for group in rows.groups:
                skipped = (group.actions.discrete == _NO_CHOICE).any(axis=-1)
                group.valid[skipped] = False
            yield played_rows(rows)

    def _encode(self, over: np.ndarray) -> tuple[Frame, tuple[Action, ...]]:
        views, actions = zip(*map(self._group, self._codec.groups), strict=True)
        state = self._records[STATE][:, self._state_positions()]
        self._check_finite(state[:, None], "the global state", ["the team"])
        return Frame(views, state, over), actions

    def _state_positions(self) -> np.ndarray:
        """The state is stored flat, in the dataset's own order of a Dict's keys."""
        stored, wanted = self._dataset.layout.state, self._codec.state
        if stored and wanted:
            theirs, ours = ([leaf.name for leaf in codec.leaves] for codec in (stored, wanted))
            if theirs != ours and sorted(theirs) == sorted(ours):
                return stored.indices(ours, "The global state")
        return np.arange(self._codec.state_size)

    def _group(self, group: GroupCodec) -> tuple[View, Action]:
        members = [self._dataset.layout.agents[key] for key in group.keys]
        owners = [f"agent {key!r}" for key in group.keys]

        def field(name: str) -> np.ndarray:
            return np.stack([self._records[getattr(agent, name)] for agent in members], axis=1)

        def nest(name: str, wanted: Sequence[Leaf]) -> list[np.ndarray]:
            by_path = [
                {x.path: column for column, x in getattr(agent, name).items()} for agent in members
            ]
            values = [
                np.stack([self._records[columns[leaf.path]] for columns in by_path], axis=1)
                for leaf in wanted
            ]
            for value in values:
                self._check_finite(value, f"the {name}", owners)
            return [
                in_rows(x, leaf.spec, "A set in the dataset")
                if isinstance(leaf.spec, SetArray)
                else x
                for leaf, x in zip(wanted, values, strict=True)
            ]

        acting, reward = field("acting"), field("reward")
        self._check_finite(reward, "the reward", owners)
        mask = np.stack(
            [self._records[x.mask][:, x.mask_positions(group.actions.leaves)] for x in members], 1
        )
        observation = group.encode([*nest("observation", group.observations.leaves), mask])
        # As in live experience, a head with no legal option allows all, since a softmax needs one.
        observation.mask[...] |= ~observation.mask.any(-1, keepdims=True) & group.layout.options
        action = self._action(group, nest("action", group.actions.leaves), acting, observation.mask)
        view = View(
            observation,
            acting=acting,
            done=field("done"),
            reward=np.maximum(reward, np.float32(self._least_rewards.get(group.name, -np.inf))),
            discount=field("discount"),
            score=(self._so_far(reward.astype(np.float64)) + reward).astype(np.float32),
            moves=self._so_far(acting.astype(np.int32)).astype(np.int32),
            # Recorded steps have no skill, so no skill model reads these.
            described=group.blank_described(*acting.shape),
        )
        return view, action

    def _action(
        self, group: GroupCodec, values: list[np.ndarray], acting: np.ndarray, mask: Array
    ) -> Action:
        """Clips or skips actions outside the space, which datasets of release 0.1 may hold."""
        action, outside = group.actions.encode(values, acting.shape)
        # A clipped choice would be another action altogether.
        illegal = ~np.take_along_axis(
            np.asarray(mask), np.asarray(action.discrete)[..., None], axis=-1
        ).all(axis=(-2, -1))
        in_space = np.ones_like(acting)
        for leaf, value in zip(group.actions.leaves, values, strict=True):
            flat, (low, high) = value.reshape(*acting.shape, -1), leaf.bounds()
            stray = ((flat < low) | (flat > high)).any(axis=-1)
            in_space &= ~stray
            if leaf.spec.dtype.kind != "f":
                illegal |= stray
        if (narrowed := acting & outside & in_space).any():
            moment, owner = np.argwhere(narrowed)[0]
            raise UsageError(
                f"Episode {self._episode[moment]} of {self._dataset.name}: the action of agent "
                f"{group.keys[owner]!r} at step {moment - self._firsts[moment]} is outside "
                "action.bounds. Give bounds that hold every action in the data."
            )
        self._illegal.add(acting & illegal, self._episode)
        self._clipped.add(acting & outside & ~illegal, self._episode)
        action.discrete[acting & illegal] = _NO_CHOICE
        return action

    def _so_far(self, values: np.ndarray) -> np.ndarray:
        """The sum over the earlier moments of the same episode."""
        earlier = np.cumsum(values, axis=0) - values
        return earlier - earlier[self._firsts]

    def _check_finite(self, values: np.ndarray, what: str, owners: Sequence[str]) -> None:
        if values.dtype.kind == "f" and not (finite := np.abs(values) <= _LARGEST).all():
            moment, owner = np.argwhere(~finite)[0][:2]
            raise UsageError(
                f"Episode {self._episode[moment]} of {self._dataset.name}: {what} of "
                f"{owners[owner]} at step {moment - self._firsts[moment]} is NaN or infinite."
            )


def _at(tree: Nest, moments: np.ndarray) -> Nest:
    return jax.tree.map(lambda x: x[moments], tree)
