import functools
import types

import jax
import numpy as np
import pytest

import mava_ext
from benchmarks.tasks import demonstrated as tasks
from mava_ext.assembly.system import System
from mava_ext.assembly.updates import TrainState, Updates
from mava_ext.config.request import read_request
from mava_ext.learners.algorithms.dqn import DQN, DQNConfig
from mava_ext.learners.algorithms.sac import SAC, SACConfig
from mava_ext.learners.algorithms.sql import SQL, SQLConfig
from mava_ext.learners.moments import Moments
from mava_ext.learners.wrappers.aquadem import AQuaDem, AQuaDemConfig
from mava_ext.replay.ring import Replay
from mava_ext.specs.arrays import Action, Layout
from mava_ext.training import demonstrations
from tests.learners.batches import (
    CONTINUOUS,
    assert_gradient,
    assert_same,
    differs,
    random_batch,
    row,
    scrambled_state,
    tiny,
    with_fields,
)

ROWS, KEY = 6, jax.random.key(0)
VALID = np.arange(ROWS) != 4
BATCH = with_fields(random_batch(CONTINUOUS, ROWS), valid=VALID)
INNER = {"dqn": (DQN, DQNConfig()), "sac": (SAC, SACConfig()), "sql": (SQL, SQLConfig())}


def make(layout=CONTINUOUS, inner="dqn", **settings):
    learner, config = INNER[inner]
    make_inner = functools.partial(learner, config=config, setup=tiny())
    sizes = {"candidates": 3, "shared_hidden": 8, "head_hidden": 4}
    return AQuaDem(layout, make_inner, AQuaDemConfig(**sizes | settings), tiny())


def slow_candidates(params, moments, vector):
    x = (np.float64(vector) - moments.mean) / np.sqrt(moments.variance)
    for layer in (params["candidates_0"], params["candidates_1"]):
        x = np.maximum(x @ layer["w"] + layer["b"], 0)
    out = params["candidates_out"]
    heads = zip(np.split(x, len(out["b"])), out["w"], out["b"], strict=True)
    return np.array([own @ w + b for own, w, b in heads])


@pytest.mark.parametrize(("candidates", "temperature"), [(3, 1.0), (3, 1e-3), (1, 1e-3)])
def test_the_fit_matches_a_slow_version(candidates, temperature):
    aquadem = make(candidates=candidates, temperature=temperature, dropout=0)
    state = scrambled_state(aquadem.init)
    new, metrics = jax.device_get(jax.jit(aquadem.pretrain)(state, KEY, BATCH))

    def loss(params):
        losses = []
        for step in (row(BATCH, i) for i in np.flatnonzero(VALID)):
            found = slow_candidates(params, new.moments, step.observations.vector)
            distances = ((found - step.actions.continuous) ** 2).sum(axis=1)
            least = distances.min()
            losses.append(
                least - temperature * np.log(np.exp((least - distances) / temperature).mean())
            )
        return np.mean(losses)

    assert metrics["candidate_loss"] == pytest.approx(loss(state.encoder.params), rel=1e-4)
    assert_gradient(loss, state.encoder, new.encoder)
    assert_same(new.inner, state.inner)


def test_each_row_has_its_own_dropout_and_acting_has_none():
    aquadem = make(dropout=0.5, shared_hidden=32)
    state, same = scrambled_state(aquadem.init), row(BATCH.observations, np.zeros(20, int))
    fitting = jax.jit(aquadem.encoder)(state.encoder.params, same, KEY)
    acting = np.asarray(jax.jit(aquadem.candidates)(aquadem.policy(state), same))
    assert len(np.unique(fitting, axis=0)) == 20
    assert np.ptp(acting, axis=0).max() < 1e-6


@pytest.mark.parametrize("candidates", [1, 3])
def test_an_action_is_a_clipped_candidate_and_its_index(candidates):
    aquadem, seen = make(candidates=candidates), random_batch(CONTINUOUS, 40).observations
    state = scrambled_state(aquadem.init)
    policy = aquadem.policy(state)
    raw = np.array([slow_candidates(state.encoder.params, state.moments, x) for x in seen.vector])
    assert np.abs(raw).max() > 1

    @jax.jit
    def act():
        return aquadem.act(policy, KEY, seen, None, True).action, aquadem.act_randomly(
            policy, KEY, seen, None
        ).action

    greedy, random = act()
    for action in (greedy, random):
        expected = np.clip(raw[np.arange(40), action.discrete[:, 0]], -1, 1)
        np.testing.assert_allclose(action.continuous, expected, atol=1e-5)
    assert set(random.discrete[:, 0].tolist()) == set(range(candidates))

    wanted = np.tanh(seen.vector[:, :2])
    distances = ((np.clip(raw, -1, 1) - wanted[:, None]) ** 2).sum(axis=-1)
    batch = BATCH._replace(observations=seen, actions=BATCH.actions._replace(continuous=wanted))
    assert_same(jax.jit(aquadem.relabel)(state, KEY, batch)[:, 0], distances.argmin(axis=1))


@pytest.mark.parametrize("inner", INNER)
def test_an_update_is_the_discrete_learner_s_and_leaves_the_candidates_alone(inner):
    aquadem, index = make(inner=inner), np.arange(ROWS, dtype=np.int32)[:, None] % 3
    state = scrambled_state(aquadem.init)
    batch = BATCH._replace(actions=Action(BATCH.actions.continuous, index))
    plain = with_fields(random_batch(Layout(3, heads=(3,)), ROWS), valid=VALID)._replace(
        actions=Action(np.zeros((ROWS, 0), np.float32), index), rewards=BATCH.rewards
    )
    plain.observations.vector[:] = BATCH.observations.vector
    plain.next_observations.vector[:] = BATCH.next_observations.vector

    @jax.jit
    def both():
        return aquadem.update(state, KEY, batch)[0], aquadem.inner.update(
            state.inner, jax.random.split(KEY)[0], plain
        )[0]

    new, expected = both()
    assert_same(new[:2], state[:2])
    assert_same(new.inner, expected, 1e-5)
    assert differs(new.inner, state.inner)


def test_an_input_that_never_varied_in_the_demonstrations_changes_no_candidate():
    aquadem, seen = make(), BATCH.observations
    moments = Moments(np.float32(9), np.zeros(3, np.float32), np.float32([1, 0, 1]))
    policy = aquadem.policy(scrambled_state(aquadem.init)._replace(moments=moments))
    candidates = jax.jit(
        lambda shift: aquadem.candidates(policy, seen._replace(vector=seen.vector + shift))
    )
    assert_same(candidates(np.float32([0, 5, 0])), candidates(np.float32([0, 0, 0])))
    assert differs(candidates(np.float32([5, 0, 0])), candidates(np.float32([0, 0, 0])))


def test_rounding_does_not_make_a_large_constant_input_look_varied():
    aquadem, batch = make(Layout(21, continuous=2)), random_batch(Layout(21, continuous=2), 100)
    seen = batch.observations
    seen.vector[:, 0] += 1000
    seen.vector[:, 1:] = np.geomspace(10.1, 1000.1, 20)
    state = scrambled_state(aquadem.init)._replace(moments=Moments.create(21))
    policy = aquadem.policy(jax.jit(aquadem.pretrain)(state, KEY, batch)[0])
    candidates = jax.jit(lambda vector: aquadem.candidates(policy, seen._replace(vector=vector)))
    constant = np.float32(np.arange(21) > 0)
    assert_same(candidates(seen.vector + constant), candidates(seen.vector))
    assert differs(candidates(seen.vector + (1 - constant)), candidates(seen.vector))


@pytest.mark.parametrize("algo", ["diayn", "dads-smerl"])
def test_a_team_mate_with_skills_sees_demonstrations_under_the_zero_skill(algo, tmp_path):
    env = tasks.COURIERS
    data = mava_ext.save_dataset(tmp_path, [next(tasks.demonstrate(env, tasks.courier, 0))], env)
    settings = {"env": env, "algo": "aquadem", "dataset": [str(data)], "batch_size": 8}
    groups = {"mate": {"agents": ["courier_1"], "algo": algo}}
    config = read_request(None, settings | {"groups": groups}).config
    system = System(config, mava_ext.make_spec(env))
    state = TrainState(scrambled_state(system.learner.init), KEY)
    trainer = types.SimpleNamespace(system=system, state=state, policy=None)
    demonstrations.prepare(trainer, fresh=False, episode_limit=None)

    played = Replay.holding(jax.tree.map(lambda x: np.ones_like(x)[None], system.blank_row))
    batch = Updates(system).with_demonstrations(played.sample(KEY, 8), trainer.demonstrations, KEY)
    skills = batch.groups[list(system.spec.groups).index("mate")].skill
    assert sorted(np.sum(skills, axis=(1, 2)).tolist()) == [0] * 2 + [5] * 6
