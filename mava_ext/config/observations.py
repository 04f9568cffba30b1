"""Settings that a new run takes from what its agents observe, unless someone has chosen them.

They are written into the run's config, so that it reads its observations alike ever after.
"""

from collections.abc import Collection, Sequence

from mava_ext.config.resolution import changed
from mava_ext.config.settings import Config
from mava_ext.specs.ids import AgentId
from mava_ext.specs.observations import LARGEST_FLAT_BOARD, has_image_shape, is_bounded_board
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Leaf, leaves

_BOARDS = "observation.boards"
_LARGEST_CODE = 31
"""A sample that is no brighter than this holds codes: as a picture it would be all but black."""


def fitted_to_observations(config: Config, given: Collection[str], spec: TeamSpec) -> Config:
    """`config` with `observation.boards` to suit each group of `spec`.

    `given` names the settings that the user or a preset has set, which are left alone.
    """
    boards = {group: _boards(spec, ids) for group, ids in spec.groups.items()}
    boards = {g: found for g, found in boards.items() if f"groups.{g}.{_BOARDS}" not in given}
    if _BOARDS in given or not any(boards.values()):
        return config
    if len(values := set(boards.values())) == 1:
        return changed(config, {_BOARDS: values.pop()})
    return changed(config, {"groups": {g: {_BOARDS: x} for g, x in boards.items() if x}})


def _boards(spec: TeamSpec, agents: Sequence[AgentId]) -> tuple[str, ...]:
    def is_board(leaf: Leaf) -> bool:
        only_codes = 0 < _largest_seen(spec, agents, leaf) <= _LARGEST_CODE
        return is_bounded_board(leaf) or (only_codes and leaf.size <= LARGEST_FLAT_BOARD)

    entries = leaves(spec.agents[agents[0]].observations)
    return tuple(x.name or "*" for x in entries if has_image_shape(x.spec) and is_board(x))


def _largest_seen(spec: TeamSpec, agents: Sequence[AgentId], leaf: Leaf) -> float:
    return max(spec.largest.get(agent, {}).get(leaf.name, 0.0) for agent in agents)
