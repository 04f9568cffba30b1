"""Against vaults that Flashbax itself wrote, in OG-MARL's layout."""

import numpy as np
import pytest

import mava_ext
from mava_ext.datasets import read_spec
from mava_ext.datasets.formats import open_dataset
from mava_ext.errors import UsageError
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.trees import describe
from tests.datasets.reading import COUNTER, moves, read
from tests.extras import needs
from tests.toys import Dying

pytestmark = pytest.mark.extra


def write(folder, experience):
    vaults, buffers = needs("flashbax.vault"), needs("flashbax.buffers.trajectory_buffer")
    vault = vaults.Vault("task.vlt", experience, rel_dir=str(folder), vault_uid="Good")
    steps = next(iter(experience.values())).shape[1]
    vault.write(
        buffers.TrajectoryBufferState(experience=experience, current_index=steps, is_full=False)
    )
    return folder / "task.vlt" / "Good"


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    """Steps 0-2 end in a time limit, though agent 0 dies at 1; 3-5 terminate; 6-7 never end."""
    clock = np.tile(np.arange(8, dtype=np.float32)[None, :, None], 2)
    terminals, truncations = np.zeros((2, 1, 8, 2), np.float32)
    terminals[0, 1:3, 0] = terminals[0, 5] = truncations[0, 2, 1] = 1
    experience = {
        "observations": clock[..., None],
        "actions": np.zeros((1, 8, 2), np.int32),
        "rewards": 10 * clock,
        "terminals": terminals,
        "truncations": truncations,
        "infos": {"legals": np.tile(np.float32([1, 0, 1]), (1, 8, 2, 1)), "state": -clock},
    }
    return write(tmp_path_factory.mktemp("vaults"), experience)


def test_episodes_and_lives_are_told_apart(vault, caplog, capfd):
    found = read(vault, spec=mava_ext.make_spec(Dying))
    later = [(3, 4, 30, 1), (4, 5, 40, 1), (5, 5, 50, 0), (6, 7, 60, 1), (7, 7, 70, 1)]
    assert moves(found, 0) == [(0, 1, 0, 1), (1, 1, 10, 0), *later]
    assert moves(found, 1) == [(0, 1, 0, 1), (1, 2, 10, 1), (2, 2, 20, 1), *later]
    assert "WARNING" not in caplog.text
    assert capfd.readouterr().out == ""


def ends_marked_terminal(lengths, padding=0, fill=0.0, between=False, flagged=False):
    """One agent's episodes, in which it sees and earns the step's number, counted from 1."""
    pad = [(fill, flagged)] * padding
    rows = [
        row
        for length in lengths
        for row in [(t + 1, t + 1 == length) for t in range(length)] + pad * between
    ]
    clock, terminals = np.float32(rows + pad).T[:, None, :, None]
    return {
        "observations": clock[..., None],
        "actions": np.zeros(clock.shape, np.int32),
        "rewards": clock,
        "terminals": terminals,
        "truncations": np.zeros_like(terminals),
        "infos": {"legals": np.float32(clock > 0)[..., None].repeat(2, -1)},
    }


@pytest.mark.parametrize(
    "padding",
    [
        {},
        {"padding": 5},
        {"padding": 5, "fill": np.nan},
        {"padding": 2, "between": True},
        {"padding": 2, "between": True, "flagged": True},
    ],
    ids=str,
)
def test_time_limits_stay_time_limits_and_padding_is_left_out(padding, tmp_path, caplog):
    caplog.set_level("INFO", "mava_ext")
    found = read(write(tmp_path, ends_marked_terminal([3, 2, 3], **padding)))
    timed_out, died = [(1, 2, 1, 1), (2, 3, 2, 1), (3, 3, 3, 1)], [(1, 2, 1, 1), (2, 2, 2, 0)]
    assert moves(found) == [*timed_out, *died, *timed_out]
    assert "3 steps, so that is taken as the limit" in caplog.text


@pytest.mark.parametrize(
    ("lengths", "limit", "terminations"), [([3, 2], None, 2), ([3, 2], 3, 1), ([3, 3], 10, 2)]
)
def test_a_known_time_limit_beats_the_guess(lengths, limit, terminations, tmp_path):
    dataset = open_dataset(write(tmp_path, ends_marked_terminal(lengths)), None, limit)
    (records,) = dataset.chunks()
    assert (records["0/discount"][records["0/done"]] == 0).sum() == terminations


@pytest.mark.parametrize(
    ("flag", "limit"), [("terminals", None), ("terminals", 3), ("truncations", None)]
)
def test_episodes_of_one_length_keep_their_final_payments(flag, limit, tmp_path):
    experience = ends_marked_terminal([3] * 4)
    ends = experience["terminals"]
    paid = ends * np.float32([0, 1, 0, 2]).repeat(3)[:, None]
    experience |= {"rewards": paid, "terminals": 0 * ends, flag: ends}
    (records,) = open_dataset(write(tmp_path, experience), None, limit).chunks()
    last = records[records["0/done"]]
    assert (last["0/reward"].tolist(), last["0/discount"].tolist()) == ([0, 1, 0, 2], [0] * 4)


def test_an_agents_end_need_be_flagged_only_once(tmp_path):
    clock = np.tile(np.arange(1, 7, dtype=np.float32)[None, :, None], 2)
    terminals = np.zeros_like(clock)
    terminals[0, [1, 5], 0] = terminals[0, [3, 5], 1] = 1
    experience = {"observations": clock[..., None], "actions": np.zeros(clock.shape, np.int32)}
    experience |= {"rewards": clock, "terminals": terminals, "truncations": 0 * clock}
    found = read(write(tmp_path, experience))
    assert [[move[2] for move in moves(found, i)] for i in (0, 1)] == [
        [1, 2, 5, 6],
        [1, 2, 3, 4, 5, 6],
    ]


def test_actions_beyond_the_usual_range_are_kept_or_refused(tmp_path):
    experience = ends_marked_terminal([3], padding=1, fill=np.nan)
    del experience["infos"]
    actions = np.float32([[0.5], [5], [-3], [np.nan]])
    path = write(tmp_path, experience | {"actions": actions[None, :, None]})
    decoded = TeamCodec(read_spec([path])).groups[0].actions.decode(read(path).groups[0].actions)
    np.testing.assert_allclose(decoded[:, 0], actions[:3])
    with pytest.raises(UsageError, match="holds 5 at step 1, outside the action space"):
        read(path, spec=COUNTER)


def test_without_an_environment_the_arrays_give_the_spec(vault):
    spec = read_spec([vault])
    assert spec.get_agent_ids() == ["agent_0", "agent_1"]
    assert describe(spec.agents["agent_1"][:2]) == "(float32[1], Discrete(3))"
    assert spec.masked == dict.fromkeys(spec.agents, "always")
    found = read(vault, with_state=True)
    assert found.state[:, 0].tolist() == [0, -1, -2, -3, -4, -5, -6, -7]
    assert not found.groups[0].observations.mask[..., 1].any()


def test_other_teams_and_layouts_are_refused(vault, tmp_path):
    with pytest.raises(UsageError, match=r"holds 2 agents .* the environment has 1"):
        read(vault, spec=COUNTER)
    with pytest.raises(UsageError, match=f"Did you mean {vault}"):
        read_spec([vault.parent])
    with pytest.raises(UsageError, match="not in OG-MARL's layout"):
        read_spec([write(tmp_path, {"obs": np.zeros((1, 8, 2), np.float32)})])
