"""Compiling is most of the suite's time, so tests compile without optimising, and share a cache."""

import importlib.util
import os
import subprocess
import sys
import tempfile

import pytest

_QUICK_EMITTERS = "--xla_cpu_use_fusion_emitters=false"


def _xla_knows(flag):
    """Asked in another process, since XLA aborts on a flag that its version lacks."""
    command = [sys.executable, "-c", "import jax; jax.devices('cpu')"]
    probe = subprocess.run(command, env=os.environ | {"XLA_FLAGS": flag}, capture_output=True)
    return probe.returncode == 0


# Variables, so that the processes which tests start have them too.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
if "XLA_FLAGS" not in os.environ:
    os.environ["XLA_FLAGS"] = _QUICK_EMITTERS if _xla_knows(_QUICK_EMITTERS) else ""
# Runs are signed with a key in the user's data folder. Processes that tests start share this one.
if "MAVA_EXT_TEST_DATA" not in os.environ:
    _DATA = tempfile.TemporaryDirectory(prefix="mava-ext-tests-")
    os.environ["MAVA_EXT_TEST_DATA"] = os.environ["XDG_DATA_HOME"] = _DATA.name


def pytest_configure():
    from mava_ext.training.compilation import COMPILATION_CACHE

    COMPILATION_CACHE.enable()


def pytest_collection_finish():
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
