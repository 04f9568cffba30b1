"""Settings that change a learner's networks, optimiser or loss."""

import dataclasses

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mava_ext.learners import DQN, SAC, SQL, Network, Setup, check_shape
from mava_ext.learners.algorithms.dqn import DQNConfig
from mava_ext.learners.algorithms.sac import SACConfig
from mava_ext.learners.algorithms.sql import SQLConfig
from mava_ext.learners.group import GroupPlan
from mava_ext.learners.team import TeamLearner
from mava_ext.specs.arrays import Layout
from mava_ext.specs.batches import TeamBatch
from tests.learners.batches import (
    CONTINUOUS,
    DISCRETE,
    assert_same,
    differs,
    numpy_mlp,
    random_batch,
    row,
    scrambled_state,
    tiny,
)

KEY = jax.random.key(0)


def test_a_network_keeps_haikus_own_initialisers():
    network = Network(lambda x: hk.LayerNorm(-1, True, True)(hk.Linear(3)(x)), np.ones((1, 2)))
    assert network.init(KEY)["layer_norm"]["scale"].tolist() == [1, 1, 1]


def test_layer_norm_bounds_a_critic_far_from_its_data():
    def far_value(layer_norm):
        critic = tiny(layer_norm=layer_norm).networks.critic(DISCRETE)
        far = DISCRETE.blank_observation(1)._replace(vector=np.full((1, 3), 1e4, np.float32))
        return abs(critic(critic.init(KEY), far, None, np.zeros((1, 0), np.float32))).max()

    assert far_value(True) < 10 and far_value(False) > 100


def test_gradients_are_clipped_and_the_rate_falls_over_the_run():
    setup = Setup(make_optimiser=optax.sgd, max_grad_norm=5, schedule="linear", updates=4)
    optimiser, gradient, moves = setup.optimiser(1.0), jnp.array([30.0, 40.0]), []
    state = optimiser.init(gradient)
    for _ in range(5):
        change, state = optimiser.update(gradient, state)
        moves.append(float(-change[1]))
    assert moves == pytest.approx([4, 3, 2, 1, 0])


def test_policy_and_critics_have_their_own_rates_and_widths():
    config = SACConfig(learning_rate=0.1, policy_learning_rate=0.001)
    sac = SAC(CONTINUOUS, config, tiny(critic_hidden=(5, 6)))
    old = scrambled_state(sac.init)
    new, _ = jax.jit(sac.update)(old, KEY, random_batch(CONTINUOUS, 8))
    assert old.actor.params["policy_0"]["b"].shape == (8,)
    assert old.critic.params["critic1_1"]["b"].shape == (6,)
    # Adam's first step is as long as its rate.
    for before, after, rate in (old.actor, new.actor, 0.001), (old.critic, new.critic, 0.1):
        moves = jax.tree.map(lambda a, b: abs(a - b).max(), before.params, after.params)
        assert max(jax.tree.leaves(moves)) == pytest.approx(rate, rel=1e-2)


def test_without_squashing_the_policy_is_a_plain_gaussian():
    sac = SAC(CONTINUOUS, SACConfig(squash=False), tiny())
    policy, seen = scrambled_state(sac.init).actor.params, random_batch(CONTINUOUS, 30).observations
    means = np.array([numpy_mlp(policy, "policy", x)[:2] for x in seen.vector])
    assert abs(means).max() > 1
    assert_same(sac.act(policy, KEY, seen, None, True).action.continuous, means, 1e-5)


def test_twin_critics_give_sql_the_lower_of_their_values():
    sql = SQL(DISCRETE, SQLConfig(twin_critics=True), tiny())
    target, seen = scrambled_state(sql.init).target, random_batch(DISCRETE, 5).observations
    lower = [
        np.minimum(numpy_mlp(target, "critic0", x), numpy_mlp(target, "critic1", x))
        for x in seen.vector
    ]
    assert_same(sql.soft_value(target, KEY, seen), np.log(np.exp(lower).sum(axis=1)), 1e-5)


def test_importance_weights_scale_each_rows_loss():
    dqn = DQN(DISCRETE, DQNConfig(), tiny())
    state, batch = scrambled_state(dqn.init), random_batch(DISCRETE, 2)
    compiled = jax.jit(dqn.critic_loss)

    def loss(batch):
        return float(compiled(state.critic.params, state.target, batch)[0])

    weighted = loss(batch._replace(importance=np.float32([1.0, 0.25])))
    assert weighted == pytest.approx((loss(row(batch, [0])) + loss(row(batch, [1])) / 4) / 2, 1e-5)


@pytest.mark.parametrize("central_images", [True, False])
def test_a_central_critic_sees_a_team_mates_image(central_images):
    layout = Layout(vector=1, heads=(2,), images=((4, 4, 1),))
    plan = GroupPlan(layout, 2, lambda inner: SAC(inner, SACConfig(), tiny()))
    central = {"central_critic": "state and actions", "central_images": central_images}
    team = TeamLearner([dataclasses.replace(plan, **central)])
    state, rows = scrambled_state(team.init), random_batch(layout, 4, 2)

    @jax.jit
    def first_agents_value(image):
        group = rows._replace(observations=rows.observations._replace(images=(image,)))
        batch = TeamBatch((group,), *np.zeros((2, 4, 0), np.float32))
        return team.update(state, KEY, batch)[1][0]["q"][0]

    (image,) = rows.observations.images
    darkened = image * np.uint8([1, 0])[:, None, None, None]
    assert differs(first_agents_value(image), first_agents_value(darkened)) == central_images


def test_a_column_is_not_taken_for_a_vector():
    with pytest.raises(ValueError, match=r"q should have shape \(3,\), not \(3, 1\)"):
        check_shape((3,), q=np.zeros((3, 1)))
