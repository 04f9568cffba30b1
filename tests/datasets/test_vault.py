"""Against vaults that Flashbax itself wrote, in OG-MARL's layout."""

import numpy as np
import pytest

import mava_ext
from mava_ext.datasets import read_spec
from mava_ext.errors import UsageError
from mava_ext.specs.trees import describe
from tests.datasets.reading import COUNTER, moves, read
from tests.extras import needs
from tests.toys import Dying

pytestmark = pytest.mark.extra


def write(folder, experience):
    vaults, buffers = needs("flashbax.vault"), needs("flashbax.buffers.trajectory_buffer")
    vault = vaults.Vault("task.vlt", experience, rel_dir=str(folder), vault_uid="Good")
    vault.write(
        buffers.TrajectoryBufferState(experience=experience, current_index=8, is_full=False)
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
    later = [(3, 4, 30, 1), (4, 5, 40, 1), (5, 5, 50, 0), (6, 7, 60, 1)]
    assert moves(found, 0) == [(0, 1, 0, 1), (1, 1, 10, 0), *later]
    assert moves(found, 1) == [(0, 1, 0, 1), (1, 2, 10, 1), *later]
    assert "as many observations as actions" in caplog.text
    assert capfd.readouterr().out == ""


def test_without_an_environment_the_arrays_give_the_spec(vault):
    spec = read_spec([vault])
    assert spec.get_agent_ids() == ["agent_0", "agent_1"]
    assert describe(spec.agents["agent_1"][:2]) == "(float32[1], Discrete(3))"
    found = read(vault, with_state=True)
    assert found.state[:, 0].tolist() == [0, -1, -3, -4, -5, -6]
    assert not found.groups[0].observations.mask[..., 1].any()


def test_other_teams_and_layouts_are_refused(vault, tmp_path):
    with pytest.raises(UsageError, match=r"holds 2 agents .* the environment has 1"):
        read(vault, spec=COUNTER)
    with pytest.raises(UsageError, match=f"Did you mean {vault}"):
        read_spec([vault.parent])
    with pytest.raises(UsageError, match="not in OG-MARL's layout"):
        read_spec([write(tmp_path, {"obs": np.zeros((1, 8, 2), np.float32)})])
