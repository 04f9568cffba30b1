import numpy as np
import pytest
from dm_env import specs

from mava_ext.adders import DEFAULT_TABLE, InProcessStore
from mava_ext.errors import UsageError


def filled(priorities, **options):
    store = InProcessStore(specs.Array((), np.int32), **options)
    for value, priority in enumerate(priorities):
        store.write(value, {DEFAULT_TABLE: priority})
    return store


def test_a_full_table_drops_its_oldest_and_keys_follow_their_items():
    store = filled([1] * 5, max_size=3, priority_exponent=1)
    assert store.items() == [2, 3, 4]
    sample = store.sample(50)
    assert sample.keys.tolist() == sample.data.tolist() and sample.table_size == 3
    store.update_priorities([2, 3, 0], [0, 0, 100])  # 0 is gone, and 3 took its place
    assert set(store.sample(50).data) == {4}


@pytest.mark.parametrize(
    ("priorities", "exponent", "chances"),
    [([1, 9], 0, [0.5, 0.5]), ([1, 9], 0.5, [0.25, 0.75]), ([0, 0], 1, [0.5, 0.5])],
)
def test_items_are_drawn_with_the_reported_chances(priorities, exponent, chances):
    sample = filled(priorities, priority_exponent=exponent).sample(4000)
    assert np.bincount(sample.data) / 4000 == pytest.approx(chances, abs=0.03)
    assert sample.probabilities == pytest.approx(np.array(chances)[sample.data])


def test_the_seed_decides_the_draws():
    first, again, other = (filled([1] * 9, seed=s).sample(20).data.tolist() for s in (1, 1, 2))
    assert first == again != other


def test_misuse_is_named():
    store = filled([])
    with pytest.raises(UsageError, match="empty"):
        store.sample(1)
    with pytest.raises(UsageError, match=r"is int64\[2\], but the table holds int32\[\]"):
        store.write(np.array([1, 2], np.int64), {DEFAULT_TABLE: 1})
    with pytest.raises(UsageError, match="finite"):
        store.write(1, {DEFAULT_TABLE: np.nan})
    with pytest.raises(UsageError, match="1 keys but 2 priorities"):
        store.update_priorities([1], [1, 2])
    with pytest.raises(UsageError, match="max_size"):
        InProcessStore(max_size=0)
