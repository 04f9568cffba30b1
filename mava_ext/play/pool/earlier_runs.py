"""What a new run takes from earlier ones: frozen policies, and SMERL's target."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from mava_ext.assembly.system import grouped
from mava_ext.config.request import open_to_borrow
from mava_ext.config.resolution import changed
from mava_ext.config.settings import Config
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.play.team import Team, load, system_of
from mava_ext.specs.team import TeamSpec

_TARGET_EPISODES = 200


def load_to_borrow(run: str, trust_code: bool) -> Team:
    return load(open_to_borrow(run, trust_code).path, trust_code=trust_code)


def with_frozen_groups(
    config: Config, spec: TeamSpec, trust_code: bool = False
) -> tuple[Config, dict[str, Params]]:
    """Frozen groups' policies, and the config with the settings that they were trained under.

    Both end up in the new run's folder, which therefore stands without the earlier one.
    """
    spec, policies = grouped(spec, config), {}
    for name in spec.groups:
        if path := config.for_group(name).frozen:
            earlier = load_to_borrow(path, trust_code)
            problem = f"Group {name!r} cannot be frozen from {earlier.path}"
            g, policies[name] = group_policy(earlier, spec, name, problem)
            settings = system_of(earlier).groups[g].model_dump()
            settings |= {"central_critic": False, "frozen": path}
            config = changed(config, {"groups": {name: settings}})
    return config, policies


def group_policy(earlier: Team, spec: TeamSpec, name: str, problem: str) -> tuple[int, Params]:
    """The group that the agents of group `name` were in there, and their policy."""
    try:
        agents = [earlier.spec.find(spec.keys[agent]) for agent in spec.groups[name]]
    except UsageError as error:
        raise UsageError(f"{problem}. {error}") from None
    then = TeamSpec({earlier.spec.keys[agent]: earlier.spec.agents[agent] for agent in agents})
    now = TeamSpec({spec.keys[agent]: spec.agents[agent] for agent in spec.groups[name]})
    if differences := then.differences(now, in_order=True):
        raise UsageError(f"{problem}: {'; '.join(differences)}.")

    groups, places = zip(*(system_of(earlier).codec.places[agent] for agent in agents), strict=True)
    group, policy = system_of(earlier).learner.groups[groups[0]], earlier.params[groups[0]]
    if len(set(groups)) > 1 or (group.shared and places != tuple(range(group.size))):
        raise UsageError(f"{problem}: its agents were grouped differently there.")
    if not group.shared:
        policy = jax.tree.map(lambda x: x[np.array(places)], policy)
    return groups[0], policy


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
            measured[path] = load_to_borrow(path, trust_code).evaluate(
                _TARGET_EPISODES, source, skills="all", greedy=False
            )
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
