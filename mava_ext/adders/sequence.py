"""The sequence adder."""

import collections
import enum
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mava_ext.adders.base import Item, ItemBuilder, PriorityFns
from mava_ext.adders.intake import Intake, Moment, Move, Record, stack, without_time
from mava_ext.adders.parallel import ParallelAdder
from mava_ext.adders.reverb.server import DEFAULT_TIMEOUT, tensor_specs
from mava_ext.errors import UsageError, suggest
from mava_ext.specs.signatures import ANY_LENGTH, Step, check_count, sequence_signature
from mava_ext.specs.team import AgentSpec
from mava_ext.specs.trees import Nest, map_leaves


class EndBehavior(enum.Enum):
    """What becomes of an episode's steps after its last full sequence. The values are Acme's."""

    WRITE = "write_buffer"
    """One more sequence, which ends with the episode; none if the episode is too short."""
    CONTINUE = "continue_to_next_episode"
    """Sequences run on into the next episode."""
    ZERO_PAD = "zero_pad_til_next_write"
    """The next sequence, filled up with zeros."""
    TRUNCATE = "write_truncated_buffer"
    """The next sequence, cut short."""


def _end_behavior(given: Any) -> EndBehavior:
    """From a member of this enum or of Acme's, or from a name."""
    name = "ZERO_PAD" if given is None else str(getattr(given, "name", given)).upper()
    if name not in EndBehavior.__members__:
        raise UsageError(
            f"end_of_episode_behavior cannot be {given!r}. {suggest(name, EndBehavior.__members__)}"
        )
    return EndBehavior[name]


class _Sequences:
    """An episode of T actions has T + 1 steps: the last holds the final observations."""

    def __init__(
        self, intake: Intake, length: int, period: int, end: EndBehavior, next_extras: bool
    ) -> None:
        self.intake = intake
        self._length, self._period, self._end, self._next_extras = length, period, end, next_extras
        self._steps: collections.deque[Step] = collections.deque(maxlen=length)
        self._total = 0
        self.abandon()

    def abandon(self) -> None:
        self._steps.clear()
        self._count = 0
        self._first = True

    def push(self, record: Record) -> list[Item]:
        extras = (record.before if self._next_extras else record.after).extras
        self._append(self._step(record.before.observations, record.moves, extras))
        self._latest, self._first = record.after, False
        return self._due()

    def finish(self) -> list[Item]:
        observations, extras = self._latest
        extras = extras if self._next_extras else map_leaves(np.zeros_like, extras)
        self._append(self._step(observations, {}, extras))
        self._first = True
        if self._end is EndBehavior.CONTINUE:
            return self._due()

        items, missing = [], self._missing()
        if self._end is EndBehavior.WRITE:
            items = [self._cut(self._length)] if self._count >= self._length else []
        elif missing >= self._length:
            pass  # With a period over the length, the episode can end between sequences.
        elif self._end is EndBehavior.TRUNCATE:
            items = [self._cut(self._length - missing)]
        else:
            blank = map_leaves(np.zeros_like, self._steps[-1])
            for _ in range(missing):
                self._append(blank)
            items = [self._cut(self._length)]
        self.abandon()
        return items

    def _step(
        self, observations: Mapping[str, Any], moves: Mapping[str, Move], extras: Nest
    ) -> Step:
        return self.intake.step(Moment(dict(observations), extras), moves, self._first)

    def _append(self, step: Step) -> None:
        self._steps.append(step)
        self._count += 1
        self._total += 1

    def _missing(self) -> int:
        """The steps still to come before the next sequence is whole."""
        short = self._length - self._count
        return short if short >= 0 else short % self._period

    def _due(self) -> list[Item]:
        return [] if self._missing() else [self._cut(self._length)]

    def _cut(self, length: int) -> Item:
        return Item(stack(list(self._steps)[-length:]), self._total)


class ParallelSequenceAdder(ParallelAdder):
    """Writes a team's `Step` sequences, as id-mava's adder of this name does.

    Args:
        sequence_length: the steps in an item.
        period: the steps from one item's start to the next.
        delta_encoded: has no effect, here or in id-mava.
        end_of_episode_behavior: an `EndBehavior`, Acme's own, or the name of one.
        use_next_extras: whether the extras given to `add` belong with the next observations. If
            not, they belong with the actions, and those given to `add_first` are ignored.

    The other arguments are those of `ParallelNStepTransitionAdder`.
    """

    _item_type = Step

    def __init__(
        self,
        client: Any,
        sequence_length: int,
        period: int,
        net_ids_to_keys: Sequence[str] | None = None,
        table_network_config: Mapping[str, Sequence[str]] | None = None,
        *,
        delta_encoded: bool = False,
        priority_fns: PriorityFns | None = None,
        max_in_flight_items: int | None = 2,
        end_of_episode_behavior: Any = EndBehavior.ZERO_PAD,
        use_next_extras: bool = True,
        per_agent: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        check_count("sequence_length", sequence_length)
        check_count("period", period)
        self._span = sequence_length
        self._period, self._end = period, _end_behavior(end_of_episode_behavior)
        self._uses_first_extras = use_next_extras
        super().__init__(
            client,
            net_ids_to_keys,
            table_network_config,
            priority_fns=priority_fns,
            max_in_flight_items=max_in_flight_items,
            per_agent=per_agent,
            timeout=timeout,
        )

    @classmethod
    def signature(
        cls,
        environment_spec: Any,
        sequence_length: int | None = None,
        extras_spec: Nest = None,
        per_agent: bool = False,
    ) -> Any:
        """`sequence_signature` with `tf.TensorSpec` leaves, for `reverb.Table`."""
        plain = sequence_signature(environment_spec, sequence_length, extras_spec, per_agent)
        return tensor_specs(plain)

    def _new_builder(self, signature: Nest, table: str, owner: str | None) -> ItemBuilder:
        intake = Intake(None, None, owner)
        if signature is not None:
            self._check_length(signature.start_of_episode.shape[0], table)
            step = map_leaves(without_time, signature)
            intake = Intake(AgentSpec(*step[:4]), step.extras, owner)
        return _Sequences(intake, self._span, self._period, self._end, self._uses_first_extras)

    def _check_length(self, length: int, table: str) -> None:
        if length == ANY_LENGTH:
            return
        if self._end is EndBehavior.TRUNCATE:
            raise UsageError(
                f"TRUNCATE writes short sequences, but table {table!r} takes only {length} steps. "
                "Make its signature without a sequence_length."
            )
        if length != self._span:
            raise UsageError(
                f"Table {table!r} takes sequences of {length} steps, not {self._span}."
            )
