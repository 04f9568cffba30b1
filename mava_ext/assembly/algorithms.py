"""Builds a group's learner from its settings: the algorithm, inside its wrappers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from mava_ext.config.settings import AgentConfig, Config
from mava_ext.errors import UsageError
from mava_ext.learners import registry
from mava_ext.learners.base import Learner, LearnerFactory, Needs
from mava_ext.learners.checked import CheckedLearner, checked_module
from mava_ext.learners.group import AsRows, GroupLearner
from mava_ext.learners.registry import Plugin
from mava_ext.learners.setup import Setup
from mava_ext.learners.team import TeamUpdate
from mava_ext.learners.wrappers.frozen import Frozen
from mava_ext.learners.wrappers.history import History
from mava_ext.learners.wrappers.normalise import Normalised, ScaledRewards
from mava_ext.networks.builder import Networks
from mava_ext.networks.encoders import Structure
from mava_ext.skills.advantages import TwoAdvantages
from mava_ext.skills.base import SkillReward
from mava_ext.skills.baseline import ReturnBaseline
from mava_ext.skills.checked import make_reward
from mava_ext.skills.conventions import Conventions
from mava_ext.skills.pressure import Pressure
from mava_ext.skills.replayed import ReplayRepertoire
from mava_ext.skills.smerl import SMERL
from mava_ext.skills.wrapper import Skilled
from mava_ext.specs.arrays import Layout
from mava_ext.specs.codec import GroupCodec


def make_setup(
    run: Config, group: AgentConfig, codec: GroupCodec, n_step: int, offline: bool
) -> Setup:
    def module(name: str) -> Callable[..., Any]:
        plugin = registry.find(name)
        make = functools.partial(plugin.code, group.section(plugin))
        return make if plugin.built_in else checked_module(plugin.name, make)

    network = group.network
    modules = module(network.torso), module(network.encoder_name)
    updates = run.steps if offline else round((run.steps - run.warmup_steps) * run.update_rate)
    return Setup(
        discount=group.discount,
        networks=Networks(network, *modules, Structure.of(codec.observations), len(codec.agents)),
        n_step=n_step,
        make_optimiser=registry.find(group.optimiser).code,
        max_grad_norm=group.max_grad_norm,
        schedule=group.learning_rate_schedule,
        updates=updates,
        steps_per_env=run.steps // run.num_envs,
        paper_form=run.preset == "reference",
    )


def team_update_class(run: Config, learning: Sequence[AgentConfig]) -> type[TeamUpdate]:
    """The `TeamUpdate` for the learning groups, whose settings are `learning`."""
    names = dict.fromkeys(group.base_needs.team_update for group in learning)
    if run.mixer != "none" and learning:
        names = dict.fromkeys([run.mixer])
        for group in learning:
            if not group.mixable:
                raise UsageError(
                    f"A mixer combines the agents' action values, which {group.base_learner.name} "
                    "does not give. Use dqn, or central_critic in place of the mixer."
                )
    if len(names) > 1:
        raise UsageError(
            f"A team updates in one way, and its learners need {' and '.join(names)}. Give the "
            "groups that learn the same algo."
        )
    return cast(type[TeamUpdate], registry.find(next(iter(names), "independent")).code)


class SkillParts(NamedTuple):
    model: SkillReward
    features: int
    gate: SMERL | None = None
    baseline: ReturnBaseline | None = None
    sharing_steps: int = 0
    """How many of the separate skills' learners may learn from each other's steps."""


def skill_parts(
    run: Config,
    group: AgentConfig,
    plugin: Plugin,
    features: int,
    layout: Layout,
    setup: Setup,
    alone: bool,
) -> SkillParts:
    """The skill reward that `plugin` names, with its SMERL gate and baseline if it has them.

    `alone` says that the team has one agent.
    """
    model = make_reward(plugin, features, group.skills, group.section(plugin), setup)
    if group.skills.separate or not group.keeps_to_task:
        with_mates = group.skills.count * (
            group.skills.scope == "agent" and group.skills.draw == "independent"
        )
        return SkillParts(
            model, features, sharing_steps=group.skills.count + 1 if alone else with_mates
        )
    count = model.space.size if model.space.kind == "discrete" else 0
    steps_per_update = None if group.base_needs.on_policy else 1 / run.update_rate
    gate = SMERL(group.smerl, count, group.gated, group.discount, steps_per_update)
    has_baseline = group.smerl.start_baseline and layout.vector
    baseline = ReturnBaseline(layout.vector, setup) if has_baseline else None
    return SkillParts(model, features, gate, baseline)


def learner_factory(
    config: AgentConfig, size: int, setup: Setup, skills: SkillParts | None, scale_rewards: bool
) -> LearnerFactory:
    """The base learner of a group of `size` agents in its wrappers, innermost first."""
    make: LearnerFactory = functools.partial(_base_learner, config, size, setup)
    if config.base_needs.data == "nothing" and not config.outer_wrapper:
        return make
    if scale_rewards:
        make = _wrapped(ScaledRewards, make)
    if config.has_skills and config.skills.separate:
        make = functools.partial(_repertoire, config, setup, skills, make)
    elif skills:
        own = config.skills
        parts = skills.model, own.reward_scale, skills.gate, own.blur, skills.baseline
        make = _wrapped(Skilled, make, *parts, own.recent_share)
    if config.normalize_observations:
        make = _wrapped(Normalised, make)
    if config.observation.history > 1:
        make = _wrapped(History, make, config.observation.history)
    if config.outer_wrapper:
        make = _wrapped(functools.partial(_outer_wrapper, config, setup), make)
    return _wrapped(Frozen, make) if config.frozen else make


def _wrapped(
    wrapper: Callable[..., Learner], make_inner: LearnerFactory, *arguments: object
) -> LearnerFactory:
    return lambda layout: wrapper(layout, make_inner, *arguments)


def _base_learner(config: AgentConfig, size: int, setup: Setup, layout: Layout) -> Learner:
    plugin = config.base_learner
    _check_supported(plugin, config.base_needs, layout)

    def build(layout: Layout) -> Learner:
        if plugin.is_a(GroupLearner):
            return AsRows(layout, size, plugin.code(layout, size, config.section(plugin), setup))
        return plugin.code(layout, config.section(plugin), setup)

    learner = build(layout) if plugin.built_in else CheckedLearner(plugin.name, layout, build)
    data = learner.needs.data
    if config.network.memory and learner.memory_spec() is None and data != "nothing":
        raise UsageError(
            f"{plugin.name} has no recurrent form. Use dqn, sac or ppo, or give it "
            "observation.history in place of network.memory."
        )
    if config.has_skills and not learner.needs.online:
        raise UsageError(f"Skills are learned online, which {plugin.name} is not. Use sac or ppo.")
    return learner


def _repertoire(
    config: AgentConfig,
    setup: Setup,
    skills: SkillParts | None,
    make: LearnerFactory,
    layout: Layout,
) -> Learner:
    shared = config.ppo, config.smerl, setup
    if skills is None:
        return Conventions(layout, config.skills.count, *shared)
    pressure = Pressure(skills.model, skills.features, config.skills, setup)
    if config.base_needs.on_policy:
        return TwoAdvantages(layout, pressure, *shared)
    return ReplayRepertoire(
        layout, make(layout), pressure, config.smerl, setup, skills.sharing_steps
    )


def _outer_wrapper(
    config: AgentConfig, setup: Setup, layout: Layout, make_inner: LearnerFactory
) -> Learner:
    plugin = config.outer_wrapper
    assert plugin is not None
    _check_supported(plugin, getattr(plugin.code, "needs", Needs()), layout)
    wrapper = plugin.code(layout, make_inner, config.section(plugin), setup)
    if wrapper.needs.demonstrations is not None and wrapper.needs.data != "replay":
        raise UsageError(
            f"{plugin.name} mixes demonstrations into replay, which {config.base_learner.name} "
            f"does not learn from. Set {plugin.section}.learner to dqn, sac or sql."
        )
    return wrapper


def _check_supported(plugin: Plugin, needs: Needs, layout: Layout) -> None:
    if needs.actions == "discrete" and layout.continuous:
        raise UsageError(
            f"{plugin.name} needs discrete actions, and these are continuous. Use sac, sql or ppo, "
            "or aquadem to learn a discrete set of actions from demonstrations."
        )
    if needs.actions == "continuous" and (layout.options.size > 1 or not layout.continuous):
        raise UsageError(
            f"{plugin.name} needs continuous actions, and these are already discrete, wholly or in "
            "part. Use dqn, sac, sql or ppo, or crr to learn from a dataset."
        )
    if needs.central_critic == "refused" and layout.context:
        raise UsageError(
            f"{plugin.name} cannot have a central critic: an agent must act on what it sees "
            "alone. Set central_critic=false, or use sac or ppo."
        )
