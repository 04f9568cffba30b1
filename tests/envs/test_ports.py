"""Each compiled copy against its original: from one state, one step gives the same result."""

import jax
import numpy as np
import pytest

from mava_ext import UsageError, make_spec
from mava_ext.envs.pictures import gridworld
from mava_ext.envs.ports import foraging, warehouse
from mava_ext.envs.sources.source import EnvSource
from tests.envs.driving import play
from tests.extras import needs

pytestmark = pytest.mark.extra
KEY = jax.random.key(0)


def both(name, **args):
    needs("lbforaging" if name.startswith("lbf") else "rware")
    port = EnvSource(name.replace("/", "-jax/"), args).build()
    assert port.spec == make_spec(name, **args)
    return EnvSource(name, args).build().unwrapped, port


def foraging_state(core):
    food = np.zeros((core.max_num_food, 2), int)
    food[: np.count_nonzero(core.field)] = np.argwhere(core.field)
    players = (np.array([getattr(p, x) for p in core.players]) for x in ("position", "level"))
    return foraging.State(*players, food, core.field[tuple(food.T)], core._food_spawned)


def warehouse_state(core):
    return warehouse.State(
        np.array([(robot.x, robot.y) for robot in core.agents]),
        np.array([robot.dir.value for robot in core.agents]),
        np.array([robot.carrying_shelf is not None for robot in core.agents]),
        np.array([(shelf.x, shelf.y) for shelf in core.shelfs]),
        np.array([shelf in core.request_queue for shelf in core.shelfs]),
    )


def steps(core, port, read, chances, count):
    """The state before, the port's step, and the original's, under random actions."""
    step, rng = jax.jit(port.step), np.random.default_rng(0)
    core.reset(seed=0)
    for _ in range(count):
        state, actions = read(core), rng.choice(len(chances), len(port.spec.agents), p=chances)
        ours = jax.device_get(step(KEY, state, dict(zip(port.spec.agents, actions, strict=True))))
        theirs = core.step(tuple(actions))
        yield state, ours, theirs
        if theirs[2]:
            core.reset()


@pytest.mark.parametrize(
    ("name", "args"), [("lbf/5x5-2p-2f-coop", {}), ("lbf/2s-7x7-4p-3f", {"penalty": 0.1})]
)
def test_foraging_follows_the_original(name, args):
    core, port = both(name, **args)
    meals = 0
    for _, ours, (seen, rewards, *_) in steps(core, port, foraging_state, [0.1] * 5 + [0.5], 2000):
        np.testing.assert_array_equal(list(ours.observations.values()), seen)
        np.testing.assert_allclose(list(ours.rewards.values()), rewards, 1e-6)
        assert ours.terminated == (not core.field.any())
        meals += max(rewards) > 0
    assert meals >= 5
    assert (port.render(foraging_state(core)) == gridworld(core)).all()


def test_foraging_starts_as_the_original_does():
    core, port = both("lbf/6x6-3p-3f")
    ours = jax.jit(jax.vmap(port.reset))(jax.random.split(KEY, 1000))[1]["agent_0"]
    theirs = np.array([core.reset(seed=seed)[0][0] for seed in range(1000)])
    np.testing.assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=0.25)
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), atol=0.25)


def test_a_crowded_warehouse_follows_the_original_but_for_ties():
    core, port = both("rware/tiny-5ag", layout="x.xx\nx..x\n.gg.", request_queue_size=3)
    ties, deliveries, chances = 0, 0, [0.05, 0.5, 0.15, 0.15, 0.15]
    for before, ours, (seen, rewards, *_) in steps(core, port, warehouse_state, chances, 1500):
        after = warehouse_state(core)
        if (ours.state.robots != after.robots).any():
            ties += 1
            moved = [(s.robots != before.robots).any(axis=1).sum() for s in (ours.state, after)]
            assert moved[0] == moved[1]
            continue
        # A new request, which is random, can name the shelf that stands on the other goal.
        if not (any(rewards) and all(core.grid[1, y, x] for x, y in core.goals)):
            assert list(ours.rewards.values()) == rewards
        assert ours.state.requested.sum() == 3
        deliveries += sum(rewards)
        if not any(rewards):
            np.testing.assert_array_equal(list(ours.observations.values()), seen)
            jax.tree.map(np.testing.assert_array_equal, ours.state, after)
    assert deliveries >= 5 and ties < 75


def test_a_ring_of_robots_turns_and_two_cannot_swap():
    robots = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [2, 0], [5, 5], [5, 6]])
    wanted = robots[[1, 2, 3, 0, 1, 6, 5]]
    assert warehouse._may_move(robots, wanted).tolist() == [True] * 4 + [False] * 3


def test_the_warehouse_starts_and_draws_and_refuses_what_it_lacks():
    needs("rware")
    team = EnvSource("rware-jax/tiny-2ag").make()
    pictures = [team.reset(seed) and team.render() for seed in (0, 1)]
    assert (pictures[0] != pictures[1]).any()
    with pytest.raises(UsageError, match="Use rware/"):
        make_spec("rware-jax/tiny-2ag", msg_bits=1)


@pytest.mark.parametrize("name", ["lbf/8x8-2p-2f-coop", "rware/tiny-2ag"])
@pytest.mark.parametrize("steps", [7, 600])
def test_max_episode_steps_shortens_or_lengthens_both(name, steps):
    _, port = both(name, max_episode_steps=steps)
    assert port.episode_limit == steps
    moves = play(name, policy=stand_still, max_episode_steps=steps).moves["agent_0"]
    assert (len(moves), moves[-1].discount) == (steps, 1)


def stand_still(codec, frame, rng):
    return tuple(group.layout.blank_action(1, len(group.agents)) for group in codec.groups)
