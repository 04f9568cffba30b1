import os
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.adders.recorder import Recorder
from mava_ext.adders.staging import Staging
from mava_ext.assembly import memory
from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Timeline
from mava_ext.assembly.updates import initial_state
from mava_ext.config.request import read_request
from mava_ext.envs.compiled.faults import Fault
from mava_ext.errors import TrainingError, UsageError
from mava_ext.replay.ring import Replay
from mava_ext.runs.folder import RunFolder
from mava_ext.training.loops import compiled as compiled_loop
from mava_ext.training.loops.rounds import Limits, Rounds
from mava_ext.training.trainer import Trainer
from tests.extras import needs
from tests.systems.cues import CUES, LIMIT, TINY, assert_close, follows_cues, lines, saved_rows

STEPS = 803  # ends within a round, and within a step of the four environments
LOGGED = {"log_every": 8, "checkpoint": {"every": 300, "keep": 9, "replay": True}}
SEQUENCES = {"network.memory": 2, "network.sequence_length": 3, "network.burn_in": 1}
FIND = jax.jit(Fault.find)
COMPILED = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: event.endswith("jaxpr_to_mlir_module_duration") and COMPILED.append(1)
)


def settings(**changes):
    return {k: v for k, v in TINY.items() if k != "progress"} | {"env": CUES} | changes


def watched(out, **changes):
    """A team, and how many programs had been compiled at each line of its metrics."""
    counts = []
    given = settings(steps=STEPS, **LOGGED, **changes)
    callbacks = [lambda *_: counts.append(len(COMPILED))]
    return mava_ext.train(out=out, callbacks=callbacks, **given), counts


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return watched(tmp_path_factory.mktemp("compiled"))


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    changes = {"evaluation.episodes": 2, "evaluation.every": 40, "env_workers": 0}
    return watched(tmp_path_factory.mktemp("hosted"), loop="host", **changes)


def test_both_loops_learn_a_probe(compiled, hosted):
    assert [follows_cues(mava_ext.load(team.path)) for team, _ in (compiled, hosted)] == [True] * 2


def test_it_keeps_the_host_loops_schedule(compiled, hosted):
    ours, theirs = lines(compiled[0].path), lines(hosted[0].path)
    schedules = [{line["step"]: line["updates"] for line in run} for run in (ours, theirs)]
    assert schedules[0] == schedules[1]
    assert (ours[-1]["step"], ours[-1]["updates"]) == (STEPS, 4 * 96)
    names = [
        {name for line in run for name in line if "eval" not in name} for run in (ours, theirs)
    ]
    assert names[0] == names[1] >= {"critic_loss/ann", "entropy/bob"}
    # The loops draw different episodes, so what they measure agrees only on average.
    for name in ("episode_length", "train_return"):
        means = [np.mean([x[name] for x in run[20:] if name in x]) for run in (ours, theirs)]
        assert means[0] == pytest.approx(means[1], rel=0.2), name
    assert RunFolder(compiled[0].path).checkpoints.steps() == [0, 304, 600, STEPS]


def test_nothing_compiles_after_the_first_call(compiled):
    assert compiled[1][0] == compiled[1][-1] > 0


def test_nothing_compiles_in_the_host_loop_after_its_first_update(hosted):
    first = next(i for i, line in enumerate(lines(hosted[0].path)) if line["updates"])
    assert hosted[1][0] < hosted[1][first] == hosted[1][-1]


def test_a_seed_gives_one_result_however_calls_are_cut(tmp_path, monkeypatch, compiled):
    def train(name, seconds):
        monkeypatch.setattr(compiled_loop, "_CALL_SECONDS", seconds)
        return mava_ext.train(CUES, steps=STEPS, out=tmp_path / name, log_every=200, **TINY)

    short, long = train("short", 0), train("long", 1e3)
    assert lines(short.path) == lines(long.path)
    assert_close(short._learners, long._learners)
    assert_close(short._learners, compiled[0]._learners)


def test_ctrl_c_saves_and_a_resumed_run_refills_replay_unless_it_was_kept(tmp_path):
    def interrupt(event):
        if event.step == 96:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        mava_ext.train(out=tmp_path, callbacks=[interrupt], **settings(steps=STEPS, **LOGGED))
    assert lines(tmp_path)[-1]["step"] == 96

    mava_ext.resume(tmp_path, 400, progress=False, checkpoint={"replay": False})
    mava_ext.resume(tmp_path, 480, progress=False)
    updates = {line["step"]: line["updates"] for line in lines(tmp_path)}
    assert updates[104] == updates[96] + 4
    assert updates[400] == updates[440] == updates[448] - 4


@pytest.mark.parametrize(
    "changes",
    [
        {"algo": "diayn-smerl", "smerl.target": 1.0, "central_critic": True},
        {"algo": "random", "train_every": 4},
        {"algo": "diayn-smerl", "smerl.target": 1.0, "warmup_steps": 192, **SEQUENCES},
    ],
    ids=["whole episodes", "windows", "sequences"],
)
def test_rows_and_returns_equal_the_host_recorders(changes, tmp_path, monkeypatch):
    seen, add = [], Staging.add

    def spy(self, windows, step, active):
        jax.debug.callback(lambda *both: seen.append(jax.tree.map(np.array, both)), step, active)
        return add(self, windows, step, active)

    monkeypatch.setattr(Staging, "add", spy)
    given = settings(steps=203, log_every=1000, checkpoint={"replay": True}, **changes)
    team = mava_ext.train(out=tmp_path, **given)

    recorder = Recorder(team._system.windows, 4)
    for step, active in seen:
        over = step.outcome.over & active
        recorder.add(step._replace(outcome=step.outcome._replace(over=over)), active)

    def in_order(rows):
        order = np.argsort([x.sum() for x in rows.groups[0].observations.vector])
        return jax.tree.map(lambda x: x[order], rows)

    rows = saved_rows(team)
    assert_close(in_order(rows), in_order(recorder.take()), 1e-6)
    length, period = team._system.windows.length, team._system.windows.period
    assert 203 - 4 * (LIMIT + length - 1) < period * len(rows.state) <= 203

    def at_ends(field):
        ends = [(step.outcome.groups[0], step.outcome.over & active) for step, active in seen]
        return np.concatenate([getattr(view, field)[over] for view, over in ends])

    (line,), moves = lines(tmp_path), at_ends("moves")
    assert {1, LIMIT} <= set(moves.flat)
    assert (moves[:, 0] != moves[:, 1]).any()
    assert line["episodes"] == len(moves)
    assert line["episode_length/bob"] == pytest.approx(moves[:, 1].mean())
    assert line["train_return/ann"] == pytest.approx(at_ends("score")[:, 0].mean())


@pytest.mark.parametrize("algo", ["sql", "dqn", "dads-smerl", "metra", "aquadem", "ppo"])
def test_other_learners_fit_the_program(algo):
    args = {"continuous": algo != "dqn"}
    config, _, source, _ = read_request(None, settings(algo=algo, env_args=args))
    env = source.build()
    system = System(config, env.spec)
    rounds = Rounds(system, env)

    def call(key):
        state, replay = initial_state(system, key), Replay.create(system.blank_row, 16)
        shown = replay if algo == "aquadem" else None
        timeline = Timeline.of(config).as_float32()
        plan = Limits(8, 8, 0, 0, np.ones(2, np.int32), 0, np.zeros(2, np.int32), timeline)
        totals = rounds.zero_totals(state, replay, shown)
        return state, rounds.run(plan, state, rounds.start(key, replay), totals, shown)

    before, after = jax.eval_shape(call, jax.random.PRNGKey(0))
    assert after.state == before
    assert all(values.shape == (2,) for values in after.totals.metrics[0].values())


def test_an_empty_mask_stops_the_run_before_it_reaches_replay(tmp_path):
    given = {"env_args": {"death": 0, "fault": "mask"}, "checkpoint.replay": True, "n_step": 1}
    with pytest.raises(UsageError, match="Agent 'bob' at step 3 of its episode: action_mask"):
        mava_ext.train(CUES, "random", STEPS, out=tmp_path, **TINY | given)
    assert RunFolder(tmp_path).checkpoints.steps()[-1] == 8
    assert len(saved_rows(mava_ext.load(tmp_path)).state) == 8


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("frame.groups.0.observation.vector", "'bob' at step 2 of its episode: observation is"),
        ("outcome.groups.0.observation.vector", "'bob' at step 3 of its episode: observation is"),
        ("outcome.groups.0.reward", "'bob' at step 3 of its episode: reward is NaN"),
        ("actions.0.continuous", "'bob' at step 2 of its episode: the policy's action is NaN"),
        ("outcome.state", "At step 3, the global state is NaN"),
    ],
)
def test_a_nan_is_traced_to_its_agent_and_step(place, message):
    given = settings(env_args={"continuous": True}, central_critic=True)
    config, _, source, _ = read_request(None, given)
    system = System(config, source.build().spec)
    step = jax.tree.map(np.array, system.blank_step(4))
    step.frame.groups[0].acting[:], step.frame.groups[0].moves[2] = True, 2
    array = step
    for name in place.split("."):
        array = array[int(name)] if name.isdigit() else getattr(array, name)
    array[2, -1] = np.nan

    assert not FIND(step, np.arange(4) < 2).found
    with pytest.raises(TrainingError, match=message):
        jax.device_get(FIND(step, np.ones(4, bool))).check(system.codec)


def test_a_nan_loss_stops_the_run_in_its_round_and_is_not_saved(tmp_path, monkeypatch):
    def overflow(trainer):
        trainer.state = jax.tree.map(
            lambda x: np.asarray(x) * np.float32(1e30) if x.dtype.kind == "f" else x, trainer.state
        )

    monkeypatch.setattr(Trainer, "spread", overflow)
    with pytest.raises(TrainingError, match=r"of agent 'ann' is NaN or infinite at step 4\d\."):
        mava_ext.train(CUES, steps=STEPS, out=tmp_path, **TINY)
    assert RunFolder(tmp_path).checkpoints.steps() == [0]


def test_what_cannot_run_is_refused_before_a_folder_is_made(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="needs an environment written in JAX"):
        mava_ext.train("CartPole-v1", out=tmp_path / "run", loop="compiled")
    monkeypatch.setattr(memory, "_device_bytes", lambda: 1e6)
    with pytest.raises(UsageError, match=r"unfinished episodes .* Lower num_envs\."):
        mava_ext.train(CUES, "diayn-smerl", out=tmp_path / "run", **TINY | {"num_envs": 4000})
    assert not (tmp_path / "run").exists()


@pytest.mark.extra
def test_a_team_trained_on_jaxmarl_plays_on_mpe2(tmp_path):
    needs("jaxmarl")
    faster = {"num_envs": 32, "train_every": 32, "updates_per_step": 0.0625, "share_weights": True}
    learner = {"discount": 0.9, "network.hidden": [32], "sac.tau": 0.05, "replay.size": 50_000}
    env = "jaxmarl/MPE_simple_spread_v3"
    mava_ext.train(env, steps=50_000, out=tmp_path, **TINY | faster | learner)
    # Random play scores about -27, and standing still -25.
    assert mava_ext.load(tmp_path).evaluate(40, "mpe/simple_spread")["return"] > -22


def test_help_imports_neither_jax_nor_any_extra():
    command = [sys.executable, "-X", "importtime", "-m", "mava_ext", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    names = {line.split("|")[-1].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert "argparse" in names
    slow = "jax haiku tensorflow reverb launchpad ray jaxmarl gymnax minari flashbax mujoco wandb"
    assert not names & set(slow.split())
