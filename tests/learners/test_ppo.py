import jax
import numpy as np
import pytest
from scipy import special, stats

from mava_ext.learners.algorithms.ppo import PPO, PPOConfig
from mava_ext.learners.losses import lambda_returns
from tests.learners.batches import (
    HYBRID,
    assert_same,
    normal,
    numpy_mlp,
    random_batch,
    random_observation,
    row,
    scrambled_state,
    tiny,
)

G, LAMBDA, STEPS, ENVS, KEY = 0.9, 0.8, 8, 2, jax.random.key(0)
CONFIG = PPOConfig(rollout=STEPS, gae_lambda=LAMBDA, epochs=2, minibatches=2, entropy_bonus=0.1)
LEARNER = PPO(HYBRID, CONFIG, tiny(G))
STATE = scrambled_state(LEARNER.init)
PARAMS = STATE.networks.params
# Each step's fate in two environments: it goes on, meets a time limit, dies, or is absent.
FATES = np.array([list("..T..D--"), list(".D-.D..T")]).T


def rollout():
    rng, batch = np.random.default_rng(1), random_batch(HYBRID, STEPS * ENVS, masked=True)
    earlier = np.concatenate([np.full((1, ENVS), "."), FATES[:-1]])
    notes = {"sample": 2 * normal(rng, STEPS * ENVS, 2), "log_prob": normal(rng, STEPS * ENVS) - 8}
    goes_on = np.flatnonzero(FATES[:-1] == ".")
    batch.observations.vector[goes_on + ENVS] = batch.next_observations.vector[goes_on]
    return batch._replace(
        discounts=np.float32(FATES != "D").ravel(),
        valid=(FATES != "-").ravel(),
        first=(earlier != ".").ravel(),
        notes=notes,
    )


def slow_value(observation):
    return numpy_mlp(PARAMS["critic"], "critic0", observation.vector)[0]


def slow_policy(observation, sample, discrete):
    """The log-probability of one action, and the entropy."""
    out = numpy_mlp(PARAMS["policy"], "policy", observation.vector)
    gaussian = stats.norm(out[:2], np.exp(PARAMS["policy"]["spread"]["log_std"]))
    log_prob, entropy = gaussian.logpdf(sample).sum(), gaussian.entropy().sum()
    for logits, mask, choice in zip(out[4:].reshape(2, 3), observation.mask, discrete, strict=True):
        probabilities = special.softmax(np.where(mask, logits, -np.inf))
        log_prob += np.log(probabilities[choice])
        entropy += stats.entropy(probabilities)
    return log_prob, entropy


def test_gae_matches_a_slow_sum_through_time_limits_and_deaths():
    batch, scale = rollout(), np.sqrt(STATE.returns.variance)

    def value(observation):
        return STATE.returns.mean + scale * slow_value(observation)

    def delta(step):
        ahead = G * step.discounts * value(step.next_observations)
        return step.rewards + ahead - value(step.observations)

    advantages, values = [], []
    for time, env in zip(*np.nonzero(FATES != "-"), strict=True):
        ends = [t for t in range(time, STEPS) if FATES[t, env] != "." or t == STEPS - 1]
        later = [row(batch, t * ENVS + env) for t in range(time, ends[0] + 1)]
        advantages.append(sum((G * LAMBDA) ** i * delta(step) for i, step in enumerate(later)))
        values.append(value(later[0].observations))

    targets, standardised = jax.jit(LEARNER.advantages)(STATE, batch)
    assert_same(targets[batch.valid], np.add(advantages, values), 1e-4)
    assert_same(standardised[batch.valid], stats.zscore(advantages), 1e-4)


def test_the_loss_matches_a_slow_version():
    batch, (targets, advantages) = rollout(), normal(np.random.default_rng(2), 2, STEPS * ENVS)
    steps = [row(batch, i) for i in range(STEPS * ENVS)]
    now = [slow_policy(s.observations, s.notes["sample"], s.actions.discrete) for s in steps]
    ratios = np.resize([0.5, 0.9, 1.1, 2.0, 0.7], len(steps))
    old = np.float32([log_prob for log_prob, _ in now] - np.log(ratios))
    batch = batch._replace(notes=batch.notes | {"log_prob": old})

    terms = [
        -min(ratios[i] * advantages[i], np.clip(ratios[i], 0.8, 1.2) * advantages[i])
        - 0.1 * now[i][1]
        + 0.5 * 0.5 * (slow_value(steps[i].observations) - targets[i]) ** 2
        for i in np.flatnonzero(batch.valid)
    ]
    loss, _ = jax.jit(LEARNER.loss)(PARAMS, batch, targets, advantages)
    assert loss == pytest.approx(np.mean(terms), rel=1e-3)


def test_the_stored_probability_is_that_of_the_unclipped_sample_under_the_mask():
    seen = random_observation(np.random.default_rng(0), HYBRID, 40, masked=True)
    action, _, notes = jax.jit(LEARNER.act, static_argnums=4)(
        PARAMS["policy"], KEY, seen, None, False
    )
    assert abs(notes["sample"]).max() > 1
    assert_same(action.continuous, np.clip(notes["sample"], -1, 1))
    slow = [slow_policy(row(seen, i), notes["sample"][i], action.discrete[i])[0] for i in range(40)]
    assert_same(notes["log_prob"], np.array(slow), 1e-4)


def test_absent_rows_change_no_parameter():
    batch, update = rollout(), jax.jit(LEARNER.update)
    spoiled = batch._replace(rewards=np.where(batch.valid, batch.rewards, np.float32(1e3)))
    assert_same(update(STATE, KEY, spoiled), update(STATE, KEY, batch))


def test_minibatch_pieces_are_consecutive_steps_of_one_environment():
    learner = PPO(HYBRID, CONFIG, tiny(G, memory=4, sequence_length=4))
    pieces = np.asarray(learner._in_chunks(np.arange(STEPS * ENVS)))
    assert sorted(pieces.T.tolist()) == [
        [0, 2, 4, 6],
        [1, 3, 5, 7],
        [8, 10, 12, 14],
        [9, 11, 13, 15],
    ]


def test_lambda_returns_run_from_one_step_targets_to_whole_returns():
    rewards, discounts, values = np.float32([[1, 2, 4], [0.5, 0.5, 0.5], [10, 20, 40]])[..., None]
    follows = np.ones((3, 1), bool)
    one_step, whole = (lambda_returns(rewards, discounts, values, follows, x) for x in (0.0, 1.0))
    assert one_step[:, 0].tolist() == [6, 12, 24] and whole[:, 0].tolist() == [8, 14, 24]
