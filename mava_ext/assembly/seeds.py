"""Independent streams of randomness, all from a run's one seed."""

import functools
import zlib

import jax
import numpy as np

from mava_ext.specs.arrays import Array


def derive_seeds(count: int, seed: int, purpose: str, *numbers: int) -> list[int]:
    sequence = np.random.SeedSequence([seed, zlib.crc32(purpose.encode()), *numbers])
    # 31 bits suit every environment's `reset`.
    return (sequence.generate_state(count) >> 1).tolist()


def derive_key(seed: int, purpose: str, *numbers: int) -> Array:
    """A key of JAX's default generator as plain numbers, which any version saves and loads."""
    words = _key_words(jax.config.jax_default_prng_impl)  # type: ignore[attr-defined]
    return np.array(derive_seeds(words, seed, purpose, *numbers), np.uint32)


@functools.cache
def _key_words(generator: str) -> int:
    return jax.eval_shape(lambda: jax.random.PRNGKey(0, impl=generator)).size
