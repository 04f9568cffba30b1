"""Learners on tasks whose values are known, from episodes through windows and replay."""

import jax
import numpy as np
import pytest
from dm_env import specs

import mava_ext
from mava_ext.learners import NetworkConfig, Networks, Setup
from mava_ext.learners.algorithms.crr import CRR, CRRConfig
from mava_ext.learners.algorithms.dqn import DQN, DQNConfig
from mava_ext.learners.algorithms.sac import SAC, SACConfig
from mava_ext.learners.algorithms.sql import SQL, SQLConfig
from mava_ext.networks.distributions import chosen
from mava_ext.replay.ring import Replay
from mava_ext.specs.arrays import Layout
from mava_ext.specs.team import AgentSpec, TeamSpec
from tests.datasets.reading import G, read
from tests.learners.batches import row, scrambled_state

TERMINATES, TRUNCATED, WAITS, PAID, CHOOSES = range(5)
PACE = {"learning_rate": 4e-3, "tau": 0.1, "target_update_every": 1}
SOFT = SQLConfig(reward_scale=10, value_samples=4, particles=8, **PACE)
# Each learner, and whether its actions are continuous. Entropy must add nothing to their values.
LEARNERS = {
    "dqn": (DQN, DQNConfig(**PACE), False),
    "discrete sql": (SQL, SOFT, False),
    "continuous sql": (SQL, SOFT, True),
    "sac at a fixed temperature": (SAC, SACConfig(temperature=0.1, **PACE), False),
    "discrete crr": (CRR, CRRConfig(beta=0.1, scale_free=False, **PACE), False),
    "continuous crr": (CRR, CRRConfig(beta=0.1, scale_free=False, **PACE), True),
}


def pay(action):
    return 1 - abs(action[0] - 0.5) if np.ndim(action) else float(action == 2)


def random_play(continuous):
    rng = np.random.default_rng(0)
    for _ in range(100):
        for path in ([TERMINATES] * 2, [TRUNCATED] * 2, [WAITS, PAID, PAID], [CHOOSES] * 2):
            count = len(path) - 1
            actions = rng.uniform(-1, 1, (count, 1)) if continuous else rng.integers(3, size=count)
            yield {
                "observations": np.eye(5)[path],
                "actions": actions,
                "rewards": {WAITS: [0, 1], CHOOSES: [pay(actions[0])]}.get(path[0], [1]),
                "terminations": path[0] != TRUNCATED,
            }


@pytest.mark.parametrize("name", LEARNERS)
def test_termination_truncation_delay_and_choice(name, tmp_path):
    make, config, continuous = LEARNERS[name]
    actions = specs.BoundedArray((1,), "float32", -1, 1) if continuous else specs.DiscreteArray(3)
    spec = TeamSpec({"a": AgentSpec(specs.Array((5,), "float32"), actions)}, container="bare")
    rows = read(mava_ext.save_dataset(tmp_path, random_play(continuous), spec))
    layout = Layout(5, continuous=1) if continuous else Layout(5, heads=(3,))
    learner = make(layout, config, Setup(G, Networks(NetworkConfig(hidden=32))))
    seen = layout.blank_observation(5)._replace(vector=np.eye(5, dtype=np.float32))

    @jax.jit
    def learn(state, replay):
        def update(state, keys):
            return learner.update(state, keys[0], replay.sample(keys[1], 32))[0], None

        key = jax.random.key(0)
        state, _ = jax.lax.scan(update, state, jax.random.split(key, (3000, 2)))
        action = learner.act(learner.policy(state), key, seen, None, greedy=True).action
        values = learner.critic(state.critic.params, seen, None, action.continuous)
        return action, chosen(values[0], action.discrete) / config.reward_scale

    replay = Replay.holding(row(rows.groups[0], np.s_[:, 0]))
    action, q = jax.device_get(learn(scrambled_state(learner.init), replay))
    expected = [1, 1 / (1 - G), G, 1]
    assert q[:CHOOSES] == pytest.approx(expected, abs=0.04 if continuous else 0.01)
    assert pay(action.continuous[CHOOSES] if continuous else action.discrete[CHOOSES, 0]) > 0.85
