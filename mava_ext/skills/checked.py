"""Builds a skill reward. A user's is checked, so that a mistake is reported by name."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from mava_ext._settings import Settings
from mava_ext.errors import UsageError
from mava_ext.learners.base import Array, Key, Metrics, PyTree
from mava_ext.learners.checked import blaming, checked_update
from mava_ext.learners.losses import check_shape
from mava_ext.learners.registry import Plugin
from mava_ext.learners.setup import Setup
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.skills.base import SkillReward, SkillsConfig, SkillSteps
from mava_ext.specs.batches import Batch


def make_reward(
    plugin: Plugin, features: int, skills: SkillsConfig, config: Settings, setup: Setup
) -> SkillReward:
    build = functools.partial(plugin.code, features, skills, config, setup)
    model = build() if plugin.built_in else CheckedReward(plugin.name, build)
    if skills.dimensions and model.space.kind == "discrete":
        raise UsageError(
            f"The skills of {plugin.name} are discrete: set skills.count, not skills.dimensions."
        )
    return model


class CheckedReward(SkillReward[PyTree]):
    """A user's skill reward, with the same state."""

    def __init__(self, name: str, build: Callable[[], SkillReward]) -> None:
        with blaming(name, "__init__"):
            self.model = build()
            if not isinstance(getattr(self.model, "space", None), SkillSpace):
                raise TypeError("it should set self.space, such as to SkillSpace(skills.count)")
        self._name, self.space, self.fits_recent = name, self.model.space, self.model.fits_recent
        self.holds_out = self.model.holds_out
        if hasattr(self.model, "predict"):
            self.predict = self.model.predict

    def init(self, key: Key) -> PyTree:
        with blaming(self._name, "init"):
            return jax.tree.map(jnp.asarray, self.model.init(key))

    def reward(self, state: PyTree, key: Key, features: Array, skill: Array) -> Array:
        return self.model.reward(state, key, features, skill)

    def pay(self, state: PyTree, key: Key, batch: Batch) -> Array:
        with blaming(self._name, "reward"):
            rewards = self.model.pay(state, key, batch)
            assert batch.weights is not None
            check_shape(batch.weights.shape, rewards=rewards)
            return rewards

    def update(self, state: PyTree, steps: SkillSteps) -> tuple[PyTree, Metrics]:
        with blaming(self._name, "update"):
            return checked_update(state, self.model.update(state, steps))
