"""Which agents are opposed, from ids and from rewards whose structure is known."""

import numpy as np
import pytest

from mava_ext.play.evaluation.opposition import Evidence, mirrored_sides

STEPS = 20


def found(keys, draw, turn_based=False, episodes=100, seed=0):
    """`draw` gives an episode's rewards for each agent."""
    rng = np.random.default_rng(seed)
    rewards = [np.float32(draw(rng)).T for _ in range(episodes)]
    return Evidence(keys.split(), rewards, turn_based).sides()


def noise(rng, agents=1):
    return rng.normal(size=(agents, STEPS))


def rare(rng, agents=1):
    return rng.random((agents, STEPS)) < 0.02


def at_the_end(*rewards):
    return np.outer(rewards, np.arange(STEPS) == STEPS - 1)


def opposite(*weights):
    return lambda rng: np.array(weights)[:, None] * noise(rng)


def chase(rng):
    """Two hunters share each catch, and each of two quarries also drifts out of bounds."""
    catches = 10 * rare(rng, 2)
    drift = np.maximum(0.5 * noise(rng, 2).cumsum(axis=1), 0)
    return [catches.sum(axis=0), catches.sum(axis=0), *(-catches - drift)]


def free_for_all(rng, agents=3):
    gains = noise(rng, agents)
    return gains - gains.mean(axis=0)


@pytest.mark.parametrize(
    ("keys", "draw", "sides"),
    [
        ("l_0 l_1 r_0 r_1", opposite(1, 1, -1, -1), {"l": "l_0 l_1", "r": "r_0 r_1"}),
        ("p0 p1 p2 p3", opposite(1, -1, 1, -1), {"side_0": "p0 p2", "side_1": "p1 p3"}),
        ("p0 p1", opposite(1e-6, -1e-6), {"p0": "p0", "p1": "p1"}),
        ("p0 p1 p2", opposite(1e4, -2e4, 1e4), {"side_0": "p0 p2", "side_1": "p1"}),
        (
            "red_0 red_1 blue_0 blue_1",
            opposite(1, -1, 1, -1),
            {"side_0": "red_0 blue_0", "side_1": "red_1 blue_1"},
        ),
        ("a b c d", chase, {"side_0": "a b", "side_1": "c d"}),
        ("a b c", free_for_all, {"a": "a", "b": "b", "c": "c"}),
        (
            "a b c d e f",
            lambda rng: free_for_all(rng).repeat(2, axis=0),
            {"side_0": "a b", "side_1": "c d", "side_2": "e f"},
        ),
        ("a b", lambda rng: at_the_end(*rng.permutation(2)), {"a": "a", "b": "b"}),
        ("x_0 x_1 y_0", opposite(1, 0, -1), {"x": "x_0 x_1", "y": "y_0"}),
        (
            "prey_0 predator_0",
            lambda rng: [-abs(noise(rng)[0]), np.zeros(STEPS)],
            {"prey": "prey_0", "predator": "predator_0"},
        ),
    ],
)
def test_opposed_sides_are_found_and_named(keys, draw, sides):
    for seed in range(5):
        assert found(keys, draw, seed=seed) == {k: tuple(x.split()) for k, x in sides.items()}


@pytest.mark.parametrize(
    ("keys", "draw"),
    [
        ("red_0 blue_0", opposite(1, 1)),
        ("red_0 red_1 blue_0 blue_1", lambda rng: noise(rng, 4)),
        ("speaker_0 listener_0", lambda rng: noise(rng) + noise(rng, 2)),
        ("a b c", lambda rng: rare(rng, 3)),
        (" ".join(f"a{i}" for i in range(40)), lambda rng: noise(rng, 40)),
        # Paid in turn, and paid for food that only one can have.
        ("a b", lambda rng: np.tile(np.eye(2), STEPS // 2) * (rng.random((2, STEPS)) < 0.9)),
        ("a b", lambda rng: at_the_end(*rng.permutation(2) * rng.integers(2))),
    ],
)
@pytest.mark.parametrize("turn_based", [False, True])
def test_team_mates_with_their_own_rewards_are_not_opposed(keys, draw, turn_based):
    assert [found(keys, draw, turn_based, seed=seed) for seed in range(5)] == [{}] * 5


def test_one_decided_game_is_enough_where_the_winner_gains_what_the_loser_loses():
    results = iter([0] * 9 + [1])
    sides = found("a b", lambda rng: next(results) * at_the_end(1, -1), True, episodes=10)
    assert sides == mirrored_sides({"a": 0.1, "b": -0.1}) == {"a": ("a",), "b": ("b",)}
    assert mirrored_sides({"a": 0.1, "b": 0.0}) == {}


def test_without_any_reward_only_telling_ids_decide():
    assert found("a b", opposite(0, 0)) is None
    assert list(found("agent_0 adversary_0", opposite(0, 0))) == ["agent", "adversary"]
