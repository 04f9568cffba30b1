"""OG-MARL's datasets: Flashbax vaults whose arrays are [streams, time, agents, ...].

A vault names neither agents nor spaces, and holds no observation after an episode's last action.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from dm_env import specs

from mava_ext._extras import require
from mava_ext.datasets.arrays import convert
from mava_ext.datasets.records import STATE, Dataset, RecordLayout
from mava_ext.envs.quiet import stdout_to_stderr
from mava_ext.errors import UsageError
from mava_ext.specs.team import AgentSpec, TeamSpec

_FIELDS = ("observations", "actions", "rewards", "terminals", "truncations")


def open_vault(path: Path, like: TeamSpec | None) -> Dataset:
    """The vault's agents are those of `like`, in its order."""
    experience = _read(path)
    count, state = experience["rewards"].shape[2], experience.get(STATE)
    if like is None:
        spec = TeamSpec({f"agent_{i}": _guess_spec(experience) for i in range(count)})
    elif len(like.agents) != count or like.turn_based:
        raise UsageError(
            f"The vault {path} holds {count} agents that act at once, but the environment has "
            f"{len(like.agents)}{' that take turns' if like.turn_based else ''}."
        )
    else:
        spec = TeamSpec(like.agents)
    if state is not None:
        spec = dataclasses.replace(spec, state=specs.Array(state.shape[2:], np.float32))
    layout = RecordLayout(spec)
    return Dataset(
        str(path),
        layout,
        lambda: layout.in_chunks(convert(str(path), layout, _episodes(experience, spec))),
    )


def _read(path: Path) -> dict[str, np.ndarray]:
    vaults, path = require("flashbax.vault", "vault"), path.resolve()
    try:
        with stdout_to_stderr(), jax.default_device(jax.devices("cpu")[0]):
            vault = vaults.Vault(path.parent.name, rel_dir=path.parent.parent, vault_uid=path.name)
            stored = vault.read().experience
    except (OSError, KeyError, ValueError, AssertionError) as error:
        raise UsageError(f"Flashbax cannot read {path}: {error!r}.") from error
    for field in _FIELDS:
        if getattr(stored.get(field), "ndim", 0) < 3:
            raise UsageError(
                f"The vault {path} is not in OG-MARL's layout: it has no array {field!r} of shape "
                "[streams, time, agents, ...]. Convert it with mava_ext.save_dataset."
            )
    found = {field: stored[field] for field in _FIELDS} | dict(stored.get("infos", {}))
    return {name: np.asarray(found[name]) for name in (*_FIELDS, "legals", STATE) if name in found}


def _guess_spec(experience: Mapping[str, np.ndarray]) -> AgentSpec:
    observations, actions = experience["observations"], experience["actions"]
    seen = specs.Array(observations.shape[3:], observations.dtype)
    if "legals" in experience:
        return AgentSpec(seen, specs.DiscreteArray(experience["legals"].shape[-1], np.int64))
    if actions.dtype.kind != "f":
        return AgentSpec(seen, specs.DiscreteArray(int(actions.max(initial=0)) + 1, np.int64))
    return AgentSpec(seen, specs.BoundedArray(actions.shape[3:], np.float32, -1.0, 1.0))


def _episodes(experience: Mapping[str, np.ndarray], spec: TeamSpec) -> Iterator[dict[str, Any]]:
    names = {"observations": "observations", "actions": "actions", "rewards": "rewards"}
    names |= {"terminations": "terminals", "action_masks": "legals"}
    ended = (experience["terminals"] != 0) | (experience["truncations"] != 0)
    for stream, flags in enumerate(ended):
        cuts = np.unique([0, *(np.flatnonzero(flags.all(axis=-1)) + 1), len(flags)])
        for start, stop in itertools.pairwise(cuts):
            # An agent's rows go on as padding after its own end.
            own = flags[start:stop]
            ends = np.where(own.any(axis=0), start + own.argmax(axis=0) + 1, stop)
            episode: dict[str, Any] = {
                field: {
                    agent: experience[name][stream, start : ends[i], i]
                    for i, agent in enumerate(spec.agents)
                }
                for field, name in names.items()
                if name in experience
            }
            if STATE in experience:
                episode[STATE] = experience[STATE][stream, start : ends.max()]
            yield episode
