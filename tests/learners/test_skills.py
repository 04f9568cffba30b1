"""The skill rewards and their losses, each against the formula applied to one step at a time."""

import math

import jax
import numpy as np
import pytest
from dm_env import specs

from mava_ext.errors import UsageError
from mava_ext.learners import Settings, Setup
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.skills.base import SkillsConfig, SkillSteps
from mava_ext.skills.dads import DADS, DADSConfig
from mava_ext.skills.diayn import DIAYN
from mava_ext.skills.metra import METRA, METRAConfig
from mava_ext.skills.wrapper import Skilled
from mava_ext.specs.arrays import Layout
from mava_ext.specs.observations import ObservationCodec, ObservationConfig
from tests.learners.batches import (
    assert_gradient,
    assert_same,
    differs,
    normal,
    numpy_mlp,
    random_batch,
    scrambled_state,
    with_fields,
)
from tests.learners.spies import Spy

K, F, N_STEP, ROWS, SCALE = 4, 3, 3, 6, 2.0
LAYOUT, KEY = Layout(vector=2, continuous=1), jax.random.key(0)
DISCRETE = SkillsConfig(count=K, hidden=(8,), learning_rate=1e-2)
CONTINUOUS = SkillsConfig(dimensions=2, hidden=(8,), learning_rate=1e-2)
PRIOR = np.float32([[0.9, -0.2], [-0.5, 0.4], [0.1, 0.7]])
INVALID, TASK_ONLY = 3, 4
FITTED = [0, 1, 2, 5]


def standard(moments, x):
    return (np.float64(x) - moments.mean) / np.sqrt(moments.variance)


def logsumexp(values):
    return np.logaddexp.reduce(values)


def diayn_log_q(model, state, params, before, after, z):
    logits = numpy_mlp(params, "discriminator", standard(state.features, after))
    return logits[z.argmax()] - logsumexp(logits)


def diayn_reward(model, state, *step):
    return diayn_log_q(model, state, state.discriminator.params, *step) + math.log(K)


def dads_mixture(model, state, params, before, z):
    seen = [x for i, x in enumerate(standard(state.features, before)) if i not in model.config.hide]
    out = numpy_mlp(params, "dynamics", [*seen, *z])
    return np.exp(out[:4] - logsumexp(out[:4])), out[4:].reshape(4, F)


def dads_log_q(model, state, params, before, after, z):
    delta = standard(state.deltas, after - before) if model.config.normalize else after - before
    weights, means = dads_mixture(model, state, params, before, z)
    densities = [np.exp(-((delta - m) ** 2).sum() / 2) / (2 * math.pi) ** (F / 2) for m in means]
    return math.log(weights @ densities)


def dads_reward(model, state, before, after, z):
    def gap(other):
        log_q = [
            dads_log_q(model, state, state.dynamics.params, before, after, s) for s in (other, z)
        ]
        return log_q[0] - log_q[1]

    if model.space.kind == "discrete":
        return math.log(K) - logsumexp([gap(other) for other in np.eye(K)])
    return math.log(len(PRIOR) + 1) - math.log(1 + sum(math.exp(gap(other)) for other in PRIOR))


def metra_move(state, params, before, after):
    start, end = (numpy_mlp(params, "phi", standard(state.features, x)) for x in (before, after))
    return end - start


def metra_along(model, move, z):
    return move @ (np.where(z, 1, -1 / (K - 1)) if model.space.kind == "discrete" else z)


def metra_reward(model, state, before, after, z):
    return metra_along(model, metra_move(state, state.phi.params, before, after), z)


def metra_objective(model, state, params, before, after, z):
    move = metra_move(state, params, before, after)
    multiplier = math.exp(state.log_multiplier.params)
    return metra_along(model, move, z) + multiplier * min(1e-3, 1 - move @ move)


HIDING = DADSConfig(prior_samples=len(PRIOR), normalize=False, hide=(1,))
CASES = {
    "diayn": (DIAYN(F, DISCRETE, Settings(), Setup()), diayn_reward, diayn_log_q),
    "dads": (DADS(F, DISCRETE, DADSConfig(), Setup()), dads_reward, dads_log_q),
    "dads, continuous": (DADS(F, CONTINUOUS, HIDING, Setup()), dads_reward, dads_log_q),
    "metra": (METRA(F, DISCRETE, METRAConfig(), Setup()), metra_reward, metra_objective),
    "metra, continuous": (
        METRA(F, CONTINUOUS, METRAConfig(), Setup()),
        metra_reward,
        metra_objective,
    ),
}


def skill_extras(space, seed):
    rng = np.random.default_rng(seed)
    skill = np.eye(K, dtype=np.float32)[np.arange(ROWS) % K]
    if space.kind != "discrete":
        skill = np.tanh(normal(rng, ROWS, space.size))
    skill[TASK_ONLY] = 0
    lengths = np.array([3, 2, 1, 3, 3, 3])[:, None]
    return {
        "valid": np.arange(ROWS) != INVALID,
        "skill": skill,
        "features": normal(rng, ROWS, N_STEP + 1, F),
        "weights": np.float32([1, 0.9, 0.81]) * (np.arange(N_STEP) < lengths),
    }


class Case:
    def __init__(self, model, reward, objective):
        self.model, self.reward, self.objective = model, reward, objective
        self.learner = Skilled(LAYOUT, Spy, model, SCALE)
        self.state = scrambled_state(self.learner.init)
        self.extras, self.recent = (skill_extras(model.space, seed) for seed in (1, 2))
        rows = random_batch(LAYOUT, ROWS)
        self.batch = with_fields(rows, **self.extras, recent=with_fields(rows, **self.recent))
        with pytest.MonkeyPatch.context() as patch:
            known = np.repeat(PRIOR[:, None], ROWS, axis=1)
            patch.setattr(SkillSpace, "sample", lambda self, key, shape: known)
            self.update = jax.jit(self.learner.update).lower(self.state, KEY, self.batch).compile()
        self.new, self.metrics = jax.device_get(self.update(self.state, KEY, self.batch))
        # Only DADS models the current policy, which old rows do not describe.
        self.fitted = self.recent if isinstance(model, DADS) else self.extras

    def loss(self, params):
        features, skill = self.fitted["features"], self.fitted["skill"]
        steps = [(features[b, 0], features[b, 1], skill[b]) for b in FITTED]
        return -np.mean([self.objective(self.model, self.state.model, params, *s) for s in steps])


@pytest.fixture(scope="module")
def cases():
    return {name: Case(*parts) for name, parts in CASES.items()}


@pytest.fixture(params=CASES)
def case(request, cases):
    return cases[request.param]


def test_the_reward_is_summed_over_the_window_and_replaces_the_tasks(case):
    features, weights, skill = (case.extras[name] for name in ("features", "weights", "skill"))
    for b in FITTED:
        steps = [(features[b, i], features[b, i + 1], skill[b]) for i in range(N_STEP)]
        expected = weights[b] @ [case.reward(case.model, case.state.model, *s) for s in steps]
        assert case.new.inner.rewards[b] == pytest.approx(SCALE * expected, rel=1e-3, abs=1e-5)
    assert case.new.inner.rewards[TASK_ONLY] == case.batch.rewards[TASK_ONLY]


def test_the_model_loss_and_its_gradient(case):
    old, new = case.state.model[0], case.new.model[0]
    assert case.metrics["skill_loss"] == pytest.approx(case.loss(old.params), rel=1e-4)
    assert_gradient(case.loss, old, new)


def test_the_same_rows_are_paid_afresh_as_the_model_learns(case):
    again, metrics = case.update(case.new, KEY, case.batch)
    assert differs(again.inner.rewards, case.new.inner.rewards)
    assert metrics["skill_loss"] != case.metrics["skill_loss"]


def test_the_inner_learner_sees_its_skill_before_and_after(case):
    for seen, given in zip(
        (case.new.inner.before, case.new.inner.after),
        (case.batch.observations, case.batch.next_observations),
        strict=True,
    ):
        assert_same(seen, np.concatenate([given.vector, case.extras["skill"]], axis=-1))


def test_steps_past_the_end_of_a_window_count_for_nothing(case):
    features = case.extras["features"].copy()
    features[:, 1:][case.extras["weights"] == 0] = np.nan
    assert_same(
        case.update(case.state, KEY, with_fields(case.batch, features=features))[0], case.new
    )


def test_a_model_with_no_skilled_row_to_learn_from_stays_as_it_is(case):
    unskilled = case.extras | {"skill": np.zeros_like(case.extras["skill"])}
    recent = with_fields(case.batch.recent, **unskilled)
    later, _ = case.update(case.new, KEY, with_fields(case.batch, **unskilled, recent=recent))
    assert_same(later.model, case.new.model)


def test_diayn_pays_0_at_chance_and_at_most_log_k(cases):
    case = cases["diayn"]
    discriminator = case.state.model.discriminator

    def first_step_rewards(factor):
        params = jax.tree.map(lambda x: factor * x, discriminator.params)
        model = case.state.model._replace(discriminator=discriminator._replace(params=params))
        batch = with_fields(case.batch, weights=np.tile(np.float32([1, 0, 0]), (ROWS, 1)))
        paid = case.update(case.state._replace(model=model), KEY, batch)[0].inner.rewards
        return np.delete(paid, TASK_ONLY) / SCALE

    assert_same(first_step_rewards(0), np.zeros(ROWS - 1), 1e-6)
    assert max(first_step_rewards(100)) == pytest.approx(math.log(K))


def test_blur_is_the_deviation_of_the_features_that_are_paid_and_learned_from():
    class Echo(DIAYN):
        def pay(self, state, key, batch):
            return batch.features[:, 1:, 0]

    rows = 2000
    learner = Skilled(
        LAYOUT, lambda layout: Spy(layout, rows), Echo(F, DISCRETE, Settings(), Setup()), blur=0.3
    )
    batch = with_fields(
        random_batch(LAYOUT, rows),
        valid=np.ones(rows, bool),
        skill=np.eye(K, dtype=np.float32)[np.arange(rows) % K],
        features=np.full((rows, 2, F), 5, np.float32),
        weights=np.ones((rows, 1), np.float32),
    )
    new, _ = jax.jit(learner.update)(jax.jit(learner.init)(KEY), KEY, batch)
    paid = np.asarray(new.inner.rewards)
    assert (paid.mean(), paid.std()) == pytest.approx((5, 0.3), abs=0.02)
    assert np.sqrt(new.model.features.variance) == pytest.approx(0.3, abs=0.02)


def test_a_missing_descriptor_is_an_error_and_not_zeros():
    codec = ObservationCodec({"position": specs.Array((2,), np.float32)}, ObservationConfig(), "a")
    with pytest.raises(UsageError, match=r"skills\.features names 'velocity'"):
        codec.indices(["velocity"], "skills.features")


def test_dads_keeps_statistics_of_single_valid_steps_unless_told_not_to(cases):
    case = cases["dads"]
    old, features = case.state.model.deltas, case.recent["features"][FITTED]
    total = old.rows * old.mean + (features[:, 1] - features[:, 0]).sum(axis=0)
    assert_same(case.new.model.deltas.mean, total / (old.rows + len(FITTED)), 1e-5)
    raw = cases["dads, continuous"]
    assert_same(raw.new.model.deltas, raw.state.model.deltas)


def test_dads_predicts_in_the_units_of_the_features(cases):
    case = cases["dads"]
    state, starts, skills = case.state.model, case.extras["features"][:, 0], case.extras["skill"]
    predicted = jax.jit(case.model.predict)(state, starts, skills)
    for start, z, end in zip(starts, skills, predicted, strict=True):
        weights, means = dads_mixture(case.model, state, state.dynamics.params, start, z)
        assert_same(standard(state.deltas, end - start), weights @ means, 1e-4)


def test_dads_refuses_to_hide_a_feature_that_does_not_exist():
    with pytest.raises(UsageError, match=r"dads\.hide"):
        DADS(F, DISCRETE, DADSConfig(hide=(F,)), Setup())


@pytest.mark.parametrize(("stretch", "sign"), [(0.01, -1), (5.0, 1)])
def test_metras_multiplier_rises_only_while_steps_are_too_long(cases, stretch, sign):
    case = cases["metra"]
    batch = with_fields(case.batch, features=stretch * case.extras["features"])
    new = case.update(case.state, KEY, batch)[0].model.log_multiplier
    change = new.params - case.state.model.log_multiplier.params
    assert change == pytest.approx(sign * 1e-4, rel=0.01)


def test_metra_stretches_a_step_to_length_one_and_no_further():
    model = METRA(2, CONTINUOUS.model_copy(update={"learning_rate": 2e-3}), METRAConfig(), Setup())
    rng = np.random.default_rng(0)
    angle, before = rng.uniform(0, 2 * np.pi, 64), normal(rng, 64, 2)
    skill = np.stack([np.cos(angle), np.sin(angle)], axis=-1).astype(np.float32)
    steps = SkillSteps(before, before + 0.3 * skill, skill, np.ones(64, bool))

    @jax.jit
    def learn(state):
        state, _ = jax.lax.scan(lambda s, _: model.update(s, steps), state, length=3000)
        return model.reward(state, KEY, np.stack([steps.before, steps.after], axis=1), skill)

    start = scrambled_state(model.init)
    rewards = learn(start._replace(log_multiplier=start.log_multiplier._replace(params=np.log(30))))
    assert 0.85 < np.mean(rewards) < 1.02


def test_skills_are_drawn_uniformly():
    spaces = [SkillSpace(K, kind) for kind in ("discrete", "cube", "sphere")]
    draw = jax.jit(lambda key: [space.sample(key, (4000,)) for space in spaces])
    one_hot, cube, sphere = jax.device_get(draw(KEY))
    assert set(map(tuple, one_hot)) == set(map(tuple, np.eye(K)))
    assert one_hot.mean(axis=0) == pytest.approx(1 / K, abs=0.03)
    assert np.abs(cube).max() <= 1
    assert cube.var(axis=0) == pytest.approx(1 / 3, abs=0.03)
    assert np.linalg.norm(sphere, axis=-1) == pytest.approx(1, abs=1e-5)
    assert np.mean([cube, sphere], axis=1) == pytest.approx(0, abs=0.04)
