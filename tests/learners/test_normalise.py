import jax
import numpy as np
import pytest

from mava_ext.learners.moments import Moments
from mava_ext.learners.wrappers.normalise import Normalised, ScaledRewards
from mava_ext.specs.arrays import Layout
from tests.learners.batches import assert_same, fresh, normal, random_batch, with_fields
from tests.learners.spies import Spy

KEY = jax.random.key(0)
merge = jax.jit(Moments.update)


def test_batches_merge_into_the_weighted_moments_of_all_their_rows():
    rng = np.random.default_rng(0)
    x = normal(rng, 4, 8, 2) + np.float32([0, 5, -3, 100])[:, None, None]
    weights = rng.choice(np.float32([0, 0.1, 1]), (4, 8))
    weights[0] = 0
    moments = Moments.create(2)
    for rows, own in zip(x, weights, strict=True):
        moments = merge(moments, np.where(own[:, None] > 0, rows, np.nan), own, 1e6)
    mean = np.average(x.reshape(-1, 2), 0, weights.ravel())
    variance = np.average((x.reshape(-1, 2) - mean) ** 2, 0, weights.ravel())
    assert_same(moments, Moments(weights.sum(), mean, variance), 1e-5)


def test_rows_beyond_the_horizon_fade():
    moments = Moments.create(2)
    for value in [0] * 50 + [1] * 20:
        moments = merge(moments, np.full((8, 2), value, np.float32), np.ones(8, np.float32), 16.0)
    assert np.asarray(moments.mean) == pytest.approx(1, abs=1e-3)


def test_acting_and_learning_see_the_same_standardised_inputs():
    layout = Layout(vector=3, continuous=3, context=2)
    learner, valid = Normalised(layout, Spy), np.arange(6) < 5
    batch = with_fields(random_batch(layout, 6), valid=valid)
    batch.observations.vector[:] = batch.observations.vector * [1, 50, 0.1] + [0, 200, -1]
    batch.next_observations.vector[:] = batch.observations.vector[::-1]
    state, _ = jax.jit(learner.update)(fresh(learner.init), KEY, batch)

    for seen, given in [
        (state.inner[:2], (batch.observations.vector, batch.next_observations.vector)),
        (state.inner[3:5], (batch.context.vector, batch.next_context.vector)),
    ]:
        known = given[0][valid]
        assert_same(seen, tuple((x - known.mean(0)) / known.std(0) for x in given), 1e-4)
    action = jax.jit(learner.act)(learner.policy(state), KEY, batch.observations, None, True).action
    assert_same(action.continuous, np.tanh(state.inner.before), 1e-5)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e5])
def test_scaled_rewards_do_not_depend_on_their_unit_or_their_rarity(unit):
    layout = Layout(vector=3, continuous=3)
    learner, rewards = ScaledRewards(layout, Spy), np.float32([0, 0, 0, 1, -7, 999])
    batch = random_batch(layout, 6)._replace(rewards=unit * rewards, valid=np.arange(6) < 5)
    _, scaled, metrics = learner.prepare(fresh(learner.init), KEY, batch)
    assert_same(scaled.rewards[:5], rewards[:5] / 5, 1e-5)
    assert metrics["reward_scale"] == pytest.approx(1 / (5 * unit), rel=1e-4)


def test_rewards_that_are_all_zero_stay_so():
    layout = Layout(vector=3, continuous=3)
    learner = ScaledRewards(layout, Spy)
    batch = random_batch(layout, 6)._replace(rewards=np.zeros(6, np.float32))
    _, scaled, metrics = learner.prepare(fresh(learner.init), KEY, batch)
    assert not scaled.rewards.any() and metrics["reward_scale"] == 1


@pytest.mark.parametrize("level", [0.0, 1e-3, 0.1, 1.0, 1e6 / 3])
def test_an_entry_that_never_varied_is_ignored_when_it_changes(level):
    rng, moments = np.random.default_rng(0), Moments.create(2)
    for _ in range(20):
        rows = np.stack([np.full(100, level), level + rng.normal(size=100)], 1, dtype=np.float32)
        moments = merge(moments, rows, rng.random(100, np.float32), 1e6)
    seen = moments.standardise(np.float32([1.01 * level + 0.01, level + 2]))
    assert seen[0] == 0 and seen[1] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("unit", [1e-8, 1e-3, 1e6])
def test_standardised_values_do_not_depend_on_their_unit(unit):
    x, weights = normal(np.random.default_rng(0), 50, 2), np.ones(50, np.float32)
    moments = merge(Moments.create(2), unit * x, weights, 1e6)
    assert_same(moments.standardise(unit * x), (x - x.mean(0)) / x.std(0), 1e-4)
