"""What the items of each agent's table hold: the spec's own fields, and a learner's extras.

An extra is one array, under its dotted name in a `Batch` where it has one there.
"""

import numpy as np
from dm_env import specs

from mava_ext.adders.intake import spec_of
from mava_ext.assembly.system import System
from mava_ext.config.placement import uses_reverb
from mava_ext.specs.arrays import Array, Transition
from mava_ext.specs.batches import TeamStep
from mava_ext.specs.frames import Frame
from mava_ext.specs.signatures import WEIGHTS, transition_signature
from mava_ext.specs.team import AgentSpec, TeamSpec
from mava_ext.specs.trees import Nest, leaves

Extras = dict[str, Array]
"""One group's extras in one environment. Leaves are [N, ...]."""


def signatures(system: System) -> dict[str, Transition]:
    """By agent key, the specs of the items that an executor writes."""
    step, found = system.blank_step(1), dict[str, Transition]()
    returns = system.windows.returns(step.outcome, 1)
    for g, group in enumerate(system.codec.groups):
        observations, actions, *_ = system.spec.agents[group.agents[0]]
        if count := system.group_needs[g].candidates:
            actions = specs.DiscreteArray(count, np.int32)
        lone = TeamSpec({"agent": AgentSpec(observations, actions)})
        later = _specs(moment_extras(system, g, step.frame, step.memory))
        first = later | _specs(action_extras(system, g, step, returns[g], executor=0))
        if "features" in later:
            n = system.windows.groups[g].n_step
            first["features"] = specs.Array((n + 1, *later["features"].shape), np.float32)
            first[WEIGHTS] = specs.Array((n,), np.float32)
        signature = transition_signature(lone, later, per_agent=True)["agent"]
        found |= dict.fromkeys(group.keys, signature._replace(extras=first))
    return {key: found[key] for key in system.spec.keys.values()}


def stores_masks(system: System, g: int) -> bool:
    """Whether a group's action masks come beside its observations, and so need an extra."""
    group, spec = system.codec.groups[g], system.spec
    masked = any(map(spec.masked.get, group.agents)) if spec.masked else spec.mask_source
    return bool(masked and group.actions.mask_size and not group.observations.mask_path)


def moment_extras(
    system: System, g: int, frame: Frame, memory: Nest, starts_window: bool = False
) -> Extras:
    """The extras that go with an observation, and so are at both ends of a window."""
    rule, view = system.windows.groups[g], frame.groups[g]
    extras = _by_name(
        {
            "action_mask": view.observation.mask if stores_masks(system, g) else None,
            "memory": memory[g],
            "features": rule.features(frame.groups) if rule.features else None,
            "score": view.score if rule.scores else None,
            "done": view.done if rule.scores else None,
            "moves": view.moves if rule.ordered else None,
            "present": (view.acting if starts_window else view.continues) if system.joint else None,
        }
    )
    shared = _by_name({"state": frame.state, "state_images": frame.state_images})
    size = len(system.codec.groups[g].agents)
    return extras | {name: np.broadcast_to(x, (size, *x.shape)) for name, x in shared.items()}


def action_extras(system: System, g: int, step: TeamStep, returns: Nest, executor: int) -> Extras:
    """The extras that go with an action, and so are only at the start of a window."""
    rule, shape = system.windows.groups[g], step.frame.groups[g].acting.shape
    skill = step.skills[g] if rule.features or rule.skills else None
    extras = {"skill": skill, **returns, "notes": step.notes[g]}
    if step.origin is not None:
        extras["start"] = step.origin.starts[g]
        extras["half"] = np.broadcast_to(step.origin.half, shape) if rule.halves else None
    if system.group_needs[g].candidates:
        extras["actions.continuous"] = step.actions[g].continuous
    if uses_reverb(system.config):  # Many executors write to one table there.
        extras["executor"] = np.full(shape, executor, np.int32)
    return _by_name(extras)


def _by_name(nest: Nest) -> Extras:
    """The arrays that hold anything, without their leading axis of one environment."""
    return {x.name: x.spec[0] for x in leaves(nest) if x.spec is not None and x.spec.size}


def _specs(extras: Extras) -> dict[str, specs.Array]:
    return spec_of({name: values[0] for name, values in extras.items()})
