import itertools
import math
from statistics import NormalDist

import jax
import numpy as np
import pytest

from mava_ext.learners.algorithms.crr import CRR, ClippedGaussian, CRRConfig
from mava_ext.networks.distributions import Choices
from mava_ext.specs.arrays import Layout
from tests.learners.batches import (
    DISCRETE,
    HYBRID,
    all_finite,
    assert_gradient,
    assert_same,
    normal,
    numpy_mlp,
    published,
    random_batch,
    row,
    scrambled_state,
    tiny,
    with_fields,
)

G, ROWS, KEY = 0.9, 10, jax.random.key(0)
VALID = np.arange(ROWS) != 4
CASES = {
    "continuous, central": (Layout(3, 2, context=2), {"beta": 0.3, "max_weight": 2}),
    "masked, binary max": (DISCRETE, {"weight": "binary", "advantage": "max"}),
    "masked, exp mean": (DISCRETE, {"reward_scale": 3, "scale_free": True}),
    "hybrid, exp max": (HYBRID, {"advantage": "max"}),
}


class Case:
    """One real update, and the same losses worked out one row and one action at a time."""

    def __init__(self, layout, settings):
        self.layout, self.config = layout, published(CRRConfig, target_update_every=2, **settings)
        crr = CRR(layout, self.config, tiny(G))
        self.state = scrambled_state(crr.init)
        self.batch = with_fields(random_batch(layout, ROWS, masked=True), valid=VALID)
        self.batch.actions.continuous[:2, :1] = [[-1], [1]]
        self.noise = normal(np.random.default_rng(1), 4, ROWS, layout.continuous)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                "mava_ext.learners.algorithms.crr.normal_noise",
                lambda _, shape: self.noise[: shape[0]],
            )
            self.update = jax.jit(crr.update).lower(self.state, KEY, self.batch).compile()
        self.new, self.metrics = self.update(self.state, KEY, self.batch)

    def policy(self, actor, observation):
        """The Gaussian's mean and deviation, and each legal discrete action's probability."""
        size, out = self.layout.continuous, numpy_mlp(actor, "policy", observation.vector)
        logits = np.resize(out[2 * size :], observation.mask.shape)
        legal = itertools.product(*map(np.flatnonzero, observation.mask))
        odds = {action: np.exp(logits[range(len(logits)), action].sum()) for action in legal}
        chances = {action: odd / sum(odds.values()) for action, odd in odds.items()}
        return out[:size], 0.05 + np.log1p(np.exp(out[size : 2 * size].clip(max=2))), chances

    def q(self, critic, observation, context, continuous, discrete):
        x = np.concatenate([observation.vector, context.vector if context else [], continuous])
        grid = numpy_mlp(critic, "critic0", x).reshape(observation.mask.shape)
        return grid[range(len(grid)), tuple(discrete)].sum()

    def tries(self, actor, critic, observation, context, noises):
        """For each sample, the chance and the value of each discrete action."""
        mean, std, chances = self.policy(actor, observation)
        samples = np.clip(mean + std * noises, -1, 1)
        return np.array(
            [
                [(p, self.q(critic, observation, context, a, d)) for d, p in chances.items()]
                for a in samples
            ]
        )

    def critic_loss(self, params):
        losses = []
        for i in np.flatnonzero(VALID):
            step = row(self.batch, i)
            after = step.next_observations, step.next_context, self.noise[:1, i]
            v_next = self.tries(*self.state[2:], *after).prod(axis=-1).sum()
            wanted = self.config.reward_scale * step.rewards + G * step.discounts * v_next
            losses.append(
                (self.q(params, step.observations, step.context, *step.actions) - wanted) ** 2
            )
        return 0.5 * np.mean(losses)

    def weights(self):
        actor, critic, advantages = self.state.actor.params, self.state.critic.params, []
        for i in np.flatnonzero(VALID):
            step = row(self.batch, i)
            tries = self.tries(actor, critic, step.observations, step.context, self.noise[:, i])
            baselines = {"mean": tries.prod(axis=-1).sum() / 4, "max": tries[..., 1].max()}
            q = self.q(critic, step.observations, step.context, *step.actions)
            advantages.append(q - baselines[self.config.advantage])
        advantages = np.array(advantages)
        if self.config.weight == "binary":
            return advantages >= 0
        if self.config.scale_free:
            advantages /= np.sqrt(np.mean(advantages**2))
        return np.minimum(np.exp(advantages / self.config.beta), self.config.max_weight)

    def actor_loss(self, params):
        surprises = []
        for step in (row(self.batch, i) for i in np.flatnonzero(VALID)):
            mean, std, chances = self.policy(params, step.observations)
            likelihood = chances[tuple(step.actions.discrete)]
            for a, gaussian in zip(
                step.actions.continuous.tolist(), map(NormalDist, mean, std), strict=True
            ):
                likelihood *= {-1: gaussian.cdf(-1), 1: 1 - gaussian.cdf(1)}.get(a, gaussian.pdf(a))
            surprises.append(-math.log(likelihood))
        return np.mean(self.weights() * surprises)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return Case(*CASES[request.param])


def test_the_critic_matches_a_slow_version(case):
    expected = case.critic_loss(case.state.critic.params)
    assert case.metrics["critic_loss"] == pytest.approx(expected, rel=1e-4)
    assert_gradient(case.critic_loss, case.state.critic, case.new.critic)


def test_the_actor_matches_a_slow_version_whose_weights_are_constants(case):
    assert np.ptp(case.weights().astype(float)) > 0.5
    assert case.metrics["weight"] == pytest.approx(case.weights().mean(), rel=1e-4)
    expected = case.actor_loss(case.state.actor.params)
    assert case.metrics["actor_loss"] == pytest.approx(expected, rel=1e-4)
    assert_gradient(case.actor_loss, case.state.actor, case.new.actor)


def test_both_targets_are_copies_made_at_intervals(case):
    second, _ = case.update(case.new, KEY, case.batch)
    assert_same(case.new[2:], case.state[2:])
    assert_same(second[2:], (second.actor.params, second.critic.params))


def test_a_terminal_observation_may_allow_nothing(case):
    after = case.batch.next_observations
    after = after._replace(mask=after.mask & (case.batch.discounts > 0)[:, None, None])
    assert all_finite(case.update(case.state, KEY, case.batch._replace(next_observations=after)))


def test_each_weight_meets_only_its_own_likelihood():
    crr, batch = (
        CRR(Layout(1, heads=(2,)), published(CRRConfig), tiny(G)),
        random_batch(DISCRETE, 3),
    )
    chances = np.exp(-np.float32([1, 2, 6]))
    choices = Choices(
        np.log(np.stack([chances, 1 - chances], -1))[:, None], np.ones((3, 1, 2), bool)
    )
    crr.distributions = lambda *_: (ClippedGaussian(*np.ones((2, 3, 0))), choices)
    batch.actions.discrete[:] = 0
    assert jax.jit(crr.actor_loss)(None, np.float32([0, 0, 3]), batch)[0] == pytest.approx(6)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0, 1, math.e, 20]),
        ({"weight": "binary"}, [0, 0, 1, 1]),
        ({"weight": "binary", "advantage": "max"}, [0, 1, 1, 1]),
        ({"weight": "clone"}, [1, 1, 1, 1]),
    ],
)
def test_weights_of_extreme_advantages(settings, expected):
    crr = CRR(DISCRETE, published(CRRConfig, **settings), tiny(G))
    with jax.debug_infs():
        weights = crr.weights(np.float32([-1e4, 0, 1, 1e4]), np.ones(4, bool))
    assert weights == pytest.approx(np.array(expected))


def test_acting_follows_the_clipped_gaussian_and_the_legal_choices():
    crr, rows = CRR(Layout(1, 1, heads=(3,)), published(CRRConfig), tiny(G)), 4000
    gaussian = ClippedGaussian(np.full((rows, 1), 1.2), np.full((rows, 1), 0.4))
    logits, mask = (np.tile(x, (rows, 1, 1)) for x in (np.log([1, 9, 3]), [True, False, True]))
    crr.distributions = lambda *_: (gaussian, Choices(logits, mask))
    act = jax.jit(
        lambda key: [crr.act(None, key, None, None, greedy).action for greedy in (True, False)]
    )
    greedy, drawn = jax.device_get(act(KEY))
    assert (greedy.continuous == 1).all()
    assert (greedy.discrete == 2).all()
    assert (drawn.continuous == 1).mean() == pytest.approx(NormalDist().cdf(0.5), abs=0.025)
    assert np.bincount(drawn.discrete[:, 0]) / rows == pytest.approx([0.25, 0, 0.75], abs=0.025)
    assert (drawn.discrete != 1).all()


def test_an_action_on_a_bound_pulls_the_mean_toward_it_from_any_distance():
    def log_likelihood(mean):
        bounds = np.float32([[1], [1], [1], [-1]])
        return ClippedGaussian(mean, np.full((4, 1), 0.05)).log_likelihood(bounds).sum()

    pull = jax.jit(jax.grad(log_likelihood))(np.float32([[-20], [1], [20], [0]]))[:, 0]
    assert pull[0] > pull[1] > 0
    assert pull[2] == 0
    assert -np.inf < pull[3] < 0
