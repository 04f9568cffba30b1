"""A JAX probe and one tiny config, for the tests of the compiled loop."""

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from mava_ext.envs.jax_env import JaxEnv, JaxStep
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.metrics import read_metrics
from mava_ext.specs import AgentSpec, TeamSpec

CUES = "tests.systems.cues:Cues"
AGENTS, LIMIT = ("ann", "bob"), 6
TINY = {
    "progress": False,
    "preset": "reference",
    "num_envs": 4,
    "train_every": 8,
    "updates_per_step": 0.5,
    "warmup_steps": 40,
    "batch_size": 32,
    "n_step": 3,
    "discount": 0.5,
    "network.hidden": [16],
    "skills.hidden": [8],
    "sac.learning_rate": 0.01,
    "sac.temperature": 0.05,
    "replay.size": 400,
    "replay.min_size": 16,
    "evaluation.episodes": 0,
}


class Cues(JaxEnv):
    """An agent earns 1 for repeating the cue that it sees. Each dies at random, on its own.

    `fault` spoils bob's `reward` or `mask` at step 3 of an episode.
    """

    episode_limit = LIMIT

    def __init__(self, death=0.2, fault="", continuous=False):
        self.death, self.fault, self.continuous = death, fault, continuous
        push = specs.BoundedArray((), np.float32, 0, 2)
        own = AgentSpec(
            specs.Array((4,), np.float32), push if continuous else specs.DiscreteArray(3)
        )
        self.spec = TeamSpec(dict.fromkeys(AGENTS, own), state=specs.Array((1,), np.float32))

    def reset(self, key):
        state = (0, jax.random.uniform(key, (2,)))
        return state, self._observe(state)

    def step(self, key, state, actions):
        cues, (draws, fates) = (3 * state[1]).astype(int), jax.random.uniform(key, (2, 2))
        state = (state[0] + 1, draws)
        rewards = {a: 1.0 * (jnp.round(actions[a]) == cues[i]) for i, a in enumerate(AGENTS)}
        rewards["bob"] = self._spoil("reward", state, jnp.inf, rewards["bob"])
        dead = dict(zip(AGENTS, fates < self.death, strict=True))
        return JaxStep(state, self._observe(state), rewards, dead)

    def action_masks(self, state):
        return {} if self.continuous else {"bob": self._spoil("mask", state, 0, jnp.ones(3))}

    def global_state(self, state):
        return state[1][:1]

    def _observe(self, state):
        # The last entry tells every row from every other.
        ann, bob = (jnp.append(jax.nn.one_hot((3 * x).astype(int), 3), x) for x in state[1])
        return {"ann": ann, "bob": bob}

    def _spoil(self, fault, state, bad, good):
        return jnp.where(state[0] == 3, bad, good) if fault == self.fault else good


def follows_cues(team):
    sights = [np.append(np.eye(3)[cue], (cue + 0.5) / 3) for cue in range(3)]
    infos = {agent: {"action_mask": np.ones(3, bool)} for agent in AGENTS}
    return all(
        team.act(dict.fromkeys(AGENTS, sight), infos=infos) == dict.fromkeys(AGENTS, cue)
        for cue, sight in enumerate(sights)
    )


def saved_rows(team):
    checkpoint = RunFolder(team.path).checkpoints.newest()
    return checkpoint.read("replay", team._system.blank_row, rows=True)


def lines(run):
    """A run's metrics, without the clock."""
    return [{k: v for k, v in line.items() if k != "seconds"} for line in read_metrics(run)]


def assert_close(first, second, tolerance=0.0):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(np.float64(a), np.float64(b), rtol=tolerance, atol=tolerance)
