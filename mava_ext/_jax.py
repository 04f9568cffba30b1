"""Compiler options, the host device and fast random keys, under any JAX configuration."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import jax
import numpy as np

# XLA hands sums to the YNN library, which is many times slower over the short axes that
# environments and action heads have. LLVM's expensive passes cost time and gain nothing here.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_llvm_disable_expensive_passes": True,
}
# Only YNN has kernels for bfloat16 products.
_BFLOAT16_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
_HAS_PHILOX = jax.__version_info__ >= (0, 10, 2)

Effort = Literal["full", "light", "least"]
"""How hard the compiler works. `light` takes less time, and its programs are slower by about as
much. `least` is for programs that hardly run."""

_EFFORT_OPTIONS: dict[Effort, dict[str, Any]] = {
    "full": {},
    "light": {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1},
    "least": {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 0},
}


def top_level_jit(
    function: Callable[..., Any], effort: Effort = "full", bfloat16: bool = False, **options: Any
) -> Any:
    """`jax.jit` with this library's compiler options. The result cannot go in another `jit`."""
    if chosen := compiler_options(effort, bfloat16):
        options["compiler_options"] = chosen
    return jax.jit(function, **options)


def compile_beside(work: Callable[[], object], function: Any, *args: Any) -> None:
    """Compiles a jitted function for `args` in another thread, while this one does `work`."""
    with ThreadPoolExecutor(1, "compiler") as compiler:
        compiling = compiler.submit(function.lower(*args).compile)
        work()
        compiling.result()


def compiler_options(effort: Effort = "full", bfloat16: bool = False) -> dict[str, Any]:
    """Empty on an accelerator. Options that this version of XLA does not know are left out."""
    if jax.default_backend() != "cpu":
        return {}
    unoptimised = jax.config.values.get("jax_disable_most_optimizations")
    wanted = _CPU_OPTIONS | _EFFORT_OPTIONS["full" if unoptimised else effort]
    if bfloat16:
        wanted |= _BFLOAT16_OPTIONS
    return {name: value for name, value in wanted.items() if _is_known(name, value)}


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
    except (RuntimeError, TypeError):  # an old `jit` takes no options at all
        return False
    return True


def host_device() -> jax.Device:
    """The CPU, or the default device if `JAX_PLATFORMS` leaves the CPU out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """A context, or a decorator, in which new arrays go to `host_device()`."""
    with jax.default_device(host_device()):
        yield


def quick_key(key: jax.Array | np.ndarray) -> jax.Array | np.ndarray:
    """The same key for the Philox generator on a lone CPU device, and as it is elsewhere.

    On a CPU, the default generator is a loop of small kernels, which slows the update of
    narrow networks. Philox compiles to one kernel, but XLA cannot shard it.
    """
    data = jax.random.key_data(key)
    lone_cpu = jax.default_backend() == "cpu" and jax.local_device_count() == 1
    if _HAS_PHILOX and lone_cpu and data.shape == (2,):
        return jax.random.wrap_key_data(data, impl="philox4x32")
    return key
