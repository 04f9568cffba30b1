import functools
import signal

import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.assembly import memory
from mava_ext.cli import main
from mava_ext.errors import UsageError
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.metrics import read_metrics
from mava_ext.training import starting
from tests.systems.cues import CUES, TINY, assert_close, follows_cues, lines, saved_rows

# With no warm-up, the step at which learning starts depends on when a seed's episodes end.
SETTINGS = TINY | {"warmup_steps": 0, "replay.min_size": 45, "checkpoint.replay": True}
SEEDS = [3, 1, 2, 8]


@pytest.fixture(scope="module")
def teams(tmp_path_factory):
    out = tmp_path_factory.mktemp("seeds")
    return mava_ext.train_seeds(CUES, "sac", 400, SEEDS, out, log_every=8, **SETTINGS)


def test_each_seed_leaves_a_run_of_its_own(teams):
    assert [team.path.name for team in teams] == ["seed-3", "seed-1", "seed-2", "seed-8"]
    loaded = [mava_ext.load(team.path) for team in teams]
    assert [team.config.seed for team in loaded] == SEEDS
    assert len({lines(team.path)[-1]["critic_loss"] for team in teams}) == len(SEEDS)


def test_a_seed_that_starts_learning_late_equals_its_lone_run(teams, tmp_path):
    updates = [lines(team.path)[-1]["updates"] for team in teams]
    assert len(set(updates)) > 1
    late = teams[np.argmin(updates)]
    alone = mava_ext.train(CUES, "sac", 400, late.config.seed, tmp_path, log_every=8, **SETTINGS)
    assert_close(saved_rows(late), saved_rows(alone), 1e-6)
    assert_close(lines(late.path), lines(alone.path), 1e-3)
    assert_close(jax.device_get(late._policy), jax.device_get(alone._policy), 1e-3)


def test_a_seed_resumes_alone(teams):
    assert follows_cues(mava_ext.resume(teams[1].path, 800, progress=False))
    steps = [RunFolder(team.path).checkpoints.steps()[-1] for team in teams]
    assert steps == [400, 800, 400, 400]


def test_a_failure_names_its_seed(tmp_path):
    args = {"death": 0, "fault": "reward"}
    with pytest.raises(mava_ext.TrainingError, match="Seed 5: Agent 'bob' at step 3"):
        mava_ext.train_seeds(CUES, "random", 400, [5, 6], tmp_path, env_args=args, **TINY)


def test_python_environments_take_their_turns(tmp_path, capsys, monkeypatch):
    assembled, system = [], starting.System
    monkeypatch.setattr(starting, "System", lambda *x: assembled.append(x[0].seed) or system(*x))
    command = "train --env CartPole-v1 --algo random --steps 100 --seeds 4 7 --out"
    assert main([*command.split(), str(tmp_path), "--set", "evaluation.episodes=2"]) == 0
    shown = capsys.readouterr().out
    assert "seed-7" in shown and "95% interval" in shown.rstrip().splitlines()[-1]
    assert assembled == [4, 7]
    first, second = (lines(tmp_path / f"seed-{seed}") for seed in (4, 7))
    assert first[-1]["step"] == second[-1]["step"] == 100
    assert first != second


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"seeds": [1, 1]}, "different numbers"),
        ({"seeds": []}, "different numbers"),
        ({"seeds": 3}, "a list"),
        ({"seeds": [0, -1]}, "seed"),
        ({"seed": 3}, "not both"),
    ],
)
def test_mistakes_are_refused_before_a_folder_is_made(given, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        mava_ext.train_seeds(CUES, out=tmp_path / "runs", **TINY | given)
    assert not (tmp_path / "runs").exists()


def test_seeds_that_do_not_fit_together_train_in_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_device_bytes", lambda: 1e6)
    steps = []

    def watch(event):
        steps.append(event.step)
        if len(steps) == 2:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        mava_ext.train_seeds(CUES, "random", 400, range(40), tmp_path, callbacks=[watch], **TINY)
    assert steps[0] < steps[1] and list(saved_steps(tmp_path)) == ["seed-0"]


def test_no_seed_starts_if_one_would_overwrite_a_run(teams):
    folder = teams[0].path.parent
    with pytest.raises(UsageError, match="seed-1 already holds a run"):
        mava_ext.train_seeds(CUES, seeds=[0, 1], out=folder, **TINY)
    assert not (folder / "seed-0").exists()


def interrupt_at(step):
    def callback(event):
        if event.step == step and not sent:
            sent.append(signal.raise_signal(signal.SIGINT))

    sent = []
    return callback


def saved_steps(folder):
    return {run.name: RunFolder(run).checkpoints.steps()[-1] for run in folder.glob("seed-*")}


@pytest.mark.parametrize(
    ("loop", "way"), [("compiled", "--resume"), ("host", "--resume"), ("host", "the same call")]
)
def test_interrupted_seeds_go_on_from_their_checkpoints(loop, way, tmp_path, caplog):
    settings = TINY | {"loop": loop, "log_every": 8, "checkpoint.every": 0}
    call = functools.partial(mava_ext.train_seeds, CUES, "random", 64, [4, 2], tmp_path, **settings)
    with pytest.raises(KeyboardInterrupt):
        call(callbacks=[interrupt_at(16)])
    stopped = {"seed-4": 16, "seed-2": 16} if loop == "compiled" else {"seed-4": 16}
    assert saved_steps(tmp_path) == stopped
    assert caplog.messages[-1].endswith(f"--resume {tmp_path}")
    with pytest.raises(UsageError, match=f"already holds a run.*--resume {tmp_path}$"):
        call(discount=0.1)

    before = read_metrics(tmp_path / "seed-4")
    if way == "--resume":
        assert main(["train", "--resume", str(tmp_path)]) == 0
    else:
        assert [team.config.seed for team in call()] == [4, 2]
    assert saved_steps(tmp_path) == {"seed-4": 64, "seed-2": 64}
    assert read_metrics(tmp_path / "seed-4")[: len(before)] == before, "it started again"
    assert mava_ext.load(tmp_path / "seed-2").config.seed == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["seed-2", "seed-4"]
    with pytest.raises(UsageError, match="already holds a run"):
        call()
