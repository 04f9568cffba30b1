"""The layers of settings that lie between the defaults and what a user gives.

They are the recipe, the algorithm's own defaults and the tuning for the environment's family, or in
place of those the published settings.
"""

import fnmatch
import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic

from mava_ext._settings import Settings
from mava_ext.config.files import read_toml
from mava_ext.config.recipe import for_separate_skills, recipe
from mava_ext.config.settings import Config
from mava_ext.envs.survey import Survey
from mava_ext.errors import UsageError, suggest
from mava_ext.learners import registry
from mava_ext.learners.registry import Plugin
from mava_ext.skills.base import SkillReward
from mava_ext.skills.diayn import DIAYN

Layers = Iterator[tuple[str, Mapping[str, Any]]]
"""Labels and settings, weakest first."""
_COPIES_PER_SKILL = 8


class Default(str):
    """The label of a layer that the user did not write."""


class Chosen(Default):
    """The label of the layer in which `auto` chooses the algorithm. It gives the reason."""


class FromTable(Default):
    """The label of a layer from one of this folder's tables."""


class Preset(Settings):
    """One `[[preset]]` entry of a table."""

    name: str
    envs: tuple[str, ...] = ("*",)
    """Shell patterns for the environments that it applies to."""
    variant: str = ""
    """The variant that the run must ask for."""
    settings: dict[str, Any] = pydantic.Field(default_factory=dict)
    learner: dict[str, dict[str, Any]] = pydantic.Field(default_factory=dict)
    """More settings, by the learner inside any wrappers, such as `skills.learner`."""
    algo: dict[str, dict[str, Any]] = pydantic.Field(default_factory=dict)
    """More settings, by algorithm."""
    waits_one_episode: bool = False
    """Whether `replay.min_size` is the run's `episode_limit`."""

    def applies_to(self, env: str) -> bool:
        return any(fnmatch.fnmatchcase(env, pattern) for pattern in self.envs)

    def layers(self, kind: str, asked: Config) -> Layers:
        label = FromTable(f"{kind} '{self.name}'")
        yield label, self.settings
        for sections, used in ((self.learner, asked.base_learner), (self.algo, asked.algorithm)):
            for name, settings in sections.items():
                if used.is_a(registry.find(name).code):
                    yield label, settings


@functools.cache
def table(name: str) -> tuple[Preset, ...]:
    entries = read_toml(Path(__file__).with_name(f"{name}.toml"))["preset"]
    return tuple(Preset(**entry) for entry in entries)


def presets_for(asked: Config, task: Survey | None = None) -> list[tuple[str, Mapping[str, Any]]]:
    """The layers under what the user asked for. With a `task`, the recipe is among them."""
    chosen = _published(asked) if asked.preset == "reference" else _tuned(asked, task)
    return [*chosen, *_variants(asked)]


def methods_of(asked: Config) -> list[Plugin]:
    """The learner, and any wrapper or skill reward around it."""
    return [*filter(None, (asked.base_learner, asked.outer_wrapper, asked.skill_reward))]


def _tuned(asked: Config, task: Survey | None) -> Layers:
    classes = [cls for plugin in methods_of(asked) for cls in _parents_first(plugin)]
    if asked.skills.separate:
        # Each skill's learner is set up as it would be for the task alone.
        classes = [cls for cls in classes if cls is not SkillReward]
    built_in = [cls for cls in classes if cls.__module__.startswith("mava_ext.")]
    yield from _class_defaults(built_in)
    yield from _for_mixer(asked)
    if task:
        yield Default("recipe for a long run"), recipe(asked, task)
    yield from _class_defaults([cls for cls in classes if cls not in built_in])
    yield from _implied(asked)
    yield from _for_sharing(asked)
    for family in table("families"):
        if family.applies_to(asked.env):
            yield from family.layers("family", asked)
    if asked.skills.separate:
        yield Default("default for separate skills"), for_separate_skills(asked, task)


def _parents_first(plugin: Plugin) -> Sequence[type]:
    return inspect.getmro(plugin.code)[::-1] if inspect.isclass(plugin.code) else ()


def _class_defaults(classes: Sequence[type]) -> Layers:
    for cls in classes:
        if defaults := vars(cls).get("defaults"):
            yield Default(f"default of {cls.__name__}"), defaults


def _implied(asked: Config) -> Layers:
    """Defaults that follow from another setting."""
    if asked.network.memory:
        # A batch of sequences holds few episodes, and costs more than one of steps.
        yield Default("default with memory"), {"batch_size": 256, "updates_per_step": 0.125}
    is_diayn = asked.skill_reward is not None and asked.skill_reward.is_a(DIAYN)
    if is_diayn and asked.skills.whole_observation:
        # An observation often holds something that identifies the episode, such as its goal.
        yield Default("default for the whole observation"), {"skills.held_out": True}
    if asked.skills.separate and asked.base_needs.on_policy:
        copies = _COPIES_PER_SKILL * (asked.skills.count + 1)
        yield Default("default for separate skills"), {"num_envs": copies}
    if asked.skills.separate or not asked.keeps_to_task:
        return
    label = Default("default for skills that do the task")
    if asked.smerl.scale != "adaptive":
        yield label, {"normalize_rewards": True}
    if is_diayn:
        # In a replay full of skills that were alike, the first differences would be lost.
        yield label, {"skills.recent_share": 0.75, "replay.recent": 1_000}
    if asked.smerl.target != "auto":
        # Otherwise the task's reward makes a discrete policy certain before the skills differ.
        # Under an auto target this floor would lower the return that the target is measured from.
        yield label, {"sac.min_entropy": 0.3}
    elif asked.gated:
        # An auto target starts low, so every gate is open before the task is learned.
        yield label, {"smerl.initial_scale": 0.05}


def _for_sharing(asked: Config) -> Layers:
    if asked.in_sequence:
        yield Default("default for agents that update in sequence"), {"share_weights": False}
    elif asked.network.messages or not asked.agent_ids:
        yield Default("default with messages, or without agent_ids"), {"share_weights": True}


def _for_mixer(asked: Config) -> Layers:
    if asked.mixer != "none":
        # A longer window counts team-mates' random actions, and hides a payoff that needs them all.
        yield Default("default with a mixer"), {"n_step": 1}


def _published(asked: Config) -> Layers:
    presets = [preset for preset in table("reference") if preset.applies_to(asked.env)]
    for preset in presets:
        yield from preset.layers("reference", asked)
    yield from _for_sharing(asked)
    yield from _for_mixer(asked)
    if presets[-1].waits_one_episode:
        limits = [preset.settings.get("episode_limit") for preset in presets]
        limit = next(filter(None, (asked.episode_limit, *reversed(limits))))
        yield FromTable(f"reference '{presets[-1].name}'"), {"replay.min_size": limit}


def _variants(asked: Config) -> Layers:
    presets = [preset for preset in table("variants") if preset.applies_to(asked.env)]
    offered = [preset.variant for preset in presets if preset.variant]
    if asked.variant and asked.variant not in offered:
        raise UsageError(
            f"{asked.env or 'This run'} has no variant {asked.variant!r}. "
            f"{suggest(asked.variant, offered)}"
        )
    for preset in presets:
        if preset.variant in ("", asked.variant):
            yield from preset.layers("variant", asked)
