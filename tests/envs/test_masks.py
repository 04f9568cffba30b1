"""A run knows who has masks, wherever and whenever the environment gives them."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from mava_ext import make_spec
from mava_ext.envs.infos import masked_agents
from mava_ext.envs.jax_batch import JaxBatch
from mava_ext.runs.folder import RunFolder
from mava_ext.specs import TeamSpec
from mava_ext.specs.codec import TeamCodec
from tests import toys
from tests.envs.driving import open_one, play, random_actions
from tests.envs.jax_toys import Echo, Lives
from tests.systems.tiny_runs import train

ONLY_FIRST = np.int8([1, 0])


class Late(gymnasium.Env):
    """Action 1 pays, and is forbidden in all steps but the first `calm` of this copy."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, calm):
        self.calm, self.steps = calm, 0

    def info(self):
        return {"action_mask": ONLY_FIRST} if self.steps >= self.calm else {}

    def reset(self, seed=None, options=None):
        return 0, self.info()

    def step(self, action):
        self.steps += 1
        return 0, float(action), False, self.steps % 4 == 0, self.info()


class Pair:
    """`masks(t)` gives the infos after `t` steps."""

    possible_agents = ("a", "b")

    def __init__(self, masks):
        self.masks = masks

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.t = 0
        return {"a": 0, "b": 0}, self.masks(0)

    def step(self, actions):
        self.t += 1
        return dict(actions), dict(actions), False, self.t == 8, self.masks(self.t)


def test_a_mask_that_comes_late_in_training_is_obeyed_and_saved(tmp_path):
    team = train(tmp_path, Late, algo="random", env_args={"calm": 80})
    assert team.metrics[0]["train_return"] > 0 == team.metrics[-1]["train_return"]
    assert not team.spec.masked
    statistics = RunFolder(tmp_path).checkpoints.newest().env_statistics
    assert masked_agents(team.spec, statistics) == {"agent_0": "sometimes"}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [(range(9), {"b": "always"}), ([0], {"b": "sometimes"}), ([3], {"b": "sometimes"}), ([], {})],
)
def test_each_agents_masks_are_told_apart(steps, expected):
    batch, codec = open_one(
        Pair, masks=lambda t: {"b": {"action_mask": ONLY_FIRST}} if t in steps else {}
    )
    with batch:
        frame = batch.reset()
        for _ in range(8):
            frame = batch.step(random_actions(codec, frame, np.random.default_rng(0)))[1]
        saved = TeamSpec.from_json(codec.spec.to_json())
        assert masked_agents(saved, batch.statistics()) == expected


def test_a_mask_for_the_whole_team_in_a_parallel_environment_is_obeyed():
    masks = {"action_mask": {"a": ONLY_FIRST, "b": 1 - ONLY_FIRST}}
    outcome = play(Pair, masks=lambda t: masks).outcomes[-1]
    assert outcome.groups[0].score.tolist() == [[0, 8]]


def test_a_jax_environments_spec_names_the_agents_with_masks():
    spec = make_spec(Echo)
    assert (spec.masked, spec.mask_source) == ({0: "always"}, "info")


def test_a_mask_in_a_jax_environments_infos_is_obeyed_in_compiled_code():
    class InInfos(Lives):
        def action_masks(self, state):
            return {}

        def infos(self, state):
            return {"b": {"action_mask": jnp.array([0, 0, 1])}}

    env = InInfos({"a": 2, "b": 2})
    _, frame = jax.jit(JaxBatch(env, TeamCodec(env.spec), 1).reset)(jax.random.key(0))
    assert frame.groups[0].observation.mask[0, :, 0].tolist() == [[1, 1, 1], [0, 0, 1]]
    assert make_spec(env).masked == {"b": "always"}


def test_the_spec_says_whether_agents_join_late():
    assert make_spec(toys.Scripted, lives={"a": (0, 4), "b": (2, 4)}).joins_late
    assert not make_spec(toys.Scripted).joins_late
