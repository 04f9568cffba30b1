"""Teams in the forms of HARL and PyMARL."""

import numpy as np
import pytest
from gymnasium import spaces

from mava_ext import make_spec
from mava_ext.errors import UsageError
from tests.envs.driving import play
from tests.envs.whole_runs import surveyed, train_resume_and_load


class Battle:
    """Agents see the time, and share it as their reward. The last falls at step 1."""

    def __init__(self, agents=2, info=None):
        self.n_agents, self.last_info = agents, info or {}

    def seed(self, seed):
        self.seeded = seed

    def get_obs(self):
        return [np.array([self.t, i]) for i in range(self.n_agents)]

    def get_state(self):
        return np.full(4, self.t)

    def get_avail_actions(self):
        return [[0, 1, 1]] * (self.n_agents - 1) + [[0, 0, 0] if self.t else [0, 1, 0]]

    def move(self, actions):
        assert actions[:-1].all() and actions[-1] == (self.t == 0)
        self.t += 1
        return float(self.t), self.t == 3, self.last_info if self.t == 3 else {}


class Harl(Battle):
    def __init__(self, agents=2, info=None, own_states=False):
        super().__init__(agents, info)
        self.own_states = own_states
        self.observation_space = [[2, [1, 1], [1, 1]]] * agents
        self.share_observation_space = [spaces.Box(0, 9, (4,))] * agents
        self.action_space = [spaces.Discrete(3)] * agents

    def states(self):
        return [self.get_state() + i * self.own_states for i in range(self.n_agents)]

    def reset(self):
        self.t = 0
        return self.get_obs(), self.states(), self.get_avail_actions()

    def step(self, actions):
        (reward, done, info), n = self.move(np.squeeze(actions, axis=1)), self.n_agents
        dones, masks = [done] * (n - 1) + [True], self.get_avail_actions()
        return self.get_obs(), self.states(), [[reward]] * n, dones, [info] * n, masks


class Pymarl(Battle):
    def __init__(self, agents=2, info=None, limit=9):
        super().__init__(agents, info)
        self.limit = limit

    def seed(self):
        return 0

    def reset(self):
        self.t = 0

    def step(self, actions):
        assert actions.shape == (self.n_agents,)
        return self.move(actions)

    def get_env_info(self):
        return {"n_agents": self.n_agents, "n_actions": 3, "episode_limit": self.limit}

    def close(self):
        raise NotImplementedError


class Epymarl(Pymarl):
    def step(self, actions):
        reward, done, info = super().step(actions)
        return self.get_obs(), [reward] * self.n_agents, False, done, info


@pytest.mark.parametrize(
    ("env", "args", "discount"),
    [
        (Harl, {}, 0),
        (Harl, {"agents": 3}, 0),
        (Harl, {"info": {"bad_transition": False}}, 0),
        (Harl, {"info": {"bad_transition": True}}, 1),
        (Pymarl, {}, 0),
        (Pymarl, {"limit": 3}, 0),
        (Pymarl, {"info": {"episode_limit": True}}, 1),
        (Epymarl, {}, 1),
    ],
)
def test_even_a_fallen_agent_shares_the_reward_to_the_end(env, args, discount):
    played = play(env, episodes=2, **args)
    assert len(played.moves) == args.get("agents", 2)
    for moves in played.moves.values():
        assert moves == [(0, 1, 1, 1), (1, 2, 1, 2), (2, 3, discount, 3)] * 2
    assert played.outcomes[1].state.tolist() == [[2] * 4]


def test_states_that_differ_between_agents_are_joined():
    assert play(Harl, own_states=True).outcomes[0].state.tolist() == [[1] * 4 + [2] * 4]


def test_the_episode_limit_truncates_an_episode_that_goes_on():
    assert play(Pymarl, limit=2).moves["agent_0"] == [(0, 1, 1, 1), (1, 2, 1, 2)]


@pytest.mark.parametrize("env", [Harl, Pymarl])
def test_infos_are_measures_and_the_survey_sees_a_shared_reward(env):
    assert play(env, info={"battle_won": True}).outcomes[-1].measures["battle_won"] == 1
    found = surveyed(env)
    assert (found.horizon, found.agreement) == (3, 1)
    assert set(found.spec.masked.values()) == {"always"}


def test_a_seed_method_is_used_and_one_that_takes_no_seed_is_reported(caplog):
    assert play(Harl).env.seeded and not caplog.text
    make_spec(Pymarl)
    assert "takes no seed" in caplog.text


class Continuous(Harl):
    def __init__(self):
        super().__init__()
        self.action_space = [spaces.Box(-1, 1, (3,))] * 2

    def get_avail_actions(self):
        return None

    def step(self, actions):
        assert actions.shape == (2, 3)
        return super().step(np.array([[1], [self.t == 0]]))


def test_continuous_actions_have_no_masks():
    assert len(play(Continuous).outcomes) == 3


class Particles(Harl):
    """As in the on-policy repository: a state is declared, but the values are Gym's."""

    get_obs = property()

    def __init__(self):
        super().__init__(agents=3)
        self.observation_space = [spaces.Box(0, 9, (3,))] * 3

    def reset(self):
        return [np.zeros(3)] * 3

    def step(self, actions):
        return self.reset(), [1.0] * 3, [True] * 3, [{}] * 3


def test_three_observations_are_not_taken_for_harls_three_values():
    assert play(Particles).moves["agent_2"] == [(0, 1, 0, 0)]


@pytest.mark.parametrize("base", [Harl, Pymarl])
def test_a_step_of_another_length_is_refused(base):
    class Short(base):
        def step(self, actions):
            return super().step(actions)[:2]

    with pytest.raises(UsageError, match="returned 2 values"):
        play(Short)


@pytest.mark.parametrize("env", ["Harl", "Pymarl"])
def test_a_run_resumes_and_plays(env, tmp_path):
    team = train_resume_and_load(f"{__name__}:{env}", tmp_path / "run")
    assert team.evaluate(episodes=2)["return"] == 6
