"""Datasets from a user's own arrays."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mava_ext.datasets.arrays import convert
from mava_ext.datasets.native import DatasetWriter
from mava_ext.datasets.records import STATE
from mava_ext.envs.sources.source import make_spec
from mava_ext.errors import UsageError
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import Masked, TeamSpec


def save_dataset(path: str | os.PathLike, episodes: Iterable[Mapping[str, Any]], env: Any) -> Path:
    """Writes episodes as a dataset, for `crr` and `aquadem`.

    An episode of T steps is a dict of `observations` [T + 1, ...], `actions` [T, ...] and
    `rewards` [T]. It may add `terminations` and `truncations` ([T], or one flag for the last step),
    `discounts` [T], `action_masks` [T + 1, options], and `steps` [T]: when an agent that joins late
    or takes turns made each move. Without a termination, the episode counts as cut short by a time
    limit.

    For a team each of those is a dict by agent, and agents may differ in T. The optional `state`
    is the team's, with one row for each of its steps and one more.

    Args:
        path: a new or empty folder.
        episodes: a list or a generator of episodes.
        env: their environment: a `TeamSpec`, or anything that `make_spec` takes.

    Returns:
        The dataset's folder.

    Example:
        >>> episode = {"observations": np.zeros((3, 3)), "actions": [[0], [1]], "rewards": [0, 1]}
        >>> mava_ext.save_dataset("datasets/mine", [episode], "Pendulum-v1")
    """
    if isinstance(episodes, Mapping):
        raise UsageError("episodes must be a list of dicts, one for each episode, not one dict.")
    spec, remaining = env if isinstance(env, TeamSpec) else make_spec(env), iter(episodes)
    first = next(remaining, None)
    if first is None:
        raise UsageError("There are no episodes to save.")
    if not isinstance(first, Mapping) or first.get(STATE) is None:
        spec = dataclasses.replace(spec, state=None)
    elif spec.state is None:
        raise UsageError("The episodes have a state, but the environment has none. Leave it out.")
    writer = DatasetWriter(path, spec, {"source": "arrays"})
    had_masks: dict[AgentId, set[bool]] = {}

    def watched() -> Iterator[Mapping[str, Any]]:
        for episode in itertools.chain([first], remaining):
            yield episode  # `convert` has checked it by the next line.
            for agent, given in _mask_given(spec, episode).items():
                had_masks.setdefault(agent, set()).add(given)

    try:
        with writer:
            for records in convert(str(path), writer.layout, watched()):
                writer.add(records.tobytes())
            found: dict[AgentId, Masked] = {
                agent: "always" if all(had) else "sometimes"
                for agent, had in had_masks.items()
                if any(had)
            }
            writer.note_masks({**found, **spec.masked})
    except UsageError:
        writer.discard()
        raise
    return writer.path


def _mask_given(spec: TeamSpec, episode: Mapping[str, Any]) -> dict[AgentId, bool]:
    """For each agent in the episode, whether it has `action_masks`."""
    masks = episode.get("action_masks")
    if spec.container == "bare":
        return dict.fromkeys(spec.agents, masks is not None)
    given = {spec.find(agent) for agent, mask in (masks or {}).items() if mask is not None}
    return {agent: agent in given for agent in map(spec.find, episode["rewards"])}
