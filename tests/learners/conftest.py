import jax
import pytest


@pytest.fixture(scope="module")
def quick_compiles():
    """For modules whose programs take far longer to optimise than to run."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
