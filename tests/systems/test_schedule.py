"""When a run learns, how often, and from which rows; and callbacks, which watch it do so."""

import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.assembly.system import System
from mava_ext.assembly.updates import Updates, initial_state
from mava_ext.config.request import read_request
from mava_ext.errors import UsageError
from mava_ext.replay.ring import Priorities, Replay
from mava_ext.replay.sources import Prioritised
from mava_ext.specs.batches import TeamBatch
from tests.learners.batches import DISCRETE, differs, random_batch
from tests.systems import tiny_runs
from tests.systems.cues import CUES, TINY, follows_cues


@pytest.mark.parametrize("loop", ["host", "compiled"])
def test_the_update_rate_is_the_one_asked_for(loop, tmp_path):
    settings = TINY | {"updates_per_step": 0.15, "loop": loop}
    team = mava_ext.train(CUES, "sac", 840, out=tmp_path, **settings)
    assert team.metrics[-1]["updates"] == 0.15 * (840 - TINY["warmup_steps"])


def test_a_short_run_of_many_python_environments_learns(tmp_path):
    settings = {"num_envs": 256, "steps": 1024, "n_step": 2, "checkpoint": {"every": 0}}
    tiny_runs.train(tmp_path, "tests.toys:Scripted", env_args={"steps": 100}, **settings)
    assert tiny_runs.counters(tmp_path)["updates"] == 2 * 256 * 0.25


def test_task_only_episodes_are_the_whole_teams():
    groups = {"one": {"agents": ["ann"], "algo": "dads"}}
    request = read_request(None, {"env": CUES, "algo": "diayn-smerl", "groups": groups})
    system = System(request.config, request.source.build().spec)
    first, second = (x.any(axis=(1, 2)) for x in system.learner.draw_skills(jax.random.key(0), 500))
    assert (first == second).all() and 0.1 < 1 - first.mean() < 0.3


def test_rows_are_drawn_by_priority_weighted_to_undo_it_and_ranked_again():
    rows = TeamBatch((random_batch(DISCRETE, 3, 1),), *np.zeros((2, 3, 0), np.float32))
    replay = Replay.holding(rows, 3)._replace(priorities=Priorities(np.float32([1, 3, 4]), 4.0))
    replay, source = jax.device_put(replay), Prioritised(1.0, 0.5, rows=4000, updates=1)
    drawn = source.start(replay, jax.random.key(0))
    places, (group,) = drawn.places[0], source.batch(replay, None, drawn, 0).groups
    assert np.bincount(places) / 4000 == pytest.approx([1 / 8, 3 / 8, 4 / 8], abs=0.03)
    weights = np.bincount(places, group.importance[:, 0])
    assert weights / weights.sum() == pytest.approx([1 / 3] * 3, abs=0.03)
    after = source.finish(replay, drawn, lambda rows: 4.0 * (1 + drawn.places) ** 2)
    assert after.priorities.values.tolist() == [2, 4, 6]


def test_priorities_are_measured_for_a_skill_learner_that_reads_recent_rows():
    settings = {"algo": "diayn-smerl", "share_weights": True, "replay.priority_exponent": 0.6}
    request = read_request(None, {"env": CUES, "skills.recent_share": 0.5, **settings})
    system = System(request.config, request.source.build().spec)

    def priorities(key):
        replay = Replay.create(system.blank_row, 8).with_priorities()
        return Updates(system).round(initial_state(system, key), replay, None, 1)[1].priorities

    assert jax.eval_shape(priorities, jax.random.key(0)).values.shape == (8,)


def test_prioritised_replay_learns_in_process(tmp_path):
    settings = TINY | {"replay.priority_exponent": 0.6, "dqn.learning_rate": 0.02}
    team = mava_ext.train(CUES, "dqn", 600, out=tmp_path, **settings | {"dqn.epsilon": 0.5})
    assert team.config.replay.importance_exponent > 0 and follows_cues(team)


@pytest.mark.parametrize("loop", ["host", "compiled"])
def test_a_callback_sees_each_line_and_can_end_the_run(loop, tmp_path):
    events = []

    def stop_at_200(event):
        events.append(event)
        if event.step >= 200:
            event.stop()

    settings = TINY | {"updates_per_step": 0.15, "loop": loop, "log_every": 40}
    team = mava_ext.train(CUES, "sac", 840, out=tmp_path, callbacks=[stop_at_200], **settings)
    assert [{"step": event.step, **event.metrics} for event in events] == team.metrics
    assert team.step == mava_ext.load(tmp_path).step == events[-1].step == 200
    assert differs(events[1].team.params, team.params)
    assert not differs(events[-1].team.params, mava_ext.load(tmp_path).params)


def test_callbacks_must_be_a_list_of_functions(tmp_path):
    with pytest.raises(UsageError, match="list of functions"):
        mava_ext.train(CUES, out=tmp_path / "run", callbacks=print)
