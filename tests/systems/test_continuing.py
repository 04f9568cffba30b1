"""Schedules, shaping and replay across a resume, saves by the clock, and runs that cannot learn."""

import logging
import shutil
import signal

import jax.numpy as jnp
import numpy as np
import pytest

import mava_ext
from mava_ext import TrainingError, UsageError, learners
from mava_ext.assembly.timeline import Timeline, read_timeline, write_timeline
from mava_ext.config.request import read_request
from mava_ext.config.settings import Config
from mava_ext.distributed import learner
from mava_ext.launch import train as training
from mava_ext.learners import Action, Decision, Needs, Sequences, Trainable
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.metrics import read_metrics
from mava_ext.training import monitor, saving, starting
from mava_ext.training.resuming import ResumedRun
from tests import toys
from tests.systems import cues
from tests.systems import tiny_runs as tiny


class Slope(learners.Learner):
    """Walks down a slope of 1, so under SGD its moves are its learning rate, which it logs."""

    def __init__(self, layout, config, setup):
        self.layout, self.optimiser = layout, setup.optimiser(1.0, 3)

    def init(self, key):
        return Trainable.create(jnp.float32(0), self.optimiser)

    def policy(self, state):
        return state.params

    def act(self, policy, key, observation, memory, greedy):
        legal = observation.mask.argmax(axis=-1).astype(jnp.int32)
        return Decision(Action(jnp.zeros((len(legal), self.layout.continuous)), legal))

    def update(self, state, key, batch):
        moved, _ = state.descend(lambda x: (x, ()), self.optimiser)
        loss = jnp.sum(batch.observations.vector**2)
        return moved, {"rate": state.params - moved.params, "critic_loss": loss}


class RolloutSlope(Slope):
    needs = Needs(data="rollouts", sequences=Sequences(4, 4))


class Shaped(toys.Scripted):
    """It pays nothing but a shaping of 1."""

    def reward(self, agent, action):
        return 0.0

    def step(self, actions):
        *results, infos = super().step(actions)
        return *results, {agent: {"shaped_reward": 1.0} for agent in infos}


SLOPE = {"optimiser": "optax:sgd", "learning_rate_schedule": "linear", "log_every": 8}
PLAIN = {"normalize_observations": False, "normalize_rewards": False, "n_step": 1}
SHAPED = f"{__name__}:Shaped"


def train(out, algo="Slope", env=SHAPED, **changes):
    settings = SLOPE | PLAIN | {"algo": f"{__name__}:{algo}", "checkpoint": {"every": 0}}
    return tiny.train(out, env, **settings | changes)


def resume(run, steps=None, **changes):
    return mava_ext.resume(run, steps, progress=False, trust_code=True, **changes)


def rates(run):
    """By the step of each line: the mean rate of the updates since the line before."""
    return {line["step"]: line["rate"] for line in read_metrics(run) if "rate" in line}


def stop_at(step):
    return [lambda event: event.stop() if event.step >= step else None]


@pytest.mark.parametrize("loop", ["host", "compiled"])
def test_the_rate_follows_the_share_of_steps_whatever_the_pace(loop, tmp_path):
    train(tmp_path, env=cues.CUES, loop=loop, steps=160, callbacks=stop_at(80))
    resume(tmp_path, num_envs=4, updates_per_step=2)
    assert rates(tmp_path) == pytest.approx(
        {step: 1 - (step - 4) / 160 for step in range(24, 161, 8)}, abs=1e-3
    )


def test_a_plug_ins_own_rollouts_in_a_game_of_turns_bring_the_rate_to_nothing(tmp_path):
    train(tmp_path, "RolloutSlope", "classic/tictactoe", steps=200, log_every=4)
    assert rates(tmp_path) == pytest.approx({x: 1 - (x - 6) / 200 for x in rates(tmp_path)}, 1e-3)
    assert rates(tmp_path)[max(rates(tmp_path))] < 0.1


def test_a_rollout_that_ended_the_run_is_learned_from_when_it_goes_on(tmp_path):
    assert train(tmp_path, "RolloutSlope", steps=8).metrics[-1]["updates"] == 1
    assert resume(tmp_path, 12).metrics[-1]["updates"] == 2
    assert rates(tmp_path)[12] == pytest.approx(1 - 6 / 8)


def test_more_steps_get_a_schedule_that_outlasts_another_stop(tmp_path, caplog):
    caplog.set_level(logging.INFO, "mava_ext")
    run, sizes = tmp_path / "run", {"replay": {"size": 400}, "shaping": {"weight": 1}}
    train(run, steps=80, **sizes)
    unbroken = shutil.copytree(run, tmp_path / "unbroken")
    resume(unbroken, 400)
    assert caplog.messages == [
        "The linear schedule takes the learning rate from 0% of its setting to 72% by step 112, "
        "and then to 0 at step 400. Shaping stays faded."
    ]
    expected = {x: np.interp(x - 4, [0, 80, 112, 400], [1, 0, 0.72, 0]) for x in range(24, 401, 8)}
    assert rates(unbroken) == pytest.approx(expected, abs=1e-3)

    resume(run, 400, callbacks=stop_at(96))
    resume(run)
    assert rates(run) == rates(unbroken)
    shaping = tiny.arrays(run, name="replay")["groups/0/rewards"][:, 0]
    assert shaping == pytest.approx(np.interp(range(400), [0, 40], [1, 0]))


@pytest.mark.parametrize("steps", [31, 45, 1000, 10**12])
@pytest.mark.parametrize("fade", [0, 0.2, 0.9])
def test_no_curve_jumps_when_a_run_changes_its_length(steps, fade, tmp_path):
    before, after = (Config(steps=x, shaping={"fade": fade}) for x in (100, steps))
    old = Timeline.of(before)
    write_timeline(tmp_path, old.resumed(30, before, after), after)
    new = read_timeline(tmp_path, after)
    assert [curve(30) for curve in new] == pytest.approx([curve(30) for curve in old])
    assert (new.progress(steps), new.shaping(steps)) == (1, fade == 0)
    assert all(new.shaping(step) <= old.shaping(step) + 1e-9 for step in range(30, 100))
    assert np.array_equal(new.resumed(30, after, after), new)


def test_shaping_that_is_set_anew_is_obeyed():
    before, after = Config(steps=100), Config(steps=200, shaping={"fade": 1})
    assert Timeline.of(before).resumed(100, before, after).shaping(150) == 0.25


def test_a_damaged_timeline_is_named(tmp_path):
    (tmp_path / "timeline.json").write_text('{"progress": []}')
    with pytest.raises(UsageError, match=r"timeline\.json is damaged.*Delete it"):
        read_timeline(tmp_path, Config())


def test_priorities_come_back_with_a_full_replay(tmp_path):
    given = {"env": tiny.NOISY, "replay": {"size": 20, "priority_exponent": 1}, "steps": 56}
    train(tmp_path / "unbroken", **given)
    train(tmp_path / "run", callbacks=stop_at(48), **given)
    resume(tmp_path / "run")
    first, second = (tiny.arrays(tmp_path / x, name="replay") for x in ("unbroken", "run"))
    assert len(set(first["priorities"])) > 5
    assert np.array_equal(first["priorities"], second["priorities"])


def test_seeds_save_by_the_clock_and_go_on_together_with_their_replay(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "SAVE_SECONDS", 0)
    given = cues.TINY | SLOPE | PLAIN | {"checkpoint": {"every": 0, "keep": 99}, "log_every": 64}
    order = []

    def watch(event):
        order.append(event.step)
        if order == [64]:
            signal.raise_signal(signal.SIGINT)

    def call():
        algo = f"{__name__}:Slope"
        return mava_ext.train_seeds(
            cues.CUES, algo, 192, [0, 1], tmp_path, callbacks=[watch], **given
        )

    with pytest.raises(KeyboardInterrupt):
        call()
    before = [tiny.arrays(tmp_path / f"seed-{seed}", name="replay") for seed in (0, 1)]
    assert tiny.differing(*before)
    for team, old in zip(call(), before, strict=True):
        new = tiny.arrays(team.path, name="replay")
        assert not tiny.differing(old, {name: x[:64] for name, x in new.items()})
        assert any(step % 64 for step in tiny.steps(team.path))
        for step in tiny.steps(team.path):
            assert tiny.counters(team.path, step)["updates"] == max(0, step - 40) // 2
    assert order == sorted(order)


def test_the_host_loop_saves_by_the_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "SAVE_SECONDS", 0)
    train(tmp_path, steps=40)
    assert tiny.steps(tmp_path) == list(range(0, 41, 8))


def test_distributed_runs_follow_the_steps_save_by_the_clock_and_keep_replay(tmp_path, monkeypatch):
    """The nodes are threads, as they are beside Reverb."""
    monkeypatch.setattr(saving, "SAVE_SECONDS", 0)
    monkeypatch.setattr(training, "_loop", lambda *_: lambda x: learner.train_in_threads(x, False))
    train(tmp_path, steps=160, callbacks=stop_at(80), replay={"size": 160})
    assert len(tiny.steps(tmp_path)) > 2
    held = tiny.arrays(tmp_path, name="replay")["groups/0/rewards"]
    resume(tmp_path)
    shaping = tiny.arrays(tmp_path, name="replay")["groups/0/rewards"]
    assert len(shaping) == 160 and np.array_equal(shaping[: len(held)], held)
    assert 0 < rates(tmp_path)[160] < 0.15


class OfflineSlope(Slope):
    needs = Needs(data="dataset")


def test_offline_runs_follow_the_steps_and_save_by_the_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "SAVE_SECONDS", 0)
    episode = {"observations": np.zeros((3, 3)), "actions": np.zeros((2, 1)), "rewards": np.ones(2)}
    train(tmp_path, "OfflineSlope", "Pendulum-v1", steps=16, dataset=iter([episode]))
    assert tiny.steps(tmp_path) == [0, 8, 16]
    assert rates(tmp_path) == pytest.approx({8: 0.75, 16: 0.25})


def test_a_released_run_that_had_ended_learns_again_with_more_steps(tmp_path, caplog):
    caplog.set_level(logging.INFO, "mava_ext")
    run = shutil.copytree(tiny.ROOT / "tests/fixtures/format_2/algorithms/ppo", tmp_path / "run")
    assert mava_ext.load(run).config.learning_rate_schedule == "linear"
    with ResumedRun(run, {"steps": 320}, True).open() as start:
        progress = start.trainer.timeline.progress
    assert (progress(32), progress(160), progress(320)) == (1, 0.5, 1)
    assert "from 0% of its setting to 81% by step 61" in caplog.text


@pytest.mark.parametrize(("speed", "expected"), [(np.inf, {8: 8, 16: 8, 24: 8}), (1.0, {})])
def test_slow_replay_is_written_less_often_but_always_at_the_end(
    speed, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr(saving, "_BYTES_A_SECOND", speed)  # It decides the first write.
    monkeypatch.setattr(saving, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(saving, "_TIME_SHARE", 1e-9)
    held = {}

    def watch(event):
        if found := RunFolder(tmp_path).checkpoints.replay(event.team._system.blank_row):
            held[tiny.steps(tmp_path)[-1]] = found[0].size

    train(tmp_path, steps=32, checkpoint={"every": 8}, callbacks=[watch])
    assert held == expected
    assert len(tiny.arrays(tmp_path, 32, "replay")["state"]) == 32


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"warmup_steps": 96}, r"warmup_steps \(96\)"),
        ({"warmup_steps": 5000, "steps": 4000}, r"warmup_steps \(5,000\)"),
        ({"replay": {"size": 200, "min_size": 100}}, r"replay.min_size \(100\)"),
        ({"train_every": 96}, "the end of a round of 96 steps"),
        ({"algo": "ppo", "num_envs": 3, "ppo": {"rollout": 32}}, "a rollout of 32 steps in each"),
        ({"num_envs": 8, "network": {"memory": 2, "sequence_length": 16}}, ".* in sequences of"),
    ],
)
def test_a_run_that_could_make_no_update_is_refused(settings, cause, tmp_path):
    with pytest.raises(UsageError, match=f"cannot learn: .* updates wait for {cause}"):
        tiny.train(tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_default_rollout_leaves_a_short_game_of_turns_time_to_learn():
    def rollout(**settings):
        request = read_request(None, {"env": "classic/tictactoe", "algo": "ppo", **settings})
        config = starting.NewRun(request).system.config
        return config.num_envs * config.ppo.rollout

    assert rollout(steps=1024) == 256
    assert rollout(steps=1024, num_envs=16, ppo={"rollout": 32}) == 512


class WholeSlope(Slope):
    needs = Needs(episode_returns="agent")


@pytest.mark.parametrize(("patience", "reached"), [(24, 24), (1000, 96)])
def test_episodes_that_never_end_stop_the_run(patience, reached, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "_ENDLESS_STEPS", patience)
    with pytest.raises(TrainingError, match=r"episodes once they end.*Set episode_limit"):
        train(tmp_path, "WholeSlope", env_args={"steps": 10**6})
    assert tiny.steps(tmp_path)[-1] == reached
    assert resume(tmp_path, 192, episode_limit=32).metrics[-1]["updates"]


def test_a_tiny_trial_with_default_settings_may_end_before_an_episode_does(tmp_path, caplog):
    given = {"env_args": {"steps": 10**6}, "evaluation": {"episodes": 0}, "progress": False}
    assert mava_ext.train(SHAPED, WholeSlope, 64, out=tmp_path, **given).step == 64
    assert "Nothing was learned" in caplog.text
