"""The policies that a new run borrows from earlier ones, and the state that it starts with.

Their settings go into its config and their weights into its checkpoints, so it stands without them.
"""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from mava_ext.assembly.system import System, grouped
from mava_ext.assembly.updates import TrainState
from mava_ext.config.request import open_to_borrow
from mava_ext.config.resolution import changed
from mava_ext.config.settings import Config
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.learners.league import League
from mava_ext.learners.partners import PartneredLearner
from mava_ext.play.pool.earlier_runs import EarlierRun, check_can_join
from mava_ext.play.pool.warm_start import Report, warm_start
from mava_ext.play.team import load
from mava_ext.specs.team import TeamSpec

MOST_PARTNERS = 500
_TARGET_EPISODES = 200


@dataclasses.dataclass
class Borrowed:
    frozen: dict[str, Params] = dataclasses.field(default_factory=dict)
    """The policies of frozen groups, by name."""
    skills: dict[str, Params] = dataclasses.field(default_factory=dict)
    """For each group that chooses among skills, their policy."""
    partners: list[Params] = dataclasses.field(default_factory=list)
    """The pool's policies, in the order of their numbers."""
    start: tuple[System, TrainState] | None = None
    """What `init_from` names."""

    def first_state(self, system: System, fresh: TrainState) -> tuple[TrainState, Report]:
        """The fresh state with these weights in it, and what `init_from` kept."""
        state, report = warm_start(system, fresh, *self.start) if self.start else (fresh, {})
        learners = list(state.learners)
        for g, name in enumerate(system.spec.groups):
            if name in self.frozen:
                learners[g] = self.frozen[name]
            elif name in self.skills:
                learner = system.learner.groups[g].learner
                learners[g] = learner.with_stored_skills(learners[g], self.skills[name])
        if isinstance(system.learner, PartneredLearner):
            # A league's own entries follow those of the partners.
            stacked = system.learner.pool.stack(self.partners)
            learners[-1] = (*stacked, *learners[-1][len(stacked) :])
        if isinstance(system.learner, League):
            learners = list(system.learner.with_first_self(learners))
        return state._replace(learners=tuple(learners)), report


def borrow(config: Config, spec: TeamSpec, trust_code: bool) -> tuple[Config, Borrowed]:
    """Reads every earlier run whose weights the config asks for. None of them is changed."""
    borrowed = Borrowed()
    for take in (_with_frozen, _with_skills, _with_partners):
        config = take(config, grouped(spec, config), borrowed, trust_code)
    if config.init_from:
        earlier = EarlierRun(config.init_from, trust_code)
        borrowed.start = earlier.system, earlier.state(config.init_step)
    return config, borrowed


def _with_frozen(config: Config, spec: TeamSpec, borrowed: Borrowed, trust_code: bool) -> Config:
    """A frozen group takes the settings that its policy was trained under."""
    for name in spec.groups:
        if run := config.for_group(name).frozen:
            earlier = EarlierRun(run, trust_code)
            problem = f"Group {name!r} cannot be frozen from {earlier.folder.path}"
            g, borrowed.frozen[name] = earlier.group_policy(spec, name, problem)
            settings = earlier.system.groups[g].model_dump()
            settings |= {"central_critic": False, "frozen": run}
            config = changed(config, {"groups": {name: settings}})
    return config


def _with_skills(config: Config, spec: TeamSpec, borrowed: Borrowed, trust_code: bool) -> Config:
    groups = {name: config.for_group(name) for name in spec.groups}
    if any(group_index.hierarchy.skills for group_index in groups.values()) and not any(
        group_index.chooses_skills for group_index in groups.values()
    ):
        raise UsageError(
            f"hierarchy.skills is set, but algo is {config.algo}. Set it to hierarchy."
        )
    for name, settings in groups.items():
        if not settings.chooses_skills or settings.frozen:
            continue
        if not settings.hierarchy.skills:
            raise UsageError(
                f"{settings.algo} needs skills to play: set hierarchy.skills to a run."
            )
        earlier = EarlierRun(settings.hierarchy.skills, trust_code)
        problem = f"Group {name!r} cannot take its skills from {earlier.folder.path}"
        earlier.system.check_fits(spec, problem)
        group_index, borrowed.skills[name] = earlier.group_policy(spec, name, problem, settings)
        theirs = earlier.system.groups[group_index]
        if not theirs.has_skills:
            raise UsageError(
                f"{problem}: it has no skills, since it was trained with {theirs.algo}."
            )
        shared = settings.share_weights and (len(spec.groups[name]) > 1 or not settings.agent_ids)
        if shared != earlier.system.learner.groups[group_index].shared:
            raise UsageError(
                f"{problem}: the new run has share_weights = {settings.share_weights}, "
                f"not {theirs.share_weights}."
            )
        stored = [earlier.stored(earlier.steps())]
        config = changed(config, {"groups": {name: {"hierarchy": {"stored": stored}}}})
    return config


def _with_partners(config: Config, spec: TeamSpec, borrowed: Borrowed, trust_code: bool) -> Config:
    if not (config.partners.runs or config.partners.stored):
        return config
    host, stored = System(config, spec, with_partners=False), []
    for run in config.partners.runs:
        earlier = EarlierRun(run, trust_code)
        steps = earlier.steps(config.partners.checkpoints)
        check_can_join(host, earlier.system, f"{run} cannot be a partner here")
        if len(borrowed.partners) + len(steps) > MOST_PARTNERS:
            raise UsageError(
                f"Partners have a limit of {MOST_PARTNERS} checkpoints. Lower partners.checkpoints."
            )
        borrowed.partners += map(earlier.policy, steps)
        stored.append(earlier.stored(steps))
    return changed(config, {"partners": {"stored": stored}})


def with_measured_targets(
    config: Config, spec: TeamSpec, source: EnvSource | None, trust_code: bool = False
) -> Config:
    """The config with each `smerl.target` that names a run replaced by that run's mean return.

    The run plays as it did in training, exploring, since those are the returns that a gate sees.
    """
    spec = grouped(spec, config)
    measured: dict[str, dict[str, Any]] = {}
    for name, agents in spec.groups.items():
        settings = config.for_group(name)
        path = settings.smerl.target
        names_a_run = isinstance(path, str) and path != "auto"
        if not (settings.keeps_to_task and settings.learns and source and names_a_run):
            continue
        path = str(path)
        if not Path(path).expanduser().is_dir():
            raise UsageError(
                f"smerl.target should be a number, auto or a run's folder; it is {path!r}."
            )
        if path not in measured:
            team = load(open_to_borrow(path, trust_code).path, trust_code=trust_code)
            measured[path] = team.evaluate(_TARGET_EPISODES, source, skills="all", greedy=False)
        returns = [measured[path]["agents"][spec.keys[agent]] for agent in agents]
        returns = [value for value in returns if value is not None]
        target = (
            np.mean(returns)
            if returns and settings.smerl.returns == "agent"
            else measured[path]["return"]
        )
        whole_team = len(spec.groups) == 1 and not config.groups
        config = changed(
            config, {f"{'' if whole_team else f'groups.{name}.'}smerl.target": float(target)}
        )
    return config
