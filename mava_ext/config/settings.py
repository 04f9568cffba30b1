"""Every setting of a run. A default is the best value that we know for an unknown task."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

import pydantic

from mava_ext._settings import (
    ONE_OR_MORE,
    Count,
    Fraction,
    LargeCount,
    LargeWhole,
    NonNegative,
    Positive,
    Settings,
    Whole,
)
from mava_ext.errors import UsageError
from mava_ext.learners import registry
from mava_ext.learners.algorithms.crr import CRRConfig
from mava_ext.learners.algorithms.dqn import DQNConfig
from mava_ext.learners.algorithms.ppo import PPOConfig
from mava_ext.learners.algorithms.sac import SACConfig
from mava_ext.learners.algorithms.sql import SQLConfig
from mava_ext.learners.base import Learner, Needs
from mava_ext.learners.group import GroupLearner
from mava_ext.learners.league import LeagueConfig
from mava_ext.learners.partners import PartnersConfig
from mava_ext.learners.registry import Plugin
from mava_ext.learners.wrappers.aquadem import AQuaDemConfig
from mava_ext.learners.wrappers.base import Wrapper
from mava_ext.learners.wrappers.hierarchy import HierarchyConfig
from mava_ext.networks.config import NetworkConfig
from mava_ext.runs.wandb_log import WandbConfig
from mava_ext.skills.base import SkillReward, SkillsConfig
from mava_ext.skills.conventions import Conventions
from mava_ext.skills.dads import DADSConfig
from mava_ext.skills.domino import DOMiNOConfig
from mava_ext.skills.metra import METRAConfig
from mava_ext.skills.smerl import SMERLConfig
from mava_ext.specs.actions import ActionConfig
from mava_ext.specs.observations import ObservationConfig

Auto = Literal["auto"]


class AgentConfig(Settings):
    """Settings that each group may change, under `groups.NAME`."""

    algo: str = "auto"
    """The [algorithm](algorithms.md), or a [plug-in](extending.md). `auto`
    [chooses one](choosing.md), which the run's config records. `random` never learns."""
    discount: Fraction = 0.98
    """The learner's discount, gamma."""
    n_step: Annotated[Count, pydantic.Field(le=1_000)] = 3
    """The most steps in one transition."""
    share_weights: bool = False
    """Whether a group's agents share one learner, which is told each agent's identity."""
    agent_ids: bool = True
    """Off, agents share weights and are not told who they are. The team then
    [plays at any size](entities.md#any-size)."""
    central_critic: bool = False
    """Whether critics also see the global state (or all observations), and the others' actions
    and skills. With `ppo` this is MAPPO, whose critic sees no actions."""
    central_images: bool = True
    """Whether a central critic that has no global state sees every agent's images."""
    normalize_observations: bool = True
    """Whether observations are standardised by running statistics."""
    normalize_rewards: bool = True
    """Whether rewards are divided by the running size of those that are not 0."""
    optimiser: str = "adam"
    """`adam`, `adamw`, `muon`, `muonw`, `rmsprop`, or a [function](extending.md) that makes an
    optax optimiser."""
    max_grad_norm: NonNegative = 0.0
    """Above 0, the norm to which each network's gradient is clipped."""
    learning_rate_schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How the networks' learning rates fall to 0 over the run."""
    frozen: str = ""
    """The folder of an earlier run, whose policy these agents follow without learning."""
    observation: ObservationConfig = ObservationConfig()
    action: ActionConfig = ActionConfig()
    network: NetworkConfig = NetworkConfig()
    sac: SACConfig = SACConfig()
    sql: SQLConfig = SQLConfig()
    dqn: DQNConfig = DQNConfig()
    ppo: PPOConfig = PPOConfig()
    crr: CRRConfig = CRRConfig()
    aquadem: AQuaDemConfig = AQuaDemConfig()
    hierarchy: HierarchyConfig = HierarchyConfig()
    skills: SkillsConfig = SkillsConfig()
    dads: DADSConfig = DADSConfig()
    metra: METRAConfig = METRAConfig()
    domino: DOMiNOConfig = DOMiNOConfig()
    smerl: SMERLConfig = SMERLConfig()

    def section(self, plugin: Plugin) -> Settings:
        """The settings of a method that this config names."""
        found = getattr(self, plugin.section, None) if plugin.settings.model_fields else None
        return plugin.settings() if found is None else found

    @property
    def algorithm(self) -> Plugin:
        """What `algo` names, without any gate."""
        return registry.algorithm(self.algo)[0]

    @property
    def gated(self) -> bool:
        """Whether the skill reward is under SMERL's gate."""
        return registry.algorithm(self.algo)[1]

    @property
    def keeps_to_task(self) -> bool:
        """Whether skills earn the task reward too, and are held near `smerl.target`."""
        plugin = self._algorithm_if(SkillReward)
        return (
            self.gated or self.conventions or getattr(plugin and plugin.code, "needs_task", False)
        )

    @property
    def conventions(self) -> bool:
        return self.algorithm.is_a(Conventions)

    @property
    def has_skills(self) -> bool:
        return self.algorithm.is_a(SkillReward) or self.conventions

    @property
    def chooses_skills(self) -> bool:
        """Whether it chooses among the skills of an earlier run."""
        return getattr(self.algorithm.code, "needs", Needs()).stored_skills

    @property
    def skill_reward(self) -> Plugin | None:
        if self.algorithm.is_a(SkillReward) and self.skills.reward != "auto":
            return registry.find(self.skills.reward)
        return self._algorithm_if(SkillReward)

    @property
    def outer_wrapper(self) -> Plugin | None:
        """The algorithm, if it wraps a learner of the user's choice, as AQuaDem does."""
        return self._algorithm_if(Wrapper)

    @property
    def base_learner(self) -> Plugin:
        """The learner inside all the wrappers."""
        if self.outer_wrapper:
            return registry.find(self.section(self.outer_wrapper).learner)  # type: ignore[attr-defined]
        return registry.find(self.skills.learner) if self.has_skills else self.algorithm

    @property
    def base_needs(self) -> Needs:
        """What is known of the base learner's needs before it is built."""
        return getattr(self.base_learner.code, "needs", Needs())

    @property
    def rollout_setting(self) -> str:
        """The dotted name of the setting that is its rollout's length, if the learner has one."""
        name = getattr(self.base_learner.code, "rollout_setting", "")
        return name and f"{self.base_learner.section}.{name}"

    @property
    def steps_per_decision(self) -> int:
        """Above 0, one of its learners decides only once in so many steps."""
        plugins = filter(None, (self.outer_wrapper, self.base_learner))
        return max(x.code.steps_per_decision(self.section(x)) for x in plugins)  # type: ignore[attr-defined]

    @property
    def learns(self) -> bool:
        return self.base_needs.data != "nothing" and not self.frozen

    @property
    def offline(self) -> bool:
        return self.base_needs.data == "dataset" and not self.frozen

    @property
    def looks_across(self) -> bool:
        """Whether an agent's action depends on what others in its group see."""
        return self.network.messages > 0 or self.base_learner.is_a(GroupLearner)

    @property
    def in_sequence(self) -> bool:
        """Whether agents update one after another."""
        return self.base_needs.team_update == "sequential"

    @property
    def mixable(self) -> bool:
        return getattr(self.base_learner.code, "td_parts", None) is not Learner.td_parts

    @property
    def plugins_used(self) -> list[Plugin]:
        network = self.network.torso, self.network.encoder_name
        named = self.algo, self.base_learner.name, *network, self.optimiser
        found = [registry.algorithm(name)[0] for name in named]
        return [*found, self.skill_reward] if self.skill_reward else found

    def _algorithm_if(self, base: type) -> Plugin | None:
        return self.algorithm if self.algorithm.is_a(base) else None


class ReplayConfig(Settings):
    """Where experience waits to be learned from. A step moves the whole team."""

    size: LargeCount = 1_000_000
    """The most steps kept. A shorter run takes only the room it needs, and a default that does
    not fit in memory is lowered."""
    episodes: Whole = 0
    """Above 0, replay holds this many episodes of full length instead."""
    min_size: Count = 128
    """Learning waits for this many steps."""
    recent: Count = 4_000
    """The newest steps, from which DADS fits its model and SMERL measures returns. SMERL widens
    it to 100 episodes, and separate skills to 30."""
    backend: Literal["auto", "memory", "reverb"] = "auto"
    """`auto` is Reverb under Launchpad, and otherwise the learner's own memory."""
    samples_per_insert: Annotated[NonNegative, pydantic.Field(le=1_000_000)] = 0.0
    """Above 0, the rows learned from for each row collected. It replaces `updates_per_step`."""
    priority_exponent: NonNegative = 0.0
    """Above 0, rows are drawn in proportion to their TD error raised to this."""
    importance_exponent: Fraction = 0.5
    """How fully importance weights undo the bias of those priorities."""
    rows_per_item: Annotated[Count, pydantic.Field(le=100_000)] | Auto = "auto"
    """Rows that Reverb stores and draws as one item. `auto` is 16, or 1 with priorities."""


class ShapingConfig(Settings):
    """What an environment gives as `info["shaped_reward"]`. It never counts in a return."""

    weight: NonNegative | Auto = "auto"
    """Multiplies it, at the start of the run, before it is added to the reward. `auto` is 1, and
    needs no shaping to be given. 0 ignores it."""
    fade: NonNegative = 0.5
    """The share of the run over which that weight falls to 0. With 0, it stays."""
    shared: bool = False
    """Whether each agent gets the sum of the whole team's."""

    @property
    def initial_weight(self) -> float:
        return 1.0 if self.weight == "auto" else self.weight


class TimeoutsConfig(Settings):
    """Seconds of silence after which a run saves and gives up."""

    start: Positive = 300.0
    """For an environment to be built, or a node to start."""
    stall: Positive = 600.0
    """For an environment's step, a node's round or evaluation, or a batch from Reverb."""


class EvaluationConfig(Settings):
    """Episodes that are played during training and at its end."""

    every: LargeWhole | Auto = "auto"
    """Steps between evaluations. `auto` is a tenth of the run; 0 evaluates only at the end."""
    episodes: Annotated[Whole, pydantic.Field(le=1_000_000)] = 10
    """Episodes in each. Skill learners play more at the end, to measure accuracy. 0 plays none."""
    greedy: bool = True
    """Whether they take each policy's best action, or sample as in training."""
    env: str = ""
    """Another environment to evaluate on, with the same spec."""
    env_args: dict[str, Any] = pydantic.Field(default_factory=dict)
    """Arguments for it; without `evaluation.env`, changes to those of the training environment."""


class CheckpointConfig(Settings):
    """A run also saves at its start, at its end, when it is stopped, and every five minutes."""

    every: LargeWhole | Auto = "auto"
    """Steps between checkpoints. `auto` is a tenth of the run; 0 leaves it to the clock."""
    keep: LargeCount = 3
    """How many of the newest checkpoints stay on disk."""
    replay: bool = True
    """Whether the newest checkpoint holds replay. Without it, a resumed run refills replay before
    it learns."""


class Config(AgentConfig):
    """The whole run."""

    env: str = ""
    """The environment."""
    env_args: dict[str, Any] = pydantic.Field(default_factory=dict)
    """Arguments for its constructor."""
    env_kind: Literal["auto", "single", "simultaneous", "turn_based"] = "auto"
    """How to read an environment that could be one agent or a team, or move together or in turn.
    `auto` decides from a few trial moves."""
    env_isolated: bool = False
    """Whether each copy gets a process of its own, as one does anyway if it fails to start."""
    dataset: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """The data that `crr` and `aquadem` learn from. Several are mixed."""
    init_from: str = ""
    """The folder of an earlier run to [start from](using-a-team.md#starting-from-a-run)."""
    init_step: LargeWhole | Literal["last", "best"] = "last"
    """Which of its checkpoints."""
    mixer: Literal["none", "vdn", "qmix"] = "none"
    """Trains the values of `dqn` agents together, through one joint value."""
    plugins: dict[str, str] = pydantic.Field(default_factory=dict)
    """Where the code of each registered plug-in is. A run discovers this."""
    preset: Literal["tuned", "reference"] = "tuned"
    """`reference` gives the published settings and losses, without this project's safeguards."""
    variant: str = ""
    """Another form of the task. `skills` (Ant and Humanoid) drops the healthy reward and the
    height limit, and shows the position. `blind` hides images. `entities` (SMAX) reads the
    units as sets."""
    steps: LargeCount = 200_000
    """Environment steps, each of which moves the whole team; offline, updates."""
    seed: Annotated[LargeWhole, pydantic.Field(lt=2**32)] = 0
    """Decides the whole run, unless it is distributed."""
    num_envs: Annotated[Count, pydantic.Field(le=100_000)] = 4
    """Copies of the environment that step together. A vector environment sets its own."""
    env_workers: Annotated[Whole, pydantic.Field(le=1_000)] | Auto = "auto"
    """Processes that step them. `auto` is one for each 8 environments, given spare cores.
    Results do not change."""
    loop: Literal["auto", "host", "compiled"] = "auto"
    """`auto` is the compiled loop for JAX environments, and the host loop for others."""
    compile_effort: Literal["auto", "full", "light"] = "auto"
    """On a CPU, `light` compiles sooner and trains more slowly. `auto` is `light` in short runs."""
    devices: Count | Literal["all"] = 1
    """Devices that share each batch, and the compiled loop's environments."""
    episode_limit: Whole = 0
    """Above 0, a time limit added to the environment."""
    reward_clip: NonNegative = 0.0
    """Above 0, the largest size of a step's reward that agents learn from. Returns are reported
    unclipped."""
    batch_size: Annotated[Count, pydantic.Field(le=1_000_000)] = 128
    """Steps in each update, for each agent. Sequences are drawn until they hold this many."""
    warmup_steps: LargeWhole = 1_000
    """Steps of random actions before learning starts."""
    updates_per_step: Annotated[Positive, pydantic.Field(le=1_000)] = 0.5
    """Updates for each environment step."""
    train_every: Annotated[Count, pydantic.Field(le=1_000_000)] = 32
    """Steps in a round. A round's updates are one compiled call."""
    log_every: LargeCount | Auto = "auto"
    """Steps between lines of metrics. `auto` is a hundredth of the run."""
    launcher: Literal["none", "ray", "launchpad"] = "none"
    """What places actors in other processes."""
    actors: Annotated[Count, pydantic.Field(le=1_000)] | Auto = "auto"
    """How many a launcher places, each with `num_envs` environments. `auto` is 2."""
    address: str = ""
    """The HOST:PORT of a Ray cluster to join. Without it, a Ray is started for this host only."""
    restarts: LargeWhole = 3
    """How often Ray replaces each lost actor before the run gives up."""
    launchpad_threads: bool = False
    """Whether Launchpad's nodes are threads of one process."""
    shaping: ShapingConfig = ShapingConfig()
    timeouts: TimeoutsConfig = TimeoutsConfig()
    replay: ReplayConfig = ReplayConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    partners: PartnersConfig = PartnersConfig()
    league: LeagueConfig = LeagueConfig()
    wandb: WandbConfig = WandbConfig()
    sides: dict[str, Annotated[tuple[Any, ...], ONE_OR_MORE]] = pydantic.Field(default_factory=dict)
    """Who plays together in a game with opposed [sides](sides.md): lists of ids, by name.
    By default they are found from ids and rewards. One side that lists everyone turns that off."""
    groups: dict[str, dict[str, Any]] = pydantic.Field(default_factory=dict)
    """For each group by name, its own values of the per-group settings. With `agents`, a list of
    ids, the entry makes a new group."""

    @property
    def update_rate(self) -> float:
        """Updates for each environment step."""
        return self.replay.samples_per_insert / self.batch_size or self.updates_per_step

    @property
    def group_model(self) -> type[AgentConfig]:
        """The class of a group's settings, with a section for each of this run's plug-ins."""
        return _with_sections(AgentConfig, self._sections)

    def for_group(self, name: str) -> AgentConfig:
        model = self.group_model
        changes = {k: value for k, value in self.groups.get(name, {}).items() if k != "agents"}
        return model.model_validate(
            merge(self.model_dump(include=set(model.model_fields)), changes)
        )

    def possible_groups(self) -> list[AgentConfig]:
        """The settings that groups may have, for use before the environment's groups are known."""
        return [self, *map(self.for_group, self.groups)]

    @property
    def _sections(self) -> "_Sections":
        fields = type(self).model_fields
        return tuple((name, type(fields[name].default)) for name in fields if _is_added(name))

    def __reduce__(self) -> tuple[Any, ...]:
        """Its plug-ins travel with it, since another process has not registered them."""
        names = [plugin.name for group in self.possible_groups() for plugin in group.plugins_used]
        names += filter(None, (group.skills.descriptor for group in self.possible_groups()))
        plugins = registry.export([*names, *self.plugins])
        return _unpickled, (plugins, self._sections, dict(self))


_Sections = tuple[tuple[str, type[Settings]], ...]
Model = TypeVar("Model", bound=AgentConfig)


def with_plugins(model: type[Model], plugins: Sequence[Plugin]) -> type[Model]:
    """`model`, with a section for each plug-in that has settings of its own."""
    sections: dict[str, type[Settings]] = {}
    for plugin in plugins:
        if not (isinstance(plugin.settings, type) and issubclass(plugin.settings, Settings)):
            raise UsageError(
                f"The `settings` of the plug-in {plugin.name!r} should be a subclass of "
                "mava_ext.learners.Settings."
            )
        fields, name = plugin.settings.model_fields, plugin.section
        taken = sections.get(name) if _is_added(name) else Config.model_fields[name].annotation
        if not fields or taken is plugin.settings:
            continue
        if taken or hasattr(Config, name):
            raise UsageError(
                f"The settings of the plug-in {plugin.name!r} would go under {name!r}, which is "
                "taken. Rename its class, or give it another name with mava_ext.register."
            )
        if required := [key for key, field in fields.items() if field.is_required()]:
            raise UsageError(f"The setting {required[0]} of {plugin.name!r} needs a default.")
        sections[name] = plugin.settings
    return _with_sections(model, tuple(sections.items()))


def _is_added(name: str) -> bool:
    return name not in Config.model_fields


@functools.cache
def _with_sections(model: type[Any], sections: _Sections) -> type[Any]:
    if not sections:
        return model
    fields: dict[str, Any] = {name: (section, section()) for name, section in sections}
    return pydantic.create_model(model.__name__, __base__=model, **fields)


def _unpickled(
    plugins: Mapping[str, Callable], sections: _Sections, values: dict[str, Any]
) -> Config:
    registry.install(plugins)
    return _with_sections(Config, sections).model_construct(**values)


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` on top, section by section."""
    merged = dict(base)
    for name, value in changes.items():
        both_sections = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = merge(base[name], value) if both_sections else value
    return merged
