import contextlib
import itertools
import signal
import subprocess
import sys
import tempfile
from subprocess import PIPE

import dm_env
import numpy as np
import pytest
import tree
from dm_env import specs
from hypothesis import given
from hypothesis import strategies as st

from mava_ext.adders import (
    DEFAULT_TABLE,
    EndBehavior,
    InProcessStore,
    NStepTransitionAdder,
    ParallelNStepTransitionAdder,
    ParallelSequenceAdder,
)
from mava_ext.adders.reverb import (
    RowPacker,
    Sampler,
    counters,
    make_tables,
    packed_table,
    start_server,
)
from mava_ext.adders.store import by_table
from mava_ext.errors import TrainingError, UsageError
from mava_ext.specs import TeamSpec
from mava_ext.specs.signatures import sequence_signature, transition_signature
from tests.adders.episodes import (
    AGENT,
    EXTRAS,
    TEAM,
    Life,
    assert_same,
    episodes,
    naive_transitions,
    play,
    quick,
)
from tests.adders.servers import drain, queues, serve
from tests.netns import private_network

PLAYED = st.lists(episodes(), min_size=1, max_size=2)


def steady(steps):
    return Life(0, list(range(steps)), [1] * steps)


def assert_equal_tables(client, store, signatures):
    for table, signature in signatures.items():
        items, own = drain(client, table, signature)[0], store.items(table)
        assert_same(items, own)
        assert [x.dtype for x in tree.flatten(items)] == [x.dtype for x in tree.flatten(own)]


def test_a_server_needs_consent():
    with pytest.raises(UsageError, match=r"no authentication.*--allow-open-ports"):
        start_server([])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"min_size": 9, "max_size": 3}, "over max_size"), ({"priority_exponent": -1}, "exponent")],
)
def test_tables_that_cannot_work_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        make_tables(TEAM, **options)


@private_network("reverb")
@pytest.mark.parametrize("per_agent", [False, True])
def test_transitions_equal_those_in_process_and_a_naive_loop(per_agent):
    options = {"per_agent": per_agent, "episode_return": True}
    signatures = by_table(ParallelNStepTransitionAdder.signature(TEAM, EXTRAS, **options))

    @quick(20)
    @given(PLAYED, st.integers(1, 4))
    def check(played, n):
        store = InProcessStore(transition_signature(TEAM, EXTRAS, **options))
        for target in (client, store):
            adder = ParallelNStepTransitionAdder(target, n, 0.9, **options)
            for lives in played:
                play(adder, lives, extras=True)
        assert_equal_tables(client, store, signatures)
        expected = [naive_transitions(lives, n, 0.9, **options) for lives in played]
        for table in signatures:
            assert_same(store.items(table), [item for own in expected for item in own[table]])

    with serve(queues(signatures)) as client:
        check()


@private_network("reverb")
@pytest.mark.parametrize("per_agent", [False, True])
def test_sequences_equal_those_in_process(per_agent):
    signatures = by_table(ParallelSequenceAdder.signature(TEAM, None, EXTRAS, per_agent))

    @quick(30)
    @given(PLAYED, st.integers(1, 4), st.integers(1, 5), st.sampled_from(EndBehavior))
    def check(played, length, period, end):
        store = InProcessStore(sequence_signature(TEAM, None, EXTRAS, per_agent))
        for target in (client, store):
            adder = ParallelSequenceAdder(
                target, length, period, end_of_episode_behavior=end, per_agent=per_agent
            )
            for lives in played:
                play(adder, lives, extras=True)
        assert_equal_tables(client, store, signatures)

    with serve(queues(signatures)) as client:
        check()


@private_network("reverb")
def test_a_lone_agents_items_are_sampled_by_priority():
    extras = {"empty": specs.Array((0,), np.float32), "pair": [specs.Array((), bool)] * 2}
    tables = make_tables(NStepTransitionAdder.signature(AGENT, extras), priority_exponent=1)
    with serve(tables) as client:
        adder = NStepTransitionAdder(client, 1, 1, priority_fns={DEFAULT_TABLE: lambda t: t.reward})
        adder.add_first(dm_env.restart([0, 0]))
        adder.add(0, dm_env.transition(1, [1, 1]), {"empty": [], "pair": [True, False]})
        adder.add(1, dm_env.termination(3, [2, 2]), {"empty": [], "pair": [True, False]})
        adder.close()
        with Sampler(client, 100) as sampler:
            sample = next(sampler)
            sampler.update_priorities(sample.keys, sample.data.action == 0)
        assert sample.data.observation.shape == (100, 2) and sample.table_size == 2
        assert sample.data.extras["empty"].shape == (100, 0)
        assert sample.probabilities == pytest.approx(sample.data.reward / 4)
        with Sampler(client, 100) as sampler:
            assert set(next(sampler).data.action) == {0}


@private_network("reverb")
def test_agents_with_short_and_long_lives_fill_their_own_tables():
    team = TeamSpec(dict.fromkeys(["a/b", 0, "absent"], AGENT))
    with serve(make_tables(team, per_agent=True, max_size=50)) as client:
        adder = ParallelNStepTransitionAdder(client, 3, 1, per_agent=True, one_per_step=True)
        play(adder, {"a/b": steady(2), 0: steady(100)})
        adder.close()
        states = [counters(client, key) for key in team.keys.values()]
        assert [(state.inserted, state.size) for state in states] == [(2, 2), (100, 50), (0, 0)]
        with Sampler(client, 64, "a/b") as sampler:
            for sample in itertools.islice(sampler, 3):
                assert set(sample.data.actions) == {1, 2}


@private_network("reverb")
def test_a_paused_learner_stalls_the_adder_with_few_items_pending():
    made = []
    with serve(make_tables(TEAM, samples_per_insert=1, error_buffer=2)) as client:
        priority_fns = {DEFAULT_TABLE: lambda item: made.append(item) or 1}
        adder = ParallelNStepTransitionAdder(client, 1, 1, priority_fns=priority_fns, timeout=4)
        with pytest.raises(
            TrainingError, match=r"'priority_table': size 3 .* 3 inserted, 0 sampled"
        ):
            play(adder, {"b": steady(100)})
    assert len(made) == 3 + 5 + 1  # in the table, in flight, and the one that waited


@private_network("reverb")
def test_a_starved_sampler_reports_the_counters_and_recovers():
    with serve(make_tables(TEAM, min_size=4)) as client, Sampler(client, 8, timeout=4) as sampler:
        adder = ParallelNStepTransitionAdder(client, 1, 1)
        play(adder, {"b": steady(3)})
        with pytest.raises(TrainingError, match="size 3 of 1000000, sampling from 4"):
            next(sampler)
        play(adder, {"b": steady(1)})
        assert sampler.poll(30).data.rewards["b"].shape == (8,)
        adder.close()


@private_network("reverb")
def test_a_server_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with serve(make_tables(TEAM)) as client:
        assert client.checkpoint().startswith(str(tmp_path))
    assert not list(tmp_path.iterdir())


REMOTE_CLIENT = """
import sys
import numpy as np
from mava_ext import TrainingError
from mava_ext.adders.reverb import RowPacker, RowSampler, RowWriter, connect

client, packer = connect(sys.argv[1]), RowPacker(0.0, 1)
sampler = RowSampler(client, packer, 6, timeout=2)
with RowWriter(client, packer) as writer:
    writer.write(np.ones(1))
    assert sampler.poll(0.7) is None  # The rate limit has let only part of a batch through.
    writer.write(np.ones(2))
print(sampler.poll(30).data.sum(), sampler.counters().sampled, flush=True)
writer = RowWriter(client, packer, timeout=2)
print("ready", flush=True)
input()
for call in (lambda: writer.write(np.zeros(99)), lambda: next(sampler)):
    try:
        call()
    except TrainingError as error:
        print(error)
"""


@private_network("reverb")
def test_another_process_samples_then_reports_the_lost_server_and_exits():
    table = packed_table(RowPacker(0.0, 1), max_rows=9, samples_per_insert=2, error_rows=2)
    with contextlib.ExitStack() as stack:
        with serve([table]) as client:
            command = [sys.executable, "-c", REMOTE_CLIENT, client.server_address]
            child = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True)
            stack.callback(child.kill)
            assert [child.stdout.readline() for _ in range(2)] == ["6.0 6\n", "ready\n"]
        reports = child.communicate("\n", timeout=120)[0].splitlines()
    # A known limit: Reverb's reader retries until the end, and 0.14 can abort as Python exits.
    assert child.returncode in (0, -signal.SIGABRT)
    assert [line.split()[0] for line in reports] == ["Writing", "Sampling"]


@private_network("reverb")
@pytest.mark.parametrize("in_flight", [0, 1, 20])
def test_long_episodes_that_share_cells_reach_two_tables(in_flight):
    signatures = dict.fromkeys("xy", ParallelNStepTransitionAdder.signature(TEAM, EXTRAS))
    store = InProcessStore(signatures)
    options = {"priority_fns": dict.fromkeys("xy"), "max_in_flight_items": in_flight}
    with serve(queues(signatures)) as client:
        for n, target in itertools.product((1, 12), (client, store)):
            adder = ParallelNStepTransitionAdder(target, n, 0.9, **options)
            play(adder, {"b": steady(50), 0: steady(20)}, extras=True)
        assert_equal_tables(client, store, signatures)
