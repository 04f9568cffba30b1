"""Muon: each weight matrix moves along its momentum, with every singular value raised to about 1.

Parameters that are not matrices follow Adam. The two kinds of step have about the same size.
"""

import jax
import jax.numpy as jnp
import optax

from mava_ext.learners.base import Array, Params

_MOMENTUM, _WEIGHT_DECAY = 0.95, 0.1
_ADAM_STEP_SIZE = 0.2
"""The root mean square of a typical step of Adam, at a rate of 1."""
_NEWTON_SCHULZ_STEPS, _COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)


def muonw(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    """Muon with weight decay, which keeps matrices from growing over a long run."""
    return muon(learning_rate, _WEIGHT_DECAY)


def muon(learning_rate: optax.ScalarOrSchedule, decay: float = 0.0) -> optax.GradientTransformation:
    def kinds(params: Params) -> Params:
        return jax.tree.map(lambda x: "matrix" if x.ndim == 2 else "other", params)

    for_matrices = optax.chain(
        optax.trace(_MOMENTUM, nesterov=True),
        optax.stateless_with_tree_map(lambda momentum, _: _step(momentum)),
        *[optax.add_decayed_weights(decay)] * bool(decay),
    )
    directions = {"matrix": for_matrices, "other": optax.scale_by_adam()}
    return optax.chain(
        optax.multi_transform(directions, kinds), optax.scale_by_learning_rate(learning_rate)
    )


def _step(momentum: Array) -> Array:
    return _ADAM_STEP_SIZE * max(momentum.shape) ** 0.5 * orthogonalise(momentum)


def orthogonalise(matrix: Array) -> Array:
    """The matrix with its singular vectors kept, and its singular values near 1 unless tiny."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = _COEFFICIENTS
    x = matrix / (jnp.linalg.norm(matrix) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x
