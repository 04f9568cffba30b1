"""Brings the settings and arrays of a run in an older format to the current one."""

import copy
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]

# What formats 1 and 2 meant by leaving these out. Format 1 had fewer settings, and format 2 kept
# only those of a borrowed policy that differed from the defaults.
_DEFAULTS_BEFORE_3: dict[str, Any] = {
    "discount": 0.99,
    "n_step": 1,
    "central_images": False,
    "normalize_observations": False,
    "normalize_rewards": False,
    "observation": {"stacks": False, "state_images": False},
    "network": {"hidden": [256, 256], "layer_norm": False},
    "skills": {"hidden": [256, 256]},
    "sql": {"reward_scale": 1.0, "proposals": 0},
    "dqn": {"epsilon": 0.01, "epsilon_decay": 0},
    "crr": {"scale_free": False},
    "aquadem": {"shared_hidden": 256, "head_hidden": 256},
    "smerl": {
        "target_episodes": 0,
        "per_skill": False,
        "balance": False,
        "start_baseline": False,
        "pay_after_end": False,
    },
    "shaping": {"weight": 0.0},
    "replay": {"importance_exponent": 0.0},
}
# Running statistics of rewards and returns, which were never used to standardise an input.
_NOT_INPUTS = {"sizes", "returns", "task_return", "skilled_return", "task_reward", "skill_reward"}


def migrate_settings(settings: Mapping[str, Any], version: int) -> dict[str, Any]:
    """A run's nested settings, with the values that its networks were built under."""
    settings = copy.deepcopy(dict(settings))
    if version < 3:
        _fill_old_defaults(settings)
        if isinstance(checkpoint := settings.get("checkpoint"), dict):
            checkpoint["replay"] = True
    return settings


def migrate(arrays: Arrays, version: int) -> Arrays:
    """A checkpoint's arrays, under today's names and with today's meaning."""
    if version < 2:
        arrays = _from_format_1(arrays)
    if version < 3:
        arrays = _with_mixer_scale(_with_variance_floor(arrays))
        # SMERL's return baseline, and its layers, were called `luck`.
        arrays = {re.sub(r"/luck(?=/|_\d)", "/baseline", name): x for name, x in arrays.items()}
    return arrays


def _fill_old_defaults(settings: dict[str, Any]) -> None:
    _fill(settings, _DEFAULTS_BEFORE_3)
    for borrowed in _borrowed_settings(settings):
        _fill_old_defaults(borrowed)


def _fill(settings: dict[str, Any], defaults: Mapping[str, Any]) -> None:
    for name, default in defaults.items():
        if not isinstance(default, dict):
            settings.setdefault(name, default)
        elif isinstance(section := settings.setdefault(name, {}), dict):
            _fill(section, default)


def _borrowed_settings(settings: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The settings kept of the runs that gave this one its partners or its skills."""
    for name, value in settings.items():
        if name == "stored" and isinstance(value, list):
            kept = (run.get("settings") for run in value if isinstance(run, dict))
            yield from (run for run in kept if isinstance(run, dict))
        elif isinstance(value, dict) and name != "env_args":
            yield from _borrowed_settings(value)


def _from_format_1(arrays: Arrays) -> Arrays:
    """Format 1 held bare Adam states in place of optax chains, and `extras` in rows of replay."""
    renamed = {}
    for name, array in arrays.items():
        if name.endswith("/optimiser/count"):
            renamed[name.removesuffix("optimiser/count") + "steps"] = array
        name = name.replace("/optimiser/", "/optimiser/0/")
        renamed[re.sub(r"^(groups/\d+/(next_)?)extras/", r"\1", name)] = array
    return renamed


def with_nested_memory(rows: Arrays, row: Arrays) -> Arrays:
    """Formats 1 and 2 packed an agent's memory into one vector: its leaves in `row`, in order.

    A history was packed frame by frame.
    """
    changed = dict(rows)
    for name, packed in rows.items():
        leaves = [leaf for leaf in row if name.endswith("memory") and leaf.startswith(f"{name}/")]
        lead = packed.shape[:-1]
        sizes = {leaf: row[leaf].size // math.prod(lead[1:]) for leaf in leaves}
        if not leaves or sum(sizes.values()) != packed.shape[-1]:
            continue
        rest = changed.pop(name)
        for prefix, members in itertools.groupby(leaves, lambda leaf: leaf.split("/frames/")[0]):
            parts = list(members)
            frames = 1 if prefix == parts[0] else row[parts[0]].shape[len(lead) - 1]
            ends = np.cumsum([sizes[part] // frames for part in parts])
            block, rest = np.split(rest, [frames * ends[-1]], axis=-1)
            pieces = np.split(block.reshape(*lead, frames, ends[-1]), ends[:-1], axis=-1)
            for part, piece in zip(parts, pieces, strict=True):
                changed[part] = piece.reshape(len(piece), *row[part].shape).astype(row[part].dtype)
    return changed


def _with_variance_floor(arrays: Arrays) -> Arrays:
    """Formats 1 and 2 added 1e-10 to a variance when they used it. Now it is part of the variance.

    AQuaDem's candidates ignored an input below a threshold, which a variance of 0 now expresses.
    """
    changed = dict(arrays)
    for name, variance in arrays.items():
        match = re.fullmatch(r"(.*/)([^/]+)/variance", name)
        if not match or match[2] in _NOT_INPUTS or f"{match[1]}{match[2]}/rows" not in arrays:
            continue
        changed[name] = variance + np.float32(1e-10)
        candidates = (f"{match[1]}{path}/candidates_0/w" for path in ("encoder/params", "1"))
        if any(path in arrays for path in candidates):
            mean = arrays[f"{match[1]}{match[2]}/mean"]
            changed[name] *= variance > 1e-12 * np.maximum(mean**2, 1.0)
    return changed


def _with_mixer_scale(arrays: Arrays) -> Arrays:
    """Under a mixer, each agent scaled its own rewards. Now the mixer scales the team's."""
    if "mixer/world/rows" not in arrays:
        return arrays
    wrappers = [name.removesuffix("sizes/rows") for name in arrays if name.endswith("/sizes/rows")]
    renamed: Arrays = {}
    for name, array in arrays.items():
        wrapper = next((prefix for prefix in wrappers if name.startswith(prefix)), None)
        if wrapper is None:
            renamed[name] = array
        elif name.startswith(f"{wrapper}sizes/"):
            renamed[f"mixer/{name.removeprefix(wrapper)}"] = np.asarray(array.flat[0])
        else:
            renamed[wrapper + name.removeprefix(f"{wrapper}inner/")] = array
    return renamed
