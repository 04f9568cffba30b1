"""What `algo="auto"` chooses, and what a long run takes from a survey of its environment."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import mava_ext
from mava_ext.cli import main
from mava_ext.config.request import read_request
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.survey import survey
from mava_ext.learners import DQN, PPO

PAYOFFS = {
    "shared": lambda a, b: (a + b, a + b),
    "nearly shared": lambda a, b: (a + b, 2 * (a + b) + 0.1 * a),
    "own": lambda a, b: (a, b),
    "opposed": lambda a, b: (a - b, b - a),
    "none": lambda a, b: (0, 0),
}


class Pair:
    possible_agents = ("a", "b")

    def __init__(
        self, pay="shared", length=25, continuous=False, chance=1.0, scale=1.0, terminates=False
    ):
        self.terminates = terminates
        self.pay, self.length, self.chance, self.scale = pay, length, chance, scale
        self.actions = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def observation_space(self, agent):
        return Box(0, 1, (2,))

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.rng = ["a", "b"], 0, np.random.default_rng(seed)
        return self._each(np.zeros(2, np.float32)), self._each({})

    def step(self, actions):
        self.time += 1
        paid = self.scale * (self.rng.random() < self.chance)
        rewards = paid * np.array(PAYOFFS[self.pay](*self.rng.random(2)))
        over = self.time >= self.length
        self.agents = [] if over else self.agents
        flags = self._each(over and self.terminates), self._each(over), self._each({})
        return self._each(np.zeros(2, np.float32)), dict(zip("ab", rewards, strict=True)), *flags

    def _each(self, value):
        return dict.fromkeys("ab", value)


def config_of(steps=200_000, env=Pair, args=None, **settings):
    return read_request(
        None, {"env": env, "env_args": args or {}, "steps": steps, **settings}
    ).config


@pytest.mark.parametrize("scale", [1e-6, 1e4])
@pytest.mark.parametrize(
    ("pay", "lowest", "highest"),
    [("shared", 1, 1), ("nearly shared", 0.95, 1), ("own", -0.2, 0.2), ("opposed", -1.01, -0.99)],
)
def test_a_survey_measures_how_far_rewards_agree(pay, lowest, highest, scale):
    found = survey(EnvSource(Pair, {"pay": pay, "scale": scale}), 0, 2_000)
    assert lowest <= found.agreement <= highest
    assert (found.horizon, found.dense, found.ends_early) == (25, True, False)


def test_a_survey_waits_for_a_rare_reward_but_not_past_its_budget():
    rare = EnvSource(Pair, {"chance": 1 / 1_500})
    found = survey(rare, 25, 20_000)
    assert (found.agreement, found.dense) == (1, False)
    assert survey(rare, 25, 5).agreement is None


def test_a_survey_finds_limits_and_falls():
    pole = survey(EnvSource("CartPole-v1"), 0, 1_000)
    assert (pole.horizon, pole.ends_early, pole.agreement) == (500, True, None)
    endless = EnvSource(Pair, {"length": 10**9})
    assert [survey(endless, limit, 1_000).horizon for limit in (0, 40)] == [math.inf, 40]


@pytest.mark.parametrize(
    ("args", "settings", "expected"),
    [
        ({}, {}, ("dqn", "vdn", False)),
        ({}, {"algo": "auto"}, ("dqn", "vdn", False)),
        ({"pay": "nearly shared"}, {}, ("dqn", "vdn", False)),
        ({"pay": "own"}, {}, ("dqn", "none", False)),
        ({"pay": "none"}, {}, ("dqn", "none", False)),
        ({"pay": "opposed"}, {}, ("sac", "none", False)),
        ({}, {"sides": {"red": ["a"], "blue": ["b"]}}, ("sac", "none", False)),
        ({"continuous": True}, {}, ("sac", "none", True)),
        ({"continuous": True, "pay": "own"}, {}, ("sac", "none", False)),
        ({"length": 10**9}, {"episode_limit": 400, "steps": 10**6}, ("ppo", "none", False)),
        ({"length": 10**9}, {"episode_limit": 400}, ("dqn", "vdn", False)),
        ({}, {"steps": 20_000}, ("dqn", "vdn", False)),
        ({}, {"steps": 10_000}, ("sac", "none", False)),
        ({"continuous": True}, {"steps": 20_000}, ("sac", "none", False)),
        ({}, {"preset": "reference"}, ("sac", "none", False)),
        ({}, {"algo": "dqn"}, ("dqn", "none", False)),
        ({}, {"mixer": "none"}, ("dqn", "none", False)),
        ({}, {"mixer": "qmix", "steps": 500}, ("dqn", "qmix", False)),
        ({"pay": "own"}, {"sac.tau": 0.1}, ("sac", "none", False)),
        ({}, {"ppo.epochs": 1}, ("ppo", "none", False)),
        ({}, {"central_critic": True}, ("sac", "none", True)),
        ({}, {"groups.a.central_critic": True}, ("sac", "none", False)),
        ({}, {"groups.a.algo": "dqn", "dqn.tau": 0.1}, ("sac", "none", False)),
    ],
)
def test_auto_follows_the_task_and_whatever_was_set(args, settings, expected):
    config = config_of(args=args, **settings)
    assert (config.algo, config.mixer, config.central_critic) == expected


@pytest.mark.parametrize("algo", ["dqn", "sac", "ppo", "sql"])
def test_the_discount_follows_the_episode(algo):
    discounts = [
        config_of(args={"length": n, "chance": 0.1}, algo=algo).discount for n in (10, 100)
    ]
    assert discounts == [0.9, 0.97]
    assert config_of(algo=algo, discount=0.5).discount == 0.5


def test_an_episode_that_always_terminates_at_one_step_does_not_end_early():
    found = survey(EnvSource(Pair, {"terminates": True}), 0, 1_000)
    assert (found.horizon, found.ends_early) == (25, False)


def test_the_flag_auto_beats_a_files_algorithm(tmp_path):
    (tmp_path / "a.toml").write_text('env = "CartPole-v1"\nalgo = "ppo"')
    assert read_request(tmp_path / "a.toml", {"algo": "auto"}).config.algo == "dqn"


def test_a_name_changes_nothing():
    named, own = (config_of(env=x) for x in ("CartPole-v1", lambda: gymnasium.make("CartPole-v1")))
    assert named == own.model_copy(update={"env": named.env}) and named.algo == "dqn"


@pytest.mark.parametrize(("name", "parent"), [("dqn", DQN), ("ppo", PPO)])
@pytest.mark.parametrize("preset", ["tuned", "reference"])
def test_a_subclass_gets_its_parents_values_in_its_own_section(name, parent, preset):
    own = type("Child", (parent,), {})
    child, built_in = (config_of(10**6, algo=x, preset=preset) for x in (own, name))
    assert child.child == getattr(built_in, name) != parent.settings()


def test_a_subclasses_own_defaults_beat_the_recipe():
    class Slow(DQN.settings):
        learning_rate: float = 1e-5

    config = config_of(
        algo=type("Child", (DQN,), {"settings": Slow, "defaults": {"discount": 0.5}})
    )
    assert (config.child.learning_rate, config.child.epsilon, config.discount) == (1e-5, 0.03, 0.5)


def test_a_run_says_and_records_what_it_chose(tmp_path, capsys, caplog):
    stop = [lambda event: event.metrics["updates"] and event.stop()]
    settings = {"env_args": {"pay": "nearly shared"}, "evaluation.episodes": 0, "log_every": 200}
    mava_ext.train(Pair, out=tmp_path, callbacks=stop, **settings)
    line = "Chose dqn with mixer=vdn (auto, since actions are discrete, and the reward is shared)."
    assert (capsys.readouterr().err + caplog.text).count(line) == 1
    assert "rewards differ" not in caplog.text
    config = mava_ext.load(tmp_path).config
    assert (config.algo, config.mixer) == ("dqn", "vdn")
    with_partners = config_of(init_from=tmp_path, partners={"runs": [str(tmp_path)]})
    assert (with_partners.algo, with_partners.mixer) == ("dqn", "none")


def test_the_printed_config_gives_the_reason(capsys):
    assert main(["train", "--env", "Pendulum-v1", "--algo", "auto", "--print-config"]) == 0
    (line,) = (x for x in capsys.readouterr().out.splitlines() if x.startswith("algo ="))
    assert (
        line.split(None, 2)[2].split("#")[0].strip() == '"sac"' and "actions are continuous" in line
    )
