"""Turns any online learner into a skill learner."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from mava_ext.learners.base import (
    Array,
    Decision,
    Key,
    LearnerFactory,
    Memory,
    Metrics,
    Params,
    PyTree,
)
from mava_ext.learners.losses import check_shape, masked_mean
from mava_ext.learners.trees import minibatches, tree_where
from mava_ext.learners.wrappers.base import Wrapper
from mava_ext.networks.distributions import normal_noise
from mava_ext.skills.base import SkillReward, SkillSteps
from mava_ext.skills.baseline import BaselineState, ReturnBaseline, Starts
from mava_ext.skills.smerl import SMERL, Episodes, SMERLState
from mava_ext.specs.arrays import Layout, Observation
from mava_ext.specs.batches import Batch

UPDATES_PER_ROLLOUT = 8
"""The steps that a skill model takes on each rollout."""

Rows = TypeVar("Rows", SkillSteps, Starts)
Learn = Callable[[PyTree, Rows], tuple[PyTree, Metrics]]


class SkilledState(NamedTuple):
    inner: PyTree
    model: PyTree
    gate: SMERLState | tuple[()]
    baseline: BaselineState | None = None


class Skilled(Wrapper[SkilledState]):
    """Appends the skill to observations, and gives the skill reward, recomputed at each update.

    With a gate it is SMERL, which pays the task reward too. The zero skill earns only that.
    """

    def __init__(
        self,
        layout: Layout,
        make_inner: LearnerFactory,
        model: SkillReward,
        reward_scale: float = 1.0,
        gate: SMERL | None = None,
        blur: float = 0.0,
        baseline: ReturnBaseline | None = None,
        recent_share: float = 0.0,
    ) -> None:
        self.model, self.gate, self._baseline = model, gate, baseline
        self._reward_scale, self._blur = reward_scale, blur
        self._recent_share = 1.0 if model.fits_recent else recent_share
        # Among continuous skills, zero would look like its neighbours without a flag of its own.
        self._flags_task = bool(gate and gate.task_share) and model.space.kind != "discrete"
        vector = layout.vector + model.space.size + self._flags_task
        super().__init__(layout, make_inner, dataclasses.replace(layout, vector=vector))
        wants_recent = (self._recent_share > 0 or gate is not None) and not self.needs.on_policy
        self.needs = dataclasses.replace(
            self.needs,
            recent_rows=self.needs.recent_rows or wants_recent,
            episode_returns=gate.config.returns if gate else self.needs.episode_returns,
            episode_starts=self.needs.episode_starts or baseline is not None,
            episode_halves=self.needs.episode_halves or baseline is not None or model.holds_out,
        )

    def init(self, key: Key) -> SkilledState:
        inner_key, model_key = jax.random.split(key)
        gate = self.gate.init() if self.gate else ()
        baseline = (
            self._baseline.init(jax.random.fold_in(model_key, 1 << 16)) if self._baseline else None
        )
        return SkilledState(self.inner.init(inner_key), self.model.init(model_key), gate, baseline)

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        assert observation.skill is not None
        with_skill = self.show(observation, observation.skill)
        return self.inner.act(policy, key, with_skill, memory, greedy)

    def prepare(
        self, state: SkilledState, key: Key, batch: Batch
    ) -> tuple[SkilledState, Batch, Metrics]:
        recent = batch if batch.recent is None else batch.recent
        if self._blur:
            key, blur_key = jax.random.split(key)
            batch, recent = (blurred(blur_key, rows, self._blur) for rows in (batch, recent))
        has_skill = jnp.any(_skill(batch), axis=-1)

        steps = self._steps_to_fit(batch, recent)
        model_key, baseline_key = (jax.random.fold_in(key, i) for i in (1 << 16, 1 << 17))
        model, metrics = self._fit(self.model.update, state.model, model_key, steps)
        per_step = self._pay(state.model, key, batch)
        metrics["skill_reward"] = masked_mean(per_step[:, 0], batch.valid & has_skill)

        gate, baseline = state.gate, state.baseline
        if self._baseline and state.baseline is not None:
            baseline, baseline_metrics = self._fit(
                self._baseline.update, baseline, baseline_key, Starts.of(batch)
            )
            batch, recent = (
                self._baseline.remove(state.baseline, rows) for rows in (batch, recent)
            )
            metrics |= baseline_metrics
        if self.gate and isinstance(gate, SMERLState):
            first_steps = self._reward_scale * per_step[:, 0]
            gate = self.gate.note_skill_rewards(gate, first_steps, batch.valid & has_skill)
            gate, gate_metrics = self.gate.update(gate, batch, Episodes.of(recent))
            metrics |= gate_metrics

        converted = self._rewarded(gate, batch, per_step)
        if self.reads_recent and batch.recent is not None:
            newest = self._rewarded(gate, recent, self._pay(state.model, key, recent))
            converted = converted._replace(recent=newest)
        return SkilledState(state.inner, model, gate, baseline), converted, metrics

    def threshold(self, state: SkilledState) -> Array:
        """The return that skills are held to."""
        assert self.gate and isinstance(state.gate, SMERLState)
        return self.gate.threshold(state.gate)

    def _pay(self, model: PyTree, key: Key, batch: Batch) -> Array:
        """The skill reward [B, n] of each step in the windows."""
        per_step = self.model.pay(model, key, batch)
        assert batch.weights is not None
        check_shape(batch.weights.shape, skill_rewards=per_step)
        return per_step

    def _rewarded(self, gate: SMERLState | tuple[()], batch: Batch, per_step: Array) -> Batch:
        """The batch as the inner learner sees it, given each step's skill reward."""
        skill, weights = _skill(batch), batch.weights
        assert weights is not None
        has_skill = jnp.any(skill, axis=-1)
        paid = (weights > 0) & has_skill[:, None]
        rewards: Array = self._reward_scale * jnp.where(paid, weights * per_step, 0.0).sum(axis=-1)
        if self.gate and isinstance(gate, SMERLState):
            rewards = self.gate.reward(gate, batch, rewards)
        else:
            rewards = jnp.where(has_skill, rewards, batch.rewards)
        return batch._replace(
            observations=self.show(batch.observations, skill),
            rewards=rewards,
            next_observations=self.show(batch.next_observations, skill),
        )

    def show(self, observation: Observation, skill: Array) -> Observation:
        """The observation as the inner learner sees it."""
        flag = [~skill.any(axis=-1, keepdims=True)] if self._flags_task else []
        vector = jnp.concatenate([observation.vector, skill, *flag], axis=-1)
        return observation._replace(vector=vector, skill=None)

    def _steps_to_fit(self, batch: Batch, recent: Batch) -> SkillSteps:
        if self._recent_share in (0, 1):
            return SkillSteps.of(recent if self._recent_share else batch)
        rows = len(batch.valid)
        from_recent = jnp.arange(rows) < self._recent_share * rows
        newest = jax.tree.map(lambda x: x[:rows], SkillSteps.of(recent))
        return tree_where(from_recent, newest, SkillSteps.of(batch))

    def _fit(
        self, learn: Learn[Rows], model: PyTree, key: Key, steps: Rows
    ) -> tuple[PyTree, Metrics]:
        return fit(learn, model, steps, key if self.needs.on_policy else None)


def fit(
    learn: Learn[Rows], model: PyTree, steps: Rows, key: Key | None = None
) -> tuple[PyTree, Metrics]:
    """One update of a model. With a `key`, several on parts of a rollout, since those are few."""

    def update(model: PyTree, steps: Rows) -> tuple[PyTree, Metrics]:
        updated, metrics = learn(model, steps)
        # With no step to learn from, Adam's momentum would still move the model.
        return tree_where(jnp.any(steps.valid), updated, model), dict(metrics)

    if key is None:
        return update(model, steps)
    parts = minibatches(key, len(steps.valid), UPDATES_PER_ROLLOUT)
    model, metrics = jax.lax.scan(update, model, jax.tree.map(lambda x: x[parts], steps))
    return model, jax.tree.map(jnp.mean, metrics)


def blurred(key: Key, batch: Batch, deviation: float) -> Batch:
    """The batch, with noise on its features."""
    assert batch.features is not None
    if not deviation:
        return batch
    noise = deviation * normal_noise(key, batch.features.shape)
    return batch._replace(features=batch.features + noise)


def _skill(batch: Batch) -> Array:
    assert batch.skill is not None
    return batch.skill
