"""Random batches, tiny networks and comparisons that the learners' tests share."""

import jax
import numpy as np

from mava_ext.config.presets import table
from mava_ext.learners import NetworkConfig, Networks, Setup
from mava_ext.learners.moments import Moments
from mava_ext.learners.optimisers import Trainable
from mava_ext.specs.arrays import Action, Layout, Observation
from mava_ext.specs.batches import Batch, Context

TINY = NetworkConfig(hidden=(8,), layer_norm=False, conv_filters=(2,), conv_outputs=4)


def tiny(discount=0.9, n_step=1, paper_form=True, **network):
    networks = Networks(TINY.model_copy(update=network))
    return Setup(discount, networks, n_step, paper_form=paper_form)


def published(settings, **changes):
    """An instance of a class of settings, with the papers' values."""
    section = settings.__name__.removesuffix("Config").lower()
    return settings(**table("reference")[0].settings[section] | changes)


CONTINUOUS = Layout(vector=3, continuous=2)
DISCRETE = Layout(vector=3, heads=(4,))
HYBRID = Layout(vector=3, continuous=2, heads=(3, 2))


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def random_observation(rng, layout, *lead, masked=False):
    """With `masked`, some options are illegal, but never all of a head's."""
    mask = layout.blank_observation(*lead).mask
    if masked:
        draws = rng.random(mask.shape) * mask
        mask = (draws > 0.5) | (draws == draws.max(axis=-1, keepdims=True))
    images = tuple(rng.integers(0, 256, (*lead, *shape), np.uint8) for shape in layout.images)
    return Observation(normal(rng, *lead, layout.vector), images, mask)


def random_batch(layout, *lead, seed=0, masked=False):
    """Valid rows with legal actions. `lead` is B for one learner, and B, N for a group."""
    rng = np.random.default_rng(seed)
    before, after = (random_observation(rng, layout, *lead, masked=masked) for _ in range(2))
    actions = Action(
        np.tanh(normal(rng, *lead, layout.continuous)),
        (rng.random(before.mask.shape) * before.mask).argmax(axis=-1).astype(np.int32),
    )
    contexts = {}
    if layout.context:
        now, then = map(Context, normal(rng, 2, *lead, layout.context))
        contexts = {"context": now, "next_context": then}
    # A termination, a single step and a longer window, in turn.
    discounts = np.resize(np.float32([0.0, 1.0, 0.81]), lead)
    valid, next_valid = np.ones((2, *lead), bool)
    return Batch(
        before, actions, normal(rng, *lead), discounts, after, valid, next_valid, **contexts
    )


def with_fields(batch, **fields):
    return batch._replace(**fields)


def fresh(init, seed=0):
    """What `init(key)` would start from, compiled as a whole, which is far quicker."""
    return jax.jit(init)(jax.random.key(seed))


def randomised(params, seed=0, scale=0.5):
    """Parameters of the same shapes, with no zero bias to hide a mistake. Shapes alone will do."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: scale * normal(rng, *x.shape), params)


def numpy_mlp(params, name, x):
    """The dense layers `name_0`, `name_1`, ... on one sample, in float64."""
    x, i = np.asarray(x, np.float64), 0
    while layer := params.get(f"{name}_{i}"):
        x = (np.maximum(x, 0) if i else x) @ np.asarray(layer["w"]) + np.asarray(layer["b"])
        i += 1
    assert i, f"no layer {name}_0 among {list(params)}"
    return x


def row(tree, index):
    return jax.tree.map(lambda x: np.asarray(x)[index], tree)


def assert_same(actual, expected, tolerance=0.0):
    """Equal structure, shapes and values. NaN equals nothing."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    found = jax.tree_util.tree_leaves_with_path(actual)
    for (path, x), y in zip(found, jax.tree.leaves(expected), strict=True):
        name = jax.tree_util.keystr(path)
        assert np.shape(x) == np.shape(y), name
        np.testing.assert_allclose(x, y, tolerance, tolerance, equal_nan=False, err_msg=name)


def differs(a, b):
    pairs = zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)
    return any(not np.array_equal(x, y) for x, y in pairs)


def all_finite(tree):
    return all(np.isfinite(x).all() for x in jax.tree.leaves(tree))


def scrambled_state(init, seed=0):
    """A state of `init`'s shapes, with nothing compiled: random values, and fresh optimisers."""
    rng = np.random.default_rng(seed)

    def scramble(part):
        if isinstance(part, Trainable):
            optimiser = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), part.optimiser)
            return Trainable(
                randomised(part.params, rng), optimiser, np.zeros(part.steps.shape, np.int32)
            )
        if isinstance(part, Moments):
            rows, mean, variance = randomised(part, rng)
            return Moments(np.full_like(rows, 10), mean, 0.5 + np.abs(variance))
        return randomised(part, rng)

    shapes = jax.eval_shape(init, jax.random.key(0))
    return jax.tree.map(scramble, shapes, is_leaf=lambda x: isinstance(x, Trainable | Moments))


def assert_gradient(loss, old, new):
    """Checks the first step of a `Trainable` against finite differences of a NumPy `loss`."""
    direction, step = randomised(old.params, seed=7), np.float64(1e-6)
    above, below = (
        loss(
            jax.tree.map(lambda p, d, s=s: np.float64(p) + s * np.float64(d), old.params, direction)
        )
        for s in (step, -step)
    )
    # After one step, Adam's momentum is a tenth of the gradient.
    parts = jax.tree.map(
        lambda mu, d: (10 * np.asarray(mu) * d).sum(), new.optimiser[0].mu, direction
    )
    found = sum(jax.tree.leaves(parts))
    np.testing.assert_allclose(found, (above - below) / (2 * step), rtol=2e-3, atol=1e-5)
