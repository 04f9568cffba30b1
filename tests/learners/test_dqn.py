import itertools

import jax
import numpy as np
import pytest

from mava_ext.learners.algorithms.dqn import DQN, DQNConfig
from mava_ext.specs.arrays import Layout
from tests.learners.batches import (
    DISCRETE,
    all_finite,
    assert_gradient,
    assert_same,
    numpy_mlp,
    published,
    random_batch,
    random_observation,
    row,
    scrambled_state,
    tiny,
    with_fields,
)

G, ROWS, KEY = 0.9, 12, jax.random.key(0)
VALID = np.arange(ROWS) != 4
TWO_HEADS = Layout(3, heads=(3, 2))
CONFIG = published(
    DQNConfig, temperature=0.5, log_policy_floor=-0.6, reward_scale=2, target_update_every=2
)
DQN_OF_TWO_HEADS = DQN(TWO_HEADS, CONFIG, tiny(G))
UPDATE = jax.jit(DQN_OF_TWO_HEADS.update)
DECAYING = DQN(DISCRETE, published(DQNConfig, epsilon=0.2, epsilon_decay=100), tiny(G))


@jax.jit
def discrete_actions(policy, seen):
    return [
        DECAYING.act(policy, KEY, seen, None, greedy).action.discrete for greedy in (True, False)
    ]


def legal_values(params, observation):
    grid = numpy_mlp(params, "critic0", observation.vector).reshape(observation.mask.shape)
    legal = itertools.product(*map(np.flatnonzero, observation.mask))
    return {action: grid[range(len(grid)), action].sum() for action in legal}


def slow_loss(params, target, batch):
    losses, t = [], CONFIG.temperature
    for step in (row(batch, i) for i in np.flatnonzero(VALID)):
        taken = tuple(step.actions.discrete)
        now, then = (legal_values(target, o) for o in (step.observations, step.next_observations))
        policy = np.exp(now[taken] / t) / sum(np.exp(q / t) for q in now.values())
        v_next = t * np.log(sum(np.exp(q / t) for q in then.values()))
        wanted = (
            2 * step.rewards + 0.9 * max(t * np.log(policy), -0.6) + G * step.discounts * v_next
        )
        error = abs(legal_values(params, step.observations)[taken] - wanted)
        losses.append(0.5 * error**2 if error < 1 else error - 0.5)
    return np.mean(losses)


def test_the_loss_and_its_gradient_match_a_slow_version():
    state = scrambled_state(DQN_OF_TWO_HEADS.init)
    batch = with_fields(random_batch(TWO_HEADS, ROWS, masked=True), valid=VALID)
    new, metrics = UPDATE(state, KEY, batch)
    expected = slow_loss(state.critic.params, state.target, batch)
    assert metrics["critic_loss"] == pytest.approx(expected, rel=1e-4)
    assert_gradient(lambda p: slow_loss(p, state.target, batch), state.critic, new.critic)


def test_the_target_is_a_copy_made_at_intervals():
    state, batch = scrambled_state(DQN_OF_TWO_HEADS.init), random_batch(TWO_HEADS, ROWS)
    first, _ = UPDATE(state, KEY, batch)
    second, _ = UPDATE(first, KEY, batch)
    assert_same(first.target, state.target)
    assert_same(second.target, second.critic.params)


def test_a_terminal_observation_may_allow_nothing():
    batch = random_batch(TWO_HEADS, ROWS)
    batch.next_observations.mask[batch.discounts == 0] = False
    assert all_finite(UPDATE(scrambled_state(DQN_OF_TWO_HEADS.init), KEY, batch))


@pytest.mark.parametrize(("updates", "epsilon"), [(0, 1.0), (50, 0.6), (500, 0.2)])
def test_exploration_decays_and_stays_legal(updates, epsilon):
    params = scrambled_state(DECAYING.init).critic.params
    seen = random_observation(np.random.default_rng(0), DISCRETE, 4000)
    seen.mask[..., 1] = False
    greedy, exploring = jax.device_get(discrete_actions((params, updates), seen))
    for i in range(10):
        values = legal_values(params, row(seen, i))
        assert tuple(greedy[i].tolist()) == max(values, key=values.get)
    assert (exploring != 1).all()
    assert (exploring != greedy).mean() == pytest.approx(epsilon * 2 / 3, abs=0.025)
