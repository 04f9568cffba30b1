import itertools
import json

import numpy as np
import pytest
from dm_env import specs
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from mava_ext import TrainingError, UsageError
from mava_ext.specs import AgentSpec, TeamSpec
from mava_ext.specs.actions import ActionConfig, action_at
from mava_ext.specs.arrays import Action
from mava_ext.specs.codec import GroupCodec, TeamCodec
from mava_ext.specs.features import Features
from mava_ext.specs.observations import ObservationConfig
from mava_ext.specs.spaces import space_to_spec
from mava_ext.specs.trees import leaves, tree_from_json, tree_to_json
from tests.toys import SPACES, box

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
shapes = st.sampled_from([(), (1,), (3,), (2, 3)])
small = st.integers(-3, 3)
simple_spaces = st.one_of(
    st.builds(
        lambda shape, low, width, dtype: spaces.Box(low, low + width, shape, dtype),
        shapes,
        small,
        st.integers(0, 4),
        st.sampled_from([np.float32, np.float64, np.int8, np.int64]),
    ),
    st.builds(spaces.Discrete, st.integers(1, 70), start=small),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 9), min_size=1, max_size=4)),
    st.builds(spaces.MultiBinary, shapes.filter(len)),
)
nested_spaces = st.recursive(
    simple_spaces,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.lists(parts, min_size=1, max_size=3).map(
            lambda chosen: spaces.Dict(list(zip("zam", chosen, strict=False)))
        )
    ),
    max_leaves=4,
)


def codec_for(observation=None, action=None, bounds=(), **config):
    chosen = (box(1) if observation is None else observation, action or spaces.Discrete(2))
    spec = TeamSpec({"a": AgentSpec(*(space_to_spec(space, "") for space in chosen))})
    return GroupCodec(spec, "a", ObservationConfig(**config), ActionConfig(bounds=bounds))


def encoded(codec, observation, info=None):
    values = codec.blank_values(1)
    codec.read(observation, info, values, 0)
    return codec.encode(values)


@quick
@given(nested_spaces)
def test_any_space_survives_json(space):
    spec = space_to_spec(space, "")
    copy = tree_from_json(json.loads(json.dumps(tree_to_json(spec), allow_nan=False)))
    for before, after in zip(leaves(spec), leaves(copy), strict=True):
        assert (before.path, type(before.spec)) == (after.path, type(after.spec))
        assert (before.spec.shape, before.spec.dtype) == (after.spec.shape, after.spec.dtype)
        np.testing.assert_array_equal(before.bounds(), after.bounds())


@quick
@given(nested_spaces)
def test_observations_flatten_as_in_gymnasium(space):
    space.seed(0)
    sample = space.sample()
    vector = encoded(codec_for(space), sample).vector
    assert vector.dtype == np.float32
    np.testing.assert_allclose(vector[0], spaces.flatten(space, sample), rtol=1e-6)


@quick
@given(nested_spaces)
def test_any_action_decodes_into_its_space(space):
    codec, rng = codec_for(action=space).actions, np.random.default_rng(0)
    floats = rng.uniform(-1.5, 1.5, (6, codec.continuous)).clip(-1, 1).astype(np.float32)
    decoded = codec.decode(Action(floats, rng.integers(codec.heads, size=(6, len(codec.heads)))))
    assert all(
        space.contains(np.asarray(a) if isinstance(space, spaces.Box) else a)
        for a in (action_at(decoded, row) for row in range(6))
    )


@quick
@given(nested_spaces)
def test_encoding_an_action_and_decoding_it_gives_it_back(space):
    space.seed(0)
    codec, sample = codec_for(action=space).actions, space.sample()
    action, outside = codec.encode([np.asarray(leaf.pick(sample)) for leaf in codec.leaves], ())
    assert not outside
    for leaf in codec.leaves:
        np.testing.assert_allclose(leaf.pick(codec.decode(action)), leaf.pick(sample), atol=1e-5)


@quick
@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=6), min_size=1, max_size=3))
def test_a_mask_allows_exactly_the_legal_combinations(masks):
    codec = codec_for(action=spaces.MultiDiscrete([len(mask) for mask in masks])).actions
    grid = codec.encode_mask(codec.read_mask(tuple(map(np.array, masks))))
    allowed = {
        tuple(codec.decode(Action(np.zeros(0), np.array(choice))))
        for choice in itertools.product(*map(np.flatnonzero, grid))
    }
    assert allowed == set(itertools.product(*map(np.flatnonzero, masks)))


def test_a_nested_mask_is_matched_to_the_action_by_key():
    parts = {"a": spaces.Discrete(2), "b": box(1, low=0, high=1), "c": spaces.Discrete(3)}
    codec = codec_for(action=spaces.Dict(parts)).actions
    assert codec.read_mask({"c": [0, 0, 1], "b": None, "a": [1, 0]}).tolist() == [1, 0, 0, 0, 1]
    assert codec.read_mask({"c": [0, 0, 1], "a": None}).tolist() == [1, 1, 0, 0, 1]
    with pytest.raises(UsageError, match="no part 'a'"):
        codec.read_mask({"c": [0, 0, 1]})


def test_each_dimension_has_its_own_scale():
    codec = codec_for(action=SPACES["box"]()).actions
    action = Action(np.float32([[-1, -1], [0, 0.5], [1, 1]]), np.zeros((3, 1), int))
    assert codec.decode(action).tolist() == [[0, -5], [0.5, 2.5], [1, 5]]
    clipped, outside = codec.encode([np.float32([[2, 0], [1, 5]])], (2,))
    assert clipped.continuous.tolist() == [[1, 0], [1, 1]] and outside.tolist() == [True, False]


def test_the_bounds_setting_narrows_a_space():
    codec = codec_for(action=box(2, low=0), bounds=(-1, (2, 3))).actions
    action = Action(np.float32([[-1, -1], [1, 1]]), np.zeros((2, 1), int))
    assert codec.decode(action).tolist() == [[0, 0], [2, 3]]
    with pytest.raises(UsageError, match="1 or 2 numbers"):
        codec_for(action=box(2), bounds=(0, (1, 2, 3)))
    with pytest.raises(UsageError, match="low is above high"):
        codec_for(action=box(2, low=0), bounds=(-2, -1))


def test_choices_with_too_many_values_are_refused():
    with pytest.raises(UsageError, match="integer actions of agent 'a'"):
        codec_for(action=spaces.Discrete(10**9))
    with pytest.raises(UsageError, match="discrete observation of agent 'a'"):
        codec_for(spaces.Discrete(10**9))


def test_keys_choose_what_is_seen_and_where_features_are():
    space = spaces.Dict({"goal": box(2), "own": spaces.Dict({"at": box(1), "speed": box(1)})})
    sample = {"goal": [1, 2], "own": {"at": [3], "speed": [4]}}
    assert encoded(codec_for(space, keys=("own.at", "goal")), sample).vector.tolist() == [[1, 2, 3]]
    assert codec_for(space).observations.indices(["own", 0, -3], "f").tolist() == [2, 3, 0, 1]
    with pytest.raises(UsageError, match="Did you mean 'goal'"):
        codec_for(space, keys="gaol")
    with pytest.raises(UsageError, match="f has index 4"):
        codec_for(space).observations.indices([4], "f")


@pytest.mark.parametrize(
    ("shape", "seen"),
    [
        ((8, 9), (8, 9, 1)),
        ((3, 8, 9), (8, 9, 3)),
        ((6, 10, 10), (10, 10, 6)),
        ((8, 8, 12), (8, 8, 12)),
        ((200, 100, 3), (66, 33, 3)),
    ],
)
def test_images_end_in_channels(shape, seen):
    assert codec_for(spaces.Box(0, 255, shape, np.uint8)).layout.images == (seen,)


def test_large_images_shrink_by_averaging():
    image = np.random.default_rng(0).integers(256, size=(12, 12, 1), dtype=np.uint8)
    (small,) = encoded(
        codec_for(spaces.Box(0, 255, image.shape, np.uint8), image_size=6), image
    ).images
    np.testing.assert_array_equal(small[0], image.reshape(6, 2, 6, 2, 1).mean((1, 3)) // 1)


@pytest.mark.parametrize(
    ("space", "value", "error", "message"),
    [
        (spaces.Discrete(3), 3, UsageError, "outside its space"),
        (spaces.Discrete(3), np.nan, TrainingError, "NaN"),
        (spaces.Box(0, 9, (1,), np.int8), [300], UsageError, "int8 cannot hold"),
        (box(1), ["a"], UsageError, "not numeric"),
        (box(2), [[1], [1, 2]], UsageError, "ragged"),
        (spaces.Dict({"a": box(1)}), {}, UsageError, r"observation\.a is missing"),
    ],
)
def test_values_that_a_cast_would_hide_are_refused(space, value, error, message):
    with pytest.raises(error, match=message):
        encoded(codec_for(space), value)


def test_jax_encodes_and_decodes_as_numpy_does():
    import jax
    import jax.numpy as jnp

    space = spaces.Dict({name: make() for name, make in SPACES.items()}, seed=0)
    seen = spaces.Dict({"all": space, "image": spaces.Box(0, 255, (3, 12, 12), np.uint8)}, seed=0)
    codec = codec_for(seen, space, image_size=6)
    values = codec.blank_values(1)
    codec.read(seen.sample(), {"action_mask": np.arange(codec.actions.mask_size) % 3}, values, 0)
    action = Action(np.full(codec.layout.continuous, 0.5), np.array(codec.layout.heads) - 1)

    def both(values, action, xp=jnp):
        return codec.encode(values, xp), codec.actions.decode(action, xp)

    jax.tree.map(
        np.testing.assert_allclose, jax.jit(both)(values, action), both(values, action, np)
    )


def test_joint_features_leave_out_absent_agents():
    own = AgentSpec(specs.Array((2,), np.float32), specs.DiscreteArray(2))
    codec = TeamCodec(TeamSpec(dict.fromkeys(["a_0", "b_0", "a_1"], own)))
    views = codec.blank_frame(1).groups
    views[0].observation.vector[0], views[1].observation.vector[0] = [[1, 2], [3, 4]], [[5, 6]]
    views[0].acting[0, 0] = views[1].done[0, 0] = True
    assert Features(0, {0: np.array([1])})(views).tolist() == [[[2], [4]]]
    joint = Features(0, {0: np.array([1]), 1: None}, joint=True)
    assert joint(views).tolist() == [[[2, 0, 5, 6]] * 2]
    firsts = codec.by_agent([view.observation.vector[0, :, 0] for view in views])
    assert list(firsts.items()) == [("a_0", 1), ("b_0", 5), ("a_1", 3)]
