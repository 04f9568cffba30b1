"""The environment boundary: outputs are checked, cast and copied here, once."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mava_ext.envs.base import TeamEnv, TimeStep
from mava_ext.envs.infos import SHAPING_KEY, measures_in, shaping_in
from mava_ext.errors import TrainingError, UsageError
from mava_ext.specs.actions import action_at
from mava_ext.specs.arrays import Action, Array, Observation
from mava_ext.specs.codec import GroupCodec, TeamCodec
from mava_ext.specs.frames import Frame, View
from mava_ext.specs.ids import AgentId
from mava_ext.specs.observations import read_leaf
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Nest, flatten

_LARGEST = float(np.finfo(np.float32).max)
Rewards = Mapping[AgentId, Any]


class _Group:
    """The working arrays of one group, [E, N, ...]."""

    def __init__(self, codec: GroupCodec, count: int) -> None:
        shape = (count, len(codec.agents))
        self.codec, self.values = codec, codec.blank_values(*shape)
        self.acting, self.done, self.ended = (np.zeros(shape, bool) for _ in range(3))
        self.reward, self.discount = np.zeros(shape, np.float32), np.ones(shape, np.float32)
        self.score, self.moves = np.zeros(shape), np.zeros(shape, np.int32)
        self.shaping, self.described = np.zeros(shape, np.float32), codec.blank_described(*shape)
        # For each agent: whether it has ever had to act without a mask [0], and with one [1].
        self.acted_masked = np.zeros((2, len(codec.agents)), bool)

    def clear_events(self, rows: int | slice) -> None:
        self.done[rows], self.reward[rows], self.discount[rows] = False, 0, 1
        self.shaping[rows] = 0

    def clear_episode(self, e: int) -> None:
        self.clear_events(e)
        for array in (self.ended, self.score, self.moves, *self.values[:-1]):
            array[e] = 0
        self.values[-1][e] = True


class FrameBuilder:
    """Gathers the timesteps of `count` environments, and gives them as one fresh `Frame`."""

    def __init__(self, codec: TeamCodec, spec: TeamSpec, count: int) -> None:
        """`spec` is the environment's own, whose ids a codec loaded from a file may not share."""
        codec.check_fits(spec)
        by_key = {key: codec.places[agent] for agent, key in codec.spec.keys.items()}
        self._places = {agent: by_key[key] for agent, key in spec.keys.items()}
        self._groups = [_Group(group, count) for group in codec.groups]
        self._state_codec = codec.state
        self._state = [
            (leaf, np.zeros((count, *leaf.spec.shape), leaf.spec.dtype))
            for leaf in (codec.state.leaves if codec.state else ())
        ]
        self._over = np.zeros(count, bool)
        self._shaped = False
        # For each environment and agent: the latest value under each key of its infos.
        self._infos: list[dict[AgentId, dict[Any, Any]]] = [{} for _ in range(count)]
        # For each environment and measure: the values of the agents that have finished.
        self._measures: list[dict[str, list[float]]] = [{} for _ in range(count)]
        self.steps = [0] * count
        """How many steps each environment has taken in its episode."""

    def begin_episode(self, e: int) -> None:
        self.steps[e], self._infos[e], self._measures[e] = 0, {}, {}
        for group in self._groups:
            group.clear_episode(e)

    @contextlib.contextmanager
    def undoing_on_error(self) -> Iterator[None]:
        """A context for one step. If that is refused, it can be given again."""
        kept = [
            self.steps,
            *(x for g in self._groups for x in (g.acting, g.ended, g.score, g.moves)),
        ]
        copies = [each.copy() for each in kept]
        try:
            yield
        except Exception:
            for each, copy in zip(kept, copies, strict=True):
                each[:] = copy
            raise

    def begin_step(self, actions: tuple[Action, ...], active: np.ndarray) -> list[Any]:
        """Counts the moves of the `active` environments, and decodes each group's actions."""
        decoded = []
        for group, given in zip(self._groups, actions, strict=True):
            action = Action(np.asarray(given.continuous), np.asarray(given.discrete))
            moving = group.acting & active[:, None]
            if action.continuous.size:
                for e, i in _rows(moving & np.isnan(action.continuous).any(-1)):
                    raise TrainingError(f"{self._at(group, e, i)}: the policy's action is NaN.")
            group.moves += moving
            group.clear_events(slice(None))
            decoded.append(group.codec.actions.decode(action))
        return decoded

    def actions_for(self, e: int, timestep: TimeStep, decoded: list[Any]) -> dict[AgentId, Any]:
        actions = {}
        for agent in timestep.acting:
            g, i = self._places[agent]
            actions[agent] = action_at(decoded[g], (e, i))
        return actions

    def write(
        self, e: int, timestep: TimeStep, env: TeamEnv, scored: Mapping[AgentId, Any] | None = None
    ) -> None:
        """Copies `timestep` at once, since the environment may reuse its arrays.

        `scored` holds the rewards that returns add up, where those are not the timestep's.
        """
        for group in self._groups:
            group.acting[e] = False
        for agent in timestep.finished:
            self._write_agent(e, agent, timestep, scored, finished=True)
        for agent in timestep.acting:
            self._write_agent(e, agent, timestep, scored, finished=False)
        self._over[e] = not timestep.acting
        if self._state_codec:
            self._write_state(e, timestep, env)

    def finish(self, e: int, agent: AgentId) -> None:
        """Ends an agent's life at the latest timestep."""
        g, i = self._places[agent]
        group = self._groups[g]
        group.acting[e, i], group.done[e, i], group.ended[e, i] = False, True, True
        self._keep_measures(e, agent)

    def agents_that_acted(self, masked: bool) -> list[str]:
        """The keys of those that have had to act with a mask beside the observation, or without."""
        return [
            group.codec.keys[i]
            for group in self._groups
            for i in np.flatnonzero(group.acted_masked[int(masked)])
        ]

    def frame(self) -> Frame:
        state: Array = np.zeros((len(self._over), 0), np.float32)
        images: tuple[Array, ...] = ()
        if self._state_codec:
            values = [buffer for _, buffer in self._state]
            state, images = self._state_codec.encode(values, self._over.shape)
            for (e,) in _rows(~np.isfinite(state).all(-1)):
                raise TrainingError(
                    f"At step {self.steps[e]}, the global state is NaN or infinite."
                )
        measures: dict[str, Any] = defaultdict(lambda: np.full(len(self._over), np.nan, np.float32))
        for e in np.flatnonzero(self._over).tolist():
            for name, reported in self._measures[e].items():
                measures[name][e] = sum(reported) / len(reported)
        return Frame(
            tuple(map(self._view, self._groups)),
            state,
            self._over.copy(),
            dict(measures) or None,
            tuple(group.shaping.copy() for group in self._groups) if self._shaped else None,
            images,
        )

    def _write_state(self, e: int, timestep: TimeStep, env: TeamEnv) -> None:
        needed = timestep.acting or any(timestep.discounts.get(a, 1) for a in timestep.finished)
        try:
            state = env.state()
        except Exception:
            if needed:
                raise
            return  # Multiwalker has no state once it has fallen, and no target needs one.
        if not needed and _has_diverged(state):
            return
        for leaf, buffer in self._state:
            try:
                buffer[e] = read_leaf(leaf, state, "state")
            except (UsageError, TrainingError) as error:
                raise type(error)(f"At step {self.steps[e]}, the global {error}.") from None

    def _write_agent(
        self,
        e: int,
        agent: AgentId,
        timestep: TimeStep,
        scored: Mapping[AgentId, Any] | None,
        finished: bool,
    ) -> None:
        if agent not in self._places:
            raise UsageError(
                f"Agent {agent!r} appears at step {self.steps[e]}, but the environment did not "
                "announce it. List every agent that can appear in possible_agents."
            )
        g, i = self._places[agent]
        group, index = self._groups[g], (e, i)
        try:
            if group.ended[index]:
                raise UsageError(
                    "it is listed again after it finished in this episode. Give each new life "
                    "an id of its own in possible_agents. If it was only waiting for its turn, "
                    "set env_kind=turn_based"
                )
            observation = timestep.observations.get(agent)
            if observation is not None:
                masked = group.codec.read(
                    observation, timestep.infos.get(agent), group.values, index
                )
                if not finished:
                    group.acted_masked[int(masked), i] = True
                if (describer := group.codec.describer) and group.described is not None:
                    buffer, first = group.described[index], not group.moves[index]
                    describer.write(buffer, observation, timestep.infos.get(agent), first, finished)
            elif not finished:  # One that has finished keeps the last that it saw.
                raise UsageError(
                    "observation is missing, though the agent must act. If only those whose turn "
                    "it is are observed, set env_kind=turn_based"
                )
            reward = _number(timestep.rewards.get(agent, 0.0), "reward")
            earned = reward if scored is None else _number(scored.get(agent, 0.0), "reward")
            if agent in timestep.discounts:
                group.discount[index] = discount = _number(timestep.discounts[agent], "discount")
                if not 0 <= discount <= 1:
                    raise UsageError(f"discount is {discount}, which is outside [0, 1]")
        except (UsageError, TrainingError) as error:
            raise type(error)(f"{self._at(group, e, i)}: {error}.") from None
        group.reward[index] = reward
        group.score[index] += earned
        if isinstance(info := timestep.infos.get(agent), Mapping) and info:
            self._infos[e].setdefault(agent, {}).update(info)
            if SHAPING_KEY in info and (bonus := shaping_in(info, agent)) is not None:
                group.shaping[index], self._shaped = np.asarray(bonus).item(), True
        if finished:
            self.finish(e, agent)
        else:
            group.acting[index] = True

    def _keep_measures(self, e: int, agent: AgentId) -> None:
        for name, given in measures_in(self._infos[e].get(agent, {})).items():
            if abs(value := np.asarray(given).item()) <= _LARGEST:
                self._measures[e].setdefault(name, []).append(value)

    def _view(self, group: _Group) -> View:
        observation = group.codec.encode(group.values)
        self._check_finite(group, observation)
        self._fix_empty_masks(group, np.asarray(observation.mask))
        return View(
            observation,
            acting=group.acting.copy(),
            done=group.done.copy(),
            reward=group.reward.copy(),
            discount=group.discount.copy(),
            score=group.score.astype(np.float32),
            moves=group.moves.copy(),
            described=None if group.described is None else group.described.copy(),
        )

    def _check_finite(self, group: _Group, observation: Observation) -> None:
        if np.isfinite(observation.vector).all():
            return
        e, i = next(_rows(~np.isfinite(observation.vector).all(-1)))
        found = zip(group.codec.observations.leaves, group.values, strict=False)
        leaf = next(leaf for leaf, values in found if not (abs(values[e, i]) <= _LARGEST).all())
        field = leaf.label("observation")
        raise TrainingError(f"{self._at(group, e, i)}: {field} is NaN or infinite.")

    def _fix_empty_masks(self, group: _Group, mask: np.ndarray) -> None:
        """An agent that need not act may have no legal action, but a softmax needs one."""
        if group.values[-1].all():
            return
        empty = np.asarray(~mask.any(-1))
        for e, i in _rows(group.acting & empty.any(-1)):
            raise UsageError(
                f"{self._at(group, e, i)}: action_mask allows no action, but the agent must act. "
                "Finish the agent, or give it an action that does nothing."
            )
        mask |= empty[..., None] & group.codec.layout.options

    def _at(self, group: _Group, e: int, i: int) -> str:
        return f"Agent {group.codec.keys[i]!r} at step {self.steps[e]} of its episode"


def _rows(flags: Array | np.bool_) -> Iterator[tuple[int, ...]]:
    return zip(*np.nonzero(flags), strict=True)


def _number(value: Any, field: str) -> float:
    if not isinstance(value, float | int):
        array = np.asarray(value, object if isinstance(value, list | tuple) else None)
        value = array.item() if array.size == 1 else array
        if not isinstance(value, float | int):
            found = repr(value) if array.size == 1 else f"of shape {array.shape}"
            raise UsageError(f"{field} is {found[:80]}, but it must be one number")
    if not abs(value) <= _LARGEST:
        raise TrainingError(f"{field} is {'NaN' if math.isnan(value) else 'infinite'}")
    return float(value)


def _has_diverged(values: Nest) -> bool:
    """Whether any float in `values` is NaN or infinite."""
    floats = (
        x
        for x in flatten(values)
        if isinstance(x, float | np.floating) or (isinstance(x, np.ndarray) and x.dtype.kind == "f")
    )
    return not all(np.isfinite(array).all() for array in floats)


def without_divergence(timestep: TimeStep, raw: Rewards | None) -> tuple[TimeStep, Rewards | None]:
    """The timestep and its raw rewards, less the NaNs of agents that terminated with them.

    A simulator that diverges in this way only ends an episode, since no target reads the
    observation that follows a termination.
    """
    diverged = {
        agent
        for agent in timestep.finished
        if np.array_equal(timestep.discounts.get(agent, 1), 0)
        and _has_diverged(timestep.observations.get(agent))
    }
    if not diverged:
        return timestep, raw

    def finite(rewards: Rewards) -> Rewards:
        return {a: 0.0 if a in diverged and _has_diverged(x) else x for a, x in rewards.items()}

    kept = {agent: value for agent, value in timestep.observations.items() if agent not in diverged}
    timestep = timestep._replace(observations=kept, rewards=finite(timestep.rewards))
    return timestep, raw and finite(raw)
