"""Defaults that follow from the kind of environment and the run's budget of steps.

The plain defaults suit a short run on a Python environment. A longer run gets more copies and
fewer updates for each step, and more so where a step is compiled and costs far less than an update.
A very short run waits less before it learns.
"""

import contextlib
import math
import operator
from collections.abc import Mapping, Set
from typing import NamedTuple

from mava_ext.config.presets import Default, FromTable
from mava_ext.config.settings import Config
from mava_ext.envs.compiled.episode import JaxEpisode
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError


class _Kind(NamedTuple):
    steps_per_copy: int
    """Each copy of the environment gets at least this much of the run."""
    most_copies: int
    updates: int
    """A long run makes about this many, until their rate has fallen to `lowest_rate`."""
    lowest_rate: float


_PYTHON = _Kind(50_000, 32, 200_000, 1 / 8)
_COMPILED = _Kind(5_000, 128, 50_000, 1 / 64)
_EPISODES_PER_COPY = 5
_WARM_UP_SHARE, _LONGEST_WARM_UP = 1 / 200, 10_000


def derived_settings(
    config: Config, origins: Mapping[str, str], source: EnvSource
) -> tuple[str, dict[str, float]]:
    """A label, and replacements for defaults. What the user has set stays."""
    given = {name for name, origin in origins.items() if not isinstance(origin, Default)}
    tuned = {name for name, origin in origins.items() if isinstance(origin, FromTable)}
    derived = _pace(config, given | tuned, source)
    derived |= _waits(config.model_copy(update=derived), given)
    return Default("derived from steps"), derived


def _waits(config: Config, given: Set[str]) -> dict[str, float]:
    """Shortens whatever would keep a run from learning in the first half of its steps."""
    half, data = config.steps // 2, {group.base_needs.data for group in config.possible_groups()}
    most = {}
    if "replay" in data:
        most = dict.fromkeys(("replay.min_size", "train_every", "num_envs"), half // 2)
        most["warmup_steps"] = half
    if "rollouts" in data:
        # With memory, a rollout is a whole number of sequences.
        piece = config.network.sequence_length if config.network.memory else 1
        rollout = config.ppo.rollout if "ppo.rollout" in given else piece
        copies = config.num_envs if "num_envs" in given else min(config.num_envs, half // rollout)
        most |= {"num_envs": copies, "ppo.rollout": max(half // max(copies, 1) // piece, 1) * piece}
    return {
        name: max(value, 1)
        for name, value in most.items()
        if name not in given and max(value, 1) < operator.attrgetter(name)(config)
    }


def _pace(config: Config, fixed: Set[str], source: EnvSource) -> dict[str, float]:
    """The copies and the rate of updates for the run's length. The settings in `fixed` stay."""
    replays = all(group.base_needs.data == "replay" for group in config.possible_groups())
    if config.preset == "reference" or not replays or config.launcher != "none":
        return {}

    kind, steps_per_copy = _PYTHON, _PYTHON.steps_per_copy
    if episode := _compiled_episode(config, source):
        kind = _COMPILED
        steps_per_copy = max(kind.steps_per_copy, _EPISODES_PER_COPY * episode)

    copies = config.num_envs
    if "num_envs" not in fixed:
        room = int(_power_of_two(config.steps / steps_per_copy))
        copies = max(copies, min(room, kind.most_copies))
    rate = max(_power_of_two(kind.updates / config.steps), kind.lowest_rate)
    warm_up = min(int(config.steps * _WARM_UP_SHARE), _LONGEST_WARM_UP)
    derived = {
        "num_envs": copies,
        "train_every": max(config.train_every, copies),
        "updates_per_step": min(config.updates_per_step, rate),
        "warmup_steps": max(config.warmup_steps, warm_up),
    }
    return {k: x for k, x in derived.items() if k not in fixed and x != getattr(config, k)}


def _compiled_episode(config: Config, source: EnvSource) -> int | None:
    """The most steps in an episode, if the run is compiled and long enough for that to matter."""
    if config.loop == "host" or config.steps < 2 * _COMPILED.steps_per_copy:
        return None
    # A config can be printed for an environment that cannot be built. Training will say why.
    with contextlib.suppress(UsageError):
        if source.is_jax:
            longest = JaxEpisode(source.build()).limit
            return min(longest, config.episode_limit or longest)
    return None


def _power_of_two(value: float) -> float:
    """The largest one that is at most `value`."""
    return 2.0 ** math.floor(math.log2(value))
