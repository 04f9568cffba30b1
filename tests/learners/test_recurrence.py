import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.learners import DQN, SAC, Recurrence, as_sequences
from mava_ext.learners.algorithms.dqn import DQNConfig
from mava_ext.learners.algorithms.sac import SACConfig
from mava_ext.learners.wrappers.history import History
from mava_ext.specs.arrays import Layout
from tests.learners.batches import (
    DISCRETE,
    assert_same,
    differs,
    normal,
    random_batch,
    random_observation,
    randomised,
    row,
    scrambled_state,
    tiny,
)
from tests.learners.spies import Spy

SIZE, BURN_IN, PERIOD, N_STEP, COLUMNS, KEY = 4, 2, 3, 2, 2, jax.random.key(0)
LENGTH = BURN_IN + PERIOD + N_STEP - 1
SETUP = tiny(0.9, N_STEP, memory=SIZE, burn_in=BURN_IN, sequence_length=PERIOD)
GRU = Recurrence(DISCRETE, SETUP.networks, BURN_IN, N_STEP)
PARAMS = randomised(jax.eval_shape(GRU.init, KEY))
STEP, UNROLL = jax.jit(GRU.step), jax.jit(GRU.unroll)


def sequences():
    """In the second column, a life ends at step 2 and another starts at step 3."""
    first, span = np.zeros((LENGTH, COLUMNS), bool), np.full((LENGTH, COLUMNS), N_STEP, np.int32)
    first[3, 1], span[2, 1] = True, 1
    memory = normal(np.random.default_rng(1), LENGTH * COLUMNS, SIZE)
    batch = random_batch(DISCRETE, LENGTH * COLUMNS)
    return batch._replace(memory=memory, first=first.ravel(), span=span.ravel())


def test_unrolling_equals_acting_step_by_step_from_the_stored_state():
    batch = sequences()
    found = as_sequences(UNROLL(PARAMS, batch), LENGTH)
    for column in range(COLUMNS):
        steps = [row(batch, [t * COLUMNS + column]) for t in range(LENGTH)]
        states, state = [], steps[0].memory
        for step in steps:
            _, state = STEP(PARAMS, step.observations, state * ~step.first)
            states.append(state)
        for t in range(BURN_IN, BURN_IN + PERIOD):
            _, after = STEP(PARAMS, steps[t].next_observations, states[t + steps[t].span[0] - 1])
            assert_same(found.observations.vector[t, column, -SIZE:], states[t][0], 1e-5)
            assert_same(found.next_observations.vector[t, column, -SIZE:], after[0], 1e-5)
    assert found.valid[:, 0].tolist() == [False, False, True, True, True, False]


def test_no_gradient_reaches_the_burn_in_or_an_earlier_life():
    batch = sequences()

    def last_states(vector):
        changed = batch._replace(observations=batch.observations._replace(vector=vector))
        return as_sequences(GRU.unroll(PARAMS, changed).observations.vector, LENGTH)[4].sum()

    reach = as_sequences(jax.jit(jax.grad(last_states))(batch.observations.vector), LENGTH)
    assert (abs(reach).sum(-1) > 0).T.tolist() == [[0, 0, 1, 1, 1, 0], [0, 0, 0, 1, 1, 0]]


def test_targets_remember_with_the_target_networks_own_weights():
    batch = sequences()
    dqn, sac = DQN(DISCRETE, DQNConfig(), SETUP), SAC(DISCRETE, SACConfig(), SETUP)
    losses = {
        dqn: jax.jit(lambda state: dqn.critic_loss(state.critic.params, state.target, batch)[0]),
        sac: jax.jit(lambda state: sac.critic_loss(state.critic.params, state, KEY, batch)[0]),
    }
    for learner, loss in losses.items():
        state = scrambled_state(learner.init)
        other = state.target | randomised(GRU.params_in(state.target), seed=5)
        assert differs(loss(state), loss(state._replace(target=other)))


def test_history_stacks_the_newest_first_and_learns_from_what_it_acted_on():
    layout = Layout(vector=2, continuous=6, images=((2, 2, 1),))
    history = History(layout, lambda inner: Spy(inner, rows=1), frames=3)
    assert history.inner.layout.images == ((2, 2, 3),)
    rng, memories = np.random.default_rng(0), [history.initial_memory(1)]
    seen = [random_observation(rng, layout, 1) for _ in range(4)]
    stacks = []
    for observation in seen:
        decision = history.act((), KEY, observation, memories[-1], True)
        memories.append(decision.memory)
        stacks.append(decision.action.continuous)
    assert_same(stacks[0], np.tanh(np.hstack([seen[0].vector, np.zeros((1, 4))])), 1e-6)
    assert_same(stacks[3], np.tanh(np.hstack([seen[t].vector for t in (3, 2, 1)])), 1e-6)

    window = {"observations": seen[2], "next_observations": seen[3]}
    batch = random_batch(layout, 1)._replace(**window, memory=memories[2], next_memory=memories[3])
    _, shown, _ = history.prepare(history.init(KEY), KEY, batch)
    assert_same(jnp.tanh(shown.next_observations.vector), stacks[3], 1e-6)
    frames = np.concatenate([seen[t].images[0] for t in (2, 1, 0)], axis=-1)
    assert_same(shown.observations.images[0], frames)
