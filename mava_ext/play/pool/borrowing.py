"""The policies that a new run borrows from earlier ones, and the state that it starts with.

Their settings go into its config and their weights into its checkpoints, so it stands without them.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

from mava_ext.assembly.saved import saved_state, saved_system
from mava_ext.assembly.stored_policies import pooled
from mava_ext.assembly.system import System, grouped
from mava_ext.assembly.updates import TrainState
from mava_ext.config.request import open_to_borrow, run_trust
from mava_ext.config.resolution import changed
from mava_ext.config.settings import Config
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.learners.stored import StoredRun
from mava_ext.learners.wrappers.hierarchy import NO_SKILLS
from mava_ext.play.evaluation.lineups import check_can_join, frame_differences
from mava_ext.play.pool.earlier_runs import group_policy, load_to_borrow, with_frozen_groups
from mava_ext.play.pool.warm_start import Earlier, Report, warm_start
from mava_ext.play.team import system_of
from mava_ext.runs.folder import RunFolder
from mava_ext.specs.team import TeamSpec

MOST_PARTNERS = 500


@dataclasses.dataclass
class Borrowed:
    frozen: dict[str, Params]
    """The policies of frozen groups, by name."""
    skills: dict[str, Params] = dataclasses.field(default_factory=dict)
    """For each group that chooses among skills, their policy."""
    partners: list[list[Params]] = dataclasses.field(default_factory=list)
    """For each run, the policy at each of its checkpoints."""
    start: Earlier | None = None

    def first_state(self, system: System, fresh: TrainState) -> tuple[TrainState, Report]:
        """The fresh state with these weights in it, and what `init_from` kept."""
        state, report = warm_start(system, fresh, self.start) if self.start else (fresh, {})
        learners = list(state.learners)
        for g, name in enumerate(system.spec.groups):
            if name in self.frozen:
                learners[g] = self.frozen[name]
            elif name in self.skills:
                learner = system.learner.groups[g].learner
                learners[g] = learner.with_stored_skills(learners[g], self.skills[name])
        if self.partners:
            learners[-1] = tuple(
                jax.tree.map(lambda *x: np.stack(x), *(p for r in runs for p in self.partners[r]))
                for runs in pooled(system.config.partners.stored)
            )
        return state._replace(learners=tuple(learners)), report


def borrow(config: Config, spec: TeamSpec, trust_code: bool) -> tuple[Config, Borrowed]:
    """Reads every earlier run whose weights the config asks for. None of them is changed."""
    config, frozen = with_frozen_groups(config, spec, trust_code)
    borrowed = Borrowed(frozen)
    config = _with_skills(config, grouped(spec, config), borrowed, trust_code)
    config = _with_partners(config, spec, borrowed, trust_code)
    if config.init_from:
        folder, system = _open(config.init_from, trust_code)
        borrowed.start = Earlier(system, saved_state(system, folder.checkpoint(config.init_step)))
    return config, borrowed


def _open(run: str, trust_code: bool) -> tuple[RunFolder, System]:
    folder = open_to_borrow(run, trust_code)
    run_trust(folder, trust_code).report_changes()
    return folder, saved_system(folder, trust_code)


def _with_skills(config: Config, spec: TeamSpec, borrowed: Borrowed, trust_code: bool) -> Config:
    groups = {name: config.for_group(name) for name in spec.groups}
    if any(g.hierarchy.skills for g in groups.values()) and not any(
        g.chooses_skills for g in groups.values()
    ):
        raise UsageError(
            f"hierarchy.skills is set, but algo is {config.algo}. Set it to hierarchy."
        )
    for name, settings in groups.items():
        if not settings.chooses_skills or settings.frozen:
            continue
        if not settings.hierarchy.skills:
            raise UsageError(NO_SKILLS)
        earlier = load_to_borrow(settings.hierarchy.skills, trust_code)
        problem = f"Group {name!r} cannot take its skills from {earlier.path}"
        system_of(earlier).check_fits(spec, problem)
        g, borrowed.skills[name] = group_policy(earlier, spec, name, problem)
        theirs = system_of(earlier).groups[g]
        if not theirs.has_skills:
            raise UsageError(
                f"{problem}: it has no skills, since it was trained with {theirs.algo}."
            )
        differences = frame_differences(settings, theirs)
        if (settings.share_weights and len(spec.groups[name]) > 1) != system_of(
            earlier
        ).learner.groups[g].shared:
            differences += [f"share_weights = {settings.share_weights}, not {theirs.share_weights}"]
        if differences:
            raise UsageError(f"{problem}: the new run has {'; '.join(differences)}.")
        stored = [_stored(settings.hierarchy.skills, earlier.config, [earlier.step])]
        config = changed(config, {"groups": {name: {"hierarchy": {"stored": stored}}}})
    return config


def _with_partners(config: Config, spec: TeamSpec, borrowed: Borrowed, trust_code: bool) -> Config:
    if not (config.partners.runs or config.partners.stored):
        return config
    host, stored = System(config, spec, with_partners=False), []
    for run in config.partners.runs:
        folder, guest = _open(run, trust_code)
        steps = _steps(folder, config.partners.checkpoints)
        check_can_join(host, guest, f"{run} cannot be a partner here")
        if sum(map(len, borrowed.partners)) + len(steps) > MOST_PARTNERS:
            raise UsageError(
                f"Partners have a limit of {MOST_PARTNERS} checkpoints. Lower partners.checkpoints."
            )
        states = (saved_state(guest, folder.checkpoint(step)).learners for step in steps)
        borrowed.partners.append([guest.learner.policy(x)[: len(guest.groups)] for x in states])
        stored.append(_stored(run, guest.config, steps))
    return changed(config, {"partners": {"stored": stored}})


def _steps(folder: RunFolder, count: int | str) -> list[int]:
    """Some of a run's kept checkpoints, spread evenly back from its last."""
    last = folder.checkpoint("last").counters.steps
    # At step 0 a run has learned nothing.
    kept = [step for step in folder.kept_steps() if 0 < step < last] + [last]
    count = min(count, len(kept)) if isinstance(count, int) else len(kept)
    return sorted(kept[round(place)] for place in np.linspace(len(kept) - 1, 0, count))


def _stored(run: str, config: Config, steps: list[int]) -> dict[str, Any]:
    names = {*config.group_model.model_fields, "groups", "plugins"}
    settings = config.model_dump(include=names)
    return StoredRun(run=run, steps=tuple(steps), settings=settings).model_dump()
