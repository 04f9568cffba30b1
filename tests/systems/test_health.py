"""The warnings of a run that fails without an error, each beside a run that must not get it."""

import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.assembly.system import System
from mava_ext.config.settings import Config
from mava_ext.envs.sources.source import EnvSource
from mava_ext.play.evaluation.chance import compare_with_random
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.evaluation.traces import Episode
from mava_ext.training.health import diagnose
from tests.envs.jax_toys import Lives
from tests.systems import tiny_runs
from tests.systems.made_runs import make_run


class Paying(tiny_runs.Noisy):
    """Each step pays `pay` times the action, and `flat`."""

    def __init__(self, pay=1.0, flat=0.0, shaping=None):
        super().__init__()
        self.pay, self.flat, self.shaping = pay, flat, shaping

    def reward(self, agent, action):
        return self.pay * float(action) + self.flat

    def info(self, agent):
        return {"shaped_reward": self.shaping}


@pytest.fixture
def train(tmp_path, caplog):
    def train(env_args, rate=0.01, **settings):
        settings = {"steps": 1024, "num_envs": 8, "log_every": 128, "discount": 0.5} | settings
        team = tiny_runs.train(
            tmp_path / "run",
            "tests.systems.test_health:Paying",
            env_args=env_args,
            algo="dqn",
            dqn={"learning_rate": rate, "target_update_every": 4},
            checkpoint={"every": 0},
            evaluation={"episodes": 8},
            **settings,
        )
        return team, caplog.messages

    return train


def test_a_run_that_learns_gets_no_warning_and_logs_what_chance_earns(train):
    team, warnings = train({})
    assert warnings == []
    assert team.metrics[-1]["eval_return"] == 8
    assert team.metrics[-1]["random_return"] == pytest.approx(4, abs=1.5)


def test_a_run_that_ends_at_chance_says_so(train):
    _, (warning,) = train({"pay": 0, "flat": 1})
    assert "no better than a random policy: its return is 4, against 4" in warning
    assert "normalize_rewards=true" in warning and "normalize_observations" not in warning


@pytest.mark.parametrize(
    ("given", "advice"), [({}, "raise steps or dqn.epsilon"), ({"shaping": 1}, "offers shaping")]
)
def test_a_run_with_no_reward_says_so_early_and_once(train, given, advice):
    _, (early, late) = train({"pay": 0} | given, steps=4096)
    assert "has seen no reward in 1,024 steps" in early and advice in early
    assert "no better than a random policy" in late


def test_a_run_that_has_had_only_shaping_is_not_warned_early(train):
    _, (late,) = train({"pay": 0, "shaping": 1}, shaping={"weight": 1})
    assert "no better than a random policy" in late


class Alternating(tiny_runs.Noisy):
    """Blind agents earn 1 for action 0 after 1, or 1 after 0."""

    def observation(self, agent):
        return np.zeros(1, np.float32)

    def reward(self, agent, action):
        return float(self.t > 1 and {action, self.received[-2][agent]} == {0, 1})


def test_a_policy_that_only_works_when_sampled_is_told_what_it_earns(tmp_path, caplog):
    """A coin between 0 and 1 earns 1.5, uniform play 2/3, and any one action nothing."""

    def coin(learners):
        learners[0].actor.params["policy_0"]["b"][..., 2] = -50

    env, rates = f"{__name__}:Alternating", {"sac.learning_rate": 1e-9, "warmup_steps": 900}
    start = make_run(tmp_path / "start", env, "sac", coin)
    settings = {"num_envs": 8, "env_workers": 0, "updates_per_step": 0.05, "evaluation.every": 0}
    team = mava_ext.train(
        env, steps=1024, out=tmp_path / "run", init_from=start, progress=False, **settings, **rates
    )
    (warning,) = (each for each in caplog.messages if "random" in each)
    earned = team.metrics[-1]["sampled_return"]
    assert earned == pytest.approx(1.5, abs=0.25) and "no better" not in warning
    assert f"works when it samples its actions: it then earns {earned:.4g}, against 0 " in warning


@pytest.mark.parametrize(
    ("greedy", "sampled", "told"), [(1, 9, True), (8, 9, False), (0, 0, False)]
)
def test_sampling_is_reported_where_it_gives_most_of_the_lead(greedy, sampled, told):
    rng = np.random.default_rng(0)

    def play(mean, count):
        blank = Episode(*[()] * len(Episode._fields))._replace(steps=10)
        return [blank._replace(returns=(x,)) for x in rng.normal(mean, 1, (count, 1))]

    comparison = compare_with_random(
        play(greedy, 10),
        np.ones(1, bool),
        lambda count, at_random: play(0 if at_random else greedy, count),
        20_000,
        sample=lambda count: play(sampled, count),
        training_return=sampled,
    )
    assert comparison.sampled_return == (pytest.approx(sampled, abs=0.4) if told else None)


def test_only_the_teams_own_episodes_are_reported_as_cut(caplog):
    source = EnvSource(Paying)
    system = System(Config(algo="random"), source.probe()[0])
    with Player(system, source, 1, 0) as player:
        (control,) = player.play(((),), 1, most_steps=2)
    assert control.cut and caplog.messages == []


def test_shaping_that_never_comes_is_pointed_out(train):
    _, (warning,) = train({}, shaping={"weight": 1})
    assert 'no info["shaped_reward"]' in warning


def test_values_past_what_the_rewards_allow_are_reported_once(train):
    _, warnings = train({}, rate=30.0)
    (warning,) = (each for each in warnings if "diverged" in each)
    assert "the rewards allow at most 4.07" in warning and "network.layer_norm=true" in warning


@pytest.mark.parametrize(("accuracy", "warned"), [(0.3, True), (0.9, False)])
def test_skills_that_earn_nothing_are_at_chance_only_if_they_are_not_told_apart(accuracy, warned):
    config = Config(env="CartPole-v1", algo="dads", skills={"count": 4})
    system = System(config, mava_ext.make_spec(config.env))
    (agent,) = system.spec.agents
    latest = {f"skill_reward/{agent}": 0.0, f"skill_accuracy/{agent}": accuracy}
    assert any("stay at chance" in line for line in diagnose(system, 1, latest, None)) == warned


def test_a_resumed_run_remembers_the_rewards_that_it_saw(train, caplog):
    team, _ = train({})
    mava_ext.resume(team.path, steps=1536, env_args={"pay": 0}, progress=False)
    assert "no reward" not in caplog.text and "diverged" not in caplog.text


def compare(team, random, seed=0):
    """Each argument gives the two agents' returns from a standard normal pair."""
    rng = np.random.default_rng(seed)

    def play(count, at_random):
        blank = Episode(*[()] * len(Episode._fields))._replace(steps=10)
        draws = rng.normal(size=(count, 2))
        return [blank._replace(returns=((random if at_random else team)(x),)) for x in draws]

    return compare_with_random(play(10, False), np.ones(2, bool), play, 20_000)


@pytest.mark.parametrize(("lead", "fewest", "most"), [(-1, 100, 100), (0, 90, 100), (0.5, 0, 2)])
def test_noise_is_seldom_taken_for_a_lead_or_a_lead_for_noise(lead, fewest, most):
    warned = sum(compare(lambda x: x + lead, lambda x: x, seed).no_better for seed in range(100))
    assert fewest <= warned <= most


def test_rivals_are_not_judged_by_their_sum():
    def zero_sum(x):
        return x[0] * np.array([1, -1])

    assert not compare(zero_sum, zero_sum).no_better
    assert not compare(lambda x: x + np.array([5, -9]), lambda x: x).no_better


class JaxPaying(Lives):
    """One step, which pays the action: 0 or 2."""

    def __init__(self):
        super().__init__({"a": 1}, limit=1)

    def step(self, key, state, actions):
        return super().step(key, state, actions)._replace(rewards=actions)


def test_compiled_play_is_random_only_when_asked():
    source = EnvSource(JaxPaying)
    system = System(Config(algo="dqn", network={"hidden": [4]}), source.build().spec)
    policy = system.learner.policy(system.init(jax.random.key(0)))
    with Player(system, source, 16, 0) as player:
        played = [player.play(policy, 16, at_random=x) for x in (False, True, False)]
    assert [len({each.team_return for each in side}) for side in played] == [1, 2, 1]
