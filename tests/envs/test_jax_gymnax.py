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


def test_an_object_is_read_with_its_params_and_usual_wrappers():
    library = needs("gymnax")
    wrappers = needs("gymnax.wrappers.purerl")
    env, params = library.make("Catch-bsuite")
    assert EnvSource(env).probe() == EnvSource("gymnax/Catch-bsuite").probe()
    wrapped = wrappers.LogWrapper(wrappers.FlattenObservationWrapper(env))
    spec, limit = EnvSource((wrapped, params.replace(max_steps_in_episode=4))).probe()
    assert spec.agents[AGENT].observations.shape == (50,) and limit == 4


def test_a_subclass_is_stepped_by_step_env_or_refused():
    environments = needs("gymnax.environments")

    class Doubled(environments.CartPole):
        def step_env(self, *args):
            observation, state, reward, *rest = super().step_env(*args)
            return observation, state, 2 * reward, *rest

    class OwnStep(environments.CartPole):
        def step(self, *args):
            return super().step(*args)

    class OwnClock(environments.CartPole):
        default_params = environments.CartPole().default_params.replace(max_steps_in_episode=1)

        def is_terminal(self, state, params):
            return jax.numpy.asarray(state.time >= 10)

    team = EnvSource(Doubled).make()
    team.reset(0)
    assert team.step({AGENT: 0}).rewards == {AGENT: 2}
    for env, message in ((OwnStep, "step_env"), (OwnClock, "max_steps_in_episode")):
        with pytest.raises(UsageError, match=message):
            EnvSource(env).probe()
