import importlib
import types

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils import parallel_to_aec

from mava_ext import UsageError
from mava_ext.envs.sources.source import EnvSource, make_spec
from mava_ext.specs.arrays import Action
from tests import toys
from tests.envs.driving import assert_same, open_one, play
from tests.extras import needs


def scripted(moves):
    """A policy that gives every agent the next of `moves`."""
    moves = iter(moves)
    return lambda codec, frame, rng: tuple(
        Action(np.zeros((*view.acting.shape, 0)), np.full((*view.acting.shape, 1), move))
        for move in [next(moves)]
        for view in frame.groups
    )


@pytest.mark.parametrize(
    ("ending", "last"),
    [
        ("terminated", (1, 1, 0, 2)),
        ("truncated", (1, 1, 1, 2)),
        ("both", (1, 1, 0, 2)),
        ("vanished", (1, 0, 0, 1)),
    ],
)
def test_each_way_to_end_a_life(ending, last):
    moves = play(toys.Scripted, lives={"a": (0, 2, ending), "b": (0, 4)}).moves
    assert moves["a"] == [(0, 1, 1, 1), last]


def test_keys_that_are_not_live_agents_are_ignored():
    class Stray(toys.Arriving):
        def reset(self, seed=None, options=None):
            return tuple({"common": "junk", **part} for part in super().reset(seed))

        def step(self, actions):
            junk = {"common": True, "c": True, "d": True}
            return tuple(junk | part for part in super().step(actions))

    assert play(Stray).moves == play(toys.Arriving).moves


@pytest.mark.parametrize("repeats_flags", [True, False])
def test_an_environment_that_removes_nobody_still_ends(repeats_flags):
    class Forgetful(toys.Dying):
        def step(self, actions):
            result = super().step(actions)
            self.agents = self.possible_agents
            if repeats_flags:
                result[2]["a"] = self.t >= 2
            return result

    assert play(Forgetful, episodes=2).moves == play(toys.Dying, episodes=2).moves


def test_a_duck_needs_no_base_class_or_lists_of_agents():
    class Duck:
        def __init__(self):
            self._env = toys.Dying()
            self.observation_spaces = dict.fromkeys("ab", toys.box(1))
            self.action_spaces = dict.fromkeys("ab", spaces.Discrete(3))
            self.reset, self.step = self._env.reset, self._env.step

    assert make_spec(Duck) == make_spec(toys.Dying)
    assert play(Duck).moves == play(toys.Dying).moves


def test_the_state_is_in_the_spec_only_if_it_can_be_read():
    def state_of(**members):
        return make_spec(type("Env", (toys.Scripted,), members)).state

    assert state_of() is None
    assert state_of(state_space=toys.box(2)) is None
    assert state_of(state=np.zeros(2)) is None
    assert state_of(state=lambda self: "a word") is None
    assert state_of(state=lambda self: np.full(4, self.t)).shape == (4,)
    spread = make_spec("mpe/simple_spread")
    assert spread.state.shape == (54,) and spread.extras == {}


def test_the_final_state_is_kept_across_a_reset():
    outcomes = play(toys.Random).outcomes
    assert outcomes[-1].state.tolist() == [[len(outcomes), 0]]


def test_only_a_terminated_episode_may_lack_its_final_state():
    fragile = type("Fragile", (toys.Scripted,), {"state": lambda self: [1 / len(self.agents)]})
    assert play(fragile, lives={"a": (0, 2, "terminated")}).outcomes[-1].state.tolist() == [[1]]
    with pytest.raises(ZeroDivisionError):
        play(fragile, lives={"a": (0, 2, "truncated")})


def test_simple_spread_is_what_the_library_gives():
    batch, _ = open_one("mpe/simple_spread", max_cycles=4)
    team, raw = batch.envs[0], EnvSource("mpe/simple_spread", {"max_cycles": 4}).build()
    assert_same(list(team.reset(3).observations.values()), list(raw.reset(seed=3)[0].values()))
    for step in range(4):
        actions = dict.fromkeys(raw.agents, step)
        moment, (observations, rewards, *_) = team.step(actions), raw.step(actions)
        assert_same(list(moment.observations.values()), list(observations.values()))
        assert moment.rewards == rewards
    assert not moment.acting and moment.discounts == dict.fromkeys(raw.possible_agents, 1)
    assert batch.episode_limit == 4


@pytest.mark.extra
def test_multiwalkers_time_limit_is_a_truncation():
    needs("Box2D")
    moves = play("sisl/multiwalker", max_cycles=5).moves
    assert [move.discount for move in moves["walker_0"]] == [1] * 5
    assert play("sisl/multiwalker").moves["walker_0"][-1].discount == 0  # Random walkers fall.


def test_an_aec_environment_whose_agents_move_together_runs_in_parallel():
    assert play(lambda: parallel_to_aec(toys.Dying())).moves == play(toys.Dying).moves
    package = type(EnvSource("mpe/simple").build().unwrapped).__module__
    aec = importlib.import_module(package).env
    assert not make_spec(aec).turn_based
    assert play(aec).moves == play("mpe/simple").moves


def test_tictactoe_gives_each_player_its_own_moves():
    moves, outcomes, _ = play("classic/tictactoe", policy=scripted([0, 3, 1, 4, 2]))
    assert [move[1:3] for move in moves["player_1"]] == [(0, 1), (0, 1), (1, 0)]
    assert [move[1:3] for move in moves["player_2"]] == [(0, 1), (-1, 0)]
    assert len(outcomes) == 5 and make_spec("classic/tictactoe").turn_based
    second = outcomes[0].groups[0]
    assert second.acting.tolist() == [[False, True]]
    assert second.observation.mask[0, 1, 0].tolist() == [False] + [True] * 8


def test_rewards_gather_between_an_agents_turns():
    moves, outcomes, env = play(toys.Turns)
    assert moves == {
        "x": [(0, 3, 1, 3), (3, 2, 0, 5)],
        "y": [(1, 1, 0, 2)],
        "z": [(2, 2, 1, 4), (4, 1, 0, 5)],
    }
    assert env.retired == ["y", "x", "z"]
    # A return includes what was earned before the first move.
    assert outcomes[-1].groups[0].score[0].tolist() == [5, 2, 5]
    assert outcomes[-1].groups[0].observation.vector[0, :, 1].tolist() == [0, 1, 2]


def test_a_limit_ends_the_waiting_players_too():
    moves, outcomes, _ = play(toys.Turns, episode_limit=4)
    assert moves["x"][-1] == (3, 1, 1, 4) and moves["z"] == [(2, 2, 1, 4)]
    assert outcomes[-1].groups[0].observation.vector[0, :, 1].tolist() == [0, 1, 2]


def test_a_game_that_never_retires_its_players_still_ends():
    forgetful = type("Forgetful", (toys.Turns,), {"_was_dead_step": lambda *_: None})
    ends = {"x": 3, "y": 3}
    assert play(forgetful, ends=ends).moves == play(toys.Turns, ends=ends).moves
    with pytest.raises(UsageError, match=r"'y' has finished.*keeps giving it the turn"):
        play(forgetful)


def test_a_player_that_vanishes_has_terminated():
    class Abrupt(toys.Turns):
        def step(self, action):
            super().step(action)
            if self.t == 3:
                self.agents = []

    moves = play(Abrupt, ends={"x": 9, "y": 9}).moves
    assert moves["x"][-1][1:3] == (1, 0) and moves["y"][-1][1:3] == (2, 0)


@pytest.mark.parametrize(("end", "discounts"), [(None, [1, 1, 1]), (2, [1, 0]), (3, [1, 1, 0])])
def test_gymnasium_is_a_team_of_one(end, discounts):
    assert make_spec(toys.Counter).kind == "single"
    assert [move.discount for move in play(toys.Counter, end=end).moves["agent_0"]] == discounts


def test_taxis_mask_is_read_from_its_info():
    outcomes = play("Taxi", episode_limit=20).outcomes
    assert not any(outcome.groups[0].observation.mask.all() for outcome in outcomes)


@pytest.mark.parametrize("extras", [True, False])
@pytest.mark.parametrize("last_discount", [0.0, 1.0])
def test_id_mava_environments(extras, last_discount):
    moves, outcomes, env = play(toys.MavaStyle, extras=extras, last_discount=last_discount)
    assert moves["agent_1"] == [(0, 1, 1, 1), (1, 1, 0, 2)]
    assert moves["agent_0"][-1] == (3, 1, last_discount, 4)
    assert outcomes[-1].groups[0].observation.vector.shape == (1, 2, 1)
    assert outcomes[-1].state.tolist() == [[4, -4] if extras else []]
    assert list(make_spec(toys.MavaStyle, extras=extras).extras) == (["s_t"] if extras else [])
    assert len(set(env.seeds)) == 2


@pytest.mark.parametrize(("limit", "discount"), [(4, 1), (9, 0)])
@pytest.mark.parametrize("field", ["max_cycles", "episode_limit"])
def test_id_mavas_time_limit_is_a_truncation(field, limit, discount):
    def make():
        wrapper = toys.MavaStyle(last_discount=0.0)
        wrapper._environment = types.SimpleNamespace(step=None, **{field: limit})
        return wrapper

    assert play(make).moves["agent_0"][-1] == (3, 1, discount, 4)
