"""A user's file: a learner that looks across agents, an encoder, and a game for each."""

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from mava_ext import learners
from mava_ext.envs.jax_env import JaxEnv, JaxStep
from mava_ext.learners import Action, Choices, Decision, Trainable
from mava_ext.specs import AgentSpec, TeamSpec

AGENTS, CUES = ("ann", "bob"), 3


class Swap(JaxEnv):
    """Each agent sees its own cue, and earns 1 for naming the other's. Alone, that is chance."""

    episode_limit = 4
    spec = TeamSpec(
        dict.fromkeys(AGENTS, AgentSpec(specs.DiscreteArray(CUES), specs.DiscreteArray(CUES)))
    )

    def reset(self, key):
        cues = jax.random.randint(key, (2,), 0, CUES)
        return cues, dict(zip(AGENTS, cues, strict=True))

    def step(self, key, cues, actions):
        rewards = {a: 1.0 * (actions[a] == cues[1 - i]) for i, a in enumerate(AGENTS)}
        return JaxStep(*self.reset(key), rewards, dict.fromkeys(AGENTS, False))


class Listener(learners.GroupLearner):
    """Learns each action's reward from the sum of what the other agents present see."""

    needs = learners.Needs(actions="discrete", one_step=True)

    def __init__(self, layout, size, config, setup):
        self.network = setup.networks.mlp(layout.vector, (16, CUES), "values")
        self.optimiser = setup.optimiser(0.05)

    def init(self, key):
        return Trainable.create(self.network.init(key), self.optimiser)

    def policy(self, state):
        return state.params

    def values(self, params, observation):
        seen = observation.vector * observation.present[..., None]
        return self.network(params, seen.sum(axis=1, keepdims=True) - seen)[:, :, None]

    def act(self, policy, key, observation, memory, greedy):
        choices = Choices(3 * self.values(policy, observation), observation.mask)
        discrete = choices.mode() if greedy else choices.sample(key)
        return Decision(Action(jnp.zeros((*discrete.shape[:2], 0)), discrete))

    def update(self, state, key, batch):
        def loss(params):
            q = learners.chosen(self.values(params, batch.observations), batch.actions.discrete)
            error = learners.masked_mean((q - batch.rewards) ** 2, batch.valid)
            return error, {"critic_loss": error}

        return state.descend(loss, self.optimiser)


class ForgetsAgents(Listener):
    def act(self, *arguments):
        return jax.tree.map(lambda x: x[:, 0], super().act(*arguments))


class Crowd(JaxEnv):
    """An agent sees a set of three points, and earns 1 for naming the sign of their sum."""

    episode_limit = 4
    _seen = {"mood": specs.DiscreteArray(2), "points": specs.Array((3, 1), np.float32)}  # noqa: RUF012
    spec = TeamSpec({"ann": AgentSpec(_seen, specs.DiscreteArray(2))})

    def reset(self, key):
        points = jax.random.normal(key, (3, 1))
        return points, {"ann": {"mood": jnp.int32(1), "points": points}}

    def step(self, key, points, actions):
        reward = 1.0 * (actions["ann"] == (points.sum() > 0))
        return JaxStep(*self.reset(key), {"ann": reward}, {"ann": False})


class PoolSettings(learners.Settings):
    width: learners.Count = 4


class Pool(learners.Encoder):
    """Averages an embedding of each point, so that their order cannot matter."""

    settings = PoolSettings

    def __call__(self, observation):
        entries, rest = self.structure.split(observation.vector)
        pooled = learners.Dense(self.config.width, name="point")(entries["points"]).mean(axis=1)
        return jnp.concatenate([pooled, entries["mood"], rest], axis=-1)


class Unpooled(learners.Encoder):
    def __call__(self, observation):
        return self.structure.split(observation.vector)[0]["points"]
