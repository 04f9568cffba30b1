"""Compiling is most of the suite's time, so tests compile without optimising, and share a cache."""

import gc
import importlib.util
import os
import subprocess
import sys
import tempfile

import pytest

_QUICK_EMITTERS = "--xla_cpu_use_fusion_emitters=false"
_QUICKEST = (
    f"{_QUICK_EMITTERS} --xla_cpu_parallel_codegen_split_count=1 --xla_cpu_opt_preset=FAST_COMPILE"
)


def _xla_knows(flag):
    """Asked in another process, since XLA aborts on a flag that its version lacks."""
    command = [sys.executable, "-c", "import jax; jax.devices('cpu')"]
    probe = subprocess.run(command, env=os.environ | {"XLA_FLAGS": flag}, capture_output=True)
    return probe.returncode == 0


# Variables, so that the processes which tests start have them too.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
if "XLA_FLAGS" not in os.environ:
    os.environ["XLA_FLAGS"] = next(filter(_xla_knows, (_QUICKEST, _QUICK_EMITTERS)), "")
# Runs are signed with a key in the user's data folder. Processes that tests start share this one.
if "MAVA_EXT_TEST_DATA" not in os.environ:
    _DATA = tempfile.TemporaryDirectory(prefix="mava-ext-tests-")
    os.environ["MAVA_EXT_TEST_DATA"] = os.environ["XDG_DATA_HOME"] = _DATA.name


def pytest_configure():
    from mava_ext.training.compilation import QUICK_START

    QUICK_START.enable()


def pytest_collection_finish():
    # Tracing makes many short-lived objects, and the collector would keep scanning every module.
    gc.freeze()
    gc.set_threshold(20_000)
    # Haiku 0.0.13 leaves a stand-in there that raises when Hypothesis looks at each module's file.
    if importlib.util.find_spec("flax") is None:
        sys.modules.pop("haiku.experimental.flax", None)


@pytest.fixture(scope="module")
def optimised():
    """For modules whose programs run for long enough to repay optimising."""
    import jax

    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
