import threading
from pathlib import Path

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from mava_ext.envs.jax_host import HostedJaxEnv
from mava_ext.envs.jax_parallel import JaxParallelEnv
from mava_ext.errors import UsageError
from tests.envs.jax_toys import Coin, Echo, Lives


def lives():
    return Lives({"a": 2, "b": 99})


def test_moments_follow_each_life():
    env = HostedJaxEnv(lives())
    moments = [env.reset(0)]
    while moments[-1].acting:
        moments.append(env.step(dict.fromkeys(moments[-1].acting, 0)))
    assert ["".join(moment.acting) for moment in moments] == ["ab", "ab", "b", "b", "b", ""]
    assert ["".join(moment.finished) for moment in moments] == ["", "", "a", "", "", "b"]
    assert (moments[2].discounts, moments[5].discounts) == ({"a": 0, "b": 1}, {"b": 1})
    assert moments[3].rewards == {"b": 1}
    assert [moment.observations["b"][0] for moment in moments] == [0, 1, 2, 3, 4, 5]
    assert moments[0].infos["a"]["action_mask"].tolist() == [1, 0, 1]
    assert env.state().tolist() == [5, 2.5]
    with pytest.raises(UsageError, match="call reset"):
        env.step({})


def test_nested_values_keep_their_order_and_dtypes():
    env = HostedJaxEnv(Echo())
    env.reset(0)
    arm = {"push": [0.5, -2], "gear": -1}
    seen = env.step({0: arm, "eye": 2, ("x", 1): {**arm, "gear": 1}}).observations
    assert list(seen) == [0, "eye", ("x", 1)] and list(seen[0]) == ["z", "a"]
    assert (seen[0]["z"].tolist(), seen[0]["a"], seen["x", 1]["a"]) == ([0.5, -2], -1, 1)
    picture = seen["eye"]["picture"]
    assert (seen[0]["a"].dtype, picture.dtype, picture.max()) == (np.int64, np.uint8, 2)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"a": 0}, "'b': action is missing"),
        ({"a": [0, 1], "b": 0}, r"'a': action has shape \(2,\)"),
        ({"a": 0, "b": 3}, "'b': action is 3, which is outside"),
    ],
)
def test_bad_actions_are_named(actions, message):
    env = HostedJaxEnv(lives())
    env.reset(0)
    with pytest.raises(UsageError, match=message):
        env.step(actions)


def test_a_seed_of_any_size_decides_the_episode():
    env = HostedJaxEnv(Coin())
    draws = [env.reset(seed).observations["a"][1] for seed in (1, 2**32 + 1, 2**70, 1)]
    assert draws[0] == draws[3] and len(set(draws)) == 3


def test_only_equal_environments_share_compiled_code():
    traces = []

    class Counted(Coin):
        traced = ("shift",)

        def __init__(self, scale, shift, lock=None):
            self.scale, self.shift, self.lock = scale, np.float32(shift), lock

        def reset(self, key):
            traces.append(self)
            return super().reset(key)[0], {"a": [self.scale, self.shift]}

    def first(*args):
        return HostedJaxEnv(Counted(*args)).reset(0).observations["a"].tolist()

    assert first(1, 5) == [1, 5]
    compiled = len(traces)
    assert (first(1, 5), first(1, 6), len(traces)) == ([1, 5], [1, 6], compiled)
    assert first(2, 5) == [2, 5]
    assert (first(3, 5, threading.Lock()), first(4, 5, threading.Lock())) == ([3, 5], [4, 5])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [lives, Echo])
def test_the_pettingzoo_view_passes_pettingzoo_s_tests(make):
    parallel_api_test(JaxParallelEnv(make()), num_cycles=20)
    env = JaxParallelEnv(make())
    seen, _ = env.reset(seed=0)
    assert all(seen[agent] in env.observation_space(agent) for agent in env.possible_agents)


def test_the_pettingzoo_view_tells_termination_from_truncation():
    parallel_seed_test(lambda: JaxParallelEnv(Coin()))
    env = JaxParallelEnv(lives())
    env.reset()
    flags = [env.step(dict.fromkeys(env.agents, 0))[2:4] for _ in range(5)]
    assert flags[1] == ({"a": True, "b": False}, {"a": False, "b": False})
    assert flags[4] == ({"b": False}, {"b": True})


def test_the_manual_s_example_runs():
    page = (Path(__file__).parents[2] / "docs/how-to/environments.md").read_text()
    names = {}
    exec(page.partition("## JAX environments")[2].split("```python")[1].split("```")[0], names)
    env = HostedJaxEnv(names["Race"]())
    moments = [env.reset(0)] + [env.step({"hare": [1.0], "tortoise": [0.1]}) for _ in range(10)]
    assert [moment.finished for moment in moments if moment.finished] == [["hare"]]
