"""The n-step transition adders."""

import collections
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import dm_env
import numpy as np

from mava_ext.adders.base import Adder, Item, ItemBuilder, PriorityFns
from mava_ext.adders.intake import Intake, Moment, Move, Record, conform, stack, zeros, zip_leaves
from mava_ext.adders.nstep import fold
from mava_ext.adders.parallel import ParallelAdder
from mava_ext.adders.reverb.server import DEFAULT_TIMEOUT, tensor_specs
from mava_ext.adders.store import DEFAULT_TABLE
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Transition
from mava_ext.specs.ids import distinct_keys
from mava_ext.specs.signatures import (
    EPISODE_RETURN,
    WEIGHTS,
    SingleTransition,
    Step,
    check_count,
    single_signature,
    transition_signature,
    with_return,
)
from mava_ext.specs.team import AgentSpec
from mava_ext.specs.trees import Nest, flatten, is_empty, map_leaves

_SINGLE = "agent"

PriorityInput = Literal["item", "steps"]


@dataclasses.dataclass(frozen=True)
class _Settings:
    """The checked arguments of an n-step adder."""

    n_step: int
    discount: Nest
    one_per_step: bool
    episode_return: bool
    priority_input: PriorityInput
    stacked_extra: str | None = None

    def __post_init__(self) -> None:
        if self.priority_input not in get_args(PriorityInput):
            raise UsageError(f"priority_input is 'item' or 'steps', not {self.priority_input!r}.")
        check_count("n_step", self.n_step)
        for value in flatten(self.discount):
            gamma = np.asarray(value)
            if gamma.dtype.kind not in "iuf" or not ((gamma >= 0) & (gamma <= 1)).all():
                raise UsageError(f"discount must lie between 0 and 1, not {value!r}.")
        # A float32, as in Acme, so that it never widens an environment's rewards.
        object.__setattr__(self, "discount", map_leaves(np.float32, self.discount))

    def intake(self, signature: Nest, table: str, owner: str | None) -> Intake:
        if self.stacked_extra:
            self._check_stacked(signature, table)
        if signature is None:
            return Intake(None, None, owner)
        extras = signature.extras
        if self.episode_return:
            if not isinstance(extras, Mapping) or EPISODE_RETURN not in extras:
                raise UsageError(
                    f"Table {table!r} has no place for the episode's return. "
                    "Make its signature with episode_return=True."
                )
            extras = {name: spec for name, spec in extras.items() if name != EPISODE_RETURN}
        with_action: Nest = ()
        if isinstance(later := getattr(signature, "next_extras", None), Mapping):
            others = {*later, WEIGHTS} if self.stacked_extra else later
            with_action = {name: spec for name, spec in extras.items() if name not in others}
            extras = later
        return Intake(AgentSpec(*signature[:4]), extras, owner, with_action)

    def _check_stacked(self, signature: Nest, table: str) -> None:
        name, n = self.stacked_extra, self.n_step
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            shapes = signature.extras[name].shape, signature.extras[WEIGHTS].shape
            if shapes == ((n + 1, *signature.next_extras[name].shape), (n,)):
                return
        raise UsageError(
            f"Table {table!r} has no place for {name!r} at each step of a window. Its signature "
            f"needs one step's in next_extras, and in extras {n + 1} of them and {n} {WEIGHTS!r}."
        )


class _WindowBatch:
    """Folds many windows, with one call of the n-step rule for all the leaves that are alike."""

    def __init__(self) -> None:
        self._alike: dict[Any, list[Any]] = {}

    def enqueue(self, moves: Sequence[Move], gamma: Nest) -> tuple[Any, Any]:
        """Returns the window's reward and discount, as empty arrays that `run` later fills."""
        outputs = [zip_leaves(np.empty_like, nest) for nest in (moves[0].rewards, gamma)]
        zip_leaves(self._add_leaf, *outputs, gamma, *(part for move in moves for part in move[1:]))
        return outputs[0], outputs[1]

    def _add_leaf(
        self, reward: np.ndarray, total: np.ndarray, gamma: np.ndarray, *steps: Any
    ) -> None:
        kind = len(steps), reward.shape, reward.dtype, gamma.shape, gamma.dtype
        self._alike.setdefault(kind, []).append((reward, total, gamma, steps[0::2], steps[1::2]))

    def run(self) -> None:
        for windows in self._alike.values():
            reward_outputs, total_outputs, *inputs = zip(*windows, strict=True)
            gamma, rewards, discounts = map(np.array, inputs)
            # Time and window come first, so the other axes are lined up by hand.
            shape = (len(gamma), *(1,) * (rewards.ndim - discounts.ndim), *gamma.shape[1:])
            discounts = discounts.swapaxes(0, 1).reshape(rewards.shape[1], *shape)
            inside = np.ones(discounts.shape, bool)
            result = fold(rewards.swapaxes(0, 1), discounts, inside, gamma.reshape(shape))
            totals = result.discount.reshape(gamma.shape)
            for i, (reward, total) in enumerate(zip(reward_outputs, total_outputs, strict=True)):
                reward[...], total[...] = result.reward[i], totals[i]


class _Windows:
    """Slides a window of up to n steps over an episode."""

    def __init__(
        self, intake: Intake, settings: _Settings, discounts: Mapping[str, Any] | None
    ) -> None:
        self.intake, self._settings, self._discounts = intake, settings, discounts
        self._gammas: dict[str, Any] = {}
        self._window: collections.deque[Record] = collections.deque(maxlen=settings.n_step)
        self._held: list[Item] = []
        self._first: Record | None = None
        self._returns: dict[str, Any] = {}

    def push(self, record: Record) -> list[Item]:
        if not self._window:
            self._first = record
        self._window.append(record)
        if self._settings.episode_return:
            for key, move in record.moves.items():
                rewards = map_leaves(lambda leaf: leaf.astype(np.float64), move.rewards)
                if key in self._returns:
                    rewards = zip_leaves(np.add, self._returns[key], rewards)
                self._returns[key] = rewards
        if len(self._window) == self._settings.n_step or not self._settings.one_per_step:
            self._hold()
        return [] if self._settings.episode_return else self._release()

    def finish(self) -> list[Item]:
        if len(self._window) < self._settings.n_step and self._settings.one_per_step:
            self._hold()
        while len(self._window) > 1:
            self._window.popleft()
            self._hold()
        if self._settings.episode_return:
            returns = self.intake.each(
                lambda key, spec: conform(
                    self._returns.get(key, 0), spec.rewards, "The return", broadcast=True
                )
            )
            for i, item in enumerate(self._held):
                extras = with_return(item.data.extras, returns)
                self._held[i] = item._replace(data=item.data._replace(extras=extras))
        items = self._release()
        self.abandon()
        return items

    def abandon(self) -> None:
        self._window.clear()
        self._held, self._returns = [], {}

    def _release(self) -> list[Item]:
        items, self._held = self._held, []
        return items

    def _hold(self) -> None:
        steps = self._steps() if self._settings.priority_input == "steps" else None
        self._held.append(Item(self._transition(), steps=steps))

    def _steps(self) -> Step:
        """The window as a sequence. Nobody acts in its last step."""
        last, step = self._window[-1], self.intake.step
        steps = [step(r.before, r.moves, start_of_episode=r is self._first) for r in self._window]
        final = last.after
        if is_empty(final.extras):  # A lone agent's extras come with its actions.
            final = final._replace(extras=map_leaves(np.zeros_like, last.before.extras))
        return stack([*steps, step(final, {}, start_of_episode=False)])

    def _transition(self) -> Transition:
        first, last = self._window[0], self._window[-1]
        batch, folded, next_obs = _WindowBatch(), {}, dict(last.after.observations)
        for key, move in first.moves.items():
            # An agent's window ends with its life, even where the team's goes on.
            acted = [record for record in self._window if key in record.moves]
            moves = [record.moves[key] for record in acted]
            folded[key] = Move(move.actions, *batch.enqueue(moves, self._discount_of(key)))
            if acted[-1] is not last:
                final = acted[-1].after.observations
                blank = self.intake.agents[key].observations
                next_obs[key] = final[key] if key in final else zeros(blank)
        batch.run()
        return Transition(
            self.intake.gather("observations", first.before.observations),
            *self.intake.gather_moves(folded),
            self.intake.gather("observations", next_obs),
            self._extras(),
            last.after.extras,
        )

    def _extras(self) -> Nest:
        first = self._window[0]
        added = {**(first.action_extras or {}), **self._stacked()}
        return first.before.extras | added if added else first.before.extras

    def _stacked(self) -> dict[str, Any]:
        """One extra at each step of an agent's window, and the weight of each step's reward."""
        name, n, window = self._settings.stacked_extra, self._settings.n_step, self._window
        if not name:
            return {}
        (key,) = window[0].moves
        # Past its end, a window repeats its last step.
        records = [*window, *[window[-1]] * (n - len(window))]
        values = [window[0].before.extras[name], *(record.after.extras[name] for record in records)]
        discounts = np.array([record.moves[key].discounts for record in records], np.float32)
        inside = np.arange(n) < len(window)
        weights = fold(discounts, discounts, inside, self._discount_of(key)).weights
        return {name: np.stack(values), WEIGHTS: weights.astype(np.float32)}

    def _discount_of(self, key: str) -> Any:
        if key not in self._gammas:
            gamma = self._settings.discount if self._discounts is None else self._discounts.get(key)
            spec = self.intake.agents[key].discounts
            where = f"The adder's discount for {key!r}"
            self._gammas[key] = conform(gamma, spec, where, broadcast=True)
        return self._gammas[key]


class ParallelNStepTransitionAdder(ParallelAdder):
    """Writes a team's n-step `Transition`s, as id-mava's adder of this name does.

    Args:
        client: a `reverb.Client` or an `InProcessStore`.
        n_step: the longest window.
        discount: the learner's discount, or a dict of them by agent.
        net_ids_to_keys, table_network_config: id-mava's routing of agents to tables by network.
        priority_fns: from table name to a function of the item, or to None for priority 1.
        priority_input: with `"steps"`, those functions get the window's steps instead of the
            folded item: a `Step` whose leaves are [m + 1, ...], ending with the last observations.
        max_in_flight_items: how many items may be unconfirmed when `add` returns.
        per_agent: write each agent's own transitions to the table named by its key.
        one_per_step: leave out the short windows at an episode's start, so that each step starts
            exactly one window.
        episode_return: hold items until the episode ends (with `per_agent`, the agent's life),
            and add its undiscounted return to their extras.
        stacked_extra: with `per_agent`, the name of an extra that items hold for each step of
            their window, as [n + 1, ...]. They then also hold each reward's `weights`, [n].
        timeout: seconds to wait for Reverb before raising `TrainingError`.

    Example:
        >>> adder = ParallelNStepTransitionAdder(InProcessStore(), n_step=3, discount=0.99)
        >>> adder.add_first(dm_env.restart(observations))
        >>> adder.add(actions, dm_env.transition(rewards, next_observations))
    """

    _item_type = Transition

    def __init__(
        self,
        client: Any,
        n_step: int,
        discount: Nest,
        net_ids_to_keys: Sequence[str] | None = None,
        table_network_config: Mapping[str, Sequence[str]] | None = None,
        *,
        priority_fns: PriorityFns | None = None,
        priority_input: PriorityInput = "item",
        max_in_flight_items: int = 5,
        per_agent: bool = False,
        one_per_step: bool = False,
        episode_return: bool = False,
        stacked_extra: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        if stacked_extra and not per_agent:
            raise UsageError(
                "stacked_extra follows one agent's window, so it needs per_agent=True."
            )
        self._settings = _Settings(
            n_step, discount, one_per_step, episode_return, priority_input, stacked_extra
        )
        self.n_step, self._span = n_step, n_step + 1
        super().__init__(
            client,
            net_ids_to_keys,
            table_network_config,
            priority_fns=priority_fns,
            max_in_flight_items=max_in_flight_items,
            per_agent=per_agent,
            timeout=timeout,
        )

    @classmethod
    def signature(
        cls,
        environment_spec: Any,
        extras_spec: Nest = None,
        per_agent: bool = False,
        *,
        episode_return: bool = False,
    ) -> Any:
        """`transition_signature` with `tf.TensorSpec` leaves, for `reverb.Table`."""
        plain = transition_signature(
            environment_spec, extras_spec, per_agent, episode_return=episode_return
        )
        return tensor_specs(plain)

    def _new_builder(self, signature: Nest, table: str, owner: str | None) -> ItemBuilder:
        given, by_key = self._settings.discount, None
        if isinstance(given, Mapping):
            by_key = {key: given[agent] for agent, key in distinct_keys(given).items()}
        return _Windows(self._settings.intake(signature, table, owner), self._settings, by_key)


class NStepTransitionAdder(Adder):
    """Writes one agent's n-step `SingleTransition`s, as Acme's adder of this name does.

    The arguments are those of `ParallelNStepTransitionAdder`. `discount` may be an array or a nest
    that broadcasts to the environment's discount.
    """

    _item_type = SingleTransition

    def __init__(
        self,
        client: Any,
        n_step: int,
        discount: Nest,
        *,
        priority_fns: PriorityFns | None = None,
        priority_input: PriorityInput = "item",
        max_in_flight_items: int = 5,
        one_per_step: bool = False,
        episode_return: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._settings = _Settings(n_step, discount, one_per_step, episode_return, priority_input)
        self.n_step, self._span = n_step, n_step + 1
        super().__init__(
            client, priority_fns or {DEFAULT_TABLE: None}, max_in_flight_items, timeout
        )
        self._moment = Moment({}, ())

    @classmethod
    def signature(
        cls, environment_spec: Any, extras_spec: Nest = (), *, episode_return: bool = False
    ) -> Any:
        """`single_signature` with `tf.TensorSpec` leaves, for `reverb.Table`."""
        plain = single_signature(environment_spec, extras_spec, episode_return=episode_return)
        return tensor_specs(plain)

    def add_first(self, timestep: dm_env.TimeStep) -> None:
        """Starts an episode."""
        self._check_first(timestep)
        intake = self._builder(_SINGLE, list(self._priority_fns)).intake
        self._moment = intake.moment({_SINGLE: timestep.observation}, ())
        self._running = True

    def add(self, action: Nest, next_timestep: dm_env.TimeStep, extras: Nest = ()) -> None:
        """Records an action with its `extras`, and the timestep that followed."""
        self._check_next(next_timestep)
        builder = self._builders[_SINGLE]
        move = Move(action, next_timestep.reward, next_timestep.discount)
        record = Record(
            self._moment._replace(extras=builder.intake.extras(() if extras is None else extras)),
            builder.intake.moves({_SINGLE: move}, self._moment),
            builder.intake.moment({_SINGLE: next_timestep.observation}, ()),
        )
        self._moment, self._running = record.after, not next_timestep.last()
        items = builder.push(record) + ([] if self._running else builder.finish())
        for item in items:
            single = item._replace(data=SingleTransition(*item.data[:-1]))
            self._write(single, list(self._priority_fns))
        if not self._running:
            self.flush()

    def _new_builder(self, signature: Nest, table: str, owner: str | None) -> ItemBuilder:
        return _Windows(self._settings.intake(signature, table, owner), self._settings, None)
