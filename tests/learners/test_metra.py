"""METRA's start, statistics and constraint. Its reward and loss are in test_skills.py."""

import jax
import numpy as np
import pytest

from mava_ext.learners import Setup
from mava_ext.skills.base import SkillsConfig, SkillSteps
from mava_ext.skills.metra import METRA, METRAConfig
from tests.learners.batches import assert_same, fresh, normal, scrambled_state


def test_the_first_update_has_a_multiplier_of_30_and_counts_only_valid_features():
    model = METRA(3, SkillsConfig(count=4, hidden=(8,)), METRAConfig(), Setup())
    before, after = normal(np.random.default_rng(0), 2, 4, 3)
    steps = SkillSteps(before, after, np.eye(4, dtype=np.float32), np.arange(4) < 3)
    new, metrics = jax.jit(model.update)(fresh(model.init), steps)
    assert metrics["metra_multiplier"] == pytest.approx(30)
    assert_same(new.features.mean, before[:3].mean(axis=0), 1e-5)
    assert_same(new.features.variance, before[:3].var(axis=0), 1e-5)


def test_short_steps_do_not_make_up_for_a_long_one():
    model = METRA(2, SkillsConfig(dimensions=2, hidden=(8,)), METRAConfig(), Setup())
    state = scrambled_state(model.init)
    state = state._replace(features=state.features.create(2))
    model.phi = lambda params, features: features
    # Squared lengths of 0.25, 0, 2 and 18, the last of which is padding.
    moves = np.float32([[0.3, 0.4], [0, 0], [1, 1], [3, 3]])
    steps = SkillSteps(0 * moves, moves, np.float32([[1, 0]] * 4), np.arange(4) < 3)
    _, metrics = jax.jit(model.loss)(None, state, steps)
    assert metrics["metra_room"] == pytest.approx((1e-3 + 1e-3 - 1) / 3, abs=1e-6)
