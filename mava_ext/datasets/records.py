"""Episodes as NumPy records: the form on disk, and the one that every other format is read into.

An episode of T steps is T + 1 records, one for each moment. A record holds what each agent sees,
what it has earned since it last acted, and what it does next. Nobody acts in an episode's last.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mava_ext.specs.actions import mask_size
from mava_ext.specs.codec import state_codec
from mava_ext.specs.team import AgentSpec, TeamSpec
from mava_ext.specs.trees import Leaf, leaves

STATE = "state"

CHUNK_BYTES = 1 << 22
"""Datasets are converted in pieces of about this size, so the work needs little memory."""


class Columns(NamedTuple):
    """The names of one agent's fields."""

    observation: dict[str, Leaf]
    action: dict[str, Leaf]
    mask: str
    acting: str
    done: str
    reward: str
    discount: str

    @classmethod
    def of(cls, index: int, spec: AgentSpec) -> "Columns":
        observation, action = (
            {f"{index}/{field}/{j}": leaf for j, leaf in enumerate(leaves(nest))}
            for field, nest in (("observation", spec.observations), ("action", spec.actions))
        )
        return cls(observation, action, *(f"{index}/{field}" for field in cls._fields[2:]))

    @property
    def mask_size(self) -> int:
        """The options of every discrete choice, end to end."""
        return mask_size([leaf.spec for leaf in self.action.values()])

    def mask_positions(self, wanted: Sequence[Leaf]) -> np.ndarray:
        """Where the mask keeps the options of `wanted`: the action's leaves, in any order."""
        spans, end = {}, 0
        for leaf in self.action.values():
            start, end = end, end + mask_size(leaf.spec)
            spans[leaf.path] = range(start, end)
        return np.array([place for leaf in wanted for place in spans[leaf.path]], np.intp)


class RecordLayout:
    """The fields of a team's records."""

    def __init__(self, spec: TeamSpec) -> None:
        self.spec = spec
        self.agents = {
            spec.keys[agent]: Columns.of(index, agent_spec)
            for index, (agent, agent_spec) in enumerate(spec.agents.items())
        }
        self.state = state_codec(spec.state, images=False)
        """How the global state is flattened. A state with pictures is not kept."""

        self.fields: list[tuple[str, str, tuple[int, ...]]] = []
        for columns in self.agents.values():
            for name, leaf in (columns.observation | columns.action).items():
                dtype = leaf.spec.dtype.newbyteorder("<").str
                self.fields.append((name, dtype, tuple(map(int, leaf.spec.shape))))
            self.fields += [(columns.mask, "|b1", (columns.mask_size,))]
            self.fields += [(columns.acting, "|b1", ()), (columns.done, "|b1", ())]
            self.fields += [(columns.reward, "<f4", ()), (columns.discount, "<f4", ())]
        self.fields.append((STATE, "<f4", (self.state.size if self.state else 0,)))
        self.dtype = np.dtype(self.fields)

        self._blank = np.zeros(1, self.dtype)
        for columns in self.agents.values():
            self._blank[columns.mask], self._blank[columns.discount] = True, 1.0

    def blank(self, count: int) -> np.ndarray:
        """Records in which nothing happens and everything is legal."""
        return np.frombuffer(bytearray(self._blank.tobytes()) * count, self.dtype)

    def over(self, records: np.ndarray) -> np.ndarray:
        """Which records end an episode."""
        return ~np.any([records[columns.acting] for columns in self.agents.values()], axis=0)

    def in_chunks(self, episodes: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        held = bytearray()
        for episode in episodes:
            held += episode.tobytes()
            if len(held) >= CHUNK_BYTES:
                yield np.frombuffer(held, self.dtype)
                held = bytearray()
        if held:
            yield np.frombuffer(held, self.dtype)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A dataset of any format, of which only the description has been read."""

    name: str
    layout: RecordLayout
    chunks: Callable[[], Iterator[np.ndarray]]
    """Reads the records, some whole episodes at a time."""
