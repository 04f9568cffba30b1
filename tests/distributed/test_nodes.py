"""The node logic with no launcher: nodes are threads, and everything they are sent is pickled."""

import collections
import threading

import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies

from mava_ext import TrainingError, make_spec
from mava_ext._remote import capture
from mava_ext.assembly.system import System
from mava_ext.assembly.updates import first_state
from mava_ext.config.request import read_request
from mava_ext.distributed import ray_launcher
from mava_ext.distributed.learner import LearnerNode, RateLimiter
from mava_ext.distributed.nodes import PolicyClient, PolicySource
from mava_ext.distributed.remote import NodeClient, NodeLost, NodeServer, pickled_calls
from mava_ext.launch import train as training
from mava_ext.replay.ring import Replay
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.metrics import read_metrics
from mava_ext.training.trainer import Trainer
from tests.distributed import probes, runs
from tests.systems.test_as_written import normalised


def train(monkeypatch, folder, lost=lambda name, life, call: False, watch=None, **changes):
    """A Ray run, except that this places the nodes. `lost` says which calls find theirs dead."""
    lives = collections.Counter()

    def place(name):
        lives[name] += 1
        host, life, calls = NodeServer(), lives[name], []

        def send(request):
            calls.append(request)
            if lost(name, life, len(calls)):
                raise NodeLost("the wire was cut")
            return host.answer(request)

        return NodeClient(pickled_calls(send))

    monkeypatch.setattr(training.placement, "check", lambda *_: None)
    monkeypatch.setattr(ray_launcher, "train", lambda monitor: LearnerNode(monitor, place, 1).run())
    return runs.train(folder, watch, launcher="ray", **changes)


def test_actors_and_an_evaluator_serve_one_learner_though_an_actor_is_lost(monkeypatch, tmp_path):
    def lost(name, life, call):
        return (name, life) == ("actor 1", 1) and call >= 3

    team = train(monkeypatch, tmp_path, lost, evaluation={"every": 256})
    runs.check_finished(tmp_path, team)
    evaluated = [line["step"] for line in read_metrics(tmp_path / "run") if "eval_return" in line]
    assert [step // 256 for step in evaluated] == [1, 2, 2]
    # Two copies each for three actors, the evaluator and the closing evaluation.
    assert len({note["seed"] for note in probes.notes(tmp_path)}) == 10


def test_an_actors_running_statistics_reach_the_evaluator(monkeypatch, tmp_path):
    env = {"env": lambda folder: normalised(), "algo": "random", "steps": 64, "actors": 1}
    train(monkeypatch, tmp_path, evaluation={"every": 32}, checkpoint={"every": 32}, **env)
    scores = {line["step"]: line.get("eval_return") for line in read_metrics(tmp_path / "run")}
    checkpoints = RunFolder(tmp_path / "run").checkpoints
    for step in checkpoints.steps()[1:]:  # Each of an episode's four steps pays the running mean.
        mean = checkpoints.at(step).env_statistics["NormalizeObservation0.obs_rms.mean"][0]
        assert scores[step] == pytest.approx(4 * mean)
    assert len(checkpoints.steps()) == 3


def test_an_actor_that_is_lost_too_often_ends_the_run(monkeypatch, tmp_path):
    with pytest.raises(TrainingError, match=r"Actor 0 was lost 2 times.*`restarts`.*wire was cut"):
        train(monkeypatch, tmp_path, lambda name, life, call: name == "actor 0")


def test_an_actors_exception_reaches_the_caller_with_its_traceback(monkeypatch, tmp_path):
    watch = runs.once_learning((tmp_path / "raise").touch)
    with pytest.raises(ZeroDivisionError, match="simulator broke") as raised:
        train(monkeypatch, tmp_path, watch=watch)
    assert "probes.py" in str(raised.value.__cause__)
    assert runs.saved(tmp_path).updates > 0


def test_a_stall_is_reported_with_its_counters(monkeypatch, tmp_path):
    (tmp_path / "hang").touch()
    counters = r"Steps: 0 collected, 64 awaited. Updates: 0. Replay: 0 rows inserted, 0 sampled"
    with pytest.raises(
        TrainingError, match=rf"not answered in 0.2 s \(timeouts.stall\). {counters}"
    ):
        train(monkeypatch, tmp_path, timeouts={"stall": 0.2})
    (tmp_path / "hang").unlink()


def test_an_exception_that_cannot_travel_still_gives_its_traceback():
    def work():
        raise KeyError("beside a lock", threading.Lock())

    with pytest.raises(TrainingError, match=r"(?s)in work.*KeyError: \('beside a lock'"):
        capture(work).result()


@hypothesis.settings(derandomize=True, deadline=None, max_examples=100)
@hypothesis.given(
    strategies.integers(1, 300),
    strategies.integers(1, 9),
    strategies.integers(1, 4),
    strategies.randoms(use_true_random=True),
)
def test_in_any_order_the_pacer_bounds_the_lead_and_never_blocks(total, size, actors, random):
    limiter, awaited, rounds = RateLimiter(0, total, size, actors), [], 0
    while not limiter.finished:
        move = random.choice(["order", "order", "order", "collect", "collect", "lose", "learn"])
        if move == "order" and (steps := limiter.request()):
            awaited.append(steps)
        elif move == "order":
            assert awaited or limiter.owes_round
        elif move == "learn" and limiter.owes_round:
            limiter.learn_round()
            rounds += 1
        elif move == "collect" and awaited:
            limiter.collect(awaited.pop(0), earns_updates=True)
        elif move == "lose" and awaited:
            limiter.cancel(awaited.pop())
        assert 0 <= limiter.collected + sum(awaited) - rounds * size <= (2 * actors + 2) * size
    assert (limiter.collected, awaited, rounds) == (total, [], total // size)


def test_what_does_not_change_is_sent_once():
    def policy(value):
        return np.arange(3.0), {"critic": np.full(2, value)}

    publisher, subscriber = PolicySource(policy(0.0)), PolicyClient()
    first = publisher.since(0)
    subscriber.updated(first)
    publisher.publish(policy(1.0))
    publisher.publish(policy(1.0))
    second = publisher.since(first.version)
    assert (len(first.leaves), len(second.leaves)) == (2, 1)
    jax.tree.map(np.testing.assert_array_equal, subscriber.updated(second), policy(1.0))
    assert not publisher.since(second.version).leaves
    assert len(publisher.since(0).leaves) == 2


def system(folder, **changes):
    config, _, source, _ = read_request(None, runs.settings(folder, **changes))
    return System(config, make_spec(source))


def test_samples_per_insert_sets_the_updates_in_a_round(tmp_path):
    schedule = system(tmp_path, num_envs=2, replay={"samples_per_insert": 6}).schedule
    assert (schedule.ticks, schedule.updates) == (8, 16 * 6 // 24)


def test_a_rows_priority_is_its_own_td_error(tmp_path):
    made = system(tmp_path, dqn={"munchausen": 0, "huber_delta": 1e6})
    trainer = Trainer(made, first_state(made), Replay.create(made.blank_row, 1))
    batches = jax.tree.map(lambda x: np.tile(x, (2, 2, *[1] * x.ndim)), made.blank_row)
    (rows,) = batches.groups
    rows.rewards[:] = [[[300, 300], [-500, -500]], [[700, 100], [900, 1e6]]]
    rows.discounts[:] = 0
    rows.valid[:] = True
    rows.valid[1, 1, 1] = False
    errors = jax.jit(trainer.updates.td_errors)(trainer.state, trainer.replay, batches)
    # An untrained critic says about 0, and the loss is half the squared error.
    np.testing.assert_allclose(errors * 2**0.5, [[300, 500], [500, 900]], atol=2)
