"""Limits on sizes, so that a slip of the keyboard is refused before anything is built.

They lie far above what a run needs. Whether a run fits this machine is `assembly.memory`'s concern.
The manual lists them all, in docs/guide/runs.md.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

from mava_ext.errors import UsageError

MAX_FILE_CHARACTERS = 10_000_000
MAX_DEPTH = 32
MAX_FORMULA_CHARACTERS = 1_000
MAX_LAYERS = 100
MAX_TRIALS = 10_000
MAX_WHOLE = 2**31 - 1
"""For every other whole-number setting: compiled programs count in 32 bits."""

_BY_LIMIT = {
    1_000: (
        *("n_step", "updates_per_step", "skills.count", "skills.dimensions", "actors"),
        *("env_workers", "dads.components", "aquadem.candidates"),
        *("network.conv_kernel", "network.conv_pool", "observation.history", "skills.sizes"),
        *("ppo.epochs", "seeds"),
    ),
    10_000: (
        *("sql.particles", "sql.value_samples", "sql.proposals", "crr.advantage_samples"),
        *("dads.prior_samples", "network.conv_filters", "observation.image_size"),
        *("network.memory", "network.sequence_length", "network.burn_in"),
        "budget",
    ),
    100_000: (
        *("num_envs", "network.hidden", "network.conv_outputs", "skills.hidden"),
        *("aquadem.shared_hidden", "aquadem.head_hidden", "replay.rows_per_item"),
        *("network.critic_hidden", "ppo.rollout", "ppo.minibatches", "smerl.target_episodes"),
    ),
    1_000_000: (
        *("batch_size", "aquadem.fit_batch_size", "train_every", "replay.samples_per_insert"),
        *("evaluation.episodes", "episodes"),
    ),
}
LIMITS = {name: limit for limit, names in _BY_LIMIT.items() for name in names}
"""The highest value of each setting, and of the arguments `seeds`, `episodes` and `budget`."""

# These are compared on the host, or only cap something smaller.
_UNLIMITED = (
    *("seed", "init_step", "steps", "warmup_steps", "log_every", "replay.size", "evaluation.every"),
    *("checkpoint.every", "checkpoint.keep", "restarts", "agents", "env_args"),
    "evaluation.env_args",
)


def check_limit(name: str, value: float, prefix: str = "") -> None:
    """Raises `UsageError` if `value` is above the limit for `name`."""
    limit = LIMITS.get(name, MAX_WHOLE)
    if value > limit:
        shown = "far above it"
        with contextlib.suppress(OverflowError):
            shown = f"{float(value):,.12g}"
        raise UsageError(f"{prefix}{name} has a limit of {limit:,}; it is {shown}.")


def check_limits(settings: Mapping[str, Any], prefix: str = "", section: str = "") -> None:
    """Checks validated, nested settings. `prefix` is that of their group, for the message."""
    for key, value in settings.items():
        name = f"{section}{key}"
        if name in _UNLIMITED or name == "groups":
            continue
        if isinstance(value, Mapping):
            check_limits(value, prefix, f"{name}.")
            continue
        values = value if isinstance(value, list | tuple) else [value]
        if name in LIMITS and len(values) > MAX_LAYERS:
            raise UsageError(
                f"{prefix}{name} has a limit of {MAX_LAYERS} layers; it has {len(values):,}."
            )
        for number in values:
            if isinstance(number, int) or (isinstance(number, float) and name in LIMITS):
                check_limit(name, number, prefix)
