import gymnasium
import jax
import numpy as np
import pytest

from mava_ext.envs.adapters import gymnax
from mava_ext.envs.adapters.single import AGENT
from mava_ext.envs.jax_host import HostedJaxEnv
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from tests.extras import needs

pytestmark = pytest.mark.extra


@pytest.fixture(autouse=True)
def installed():
    needs("gymnax")


def fall(**args):
    """CartPole, always pushed right: the length, the last discount and the last angle."""
    env = HostedJaxEnv(gymnax.make("CartPole-v1", **args))
    moment, steps = env.reset(0), 0
    while moment.acting:
        moment, steps = env.step({AGENT: 1}), steps + 1
    return steps, moment.discounts[AGENT], moment.observations[AGENT][2]


def test_a_fall_terminates_even_at_the_limit_and_the_limit_alone_truncates():
    steps, discount, angle = fall()
    assert discount == 0 and angle < -0.2
    assert fall(max_steps_in_episode=steps)[:2] == (steps, 0)
    assert fall(max_steps_in_episode=steps - 1)[:2] == (steps - 1, 1)


def test_pendulum_equals_gymnasium_s():
    env, key = gymnax.make("Pendulum-v1"), jax.random.key(0)
    assert env.spec == EnvSource("Pendulum-v1").make().spec and env.episode_limit == 200
    state = env.reset(key)[0]
    original = gymnasium.make("Pendulum-v1")
    original.reset()
    original.unwrapped.state = np.array([state.theta, state.theta_dot])
    action = np.float32([1.5])
    mine, theirs = jax.jit(env.step)(key, state, {AGENT: action}), original.step(action)
    assert np.asarray(mine.observations[AGENT]) == pytest.approx(theirs[0], abs=1e-5)
    assert float(mine.rewards) == pytest.approx(theirs[1], abs=1e-5)


def test_arguments_reach_the_constructor_or_are_refused():
    assert gymnax.make("Catch-bsuite", rows=7).spec.agents[AGENT].observations.shape == (7, 5)
    with pytest.raises(UsageError, match="Did you mean 'gravity'"):
        gymnax.make("CartPole-v1", gravty=1)
    with pytest.raises(UsageError, match="Did you mean 'CartPole-v1'"):
        gymnax.make("CartPole-v2")
