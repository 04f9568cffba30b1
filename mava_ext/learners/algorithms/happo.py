"""HAPPO (Kuba et al., 2022): agents take PPO's step one after another, in a random order.

Each agent's advantage is multiplied by the new-to-old ratios of the agents before it, so it answers
the policies that they now have. All share one critic, of the team's mean reward.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.learners.algorithms.ppo import PPO, PPOState, log_probability
from mava_ext.learners.base import Array, Key, Learner, Metrics, Params, PyTree
from mava_ext.learners.central import world_sets, world_size, world_vector
from mava_ext.learners.losses import masked_mean
from mava_ext.learners.optimisers import Trainable
from mava_ext.learners.setup import Setup
from mava_ext.learners.team import TeamLearner, TeamMetrics, TeamState, TeamUpdate
from mava_ext.learners.trees import mask_out, tree_where
from mava_ext.learners.wrappers.base import unwrap
from mava_ext.learners.wrappers.normalise import Normalised, NormalisedState
from mava_ext.specs.arrays import Layout, Observation
from mava_ext.specs.batches import Batch, Context, TeamBatch

# In a large team, a product of ratios could otherwise overflow.
_LARGEST_LOG_FACTOR = 5.0


class HAPPO(PPO):
    """One agent's policy. It has no critic: its team gives it `batch.advantage`."""

    needs = dataclasses.replace(PPO.needs, team_update="sequential")

    def init(self, key: Key) -> PPOState:
        state = super().init(key)
        params = {"policy": self.policy(state)}
        return state._replace(networks=Trainable.create(params, self.optimiser))

    def value(self, params: Params, observation: Observation, context: Context | None) -> Array:
        return jnp.zeros(len(observation.mask), jnp.float32)

    def advantages(self, state: PPOState, batch: Batch) -> tuple[Array, Array]:
        assert batch.advantage is not None
        return jnp.zeros_like(batch.advantage), batch.advantage

    def log_ratios(self, state: PPOState, key: Key, batch: Batch) -> Array:
        assert batch.notes is not None
        policy = self.policy(state)
        seen, _ = self.recurrence.step(policy, batch.observations, batch.memory)
        taken = batch.notes["sample"], batch.actions.discrete
        return log_probability(*self.distributions(policy, seen), *taken) - batch.notes["log_prob"]


class Sequential(TeamUpdate):
    """The team's critic learns first, and then each agent in turn. Its state is that critic's."""

    joint = scales_rewards = True

    def __init__(
        self, team: TeamLearner, setups: Mapping[int, Setup], normalize_rewards: bool
    ) -> None:
        super().__init__(team, setups, normalize_rewards)
        first, plans = self.learning[0], team.plans
        own_images = [x for plan in plans for x in plan.layout.images for _ in range(plan.size)]
        self._has_state = bool(team.state_size or plans[first].state_images)
        world = Layout(
            world_size(plans, team.state_size),
            images=plans[first].state_images if self._has_state else tuple(own_images),
            sets=world_sets(plans, team.state_size),
        )
        # The critic is that of a PPO learner that sees the world and has no action.
        config = _innermost(team.groups[first].learner).config
        setup = dataclasses.replace(setups[first], networks=setups[first].networks.for_the_world())
        self._critic = Normalised(world, lambda layout: PPO(layout, config, setup))
        # For each agent that learns: its group's place in `learning`, and its own in the group.
        self._agents = np.array(
            [(n, i) for n, g in enumerate(self.learning) for i in range(plans[g].size)], np.int32
        )

    def init(self, key: Key) -> NormalisedState:
        return self._critic.init(key)

    def update(
        self, state: NormalisedState, learners: TeamState, key: Key, batch: TeamBatch
    ) -> tuple[NormalisedState, TeamState, TeamMetrics]:
        team_key, critic_key, order_key, key = jax.random.split(key, 4)
        _, batch = self.team.prepare(learners, team_key, batch)
        state, rows, _ = self._critic.prepare(state, critic_key, self._team_steps(batch))
        ppo, inner = unwrap(self._critic, state, PPO)
        targets, advantages = ppo.advantages(inner, rows)
        inner, shared = ppo.optimise(inner, critic_key, rows, targets, advantages)

        def take_turn(carry: PyTree, turn: tuple[Array, Key]) -> tuple[PyTree, Metrics]:
            (group, agent), key = turn
            turns = [functools.partial(self._turn, g, batch, advantages) for g in self.learning]
            return jax.lax.switch(group, turns, carry, agent, key)

        order = jax.random.permutation(order_key, len(self._agents))
        turns = jnp.asarray(self._agents)[order], jax.random.split(key, len(order))
        start = tuple(learners), jnp.zeros_like(advantages)
        (learners, _), each = jax.lax.scan(take_turn, start, turns)

        each = jax.tree.map(lambda x: x[order.argsort()], each)
        each["critic_loss"] = jnp.full(len(order), shared["critic_loss"])
        each["unshared_rewards"] = jnp.full(len(order), self._unshared(batch, rows))
        metrics: list[Metrics] = [{} for _ in self.team.groups]
        for n, g in enumerate(self.learning):
            metrics[g] = {name: x[self._agents[:, 0] == n] for name, x in each.items()}
        return state._replace(inner=inner), learners, tuple(metrics)

    def _turn(
        self, g: int, batch: TeamBatch, advantages: Array, carry: PyTree, agent: Array, key: Key
    ) -> tuple[PyTree, Metrics]:
        """Updates one agent of group `g`. `carry` holds the team's states, and the log factor."""
        (learners, log_factor), group = carry, self.team.groups[g]
        before = jax.tree.map(lambda x: x[agent], learners[g])
        rows = jax.tree.map(lambda x: x[:, agent], group.prepare(batch.groups[g]))
        factor = jnp.exp(log_factor.clip(max=_LARGEST_LOG_FACTOR))
        after, metrics = group.learner.update(
            before, key, rows._replace(advantage=factor * advantages)
        )
        after = tree_where(jnp.any(rows.valid), after, before)
        log_factor += mask_out(group.learner.log_ratios(after, key, rows), rows.valid)
        states = jax.tree.map(lambda x, own: x.at[agent].set(own), learners[g], after)
        return ((*learners[:g], states, *learners[g + 1 :]), log_factor), metrics

    def _team_steps(self, batch: TeamBatch) -> Batch:
        """The team's steps as those of one agent, whose episode lasts while anyone is left."""
        valid, next_valid, first, rewards, discounts = (
            self._by_agent(batch, name)
            for name in ("valid", "next_valid", "first", "rewards", "discounts")
        )
        count, everyone = len(valid), batch.groups
        now = [rows.valid for rows in everyone], [rows.observations for rows in everyone]
        after = [x.next_valid for x in everyone], [x.next_observations for x in everyone]
        action = Layout(0).blank_action(count)
        return Batch(
            self._world_observation(batch.state, batch.state_images, *now),
            jax.tree.map(jnp.asarray, action),
            mask_out(rewards, valid).sum(axis=1) / jnp.maximum(valid.sum(axis=1), 1),
            mask_out(discounts, next_valid).max(axis=1),
            self._world_observation(batch.next_state, batch.next_state_images, *after),
            jnp.any(valid, axis=1),
            jnp.any(next_valid, axis=1),
            notes={"sample": jnp.asarray(action.continuous), "log_prob": jnp.zeros(count)},
            first=~jnp.any(valid & ~first, axis=1),
        )

    def _world_observation(
        self, state: Array, images: tuple[Array, ...], present: list, seen: list[Observation]
    ) -> Observation:
        if not self._has_state:
            each = (mask_out(x, on) for o, on in zip(seen, present, strict=True) for x in o.images)
            images = tuple(image for x in each for image in x.swapaxes(0, 1))
        mask = jnp.ones((len(state), 1, 1), bool)
        return Observation(world_vector(state, present, seen), images, mask)

    def _unshared(self, batch: TeamBatch, rows: Batch) -> Array:
        """The share of the rewards' mean square that the agents do not have in common."""
        rewards, valid = self._by_agent(batch, "rewards"), self._by_agent(batch, "valid")
        own, whole = (masked_mean(x**2, valid) for x in (rewards - rows.rewards[:, None], rewards))
        return own / jnp.maximum(whole, 1e-30)

    def _by_agent(self, batch: TeamBatch, field: str) -> Array:
        return jnp.concatenate([getattr(batch.groups[g], field) for g in self.learning], axis=1)


def _innermost(learner: Learner) -> Any:
    """The algorithm inside a learner's wrappers, and inside the checks around a plug-in."""
    inner = getattr(learner, "inner", None) or getattr(learner, "learner", None)
    return _innermost(inner) if inner else learner
