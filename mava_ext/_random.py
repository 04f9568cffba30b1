"""Keys for draws that have to be quick."""

import jax
import numpy as np

_HAS_PHILOX = jax.__version_info__ >= (0, 10, 2)


def quick_key(key: jax.Array | np.ndarray) -> jax.Array | np.ndarray:
    """The same key for the Philox generator on a lone CPU device, and as it is elsewhere.

    On a CPU, the default generator is a loop of small kernels, which takes a sixth of an update
    of narrow networks. Philox compiles to one kernel, but XLA cannot shard it.
    """
    data = jax.random.key_data(key)
    lone_cpu = jax.default_backend() == "cpu" and jax.local_device_count() == 1
    if _HAS_PHILOX and lone_cpu and data.shape == (2,):
        return jax.random.wrap_key_data(data, impl="philox4x32")
    return key
