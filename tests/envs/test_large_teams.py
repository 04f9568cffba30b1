"""Starting a large team costs little more than a small one, and an absurd one is refused."""

import jax
import numpy as np
import pytest
from gymnasium import spaces

from mava_ext import UsageError, make_spec
from mava_ext.envs.jax_batch import JaxBatch
from mava_ext.envs.jax_env import Stacked
from mava_ext.envs.jax_host import HostedJaxEnv
from mava_ext.envs.navigation import Navigation
from mava_ext.specs.arrays import Action
from mava_ext.specs.codec import TeamCodec

KEY = jax.random.key(0)


class Crowd:
    def __init__(self, agents):
        self.possible_agents, self.asked = agents, 0

    def observation_space(self, agent):
        self.asked += 1
        return spaces.Discrete(2)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        return dict.fromkeys(self.possible_agents, 0), {}

    def step(self, actions):
        return actions, actions, True, False, {}


class Unstacked(Navigation):
    """The same task, in plain dicts."""

    stacked_actions = False

    def _by_agent(self, rows):
        return dict(super()._by_agent(rows))


def one_step(env, groups=None):
    codec = TeamCodec(env.spec.regroup(groups or {}), with_state=True)
    batch, rng = JaxBatch(env, codec, 2), np.random.default_rng(0)
    shapes = [(2, len(group.agents)) for group in codec.groups]
    actions = [Action(rng.uniform(-1, 1, (*x, 2)), np.zeros((*x, 1), int)) for x in shapes]
    return lambda: batch.step(KEY, batch.reset(KEY)[0], actions)[1]


def test_the_compiled_program_does_not_grow_with_the_team():
    small, large = (str(jax.make_jaxpr(one_step(Navigation(n)))()) for n in (100, 1000))
    assert large.count(" = ") == small.count(" = ")


def test_stacked_values_give_the_frames_that_dicts_give():
    groups = {"outer": ["agent_0", "agent_2"]}
    stacked, plain = (jax.jit(one_step(make(), groups))() for make in (Navigation, Unstacked))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), stacked, plain)


def test_vmap_gives_each_agent_its_own_batch():
    state, seen = jax.jit(jax.vmap(Navigation().reset))(jax.random.split(KEY, 5))
    np.testing.assert_array_equal(seen["agent_1"]["goal"], state.goal[:, 1])


@pytest.mark.parametrize(
    ("agents", "rows", "message"),
    [(range(3), 3, "must list every agent"), (None, 2, "a row for each of the 3 agents")],
)
def test_a_stack_that_does_not_fit_the_team_is_refused(agents, rows, message):
    class Wrong(Navigation):
        def _observe(self, state):
            values = {"position": state.position[:rows], "goal": state.goal}
            return Stacked(agents or self.spec.agents, values)

    with pytest.raises(UsageError, match=message):
        HostedJaxEnv(Wrong()).reset(0)


def test_reading_a_team_does_not_compare_every_pair_of_ids():
    comparisons = []

    class Id(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return str.__eq__(self, other)

    spec = make_spec(lambda: Crowd([Id(f"a_{i}") for i in range(500)]))
    assert len(spec.agents) == 500 and len(comparisons) < 10 * 500


@pytest.mark.parametrize(
    ("env", "args"),
    [("mava_ext/navigation", {"agents": 10**6}), ("mpe/simple_spread", {"N": 10**6})],
)
def test_a_million_agents_are_refused_before_anything_is_built(env, args):
    with pytest.raises(UsageError, match="limit of 10,000 agents; this one has 1,000,000"):
        make_spec(env, **args)


def test_an_environment_with_too_many_agents_is_not_asked_for_their_spaces():
    crowd = Crowd(range(10**6))
    with pytest.raises(UsageError, match="limit of 10,000 agents"):
        make_spec(lambda: crowd)
    assert not crowd.asked
