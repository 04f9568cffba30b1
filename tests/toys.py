"""Small environments whose every value is known. Each is also an ENV string: `tests.toys:Name`."""

import os
import time
from typing import Any, NamedTuple

import dm_env
import numpy as np
from dm_env import specs
from gymnasium import Env, spaces
from pettingzoo import AECEnv, ParallelEnv


def box(*shape, low=-np.inf, high=np.inf):
    return spaces.Box(low, high, shape, np.float32)


class Life(NamedTuple):
    """The agent is first seen at step `start`, and finishes at step `end`."""

    start: int
    end: int
    ending: str = "truncated"  # Or "terminated", "both", or "vanished", which sets no flag.


class Scripted(ParallelEnv):
    """Agents observe the step count and earn 1 a step. A life of None never begins.

    It refuses an action for the wrong agents or outside its space, and logs the rest in `received`.
    """

    def __init__(self, lives=None, steps=5):
        lives = lives or {"a": (0, steps), "b": (0, steps)}
        self.lives = {agent: life and Life(*life) for agent, life in lives.items()}
        self.possible_agents = list(lives)
        self.metadata = {"name": type(self).__name__}
        self.render_mode, self.received, self.seeds = None, [], []

    def observation_space(self, agent):
        return box(1)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observation(self, agent):
        return np.full(self.observation_space(agent).shape, self.t, np.float32)

    def reward(self, agent, action):
        return 1.0

    def info(self, agent):
        return {}

    def alive(self):
        return [a for a, life in self.lives.items() if life and life.start <= self.t < life.end]

    def reset(self, seed=None, options=None):
        self.t, self.rng = 0, np.random.default_rng(seed)
        self.seeds.append(seed)
        self.agents = self.alive()
        return {a: self.observation(a) for a in self.agents}, {a: self.info(a) for a in self.agents}

    def step(self, actions):
        assert list(actions) == self.alive(), f"actions for {list(actions)}, not {self.alive()}"
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action), f"{agent!r} was given {action!r}"
        self.received.append(actions)
        self.t += 1
        self.agents = self.alive()
        endings = {a: self.lives[a].ending for a in actions if a not in self.agents}
        seen = [
            a for a in {**actions, **dict.fromkeys(self.agents)} if endings.get(a) != "vanished"
        ]
        return (
            {a: self.observation(a) for a in seen},
            {a: self.reward(a, actions[a]) if a in actions else 0.0 for a in seen},
            {a: endings.get(a) in ("terminated", "both") for a in seen},
            {a: endings.get(a) in ("truncated", "both") for a in seen},
            {a: self.info(a) for a in seen},
        )


class Dying(Scripted):
    """`a` terminates at step 2 with reward -1; `b` is truncated at step 5."""

    def __init__(self):
        super().__init__({"a": (0, 2, "terminated"), "b": (0, 5)})

    def reward(self, agent, action):
        return -1.0 if (agent, self.t) == ("a", 2) else 1.0


class Arriving(Scripted):
    """`c` appears at step 3 and terminates at step 4; `d` never appears."""

    def __init__(self):
        super().__init__({"b": (0, 5), "c": (3, 4, "terminated"), "d": None})


class Returning(Dying):
    """`a` is listed again at step 4, which is a mistake."""

    def alive(self):
        return ["a", "b"] if self.t == 4 else super().alive()


class Constant(Scripted):
    """Reward 1 and one observation until a time limit, so the value is 1 / (1 - discount)."""

    def observation(self, agent):
        return np.ones(1, np.float32)


class Masked(Scripted):
    """Action k earns k % 2, but 1 is illegal. The mask is in the `observation` or the `info`."""

    def __init__(self, where="observation", empty_at=None, ending="truncated"):
        super().__init__({"a": (0, 5, ending), "b": (0, 5, ending)})
        self.where, self.empty_at = where, empty_at

    def mask(self):
        return np.array([0, 0, 0] if self.t == self.empty_at else [1, 0, 1], np.int8)

    def observation_space(self, agent):
        if self.where == "info":
            return box(1)
        return spaces.Dict({"observation": box(1), "action_mask": spaces.MultiBinary(3)})

    def observation(self, agent):
        clock = np.array([self.t], np.float32)
        return clock if self.where == "info" else {"observation": clock, "action_mask": self.mask()}

    def info(self, agent):
        return {"action_mask": self.mask()} if self.where == "info" else {}

    def reward(self, agent, action):
        assert action != 1, f"{agent!r} took an illegal action"
        return float(action % 2)


SPACES = {
    "box": lambda: spaces.Box(np.float32([0, -5]), np.float32([1, 5])),
    "scalar": lambda: box(low=-1, high=1),
    "integers": lambda: spaces.Box(-2, 2, (2,), np.int32),
    "start": lambda: spaces.Discrete(3, start=-1),
    "binary": lambda: spaces.MultiBinary((2, 4)),
    "grid": lambda: spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [-2, 0]]),
    "tuple": lambda: spaces.Tuple((spaces.Discrete(2), box(2, low=0, high=1))),
    "nested": lambda: spaces.Dict(
        {"move": SPACES["tuple"](), "say": spaces.Dict({"word": SPACES["start"]()})}
    ),
}
OTHER_SPACES = {
    "image": lambda: spaces.Box(0, 255, (12, 12, 3), np.uint8),
    "unbounded": lambda: box(2),
    "huge": lambda: box(2, low=np.finfo(np.float32).min, high=np.finfo(np.float32).max),
    "text": lambda: spaces.Text(4),
    "graph": lambda: spaces.Graph(box(2), None),
    "sequence": lambda: spaces.Sequence(spaces.Discrete(2)),
}


class OddSpaces(Scripted):
    """Random observations. The arguments are keys of `SPACES` or `OTHER_SPACES`."""

    def __init__(self, observation="nested", action="nested"):
        super().__init__()
        known = SPACES | OTHER_SPACES
        self._observations, self._actions = known[observation](), known[action]()

    def observation_space(self, agent):
        return self._observations

    def action_space(self, agent):
        return self._actions

    def observation(self, agent):
        self._observations.seed(int(self.rng.integers(2**31)))
        return self._observations.sample()


IDS = {
    "names": ["red_tank_0", "alice", "red_scout_0"],
    "twelve": [f"agent_{number}" for number in range(12)],
    "mixed": [0, "0", "a/b", ("red", 1)],
}


class OddIds(Scripted):
    """The agents of `IDS[ids]`. Those of `names` observe 1, 2 and 3 values."""

    def __init__(self, ids="mixed"):
        super().__init__(dict.fromkeys(IDS[ids], (0, 5)))
        self.sized = ids == "names"

    def observation_space(self, agent):
        return box(1 + self.possible_agents.index(agent) * self.sized)

    def reward(self, agent, action):
        return float(self.possible_agents.index(agent))


class Sloppy(Scripted):
    """Gives every agent one float64 array, which it updates in place. Rewards change type."""

    def __init__(self):
        super().__init__(steps=3)
        self.shared = np.zeros(1)

    def observation(self, agent):
        self.shared[:] = self.t
        return self.shared

    def reward(self, agent, action):
        return 0.5 if self.t == 1 else -100


class Faulty(Scripted):
    """Goes wrong for agent `b` at its `at`th step, counted across episodes of `steps` steps."""

    def __init__(self, fault="raise", at=50, steps=100):
        super().__init__(steps=steps)
        self.fault, self.at = fault, at

    def _strikes(self, fault, agent):
        return (fault, agent, len(self.received)) == (self.fault, "b", self.at)

    def observation(self, agent):
        if self._strikes("raise", agent):
            raise RuntimeError("the simulator broke")
        if self._strikes("exit", agent):
            os._exit(7)
        if self._strikes("hang", agent):
            print("hanging", flush=True)
            time.sleep(600)
        if self._strikes("shape", agent):
            return np.zeros(2, np.float32)
        return super().observation(agent) + (np.nan if self._strikes("nan", agent) else 0)

    def reward(self, agent, action):
        return np.nan if self._strikes("nan_reward", agent) else 1.0


class Random(Scripted):
    """Observations, rewards, lives and the global state all follow from the seed and actions."""

    state_space = box(2)

    def __init__(self, wait=0.0):
        super().__init__()
        self.wait = wait

    def reset(self, seed=None, options=None):
        a, b = np.random.default_rng(seed).integers(1, 7, 2)
        self.lives = {"a": Life(0, a, "terminated"), "b": Life(0, b)}
        return super().reset(seed)

    def step(self, actions):
        if self.wait:
            time.sleep(self.wait)
        return super().step(actions)

    def observation(self, agent):
        return self.rng.random(1, np.float32)

    def reward(self, agent, action):
        return action + self.rng.random()

    def state(self):
        return np.float32([self.t, len(self.agents)])


class Counter(Env):
    """A single agent that observes the step count, and terminates at `end` if that is given."""

    observation_space = box(1)
    action_space = box(1, low=-2, high=2)

    def __init__(self, end=None, limit=3):
        self.end, self.limit = end, limit

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t]), float(action[0]), self.t == self.end, self.t == self.limit, {}


class Turns(AECEnv):
    """Players move in turn, and every move earns each of them 1. All see one in-place clock.

    `ends` gives the move after which each player terminates.
    """

    def __init__(self, ends=None):
        self.ends = ends or {"x": 5, "y": 2, "z": 5}
        self.possible_agents, self.metadata = list(self.ends), {}
        self.clock, self.retired = np.zeros(2, np.float32), []

    def observation_space(self, agent):
        return box(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        self.clock[:] = self.t, self.possible_agents.index(agent)
        return self.clock

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, list(self.ends)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection, self._skip_agent_selection = self.agents[0], None

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self.retired.append(mover)
            self._was_dead_step(action)
            return
        assert action in (0, 1)
        self.t += 1
        self._cumulative_rewards[mover] = 0
        self.rewards = dict.fromkeys(self.agents, 1)
        self._accumulate_rewards()
        self.terminations = {agent: self.t >= self.ends[agent] for agent in self.agents}
        after = self.agents.index(mover) + 1
        queue = self.agents[after:] + self.agents[:after]
        self.agent_selection = next((a for a in queue if not self.terminations[a]), queue[0])
        self._deads_step_first()


class OLT(NamedTuple):
    observation: Any
    legal_actions: Any
    terminal: Any


class MavaStyle:
    """Like id-mava's wrappers: `agent_1` leaves at step 2, and the episode ends at step 4."""

    possible_agents = ("agent_0", "agent_1")

    def __init__(self, extras=True, last_discount=0.0):
        self.extras, self.last_discount, self.seeds = extras, last_discount, []

    def _each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def observation_spec(self):
        sizes = (1, 3, 1)
        return self._each(OLT(*(specs.Array((size,), np.float32) for size in sizes)))

    def action_spec(self):
        return self._each(specs.DiscreteArray(3, np.int64))

    def reward_spec(self):
        return self._each(specs.Array((), np.float32))

    def discount_spec(self):
        return self._each(specs.BoundedArray((), np.float32, 0, 1))

    def extra_spec(self):
        return {"s_t": specs.Array((2,), np.float32)} if self.extras else {}

    def seed(self, seed):
        self.seeds.append(seed)

    def reset(self):
        self.t = 0
        return self._timestep(dm_env.StepType.FIRST, 0.0, 1.0)

    def step(self, actions):
        assert list(actions) == self.agents and 1 not in actions.values()
        self.t += 1
        if self.t == 4:
            return self._timestep(dm_env.StepType.LAST, 1.0, self.last_discount)
        return self._timestep(dm_env.StepType.MID, 1.0, 1.0)

    def _timestep(self, kind, reward, discount):
        self.agents = list(self.possible_agents[: 2 - self.t // 2])
        seen = OLT(np.float32([self.t]), np.float32([1, 0, 1]), np.float32([self.t == 4]))
        timestep = dm_env.TimeStep(kind, *map(self._each, (reward, discount, seen)))
        return (timestep, {"s_t": np.float32([self.t, -self.t])}) if self.extras else timestep
