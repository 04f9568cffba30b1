"""Stacked colour frames, and pictures in the global state, go through the image encoder."""

import numpy as np
import pytest
from dm_env import specs
from gymnasium import spaces

import mava_ext
from mava_ext.specs.codec import state_codec
from mava_ext.specs.observations import ObservationCodec, ObservationConfig
from tests import toys
from tests.systems.tiny_runs import arrays, differing, train


class Filmed(toys.Scripted):
    """Its global state is a picture of noise."""

    def __init__(self):
        super().__init__(steps=4)
        self.state_space = spaces.Box(0, 255, (6, 7, 3), np.uint8)

    def state(self):
        picture = self.rng.integers(256, size=(6, 7, 3), dtype=np.uint8)
        picture[0, 0] = self.t
        return picture


@pytest.mark.parametrize("order", ["thwc", "tchw", "hwtc"])
@pytest.mark.parametrize(("frames", "width"), [(4, 12), (8, 10)])
def test_stacked_colour_frames_become_channels(order, frames, width):
    stack = np.random.default_rng(0).integers(256, size=(frames, 10, width, 3), dtype=np.uint8)
    given = np.einsum(f"thwc->{order}", stack)
    codec = ObservationCodec(specs.Array(given.shape, np.uint8), ObservationConfig(), "it")
    vector, (image,) = codec.encode([given[None]], (1,))
    assert vector.size == 0
    np.testing.assert_array_equal(image[0], np.concatenate(list(stack), axis=-1))


def test_what_earlier_runs_and_datasets_flattened_stays_flat():
    spec = specs.BoundedArray((2, 6, 6, 3), np.uint8, 0, 3)
    old = ObservationCodec(spec, ObservationConfig(stacks=False), "it")
    for codec in (old, state_codec(spec, images=False)):
        assert (codec.size, codec.image_shapes) == (216, ())


def test_a_board_in_the_state_is_not_taken_for_a_dark_picture():
    codec = state_codec(specs.BoundedArray((6, 6), np.uint8, 0, 2), images=True)
    assert (codec.size, codec.image_shapes) == (3 * 36, ())


@pytest.mark.parametrize(
    ("settings", "encoder"),
    [
        ({"algo": "sac", "central_critic": True}, "team_image_0_conv_0"),
        ({"algo": "dqn", "mixer": "qmix"}, "state_image_0_conv_0"),
    ],
)
def test_critics_and_mixers_learn_from_the_states_picture(tmp_path, settings, encoder):
    train(tmp_path, Filmed, steps=40, n_step=2, **settings)
    moved = differing(arrays(tmp_path, 0), arrays(tmp_path))
    assert any(encoder in name and "params" in name for name in moved)
    rows = arrays(tmp_path, name="replay")
    before, after = (rows[f"{x}state_images/0"][:, 0, 0, 0] for x in ("", "next_"))
    np.testing.assert_array_equal(after, np.minimum(before + 2, 4))
    assert mava_ext.load(tmp_path).step == 40
