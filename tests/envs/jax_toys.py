"""Small JAX environments whose every value is known."""

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from mava_ext.envs.jax_env import JaxEnv, JaxStep
from mava_ext.specs import AgentSpec, TeamSpec
from mava_ext.specs.trees import CategoricalArray


class Lives(JaxEnv):
    """Agents see the time and earn 1 a step, until the step that `ends` names for each.

    It goes on paying the dead, shows them NaN, and uses Python numbers in its state.
    """

    def __init__(self, ends, cut=None, limit=5):
        self.ends, self.cut, self.episode_limit = ends, cut or {}, limit
        own = AgentSpec(specs.Array((1,), np.float32), specs.DiscreteArray(3, np.int64))
        self.spec = TeamSpec(dict.fromkeys(ends, own), state=specs.Array((2,), np.float32))

    def reset(self, key):
        state = {"time": 0, "half": 0, "key": key}
        return state, self._observe(state)

    def step(self, key, state, actions):
        time = state["time"] + 1
        state = {"time": time, "half": state["half"] + 0.5, "key": key}
        terminated = {agent: time == end for agent, end in self.ends.items()}
        truncated = {agent: time == self.cut.get(agent, -1) for agent in self.ends}
        return JaxStep(state, self._observe(state), 1, terminated, truncated)

    def action_masks(self, state):
        return {agent: jnp.array([1, 0, 1]) for agent in self.ends}

    def global_state(self, state):
        return jnp.array([state["time"], state["half"]])

    def _observe(self, state):
        time = jnp.array([state["time"]])
        return {agent: jnp.where(time > end, jnp.nan, time) for agent, end in self.ends.items()}


class Echo(JaxEnv):
    """Agents of two interleaved kinds, with ids that cannot be sorted, see what they last did."""

    episode_limit = 4

    def __init__(self):
        arm = AgentSpec(
            {
                "z": specs.Array((2,), np.float32),
                "a": CategoricalArray((), np.int64, -1, 1),
            },
            {
                "push": specs.BoundedArray((2,), np.float32, [0, -5], [1, 5]),
                "gear": CategoricalArray((), np.int64, -1, 1),
            },
        )
        sight = {
            "picture": specs.Array((6, 6, 3), np.uint8),
            "action_mask": specs.BoundedArray((4,), np.int8, 0, 1),
        }
        eye = AgentSpec(sight, specs.DiscreteArray(4, np.int64))
        self.spec = TeamSpec({0: arm, "eye": eye, ("x", 1): arm})

    def reset(self, key):
        rest = {"push": jax.random.uniform(key, (2,)), "gear": 0}
        return (), self._observe({0: rest, "eye": 0, ("x", 1): rest})

    def step(self, key, state, actions):
        rewards = {0: actions[0]["push"][1], "eye": actions["eye"], ("x", 1): -1}
        return JaxStep((), self._observe(actions), rewards, False)

    def action_masks(self, state):
        return {0: {"push": None, "gear": jnp.array([0, 1, 1])}}

    def _observe(self, actions):
        def arm(action):
            return {"z": action["push"], "a": action["gear"]}

        eye = {"picture": jnp.full((6, 6, 3), actions["eye"]), "action_mask": [1, 0, 1, 1]}
        return {0: arm(actions[0]), "eye": eye, ("x", 1): arm(actions["x", 1])}


class Coin(JaxEnv):
    """One agent sees the time and a draw made at reset, and ends at random."""

    episode_limit = 50
    spec = TeamSpec({"a": AgentSpec(specs.Array((2,), np.float32), specs.DiscreteArray(2))})

    def reset(self, key):
        state = jnp.array([0, jax.random.uniform(key)])
        return state, {"a": state}

    def step(self, key, state, actions):
        state = state.at[0].add(1)
        return JaxStep(state, {"a": state}, 1.0, jax.random.bernoulli(key, 0.3))
