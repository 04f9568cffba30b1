"""Keys for the draws that every update makes."""

import functools

import jax

_QUICK = "philox4x32"


def quick_key(key: jax.Array) -> jax.Array:
    """The same key for the Philox generator, on a lone CPU device whose JAX has it.

    On a CPU, the default generator is a loop of small kernels, which takes a sixth of an update
    of narrow networks. Philox compiles to one. Stored keys stay the default kind.
    """
    if not _philox_suits() or jax.random.key_data(key).shape != (2,):
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_QUICK)


@functools.cache
def _philox_suits() -> bool:
    # XLA cannot shard Philox. The machine decides, not the run, so `devices` changes no draw.
    if [device.platform for device in jax.local_devices()] != ["cpu"]:
        return False
    try:
        jax.eval_shape(lambda: jax.random.key(0, impl=_QUICK))
    except ValueError:
        return False
    return True
