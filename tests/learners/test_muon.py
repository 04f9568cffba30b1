import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mava_ext.learners.muon import muon, orthogonalise


@pytest.mark.parametrize("shape", [(6, 20), (20, 6), (20, 1)])
@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_singular_vectors_stay_and_singular_values_come_near_one(shape, scale):
    matrix = scale * np.random.default_rng(0).normal(size=shape).astype(np.float32)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    in_its_basis = left.T @ orthogonalise(jnp.asarray(matrix)) @ right.T
    values = np.diag(in_its_basis)
    np.testing.assert_allclose(in_its_basis, np.diag(values), atol=1e-3)
    assert values.min() > 0.6 and values.max() < 1.25


def test_vectors_follow_adam_and_a_zero_gradient_moves_nothing():
    gradients = {"w": jnp.zeros((3, 4)), "b": jnp.array([2.0, -0.1])}
    ours, adams = (x.update(gradients, x.init(gradients))[0] for x in (muon(0.1), optax.adam(0.1)))
    np.testing.assert_allclose(ours["b"], adams["b"])
    assert not ours["w"].any()


def test_a_matrix_moves_downhill_by_a_fifth_of_the_rate():
    gradient, optimiser = jnp.asarray(np.random.default_rng(0).normal(size=(8, 32))), muon(0.1)
    step, _ = optimiser.update(gradient, optimiser.init(gradient))
    assert (step * gradient).sum() < 0
    assert jnp.sqrt((step**2).mean()) == pytest.approx(0.02, rel=0.3)
