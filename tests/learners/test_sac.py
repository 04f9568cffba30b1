import itertools
import math

import jax
import numpy as np
import optax
import pytest

from mava_ext.learners.algorithms.sac import SAC, SACConfig
from mava_ext.learners.optimisers import Trainable, update_target
from mava_ext.networks.distributions import Choices, Gaussian
from mava_ext.specs.arrays import Layout
from tests.learners.batches import (
    HYBRID,
    all_finite,
    assert_gradient,
    assert_same,
    normal,
    numpy_mlp,
    random_batch,
    random_observation,
    randomised,
    row,
    scrambled_state,
    tiny,
    with_fields,
)

G, ROWS, KEY = 0.9, 6, jax.random.key(0)
VALID = np.arange(ROWS) != 4
CASES = {
    "continuous": (Layout(3, continuous=2, context=2), {"reward_scale": 3.0}),
    "masked": (Layout(3, heads=(4,)), {"discrete_entropy": 0.6}),
    "hybrid": (Layout(3, 2, heads=(3,)), {"action_prior": "normal", "target_entropy": 0.5}),
    "two heads": (HYBRID, {"temperature": 0.3}),
}


class Case:
    """One real update, and the same losses worked out one row and one action at a time."""

    def __init__(self, layout, settings):
        self.layout, self.config = layout, SACConfig(learning_rate=1e-6, tau=0.25, **settings)
        sac = SAC(layout, self.config, tiny(G))
        self.state = scrambled_state(sac.init)
        self.batch = with_fields(random_batch(layout, ROWS, masked=True), valid=VALID)
        self.noise = normal(np.random.default_rng(1), ROWS, layout.continuous)
        self.learned = self.config.temperature == "learned"
        self.temperature = np.exp(self.state.log_temperature.params)
        if not self.learned:
            self.temperature = np.full(2, self.config.temperature)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(jax.random, "normal", lambda key, shape, _: self.noise.reshape(shape))
            self.update = jax.jit(sac.update).lower(self.state, KEY, self.batch).compile()
        self.new, self.metrics = self.update(self.state, KEY, self.batch)

    def q(self, critic, observation, context, continuous, discrete):
        x = np.concatenate([observation.vector, context.vector if context else [], continuous])
        grids = [numpy_mlp(critic, f"critic{i}", x).reshape(observation.mask.shape) for i in (0, 1)]
        return np.array([sum(grid[h, a] for h, a in enumerate(discrete)) for grid in grids])

    def play(self, actor, critic, observation, context, noise):
        """The policy's lower value, its continuous and discrete entropies, and its action."""
        size, out = self.layout.continuous, numpy_mlp(actor, "policy", observation.vector)
        mean, std = out[:size], np.exp(np.minimum(out[size : 2 * size], 2))
        u = mean + std * noise
        density = np.exp(-((u - mean) ** 2) / (2 * std**2)) / (std * math.sqrt(2 * math.pi))
        log_density = np.log(density * np.cosh(u) ** 2).sum()

        logits = out[2 * size :].reshape(observation.mask.shape) if len(out) > 2 * size else [[0]]
        legal = list(itertools.product(*map(np.flatnonzero, observation.mask)))
        p = np.exp([sum(logits[h][a] for h, a in enumerate(action)) for action in legal])
        p /= p.sum()
        q = np.array([self.q(critic, observation, context, np.tanh(u), a) for a in legal])
        value = p @ q.min(axis=1) if len(self.layout.heads) == 1 else (p @ q).min()
        return value, np.array([-log_density, -p @ np.log(p)]), np.tanh(u)

    def rows(self):
        return [(row(self.batch, b), self.noise[b]) for b in np.flatnonzero(VALID)]

    def critic_loss(self, critic):
        losses = []
        for t, noise in self.rows():
            actor, target = self.state.actor.params, self.state.target
            value, entropy, _ = self.play(actor, target, t.next_observations, t.next_context, noise)
            soft_value = value + self.temperature @ entropy
            y = self.config.reward_scale * t.rewards + G * t.discounts * soft_value
            losses.append(((self.q(critic, t.observations, t.context, *t.actions) - y) ** 2).mean())
        return np.mean(losses)

    def actor_loss(self, actor):
        losses, critic = [], self.state.critic.params
        for t, noise in self.rows():
            value, entropy, action = self.play(actor, critic, t.observations, t.context, noise)
            log_prior = (-(action**2) / 2 - math.log(2 * math.pi) / 2).sum()
            log_prior *= self.config.action_prior == "normal"
            losses.append(-value - self.temperature @ entropy - log_prior)
        return np.mean(losses)

    def excess_entropy(self):
        wanted, excess = self.config.target_entropy, []
        for t, noise in self.rows():
            params = self.state.actor.params, self.state.critic.params
            _, entropy, _ = self.play(*params, t.observations, t.context, noise)
            continuous = -self.layout.continuous if wanted == "auto" else wanted
            legal_count = t.observations.mask.sum(axis=-1).prod()
            excess.append(
                entropy - [continuous, self.config.discrete_entropy * np.log(legal_count)]
            )
        return np.mean(excess, axis=0)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return Case(*CASES[request.param])


def test_critic_loss_and_its_gradient(case):
    expected = case.critic_loss(case.state.critic.params)
    assert case.metrics["critic_loss"] == pytest.approx(expected, rel=1e-4)
    assert_gradient(case.critic_loss, case.state.critic, case.new.critic)


def test_actor_loss_and_its_gradient(case):
    expected = case.actor_loss(case.state.actor.params)
    assert case.metrics["actor_loss"] == pytest.approx(expected, rel=1e-4)
    assert_gradient(case.actor_loss, case.state.actor, case.new.actor)


def test_a_learned_temperature_falls_while_entropy_is_above_its_target(case):
    old, new = case.state.log_temperature, case.new.log_temperature
    if case.learned:
        excess = case.excess_entropy()
        assert_gradient(lambda log_temperature: log_temperature @ excess, old, new)
        assert_same(np.sign(new.params - old.params), -np.sign(excess))
    else:
        assert_same(new, old)


def test_targets_move_tau_of_the_way(case):
    pair = case.state.target, case.new.critic.params
    assert_same(case.new.target, jax.tree.map(lambda t, c: 0.75 * t + 0.25 * c, *pair), 1e-6)


def test_an_empty_mask_in_a_terminal_observation_changes_nothing(case):
    after = case.batch.next_observations
    mask = after.mask & (case.batch.discounts > 0)[:, None, None]
    assert not mask[0].any()
    batch = case.batch._replace(next_observations=after._replace(mask=mask))
    assert_same(case.update(case.state, KEY, batch)[0], case.new)


def test_a_saturated_policy_has_finite_gradients(case):
    actor = case.state.actor
    last = actor.params["policy_1"]
    saturated = actor.params | {"policy_1": last | {"b": np.full_like(last["b"], 20.0)}}
    state = case.state._replace(actor=actor._replace(params=saturated))
    assert all_finite(case.update(state, KEY, case.batch))


def test_log_density_is_exact_where_tanh_rounds_to_one():
    gaussian = Gaussian(np.full((4000, 1), 20.0, np.float32), np.zeros((4000, 1), np.float32))
    action, log_density = jax.device_get(jax.jit(Gaussian.sample)(gaussian, KEY))
    assert action.min() == pytest.approx(1.0)
    # Out there, -log(1 - tanh(u)^2) is 2u - log 4.
    expected = 2 * 20 - math.log(4) - math.log(2 * math.pi * math.e) / 2
    assert log_density.mean() == pytest.approx(expected, abs=0.15)


def test_illegal_options_count_for_nothing_whatever_their_values():
    choices = Choices(np.float32([[[0, 50, 0]]]), np.array([[[True, False, True]]]))
    summarise = jax.jit(lambda c, values: (c.expectation(values), c.entropy(), c.log_normaliser()))
    found = summarise(choices, np.float32([[[1, -np.inf, 3]]]))
    assert np.ravel(found) == pytest.approx([2, math.log(2), math.log(2)])


def test_targets_wait_for_their_interval():
    online, moved = Trainable.create(np.float32(1.0), optax.adam(0.1)), []
    for _ in range(6):
        online, _ = online.descend(lambda p: (0.0 * p, ()), optax.adam(0.1))
        moved.append(float(update_target(np.float32(0.0), online, tau=0.5, every=3)))
    assert moved == [0, 0, 0.5, 0, 0, 0.5]


def test_every_way_of_acting_is_legal_and_in_bounds():
    sac = SAC(HYBRID, SACConfig(), tiny(G))
    policy = randomised(jax.eval_shape(sac.actor.init, KEY))
    seen = random_observation(np.random.default_rng(0), HYBRID, 500, masked=True)

    @jax.jit
    def act(key):
        greedy, exploring = (
            sac.act(policy, key, seen, None, greedy).action for greedy in (True, False)
        )
        return greedy, exploring, sac.act_randomly(policy, key, seen, None).action

    first, second = jax.device_get([act(KEY), act(jax.random.key(1))])
    for action in first:
        assert np.take_along_axis(seen.mask, action.discrete[..., None], axis=-1).all()
        assert np.abs(action.continuous).max() <= 1
    assert_same(first[0], second[0])
    for one, other in zip(first[1:], second[1:], strict=True):
        assert (one.discrete != other.discrete).any()
        assert (one.continuous != other.continuous).mean() > 0.5
    out = numpy_mlp(policy, "policy", seen.vector)
    assert_same(first[0].continuous, np.tanh(out[:, :2]), 1e-5)
    best = np.where(seen.mask, out[:, 4:].reshape(seen.mask.shape), -np.inf).argmax(axis=-1)
    assert_same(first[0].discrete, best)
    assert first[2].continuous.var() == pytest.approx(1 / 3, abs=0.03)
