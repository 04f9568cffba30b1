"""What adders write, as nests of `dm_env` specs."""

import math
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np
from dm_env import specs

from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Transition
from mava_ext.specs.team import AgentSpec, TeamSpec
from mava_ext.specs.trees import Nest, describe, is_empty, is_nest, leaves, map_leaves, rebuild

ANY_LENGTH = -1
"""The time axis of a sequence signature that fixes no length."""

EPISODE_RETURN = "episode_return"
"""The extra that holds the finished episode's return."""

WEIGHTS = "weights"
"""The extra that holds the weight of each step's reward in a window."""


class Step(NamedTuple):
    """A sequence, with id-mava's fields. Every leaf has time as its first axis."""

    observations: Nest
    actions: Nest
    rewards: Nest
    discounts: Nest
    start_of_episode: Nest
    extras: Nest


class SingleTransition(NamedTuple):
    """A lone agent's n-step transition, with Acme's fields."""

    observation: Nest
    action: Nest
    reward: Nest
    discount: Nest
    next_observation: Nest
    extras: Nest = ()


def transition_signature(
    spec: Any, extras_spec: Nest = None, per_agent: bool = False, *, episode_return: bool = False
) -> Nest:
    """The specs of the items that `ParallelNStepTransitionAdder` writes.

    Args:
        spec: a `TeamSpec`, or id-mava's `MAEnvironmentSpec`.
        extras_spec: specs of your extras, which are merged with the environment's.
        per_agent: whether each agent has a table of its own.
        episode_return: whether the extras also hold the episode's return.

    Returns:
        A `Transition` of `dm_env` specs, or with `per_agent` a dict of them by agent key.

    Example:
        >>> store = InProcessStore(transition_signature(mava_ext.make_spec("mpe/simple_spread")))
    """

    def build(agent_spec: AgentSpec, extras: Nest) -> Transition:
        first = with_return(extras, agent_spec.rewards) if episode_return else extras
        return Transition(*agent_spec, agent_spec.observations, first, extras)

    return _signature(spec, extras_spec, per_agent, folded_specs, build)


def sequence_signature(
    spec: Any, sequence_length: int | None = None, extras_spec: Nest = None, per_agent: bool = False
) -> Nest:
    """The specs of the items that `ParallelSequenceAdder` writes.

    Args:
        spec, extras_spec, per_agent: as for `transition_signature`.
        sequence_length: the steps in an item. None allows any number.

    Returns:
        A `Step` of `dm_env` specs, time first, or with `per_agent` a dict of them by agent key.

    Example:
        >>> store = InProcessStore(sequence_signature(mava_ext.make_spec("mpe/simple_spread"), 8))
    """
    if sequence_length is not None:
        check_count("sequence_length", sequence_length)
    length = sequence_length or ANY_LENGTH

    def build(agent_spec: AgentSpec, extras: Nest) -> Step:
        step = Step(*agent_spec, specs.Array((), bool), extras)
        return map_leaves(lambda leaf: specs.Array((length, *leaf.shape), leaf.dtype), step)

    return _signature(spec, extras_spec, per_agent, broadcast_nests, build)


def single_signature(
    spec: Any, extras_spec: Nest = None, *, episode_return: bool = False
) -> SingleTransition:
    """The specs of the items that `NStepTransitionAdder` writes.

    Args:
        spec: Acme's `EnvironmentSpec`, an `AgentSpec`, or the spec of a team of one.
        extras_spec, episode_return: as for `transition_signature`.

    Returns:
        A `SingleTransition` of `dm_env` specs.

    Example:
        >>> store = InProcessStore(single_signature(mava_ext.make_spec("Pendulum-v1")))
    """
    team = _as_team(TeamSpec({"agent": AgentSpec(*spec)}) if isinstance(spec, tuple) else spec)
    if len(team.agents) != 1:
        raise UsageError(
            f"NStepTransitionAdder serves one agent, and this spec has {len(team.agents)}. "
            "Use ParallelNStepTransitionAdder."
        )
    (agent_spec,) = team.agents.values()
    rewards, discounts = folded_specs(agent_spec.rewards, agent_spec.discounts)
    extras = _merge_extras(team.extras, extras_spec)
    if episode_return:
        extras = with_return(extras, rewards)
    extras = () if is_empty(extras) else extras
    return SingleTransition(
        agent_spec.observations,
        agent_spec.actions,
        rewards,
        discounts,
        agent_spec.observations,
        extras,
    )


def item_bytes(signature: Nest) -> int:
    """The size of one item before compression; of one step, where a sequence has no length."""
    return sum(
        abs(math.prod(leaf.spec.shape)) * leaf.spec.dtype.itemsize for leaf in leaves(signature)
    )


def _signature(
    spec: Any,
    extras_spec: Nest,
    per_agent: bool,
    reward_specs: Callable[[Any, Any], tuple[Nest, Nest]],
    build: Callable[[AgentSpec, Any], Any],
) -> Nest:
    team = _as_team(spec)
    agents = {
        team.keys[agent]: AgentSpec(
            agent_spec.observations, agent_spec.actions, *reward_specs(*agent_spec[2:])
        )
        for agent, agent_spec in team.agents.items()
    }
    extras = keyed_extras(_merge_extras(team.extras, extras_spec), team.keys)
    if per_agent:
        return {
            key: build(agent_spec, agent_extras(extras, key, agents))
            for key, agent_spec in agents.items()
        }
    by_field = zip(*agents.values(), strict=True)
    return build(AgentSpec(*(dict(zip(agents, field, strict=True)) for field in by_field)), extras)


def _as_team(spec: Any) -> TeamSpec:
    if not hasattr(spec, "get_agent_specs"):
        raise UsageError(
            f"A signature needs a TeamSpec or an MAEnvironmentSpec, not a {type(spec).__name__}. "
            "mava_ext.make_spec(env) gives one."
        )
    return TeamSpec.from_mava(spec)


def check_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise UsageError(f"{name} must be a whole number, at least 1, not {value!r}.")
    return int(value)


def plain_spec(leaf: Any) -> specs.Array:
    """A `dm_env` spec for anything with a shape and a dtype, `tf.TensorSpec` included."""
    if isinstance(leaf, specs.Array):
        return leaf
    if not hasattr(leaf, "dtype"):
        raise UsageError(f"{leaf!r} is not a spec. Use dm_env.specs.Array(shape, dtype).")
    shape = [ANY_LENGTH if size is None else size for size in leaf.shape]
    return specs.Array(shape, getattr(leaf.dtype, "as_numpy_dtype", leaf.dtype))


def broadcast_nests(first: Nest, second: Nest) -> tuple[Nest, Nest]:
    """Both with one structure: where one has a leaf and the other a nest, the leaf is repeated."""
    if not is_nest(second):
        return first, map_leaves(lambda _: second, first)
    if not is_nest(first):
        return map_leaves(lambda _: first, second), second
    keys, other_keys = (n if isinstance(n, Mapping) else range(len(n)) for n in (first, second))
    if set(keys) != set(other_keys):
        raise UsageError(
            "Rewards and discounts must have the same structure where both are nested, but one "
            f"has the entries {list(keys)} and the other {list(other_keys)}."
        )
    pairs = [broadcast_nests(first[key], second[key]) for key in keys]
    return rebuild(first, [one for one, _ in pairs]), rebuild(first, [two for _, two in pairs])


def folded_specs(rewards: Nest, discounts: Nest) -> tuple[Nest, Nest]:
    """The specs of the n-step reward and the total discount. Both are always floats."""
    rewards, discounts = broadcast_nests(rewards, discounts)
    discounts = map_leaves(
        lambda leaf: leaf if leaf.dtype.kind == "f" else specs.Array(leaf.shape, np.float32),
        discounts,
    )
    discount_leaves = leaves(discounts)

    def promote(reward: specs.Array) -> specs.Array:
        discount = next(discount_leaves).spec
        try:
            shape = np.broadcast_shapes(reward.shape, discount.shape)
        except ValueError:
            raise UsageError(
                f"A reward of {describe(reward)} and a discount of {describe(discount)} do not "
                "broadcast. Give them one shape, or make one a scalar."
            ) from None
        return specs.Array(shape, np.result_type(reward.dtype, discount.dtype))

    return map_leaves(promote, rewards), discounts


def _merge_extras(environment: Mapping[str, Any], caller: Any) -> Nest:
    if is_empty(caller):
        return map_leaves(plain_spec, environment)
    if not environment:
        return map_leaves(plain_spec, caller)
    if not isinstance(caller, Mapping):
        raise UsageError("extras_spec must be a dict, to merge with the environment's extras.")
    from_caller, from_env = map_leaves(plain_spec, caller), map_leaves(plain_spec, environment)
    for name in from_caller:
        if name in from_env and not _same_specs(from_caller[name], from_env[name]):
            raise UsageError(
                f"The extra {name!r} is {describe(from_caller[name])} in extras_spec, but "
                f"{describe(from_env[name])} in the environment's spec. Rename yours."
            )
    return from_caller | from_env


def _same_specs(first: Nest, second: Nest) -> bool:
    """Names do not count, and nor do bounds that only one side has: `tf.TensorSpec` has none."""
    ours, theirs = ({leaf.path: leaf.spec for leaf in leaves(nest)} for nest in (first, second))

    def same(a: specs.Array, b: specs.Array) -> bool:
        if isinstance(a, specs.BoundedArray) and isinstance(b, specs.BoundedArray):
            return a == b
        return (a.shape, a.dtype) == (b.shape, b.dtype)

    return ours.keys() == theirs.keys() and all(same(ours[path], theirs[path]) for path in ours)


def with_return(extras: Nest, episode_return: Any) -> dict[str, Any]:
    if is_empty(extras):
        return {EPISODE_RETURN: episode_return}
    if not isinstance(extras, Mapping) or EPISODE_RETURN in extras:
        raise UsageError(
            f"episode_return=True adds the extra {EPISODE_RETURN!r}, so your own extras must be "
            "a dict without that name."
        )
    return {**extras, EPISODE_RETURN: episode_return}


def keyed_extras(extras: Nest, keys: Mapping[Any, str]) -> Nest:
    """The extras with agent ids turned into keys, in each entry that is a dict by agent."""
    if not isinstance(extras, Mapping):
        return extras
    return {
        keys.get(name, name): {keys[agent]: value for agent, value in entry.items()}
        if _is_by_agent(entry, keys)
        else entry
        for name, entry in extras.items()
    }


def agent_extras(extras: Nest, key: str, team: Container[str]) -> Nest:
    """One agent's share of keyed extras: its part of each dict by agent, and all the rest."""
    if not isinstance(extras, Mapping):
        return extras
    share = {}
    for name, entry in extras.items():
        if not _is_by_agent(entry, team):
            share[name] = entry
        elif key in entry:
            share[name] = entry[key]
    return share


def _is_by_agent(entry: Nest, team: Container[Any]) -> bool:
    return isinstance(entry, Mapping) and all(agent in team for agent in entry)
