"""Minari's datasets, which hold one agent.

`minari.load_dataset` may build the environment that a dataset names, which runs whatever code the
name points to. So the storage is opened directly, with spaces from the metadata or the caller.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mava_ext._extras import require
from mava_ext.datasets.arrays import convert
from mava_ext.datasets.records import Dataset, RecordLayout
from mava_ext.envs.adapters.single import AGENT
from mava_ext.errors import UsageError
from mava_ext.specs.ids import AgentId
from mava_ext.specs.spaces import space_to_spec, spec_to_space
from mava_ext.specs.team import AgentSpec, Masked, TeamSpec
from mava_ext.specs.trees import Nest

_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")


def open_minari(path: Path, like: TeamSpec | None) -> Dataset:
    """`path` is the folder that holds `metadata.json`."""
    serialization = require("minari.serialization", "minari")
    metadata = json.loads((path / "metadata.json").read_text(encoding="utf-8"))
    names = ("observation_space", "action_space")
    if all(name in metadata for name in names):
        spaces = [serialization.deserialize_space(metadata[name]) for name in names]
        agent_spec = AgentSpec(*(space_to_spec(space, f"A space of {path}") for space in spaces))
        agent_spec = agent_spec._replace(
            actions=_as_recorded(agent_spec.actions, metadata["action_space"])
        )
    elif like is not None:
        agent_spec = next(iter(like.agents.values()))
        spaces = [spec_to_space(agent_spec.observations), spec_to_space(agent_spec.actions)]
    else:
        raise UsageError(
            f"The Minari dataset {path} does not state its spaces, and the environment that it "
            "names is never built unasked. Give that environment with --env."
        )
    # Minari has no name for its agent, so it takes the name of any team of one.
    (agent,) = like.agents if like is not None and len(like.agents) == 1 else (AGENT,)

    def episodes() -> Iterator[dict[str, Any]]:
        storages = require("minari.dataset._storages", "minari")
        # Minari before 0.5.4 has no such option, and does not write it.
        options = {name: metadata[name] for name in ("jpeg_encoding",) if name in metadata}
        try:
            storage = storages.get_minari_storage(metadata.get("data_format", "hdf5"))
            for episode in storage(path, *spaces, **options).get_episodes(
                range(metadata["total_episodes"])
            ):
                masks = (episode.get("infos") or {}).get("action_mask")
                yield {field: episode[field] for field in _FIELDS} | {"action_masks": masks}
        except (ImportError, OSError, KeyError, ValueError, AssertionError) as error:
            raise UsageError(f"Minari cannot read {path}: {error!r}.") from error

    has_masks = next(episodes(), {}).get("action_masks") is not None
    masked: dict[AgentId, Masked] = {agent: "always"} if has_masks else {}
    layout = RecordLayout(TeamSpec({agent: agent_spec}, container="bare", masked=masked))
    return Dataset(
        str(path), layout, lambda: layout.in_chunks(convert(str(path), layout, episodes()))
    )


def _as_recorded(spec: Nest, stated: Any) -> Nest:
    """Restores the recorded order of a Dict's keys, which flat masks follow and Minari sorts."""
    parts = (json.loads(stated) if isinstance(stated, str) else stated).get("subspaces")
    if isinstance(spec, dict):
        return {key: _as_recorded(spec[key], part) for key, part in parts.items()}
    return tuple(map(_as_recorded, spec, parts)) if isinstance(spec, tuple) else spec
