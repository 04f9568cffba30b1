"""Datasets from a user's own episodes or transitions."""

import dataclasses
import itertools
import logging
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mava_ext.datasets.arrays import convert
from mava_ext.datasets.native import DatasetWriter
from mava_ext.datasets.records import STATE
from mava_ext.envs.sources.source import make_spec
from mava_ext.errors import UsageError
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import TeamSpec, how_masked
from mava_ext.specs.trees import Nest, map_leaves

log = logging.getLogger("mava_ext")

Episode = Mapping[str, Any]
"""A dict of arrays, as `save_dataset` takes it."""

# The fields of a transition, under id-mava's names and under Acme's.
_TRANSITIONS = (
    ("observations", "actions", "rewards", "discounts", "next_observations"),
    ("observation", "action", "reward", "discount", "next_observation"),
)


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
            yield episode  # `convert` checks it before the generator resumes.
            for agent, given in _mask_given(spec, episode).items():
                had_masks.setdefault(agent, set()).add(given)

    try:
        with writer:
            for records in convert(str(path), writer.layout, watched()):
                writer.add(records.tobytes())
            writer.note_masks({**how_masked(had_masks), **spec.masked})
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


def as_episodes(items: Iterable[object], spec: TeamSpec, most_steps: int) -> Iterator[Episode]:
    """The items as episodes. Of an iterator that may never end, `most_steps` steps are read.

    An item is an episode, a transition or a batch of transitions. Each transition becomes an
    episode of one step, with its own discount.
    """
    steps, finite = 0, operator.length_hint(items) > 0
    for item in items:
        for episode in [item] if isinstance(item, Mapping) else _one_step_episodes(item, spec):
            if steps >= most_steps and not finite:
                log.warning(
                    "Only the iterator's first %s steps are read (replay.size), since it may never "
                    "end. To use all of it, give a list or save it with mava_ext.save_dataset.",
                    f"{steps:,}",
                )
                return
            yield episode
            rewards = _by_agent(episode["rewards"], spec).values()
            steps += max([1, *map(np.size, rewards)])


def _one_step_episodes(item: object, spec: TeamSpec) -> Iterator[Episode]:
    names = next((names for names in _TRANSITIONS if all(hasattr(item, x) for x in names)), None)
    if names is None:
        raise UsageError(
            f"The dataset gave a {type(item).__name__}. It should give episodes, as save_dataset "
            f"takes them, or transitions with the fields {', '.join(_TRANSITIONS[0])}."
        )
    fields = [_by_agent(getattr(item, name), spec) for name in names]
    if not fields[1] or any(field.keys() != fields[1].keys() for field in fields):
        raise UsageError("Each field of a transition must hold the same agents.")
    first_reward = next(iter(fields[2].values()))
    if np.ndim(first_reward) == 0:
        yield _episode(fields, spec)
        return
    for row in range(len(first_reward)):
        rows = [{agent: _row(batch, row) for agent, batch in field.items()} for field in fields]
        yield _episode(rows, spec)


def _row(batch: Nest, row: int) -> Nest:
    """A batch is a nest of arrays, or a list with one nest for each row."""
    return batch[row] if isinstance(batch, list) else map_leaves(operator.itemgetter(row), batch)


def _episode(fields: Sequence[Mapping[AgentId, Nest]], spec: TeamSpec) -> Episode:
    observations, actions, rewards, discounts, next_observations = fields
    episode: dict[str, Mapping[AgentId, Nest]] = {
        "observations": {a: [observations[a], next_observations[a]] for a in actions},
        "actions": {a: [actions[a]] for a in actions},
        "rewards": {a: [rewards[a]] for a in actions},
        "discounts": {a: np.ravel(discounts[a]) for a in actions},
    }
    return (
        {name: values[None] for name, values in episode.items()}
        if spec.container == "bare"
        else episode
    )


def _by_agent(values: Nest, spec: TeamSpec) -> Mapping[AgentId, Nest]:
    if spec.container == "bare":
        return {None: values}
    if not isinstance(values, Mapping):
        raise UsageError("For a team, each field of a transition must be a dict by agent.")
    return values
