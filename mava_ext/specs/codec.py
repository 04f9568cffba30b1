"""The one place where a team's own observations and actions meet the learners' arrays."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from mava_ext.errors import UsageError
from mava_ext.specs.actions import ActionCodec, ActionConfig
from mava_ext.specs.arrays import Array, ImageShapes, Layout, Observation
from mava_ext.specs.features import Describer
from mava_ext.specs.frames import Frame, View
from mava_ext.specs.observations import (
    ObservationCodec,
    ObservationConfig,
    check_supported,
    is_bounded_board,
    read_leaf,
)
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Nest, leaves


class GroupCodec:
    """Encodes and decodes for the agents of one group."""

    def __init__(
        self, spec: TeamSpec, name: str, observation: ObservationConfig, action: ActionConfig
    ) -> None:
        self.name, self.agents = name, spec.groups[name]
        self.keys = tuple(spec.keys[agent] for agent in self.agents)
        first, owner = spec.agents[self.agents[0]], f"agent {self.keys[0]!r}"
        unsupported = spec.unsupported.get(self.agents[0], {})
        check_supported(unsupported, first.observations, observation.keys, owner)
        self.observations = ObservationCodec(first.observations, observation, owner)
        self.actions = ActionCodec(first.actions, action, owner)
        self.layout = Layout(
            vector=self.observations.size,
            continuous=self.actions.continuous,
            heads=self.actions.heads,
            images=self.observations.image_shapes,
            sets=self.observations.sets,
        )
        self.describer: Describer | None = None
        """Set if the group's skills are told apart by something outside the observation."""

    def blank_described(self, *lead: int) -> np.ndarray | None:
        return np.zeros((*lead, self.describer.size), np.float32) if self.describer else None

    def blank_values(self, *lead: int) -> list[np.ndarray]:
        """Arrays for `read` to fill: each observation leaf, then the flags of the mask."""
        values = [
            np.zeros((*lead, *leaf.spec.shape), leaf.spec.dtype)
            for leaf in self.observations.leaves
        ]
        return [*values, np.ones((*lead, self.actions.mask_size), bool)]

    def read(self, observation: Nest, info: Any, values: Sequence[np.ndarray], index: Any) -> bool:
        """Checks one agent's observation, and copies it to `index` of `values`.

        Returns whether a mask came beside the observation.
        """
        for leaf, buffer in zip(self.observations.leaves, values, strict=False):
            buffer[index] = read_leaf(leaf, observation, "observation")
        if not self.actions.mask_size:
            return False
        mask = self.find_mask(observation, info)
        values[-1][index] = True if mask is None else self.actions.read_mask(mask)
        return mask is not None and not self.observations.mask_path

    def find_mask(self, observation: Nest, info: Any) -> Any:
        """One agent's mask as the environment gave it, or None."""
        if self.observations.mask_path:
            try:
                return observation[self.observations.mask_path[0]]
            except (KeyError, IndexError) as error:
                raise UsageError("observation.action_mask is missing") from error
        return info.get("action_mask") if hasattr(info, "get") else None

    def encode(self, values: Sequence[Array], xp: ModuleType = np) -> Observation:
        vector, images = self.observations.encode(values[:-1], values[-1].shape[:-1], xp)
        return Observation(vector, images, self.actions.encode_mask(values[-1], xp))


def state_codec(spec: Nest, images: bool) -> ObservationCodec | None:
    """The codec of a global state. Without `images`, a state that holds a picture has none."""
    if spec is None:
        return None
    owner = "the global state"
    if not images:
        codec = ObservationCodec(spec, ObservationConfig(stacks=False), owner)
        return None if codec.image_shapes else codec
    boards = [leaf.name or "*" for leaf in leaves(spec) if is_bounded_board(leaf)]
    return ObservationCodec(spec, ObservationConfig(boards=tuple(boards)), owner)


class TeamCodec:
    """Every group's codec, and the global state's if `with_state` asks and there is one.

    A state that holds a picture is read only with `state_images`.
    """

    def __init__(
        self,
        spec: TeamSpec,
        observations: Mapping[str, ObservationConfig] | None = None,
        actions: Mapping[str, ActionConfig] | None = None,
        with_state: bool = False,
        state_images: bool = False,
    ) -> None:
        self.spec = spec
        self.groups = tuple(
            GroupCodec(
                spec,
                name,
                (observations or {}).get(name, ObservationConfig()),
                (actions or {}).get(name, ActionConfig()),
            )
            for name in spec.groups
        )
        self.places = {
            agent: (g, i)
            for g, group in enumerate(self.groups)
            for i, agent in enumerate(group.agents)
        }
        """Each agent's group, and its index there."""
        self.state = state_codec(spec.state, state_images) if with_state else None

    def check_fits(self, spec: TeamSpec) -> None:
        """Refuses the spec of an environment whose values this codec cannot read."""
        if differences := self.spec.differences(spec):
            raise UsageError(f"The environment does not fit the team: {'; '.join(differences)}.")
        if self.state and spec.state is None:
            raise UsageError(
                "The team's critics read a global state, which this environment lacks."
            )

    @property
    def state_size(self) -> int:
        return self.state.size if self.state else 0

    @property
    def state_image_shapes(self) -> ImageShapes:
        return self.state.image_shapes if self.state else ()

    def by_agent(self, per_group: Sequence[Array], axis: int = -1) -> dict[str, Array]:
        """Splits per-group arrays along their agent axis, by key, in the environment's order."""
        return {
            key: np.take(per_group[self.places[agent][0]], self.places[agent][1], axis)
            for agent, key in self.spec.keys.items()
        }

    def blank_frame(self, *lead: int) -> Frame:
        def view(group: GroupCodec) -> View:
            shape = (*lead, len(group.agents))
            dtypes = (bool, bool, np.float32, np.float32, np.float32, np.int32)
            fields = (np.zeros(shape, dtype) for dtype in dtypes)
            view = View(group.layout.blank_observation(*shape), *fields)
            return view._replace(described=group.blank_described(*shape))

        state = np.zeros((*lead, self.state_size), np.float32)
        images = tuple(np.zeros((*lead, *shape), np.uint8) for shape in self.state_image_shapes)
        views = tuple(map(view, self.groups))
        return Frame(views, state, np.zeros(lead, bool), state_images=images)
