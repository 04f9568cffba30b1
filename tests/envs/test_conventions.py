"""Teams, masks and endings, as libraries other than PettingZoo write them."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from mava_ext import UsageError
from mava_ext.envs.in_process import InProcessBatch
from mava_ext.envs.sources.source import EnvSource, make_spec
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.observations import ObservationConfig
from tests import toys
from tests.envs.conventions import Movers, Old, Packed, SaysParallel
from tests.envs.driving import play
from tests.extras import needs


def three_steps(reward):
    return [(t, reward, 1, t + 1) for t in range(3)]


@pytest.mark.parametrize("holder", ["tuple", "list", "dict", "shared"])
def test_a_gymnasium_environment_with_a_reward_for_each_agent_is_a_team(holder):
    moves, _, env = play(Packed, episodes=2, holder=holder)
    assert list(moves.values()) == [three_steps(1) * 2, three_steps(2) * 2]
    assert {type(actions) for actions in env.received} == {type(env.hold([0, 0]))}


@pytest.mark.parametrize("holder", ["tuple", "dict"])
def test_one_reward_makes_it_one_agent_and_a_setting_overrides_both(holder):
    assert play(Packed, holder=holder, shared_reward=True).moves == {"agent_0": three_steps(1)}
    team = EnvSource(Packed, {"holder": holder, "shared_reward": True}, kind="simultaneous")
    assert list(play(team).moves.values()) == [three_steps(1)] * 2
    alone = EnvSource(Packed, {"holder": holder}, kind="single")
    assert play(alone).moves == {"agent_0": three_steps(3)}


def test_a_kind_that_the_environment_cannot_have_is_refused():
    with pytest.raises(UsageError, match=r"env_kind is 'simultaneous'.*only be read as 'single'"):
        make_spec(EnvSource(toys.Counter, kind="simultaneous"))


def test_a_finished_agent_keeps_its_place_in_a_tuple_and_stays_finished():
    moves, _, env = play(Packed, first_dies_at=1)
    assert moves == {"agent_0": [(0, 1, 0, 1)], "agent_1": three_steps(2)}
    assert all(env.action_space.contains(actions) for actions in env.received)


def test_a_team_wide_info_reaches_every_agent():
    team = EnvSource(Packed).make()
    team.reset(0)
    infos = team.step({"agent_0": 0, "agent_1": 0}).infos
    assert infos["agent_0"] == infos["agent_1"] == {"clock": 1}


@pytest.mark.parametrize("holder", ["dict", "shared"])
def test_when_only_the_mover_is_observed_rewards_wait_for_its_turn(holder):
    assert make_spec(Movers, holder=holder).turn_based
    moves, outcomes, _ = play(Movers, holder=holder)
    assert moves["a"] == [(0, 2, 1, 2), (2, 2, 1, 4), (4, 1, 0, 4)]
    assert moves["b"] == [(1, 2, 1, 3), (3, 2, 0, 5)]
    assert outcomes[-1].groups[0].score.tolist() == [[5, 5]]


def test_a_limit_truncates_the_waiting_agent_too():
    assert play(Movers, episode_limit=3).moves["a"] == [(0, 2, 1, 2), (2, 1, 1, 2)]


def test_turns_are_noticed_though_everyone_moves_first():
    assert play(Movers, all_at_first=True).moves["b"][:2] == [(0, 1, 1, 1), (1, 2, 1, 3)]
    with pytest.raises(UsageError, match="env_kind=turn_based"):
        play(EnvSource(Movers, {"all_at_first": True}, kind="simultaneous"))


@pytest.mark.parametrize(
    "make",
    [
        toys.Counter,
        functools.partial(toys.Counter, end=2),
        toys.Dying,
        functools.partial(Packed, first_dies_at=2),
    ],
)
def test_the_old_gym_interface_gives_the_same_moves(make):
    moves, _, env = play(lambda: Old(make()), episodes=2)
    assert moves == play(make, episodes=2).moves
    assert len(set(env.seeds[-2:])) == 2


def test_only_an_environment_that_cannot_be_seeded_gets_a_warning(caplog):
    play(lambda: Old(toys.Counter()), episodes=2)
    assert not caplog.records
    play(lambda: type("Unseeded", (Old,), {"seed": None})(toys.Counter()), episodes=2)
    assert len(caplog.records) == 1 and "takes no seed" in caplog.text


def test_a_step_of_any_other_length_is_explained():
    short = type("Short", (toys.Counter,), {"step": lambda self, action: (0, 0, 0)})
    with pytest.raises(UsageError, match=r"step\(\) returned 3 values.*terminated, truncated"):
        play(short)


class MaskMethod(Packed):
    def action_masks(self):
        return np.array([0, 0, 1, 0, 1, 0], bool)


@pytest.mark.parametrize("shared_reward", [False, True])
def test_the_mask_method_is_obeyed_through_wrappers(shared_reward):
    def make():
        return gymnasium.wrappers.TimeLimit(MaskMethod(shared_reward=shared_reward), 9)

    assert set(play(make, episodes=3).env.unwrapped.received) == {(2, 1)}
    assert make_spec(make).mask_source == "action_masks()"


def test_a_turn_based_game_may_have_a_mask_method():
    game = type("Game", (toys.Turns,), {"action_masks": lambda self: [False, True]})
    assert play(game).outcomes[0].groups[0].observation.mask[0, 1].tolist() == [[False, True]]


def test_the_spec_says_where_masks_came_from():
    assert make_spec(toys.Masked, where="info").mask_source == "info"
    assert make_spec(toys.Masked, where="observation").mask_source is None


@pytest.mark.parametrize(
    ("mask", "allowed"),
    [
        (np.int8([0, 1, 2]), {(0, 1, 0), (0, 1, 1)}),
        (np.array([False, True, False]), {(0, 0, 0), (0, 1, 0)}),
        (np.int8([0, 1, 1, 0, 1, 1]), {(1, 0, 0), (1, 0, 1)}),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_a_mask_over_switches_is_obeyed(mask, allowed, nested):
    class Switches(toys.Scripted):
        def action_space(self, agent):
            return spaces.Dict(lamps=spaces.MultiBinary(3)) if nested else spaces.MultiBinary(3)

        def info(self, agent):
            return {"action_mask": {"lamps": mask} if nested else mask}

    taken = [actions["a"] for actions in play(Switches, episodes=4).env.received]
    assert {tuple(action["lamps"] if nested else action) for action in taken} == allowed


@pytest.mark.parametrize("holder", [spaces.Dict, spaces.Tuple])
def test_an_unsupported_entry_must_be_left_out(holder):
    by_name = holder is spaces.Dict
    text, clock = ("mission", "t") if by_name else ("0", "1")

    class Worded(toys.Scripted):
        def observation_space(self, agent):
            parts = {"mission": spaces.Text(9), "t": toys.box(1)}
            return holder(parts if by_name else parts.values())

        def observation(self, agent):
            return {"mission": "go", "t": [7.0]} if by_name else ("go", [7.0])

    spec = make_spec(Worded)
    for keys in ((), (text, clock)):
        with pytest.raises(
            UsageError, match=rf"'{text}', whose Text.*observation.keys=\[\"{clock}"
        ):
            TeamCodec(spec, {"team": ObservationConfig(keys=keys)})
    codec = TeamCodec(spec, {"team": ObservationConfig(keys=clock)})
    frame = InProcessBatch(EnvSource(Worded), codec, [0]).reset()
    assert frame.groups[0].observation.vector.tolist() == [[[7], [7]]]


def test_only_whole_numbers_may_arrive_in_an_integer_space():
    class Halves(toys.Scripted):
        def observation_space(self, agent):
            return spaces.Box(0, 9, (1,), np.int32)

        def observation(self, agent):
            return np.array([2.5 if self.t == 3 else self.t], float)

    with pytest.raises(UsageError, match=r"'a' at step 3 .*holds 2.5, but its space is of int32"):
        play(Halves)


@pytest.mark.parametrize("last_move", [4, 10**9])
def test_a_game_that_never_accumulates_its_rewards_is_refused(last_move, monkeypatch):
    monkeypatch.setattr("mava_ext.envs.adapters.turn_based._PATIENCE", 50)
    forgetful = type("Forgetful", (toys.Turns,), {"_accumulate_rewards": lambda self: None})
    with pytest.raises(UsageError, match="_accumulate_rewards"):
        play(forgetful, ends=dict.fromkeys("xy", last_move))


def test_a_game_that_wrongly_says_it_is_parallel_is_played_turn_by_turn():
    assert play(SaysParallel).moves == play(toys.Turns, ends={"x": 4, "y": 4}).moves
    blind = type("Blind", (SaysParallel,), {"observe": lambda self, agent: np.zeros(2)})
    assert not make_spec(blind).turn_based


def test_a_cycle_that_breaks_after_the_trial_names_the_setting():
    class LateEnding(SaysParallel):
        def __init__(self):
            super().__init__()
            self.ends = {"x": 201, "y": 201}

        def observe(self, agent):
            return np.zeros(2)

    with pytest.raises(UsageError, match="env_kind=turn_based"):
        play(LateEnding)
    assert len(play(EnvSource(LateEnding, kind="turn_based")).outcomes) == 201


@pytest.mark.extra
@pytest.mark.parametrize(
    ("name", "package", "limit"),
    [("lbf/8x8-2p-2f-coop", "lbforaging", 50), ("rware/tiny-2ag", "rware", 500)],
)
def test_lbf_and_rware_are_teams_with_a_time_limit_and_a_picture(name, package, limit):
    needs(package)
    moves = play(name).moves
    assert list(moves) == ["agent_0", "agent_1"]
    assert [move.discount for move in moves["agent_1"]] == [1] * limit
    team = EnvSource(name).make(render=True)
    assert (team.spec.container, team.episode_limit) == ("tuple", limit)
    pictures = [team.reset(seed) and team.render() for seed in (0, 1)]
    assert pictures[0].shape[-1] == 3 and (pictures[0] != pictures[1]).any()
    with pytest.raises(UsageError, match=f"Did you mean '{name}'"):
        make_spec(f"{name}x")
