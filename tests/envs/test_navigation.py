import copy

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from mava_ext import make_spec
from mava_ext.envs.jax_host import HostedJaxEnv
from mava_ext.envs.navigation import LAYOUTS, Navigation, parallel_env
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError


def play(env, policy, seed=0):
    """Each agent's return, whether it arrived, and its path."""
    seen, _ = env.reset(seed=seed)
    returns, arrived = dict.fromkeys(env.agents, 0.0), {}
    paths = {agent: [seen[agent]["position"]] for agent in env.agents}
    while env.agents:
        actions = {agent: policy(paths[agent], seen[agent]["goal"]) for agent in env.agents}
        seen, rewards, terminated, _, infos = env.step(actions)
        for agent in seen:
            returns[agent] += rewards[agent]
            paths[agent].append(seen[agent]["position"])
            arrived[agent] = terminated[agent]
            assert infos[agent]["is_success"] == terminated[agent]
    return np.array([*returns.values()]), np.array([*arrived.values()]), [*paths.values()]


def via(aside):
    """Full speed to a point `aside` to the left of the straight path's middle, then to the goal."""

    def policy(path, goal):
        way = goal - path[0]
        corner = (path[0] + goal) / 2 + aside * np.array([-way[1], way[0]]) / np.linalg.norm(way)
        passed = (path[-1] - corner) @ way > -0.02
        heading = (goal if passed else corner) - path[-1]
        return heading / np.linalg.norm(heading)

    return policy


def test_the_straight_path_pays_its_length_and_the_bonus_less_its_time():
    returns, arrived, paths = play(parallel_env(noise=0, goal_radius=0.15), via(0))
    assert arrived.all() and [len(path) - 1 for path in paths] == [15] * 3
    assert returns == pytest.approx(14.5 + 10 - 1.5, abs=1e-4)


def test_wide_detours_are_within_a_tenth_of_the_best_return():
    env = parallel_env()
    best = play(env, via(0))[0]
    for aside in (-0.9, 0.9):
        returns, arrived, _ = play(env, via(aside))
        assert arrived.all() and (returns < best).all() and (returns > 0.9 * best).all()


@pytest.mark.parametrize("layout", range(10))
def test_every_layout_blocks_straight_paths_and_leaves_a_way_round(layout):
    env = parallel_env(layout=layout)
    for seed, aside in enumerate((0, 0.08, -0.08)):
        assert not play(env, via(aside), seed)[1].any()
    assert (play(env, via(0.7))[1] | play(env, via(-0.7))[1]).all()


def test_obstacles_change_neither_the_spec_nor_the_compiled_code():
    assert len(set(LAYOUTS)) == 10
    plain = HostedJaxEnv(Navigation())
    for args in ({"layout": 9}, {"obstacles": [[0, 0, 0.1, 0.1]]}):
        other = HostedJaxEnv(Navigation(**args))
        assert other.spec == plain.spec and other._program is plain._program


@pytest.mark.parametrize(
    ("box", "moves"),
    [
        ([-0.77, -0.5, -0.77, 0.5], False),  # a wall of no thickness, met at a slant
        ([-0.77, -0.5, -0.5, 0.04], False),  # the move clips a corner
        ([-0.77, -0.5, -0.5, 0.02], True),  # it just clears one
    ],
)
def test_a_move_that_touches_an_obstacle_does_not_happen(box, moves):
    env = parallel_env(agents=1, noise=0, obstacles=[box])
    env.reset(seed=0)
    position = env.step({"agent_0": [1, 1]})[0]["agent_0"]["position"]
    assert position == pytest.approx(np.array([-0.8, 0]) + moves * 0.1 / np.sqrt(2), abs=1e-6)


def test_the_open_arena_has_no_reward_no_end_and_no_wall_in_reach():
    env = parallel_env(agents=1, goals=False, noise=0)
    returns, arrived, (path,) = play(env, lambda *_: [0, 1])
    assert (returns, arrived, len(path)) == (0, False, 51)
    assert np.array(path)[:, 1] == pytest.approx(np.linspace(0, 5, 51), abs=1e-4)


def test_discrete_actions_walls_and_the_reward_scale():
    env = parallel_env(agents=1, discrete=True, noise=0, reward_scale=100, goal_radius=0.15)
    assert play(env, lambda *_: 1)[0] == pytest.approx(2300, abs=0.01)
    _, arrived, (path,) = play(env, lambda *_: 6)
    assert not arrived and path[-1].tolist() == [-1, -1]
    assert env.state() == pytest.approx([-1, -1, 0.8, 0])


def test_it_passes_pettingzoo_s_tests():
    parallel_api_test(parallel_env(), num_cycles=60)
    parallel_seed_test(parallel_env)
    env = parallel_env()
    starts = [env.reset(seed=seed)[0]["agent_0"]["position"] for seed in range(20)]
    assert 0.02 < np.abs(np.array(starts) - [-0.8, 0]).max() <= 0.03


def test_the_picture_shows_obstacles_and_agents_where_they_are():
    env = parallel_env("rgb_array", obstacles=[[-0.1, 0.4, 0.1, 0.6]])
    env.reset(seed=0)
    picture = env.render()
    assert (picture.shape, picture.dtype) == ((256, 256, 3), np.uint8)
    assert (picture[64, 128].tolist(), picture[192, 128].tolist()) == ([85] * 3, [255] * 3)
    x, y = (128 + 128 * env.state()[:2] * [1, -1]).astype(int)
    assert picture[y, x].tolist() == [0, 114, 178]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"agents": 0}, "agents=0.*greater than or equal to 1"),
        ({"layout": 10}, "layout=10.*less than 10"),
        ({"speed": float("nan")}, "speed=nan"),
        ({"obstacle": []}, "Did you mean 'obstacles'"),
        ({"obstacles": [0, 0, 1, 1]}, "a list of boxes"),
        ({"obstacles": [[0.2, 0, 0.1, 1]]}, r"is not \[left, bottom, right, top\]"),
        ({"obstacles": [[-0.9, -0.1, -0.7, 0.1]]}, "covers the start of agent_0"),
        ({"obstacles": [[0.7, -0.1, 0.9, 0.1]]}, "covers the goal of agent_0"),
        ({"noise": 0.5}, "outside the arena"),
    ],
)
def test_bad_arguments_are_named(args, message):
    with pytest.raises(UsageError, match=message):
        Navigation(**args)


def test_a_parallel_env_in_use_can_be_copied():
    env = parallel_env()
    env.reset(seed=0)
    twin, actions = copy.deepcopy(env), dict.fromkeys(env.agents, np.float32([1, 0]))
    assert twin.step(actions)[1] == env.step(actions)[1]
    assert EnvSource(env).probe()[0] == make_spec(parallel_env)
