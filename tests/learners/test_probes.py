"""Tasks whose values are known, through environment, recorder, replay and team learner.

One team plays them all: each agent has its own task and its own weights.
"""

import gymnasium
import jax
import numpy as np
import pytest
from pettingzoo import ParallelEnv

from mava_ext.adders.recorder import Recorder
from mava_ext.adders.windows import GroupRule, Windows
from mava_ext.envs.in_process import InProcessBatch
from mava_ext.envs.sources.source import EnvSource, make_spec
from mava_ext.learners import NetworkConfig, Networks, Setup
from mava_ext.learners.algorithms.sac import SAC, SACConfig
from mava_ext.learners.group import GroupPlan
from mava_ext.learners.team import TeamLearner
from mava_ext.networks.distributions import chosen
from mava_ext.replay.ring import Replay
from mava_ext.specs.batches import TeamStep
from mava_ext.specs.codec import TeamCodec
from tests.learners.batches import random_batch, row, scrambled_state

pytestmark = pytest.mark.usefixtures("optimised")

G, STEPS = 0.9, 200
TERMINATES, TRUNCATED, DELAYED, CHOOSES = range(4)
LIFE = {TERMINATES: 1, TRUNCATED: 5, DELAYED: 3, CHOOSES: 1}
SPACES = {
    "discrete": gymnasium.spaces.Discrete(3),
    "continuous": gymnasium.spaces.Box(-1, 1, (1,)),
    "heads": gymnasium.spaces.MultiDiscrete([9, 9]),
}


def pay(kind, action):
    """1 for the best action."""
    if kind == "continuous":
        return 1 - abs(action[0] - 0.5)
    return float(action == 2) if kind == "discrete" else np.mean(action == [1, 4])


class Probes(ParallelEnv):
    possible_agents = tuple(f"{kind}_{task}" for kind in SPACES for task in LIFE)

    def observation_space(self, agent):
        return gymnasium.spaces.Box(0, 1, (4,))

    def action_space(self, agent):
        return SPACES[agent[:-2]]

    def observe(self, agent):
        return np.eye(4, dtype=np.float32)[self.t if int(agent[-1]) == DELAYED else 0]

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        return {agent: self.observe(agent) for agent in self.agents}, {}

    def step(self, actions):
        self.t += 1
        rewards, terminated, truncated = {}, {}, {}
        for agent, action in actions.items():
            task = int(agent[-1])
            last = self.t == LIFE[task]
            paid = {DELAYED: float(last), CHOOSES: pay(agent[:-2], action)}
            rewards[agent] = paid.get(task, 1.0)
            terminated[agent] = last and task != TRUNCATED
            truncated[agent] = last and task == TRUNCATED
        self.agents = [a for a in actions if not (terminated[a] or truncated[a])]
        return {a: self.observe(a) for a in actions}, rewards, terminated, truncated, {}


CODEC = TeamCodec(make_spec(Probes))


def random_play(n_step):
    count = 4
    recorder = Recorder(Windows([GroupRule(n_step, G)] * len(SPACES)), count)
    skills = (np.zeros((count, len(LIFE), 0), np.float32),) * len(SPACES)
    plays = [random_batch(group.layout, STEPS, count, len(LIFE)).actions for group in CODEC.groups]
    with InProcessBatch(EnvSource(Probes), CODEC, range(count)) as envs:
        frame = envs.reset()
        for t in range(STEPS):
            actions = row(tuple(plays), t)
            outcome, following = envs.step(actions)
            recorder.add(TeamStep(frame, actions, skills, outcome))
            frame = following
    return Replay.holding(recorder.take())


@pytest.fixture(scope="module")
def learn():
    # Entropy adds to every value, so these targets drive the temperature toward 0.
    cooling = {"target_entropy": -10, "discrete_entropy": 0, "temperature_learning_rate": 0.01}
    config = SACConfig(learning_rate=3e-3, tau=0.1, **cooling)

    def make(layout):
        return SAC(layout, config, Setup(G, Networks(NetworkConfig(hidden=16))))

    team = TeamLearner([GroupPlan(group.layout, len(LIFE), make) for group in CODEC.groups])

    def measure(sac, state):
        """The greedy action and both critics' values of it, in the first three observations."""
        seen = sac.layout.blank_observation(3)._replace(vector=np.eye(3, 4, dtype=np.float32))
        action = sac.act(sac.policy(state), jax.random.key(0), seen, None, greedy=True).action
        values = sac.critic(state.critic.params, seen, None, action.continuous)
        return action, chosen(values, action.discrete)

    @jax.jit
    def learn(state, replay):
        def update(state, keys):
            return team.update(state, keys[0], replay.sample(keys[1], 64))[0], None

        state, _ = jax.lax.scan(update, state, jax.random.split(jax.random.key(0), (2500, 2)))
        return [
            jax.vmap(lambda own, sac=group.learner: measure(sac, own))(own)
            for group, own in zip(team.groups, state, strict=True)
        ]

    start = scrambled_state(team.init)
    return lambda replay: dict(zip(SPACES, jax.device_get(learn(start, replay)), strict=True))


@pytest.fixture(scope="module", params=[1, 3], ids="n={}".format)
def learned(request, learn):
    return learn(random_play(request.param))


@pytest.mark.parametrize("kind", SPACES)
class TestValues:
    def test_nothing_follows_a_termination(self, learned, kind):
        assert learned[kind][1][TERMINATES, :, 0] == pytest.approx(1, abs=0.05)

    def test_a_time_limit_is_not_the_end(self, learned, kind):
        assert learned[kind][1][TRUNCATED, :, 0] == pytest.approx(10, abs=0.2)

    def test_a_delayed_reward_is_discounted(self, learned, kind):
        for values in learned[kind][1][DELAYED]:
            assert values == pytest.approx([G**2, G, 1], abs=0.04)

    def test_the_best_action_is_found(self, learned, kind):
        actions, values = learned[kind]
        codec = CODEC.groups[list(SPACES).index(kind)].actions
        assert pay(kind, codec.decode(actions)[CHOOSES, 0]) > 0.9
        assert values[CHOOSES, :, 0] == pytest.approx(1, abs=0.1)
