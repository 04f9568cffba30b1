import json
import logging
import tracemalloc

import jax
import numpy as np
import pytest
from dm_env import specs

import mava_ext
from mava_ext import _memory
from mava_ext.adders.windows import GroupRule, Windows
from mava_ext.datasets import load_rows, native, read_spec, records
from mava_ext.datasets.formats import open_dataset
from mava_ext.errors import TrainingError, UsageError
from mava_ext.specs.actions import ActionConfig
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.team import AgentSpec, TeamSpec
from tests.datasets.reading import COUNTER, G, counting, moves, read
from tests.disks import files_no_larger_than
from tests.learners.batches import assert_same
from tests.toys import Counter, Dying, Masked, OddSpaces, Random, Scripted, Turns


@pytest.fixture
def save(tmp_path):
    def save(episodes, env=Counter, name="data"):
        return mava_ext.save_dataset(tmp_path / name, episodes, env)

    return save


def test_windows_end_with_their_episode(save):
    path = save([counting([1, 2]), counting([100], terminations=True)])
    assert moves(read(path, n_step=3)) == [(0, 2, 2, 0.5), (1, 2, 2, 1), (0, 1, 100, 0)]
    assert read(path).groups[0].actions.continuous.ravel().tolist() == [0.5] * 3


def test_a_reader_needs_only_json_and_numpy(save):
    path = save([counting([3, 4])])
    description = json.loads((path / "dataset.json").read_text())
    dtype = [(name, kind, tuple(shape)) for name, kind, shape in description["fields"]]
    stored = np.fromfile(path / "records.bin", dtype)
    assert (description["format"], description["episodes"]) == (1, 1)
    assert stored["0/observation/0"].tolist() == [[0], [1], [2]]
    assert stored["0/reward"].tolist() == [0, 3, 4]
    assert stored["0/acting"].tolist() == [True, True, False]
    assert read_spec([path]) == COUNTER


def test_datasets_mix_and_each_is_summed_up(save, caplog):
    paths = save([counting([1, 2]), counting([5])], name="a"), save([counting([7])], name="b")
    with caplog.at_level(logging.INFO, "mava_ext"):
        assert read(*paths).groups[0].rewards.ravel().tolist() == [1, 2, 5, 7]
    assert "2 episodes, 3 steps, mean return 4" in caplog.messages[0]


def test_the_reward_floor_applies_to_each_step_of_a_window(save):
    found = read(save([counting([-1, 4, 0])]), n_step=3, least_rewards={"agent": 2})
    assert found.groups[0].rewards.ravel().tolist() == [2 + 2 + 0.5, 4 + 1, 2]


@pytest.mark.parametrize("limit", [0, 4])
def test_the_reward_floor_applies_once_to_each_of_a_players_own_moves(tmp_path, limit):
    options = {"episodes": 1, "progress": False, "settings": {"episode_limit": limit}}
    path = mava_ext.record(env=Turns, out=tmp_path / "data", **options)
    floors = dict.fromkeys(read_spec([path]).groups, 8)
    found = read(path, n_step=5, least_rewards=floors)
    # The movers are x, y, z, x, z, and no move earns as much as the floor.
    expected = [[8 + 4, 8], [8], [8] if limit else [8 + 4, 8]]
    assert [[move[2] for move in moves(found, agent)] for agent in range(3)] == expected


def test_agents_join_and_leave(save):
    lives = {"a": counting([1], terminations=[True]), "b": counting([2, 3], steps=[1, 2])}
    episode = {
        field: {agent: own[field] for agent, own in lives.items() if field in own}
        for field in ("observations", "rewards", "terminations", "steps")
    }
    found = read(save([episode | {"actions": {"a": [2], "b": [0, 1]}}], Dying))
    assert found.groups[0].valid.tolist() == [[1, 0], [0, 1], [0, 1]]
    assert moves(found, 0) == [(0, 1, 1, 0)]
    assert moves(found, 1) == [(0, 1, 2, 1), (1, 2, 3, 1)]


def test_players_take_turns(save):
    episode = {
        "observations": {"x": [[0, 0], [2, 0], [3, 0]], "y": [[1, 1], [3, 1]]},
        "actions": {"x": [0, 1], "y": [1]},
        "rewards": {"x": [0, 1], "y": [-1]},
        "terminations": {"x": True, "y": True},
        "steps": {"x": [0, 2], "y": [1]},
    }
    found = read(save([episode] * 2, Turns), n_step=2)
    assert moves(found, 0) == [(0, 3, 0.5, 0), (2, 3, 1, 0)] * 2
    assert moves(found, 1) == [(1, 3, -1, 0)] * 2
    with pytest.raises(UsageError, match="two agents move at step 2"):
        save([episode | {"steps": {"x": [0, 2], "y": [2]}}], Turns, "clash")


def test_nested_values_come_as_lists_of_steps_or_as_nests_of_arrays(save):
    env = OddSpaces()
    seen = [env.observation_space("a").sample() for _ in range(3)]
    taken = [env.action_space("a").sample() for _ in range(2)]
    stacked = [jax.tree.map(lambda *x: np.stack(x), *steps) for steps in (seen, taken)]
    paths = [
        save([{"observations": {"a": o}, "actions": {"a": a}, "rewards": {"a": [1, 2]}}], env, name)
        for name, (o, a) in {"lists": (seen, taken), "arrays": stacked}.items()
    ]
    assert_same(*map(read, paths))
    moved = read(paths[0]).groups[0].actions.continuous[:, 0]
    np.testing.assert_allclose(moved, 2 * stacked[1]["move"][1] - 1, atol=1e-6)


def test_masks_follow_their_keys_when_a_dict_action_is_in_another_order(save, caplog):
    parts = {
        "turn": specs.DiscreteArray(3),
        "push": specs.BoundedArray((), np.float32, -1, 1),
        "fire": specs.BoundedArray((2,), np.int8, 0, 1),
    }
    legal = {"turn": [0, 0, 1], "push": [], "fire": [1, 0, 1, 1]}
    episode = counting([1], actions={"turn": [2], "push": [0.5], "fire": [[0, 1]]})

    def team(*orders):
        seen = specs.Array((1,), np.float32)
        actions = [{key: parts[key] for key in order} for order in orders]
        return TeamSpec({agent: AgentSpec(seen, own) for agent, own in enumerate(actions)})

    def saved(name, *orders):
        masks = [[[flag for key in order for flag in legal[key]]] * 2 for order in orders]
        fields = {field: dict.fromkeys(range(2), value) for field, value in episode.items()}
        return save([fields | {"action_masks": dict(enumerate(masks))}], team(*orders), name)

    usual = list(parts)
    found = read(saved("other", usual[::-1], ["push", "turn", "fire"]), spec=team(usual, usual))
    assert "skipped" not in caplog.text
    assert_same(found, read(saved("same", usual, usual)))


def test_a_dict_state_in_another_order_is_read_by_key(save):
    parts = {"place": specs.Array((2,), np.float32), "phase": specs.DiscreteArray(3)}
    stored, wanted = (
        TeamSpec(COUNTER.agents, state=dict(order), container="bare")
        for order in (reversed(parts.items()), parts.items())
    )
    path = save([counting([1], state={"place": [[5, 6], [7, 8]], "phase": [0, 2]})], stored)
    found = read(path, spec=wanted, with_state=True)
    assert found.state.tolist() == [[5, 6, 1, 0, 0]]
    assert found.next_state.tolist() == [[7, 8, 0, 0, 1]]


def without_last_observation(rewards, **fields):
    episode = counting(rewards, **fields)
    return episode | {"observations": 10 + episode["observations"][:-1]}


def test_an_episode_that_lacks_its_last_observation_is_whole_and_never_joined(save, caplog):
    cut = without_last_observation([1, 2, 3])
    ended = without_last_observation([4, 50], terminations=True)
    found = read(save([counting([9]), cut, ended, counting([7])]))
    assert moves(found) == [
        (0, 1, 9, 1),
        *[(10, 11, 1, 1), (11, 12, 2, 1), (12, 12, 3, 1)],
        *[(10, 11, 4, 1), (11, 11, 50, 0)],
        (0, 1, 7, 1),
    ]
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("rewards", [[0, 0, 1e-6], [-1, -1.5, -1, 30], [5]])
def test_a_final_payment_with_no_known_future_is_refused(save, rewards):
    with pytest.raises(UsageError, match=r"terminations=True .* T \+ 1 observations"):
        save([without_last_observation(rewards)] * 2)


def test_the_spec_says_who_had_masks(save):
    episode = counting([1], actions=[0])
    both = {field: dict.fromkeys("ab", value) for field, value in episode.items()}
    path = save([both | {"action_masks": {"b": np.ones((2, 3))}}], Scripted())
    assert open_dataset(path).layout.spec.masked == {"b": "always"}


def test_discounts_are_kept_and_multiply_within_a_window(save):
    path = save([counting([1, 8, 2], discounts=[0.25, 1, 0.5])])
    assert moves(read(path)) == [(0, 1, 1, 0.25), (1, 2, 8, 1), (2, 3, 2, 0.5)]
    assert moves(read(path, n_step=2))[0] == (0, 2, 1 + 0.25 * G * 8, 0.25 * G)
    with pytest.raises(UsageError, match=r"discounts holds 1.5 at step 0"):
        save([counting([1], discounts=[1.5])], name="other")


def test_continuous_actions_are_never_clipped(save):
    with pytest.raises(UsageError, match=r"Episode 1 .* holds 2.5 at step 1, outside .*\[-2, 2\]"):
        save([counting([1]), counting([1, 1, 1], actions=[[2], [2.5], [-9]])])
    path = save([counting([1, 1], actions=[[0.5], [-2]])])
    (name,) = COUNTER.groups
    codec = TeamCodec(COUNTER, actions={name: ActionConfig(bounds=(-1, 1))})
    with pytest.raises(UsageError, match=r"at step 1 is outside action\.bounds"):
        load_rows([path], codec, Windows([GroupRule(1, G)]))


def test_stray_actions_in_a_stored_dataset_do_not_keep_it_from_loading(save, caplog):
    path = save([counting([1, 1])])
    records = np.memmap(path / "records.bin", open_dataset(path).layout.dtype)
    records["0/action/0"][1] = -9
    records.flush()
    assert read(path).groups[0].actions.continuous.ravel().tolist() == [0.5, -1]
    assert "1 actions outside the action space, which are clipped, in episode 0." in caplog.text


@pytest.mark.parametrize("where", ["observation", "info"])
def test_discrete_actions_are_kept_or_refused(save, where):
    def saved(actions):
        episode = counting([1, 2], actions=actions)
        masks = np.array([[1, 0, 1], [0, 0, 0], [1, 0, 1]])
        if where == "info":
            episode["action_masks"] = masks
        else:
            episode["observations"] = {"observation": episode["observations"], "action_mask": masks}
        return save([{field: {"a": value} for field, value in episode.items()}], Masked(where))

    with pytest.raises(UsageError, match="holds 1 at step 0, which its action mask forbids"):
        saved([1, 0])
    with pytest.raises(UsageError, match="holds 3 at step 1, outside the action space"):
        saved([0, 3])
    found = read(saved([2, 1]))
    assert moves(found) == [(0, 1, 1, 1), (1, 2, 2, 1)]
    assert found.groups[0].observations.mask[:, 0, 0].tolist() == [[1, 0, 1], [1, 1, 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": np.zeros((5, 1))}, r"observations has shape \(5, 1\), not \(3, 1\)"),
        ({"observations": [[0], [1, 2], [3]]}, "observations is ragged"),
        ({"observations": [[0], [np.nan], [3]]}, "observations holds nan at step 1"),
        ({"actions": [[0]]}, r"actions has shape \(1, 1\), not \(2, 1\)"),
        ({"actions": None}, "actions is missing"),
        ({"rewards": ["a", "b"]}, "rewards is not an array of numbers"),
        ({"rewards": [0, 1e300]}, "not a finite float32"),
        ({"terminations": [True, False]}, "terminations is true at step 0"),
        ({"truncations": [True, True]}, "truncations is true at step 0"),
        ({"steps": [0, 2]}, "steps must rise by 1"),
        ({"terminals": True}, "Did you mean 'terminations'"),
    ],
)
def test_a_faulty_episode_is_named_and_nothing_is_left(save, tmp_path, change, message):
    with pytest.raises(UsageError, match=f"Episode 1 of .*{message}"):
        save([counting([1]), counting([1, 2]) | change])
    assert not any((tmp_path / "data").iterdir())


def test_a_fraction_is_not_a_discrete_action(save):
    episode = {field: {"a": value} for field, value in counting([1], actions=[0.5]).items()}
    with pytest.raises(UsageError, match=r"agent 'a', actions holds 0\.5"):
        save([episode], Dying)


def test_a_central_critic_gets_the_state_or_a_refusal(save):
    episode = {field: {"a": value} for field, value in counting([1], actions=[0]).items()}
    spec = mava_ext.make_spec(Random)
    path = save([episode | {"state": [[1, 2], [3, 4]]}], Random, "with")
    found = read(path, spec=spec, with_state=True)
    assert (found.state.tolist(), found.next_state.tolist()) == ([[1, 2]], [[3, 4]])
    with pytest.raises(UsageError, match=r"global state of 2 values, but .* holds none"):
        read(save([episode], Random), spec=spec, with_state=True)


def test_a_dataset_of_another_team_is_refused_with_the_difference(save):
    other = TeamSpec(
        {"agent_0": COUNTER.agents["agent_0"]._replace(actions=specs.DiscreteArray(2))}
    )
    with pytest.raises(
        UsageError, match=r"has actions float32\[1\] in \[-2, 2\], not Discrete\(2\)"
    ):
        read(save([counting([1])]), spec=other)


def test_nothing_is_overwritten(save):
    path = save([counting([1])])
    with pytest.raises(UsageError, match="never overwritten"):
        save([counting([2])])
    assert moves(read(path)) == [(0, 1, 1, 1)]


def edit(path, drop=(), **changes):
    description = json.loads((path / "dataset.json").read_text()) | changes
    kept = {name: value for name, value in description.items() if name not in drop}
    (path / "dataset.json").write_text(json.dumps(kept))


def test_a_recording_cut_at_any_byte_keeps_its_finished_episodes(save, monkeypatch):
    monkeypatch.setattr(native, "CHUNK_BYTES", 40)
    path = save([counting([1, 2]), counting([3, 4, 5])])
    whole = (path / "records.bin").read_bytes()
    edit(path, drop=("episodes", "bytes"))
    first = 3 * len(whole) // 7
    for size in range(first, len(whole) + 1, 3):
        (path / "records.bin").write_bytes(whole[:size])
        assert len(moves(read(path))) == (5 if size == len(whole) else 2)
    (path / "records.bin").write_bytes(whole[: first - 1])
    with pytest.raises(UsageError, match="holds no finished episode"):
        read(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"bytes": 9000}, "was written with 9,000"),
        ({"fields": [["0/observation/0", "|O", [1]]]}, "fields do not follow from its spec"),
        ({"spec": {}}, "damaged"),
    ],
)
def test_a_damaged_or_newer_dataset_is_refused(save, changes, message):
    path = save([counting([1])])
    edit(path, **changes)
    with pytest.raises(UsageError, match=message):
        read(path)


def test_a_nan_in_the_file_is_traced_to_its_step(save):
    path = save([counting([1]), counting([1, 2])])
    np.memmap(path / "records.bin", records.RecordLayout(COUNTER).dtype)["0/reward"][3] = np.nan
    with pytest.raises(UsageError, match=r"Episode 1 .* reward of agent 'agent_0' at step 1"):
        read(path)


def test_other_paths_are_refused_with_a_hint(save, tmp_path):
    path = save([counting([1])])
    with pytest.raises(UsageError, match="There is no dataset at"):
        read_spec([tmp_path / "missing"])
    with pytest.raises(UsageError, match=f"is not a dataset.*Did you mean {path}"):
        read_spec([tmp_path])


def test_a_tilde_is_the_home_folder_for_writing_as_for_reading(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert mava_ext.save_dataset("~/data", [counting([1])], Counter) == tmp_path / "data"
    assert moves(read("~/data")) == [(0, 1, 1, 1)]


def test_a_full_disk_is_reported_and_keeps_the_finished_episodes(save, tmp_path):
    message = "Cannot write to .*data: File too large.*the episodes written so far are whole"
    with pytest.raises(TrainingError, match=message), files_no_larger_than(10**6):
        save([counting([1, 2]), counting(np.ones(10**5))])
    assert len(moves(read(tmp_path / "data"))) == 2


def test_data_too_large_for_memory_is_refused(save, monkeypatch):
    scarce = _memory.psutil.virtual_memory()._replace(available=1000)
    monkeypatch.setattr(_memory.psutil, "virtual_memory", lambda: scarce)
    with pytest.raises(UsageError, match="does not fit in memory"):
        read(save([counting(np.ones(100))]))


def test_a_million_steps_load_whole_in_little_more_memory_than_their_rows(save):
    spec = TeamSpec(
        {"a": AgentSpec(specs.Array((8,), np.float32), specs.DiscreteArray(2))}, container="bare"
    )
    episode = counting(np.ones(1000), actions=np.zeros(1000, int))
    episode["observations"] = np.tile(episode["observations"], 8)
    path = save([episode] * 1000, spec)
    tracemalloc.start()
    found = read(path).groups[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * sum(leaf.nbytes for leaf in jax.tree.leaves(found))
    expected = np.tile(np.arange(1000), 1000)
    assert np.array_equal(found.observations.vector[:, 0, 0], expected)
    assert np.array_equal(found.next_observations.vector[:, 0, 0], expected + 1)
