"""`replay.backend=reverb` in one process, against a real server."""

import numpy as np
import psutil
import pytest

import mava_ext
from mava_ext import TrainingError
from mava_ext.adders.reverb import RowSampler
from mava_ext.distributed.stores import ReverbReplay
from tests.distributed import runs
from tests.netns import private_network


def train(folder, watch=None, replay=(), **changes):
    replay = {"backend": "reverb", **dict(replay)}
    return runs.train(folder, watch, allow_open_ports=True, replay=replay, **changes)


def listening():
    return [c for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]


@private_network("reverb")
def test_it_learns_and_resumes_with_its_replay(tmp_path):
    before = listening()
    team = train(tmp_path, checkpoint={"replay": True})
    runs.check_finished(tmp_path, team)

    # With replay restored there is no second warm-up, so every round earns its updates.
    mava_ext.resume(team.path, runs.TINY["steps"] + 32, progress=False, allow_open_ports=True)
    assert runs.saved(tmp_path).updates == runs.UPDATES + 16
    assert listening() == before


@private_network("reverb")
@pytest.mark.parametrize("priorities", [{}, {"priority_exponent": 0.6, "importance_exponent": 0.5}])
def test_a_learner_with_memory_learns_from_sequences(tmp_path, priorities):
    network = {"hidden": [16], "memory": 16, "sequence_length": 4, "burn_in": 0}
    settings = {"env": "tests.distributed.probes:Recall", "steps": 2400, "discount": 0.9}
    team = train(
        tmp_path,
        replay={"size": 1024, **priorities},
        network=network,
        batch_size=64,
        dqn={"learning_rate": 0.01, "epsilon": 0.3},
        evaluation={"episodes": 40},
        checkpoint={"replay": True},
        **settings,
    )
    assert team.scores["return"] == 1, "an agent without memory earns a third"
    updates = runs.saved(tmp_path).updates
    mava_ext.resume(team.path, 2432, progress=False, allow_open_ports=True)
    assert runs.saved(tmp_path).updates == updates + 16


@private_network("reverb")
def test_rows_with_large_errors_are_drawn_more_often(tmp_path, monkeypatch):
    batches, errors, first_scored = [], {}, {}
    poll, update = RowSampler.poll, RowSampler.update_priorities

    def spy_on_poll(self, timeout):
        if sample := poll(self, timeout):
            batches.append(sample.keys.tolist())
        return sample

    def spy_on_update(self, keys, priorities):
        for key, priority in zip(keys.ravel().tolist(), priorities.ravel(), strict=True):
            errors[key] = priority
            first_scored.setdefault(key, len(batches))
        update(self, keys, priorities)

    monkeypatch.setattr(RowSampler, "poll", spy_on_poll)
    monkeypatch.setattr(RowSampler, "update_priorities", spy_on_update)
    # A critic that never moves stays wrong about the rows that pay, and right about the others.
    frozen = {"learning_rate": 1e-12, "munchausen": 0, "epsilon": 1}
    replay = {"priority_exponent": 3, "size": 1500}
    train(tmp_path, replay=replay, discount=0, dqn=frozen, steps=1500)

    # The sampler reads about five batches ahead, so a new priority takes that long to show.
    drawn = [
        errors[key]
        for number, keys in enumerate(batches)
        for key in keys
        if first_scored.get(key, number) < number - 10
    ]
    known = np.array(list(errors.values()))
    expected = np.average(known, weights=known**3)
    assert len(drawn) > 1000
    assert expected > 1.4 * known.mean()
    assert np.mean(drawn) == pytest.approx(expected, rel=0.1)


@private_network("reverb")
def test_a_starved_table_is_reported_with_its_counters(tmp_path, monkeypatch):
    # The learner is told of rows that never reached the table.
    monkeypatch.setattr(
        "mava_ext.distributed.nodes.ActorNode._write", lambda _, rows, __: len(rows.state)
    )
    monkeypatch.setattr(ReverbReplay, "fetch", with_patience(ReverbReplay.fetch, 0.3))
    counters = "Updates: 0.*size 0 of 16, sampling from 1, 0 inserted, 0 sampled"
    with pytest.raises(TrainingError, match=f"Sampling from Reverb has stalled.*{counters}"):
        train(tmp_path)


def with_patience(fetch, seconds):
    """Shortens `timeouts.stall` for sampling alone, since actors on a busy machine need longer."""

    def impatient(store):
        assert store._sampler
        timeouts = store._config.timeouts.model_copy(update={"stall": seconds})
        store._config = store._config.model_copy(update={"timeouts": timeouts})
        return fetch(store)

    return impatient


@private_network("reverb")
def test_an_exception_reaches_the_caller_and_the_port_closes(tmp_path):
    before = listening()
    with pytest.raises(ZeroDivisionError, match="simulator broke"):
        train(tmp_path, runs.once_learning((tmp_path / "raise").touch))
    assert runs.saved(tmp_path).updates > 0 and listening() == before
