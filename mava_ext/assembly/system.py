"""A config and a spec give the codec, the team's learner and the layout of replay."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mava_ext._jax import top_level_jit
from mava_ext.adders.windows import GroupRule, Windows
from mava_ext.assembly import stored_policies
from mava_ext.assembly.algorithms import (
    learner_factory,
    make_setup,
    skill_parts,
    team_update_class,
)
from mava_ext.assembly.checks import check_across_agents, check_separate
from mava_ext.assembly.schedule import Schedule, team_needs
from mava_ext.config.settings import Config
from mava_ext.errors import UsageError, suggest
from mava_ext.learners.base import Key, Memory, Params
from mava_ext.learners.group import GroupLearner, GroupPlan, Mode
from mava_ext.learners.league import League
from mava_ext.learners.partners import PartneredLearner
from mava_ext.learners.pool import Architecture, Pool
from mava_ext.learners.setup import Setup
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.learners.team import TeamDecision, TeamLearner, TeamState
from mava_ext.skills.features import describer, team_features
from mava_ext.specs.arrays import Array
from mava_ext.specs.batches import Notes, TeamBatch, TeamStep
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.frames import View
from mava_ext.specs.sets import has_set_spaces
from mava_ext.specs.sides import checked_sides, seat_mask
from mava_ext.specs.team import TeamSpec


def grouped(spec: TeamSpec, config: Config) -> TeamSpec:
    """The spec with the groups that the config makes."""
    chosen = {name: group["agents"] for name, group in config.groups.items() if "agents" in group}
    if chosen:
        as_lists = {
            name: ids if isinstance(ids, list | tuple) else [ids] for name, ids in chosen.items()
        }
        spec = spec.regroup(as_lists)
    for name in config.groups:
        if name not in spec.groups:
            raise UsageError(
                f"The team has no group {name!r}. {suggest(name, spec.groups)} "
                f"To make it, list its members in groups.{name}.agents."
            )
    if not any(has_set_spaces(spec.agents[x[0]].observations) for x in spec.groups.values()):
        return spec
    return spec.with_rows({x: config.for_group(x).observation.max_rows for x in spec.groups})


# A run within both would not earn back the time that the compiler's full effort takes.
_FEW_STEPS, _FEW_UPDATES = 50_000, 1_000


class System:
    """Everything about a run that never changes. It holds no environment and no parameters."""

    def __init__(self, config: Config, spec: TeamSpec, with_partners: bool = True) -> None:
        """`with_partners` seats the partners that the config has, as training does."""
        self.config, self.spec = config, grouped(spec, config)
        self.sides = checked_sides(config.sides, self.spec)
        """The sides that the settings name."""
        self.groups = tuple(map(config.for_group, self.spec.groups))
        """Each group's settings."""
        self.learning = tuple(g for g, group in enumerate(self.groups) if group.learns)
        """The groups that learn."""
        self.offline = any(self.groups[g].offline for g in self.learning)
        """Whether the team learns from datasets alone."""
        learning = [self.groups[g] for g in self.learning]
        central = any(group.central_critic for group in learning)
        update = team_update_class(config, learning)
        self.joint = central or update.joint
        """Whether learning looks at all agents at once, through a central critic or a mixer."""
        self._check(central)
        # Datasets do not keep a state that holds an image.
        images = all(group.observation.state_images for group in self.groups) and not config.dataset
        self.codec = self.codec_for(self.spec, with_state=self.joint, state_images=images)
        check_across_agents(self.groups, self.codec, self.sides)
        indices = range(len(self.groups))
        skills = {g: group.skills for g, group in enumerate(self.groups) if group.has_skills}
        self.features = team_features(skills, self.codec.groups)
        setups = [self._setup(g) for g in indices]
        plans = [self._plan(g, setups[g], not update.scales_rewards) for g in indices]
        self.learner = self._team_learner(plans, with_partners, update.joint)
        self.group_needs = tuple(group.needs for group in self.learner.groups)
        self.needs = team_needs(self.groups, self.group_needs)
        length, period = self.needs.sequences or (1, 1)
        rules = [self._rule(g) for g in indices]
        self.windows = Windows(rules, self.spec.turn_based, self.joint, length, period)
        self.schedule = Schedule.of(config, self.windows, self.needs)
        normalize = any(group.normalize_rewards for group in learning)
        self.team_update = update(self.learner, {g: setups[g] for g in self.learning}, normalize)
        self.act = jax.jit(self._act, static_argnames="mode")
        self.draw_skills = jax.jit(self._draw_skills, static_argnames=("count", "task_only"))

    def training_jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """`top_level_jit` for a program that trains, with the options that suit this run."""
        config, effort = self.config, self.config.compile_effort
        if effort == "auto":
            updates = config.steps * (1 if self.offline else config.update_rate)
            few_updates = self.needs.on_policy or updates <= _FEW_UPDATES
            effort = "light" if config.steps <= _FEW_STEPS and few_updates else "full"
        bfloat16 = any(group.network.precision == "bfloat16" for group in self.groups)
        return top_level_jit(function, effort, bfloat16, **options)

    @property
    def has_skills(self) -> bool:
        return any(self.features)

    @property
    def has_memory(self) -> bool:
        return any(group.memory_spec() is not None for group in self.learner.groups)

    def check_fits(self, spec: TeamSpec, problem: str, with_state: bool = False) -> None:
        """Refuses another spec unless this team can play in it; `with_state`, also learn in it."""
        differences = self.spec.differences(spec, with_state and self.joint, in_order=True)
        if not differences and list(spec.keys.values()) != list(self.spec.keys.values()):
            differences = ["its agents come in another order"]
        if differences:
            has_ids = any(group.agent_ids for group in self.groups)
            other_size = has_ids and len(spec.agents) != len(self.spec.agents)
            hint = " A team that is trained with agent_ids=false plays at any size." * other_size
            raise UsageError(f"{problem}: {'; '.join(differences)}.{hint}")

    def codec_for(
        self, spec: TeamSpec, with_state: bool = False, state_images: bool = False
    ) -> TeamCodec:
        """A codec for a spec that fits, whose ids may be objects where saved ones are text."""
        groups = self.spec.groups
        configs = dict(zip(groups, self.groups, strict=True))
        spec = spec.regroup({x: map(self.spec.keys.__getitem__, groups[x]) for x in groups})
        codec = TeamCodec(
            spec.with_rows({name: configs[name].observation.max_rows for name in groups}),
            observations={name: configs[name].observation for name in groups},
            actions={name: configs[name].action for name in groups},
            with_state=with_state,
            state_images=state_images,
        )
        for group, settings in zip(codec.groups, self.groups, strict=True):
            if settings.has_skills:
                group.describer = describer(settings.skills, group.observations)
        return codec

    def blank_skills(self, *lead: int) -> tuple[Array, ...]:
        plans = self.learner.plans
        return tuple(np.zeros((*lead, plan.size, plan.skill_size), np.float32) for plan in plans)

    def blank_step(self, *lead: int) -> TeamStep:
        """A step of zeros, with the shapes of a real one."""
        frame = self.codec.blank_frame(*lead)
        shapes = jax.eval_shape(lambda: self.learner.initial_memory(*lead)[: len(self.groups)])
        memory = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        actions = tuple(plan.layout.blank_action(*lead, plan.size) for plan in self.learner.plans)
        notes = jax.tree.map(lambda x: np.zeros((*lead, *x.shape[1:]), x.dtype), self._notes)
        step = TeamStep(frame, actions, self.blank_skills(*lead), frame, memory, memory, notes)
        return self.windows.with_origin(step, None)

    @functools.cached_property
    def blank_row(self) -> TeamBatch:
        """One row of replay, made by the code that makes them all."""
        length = self.windows.length
        return jax.tree.map(
            lambda x: x[0] if length == 1 else x.repeat(length, axis=0),
            self.windows(self.blank_step(1), 1),
        )

    @property
    def row_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self.blank_row))

    @functools.cached_property
    def _notes(self) -> tuple[Notes, ...]:
        """The shapes of each group's notes, for one environment."""

        def act(key: Key) -> tuple[Notes, ...]:
            policy, memory = self.learner.policy(self.init(key)), self.learner.initial_memory(1)
            views, skills = self.codec.blank_frame(1).groups, self.blank_skills(1)
            return self.learner.act(policy, key, views, skills, memory, "explore").notes

        return jax.eval_shape(act, jax.eval_shape(jax.random.key, 0))

    @functools.cached_property
    def init(self) -> Callable[[Key], TeamState]:
        """`learner.init`, traced only once."""
        return jax.jit(self.learner.init)

    def _act(
        self,
        policy: Params,
        key: Key,
        tick: int,
        views: Sequence[View],
        skills: Sequence[Array],
        memory: Sequence[Memory],
        mode: Mode,
    ) -> TeamDecision:
        """`tick` makes a new key inside the compiled call: cheaper than a split outside."""
        return self.learner.act(policy, jax.random.fold_in(key, tick), views, skills, memory, mode)

    def _draw_skills(self, key: Key, tick: int, count: int, task_only: bool) -> tuple[Array, ...]:
        return self.learner.draw_skills(jax.random.fold_in(key, tick), count, task_only)

    def _check(self, central: bool) -> None:
        shared = [
            group for group in self.groups if group.has_skills and group.skills.scope == "team"
        ]
        if self.spec.turn_based and (self.joint or shared):
            joint = "mixer" if self.config.mixer != "none" else self.config.algo
            scope = "conventions" if any(x.conventions for x in shared) else "skills.scope=team"
            setting = "central_critic" if central else scope if shared else joint
            raise UsageError(
                f"{setting} needs agents that move at the same time, and this game is turn-based."
            )
        if len({(x.skill_reward, x.skills.count, x.skills.dimensions) for x in shared}) > 1:
            raise UsageError(
                "Groups with skills.scope=team share one skill, so they need the same method, "
                "skills.count and skills.dimensions."
            )
        for group, (name, agents) in zip(self.groups, self.spec.groups.items(), strict=True):
            if group.has_skills:
                group.skills.check_draw(name, len(agents))
        check_separate(
            self.config, self.groups, [len(agents) for agents in self.spec.groups.values()]
        )

    def _n_step(self, g: int) -> int:
        """Joint learning needs windows that end together, so every group takes the longest."""
        lengths = [group.steps_per_decision or group.n_step for group in self.groups]
        return (
            max((lengths[other] for other in self.learning), default=1)
            if self.joint
            else lengths[g]
        )

    def _setup(self, g: int) -> Setup:
        setup = make_setup(
            self.config, self.groups[g], self.codec.groups[g], self._n_step(g), self.offline
        )
        skills = stored_policies.stored_skills(
            self.groups[g], self.codec.groups[g].keys[0], self._stored_system
        )
        return dataclasses.replace(setup, stored_skills=skills)

    def _stored_system(self, config: Config) -> "System":
        return System(config, self.spec)

    def _team_learner(
        self, plans: Sequence[GroupPlan], with_partners: bool, one_value: bool
    ) -> TeamLearner:
        config, plain = self.config, TeamLearner(plans, self.codec.state_size)
        partners, size = config.partners, config.league.size
        if not (with_partners and (partners.stored or size)):
            return plain
        learning = [self.groups[g] for g in self.learning]
        sides = [seat_mask(self.codec, keys) for keys in self.sides.values()]
        if size:
            learners = {key for g in self.learning for key in self.codec.groups[g].keys}
            playing = sum(not learners.isdisjoint(keys) for keys in self.sides.values())
            stored_policies.check_league(playing, one_value)
        stored_policies.check_partners(config, learning, sum(plans[g].size for g in self.learning))
        policies = stored_policies.partners(partners.stored, self.codec, self._stored_system)
        pool = Pool(policies + [Architecture(plain, self.codec, self.codec)] * size)
        given = plans, self.codec.state_size, partners, pool, self.learning, sides
        if not size:
            return PartneredLearner(*given)
        needs = plain.groups[self.learning[0]].needs
        rollout = config.num_envs * (needs.sequences or (1,))[0]
        rollout *= len(self.spec.agents) if self.spec.turn_based else 1
        updates = config.steps // rollout if needs.on_policy else self._setup(0).updates
        return League(*given, size, updates)

    def _plan(self, g: int, setup: Setup, scale_rewards: bool) -> GroupPlan:
        group, codec, features = self.groups[g], self.codec.groups[g], self.features[g]
        layout, size, skills = codec.layout, len(codec.agents), None
        if features and group.skill_reward:
            width = features(self.codec.blank_frame().groups).shape[-1]
            reward, alone = group.skill_reward, len(self.spec.agents) == 1
            skills = skill_parts(self.config, group, reward, width, layout, setup, alone)
        task_share = skills.gate.task_share if skills and skills.gate else 0.0
        space = skills.model.space if skills else None
        if separate := group.has_skills and group.skills.separate:
            space, task_share = SkillSpace(group.skills.count), 1 / (group.skills.count + 1)
        central = group.base_needs.central_critic if group.central_critic and group.learns else None
        return GroupPlan(
            layout,
            size,
            learner_factory(group, size, setup, skills, scale_rewards and group.normalize_rewards),
            share_weights=group.share_weights or group.base_learner.is_a(GroupLearner),
            agent_ids=group.agent_ids,
            messages=group.network.messages > 0,
            # A learner that refuses one says so when it is built.
            central_critic="state and actions" if central == "refused" else central,
            central_images=group.central_images,
            state_images=self.codec.state_image_shapes,
            skills=space,
            team_skill=group.has_skills and group.skills.scope == "team",
            distinct_skills=group.skills.draw == "distinct" and not group.skills.dimensions,
            task_share=task_share if group.learns else 0.0,
            keeps_skill=not (group.learns or task_share),
            separate_skills=separate and group.learns,
            mixed_teams=group.conventions,
        )

    def _rule(self, g: int) -> GroupRule:
        needs = self.group_needs[g]
        one_step = self.needs.one_step if self.joint else needs.one_step
        return GroupRule(
            n_step=1 if one_step or self.needs.on_policy else self._n_step(g),
            discount=self.groups[g].discount,
            features=self.features[g] if self.groups[g].skill_reward else None,
            skills=self.groups[g].has_skills,
            scores=needs.scores,
            returns=needs.episode_returns,
            hold=self.groups[g].steps_per_decision,
            ordered=self.has_memory or self.needs.sequences is not None,
            starts=needs.episode_starts,
            halves=needs.episode_halves,
        )
