"""Tuned defaults that follow from the device.

An accelerator makes a wide round in about the time of a narrow one. So a budget of steps that is
several times its family's gets the family's number of rounds and updates, and each takes more
environments and a larger batch. The budget itself never changes.
"""

import math
from collections.abc import Mapping

import jax

from mava_ext.config.presets import Default, FromTable, presets_for
from mava_ext.config.settings import Config
from mava_ext.config.target import planned_gpus
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError

_ACCELERATOR_WIDTH = 8
# Replay is most of a run's memory, so it grows less.
_MOST_REPLAY_GROWTH = 4
_PACE = ("num_envs", "train_every", "updates_per_step", "batch_size")


def widened_settings(
    config: Config, origins: Mapping[str, str], source: EnvSource
) -> tuple[str, dict[str, float]]:
    """A label, and replacements for the pace of a family's tuned preset, in the compiled loop."""

    def is_free(name: str) -> bool:
        return name not in origins or isinstance(origins[name], Default)

    of_family = config.preset == "tuned" and isinstance(origins.get("num_envs"), FromTable)
    tuned = of_family and all(map(is_free, _PACE))
    if not tuned or config.loop == "host" or config.launcher != "none":
        return "", {}
    gpus = planned_gpus()
    width = device_width(config) if gpus is None else _width(config, gpus or 1, bool(gpus))
    width = min(width, _spare_budget(config))
    if width == 1 or not _is_jax(source):
        return "", {}

    widened = {
        "num_envs": config.num_envs * width,
        "train_every": config.train_every * width,
        "batch_size": config.batch_size * width,
        "updates_per_step": config.update_rate / width,
        "warmup_steps": config.warmup_steps * width,
        "replay.size": config.replay.size * min(width, _MOST_REPLAY_GROWTH),
    }
    label = Default(f"{width} times as wide, for the device")
    return label, {name: value for name, value in widened.items() if is_free(name)}


def device_width(config: Config) -> int:
    """How many times as wide as on one CPU a round can be."""
    return _width(config, jax.local_device_count(), jax.default_backend() != "cpu")


def _width(config: Config, found: int, accelerated: bool) -> int:
    count = found if config.devices == "all" else min(config.devices, found)
    return count * (_ACCELERATOR_WIDTH if accelerated else 1)


def _spare_budget(config: Config) -> int:
    """How often the presets' own budget fits into the run's, as a power of two; 1 without one."""
    budgets = [own["steps"] for _, own in presets_for(config, config.algo) if "steps" in own]
    return 2 ** max(math.floor(math.log2(config.steps / budgets[-1])), 0) if budgets else 1


def _is_jax(source: EnvSource) -> bool:
    try:
        return source.is_jax
    except UsageError:
        return False  # A config can be printed for an environment that cannot be built.
