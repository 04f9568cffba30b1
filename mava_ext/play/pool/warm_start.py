"""`init_from`: a new run's first state, from the weights of an earlier run."""

import dataclasses
import json
import logging
from pathlib import Path

import jax
import numpy as np

from mava_ext.assembly.system import System
from mava_ext.assembly.updates import TrainState
from mava_ext.errors import UsageError
from mava_ext.learners.base import Learner, PyTree
from mava_ext.learners.wrappers.base import Wrapper
from mava_ext.play.pool import transfer
from mava_ext.play.pool.earlier_runs import check_fit
from mava_ext.play.pool.transfer import Arrays, Inputs, Name, named, part
from mava_ext.runs.storage import write_text, writing
from mava_ext.skills.wrapper import Skilled

log = logging.getLogger("mava_ext")

_LABELS = {"model": "skill model", "observation": "normaliser", "context": "critic's normaliser"}

Report = dict[str, dict[str, list[str]]]
"""For each group, the parts that were `kept`, and those made `afresh`."""


def warm_start(
    system: System, fresh: TrainState, earlier: System, saved: TrainState
) -> tuple[TrainState, Report]:
    """The fresh state, with what fits of the state that the `earlier` system `saved`.

    An agent starts from the agent with its id. A newcomer starts from a member of its group.
    """
    fresh, report = jax.device_get(fresh), Report()
    learners = list(fresh.learners)
    for g in system.learning:
        name = system.codec.groups[g].name
        learners[g], report[name] = _group(system, g, learners[g], earlier, saved)
    mixer, old = named(fresh.mixer), named(saved.mixer)
    fits = all(name in old and old[name].shape == x.shape for name, x in mixer.items())
    label = "the team's critic" if system.config.mixer == "none" else "mixer"
    for parts in report.values():
        parts["kept" if fits else "afresh"] += [label] * bool(mixer)
    mixer_state = transfer.filled(fresh.mixer, old if fits else {})
    return fresh._replace(learners=tuple(learners), mixer=mixer_state), report


def report_start(folder: Path, run: str, report: Report) -> None:
    """Says what was kept of `run`, in the log and in the new run's folder."""
    if report:
        with writing(folder):
            write_text(folder / "init_from.json", json.dumps(report, indent=2) + "\n")
    for group, parts in report.items():
        log.info(
            "Group %r starts from %s. Kept: %s. Made afresh: %s.",
            group,
            run,
            ", ".join(parts["kept"]),
            ", ".join([*parts["afresh"], "optimisers", "replay"]),
        )


def _group(
    system: System, g: int, fresh: PyTree, earlier: System, saved: TrainState
) -> tuple[PyTree, dict[str, list[str]]]:
    group, donors = system.learner.groups[g], _donors(system, g, earlier)
    wider = dataclasses.replace(group.learner.layout, vector=group.learner.layout.vector + 1)
    learners = group.learner, system.learner.plans[g].make_learner(wider)
    usual, grown = (named(jax.eval_shape(x.init, jax.random.key(0))) for x in learners)
    axes, members, lost = transfer.input_axes(usual, grown), [], set[Name]()
    for i, (old_g, old_i) in enumerate(donors[:1] if group.shared else donors):
        start, state = fresh if group.shared else _member(fresh, i), saved.learners[old_g]
        old = named(state if earlier.learner.groups[old_g].shared else _member(state, old_i))
        # What separate skills give a single learner is their policy for the task alone.
        old |= {name[1:]: x[-1] for name, x in old.items() if name[0] == "learners"}
        inputs = _inputs(system, g, i), _inputs(earlier, old_g, old_i)
        found = transfer.fitting_parts(named(start), old, axes, *inputs)
        missing = {name: x for name, x in named(start).items() if name not in found}
        if needed := _read_by_policy(group.learner, start, missing):
            raise UsageError(
                f"{_problem(system)}. The policy of agent {system.codec.groups[g].keys[i]!r} does "
                f"not fit: {_difference(needed, old)}. It was trained with "
                f"{earlier.groups[old_g].algo}; use that learner and its network settings."
            )
        members.append(transfer.filled(start, found))
        lost |= set(map(part, missing))
    parts = dict.fromkeys(part(name) for name, x in usual.items() if x.ndim and x.size)
    report: dict[str, list[str]] = {"kept": [], "afresh": []}
    for each in parts:
        report["afresh" if each in lost else "kept"].append(_LABELS.get(each[-1], "/".join(each)))
    return members[0] if group.shared else jax.tree.map(lambda *x: np.stack(x), *members), report


def _donors(system: System, g: int, earlier: System) -> list[tuple[int, int]]:
    """For each agent of group `g`, the place of the earlier agent that it starts from."""
    codec, settings = system.codec.groups[g], system.groups[g]
    by_key = {key: agent for agent, key in earlier.spec.keys.items()}
    known = [by_key[key] for key in codec.keys if key in by_key]
    known = known or list(earlier.spec.groups.get(codec.name, ()))
    if not known:
        raise UsageError(
            f"{_problem(system)}. It has no agent {codec.keys[0]!r} and no group {codec.name!r}. "
            f"Its agents are {', '.join(by_key)}."
        )
    donors = {}
    for i, (agent, key) in enumerate(zip(codec.agents, codec.keys, strict=True)):
        donors[agent] = by_key.get(key, known[i % len(known)])
        if not earlier.groups[earlier.codec.places[donors[agent]][0]].learns:
            raise UsageError(
                f"{_problem(system)}. Agent {key!r} did not learn there. "
                "Use frozen for it, or another run."
            )
    also = "normalize_observations", "observation.history"
    check_fit(earlier, system.spec, donors, _problem(system), settings, also)
    return [earlier.codec.places[donor] for donor in donors.values()]


def _problem(system: System) -> str:
    return f"This run cannot start from {system.config.init_from}"


def _inputs(system: System, g: int, i: int) -> Inputs:
    plan, group = system.learner.plans[g], system.learner.groups[g]
    seen = group.identify(plan.layout.blank_observation(1, plan.size))
    # Once normalised, zero is the average identity.
    identity = np.asarray(seen.vector[0, i, plan.layout.vector :])
    identity = identity * (not system.groups[g].normalize_observations)
    learner, skill = group.learner, np.zeros(0, np.float32)
    while isinstance(learner, Wrapper) and not isinstance(learner, Skilled):
        learner = learner.inner
    if isinstance(learner, Skilled):
        # SMERL's policy for the task alone if there is one, and otherwise the first skill.
        vector = jax.numpy.eye(1, plan.skill_size) * (not plan.task_share)
        with_skill = learner.show(learner.layout.blank_observation(1), vector).vector
        skill = np.asarray(with_skill[0, learner.layout.vector :])
    is_flat = system.groups[g].network.encoder == "flat"
    pooled = 0 if is_flat else sum(each.end - each.start for each in plan.layout.sets)
    return Inputs(plan.layout.vector - pooled, identity, skill)


def _read_by_policy(learner: Learner, state: PyTree, arrays: Arrays) -> Arrays:
    """Those of the state's `arrays` that acting depends on."""
    read = {id(leaf) for leaf in jax.tree.leaves(learner.policy(state))}
    return {name: array for name, array in arrays.items() if id(array) in read}


def _difference(needed: Arrays, old: Arrays) -> str:
    differing = (n for n, x in needed.items() if n not in old or old[n].shape != x.shape)
    name = next(differing, next(iter(needed)))
    held = old[name].shape if name in old else "nothing"
    return f"for {'/'.join(name)} it holds {held}, and this run needs {needed[name].shape}"


def _member(state: PyTree, index: int) -> PyTree:
    return jax.tree.map(lambda x: np.asarray(x[index]), state)
