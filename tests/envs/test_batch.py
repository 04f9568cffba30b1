from copy import deepcopy
from enum import Enum

import numpy as np
import pytest

from mava_ext import TrainingError, UsageError
from mava_ext.envs.base import TimestepLog
from mava_ext.envs.in_process import InProcessBatch
from mava_ext.envs.sources.source import EnvSource, make_spec
from mava_ext.specs import TeamSpec
from mava_ext.specs.arrays import Action
from mava_ext.specs.codec import TeamCodec
from tests import toys
from tests.envs.driving import (
    arrays,
    assert_same,
    open_one,
    play,
    random_actions,
    source_and_codec,
)


def run(batch, codec, steps):
    rng, pairs = np.random.default_rng(0), [(None, batch.reset())]
    for _ in range(steps):
        pairs.append(batch.step(random_actions(codec, pairs[-1][1], rng)))
    return pairs


def test_an_agent_that_dies_early_leaves_the_other_playing():
    moves, outcomes, _ = play(toys.Dying)
    assert moves["a"] == [(0, 1, 1, 1), (1, -1, 0, 2)]
    assert moves["b"] == [(t, 1, 1, t + 1) for t in range(5)]
    assert [outcome.over[0] for outcome in outcomes] == [False] * 4 + [True]


def test_score_and_moves_outlast_a_death_but_not_a_reset():
    outcome, start = run(*open_one(toys.Dying), steps=5)[-1]
    (view,) = outcome.groups
    assert view.score.tolist() == [[0, 5]] and view.moves.tolist() == [[2, 5]]
    assert view.done.tolist() == [[False, True]]
    assert_same(start, open_one(toys.Dying)[0].reset())


def test_agents_arrive_late_or_never():
    moves, outcomes, _ = play(toys.Arriving, episodes=2)
    assert moves["c"] == [(3, 1, 0, 4)] * 2
    assert moves["d"] == [] and len(moves["b"]) == 10
    absent = outcomes[0].groups[0].observation
    assert absent.mask.all() and absent.vector.tolist() == [[[1], [0], [0]]]


def test_a_finished_agent_may_not_return():
    with pytest.raises(UsageError, match=r"'a' at step 4 .*listed again"):
        play(toys.Returning)


def test_an_unannounced_agent_is_named():
    class Surprise(toys.Arriving):
        def __init__(self):
            super().__init__()
            del self.possible_agents

    with pytest.raises(UsageError, match=r"'c' appears at step 3.*possible_agents"):
        play(Surprise)


def test_an_episode_must_start_with_an_agent():
    with pytest.raises(UsageError, match="no agent to act"):
        play(toys.Scripted, lives={"late": (2, 4)})


def test_the_final_observation_is_kept_across_a_reset():
    moves = play(toys.Scripted, episodes=2, steps=3).moves["a"]
    assert [(move.before, move.after) for move in moves] == [(0, 1), (1, 2), (2, 3)] * 2


def test_an_episode_limit_truncates_but_a_termination_at_the_limit_wins():
    moves = play(toys.Dying, episodes=2, episode_limit=2).moves
    assert [move.discount for move in moves["a"]] == [1, 0] * 2
    assert moves["b"] == [(0, 1, 1, 1), (1, 1, 1, 2)] * 2


@pytest.mark.parametrize(("given", "expected"), [(None, 200), (50, 50), (900, 200)])
def test_the_limit_is_the_tighter_of_the_two(given, expected):
    assert open_one("Pendulum-v1", given)[0].episode_limit == expected
    assert len(play("Pendulum-v1", episode_limit=given).outcomes) == expected


@pytest.mark.parametrize("where", ["observation", "info"])
def test_masks_reach_the_frame_and_not_the_vector(where):
    for outcome in play(toys.Masked, where=where).outcomes:
        for view in outcome.groups:
            assert view.observation.mask.tolist() == [[[[True, False, True]]] * 2]
            assert view.observation.vector.shape == (1, 2, 1)


@pytest.mark.parametrize("where", ["observation", "info"])
def test_an_empty_mask_is_an_error_only_if_the_agent_must_act(where):
    last = play(toys.Masked, where=where, empty_at=5, ending="terminated").outcomes[-1]
    assert last.groups[0].observation.mask.all()
    with pytest.raises(UsageError, match=r"'a' at step 2 .*action_mask allows no action"):
        play(toys.Masked, where=where, empty_at=2)


def test_a_mask_of_the_wrong_size_is_named():
    class Short(toys.Masked):
        def mask(self):
            return [1, 1]

    with pytest.raises(UsageError, match=r"'a' at step 0 .*action_mask has 2 entries, not 3"):
        play(Short, where="info")


@pytest.mark.parametrize("space", toys.SPACES)
def test_every_space_can_be_observed_and_acted_in(space):
    # The toy asserts that each action lies in its space.
    played = play(toys.OddSpaces, episodes=2, observation=space, action=space)
    assert len({repr(actions["a"]) for actions in played.env.received}) > 1
    assert len({o.groups[0].observation.vector.tobytes() for o in played.outcomes}) > 1


def test_discrete_actions_keep_their_start():
    received = play(toys.OddSpaces, episodes=4, action="start").env.received
    assert {actions["a"] for actions in received} == {-1, 0, 1}


def test_images_stay_uint8():
    (image,) = open_one(toys.OddSpaces, observation="image")[0].reset().groups[0].observation.images
    assert (image.dtype, image.shape) == (np.uint8, (1, 2, 12, 12, 3)) and image.any()


@pytest.mark.parametrize("space", ["unbounded", "huge"])
def test_unbounded_actions_are_refused_at_once(space):
    with pytest.raises(UsageError, match=r"agent 'a' are unbounded.*action\.bounds"):
        open_one(toys.OddSpaces, action=space)


@pytest.mark.parametrize(
    ("field", "space"),
    [("observation", "text"), ("action", "text"), ("action", "graph"), ("action", "sequence")],
)
def test_spaces_without_a_shape_are_refused_by_name(field, space):
    with pytest.raises(UsageError, match=f"{field} space of agent 'a' is a {space.title()}"):
        make_spec(toys.OddSpaces, **{field: space})


def test_values_are_copied_and_cast():
    moves, outcomes, _ = play(toys.Sloppy)
    assert moves["a"] == [(0, 0.5, 1, 1), (1, -100, 1, 2), (2, -100, 1, 3)]
    blank = open_one(toys.Sloppy)[1].blank_frame(1)
    kinds = [[(a.dtype, a.shape) for a in arrays(frame)] for frame in (outcomes[0], blank)]
    assert kinds[0] == kinds[1]


@pytest.mark.parametrize("ids", toys.IDS)
def test_ids_keep_their_order_and_reach_the_environment_unchanged(ids):
    moves, _, env = play(toys.OddIds, ids=ids)
    assert make_spec(toys.OddIds, ids=ids).get_agent_ids() == toys.IDS[ids]
    assert list(map(repr, env.received[0])) == list(map(repr, toys.IDS[ids]))
    assert [moves[agent][0].reward for agent in toys.IDS[ids]] == list(range(len(moves)))


def test_a_saved_spec_drives_ids_that_json_cannot_hold():
    side = Enum("Side", "RED BLUE")
    source = EnvSource(toys.Scripted, {"lives": dict.fromkeys(side, (0, 2))})
    codec = TeamCodec(TeamSpec.from_json(make_spec(source).to_json()))
    batch = InProcessBatch(source, codec, [0])
    run(batch, codec, 1)
    assert list(batch.envs[0].env.received[0]) == [side.RED, side.BLUE]


def test_an_environment_that_does_not_fit_the_codec_is_refused():
    with pytest.raises(UsageError, match="agent 'a' is missing; agent 'c' is new"):
        InProcessBatch(EnvSource(toys.Arriving), TeamCodec(make_spec(toys.Dying)), [0])


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("nan", TrainingError, "observation is NaN"),
        ("nan_reward", TrainingError, "reward is NaN"),
        ("shape", UsageError, r"observation has shape \(2,\), but its space has \(1,\)"),
    ],
)
def test_bad_values_name_the_agent_field_and_step(fault, error, message):
    with pytest.raises(error, match=f"'b' at step 3 .*{message}"):
        play(toys.Faulty, fault=fault, at=3)


@pytest.mark.parametrize(
    ("reward", "error", "message"),
    [
        (1e39, TrainingError, "reward is infinite"),
        (np.ones(2), UsageError, r"reward is of shape \(2,\)"),
        (None, UsageError, "reward is None"),
        ("1", UsageError, "reward is '1'"),
    ],
)
def test_a_reward_must_be_one_finite_number(reward, error, message):
    with pytest.raises(error, match=f"'a' at step 1 .*{message}"):
        play(type("Odd", (toys.Scripted,), {"reward": lambda *_: reward}))


@pytest.mark.parametrize("reward", [np.float32(1), np.int8(1), np.ones(1), [1], True, np.True_])
def test_a_reward_may_have_any_numeric_type(reward):
    assert play(type("Odd", (toys.Scripted,), {"reward": lambda *_: reward})).moves["a"][0][1] == 1


def test_a_nan_in_a_dict_observation_names_its_key():
    class Broken(toys.Masked):
        def observation(self, agent):
            return {**super().observation(agent), "observation": np.float32([np.inf])}

    with pytest.raises(TrainingError, match=r"'a' at step 0 .*observation\.observation is NaN"):
        play(Broken)


def test_a_nan_in_the_state_is_reported():
    with pytest.raises(TrainingError, match="step 0, the global state is NaN"):
        play(type("Broken", (toys.Random,), {"state": lambda _: np.float32([0, np.nan])}))


def test_a_nan_action_never_reaches_the_environment():
    batch, _ = open_one(toys.Counter)
    batch.reset()
    with pytest.raises(TrainingError, match=r"'agent_0' at step 0 .*action is NaN"):
        batch.step((Action(np.full((1, 1, 1), np.nan), np.zeros((1, 1, 1), int)),))
    assert batch.envs[0].env.t == 0


def test_the_environments_own_exception_keeps_its_traceback():
    with pytest.raises(RuntimeError, match="the simulator broke") as caught:
        play(toys.Faulty)
    assert caught.traceback[-1].path.name == "toys.py"


def test_seeds_repeat_runs_but_not_episodes():
    source, codec = source_and_codec(toys.Random)
    batch = InProcessBatch(source, codec, [0, 1, 2])
    first = run(batch, codec, 30)
    assert_same(first, run(InProcessBatch(source, codec, [0, 1, 2]), codec, 30))
    seeds = [seed for env in batch.envs for seed in env.env.seeds[1:]]  # After the state's probe.
    assert len(set(seeds)) == len(seeds) > 15
    assert_same(batch.reset([0, 1, 2]), first[0])


def test_frames_are_never_changed_later():
    source, codec = source_and_codec(toys.Random)
    batch, rng = InProcessBatch(source, codec, [0, 1]), np.random.default_rng(0)
    frames = [batch.reset()]
    copies = deepcopy(frames)
    for _ in range(12):
        frames += batch.step(random_actions(codec, frames[-1], rng))
        copies += deepcopy(frames[-2:])
    assert_same(frames, copies)


def test_inactive_environments_stand_still():
    source, codec = source_and_codec(toys.Dying)
    batch = InProcessBatch(source, codec, [0, 1])
    before = run(batch, codec, 2)[-1][1]
    assert before.groups[0].done[:, 0].all()
    actions = random_actions(codec, before, np.random.default_rng(0))
    outcome, _ = batch.step(actions, active=np.array([True, False]))
    (view,) = outcome.groups
    assert not view.done.any() and not outcome.over.any() and view.acting[:, 1].all()
    assert view.reward.tolist() == [[0, 1], [0, 0]]
    assert view.moves[:, 1].tolist() == view.score[:, 1].tolist() == [3, 2]
    assert [env.env.t for env in batch.envs] == [3, 2]


def test_a_recorder_gets_copies_of_the_environments_own_values():
    source, codec = source_and_codec(toys.Sloppy)
    batch = InProcessBatch(source, codec, [0], log=(log := TimestepLog()))
    run(batch, codec, 3)
    assert log.outcomes[0].observations["a"].tolist() == [3]
    assert log.starts[0].observations["a"].tolist() == [0]
    assert log.actions[0] == batch.envs[0].env.received[-1]


def test_a_factory_must_build_a_new_environment_each_time():
    only = toys.Scripted()
    with pytest.raises(UsageError, match="same environment twice"):
        InProcessBatch(*source_and_codec(lambda: only), [0, 1])


def test_a_failed_start_closes_what_was_built():
    closed, built = [], []

    def make():
        if len(built) == 2:
            raise OSError("no licence left")
        built.append(toys.Scripted())
        built[-1].close = lambda: closed.append(True)
        return built[-1]

    with pytest.raises(OSError, match="licence"):
        InProcessBatch(EnvSource(make), TeamCodec(make_spec(toys.Scripted)), [0, 1, 2])
    assert len(closed) == 2
