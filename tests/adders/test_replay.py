import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mava_ext.replay import snapshots
from mava_ext.replay.ring import Replay, Shards, empty_shards
from mava_ext.replay.snapshots import DiskRing, restored, snapshot

CAPACITY, PADDED, KEY = 5, 8, jax.random.key(0)
insert = jax.jit(Replay.insert)
sample = jax.jit(lambda replay, newest: replay.sample(KEY, 3000, newest))


def rows(numbers):
    numbers = np.array(numbers, np.int32)
    return {"number": numbers, "image": np.tile(numbers[:, None], 2).astype(np.uint8)}


ROW = jax.tree.map(lambda x: x[0], rows([0]))


def empty():
    return Replay.create(ROW, CAPACITY)


def saved(numbers):
    return snapshot(Replay.holding(rows(numbers), 16))


def deal(numbers, capacity, rings):
    return restored(empty_shards(ROW, capacity, rings), saved(numbers))


def add(replay, numbers):
    return insert(replay, rows([*numbers, *[255] * (PADDED - len(numbers))]), len(numbers))


def assert_holds(replay, numbers):
    stored = replay.snapshot() if isinstance(replay, DiskRing) else snapshot(replay)
    blocks = [rows([]), *(x for _, x in stored.blocks())]
    for name, expected in rows(numbers).items():
        found = np.concatenate([block[name] for block in blocks])
        np.testing.assert_array_equal(found, expected, strict=True)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, PADDED), max_size=6))
def test_the_ring_keeps_the_newest_rows_in_order_and_no_padding(counts):
    replay, total = empty(), 0
    for count in counts:
        replay = add(replay, range(total, total + count))
        total += count
        assert_holds(replay, range(total)[-CAPACITY:])


@pytest.mark.parametrize(
    ("added", "newest", "expected"),
    [(3, None, [1, 2, 3]), (7, None, [3, 4, 5, 6, 7]), (7, 3, [5, 6, 7]), (2, 4, [1, 2])],
)
def test_samples_are_uniform_over_whole_stored_rows(added, newest, expected):
    drawn = jax.device_get(sample(add(empty(), range(1, added + 1)), newest))
    numbers, counts = np.unique(drawn["number"], return_counts=True)
    assert numbers.tolist() == expected
    assert counts / 3000 == pytest.approx(1 / len(expected), abs=0.03)
    assert (drawn["image"] == drawn["number"][:, None]).all()


@pytest.fixture
def small_blocks(monkeypatch):
    """Two rows in each."""
    monkeypatch.setattr(snapshots, "BLOCK_BYTES", 12)


def test_a_ring_on_the_disk_keeps_the_newest_rows_in_order(tmp_path, small_blocks):
    ring, total = DiskRing(tmp_path, ROW, CAPACITY), 0
    for count in (0, 3, 4, 13, 1):
        ring.insert(rows(range(total, total + count)))
        total += count
        assert_holds(ring, range(total)[-CAPACITY:])


@pytest.mark.parametrize("count", [0, 3, CAPACITY, 7])
def test_a_ring_made_from_saved_rows_carries_on_after_them(count, small_blocks):
    replay = restored(empty(), saved(range(count)))
    assert_holds(replay, range(count)[-CAPACITY:])
    assert_holds(add(replay, [count, count + 1]), range(count + 2)[-CAPACITY:])


@pytest.mark.parametrize("count", [0, 1, 4, 6, 11])
def test_shards_give_back_the_newest_rows_that_were_dealt(count, small_blocks):
    assert_holds(deal(range(count), 6, 3), range(count)[-6:])


def test_each_shard_takes_its_own_rows_and_fills_its_own_part_of_a_batch():
    parts = jax.tree.map(lambda *leaves: np.stack(leaves), rows([1, 2, 3]), rows([7, 8, 9]))
    shards = jax.jit(Shards.insert)(deal([], 4, 2), parts, np.array([3, 1]))
    draw = jax.jit(Shards.sample, static_argnums=2)
    assert_holds(shards, [2, 3, 7])
    assert shards.holds(2) and not shards.holds(3)
    first, second = np.asarray(draw(shards, KEY, 200)["number"]).reshape(2, -1)
    assert (set(first), set(second)) == ({2, 3}, {7})
    assert draw(shards, KEY, 3, newest=2)["number"].tolist() == [3, 3, 7]
    assert shards.oldest(2)["number"].tolist() == [2, 7]
    assert_holds(shards.without_oldest(2), [3])
