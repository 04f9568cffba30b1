"""`mava_ext.trainer` and its executor, in one process."""

import json
import os
import pickle
import signal

import dm_env
import jax
import numpy as np
import pytest

import mava_ext
from mava_ext import TrainingError, UsageError
from mava_ext.cli import main
from mava_ext.specs.trees import tree_to_json
from tests import toys
from tests.systems import tiny_runs
from tests.systems.own_loops import play, play_until_done, step, trainer
from tests.systems.tiny_runs import NOISY, Noisy


def replay(opened, field):
    """One field of the first group's rows, [rows, agents, ...]."""
    held = opened._run.trainer
    return np.asarray(field(held.replay.rows.groups[0]))[: held.rows]


def started(opened, env=None):
    """An executor at the start of an episode, with its environment and observations."""
    executor, env = opened.executor(), env or Noisy()
    seen, _ = env.reset(seed=0)
    executor.observe_first(dm_env.restart(seen))
    return executor, env, seen


def test_the_folder_is_an_ordinary_run_that_resumes_in_either_loop(tmp_path):
    with trainer(tmp_path, steps=50) as first:
        play_until_done(first.executor(), Noisy())
    assert first.done and first.team.step == tiny_runs.steps(tmp_path)[-1] == 50
    assert tiny_runs.counters(tmp_path)["updates"] == 8, "a quarter of 32 steps after the warm-up"
    assert first.team.metrics[-1]["episodes"] == 12
    jax.tree.map(np.testing.assert_array_equal, first.team.params, mava_ext.load(tmp_path).params)

    with pytest.raises(UsageError, match="resume=True"):
        trainer(tmp_path)
    with pytest.raises(UsageError, match="environment has changed"):
        trainer(tmp_path, Noisy(size=2), resume=True)
    with pytest.raises(UsageError, match="your own loop"):
        mava_ext.resume(tmp_path)
    with trainer(tmp_path, resume=True, steps=60) as second:
        assert second.team.step == 50 and len(replay(second, lambda x: x.valid)) == 50
        play_until_done(second.executor(), Noisy())
    team = mava_ext.resume(tmp_path, 96, NOISY, progress=False)
    assert team.step == 96 and tiny_runs.counters(tmp_path, 68)["updates"] == 12, "replay is kept"
    assert 0 <= team.evaluate(2)["return"] <= 8


def test_mappo_learns_from_two_executors_without_a_state(tmp_path):
    settings = {"central_critic": True, "ppo": {"rollout": 8, "learning_rate": 0.02}}
    with trainer(tmp_path, algo="ppo", steps=320, num_envs=2, log_every=32, **settings) as opened:
        executor, env, seen = started(opened)
        changed = {agent: (x + 1) % 3 for agent, x in executor.select_actions(seen).items()}
        with pytest.raises(UsageError, match="its own choices"):
            executor.observe(changed, step(env, changed)[0])
        executor.close()
        executors = opened.executor(), opened.executor()
        while not opened.done:
            for executor in executors:
                play(executor, Noisy())
    first, *_, last = (line["train_return"] for line in opened.team.metrics)
    assert first < 6 and last > 7, "action 2 pays 2 in each of four steps"
    assert {"notes.log_prob", "present"} <= opened.signatures["a"].extras.keys()


def test_inspect_prints_the_signatures_of_the_tables(tmp_path, capsys):
    settings = {"central_critic": True, "network.hidden": [8], "skills.hidden": [8]}
    flags = [f"--set={name}={json.dumps(value)}" for name, value in settings.items()]
    assert main(["inspect", NOISY, "--algo=diayn-smerl", "--set=steps=2000", "--json", *flags]) == 0
    printed = {x["key"]: x["signature"] for x in json.loads(capsys.readouterr().out)["agents"]}
    with mava_ext.trainer(
        mava_ext.make_spec(NOISY), "diayn-smerl", 2_000, 0, tmp_path, **settings
    ) as run:
        assert printed == {key: tree_to_json(own) for key, own in run.signatures.items()}
    assert {"skill", "episode_return", "features"} <= run.signatures["a"].extras.keys()


def test_calls_out_of_order_are_refused(tmp_path):
    with trainer(tmp_path) as opened:
        idle, (executor, env, seen) = opened.executor(), started(opened)
        later = dm_env.transition(0.0, seen)
        for call, message in [
            (lambda: idle.select_actions(seen), "call observe_first before select_actions"),
            (lambda: idle.observe({}, later), "call observe_first before observe"),
            (lambda: idle.observe_first(later), "first timestep"),
            (lambda: idle.observe_first(seen), "takes a dm_env.TimeStep"),
            (lambda: executor.observe_first(dm_env.restart(seen)), "during an episode"),
            (lambda: executor.observe({"a": 0, "b": 0}, later), "before select_actions"),
            (lambda: executor.select_actions(seen | {"b": np.ones(1)}), "'b' is not that of"),
            (lambda: pickle.dumps(executor), "backend"),
            (opened.run, "nothing to wait for"),
        ]:
            with pytest.raises(UsageError, match=message):
                call()
        actions = executor.select_actions(seen)
        assert executor.select_action("b", seen["b"]) == actions["b"]
        with pytest.raises(UsageError, match="twice"):
            executor.select_actions(seen)
        with pytest.raises(UsageError, match="another episode"):
            executor.observe(actions, dm_env.restart(seen))
        executor.observe(actions, step(env, actions)[0])
    assert mava_ext.load(tmp_path).step == 1


def test_a_refused_step_can_be_given_again(tmp_path):
    with trainer(tmp_path) as opened:
        executor, _, seen = started(opened)
        executor.select_actions(seen)
        actions, good = {"a": 1, "b": 2}, dm_env.termination({"a": 3.0, "b": 5.0}, seen)
        for acted, changes, message in [
            (actions, {"observation": seen | {"b": np.zeros(2)}}, r"'b'.*shape \(2,\).*\(1,\)"),
            (actions, {"observation": seen | {"c": np.zeros(1)}}, "no agent 'c'"),
            (actions, {"observation": [0, 0]}, "dict by agent"),
            (actions, {"reward": {"a": 3.0, "b": [1, 2]}}, "'b': reward"),
            (actions, {"reward": {"a": 3.0}}, "'b' has no reward"),
            (actions, {"reward": {"a": 3.0, "b": np.nan}}, "'b'.*reward is NaN"),
            (actions, {"discount": 2.0}, "outside"),
            (actions, {"discount": {"__all__": 0.0}}, "'a' has no discount"),
            (actions, {"step_type": dm_env.StepType.MID}, "must be the last"),
            ({"a": 1}, {}, "'b' has no action"),
            ({"a": 1, "b": 3}, {}, "'b': action is 3"),
            ({"a": 1, "b": [0, 1]}, {}, "'b': action has shape"),
        ]:
            with pytest.raises((UsageError, TrainingError), match=message):
                executor.observe(acted, good._replace(**changes))
        with pytest.raises(UsageError, match="action_mask"):
            mask = {"a": {"action_mask": np.ones(3)}}
            executor.observe(actions, dm_env.transition(0.0, seen), infos=mask)
        executor.observe(actions, good)
    line = opened.team.metrics[-1]
    assert (line["train_return/a"], line["train_return/b"], line["episode_length"]) == (3, 5, 1)
    assert replay(opened, lambda x: x.actions.discrete).tolist() == [[[1], [2]]], "those taken"


@pytest.mark.parametrize(
    ("reward", "discount"), [(3.0, {"a": 0.0, "b": 0.0}), ({"a": 3.0, "b": 3.0}, 0.0)]
)
def test_one_number_is_also_for_an_agent_that_terminates_unobserved(reward, discount, tmp_path):
    with trainer(tmp_path) as opened:
        executor, _, seen = started(opened)
        last = dm_env.TimeStep(dm_env.StepType.LAST, reward, discount, {"a": seen["a"]})
        executor.observe(executor.select_actions(seen), last)
    assert replay(opened, lambda x: x.rewards).tolist() == [[3, 3]]
    assert not replay(opened, lambda x: x.discounts).any()


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failure_in_the_loop_saves_every_step(error, tmp_path):
    with pytest.raises(error), trainer(tmp_path) as opened:
        executor = opened.executor()
        for _ in range(3):
            play(executor, Noisy())
        raise error
    assert tiny_runs.steps(tmp_path)[-1] == 12, "though a round ends at 8"


def test_a_signal_stops_the_loop_at_its_next_step(tmp_path):
    with pytest.raises(SystemExit), trainer(tmp_path) as opened:
        executor = opened.executor()
        for _ in range(2):
            play(executor, Noisy())
        os.kill(os.getpid(), signal.SIGTERM)
        play(executor, Noisy())
        pytest.fail("the loop went on")
    assert tiny_runs.steps(tmp_path)[-1] == 8
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_lone_agents_values_need_no_dict(tmp_path):
    with trainer(tmp_path, toys.Counter, episode_limit=2) as opened:
        executor, seen = opened.executor(), np.zeros(1, np.float32)
        executor.observe_first(dm_env.restart(seen))
        executor.observe(executor.select_actions(seen), dm_env.transition(1.0, seen))
        (agent,) = opened.signatures
        actions = executor.select_actions({agent: seen})
        with pytest.raises(UsageError, match="episode_limit"):
            executor.observe(actions, dm_env.transition(1.0, seen))
        executor.observe(actions, dm_env.truncation({agent: 2.0}, {agent: seen}))
    assert opened.team.metrics[-1]["train_return"] == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"launcher": "ray"}, "no launcher"),
        ({"algo": "crr"}, "dataset alone"),
        ({"resume": "runs/a"}, "resume=True"),
        ({"algo": "diayn", "skills": {"features": ["info.x"]}}, "from the observation"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(changes, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        trainer(tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()
