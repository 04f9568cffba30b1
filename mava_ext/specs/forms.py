"""Between the form in which an environment holds its agents' values, and dicts by agent.

An environment gives a dict by agent, a tuple or list in the agents' order, or, for the one agent
of a Gymnasium environment, a bare value.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mava_ext.errors import UsageError
from mava_ext.specs.actions import idle_action, mask_size
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Nest

MASK = "action_mask"


def observations_by_agent(spec: TeamSpec, observations: Nest) -> Mapping[AgentId, Any]:
    """The environment's observations as a dict by agent. A team may always be given a dict."""
    if spec.container == "bare":
        return dict.fromkeys(spec.agents, observations)
    if isinstance(observations, Mapping):
        return observations
    if spec.container == "dict":
        raise UsageError(
            f"The observations must be a dict by agent, not a {type(observations).__name__}."
        )
    return by_position(list(spec.agents), observations, "observations")


def infos_by_agent(spec: TeamSpec, infos: Any) -> Mapping[AgentId, Any]:
    """Each agent's info. What an info says of the whole team goes to every agent."""
    if spec.container == "bare":
        return dict.fromkeys(spec.agents, infos)
    if infos is None:
        return {}
    if not isinstance(infos, Mapping):
        return by_position(list(spec.agents), infos, "infos")
    shared = {key: value for key, value in infos.items() if key not in spec.agents}
    masks = masks_by_agent(spec, shared.pop(MASK, None))
    # Keys are kept, since a loaded spec has only the text of ids that JSON cannot hold.
    found = dict(shared)
    for agent in spec.agents:
        entries = infos.get(agent)
        found[agent] = {**shared, **(entries if isinstance(entries, Mapping) else {})}
        if agent in masks:
            found[agent].setdefault(MASK, masks[agent])
    return found


def actions_in_env_form(
    spec: TeamSpec, actions: Mapping[AgentId, Nest], observations: Nest = None
) -> Any:
    """`actions` as the environment's `step` takes them, or as a dict if `observations` was one.

    A tuple or list has a place for every agent, so those without an action get an idle one.
    """
    if spec.container == "bare":
        return next(iter(actions.values()), None)
    if spec.container == "dict" or isinstance(observations, Mapping):
        return actions
    ordered = [
        actions[agent] if agent in actions else idle_action(agent_spec.actions)
        for agent, agent_spec in spec.agents.items()
    ]
    return tuple(ordered) if spec.container == "tuple" else ordered


def masks_by_agent(spec: TeamSpec, masks: Any) -> Mapping[AgentId, Any]:
    """Splits a team's masks: a dict by agent, one for each in order, or all of them end to end.

    Anything else is one mask that holds for whoever acts.
    """
    agents = list(spec.agents)
    if masks is None:
        return {}
    if isinstance(masks, Mapping):
        return masks if any(agent in masks for agent in agents) else dict.fromkeys(agents, masks)
    if not all(map(np.isscalar, masks)):
        if len(masks) == len(agents):
            return dict(zip(agents, masks, strict=True))
    elif len(masks) == sum(sizes := [mask_size(each.actions) for each in spec.agents.values()]):
        return dict(zip(agents, np.split(np.asarray(masks), np.cumsum(sizes)[:-1]), strict=True))
    return dict.fromkeys(agents, masks)


def by_position(agents: Sequence[AgentId], values: Any, field: str) -> dict[AgentId, Any]:
    """A tuple, list or array with one entry for each agent, as a dict."""
    if is_sequence(values) and len(values) == len(agents):
        return dict(zip(agents, values, strict=True))
    found = f"has {len(values)}" if is_sequence(values) else f"is a {type(values).__name__}"
    raise UsageError(
        f"The {field} must have one entry for each of the {len(agents)} agents; this {found}."
    )


def is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
