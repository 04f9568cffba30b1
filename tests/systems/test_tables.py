"""What an executor writes through the public adders becomes the very rows of the host loop."""

import functools

import jax
import numpy as np
import pytest

from mava_ext.adders.recorder import join_rows
from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Timeline
from mava_ext.assembly.updates import state_shapes
from mava_ext.config.request import read_request
from mava_ext.config.settings import merge
from mava_ext.envs.in_process import InProcessBatch, episode_seed
from mava_ext.specs.trees import leaves
from mava_ext.training.actor import EnvironmentLoop
from mava_ext.training.executor import Executor, Status
from mava_ext.training.tables import Tables
from tests import toys
from tests.systems.own_loops import play, play_in_turns
from tests.systems.tiny_runs import TINY

EPISODES = 6


class Busy(toys.Random):
    """`a` terminates, `b` runs out of time and `c` comes late. Infos hold masks and shaping.

    It writes each mask and each state over the last.
    """

    def __init__(self):
        super().__init__()
        self.possible_agents = ["a", "red_0", "b", "c"]
        self.mask, self.world = np.zeros(3, bool), np.zeros(2, np.float32)

    def reset(self, seed=None, options=None):
        a, b = np.random.default_rng(seed).integers(1, 7, 2)
        lives = (0, a, "terminated"), (0, 7), (0, b), (2, 5, "terminated")
        self.lives = {k: toys.Life(*x) for k, x in zip(self.possible_agents, lives, strict=True)}
        return toys.Scripted.reset(self, seed)

    def info(self, agent):
        self.mask[:] = np.arange(3) != self.t % 3
        return {"action_mask": self.mask, "shaped_reward": 0.25}

    def state(self):
        self.world[:] = super().state()
        return self.world


class Continuous(toys.OddSpaces):
    def __init__(self):
        super().__init__("nested", "box")

    def reward(self, agent, action):
        return float(action.sum())


class Collector:
    """The link of an executor whose rows are kept, and whose policy stays the same."""

    number = 0

    def __init__(self, system, policy):
        self.system, self.timeline = system, Timeline.of(system.config)
        self.status, self.tables, self.rows = Status(0, policy), Tables(system), []
        self.client = self.tables.client(0)

    def has_ended(self):
        return False

    def write(self, flush):
        return flush()

    def exchange(self, report):
        self.rows.append(self.tables.take_rows(0, report.members))
        self.status = self.status._replace(steps=self.status.steps + report.steps)
        return self.status

    def close(self):
        pass


def random_policy(system):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(system.learner.policy, state_shapes(system).learners)
    return jax.tree.map(lambda x: (rng.random(x.shape) / 2).astype(x.dtype), shapes)


SMERL = {"algo": "diayn-smerl", "preset": "tuned", "n_step": 3, "reward_clip": 1}
MEMORY = {"network": {"memory": 3, "sequence_length": 4, "burn_in": 1}}
CASES = {
    "smerl": (Busy, SMERL | {"smerl": {"returns": "team"}, "groups": {"red": {"n_step": 2}}}),
    "central": (Busy, SMERL | {"central_critic": True, "skills": {"scope": "team"}}),
    "mixer": (Busy, {"algo": "dqn", "mixer": "qmix", "n_step": 2} | MEMORY),
    "ppo": (Continuous, {"algo": "ppo", "ppo": {"rollout": 4}, "observation": {"history": 2}}),
    "conventions": (toys.Dying, {"algo": "conventions", "preset": "tuned", "ppo": {"rollout": 5}}),
    "turns": (toys.Turns, SMERL | {"n_step": 2, "smerl": {"returns": "agent"}} | MEMORY),
}


@pytest.mark.parametrize("name", CASES)
def test_the_tables_give_the_rows_of_the_host_loop(name):
    env, settings = CASES[name]
    settings = merge(TINY, settings | {"env": env, "steps": 1_000, "warmup_steps": 0})
    config, _, source, _ = read_request(None, settings)
    system = System(config, source.probe()[0])
    link = Collector(system, policy := random_policy(system))
    with Executor(link) as executor:
        for episode in range(EPISODES):
            (play_in_turns if env is toys.Turns else play)(
                executor, env(), episode_seed(0, episode)
            )
    found = join_rows([rows for rows in link.rows if rows])

    with InProcessBatch(source, system.codec, [0]) as envs:
        loop = EnvironmentLoop(system, envs, link.timeline, 0, link.number)
        for at in range(link.status.steps):
            loop.collect(policy, at, at + 1)
    expected, _ = loop.take()

    assert jax.tree.structure(found) == jax.tree.structure(expected)
    same = functools.partial(np.testing.assert_allclose, atol=1e-6)
    jax.tree.map(same, found._replace(groups=()), expected._replace(groups=()))
    for ours, theirs in zip(found.groups, expected.groups, strict=True):
        assert theirs.valid.any() and np.array_equal(ours.valid, theirs.valid)
        for a, b in zip(leaves(ours), leaves(theirs), strict=True):
            # Critics and mixers also read what becomes of an agent that did not act.
            seen_by_others = system.joint and a.name.startswith(("next_", "discounts"))
            read = theirs.valid | (theirs.next_valid & seen_by_others)
            if a.spec is not None:
                assert a.spec.dtype == b.spec.dtype, a.name
                same(a.spec[read], b.spec[read], err_msg=a.name)
