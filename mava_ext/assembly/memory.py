"""Fits the default replay to the device, and refuses before training what still would not fit."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence

import jax

from mava_ext._memory import free_bytes
from mava_ext.adders.staging import staging_length
from mava_ext.assembly import footprint
from mava_ext.assembly.schedule import rollout_settings
from mava_ext.assembly.sharding import ring_count
from mava_ext.assembly.system import System
from mava_ext.config.placement import planned_gpus
from mava_ext.config.presets import Default
from mava_ext.config.resolution import changed
from mava_ext.config.settings import Config
from mava_ext.errors import UsageError
from mava_ext.learners.base import PyTree

log = logging.getLogger("mava_ext")

# The share of free memory to plan for. The rest is for batches and environments.
_USABLE = 0.7
_QUEUED_ROLLOUTS = 4
_LONG_EPISODE = 2_000
# Replay is never shrunk automatically below this, which would change learning too much.
_LEAST_FITTED_REPLAY = 10_000


def host_bytes() -> float:
    """The memory that a run may take."""
    return _USABLE * free_bytes()


def _device_bytes() -> float:
    """The memory that a run may take on the learner's device. A CPU reports none of its own."""
    if (gpus := planned_gpus()) is not None:
        # Only the process that gets a GPU can ask how large it is, and it checks again.
        return math.inf if gpus else host_bytes()
    stats = jax.local_devices()[0].memory_stats() or {}
    if not stats.get("bytes_limit"):
        return host_bytes()
    return _USABLE * (stats["bytes_limit"] - stats.get("bytes_in_use", 0))


def _advice(system: System, measure: Callable[[System], float], usual: Sequence[str]) -> str:
    """Advice that names the sizes which make `measure` large, or else the `usual` ones."""
    return f"Lower {' or '.join(footprint.causes(system, measure) or usual)}."


def _batch_settings(system: System) -> list[str]:
    """The settings that give the size of a batch."""
    return (
        [*rollout_settings(system.groups), "num_envs"] if system.needs.on_policy else ["batch_size"]
    )


def check_learner_fits(system: System) -> None:
    networks, free = footprint.network_bytes(system), _device_bytes()
    batch, measure = footprint.batch_bytes(system), footprint.learner_bytes
    if networks + batch <= free and system.learning and footprint.unusual_sizes(system.config):
        batch, measure = max(batch, footprint.traced_bytes(system)), footprint.traced_bytes
    if networks + batch > free:
        rows = _batch_settings(system)
        usual = ["network.hidden", *(rows if batch > networks else [])]
        raise UsageError(
            f"Learning would take {networks / 1e9:,.1f} GB for the networks and "
            f"{batch / 1e9:,.1f} GB for a batch, and the limit here is {free / 1e9:.1f} GB. "
            f"{_advice(system, measure, usual)}"
        )


def check_data_fits(rows: PyTree) -> None:
    """Refuses a dataset that the learner's device could not hold."""
    if (needed := footprint.bytes_in(rows)) > (free := _device_bytes()):
        raise UsageError(
            f"The dataset takes {needed / 1e9:,.1f} GB, and {free / 1e9:.1f} GB can be spared on "
            "the learner's device. Use fewer episodes, or narrow them with observation.keys or "
            "observation.image_size."
        )


def _safely_below(most: float) -> int:
    """A round number that still fits when free memory has moved a little."""
    digits = str(int(0.9 * most))
    return int(digits[0].ljust(len(digits), "0"))


def _devices(rings: int) -> int:
    """How many devices hold a replay of `rings` rings. CPU devices share memory, so count once."""
    return 1 if jax.default_backend() == "cpu" else rings


def _replay_room(system: System, rings: int) -> float:
    return _devices(rings) * max(0, _device_bytes() - footprint.learner_bytes(system))


def _bytes_per_step(system: System) -> float:
    """What one more step of the environment adds to replay."""
    return footprint.row_bytes(system) / system.windows.period


def _waiting_bytes(system: System, episode_limit: int | None) -> int:
    """The steps that the compiled loop holds until their rows can be made."""
    steps = staging_length(system.windows, _longest_episode(system.config, episode_limit))
    return steps * system.config.num_envs * footprint.step_bytes(system)


def _longest_episode(config: Config, episode_limit: int | None) -> int:
    return min(filter(None, (episode_limit, config.episode_limit, config.steps)))


def with_replay_that_fits(
    system: System, origins: Mapping[str, str], episode_limit: int | None, compiled: bool
) -> Config:
    """The run's config, with a smaller `replay.size` if the default is too large for the device.

    A size that the user gave, or the published one of `preset=reference`, is never changed.
    """
    config, origin = system.config, origins.get("replay.size", Default())
    is_default = config.preset == "tuned" and isinstance(origin, Default)
    if not is_default or config.replay.episodes or system.offline or not config.env:
        return config
    if system.needs.on_policy:
        return config
    free = _replay_room(system, ring_count(config) if compiled else 1)
    free -= _waiting_bytes(system, episode_limit) if compiled else 0
    most = max(0, free) / _bytes_per_step(system)
    # The margin is for memory that is taken between now and the last check.
    if min(config.replay.size, config.steps) <= 0.9 * most:
        return config
    size = _safely_below(most)
    if size < max(_LEAST_FITTED_REPLAY, config.replay.min_size):
        return config
    if planned_gpus() is None:
        log.info("Replay keeps the newest %s steps, which is what fits in memory.", f"{size:,}")
    return changed(config, {"replay.size": size})


def replay_capacity(system: System, episode_limit: int | None, rings: int = 1) -> int:
    """The rows that this run's replay holds, in all its rings."""
    config, row, free = system.config, footprint.row_bytes(system), _replay_room(system, rings)
    if system.needs.on_policy:
        return _rollout_capacity(system, episode_limit, free)
    if config.replay.episodes and not episode_limit:
        raise UsageError("replay.episodes needs to know how long one can be: set episode_limit.")
    wanted = config.replay.episodes * (episode_limit or 0) or config.replay.size
    if wanted < config.replay.min_size:
        raise UsageError(
            f"Learning would never start: replay holds {wanted:,} rows, and waits for "
            f"{config.replay.min_size:,}. Raise replay.size or lower replay.min_size."
        )
    capacity = math.ceil(min(wanted, config.steps) / system.windows.period)
    if capacity * row > free:
        setting, rows = ("episodes", episode_limit or 1) if config.replay.episodes else ("size", 1)
        most = _safely_below(free / _bytes_per_step(system) / rows)
        advice = f"Set replay.{setting} to {most} or less."
        if causes := footprint.causes(system, _bytes_per_step):
            advice = f"Lower {' or '.join(causes)}."
        elif most * rows < config.replay.min_size:
            advice = "Make rows smaller, with observation.keys or observation.image_size."
        raise UsageError(
            f"Replay would take {capacity * row / 1e9:,.1f} GB ({capacity:,} rows of "
            f"{row:,} bytes), and {free / 1e9:.1f} GB can be spared. {advice}"
        )
    return capacity


def _rollout_capacity(system: System, episode_limit: int | None, free: float) -> int:
    def capacity(system: System) -> int:
        # Rows that wait for their episode to end arrive together.
        config, windows = system.config, system.windows
        longest = (episode_limit or _LONG_EPISODE) * windows.whole_episodes
        return config.num_envs * (_QUEUED_ROLLOUTS + min(longest, config.steps) // windows.period)

    def measure(system: System) -> int:
        return capacity(system) * footprint.row_bytes(system)

    if (needed := measure(system)) > free:
        raise UsageError(
            f"Rollouts would take {needed / 1e9:,.1f} GB, and {free / 1e9:.1f} GB can be spared. "
            f"{_advice(system, measure, _batch_settings(system))}"
        )
    return capacity(system)


def check_compiled_fits(system: System, episode_limit: int | None, seeds: int = 1) -> None:
    """The compiled loop keeps each seed's replay and unfinished episodes on the device."""
    limit, rings = _longest_episode(system.config, episode_limit), ring_count(system.config)
    stored = replay_capacity(system, limit, rings) * footprint.row_bytes(system) // _devices(rings)
    waiting = _waiting_bytes(system, limit) // _devices(rings)
    learner = footprint.learner_bytes(system)
    # Many seeds' replays are made from one empty one.
    if seeds * (stored + waiting + learner) + (seeds > 1) * stored > _device_bytes():
        each = f" for each of {seeds} seeds" if seeds > 1 else ""
        usual = ["replay.size", "num_envs", "episode_limit"]
        raise UsageError(
            f"Replay takes {stored / 1e9:,.1f} GB, unfinished episodes {waiting / 1e9:,.1f} GB and "
            f"learning {learner / 1e9:,.1f} GB{each}, and {_device_bytes() / 1e9:.1f} GB can be "
            f"spared. {_advice(system, lambda own: _waiting_bytes(own, limit) + stored, usual)}"
        )


def seeds_fit_together(system: System, episode_limit: int | None, seeds: int) -> bool:
    """Whether the device holds so many seeds of a compiled run at once."""
    try:
        check_compiled_fits(system, episode_limit, seeds)
    except UsageError:
        return False
    return True


def check_episodes_fit(system: System, episode_limit: int | None) -> None:
    if not (system.windows.whole_episodes and episode_limit):
        return

    def measure(system: System) -> int:
        steps = min(episode_limit, system.config.steps) * system.config.num_envs
        return steps * footprint.step_bytes(system)

    if (needed := measure(system)) > host_bytes():
        raise UsageError(
            f"This run holds each episode until it ends, which can take {needed / 1e9:,.1f} GB, "
            f"and {host_bytes() / 1e9:.1f} GB can be spared. "
            f"{_advice(system, measure, ['episode_limit', 'num_envs'])}"
        )
