"""Awkward environments, from `train` through the run folder to `act`.

The toys check every action that they are given, so a run that ends has given only valid ones.
"""

import json

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.classic.tictactoe import tictactoe

import mava_ext
from mava_ext import UsageError
from mava_ext.cli import main
from tests import toys
from tests.systems import tiny_runs as tiny

CROWD = ["alice", 0, "0", "a/b", ("red", 1), *range(7, 0, -1)]
IDS = ["red_tank_0", *CROWD, "red_scout_0"]


class Menagerie(toys.Scripted):
    """A crowd with odd ids and nested spaces, a tank with a mask in its info, and a scout with a
    mask, a goal and an image in its observation. Each earns its place in the team at each step."""

    given = []  # noqa: RUF012 - the crowd's actions, from every copy

    def __init__(self):
        super().__init__(dict.fromkeys(IDS, (0, 4)))
        nested = spaces.Dict({k: toys.SPACES[k]() for k in ("box", "binary", "grid", "nested")})
        goal = spaces.Dict(
            observation=toys.box(2),
            desired_goal=toys.box(3),
            achieved_goal=toys.box(4),
            camera=toys.OTHER_SPACES["image"](),
            action_mask=spaces.MultiBinary(3),
        )
        self.spaces = dict.fromkeys(CROWD, (nested, nested))
        self.spaces["red_tank_0"] = (toys.box(1), spaces.Discrete(3))
        self.spaces["red_scout_0"] = (goal, spaces.Discrete(3))

    def observation_space(self, agent):
        return self.spaces[agent][0]

    def action_space(self, agent):
        return self.spaces[agent][1]

    def observation(self, agent):
        seen = self.observation_space(agent).sample()
        return seen | {"action_mask": np.int8([1, 0, 1])} if agent == "red_scout_0" else seen

    def info(self, agent):
        return {"action_mask": np.int8([1, 0, 1])} if agent == "red_tank_0" else {}

    def reward(self, agent, action):
        if agent in CROWD:
            self.given.append(action)
        else:
            assert action != 1, f"{agent} took an illegal action"
        return float(IDS.index(agent))

    def reset(self, seed=None, options=None):
        for space, _ in self.spaces.values():
            space.seed(seed)
        return super().reset(seed)


@pytest.fixture(scope="module")
def menagerie(tmp_path_factory):
    keys = ["observation", "desired_goal", "camera"]
    return tiny.train(
        tmp_path_factory.mktemp("menagerie"),
        Menagerie,
        steps=48,
        normalize_observations=False,
        groups={"red_scout": {"observation": {"keys": keys}}},
        evaluation={"episodes": 1},
    )


def test_every_agent_learns_and_is_scored_under_its_own_id(menagerie):
    assert menagerie.spec.get_agents_by_type() == {
        "red_tank": ["red_tank_0"],
        "team": CROWD,
        "red_scout": ["red_scout_0"],
    }
    assert list(menagerie.scores["agents"].values()) == [4.0 * i for i in range(len(IDS))]
    first, last = tiny.arrays(menagerie.path, 0), tiny.arrays(menagerie.path)
    for g in range(3):
        name = f"learners/{g}/actor/params/policy_1/b"
        assert (first[name] != last[name]).any(axis=-1).all()
    assert any("image_0_conv_0" in name for name in tiny.differing(first, last))


def test_actions_reach_the_whole_of_each_dimension(menagerie):
    boxes = np.array([action["box"] for action in Menagerie.given])
    np.testing.assert_allclose([boxes.min(0), boxes.max(0)], [[0, -5], [1, 5]], atol=0.15)
    assert {int(action["nested"]["say"]["word"]) for action in Menagerie.given} == {-1, 0, 1}


def test_replay_holds_chosen_keys_byte_images_and_the_masks_of_targets(menagerie):
    rows = tiny.arrays(menagerie.path, name="replay")
    assert rows["groups/2/observations/vector"].shape == (48, 1, 2 + 3)
    image = rows["groups/2/observations/images/0"]
    assert (image.dtype, image.shape, image.max()) == (np.uint8, (48, 1, 12, 12, 3), 255)
    for g in (0, 2):
        assert set(rows[f"groups/{g}/actions/discrete"].flat) == {0, 2}
        assert (rows[f"groups/{g}/next_observations/mask"] == [True, False, True]).all()


def test_a_loaded_team_plays_with_the_environments_own_ids_and_values(menagerie):
    team, env = mava_ext.load(menagerie.path), Menagerie()
    assert [(type(agent), agent) for agent in team.spec.get_agent_ids()] == [
        (type(agent), agent) for agent in IDS
    ]
    observations, infos = env.reset(seed=0)
    while env.agents:
        actions = team.act(observations, infos=infos)
        np.testing.assert_equal(actions, menagerie.act(observations, infos=infos))
        observations, _, _, _, infos = env.step(actions)
    for only in range(3):
        mask = {"red_tank_0": {"action_mask": np.eye(3)[only]}}
        assert team.act({"red_tank_0": [0.0]}, infos=mask) == {"red_tank_0": only}


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("action=unbounded", ["'a'", "action.bounds"]),
        ("action=huge", ["'a'", "action.bounds"]),
        ("action=text", ["Text"]),
        ("action=graph", ["Graph"]),
        ("action=sequence", ["Sequence"]),
    ],
)
def test_a_space_that_cannot_be_used_is_refused_at_once(tmp_path, capsys, argument, words):
    env = ["--env", "tests.toys:OddSpaces", "--env-arg", argument]
    assert main(["train", *env, "--out", str(tmp_path / "run")]) == 2
    message = capsys.readouterr().err
    assert all(word in message for word in words), message
    assert not (tmp_path / "run").exists()


class Lives(toys.Scripted):
    """`a` dies at step 2, losing 3. `b` lasts. `c` lives from step 3 to 4. `d` never comes."""

    def __init__(self, longest=5, state=2):
        lives = {"a": (0, 2, "terminated"), "b": (0, longest), "c": (3, 4, "terminated"), "d": None}
        super().__init__(lives)
        self.state_space = toys.box(state)

    def reward(self, agent, action):
        return -3.0 if (agent, self.t) == ("a", 2) else 1.0

    def state(self):
        return np.full(self.state_space.shape, self.t, np.float32)


def train_lives(out, **changes):
    settings = {"algo": "diayn-smerl", "central_critic": True, "n_step": 2, "smerl": {"target": 1}}
    return tiny.train(out, Lives, **settings, **changes).path


@pytest.fixture(scope="module")
def lives(tmp_path_factory):
    return train_lives(tmp_path_factory.mktemp("lives"), steps=80)


def test_smerl_sees_each_agents_own_finished_life(lives):
    rows = tiny.arrays(lives, name="replay")
    valid, returns = rows["groups/0/valid"], rows["groups/0/episode_return"]
    assert valid[-5:].T.tolist() == [[1, 1, 0, 0, 0], [1] * 5, [0, 0, 0, 1, 0], [0] * 5]
    assert [set(returns[valid[:, i], i]) for i in range(4)] == [{-2}, {5}, {1}, set()]
    last = json.loads((lives / "metrics.jsonl").read_text().splitlines()[-1])
    assert [last[f"gate_open/{agent}"] for agent in "abc"] == [0, 1, 1]


def test_padding_reaches_no_parameter_optimiser_or_normaliser(lives):
    first, last = tiny.arrays(lives, 0), tiny.arrays(lives)
    del first["key"], last["key"]
    assert not tiny.differing(*({name: x[3] for name, x in s.items()} for s in (first, last)))
    assert all(np.isfinite(x).all() for x in last.values())
    name = "learners/0/inner/inner/critic/params/critic0_1/b"
    assert (first[name] != last[name]).any(axis=-1).tolist() == [True, True, True, False]
    # Agents observe the step, and `c` only ever acts at step 3.
    mean, variance = (last[f"learners/0/observation/{name}"] for name in ("mean", "variance"))
    np.testing.assert_allclose([mean[2, 0], variance[2, 0]], [3, 0], atol=1e-5)


def test_an_agent_that_never_played_has_no_score(lives, capsys):
    assert main(["evaluate", str(lives), "--episodes", "2", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["agents"] == {"a": -2, "b": 5, "c": 1, "d": None}
    assert scores["return"] == pytest.approx(4 / 3)


def test_a_central_critic_cannot_resume_with_another_global_state(lives):
    with pytest.raises(UsageError, match=r"the global state is .*3.*, not .*2"):
        mava_ext.resume(lives, 200, env_args={"state": 3})


def test_a_long_life_beside_a_short_one_is_waited_for_in_silence(tmp_path, caplog):
    train_lives(tmp_path, steps=128, env_args={"longest": 100})
    assert "episode_limit" not in caplog.text
    assert tiny.counters(tmp_path)["updates"] == 6


class Referee(tictactoe.raw_env):
    """The bare game, without the wrapper that forgives an illegal move by ending it."""

    def step(self, action):
        assert action is None or self.observe(self.agent_selection)["action_mask"][action]
        super().step(action)


def test_a_turn_based_game_trains_and_plays_legal_moves_only(tmp_path):
    team = tiny.train(tmp_path, Referee, steps=200, normalize_observations=False)
    assert tiny.counters(tmp_path)["updates"] > 0
    rows = tiny.arrays(tmp_path, name="replay")
    ends = rows["groups/0/valid"] & (rows["groups/0/discounts"] == 0)
    assert set(rows["groups/0/rewards"][ends]) >= {-1, 1}

    game, moves = Referee(), 0
    game.reset()
    for player in game.agent_iter():
        observation, _, over, _, _ = game.last()
        game.step(None if over else team.act({player: observation})[player])
        moves += not over
    assert 5 <= moves <= 9
    with pytest.raises(UsageError, match=r"central_critic .* turn-based"):
        tiny.train(tmp_path / "central", Referee, central_critic=True)


def test_an_environment_in_mavas_style_trains(tmp_path):
    run = tiny.train(tmp_path, toys.MavaStyle, steps=32).path
    assert any("policy" in name for name in tiny.differing(tiny.arrays(run, 0), tiny.arrays(run)))
    # The second agent leaves halfway through each episode.
    assert tiny.arrays(run, name="replay")["groups/0/valid"].sum(axis=0).tolist() == [32, 16]
