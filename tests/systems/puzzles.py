"""Tasks with known answers: one that needs memory, and one that needs a joint value."""

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from gymnasium import spaces

from mava_ext.envs.jax_env import JaxEnv, JaxStep
from mava_ext.specs import AgentSpec, TeamSpec
from tests import toys

RECALL, TWO_STEP = "tests.systems.puzzles:Recall", "tests.systems.puzzles:TwoStep"
DELAY = 5
PAYOFFS = np.float32([[[7, 7], [7, 7]], [[0, 1], [1, 8]]])


class Recall(JaxEnv):
    """Each agent sees a cue of its own, and earns 1 for naming it five blank steps later."""

    episode_limit = DELAY + 1

    def __init__(self):
        agent = AgentSpec(specs.Array((3,), np.float32), specs.DiscreteArray(2))
        self.spec = TeamSpec({"ann": agent, "bob": agent})

    def reset(self, key):
        state = (0, jax.random.randint(key, (2,), 0, 2))
        return state, self._observe(state)

    def step(self, key, state, actions):
        time, cues = state
        asked, state = time == DELAY, (time + 1, cues)
        rewards = {a: 1.0 * (asked & (actions[a] == cues[i])) for i, a in enumerate(actions)}
        return JaxStep(state, self._observe(state), rewards, asked)

    def _observe(self, state):
        time, cues = state
        shown = jax.nn.one_hot(cues, 2) * (time == 0)
        return {a: jnp.append(shown[i], time == DELAY) for i, a in enumerate(self.spec.agents)}


class StaggeredRecall(toys.Scripted):
    """The same in Python. One agent arrives late, and the other is gone before it is asked."""

    def __init__(self):
        super().__init__({"ann": (0, 4, "terminated"), "bob": (2, 6, "terminated")})

    def observation_space(self, agent):
        return toys.box(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observation(self, agent):
        life = self.lives[agent]
        if self.t == life.start:
            self.cues = {**getattr(self, "cues", {}), agent: self.rng.integers(2)}
        shown = np.eye(2)[self.cues[agent]] * (self.t == life.start)
        return np.float32([*shown, self.t == life.end - 1])

    def reward(self, agent, action):
        return float(self.t == self.lives[agent].end and action == self.cues[agent])


class TwoStep(JaxEnv):
    """The QMIX paper's game. The first agent picks a table of payoffs; then both pick from it.

    With `uneven`, the agents' specs differ, and there is no global state.
    """

    episode_limit = 2

    def __init__(self, uneven=False, selfish=False):
        self.sizes, self.selfish = {"ann": 3, "bob": 3 + uneven}, selfish
        agents = {
            agent: AgentSpec(specs.Array((size,), np.float32), specs.DiscreteArray(2))
            for agent, size in self.sizes.items()
        }
        self.spec = TeamSpec(agents, state=None if uneven else specs.Array((3,), np.float32))

    def reset(self, key):
        return jnp.int32(0), self._observe(0)

    def step(self, key, state, actions):
        payoff = jnp.asarray(PAYOFFS)[state - 1, actions["ann"], actions["bob"]] * (state > 0)
        rewards = {"ann": payoff, "bob": 0.0 if self.selfish else payoff}
        after = jnp.where(state == 0, 1 + actions["ann"], state)
        return JaxStep(after, self._observe(after), rewards, state > 0)

    def global_state(self, state):
        return jax.nn.one_hot(state, 3)

    def _observe(self, state):
        return {agent: jax.nn.one_hot(state, size) for agent, size in self.sizes.items()}


class Spots(JaxEnv):
    """Each agent picks one of three spots, five times. They are paid for picking the same one."""

    episode_limit = 5

    def __init__(self, agents=2, scale=1.0, shift=0.0):
        self.scale, self.shift = scale, shift
        own = AgentSpec(specs.Array((3,), np.float32), specs.DiscreteArray(3))
        self.spec = TeamSpec(dict.fromkeys("abc"[:agents], own))

    def reset(self, key):
        return (), dict.fromkeys(self.spec.agents, jnp.zeros(3))

    def step(self, key, state, actions):
        picks = jnp.stack(list(actions.values()))
        paid = (picks == picks[0]).all()
        spots = {agent: jax.nn.one_hot(pick, 3) for agent, pick in actions.items()}
        return JaxStep((), spots, self.scale * (paid + self.shift), False)
