import jax
import numpy as np
import pytest

from mava_ext.learners import DQN, TDParts
from mava_ext.learners.algorithms.dqn import DQNConfig
from mava_ext.learners.base import Mixing
from mava_ext.learners.group import Lifted
from mava_ext.learners.mixers import Mixer, qmix, vdn
from mava_ext.specs.batches import TeamBatch
from tests.learners.batches import (
    DISCRETE,
    assert_same,
    normal,
    numpy_mlp,
    random_batch,
    row,
    scrambled_state,
    tiny,
)

G, STEPS, AGENTS, WORLD, KEY = 0.9, 6, 3, 2, jax.random.key(0)
# One agent dies at step 1 and the team goes on. A time limit ends step 2, and a defeat step 4.
# After steps 0 and 5 an agent joins, the second time as the others die.
FATES = np.array([list("..J"), list("D.."), list("-TT"), list("..."), list("DDD"), list("DDJ")])
ACTING, GOING_ON = ~np.isin(FATES, ["-", "J"]), ~np.isin(FATES, ["-", "D"])


def inputs():
    rng = np.random.default_rng(0)
    values, next_values = normal(rng, 2, STEPS, AGENTS)
    rewards = normal(rng, STEPS, 1).repeat(AGENTS, axis=1)
    first = np.isin(np.arange(STEPS), [3, 5])[:, None].repeat(AGENTS, axis=1)
    rows = random_batch(DISCRETE, STEPS, AGENTS)._replace(
        valid=ACTING, next_valid=GOING_ON, discounts=np.float32(FATES != "D"), first=first
    )
    parts = TDParts(values, rewards, next_values, ACTING)
    # Two groups, of one agent and of two.
    halves = np.s_[:, :1], np.s_[:, 1:]
    batch = TeamBatch(tuple(row(rows, half) for half in halves), *normal(rng, 2, STEPS, WORLD))
    return parts, {g: row(parts, half) for g, half in enumerate(halves)}, batch


def slow_hypernetwork(params, name, world):
    inner, outer = (jax.tree.map(np.float64, params[f"{name}_{i}"]) for i in range(2))
    hidden = world @ inner["w"] + inner["b"]
    hidden = (hidden - hidden.mean()) / np.sqrt(hidden.var() + 1e-5)
    return np.maximum(hidden, 0) @ outer["w"] + outer["b"]


def slow_mix(name, params, values, world):
    if name == "vdn":
        return values.sum()
    weights = abs(slow_hypernetwork(params, "first", world)).reshape(AGENTS, -1)
    hidden = values @ weights + slow_hypernetwork(params, "bias", world)
    hidden = np.where(hidden > 0, hidden, np.expm1(np.minimum(hidden, 0)))
    second = abs(slow_hypernetwork(params, "second", world))
    return (hidden * second).mean() + slow_hypernetwork(params, "value", world)[0]


@pytest.mark.parametrize(("name", "lambda_"), [("vdn", 0.0), ("qmix", 0.0), ("vdn", 0.7)])
def test_the_joint_loss_and_its_gradient_match_a_slow_version(name, lambda_):
    mixer = Mixer(
        {"vdn": vdn, "qmix": qmix}[name], AGENTS, WORLD, STEPS, Mixing(td_lambda=lambda_), tiny(G)
    )
    state, (parts, by_group, batch) = scrambled_state(mixer.init), inputs()
    new, mixed, metrics = jax.jit(mixer.update)(state, by_group, batch)
    world, next_world = (np.asarray(new.world.standardise(x)) for x in batch[1:3])

    targets = np.zeros(STEPS + 1)
    for t in reversed(range(STEPS)):
        alive = GOING_ON[t]
        ahead = slow_mix(name, state.target, parts.next_value[t] * alive, next_world[t])
        if t + 1 < STEPS and "." in FATES[t]:
            ahead += lambda_ * (targets[t + 1] - ahead)
        targets[t] = parts.reward[t, 0] + G * alive.any() * ahead

    def loss(values):
        joint = [
            slow_mix(name, state.network.params, values[t] * ACTING[t], world[t])
            for t in range(STEPS)
        ]
        return 0.5 * np.mean((joint - targets[:-1]) ** 2)

    assert metrics["critic_loss"] == pytest.approx(loss(parts.value), rel=1e-4)
    assert metrics["unshared_rewards"] == 0
    nudges = 1e-6 * np.eye(STEPS * AGENTS).reshape(-1, STEPS, AGENTS)
    slopes = [(loss(parts.value + x) - loss(parts.value - x)) / 2e-6 for x in nudges]
    found = np.hstack([group.value_gradient for group in mixed.groups])
    assert_same(found.ravel(), np.array(slopes), 1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1e4])
def test_a_mixer_scales_the_teams_reward_whoever_is_alive(unit):
    mixer = Mixer(vdn, AGENTS, WORLD, STEPS, Mixing(), tiny(G), normalize_rewards=True)
    _, by_group, batch = inputs()
    scaled = {g: parts._replace(reward=unit * parts.reward) for g, parts in by_group.items()}
    update, state = jax.jit(mixer.update), mixer.init(KEY)
    (_, plain, _), (_, found, _) = (update(state, parts, batch) for parts in (by_group, scaled))
    assert_same(found, plain, 1e-4)


def test_an_agent_that_is_about_to_join_has_a_next_value():
    group = Lifted(DISCRETE, 1, lambda layout: DQN(layout, DQNConfig(), tiny(G)), shared=False)
    state, batch = scrambled_state(group.init), random_batch(DISCRETE, 2, 1)
    td_parts = jax.jit(group.td_parts)
    joining = td_parts(state, KEY, batch._replace(valid=~batch.valid))
    assert_same(joining.next_value, td_parts(state, KEY, batch).next_value)


def test_qmix_never_falls_when_an_agents_value_rises():
    mixer = Mixer(qmix, AGENTS, WORLD, 1, Mixing(), tiny(G))
    params, rng = scrambled_state(mixer.init).target, np.random.default_rng(0)
    world = normal(rng, 100, WORLD)
    slopes = jax.grad(lambda x: mixer.network(params, x, world).sum())(normal(rng, 100, AGENTS))
    assert (slopes >= 0).all() and slopes.std() > 0


def test_dqn_gives_the_target_networks_value_of_its_own_greedy_legal_action():
    dqn = DQN(DISCRETE, DQNConfig(reward_scale=2), tiny(G))
    state, batch = scrambled_state(dqn.init), random_batch(DISCRETE, 20, masked=True)
    parts = jax.jit(dqn.td_parts)(state, KEY, batch)
    for i in range(20):
        step = row(batch, i)
        after = step.next_observations
        online = numpy_mlp(state.critic.params, "critic0", after.vector)
        best = np.where(after.mask[0], online, -np.inf).argmax()
        value = numpy_mlp(state.critic.params, "critic0", step.observations.vector)
        expected = value[step.actions.discrete[0]], 2 * step.rewards
        expected += (numpy_mlp(state.target, "critic0", after.vector)[best],)
        assert_same(row(parts, i)[:3], expected, 1e-5)


def test_dqns_lambda_returns_match_a_slow_version():
    config = DQNConfig(td_lambda=0.7, temperature=0.5, munchausen=0)
    dqn = DQN(DISCRETE, config, tiny(G, sequence_length=STEPS))
    fates, target = FATES[:, 1], scrambled_state(dqn.init).target
    batch = random_batch(DISCRETE, STEPS)._replace(
        discounts=np.float32(fates != "D"), first=np.append(True, fates[:-1] != ".")
    )
    expected = np.zeros(STEPS + 1)
    for t in reversed(range(STEPS)):
        values = numpy_mlp(target, "critic0", batch.next_observations.vector[t])
        ahead = 0.5 * np.log(np.exp(values / 0.5).sum())
        if t + 1 < STEPS and fates[t] == ".":
            ahead += 0.7 * (expected[t + 1] - ahead)
        expected[t] = batch.rewards[t] + G * batch.discounts[t] * ahead
    assert_same(jax.jit(dqn.targets)(target, batch), expected[:-1], 1e-5)
