"""Datasets as an assembled system reads them."""

import jax
import pytest

import mava_ext
from mava_ext.assembly.system import System
from mava_ext.config import placement as settings
from mava_ext.config.settings import Config
from mava_ext.specs.team import TeamSpec
from mava_ext.training.demonstrations import dataset_steps
from tests.datasets.reading import COUNTER, counting

PAIR = TeamSpec(dict.fromkeys(["pupil_0", "mate_0"], COUNTER.agents["agent_0"]))


def test_rows_fit_the_replay_of_a_team_with_skills(tmp_path):
    episode = {field: dict.fromkeys(PAIR.agents, x) for field, x in counting([1, 2]).items()}
    path = mava_ext.save_dataset(tmp_path / "data", [episode], PAIR)
    groups = {"mate": {"algo": "diayn", "skills": {"count": 3}}}
    system = System(Config(algo="aquadem", dataset=[str(path)], groups=groups), PAIR)
    rows = dataset_steps(system, None)
    assert rows.groups[1].skill.tolist() == [[[0, 0, 0]]] * 2
    found = jax.tree.map(lambda x: (x.shape[1:], x.dtype), rows)
    assert found == jax.tree.map(lambda x: (x.shape, x.dtype), system.blank_row)


@pytest.mark.parametrize(
    ("algo", "groups", "offline"),
    [
        ("crr", {}, True),
        ("random", {"pupil": {"algo": "crr"}}, True),
        ("sac", {"mate": {"algo": "crr", "frozen": "runs/old"}}, False),
    ],
)
def test_a_team_that_learns_offline_has_no_actors(algo, groups, offline):
    config = Config(algo=algo, groups=groups, launcher="ray")
    assert System(config, PAIR).offline == offline
    assert settings.has_actors(config) != offline


def test_crr_that_every_group_overrides_is_not_offline():
    groups = {name: {"algo": "sac"} for name in PAIR.groups}
    assert not System(Config(algo="crr", groups=groups), PAIR).offline
