"""Against datasets that Minari itself wrote."""

import json

import gymnasium
import numpy as np
import pytest

import mava_ext
from mava_ext.datasets import read_spec
from mava_ext.errors import UsageError
from tests.datasets.reading import COUNTER, moves, read
from tests.extras import needs
from tests.toys import SPACES, Counter

pytestmark = pytest.mark.extra

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return needs("minari")


def collect(minari, env, episodes=2, **options):
    """Writes `toy/random-v0`, and gives every step's observation, action and reward."""
    collector, steps = minari.DataCollector(env, **options), []
    for seed in range(episodes):
        (seen, _), over = collector.reset(seed=seed), False
        collector.action_space.seed(seed)
        while not over:
            action = collector.action_space.sample()
            after, reward, terminated, truncated, _ = collector.step(action)
            steps.append((seen, action, reward))
            seen, over = after, terminated or truncated
    collector.create_dataset("toy/random-v0")
    return steps


def test_a_dataset_is_found_by_folder_or_id_and_read_exactly(minari, tmp_path):
    steps = collect(minari, gymnasium.make("CartPole-v1"))
    for name in (tmp_path / "toy/random-v0", tmp_path / "toy/random-v0/data", "toy/random-v0"):
        assert read_spec([name]) == mava_ext.make_spec("CartPole-v1")
        (found,) = read(name).groups
        assert np.array_equal(found.observations.vector[:, 0], [step[0] for step in steps])
        assert found.actions.discrete.ravel().tolist() == [step[1] for step in steps]
        assert (found.discounts == 0).sum() == 2
    with pytest.raises(UsageError, match=r"does not fit.*has actions Discrete\(2\)"):
        read("toy/random-v0", spec=mava_ext.make_spec("Pendulum-v1"))


class Camera(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict(
        {"picture": gymnasium.spaces.Box(0, 255, (32, 32, 3), np.uint8), "parts": SPACES["tuple"]()}
    )
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        seen = {"picture": np.full((32, 32, 3), 80, np.uint8), "parts": (1, np.float32([0.25, 1]))}
        return seen, {"action_mask": np.int8([1, 1, 1])}

    def step(self, action):
        return self.reset()[0], 1.0, False, True, {"action_mask": np.int8([0, 1, 1])}


def rewrite(folder, change):
    path = folder / "toy/random-v0/data/metadata.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def without_spaces(metadata):
    named = json.loads(gymnasium.spec("Pendulum-v1").to_json()) | {"entry_point": "absent:Env"}
    kept = {name: value for name, value in metadata.items() if not name.endswith("_space")}
    return kept | {"env_spec": json.dumps(named)}


@pytest.mark.parametrize("change", [dict, without_spaces])
def test_nests_pictures_and_masks_are_read(minari, tmp_path, change):
    collect(minari, Camera(), record_infos=True)
    rewrite(tmp_path, change)
    (found,) = read("toy/random-v0", spec=mava_ext.make_spec(Camera)).groups
    assert found.observations.vector[:, 0].tolist() == [[0, 1, 0.25, 1]] * 2
    assert (found.observations.images[0] == 80).all()
    assert found.next_observations.mask[:, 0, 0].tolist() == [[0, 1, 1]] * 2


class Turret(Camera):
    action_space = gymnasium.spaces.Dict(
        [("turn", gymnasium.spaces.Discrete(3)), ("fire", gymnasium.spaces.Discrete(2))]
    )

    def reset(self, *, seed=None, options=None):
        return super().reset()[0], {"action_mask": np.int8([1, 1, 1, 1, 1])}

    def step(self, action):
        return self.reset()[0], 1.0, False, True, {"action_mask": np.int8([0, 0, 1, 1, 0])}


@pytest.mark.parametrize("env", [Turret, None])
def test_a_mask_follows_the_recorded_order_of_a_dict_action(minari, env):
    collect(minari, Turret(), record_infos=True)
    (found,) = read("toy/random-v0", spec=env and mava_ext.make_spec(env)).groups
    assert found.next_observations.mask[:, 0, 0].tolist() == [[0, 0, 1, 0, 0, 0]] * 2


def test_the_environment_that_it_names_is_never_built(minari, tmp_path):
    collect(minari, Counter())
    rewrite(tmp_path, without_spaces)
    with pytest.raises(ModuleNotFoundError, match="absent"):
        minari.load_dataset("toy/random-v0")
    with pytest.raises(UsageError, match="Give that environment with --env"):
        read_spec(["toy/random-v0"])
    assert len(moves(read("toy/random-v0", spec=COUNTER))) == 6


def test_episodes_with_no_last_observation_are_whole_and_kept_apart(minari):
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=np.float32([[start], [start + 1]]),
            actions=np.zeros((2, 1), np.float32),
            rewards=[1, 2],
            terminations=[False, False],
            truncations=[False, True],
        )
        for start in (0, 10)
    ]
    minari.create_dataset_from_buffers(
        "toy/short-v0",
        buffers,
        observation_space=Counter.observation_space,
        action_space=Counter.action_space,
    )
    wanted = [(0, 1, 1, 1), (1, 1, 2, 1), (10, 11, 1, 1), (11, 11, 2, 1)]
    assert moves(read("toy/short-v0")) == wanted


def test_a_broken_file_is_refused(minari, tmp_path):
    collect(minari, Counter())
    (tmp_path / "toy/random-v0/data/main_data.hdf5").write_bytes(b"half a download")
    with pytest.raises(UsageError, match="Minari cannot read"):
        read("toy/random-v0")
