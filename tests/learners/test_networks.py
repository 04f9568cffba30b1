import jax
import numpy as np
import pytest

from mava_ext.learners.algorithms.sac import SAC, SACConfig
from mava_ext.learners.setup import Setup
from mava_ext.networks.builder import Network, Networks
from mava_ext.networks.config import NetworkConfig
from mava_ext.specs.arrays import Layout
from tests.learners.batches import (
    assert_same,
    fresh,
    normal,
    numpy_mlp,
    random_batch,
    random_observation,
    randomised,
)

KEY = jax.random.key(0)


def slow_encoding(params, image):
    """Two 3x3 convolutions, each with 2x2 max-pooling, then one dense layer."""
    x = image / 255
    for layer in (params["image_0_conv_0"], params["image_0_conv_1"]):
        padded = np.pad(x, [(1, 1), (1, 1), (0, 0)])
        x = np.zeros((len(x) // 2, x.shape[1] // 2, len(layer["b"])))
        for r, c in np.ndindex(2 * len(x), 2 * x.shape[1]):
            value = padded[r : r + 3, c : c + 3].ravel() @ layer["w"] + layer["b"]
            x[r // 2, c // 2] = np.maximum(x[r // 2, c // 2], value)
    return np.maximum(x.ravel() @ params["image_0_out"]["w"] + params["image_0_out"]["b"], 0)


def test_the_image_encoder_is_a_convolution_with_pooling():
    layout = Layout(vector=2, images=((9, 12, 3),))
    seen = random_observation(np.random.default_rng(0), layout, 3)
    network = Network(Networks().encode, seen)
    params = randomised(jax.eval_shape(network.init, KEY))
    expected = np.hstack([seen.vector, [slow_encoding(params, image) for image in seen.images[0]]])
    assert expected.shape == (3, 2 + 256)
    assert_same(jax.jit(network)(params, seen), expected, 1e-4)


def test_sac_learns_from_pixels_alone():
    layout = Layout(vector=0, heads=(2,), images=((6, 6, 1),))
    network = NetworkConfig(hidden=(16,), conv_filters=(4,), conv_kernel=2, conv_outputs=16)
    sac = SAC(layout, SACConfig(learning_rate=3e-3, temperature=0.1), Setup(0.9, Networks(network)))
    batch, lit_side = random_batch(layout, 64), np.arange(64) % 2
    for image, side in zip(batch.observations.images[0], lit_side, strict=True):
        image[:, 3 * side : 3 * side + 3] = 255
    rewards = np.float32(batch.actions.discrete[:, 0] == lit_side)
    batch = batch._replace(rewards=rewards, discounts=0 * rewards)
    seen, unseen = (jax.tree.map(lambda x, s=s: x[s], batch) for s in (np.s_[:32], np.s_[32:]))

    def learn(key):
        state, _ = jax.lax.scan(lambda s, _: sac.update(s, key, seen), sac.init(key), length=200)
        return sac.act(sac.policy(state), key, unseen.observations, None, greedy=True).action

    assert_same(fresh(learn).discrete[:, 0], lit_side[32:])


@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_dense_layers_give_float32_in_either_precision(precision, error):
    network = Networks(NetworkConfig(precision=precision)).mlp(3, (8, 2), "net")
    x = normal(np.random.default_rng(0), 5, 3)
    params = randomised(jax.eval_shape(network.init, KEY))
    found = jax.jit(network)(params, x)
    assert found.dtype == np.float32
    assert_same(found, numpy_mlp(params, "net", x), error)
