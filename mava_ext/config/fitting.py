"""Fits a new run's defaults to its budget, its device and its spec. What a user gave stays.

The plain defaults suit a short run on a Python environment, on a CPU. The fitted values are written
into the run's config, so that it behaves alike wherever it is loaded or resumed.
"""

import contextlib
import math
import operator
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import jax

from mava_ext.config.placement import planned_gpus
from mava_ext.config.presets import Default, FromTable, presets_for
from mava_ext.config.resolution import Resolved, changed
from mava_ext.config.settings import AgentConfig, Config
from mava_ext.envs.compiled.episode import JaxEpisode
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.learners.algorithms.dqn import DQN
from mava_ext.learners.algorithms.ppo import PPO
from mava_ext.specs.ids import AgentId
from mava_ext.specs.observations import LARGEST_FLAT_BOARD, has_image_shape, is_bounded_board
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Leaf, SetArray, leaves

Changes = dict[str, Any]
"""New values, by dotted name."""


class _Scaling(NamedTuple):
    steps_per_copy: int
    """Each copy of the environment gets at least this much of the run."""
    most_copies: int
    updates: int
    """A long run makes about this many, until their rate has fallen to `lowest_rate`."""
    lowest_rate: float


_PYTHON = _Scaling(50_000, 32, 200_000, 1 / 8)
_COMPILED = _Scaling(5_000, 128, 50_000, 1 / 64)
_EPISODES_PER_COPY = 5
_WARM_UP_SHARE, _LONGEST_WARM_UP = 1 / 200, 10_000
ACCELERATOR_WIDTH = 8
_MOST_REPLAY_GROWTH = 4
"""Replay is most of a run's memory, so it grows less than the rest of a widened run."""
_LARGEST_CODE = 31
"""A uint8 sample with no value above this holds codes: as an image it would be nearly black."""


def fit_to_budget(config: Config, origins: Mapping[str, str], source: EnvSource) -> Resolved:
    """Scales the run to its steps and its device. The environment need not be buildable."""
    given = _given(origins)
    if "num_envs" not in given and (copies := _own_copies(source)):
        config, given = changed(config, {"num_envs": copies}), given | {"num_envs"}
        origins = {**origins, "num_envs": Default("the vector environment's own")}
    tuned = {name for name, origin in origins.items() if isinstance(origin, FromTable)}
    changes = _scaled_to_budget(config, given | tuned, source)
    changes |= _short_waits(config.model_copy(update=changes), given)
    origins = {**origins, **dict.fromkeys(changes, Default("derived from steps"))}
    config = changed(config, changes)

    if width := _width(config, given, source):
        changes = {name: x for name, x in _widened(config, width).items() if name not in given}
        origins |= dict.fromkeys(changes, Default(f"{width} times as wide, for the device"))
        config = changed(config, changes)
    return Resolved(config, origins)


def fit_to_spec(config: Config, origins: Mapping[str, str], spec: TeamSpec) -> Config:
    """Sets what depends on the agents of `spec`, which must have the config's groups."""
    changes = _boards(config, origins.keys(), spec) | _turn_rollout(config, _given(origins), spec)
    changes |= _room_for_sets(config, origins.keys(), spec)
    return changed(config, changes) if changes else config


def _given(origins: Mapping[str, str]) -> set[str]:
    return {name for name, origin in origins.items() if not isinstance(origin, Default)}


def _scaled_to_budget(config: Config, fixed: Set[str], source: EnvSource) -> Changes:
    """A longer run gets more copies and fewer updates for each step, the more so if compiled."""
    replays = all(group.base_needs.data == "replay" for group in config.possible_groups())
    if config.preset == "reference" or not replays or config.launcher != "none":
        return {}
    scaling, steps_per_copy = _PYTHON, _PYTHON.steps_per_copy
    if config.steps >= 2 * _COMPILED.steps_per_copy and (
        episode := _compiled_limit(config, source)
    ):
        scaling = _COMPILED
        steps_per_copy = max(scaling.steps_per_copy, _EPISODES_PER_COPY * episode)

    copies = config.num_envs
    if "num_envs" not in fixed:
        room = int(_power_of_two(config.steps / steps_per_copy))
        copies = max(copies, min(room, scaling.most_copies))
    rate = max(_power_of_two(scaling.updates / config.steps), scaling.lowest_rate)
    warm_up = min(int(config.steps * _WARM_UP_SHARE), _LONGEST_WARM_UP)
    wanted = {
        "num_envs": copies,
        "train_every": max(config.train_every, copies),
        "updates_per_step": min(config.updates_per_step, rate),
        "warmup_steps": max(config.warmup_steps, warm_up),
    }
    return {k: x for k, x in wanted.items() if k not in fixed and x != getattr(config, k)}


def _short_waits(config: Config, given: Set[str]) -> Changes:
    """Shortens whatever would keep a run from learning in the first half of its steps."""
    # `most` holds an upper limit for each setting, by dotted name.
    half, groups, most = config.steps // 2, config.possible_groups(), {}
    if any(group.base_needs.data == "replay" for group in groups):
        most = dict.fromkeys(("replay.min_size", "train_every", "num_envs"), half // 2)
        most["warmup_steps"] = half
    if on_policy := [group for group in groups if group.base_needs.on_policy]:
        names = {group.rollout_setting for group in on_policy} - {""}
        rollout = max((_value(config, x) for x in names & given), default=_sequence(config))
        copies = config.num_envs if "num_envs" in given else min(config.num_envs, half // rollout)
        most["num_envs"] = copies
        most |= dict.fromkeys(sorted(names), _rollout_within(half // max(copies, 1), config))
    lowered = {name: max(value, 1) for name, value in most.items() if name not in given}
    return {name: value for name, value in lowered.items() if value < _value(config, name)}


def _turn_rollout(config: Config, given: Set[str], spec: TeamSpec) -> Changes:
    """In a game of turns, every player must fill a rollout within half the run."""
    name = config.rollout_setting
    in_groups = any(config.base_learner.section in group for group in config.groups.values())
    if not (spec.turn_based and name) or name in given or in_groups:
        return {}
    most = _rollout_within(config.steps // (2 * len(spec.agents) * config.num_envs), config)
    return {name: most} if most < _value(config, name) else {}


def _rollout_within(steps: int, config: Config) -> int:
    """The longest rollout within `steps`. With memory, it is a whole number of sequences."""
    return max(steps // _sequence(config), 1) * _sequence(config)


def _sequence(config: Config) -> int:
    return config.network.sequence_length if config.network.memory else 1


def _value(config: Config, name: str) -> int:
    return operator.attrgetter(name)(config)


def _width(config: Config, given: Set[str], source: EnvSource) -> int | None:
    """The factor by which to multiply a compiled round's environments and batch, or None.

    A round is `train_every` steps and the updates that follow them.
    An accelerator makes a wide round in about the time of a narrow one. So a budget that is several
    times the preset's gets the preset's number of rounds, each with more environments and rows.
    """
    user_set = given & {"num_envs", "train_every", "updates_per_step", "batch_size"}
    if user_set or config.preset != "tuned" or config.loop == "host" or config.launcher != "none":
        return None
    if not all(_learns_when_wide(group) for group in config.possible_groups() if group.learns):
        return None
    budgets = [own["steps"] for _, own in presets_for(config) if "steps" in own]
    width = (
        min(device_width(config), int(_power_of_two(config.steps / budgets[-1]))) if budgets else 1
    )
    return width if width > 1 and _compiled_limit(config, source) else None


def _learns_when_wide(group: AgentConfig) -> bool:
    """The `widened` benchmark shows this for DQN and PPO, with no wrapper around them."""
    plain = not (group.has_skills or group.outer_wrapper)
    return plain and (group.base_learner.is_a(DQN) or group.base_learner.is_a(PPO))


def device_width(config: Config) -> int:
    """The factor by which the devices can widen a round, relative to one CPU."""
    if (gpus := planned_gpus()) is None:
        found, accelerated = jax.local_device_count(), jax.default_backend() != "cpu"
    else:
        found, accelerated = max(gpus, 1), gpus > 0
    count = found if config.devices == "all" else min(config.devices, found)
    return count * (ACCELERATOR_WIDTH if accelerated else 1)


def _widened(config: Config, width: int) -> Changes:
    sizes = ("num_envs", "train_every", "batch_size", "warmup_steps")
    return {name: getattr(config, name) * width for name in sizes} | {
        "updates_per_step": config.update_rate / width,
        "replay.size": config.replay.size * min(width, _MOST_REPLAY_GROWTH),
    }


def _own_copies(source: EnvSource) -> int | None:
    with contextlib.suppress(UsageError):  # Training will say why it cannot be built.
        return source.copies
    return None


def _compiled_limit(config: Config, source: EnvSource) -> int | None:
    """The most steps in an episode, if the environment's steps are compiled."""
    with contextlib.suppress(UsageError):  # Training will say why it cannot be built.
        if config.loop != "host" and source.is_jax:
            longest = JaxEpisode(source.build()).limit
            return min(longest, config.episode_limit or longest)
    return None


def _power_of_two(value: float) -> float:
    """The largest one that is at most `value`."""
    return 2.0 ** math.floor(math.log2(value))


def _room_for_sets(config: Config, fixed: Set[str], spec: TeamSpec) -> Changes:
    counts = (
        sizes.get(leaf.name, 0)
        for agent, sizes in spec.largest.items()
        for leaf in leaves(spec.agents[agent].observations)
        if isinstance(leaf.spec, SetArray)
    )
    name, rows = "observation.max_rows", 2 * int(max(counts, default=0))
    return {name: rows} if name not in fixed and rows > config.observation.max_rows else {}


def _boards(config: Config, fixed: Set[str], spec: TeamSpec) -> Changes:
    """Sets `observation.boards`, for the run or for each group.

    A board is an entry that is shaped like an image but holds codes, such as a grid of cell types.
    """
    names = {f"groups.{group}.observation.boards": ids for group, ids in spec.groups.items()}
    found = {name: _board_entries(spec, ids) for name, ids in names.items() if name not in fixed}
    if "observation.boards" in fixed or not any(found.values()):
        return {}
    if len(values := set(found.values())) == 1:
        return {"observation.boards": values.pop()}
    return {name: entries for name, entries in found.items() if entries}


def _board_entries(spec: TeamSpec, agents: Sequence[AgentId]) -> tuple[str, ...]:
    def is_board(leaf: Leaf) -> bool:
        largest = max(spec.largest.get(agent, {}).get(leaf.name, 0.0) for agent in agents)
        only_codes = 0 < largest <= _LARGEST_CODE
        return is_bounded_board(leaf) or (only_codes and leaf.size <= LARGEST_FLAT_BOARD)

    entries = leaves(spec.agents[agents[0]].observations)
    return tuple(x.name or "*" for x in entries if has_image_shape(x.spec) and is_board(x))
