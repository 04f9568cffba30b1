"""SMERL: the task reward, plus the skill reward in episodes that did the task well enough.

    r = r_task + scale * [R >= target - margin] * r_skill

The paper fixes target and scale. Here either can be automatic:

- An `auto` target is the mean return of episodes that the team plays with the reserved zero
  skill, which earns no skill reward and so learns as plain SAC would.
- An `adaptive` scale is a Lagrange multiplier on the constraint that skills stay inside the
  margin. The task reward is then divided by its typical size, so its units do not matter.

DOMiNO uses the same target and multipliers, with no gate.
"""

from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import pydantic

from mava_ext._settings import Fraction, NonNegative, Number, Positive, Settings, Whole
from mava_ext.errors import UsageError
from mava_ext.learners.base import WHOLE, Array, Metrics
from mava_ext.learners.moments import Moments
from mava_ext.specs.batches import Batch

# How many updates the estimates of mean return remember.
_MEMORY = 50
# About how many episodes the recent rows come from.
_RECENT_EPISODES = 100
# The best mean so far is biased upward by noise, so the target decays toward the current mean.
_TARGET_DECAY = 5e-3
# Returns lag behind a change of scale, so a proportional term damps the multiplier's oscillation.
_DAMPING = 0.5
# An update from a whole rollout counts as this many from replay.
_ROLLOUT_SPEED = 25
# A skill reward that is smaller than this is amplified no further.
_SMALLEST_SKILL_REWARD = 0.1
# With a discount of 1, the steps after an episode's end count as this many.
_LONGEST_HORIZON = 100


class SMERLConfig(Settings):
    """What keeps skills to the task: under the gate of any `-smerl` algorithm, and in `domino`."""

    target: Number | str = pydantic.Field(default="auto", union_mode="left_to_right")
    """The return to stay near: a number, the folder of a run that learned the task, or `auto`."""
    margin: NonNegative | Literal["auto"] = "auto"
    """How far below the target an episode still earns skill reward. `auto` is a tenth of it."""
    scale: NonNegative | Literal["adaptive"] = "adaptive"
    """The weight of the skill reward. A number gives the paper's form, with raw task rewards."""
    returns: Literal["agent", "team"] = "agent"
    """Whose return opens the gate: the agent's own, or the mean of the team's."""
    task_share: Fraction = 0.2
    """With an `auto` target, the share of episodes played for the task alone."""
    target_episodes: Annotated[Whole, pydantic.Field(le=100_000)] = 200
    """Above 0, an `auto` target is a mean over about this many episodes, unless the newest are
    clearly better. At 0 it follows the best mean of the newest few, which is noisy."""
    initial_scale: Positive = 2.0
    """Where an adaptive scale starts. From a low start skills part later, and from a high one they
    may never find the task."""
    min_scale: Positive = 0.05
    """The least that an adaptive scale falls to."""
    max_scale: Positive = 10.0
    """The most that an adaptive scale rises to."""
    scale_learning_rate: Positive = 1e-3
    """The largest change in the log of an adaptive scale in one update."""
    per_skill: bool = True
    """Whether each discrete skill has an adaptive scale of its own, which follows its returns."""
    balance: bool = True
    """Whether, under an adaptive scale, a faint skill reward is amplified up to tenfold, and a
    scale above 1 shrinks the task reward instead of growing the sum."""
    start_baseline: bool = True
    """Whether a baseline is taken off each return: what a small network expects of its start."""
    pay_after_end: bool = True
    """Whether a good episode that terminates is paid as if its skill reward went on, so that
    skills gain nothing by lingering before a goal."""

    def check(self) -> None:
        """Refuses, for a new run, settings that cannot work together."""
        if self.target == "auto" and not self.task_share:
            raise UsageError(
                "An auto smerl.target is measured in episodes played for the task alone, and "
                "smerl.task_share is 0. Raise it, or give smerl.target as a number."
            )
        if self.task_share == 1 and self.target == "auto":
            raise UsageError("smerl.task_share is 1, so no episode would play a skill. Lower it.")
        if self.min_scale > self.max_scale:
            raise UsageError(
                f"smerl.min_scale ({self.min_scale:g}) is above smerl.max_scale "
                f"({self.max_scale:g}). Lower the first, or raise the second."
            )


class Episodes(NamedTuple):
    """The returns in rows of replay, weighted so that each finished episode counts once."""

    returns: Array
    skill: Array
    skilled: Array  # the weights of episodes that had a skill
    task_only: Array

    @classmethod
    def of(cls, batch: Batch) -> "Episodes":
        assert batch.skill is not None
        assert batch.episode_return is not None and batch.episode_length is not None
        weights = batch.valid / jnp.maximum(batch.episode_length, 1).astype(jnp.float32)
        has_skill = batch.skill.any(axis=-1)
        return cls(batch.episode_return, batch.skill, weights * has_skill, weights * ~has_skill)


class SMERLState(NamedTuple):
    target: Array
    log_scale: Array  # [K] with a scale for each skill
    task_return: Moments
    skilled_return: Moments  # [K] with a scale for each skill
    task_reward: Moments
    skill_reward: Moments | None = None  # for `balance` and `pay_after_end`


class SMERL:
    """The gate, and the running estimates behind an `auto` target and an adaptive scale.

    Args:
        config: The run's `smerl` settings.
        skills: The number of discrete skills; 0 if they are continuous.
        gated: Whether only episodes that reach the threshold earn skill reward.
        discount: The learner's.
        steps_per_update: How many new steps replay gains for each update; None with rollouts.
    """

    def __init__(
        self,
        config: SMERLConfig,
        skills: int = 0,
        gated: bool = True,
        discount: float = 0.99,
        steps_per_update: float | None = 1.0,
    ) -> None:
        self.config, self._gated, self._steps_per_update = config, gated, steps_per_update
        self.task_share = config.task_share if config.target == "auto" else 0.0
        self._scales = skills if config.per_skill else 0
        self._balanced = config.balance and config.scale == "adaptive"
        self._speed = _ROLLOUT_SPEED if steps_per_update is None else 1
        self._steps_after_end = discount / max(1 - discount, 1 / _LONGEST_HORIZON)

    def init(self) -> SMERLState:
        target = 0.0 if self.config.target == "auto" else float(self.config.target)
        empty = Moments.create()
        log_scale, skilled = jnp.log(jnp.float32(self.config.initial_scale)), empty
        if self._scales:
            log_scale, skilled = jnp.full(self._scales, log_scale), empty.repeated(self._scales)
        skill_reward = empty if self._balanced or self.config.pay_after_end else None
        return SMERLState(jnp.float32(target), log_scale, empty, skilled, empty, skill_reward)

    def reward(self, state: SMERLState, batch: Batch, skill_rewards: Array) -> Array:
        """[B]: the learner's reward, given each window's discounted skill reward [B]."""
        assert batch.skill is not None and batch.weights is not None
        assert batch.episode_return is not None
        task, good = batch.rewards, self.is_good(state, batch.episode_return)
        if self.config.scale == "adaptive":
            task = task * state.task_reward.unit_scale()
        if self._gated:
            skill_rewards = jnp.where(good, skill_rewards, 0.0)
        if self.config.pay_after_end and state.skill_reward is not None:
            # Each step after the end is paid one deviation above the mean skill reward.
            rate = state.skill_reward.mean + jnp.sqrt(state.skill_reward.variance)
            last_weight = jnp.where(batch.weights > 0, batch.weights, 1.0).min(axis=-1)
            ended = good & (batch.discounts == 0) & batch.skill.any(axis=-1)
            skill_rewards += ended * last_weight * self._steps_after_end * jnp.maximum(rate, 0.0)
        scale = self.scale(state)
        scale = batch.skill @ scale if scale.ndim else scale * batch.skill.any(axis=-1)
        if not self._balanced or state.skill_reward is None:
            return task + scale * skill_rewards
        size = jnp.clip(_root_mean_square(state.skill_reward), _SMALLEST_SKILL_REWARD, 1.0)
        return (task + scale * skill_rewards / size) / jnp.maximum(scale, 1.0)

    def note_skill_rewards(self, state: SMERLState, rewards: Array, valid: Array) -> SMERLState:
        """Follows the skill reward [B] of single steps, if a setting needs it."""
        if state.skill_reward is None:
            return state
        moments = state.skill_reward.update(rewards, valid, _MEMORY / self._speed * len(valid))
        return state._replace(skill_reward=moments)

    def update(
        self, state: SMERLState, batch: Batch, recent: Episodes
    ) -> tuple[SMERLState, Metrics]:
        memory = _MEMORY / self._speed * (recent.skilled + recent.task_only).sum() + 1.0
        weights = recent.skilled
        if self._scales:
            weights = recent.skilled * recent.skill.T  # [K, B]
            follow = jax.vmap(Moments.update, in_axes=(0, None, 0, None))
            skilled = follow(state.skilled_return, recent.returns, weights, memory / self._scales)
        else:
            skilled = state.skilled_return.update(recent.returns, weights, memory)
        state = state._replace(skilled_return=skilled)
        if self.config.target == "auto":
            horizon = memory / 2
            if self._steps_per_update is None:  # A rollout may hold less than one episode.
                horizon = jnp.maximum(horizon, self.task_share * _RECENT_EPISODES)
            task = state.task_return.update(recent.returns, recent.task_only, horizon)
            followed = self._follow_target(state, task, recent)
            target = jnp.where(state.task_return.rows > 0, followed, task.mean)
            state = state._replace(target=target, task_return=task)

        good = self.is_good(state, recent.returns)
        if self.config.scale == "adaptive":
            assert batch.weights is not None
            per_step = batch.rewards / jnp.maximum(batch.weights.sum(axis=-1), 1.0)
            step = self._speed * self.config.scale_learning_rate * self._slack(state)
            if self._gated:
                # Do not lower the scale while no episode earns skill reward.
                step *= _share(good, weights > 0)
            state = state._replace(
                log_scale=self._bounded(state.log_scale + step),
                task_reward=state.task_reward.update(per_step, batch.valid),
            )
        metrics = {
            "smerl_target": state.target,
            "smerl_threshold": self.threshold(state),
            "smerl_scale": self.scale(state).mean(),
        }
        if self._gated:
            # Short episodes are rare among rows, so one batch's own share would undercount them.
            metrics["gate_open"] = (good * recent.skilled).sum()
            metrics["gate_open" + WHOLE] = recent.skilled.sum()
        return state, metrics

    def margin(self, state: SMERLState) -> Array:
        margin = self.config.margin
        return 0.1 * jnp.abs(state.target) if margin == "auto" else jnp.float32(margin)

    def threshold(self, state: SMERLState) -> Array:
        """The least return that counts as doing the task."""
        return state.target - self.margin(state)

    def is_good(self, state: SMERLState, episode_return: Array) -> Array:
        reached = episode_return >= self.threshold(state)
        # An auto target means nothing until an episode has measured it.
        return reached & (state.task_return.rows > 0) if self.config.target == "auto" else reached

    def scale(self, state: SMERLState) -> Array:
        if self.config.scale != "adaptive":
            return jnp.float32(self.config.scale)
        return jnp.exp(self._bounded(state.log_scale + _DAMPING * self._slack(state)))

    def _follow_target(self, state: SMERLState, task: Moments, recent: Episodes) -> Array:
        """The target, moved toward `task`: the returns of the newest episodes of the task alone."""
        target, decay = state.target, self._speed * _TARGET_DECAY
        if not self.config.target_episodes:
            return jnp.maximum(task.mean, target + decay * (task.mean - target))
        rows = jnp.maximum((recent.skilled + recent.task_only > 0).sum(), 1)
        new_episodes = recent.task_only.sum() / rows * (self._steps_per_update or rows)
        rate = jnp.minimum(new_episodes / self.config.target_episodes, 1.0)
        target += rate * (task.mean - target)
        # Beyond the noise, the target jumps up to the mean, or decays down toward it.
        noise = 2.5 * jnp.sqrt(task.variance / (self.task_share * _RECENT_EPISODES))
        target -= decay * jnp.maximum(target - task.mean - noise, 0.0)
        return jnp.maximum(target, task.mean - noise)

    def _slack(self, state: SMERLState) -> Array:
        """In [-1, 1]: how far skills score above the middle of the margin."""
        half = self.margin(state) / 2
        slack = state.skilled_return.mean - (state.target - half)
        return jnp.clip(slack / jnp.maximum(half, 1e-30), -1.0, 1.0)

    def _bounded(self, log_scale: Array) -> Array:
        return jnp.clip(log_scale, jnp.log(self.config.min_scale), jnp.log(self.config.max_scale))


def _root_mean_square(moments: Moments) -> Array:
    return jnp.sqrt(moments.mean**2 + moments.variance)


def _share(flags: Array, weights: Array) -> Array:
    """The weighted share of `flags` [B], for each row of `weights` [..., B]."""
    return (flags * weights).sum(axis=-1) / jnp.maximum(weights.sum(axis=-1), 1e-30)
