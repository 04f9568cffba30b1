"""Wrappers that normalise: returns stay raw, and the scaling of observations is known."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from pettingzoo.utils import BaseParallelWrapper

from mava_ext import UsageError
from mava_ext.envs.adapters.normalisers import observation_scaling
from mava_ext.envs.base import TimestepLog
from mava_ext.envs.in_process import InProcessBatch
from mava_ext.envs.sources.source import EnvSource
from tests import toys
from tests.envs.driving import play, random_actions, source_and_codec


class Ramp(gymnasium.Env):
    """Shows 10 times the step, and pays 100 times it, for four steps: 1,000 in all."""

    observation_space, action_space = spaces.Box(0, 40, (1,)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([10 * self.t]), 100.0 * self.t, False, self.t == 4, {}


def normalised_and_clipped():
    return wrappers.ClipReward(wrappers.NormalizeReward(Ramp()), -1, 1)


class NormaliseRewards(BaseParallelWrapper):
    def step(self, actions):
        seen, rewards, *rest = self.env.step(actions)
        return seen, {agent: reward / 50 for agent, reward in rewards.items()}, *rest


class Centred(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean = np.zeros(1)

    def observation(self, observation):
        self.mean = 0.9 * self.mean + 0.1 * observation
        return observation - self.mean


def after_an_episode(make, isolated=False):
    source, codec = source_and_codec(make)
    source = EnvSource(make, isolated=True) if isolated else source
    with InProcessBatch(source, codec, [0], log=(log := TimestepLog())) as batch:
        frame = batch.reset()
        for _ in range(4):
            frame, _ = batch.step(
                random_actions(codec, frame, np.random.default_rng(0)), None, False
            )
        return frame.groups[0], log.outcomes[0], batch.statistics()


@pytest.mark.parametrize("isolated", [False, True])
def test_only_the_learner_sees_normalised_rewards(isolated):
    view, recorded, _ = after_an_episode(normalised_and_clipped, isolated)
    assert (view.reward.item(), view.score.item()) == (1, 1000)
    assert recorded.rewards == {"agent_0": 400}


def test_each_agent_of_a_team_keeps_its_own_raw_return():
    plain, scaled = (
        play(make, episodes=2).outcomes[-1].groups[0]
        for make in (toys.Scripted, lambda: NormaliseRewards(toys.Scripted()))
    )
    assert plain.score.all() and scaled.score.tolist() == plain.score.tolist()
    np.testing.assert_allclose(50 * scaled.reward, plain.reward)


def test_the_scaling_of_observations_is_the_wrappers():
    view, _, statistics = after_an_episode(
        lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(Ramp(), epsilon=3.0))
    )
    shift, scale = observation_scaling(statistics)
    np.testing.assert_allclose((40 - shift) / scale, view.observation.vector[0, 0], rtol=1e-6)


def test_a_reward_normaliser_does_not_scale_observations():
    assert observation_scaling(after_an_episode(normalised_and_clipped)[2]) is None


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: Centred(Ramp()), "Centred"),
        (
            lambda: wrappers.TransformObservation(wrappers.NormalizeObservation(Ramp()), abs, None),
            "NormalizeObservation",
        ),
    ],
)
def test_a_scaling_that_cannot_be_reproduced_is_refused(make, name):
    with pytest.raises(UsageError, match=f"environment's {name} scaled"):
        observation_scaling(after_an_episode(make)[2])
