"""The copies of a vector environment as an `EnvBatch`, checked and cast as whole arrays."""

import contextlib
from collections.abc import Sequence

import numpy as np

from mava_ext.envs.adapters.single import AGENT
from mava_ext.envs.base import EnvBatch, Statistics
from mava_ext.envs.faults import Guard, close_guarded
from mava_ext.envs.in_process import episode_seed
from mava_ext.envs.infos import MOST_MEASURES, SHAPING_KEY, mask_statistics
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.vector.rows import Rows
from mava_ext.envs.vector.simulator import VectorSimulator, VectorStep
from mava_ext.errors import TrainingError, UsageError
from mava_ext.specs.arrays import Action, Array, Observation
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.frames import Frame, View
from mava_ext.specs.observations import read_leaf

_LARGEST = np.finfo(np.float32).max


class VectorBatch(EnvBatch):
    """Every copy moves at each step, `active` or not, since a simulator cannot hold one back.

    A copy that cannot be reset at once *sits out* until the simulator starts its next episode.
    Its agent is not `acting` meanwhile, so nothing that happens there is learned from.
    """

    def __init__(
        self,
        source: EnvSource,
        codec: TeamCodec,
        seed: int,
        episode_limit: int | None = None,
        render: bool = False,
    ) -> None:
        if (env := source.build(render)).closed:
            raise UsageError(
                "The factory returned the same vector environment twice, so training and "
                "evaluation would run into each other. Make it build a new one on each call."
            )
        with contextlib.ExitStack() as stack:
            stack.callback(env.close)
            self._simulator = simulator = VectorSimulator(env)
            codec.check_fits(simulator.spec)
            stack.pop_all()
        self._spec, (self._codec,), self.count = codec.spec, codec.groups, simulator.count
        limits = (episode_limit, simulator.episode_limit)
        self.episode_limit = min(filter(None, limits), default=None)
        self._guard, self._cut_at = Guard(source.timeout), episode_limit
        self._frozen_statistics = source.statistics if source.frozen else {}
        self._unused_seed: int | None = seed

        self._values = self._codec.blank_values(self.count, 1)
        self._unmasked = self._codec.actions.encode_mask(self._values[-1])
        self._described = self._codec.blank_described(self.count, 1)
        self._playing, self._done, self._terminated = np.zeros((3, self.count), bool)
        self._reward, self._score = np.zeros((2, self.count))
        self._moves = np.zeros(self.count, np.int32)
        self._numbers: dict[str, np.ndarray] = {}  # The latest of each number in the info.
        self._acted_masked: set[bool] = set()

    def reset(self, seeds: Sequence[int] | None = None) -> Frame:
        """A simulator takes one seed, so only the first is used."""
        seed, self._unused_seed = self._unused_seed if seeds is None else seeds[0], None
        with self._guard:
            if self._frozen_statistics:
                self.set_statistics(self._frozen_statistics, frozen=True)
            shown = self._simulator.reset(None if seed is None else episode_seed(seed, 0))
        self._begin(shown, np.ones(self.count, bool))
        return self._frame(self._done)

    def step(
        self, actions: tuple[Action, ...], active: np.ndarray | None = None, restart: bool = True
    ) -> tuple[Frame, Frame]:
        action = Action(*(np.asarray(part)[:, 0] for part in actions[0]))
        if action.continuous.size:
            nan = np.asarray(np.isnan(action.continuous).any(axis=-1))
            self._refuse(nan, "the policy's action is NaN")
        with self._guard:
            step = self._simulator.step(self._codec.actions.decode(action), self._playing)
        self._accept(step)
        outcome = self._frame(self._done if restart else ~self._playing)

        began, stopped = step.began & restart, (self._done | step.ended) & ~step.began
        if began.any():
            self._begin(step.shown, began)
        if self._simulator.can_restart and stopped.any():
            with self._guard:
                shown = self._simulator.restart(stopped)
            self._begin(shown, began := stopped & restart)
        if restart and not self._playing.any():
            return outcome, self.reset()
        return outcome, self._frame(self._done) if began.any() else outcome

    def statistics(self) -> Statistics:
        given, missing = ([AGENT] if x in self._acted_masked else [] for x in (True, False))
        return self._simulator.wrappers.statistics() | mask_statistics(self._spec, given, missing)

    def set_statistics(self, statistics: Statistics, frozen: bool) -> None:
        self._frozen_statistics = statistics if frozen else {}
        self._simulator.wrappers.set_statistics(statistics, frozen)

    def render(self) -> np.ndarray | None:
        return self._simulator.render()

    def close(self) -> None:
        close_guarded(self._simulator.close, self._guard)

    def _begin(self, shown: Rows, chosen: np.ndarray) -> None:
        self._playing = self._playing | chosen
        for values in (self._done, self._terminated, self._reward, self._score, self._moves):
            values[chosen] = 0
        for values in self._numbers.values():
            values[chosen] = np.nan
        self._read(shown, chosen)

    def _accept(self, step: VectorStep) -> None:
        moved = self._playing
        self._moves += moved
        self._terminated = moved & step.terminated
        self._done = moved & (step.ended | (self._moves == self._cut_at))
        self._playing = moved & ~self._done
        if SHAPING_KEY in self._numbers:
            self._numbers[SHAPING_KEY][:] = np.nan
        diverged = self._read(step.shown, moved & ~step.began)
        if step.final:
            diverged |= self._read(step.final, moved)
        rewards = np.where(moved, [step.rewards, step.raw_rewards], 0)
        if not (finite := abs(rewards) <= _LARGEST).all():
            self._refuse(~finite.all(axis=0) & ~diverged, "reward is NaN or infinite")
            rewards[~finite] = 0
        self._reward, raw = rewards
        self._score += raw

    def _read(self, shown: Rows, chosen: np.ndarray) -> np.ndarray:
        """Copies what the `chosen` copies show. Returns where they terminated by diverging."""
        codec, lead = self._codec, shown.copies.shape
        try:
            leaves = codec.observations.leaves
            arrays = [read_leaf(leaf, shown.observations, "observation", lead) for leaf in leaves]
        except (UsageError, TrainingError) as error:
            raise type(error)(f"In the vector environment, {error}.") from None
        broken = np.zeros(self.count, bool)
        for array in arrays:
            if array.dtype.kind == "f" and not (finite := abs(array) <= _LARGEST).all():
                broken[shown.copies] |= ~finite.reshape(*lead, -1).all(axis=1)
                # No target reads the observation that follows a termination.
                self._refuse(chosen & broken & ~self._terminated, "observation is NaN or infinite")

        rows = np.flatnonzero((chosen & ~broken)[shown.copies])
        copies, (flags, in_info) = shown.copies[rows], shown.masks(codec.actions)
        for buffer, array in zip(self._values, [*arrays, flags], strict=True):
            buffer[copies, 0] = array[rows]
        self._acted_masked.update(in_info[rows][self._playing[copies]].tolist())
        self._keep_numbers(shown, chosen)
        self._describe(shown, rows)
        return chosen & broken

    def _keep_numbers(self, shown: Rows, chosen: np.ndarray) -> None:
        for name, values in shown.numbers():
            given = chosen[shown.copies] & (abs(values) <= _LARGEST)
            room = len(self._numbers) < MOST_MEASURES or name == SHAPING_KEY
            if name not in self._numbers and room and given.any():
                self._numbers[name] = np.full(self.count, np.nan, np.float32)
            if name in self._numbers:
                self._numbers[name][shown.copies[given]] = values[given]

    def _describe(self, shown: Rows, rows: np.ndarray) -> None:
        """A skill descriptor is a function of one observation, so it is called for each copy."""
        if self._codec.describer is None or self._described is None:
            return
        for row, e in zip(rows, shown.copies[rows], strict=True):
            first, last = not self._moves[e], self._done[e]
            try:
                self._codec.describer.write(self._described[e, 0], *shown.one(row), first, last)
            except (UsageError, TrainingError) as error:
                raise type(error)(f"{self._at(e)}: {error}.") from None

    def _frame(self, over: np.ndarray) -> Frame:
        vector, images = self._codec.observations.encode(self._values[:-1], (self.count, 1))

        def column(values: np.ndarray, dtype: type = np.float32) -> np.ndarray:
            return values[:, None].astype(dtype)

        view = View(
            Observation(vector, images, self._mask()),
            acting=column(self._playing, bool),
            done=column(self._done, bool),
            reward=column(self._reward),
            discount=column(~self._terminated),
            score=column(self._score),
            moves=column(self._moves, np.int32),
            described=None if self._described is None else self._described.copy(),
        )
        numbers = dict(self._numbers)
        shaping = numbers.pop(SHAPING_KEY, None)
        measures: dict[str, Array] = {k: np.where(over, x, np.nan) for k, x in numbers.items()}
        return Frame(
            (view,),
            state=np.zeros((self.count, 0), np.float32),
            over=over.copy(),
            measures=measures if measures and over.any() else None,
            shaping=None if shaping is None else (column(np.nan_to_num(shaping)),),
        )

    def _mask(self) -> Array:
        if self._values[-1].all():
            return self._unmasked
        mask = self._codec.actions.encode_mask(self._values[-1])
        empty = np.asarray(~mask.any(axis=-1))
        stuck = self._playing & empty.any(axis=(1, 2))
        self._refuse(stuck, "action_mask allows no action, but the agent must act", UsageError)
        # An agent that need not act may have no legal action, but a softmax needs one.
        return mask | (empty[..., None] & self._codec.layout.options)

    def _refuse(self, where: np.ndarray, fault: str, kind: type[Exception] = TrainingError) -> None:
        if where.any():
            raise kind(f"{self._at(int(where.argmax()))}: {fault}.")

    def _at(self, e: int) -> str:
        return f"Copy {e} of the vector environment at step {self._moves[e]} of its episode"
