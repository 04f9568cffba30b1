import dm_env
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mava_ext.adders import EndBehavior, InProcessStore, ParallelSequenceAdder
from mava_ext.errors import UsageError
from mava_ext.specs.signatures import sequence_signature
from tests.adders.episodes import (
    EXTRAS,
    TEAM,
    Life,
    assert_same,
    episodes,
    naive_sequences,
    play,
    quick,
)


@quick(40)
@given(st.lists(episodes(), min_size=1, max_size=2), st.integers(1, 4), st.data(), st.booleans())
def test_items_equal_a_naive_loop(played, length, data, per_agent):
    period = data.draw(st.integers(1, length))
    store = InProcessStore(sequence_signature(TEAM, length, EXTRAS, per_agent))
    adder = ParallelSequenceAdder(store, length, period, per_agent=per_agent)
    for lives in played:
        play(adder, lives, extras=True)
    expected = [naive_sequences(lives, length, period, per_agent) for lives in played]
    for table in expected[0]:
        assert_same(store.items(table), [item for own in expected for item in own[table]])


def times(store):
    return [item.observations["b"][:, 1].tolist() for item in store.items()]


@pytest.mark.parametrize(
    ("end", "later"),
    [
        (EndBehavior.ZERO_PAD, [[4, 5, 0], [0, 1, 0]]),
        ("truncate", [[4, 5], [0, 1]]),
        ("WRITE", [[3, 4, 5]]),
        ("continue", [[4, 5, 0]]),
    ],
)
def test_ends_of_episodes(end, later):
    store = InProcessStore(sequence_signature(TEAM))
    adder = ParallelSequenceAdder(store, 3, 2, end_of_episode_behavior=end)
    for steps in (5, 1):
        play(adder, {"b": Life(0, [1] * steps, [1] * steps)})
    assert times(store) == [[0, 1, 2], [2, 3, 4], *later]


def test_an_episode_that_ends_between_sequences_adds_no_empty_one():
    store = InProcessStore(sequence_signature(TEAM, 2))
    play(ParallelSequenceAdder(store, 2, 5), {"b": Life(0, [1] * 3, [1] * 3)})
    assert times(store) == [[0, 1]]


def test_extras_may_go_with_actions():
    store = InProcessStore()
    adder = ParallelSequenceAdder(store, 2, 2, use_next_extras=False)
    adder.add_first(dm_env.restart({"b": 0}))
    adder.add({"b": 1}, dm_env.termination(0, {"b": 1}), {"log_prob": -0.5})
    np.testing.assert_equal(store.items()[0].extras, {"log_prob": [-0.5, 0]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sequence_length": 4}, "3 steps, not 4"),
        ({"period": 0}, "period"),
        ({"end_of_episode_behavior": "truncate"}, "without a sequence_length"),
        ({"end_of_episode_behavior": "zeropad"}, "Did you mean 'ZERO_PAD'"),
    ],
)
def test_a_wrong_setup_is_refused(options, message):
    store = InProcessStore(sequence_signature(TEAM, 3))
    with pytest.raises(UsageError, match=message):
        adder = ParallelSequenceAdder(store, **{"sequence_length": 3, "period": 1} | options)
        play(adder, {"b": Life(0, [1], [1])})
