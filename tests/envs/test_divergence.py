"""A simulator that terminates with NaN ends its episode. Any other NaN is still an error."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from gymnasium import spaces

from mava_ext.envs.jax_env import JaxEnv, JaxStep
from mava_ext.errors import TrainingError
from mava_ext.specs import AgentSpec, TeamSpec
from tests.envs.driving import play
from tests.systems.tiny_runs import train


class Unstable(gymnasium.Env):
    """Pays 1 twice, and then gives NaN, with the flags in `ending`."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, ending):
        self.ending = ending

    def reset(self, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        if self.t < 3:
            return np.float32([self.t]), 1.0, False, False, {}
        return np.float32([np.nan]), np.nan, *self.ending, {}


class UnstableJax(JaxEnv):
    episode_limit = 9
    spec = TeamSpec(
        {"a": AgentSpec(specs.Array((1,), np.float32), specs.DiscreteArray(2))},
        state=specs.Array((1,), np.float32),
    )

    def reset(self, key):
        return jnp.zeros(1), {"a": jnp.zeros(1)}

    def step(self, key, state, actions):
        state = jnp.where(state < 2, state + 1, jnp.nan)
        return JaxStep(state, {"a": state}, 1 + 0 * state[0], jnp.isnan(state[0]))

    def global_state(self, state):
        return state


def test_a_python_simulator_goes_on_with_the_next_episode():
    moves = play(Unstable, episodes=2, ending=(True, False)).moves["agent_0"]
    assert moves == [(0, 1, 1, 1), (1, 1, 1, 2), (2, 0, 0, 2)] * 2


@pytest.mark.parametrize("ending", [(False, False), (False, True)])
def test_a_nan_that_a_target_would_need_stops_the_run(ending):
    with pytest.raises(TrainingError, match="at step 3 of its episode: reward is NaN"):
        play(Unstable, ending=ending)


def test_the_compiled_loop_learns_through_diverging_episodes(tmp_path):
    team = train(tmp_path, UnstableJax, algo="dqn", mixer="qmix", loop="compiled")
    assert team.metrics[-1]["updates"] and team.metrics[-1]["train_return"] == 2
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(team.params))
