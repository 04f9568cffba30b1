"""From episodes held as plain arrays, as users, Minari and OG-MARL keep them, to records."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mava_ext.datasets.records import STATE, Columns, RecordLayout
from mava_ext.errors import UsageError, suggest
from mava_ext.specs.observations import MASK_KEYS
from mava_ext.specs.sets import padded_rows
from mava_ext.specs.trees import Leaf, Nest, SetArray

_REQUIRED = ("observations", "actions", "rewards")
_BY_AGENT = (*_REQUIRED, "terminations", "truncations", "discounts", "action_masks", "steps")
_ROUNDING = 1e-6
"""How far outside its space an action may lie, as a share of half the range."""
_TERMINAL_REWARD_RATIO = 4
"""A last reward counts as terminal if it changes this many times more than other rewards do."""


class _Trajectory(NamedTuple):
    """One agent's T moves."""

    obs: dict[str, np.ndarray]  # by column, [T + 1, ...]
    actions: dict[str, np.ndarray]  # by column, [T, ...]
    rewards: np.ndarray
    steps: np.ndarray  # the team's step at each move
    discounts: np.ndarray  # the last is 0 for a termination
    lacks_final_observation: bool


def convert(
    name: str, layout: RecordLayout, episodes: Iterable[Any], check_endings: bool = True
) -> Iterator[np.ndarray]:
    """Each episode's records. `save_dataset` describes the episodes.

    With `check_endings`, terminal rewards with no termination or next observation are refused.
    """
    unobserved = LastRewards()
    for index, episode in enumerate(episodes):
        try:
            trajectories = _trajectories(layout, episode)
            records = _records(layout, trajectories, episode.get(STATE))
        except UsageError as error:
            raise UsageError(f"Episode {index} of {name}: {error}") from None
        for trajectory in trajectories.values():
            if trajectory.lacks_final_observation and trajectory.discounts[-1:].any():
                unobserved.add(trajectory.rewards)
        yield records
    if check_endings and unobserved.are_terminal_rewards:
        raise UsageError(
            f"Episodes of {name} are paid at their last step, which has neither a next observation "
            "nor a termination, so its value is unknown. Give them to mava_ext.save_dataset with "
            "terminations=True if the task ends there, or else with T + 1 observations for T "
            "actions."
        )


def _trajectories(layout: RecordLayout, episode: object) -> dict[str, _Trajectory]:
    if not isinstance(episode, Mapping):
        raise UsageError(f"it is a {type(episode).__name__}, not a dict of arrays.")
    for field in episode:
        if field not in (*_BY_AGENT, STATE):
            raise UsageError(f"{field!r} is not a field. {suggest(field, (*_BY_AGENT, STATE))}")
    spec, by_agent = layout.spec, dict[str, dict[str, Any]]()
    for field in (field for field in _BY_AGENT if episode.get(field) is not None):
        values = (
            dict.fromkeys(spec.agents, episode[field])
            if spec.container == "bare"
            else episode[field]
        )
        if not isinstance(values, Mapping):
            raise UsageError(f"{field} must be a dict by agent.")
        for agent, value in values.items():
            by_agent.setdefault(spec.keys[spec.find(agent)], {})[field] = value
    if not by_agent:
        raise UsageError(f"it needs {', '.join(_REQUIRED)}.")
    trajectories = {}
    for key, fields in by_agent.items():
        try:
            trajectories[key] = _trajectory(layout.agents[key], fields, spec.turn_based)
        except UsageError as error:
            raise UsageError(f"for agent {key!r}, {error}") from None
    return trajectories


def _trajectory(columns: Columns, fields: Mapping[str, Any], turn_based: bool) -> _Trajectory:
    for field in (*_REQUIRED, "steps") if turn_based else _REQUIRED:
        if field not in fields:
            raise UsageError(f"{field} is missing.")
    count = len(np.atleast_1d(_numbers(fields["rewards"], "rewards")))
    rewards = _series(fields["rewards"], "rewards", (), np.float32, count)
    actions = {
        name: _leaf(leaf, fields["actions"], "actions", count)
        for name, leaf in columns.action.items()
    }
    obs = {
        name: _leaf(leaf, fields["observations"], "observations", count + 1, count)
        for name, leaf in columns.observation.items()
    }
    lacks_final = any(len(values) == count for values in obs.values())
    if (masks := _masks(columns, fields, obs)) is not None:
        shape = (columns.mask_size,)
        obs[columns.mask] = _series(masks, "action_masks", shape, bool, count + 1, count)
        if len(masks) == count and not lacks_final:
            obs[columns.mask] = np.concatenate([obs[columns.mask], np.ones((1, *shape), bool)])
    _check_actions(columns, actions, obs.get(columns.mask))

    steps = _series(fields.get("steps", np.arange(count)), "steps", (), np.int64, count)
    gaps = np.diff(steps)
    if (gaps < 1).any() or (not turn_based and (gaps > 1).any()):
        raise UsageError(f"steps must rise{'' if turn_based else ' by 1'} from move to move.")
    _ends_with(fields, "truncations", count)
    # A missing final observation is replaced by the one before it.
    obs = {name: _with_rows(values, count + 1) for name, values in obs.items()}
    return _Trajectory(obs, actions, rewards, steps, _discounts(fields, count), lacks_final)


def _discounts(fields: Mapping[str, Any], count: int) -> np.ndarray:
    discounts = _series(fields.get("discounts", np.ones(count)), "discounts", (), np.float32, count)
    if (outside := (discounts < 0) | (discounts > 1)).any():
        step = outside.argmax()
        raise UsageError(f"discounts holds {discounts[step]:g} at step {step}, outside [0, 1].")
    if _ends_with(fields, "terminations", count):
        discounts = discounts.copy()
        discounts[-1:] = 0
    return discounts


def _check_actions(
    columns: Columns, actions: Mapping[str, np.ndarray], masks: np.ndarray | None
) -> None:
    """Refuses an action that no policy could take, since it could only be changed or left out."""
    for name, leaf in columns.action.items():
        label = leaf.label("actions")
        values = actions[name].reshape(len(actions[name]), leaf.size)
        low, high = np.array(leaf.bounds(), np.float64)
        continuous = leaf.spec.dtype.kind == "f"
        slack = _ROUNDING * np.nan_to_num(high / 2 - low / 2, posinf=0) if continuous else 0
        if (outside := (values < low - slack) | (values > high + slack)).any():
            step, i = np.argwhere(outside)[0]
            clip = "If the environment clips actions, clip them too, and save them with "
            advice = f"{clip}mava_ext.save_dataset. Otherwise give" if continuous else "Give"
            raise UsageError(
                f"{label} holds {values[step, i]:g} at step {step}, outside the action space's "
                f"[{low[i]:g}, {high[i]:g}]. {advice} an environment whose space holds them."
            )
        if masks is None or continuous or not leaf.size:
            continue
        sizes = (high - low + 1).astype(np.intp)
        starts = np.cumsum(sizes) - sizes
        flags = masks[: len(values), columns.mask_positions([leaf])]
        legal = np.take_along_axis(flags, starts + (values - low).astype(np.intp), axis=1)
        # Where nothing is legal, as for a fallen unit, the mask does not judge the action.
        if (illegal := ~legal & np.logical_or.reduceat(flags, starts, axis=1)).any():
            step, i = np.argwhere(illegal)[0]
            raise UsageError(
                f"{label} holds {values[step, i]} at step {step}, which its action mask forbids. "
                "Give the mask that held before each action, or no masks."
            )


def _masks(columns: Columns, fields: Mapping[str, Any], obs: Mapping[str, np.ndarray]) -> Any:
    """Given as a field, or found inside the observations. Nested ones follow the action's order."""
    if "action_masks" in fields or not columns.mask_size:
        return fields.get("action_masks")
    inside = {
        name: leaf.path[1:]
        for name, leaf in columns.observation.items()
        if leaf.name.split(".")[0] in MASK_KEYS
    }
    parts = [
        obs[name]
        for leaf in columns.action.values()
        for name, path in inside.items()
        if path[: len(leaf.path)] == leaf.path
    ] or [obs[name] for name in inside]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], 1) if parts else None


def _ends_with(fields: Mapping[str, Any], field: str, count: int) -> bool:
    flags = _numbers(fields.get(field, False), field)
    flags = _series(flags, field, (), bool, count) if flags.ndim else flags[None]
    if flags[:-1].any():
        raise UsageError(
            f"{field} is true at step {flags.argmax()}, before the last. Give each episode a "
            "dict of its own, and end an agent's arrays where its life ends."
        )
    return bool(flags.any())


def _records(
    layout: RecordLayout, trajectories: Mapping[str, _Trajectory], state: Nest
) -> np.ndarray:
    played, movers = np.unique(
        np.concatenate([x.steps for x in trajectories.values()]), return_counts=True
    )
    if layout.spec.turn_based and (movers > 1).any():
        raise UsageError(f"two agents move at step {played[movers.argmax()]} of a turn-based game.")
    records = layout.blank(len(played) + 1)
    for key, trajectory in trajectories.items():
        if not len(trajectory.steps):
            continue
        columns, moves = layout.agents[key], np.searchsorted(played, trajectory.steps)
        moments = np.append(moves, moves[-1] + 1)
        for name, values in trajectory.obs.items():
            records[name][moments] = values
        for name, values in trajectory.actions.items():
            records[name][moves] = values
        records[columns.acting][moves] = True
        records[columns.reward][moments[1:]] = trajectory.rewards
        records[columns.done][moments[-1]] = True
        records[columns.discount][moments[1:]] = trajectory.discounts
    if layout.state:
        if state is None:
            raise UsageError("state is missing, though the first episode has one.")
        lengths = (len(records), len(records) - 1)
        parts = [_leaf(leaf, state, STATE, *lengths) for leaf in layout.state.leaves]
        parts = [_with_rows(part, len(records)) for part in parts]
        records[STATE] = layout.state.encode(parts, records.shape)[0]
    return records


def _with_rows(values: np.ndarray, count: int) -> np.ndarray:
    """With the last row repeated, if it has fewer than `count`."""
    return values if len(values) >= count else np.concatenate([values, values[-1:]])


def _leaf(leaf: Leaf, nest: Nest, field: str, *lengths: int) -> np.ndarray:
    label = leaf.label(field)
    try:
        # A list has one nest for each step, as an environment gives them.
        values = [leaf.pick(x) for x in nest] if isinstance(nest, list) else leaf.pick(nest)
    except (KeyError, IndexError, TypeError) as error:
        raise UsageError(f"{label} is missing.") from error
    if isinstance(leaf.spec, SetArray):
        values = [padded_rows(leaf.spec, x, label) for x in values]
    return _series(values, label, leaf.spec.shape, leaf.spec.dtype, *lengths)


def _series(
    values: ArrayLike, label: str, shape: tuple[int, ...], dtype: DTypeLike, *lengths: int
) -> np.ndarray:
    """One of `lengths` values of `shape`, cast without hiding a mistake."""
    array = _numbers(values, label)
    if not array.size and 0 in lengths:
        array = array.reshape(0, *shape)
    if array.shape not in [(length, *shape) for length in lengths]:
        raise UsageError(f"{label} has shape {array.shape}, not {(lengths[0], *shape)}.")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype, copy=False)
    exact = np.isfinite(cast) if cast.dtype.kind == "f" else cast == array
    if not exact.all():
        place = tuple(np.argwhere(~exact)[0])
        raise UsageError(
            f"{label} holds {array[place]} at step {place[0]}, which is not a finite {cast.dtype}."
        )
    return cast


def _numbers(values: ArrayLike, label: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise UsageError(f"{label} is ragged.") from error
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{label} is not an array of numbers.")
    return array


class LastRewards:
    """Detects terminal rewards, by comparing the last step's change in reward with the others'.

    A last step with no next observation is bootstrapped from its own, as if it could be repeated.
    That suits an ordinary reward, but would count a terminal reward over and over.
    """

    def __init__(self) -> None:
        self._last_change = self._other_change = 0.0
        self._last_steps = self._other_steps = 0

    def add(self, rewards: np.ndarray) -> None:
        """Takes one agent's rewards [T] in one episode."""
        # Episodes of one or two steps also count the change from 0 to their first reward.
        changes = np.abs(np.diff(np.append([0.0] * (len(rewards) < 3), rewards)))
        self._last_change += changes[-1:].sum()
        self._last_steps += len(changes[-1:])
        self._other_change += changes[:-1].sum()
        self._other_steps += len(changes[:-1])

    @property
    def are_terminal_rewards(self) -> bool:
        usual = self._other_change / max(self._other_steps, 1)
        return bool(self._last_change / max(self._last_steps, 1) > _TERMINAL_REWARD_RATIO * usual)
