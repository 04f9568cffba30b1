"""SAC's categorical critic."""

import jax
import numpy as np
import pytest

from mava_ext.learners import SAC, Batch, Layout, NetworkConfig, Networks, Setup
from mava_ext.learners.algorithms.sac import SACConfig
from mava_ext.learners.value_bins import project


def test_a_return_is_shared_between_its_nearest_bins():
    returns, chances = np.float32([[0.5, 9], [-9, 2]]), np.float32([[0.8, 0.2], [0.5, 0.5]])
    expected = [[0, 0.6, 0.4], [0.5, 0, 0.5]]
    np.testing.assert_allclose(project(returns, chances, np.float32([-2, 0, 2])), expected, 1e-6)


@pytest.mark.usefixtures("optimised")
def test_values_are_right_at_any_sign_and_scale():
    layout, rows = Layout(1, continuous=1), 16
    config = SACConfig(value_bins=21, temperature=0, tau=0.5, learning_rate=0.01)
    sac = SAC(layout, config, Setup(0.5, Networks(NetworkConfig(hidden=8))))
    seen, valid = layout.blank_observation(rows), np.ones(rows, bool)

    @jax.jit
    def learned_value(reward):
        # Rewards are 0 and twice `reward` by turns, so each state is worth twice `reward`.
        rewards = 2 * reward * (np.arange(rows) % 2)
        batch = Batch(seen, layout.blank_action(rows), rewards, 1.0 * valid, seen, valid, valid)
        keys = jax.random.split(jax.random.key(0), 600)
        _, metrics = jax.lax.scan(lambda s, key: sac.update(s, key, batch), sac.init(keys[0]), keys)
        return metrics["q"][-1]

    for reward in (0.5, -300.0):
        assert learned_value(reward) == pytest.approx(2 * reward, rel=0.15)
