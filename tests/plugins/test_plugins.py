"""A user's learner, skill reward and torso, from training through to a report."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mava_ext
from mava_ext.cli import main
from mava_ext.errors import UsageError
from mava_ext.learners import registry
from mava_ext.sweeps.folder import SweepFolder
from mava_ext.sweeps.sweep import checked_plan, prepare_jobs
from tests.distributed import runs
from tests.learners.batches import differs
from tests.netns import private_network
from tests.systems.cues import CUES, TINY, follows_cues

FILE = Path(__file__).with_name("bandit.py")
EXAMPLES = sorted((Path(__file__).parents[2] / "systems" / "custom").glob("*.py"))
BANDIT = TINY | {"algo": f"{FILE}:Bandit", "network.torso": f"{FILE}:Wavy", "steps": 400}


@pytest.fixture(autouse=True)
def clean_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.mark.parametrize("loop", ["compiled", "host"])
def test_a_learner_and_a_torso_train_save_resume_and_report(loop, tmp_path, capsys):
    team = mava_ext.train(CUES, out=tmp_path, loop=loop, bandit={"learning_rate": 0.04}, **BANDIT)
    assert follows_cues(team) and team.config.bandit.learning_rate == 0.04
    assert not differs(mava_ext.load(tmp_path).params, team.params)
    if loop == "host":
        return
    resumed = mava_ext.resume(tmp_path, 480, progress=False)
    assert resumed.step == 480 and differs(resumed.params, team.params)
    assert main(["report", str(tmp_path), "--episodes", "2"]) == 0
    assert "mean return" in (tmp_path / "report.html").read_text()


def test_a_registered_name_loads_without_trust_and_only_while_registered(tmp_path, monkeypatch):
    mava_ext.register("greedy", registry.find(f"{FILE}:Bandit").code)
    settings = BANDIT | {"algo": "greedy", "network.torso": "mlp", "greedy.sign": -1}
    team = mava_ext.train(CUES, out=tmp_path, **settings)
    assert team.metrics[-1]["train_return"] < 0.3
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    assert mava_ext.load(tmp_path).config.greedy.sign == -1
    registry._registered.clear()
    with pytest.raises(UsageError, match=r"bandit\.py:Bandit.*register\('greedy'"):
        mava_ext.load(tmp_path)
    assert not differs(mava_ext.load(tmp_path, trust_code=True).params, team.params)


def test_a_skill_reward_goes_under_the_gate_and_over_a_users_learner(tmp_path):
    skills = {"reward": f"{FILE}:Far", "learner": f"{FILE}:Bandit", "count": 3}
    settings = BANDIT | {"algo": "diayn-smerl", "smerl.target": 0.0}
    team = mava_ext.train(CUES, out=tmp_path, skills=skills, **settings)
    paid = [line["skill_reward"] for line in team.metrics if "skill_reward" in line]
    # One cue in three matches the skill.
    assert sum(paid) / len(paid) == pytest.approx(1 / 3, abs=0.1)
    assert not any("skill_loss" in line for line in team.metrics)


def test_a_sweep_varies_a_plug_ins_setting_from_a_file_beside_it(tmp_path):
    shutil.copy(FILE, tmp_path / "mine.py")
    lines = [f"{name} = {value!r}" for name, value in TINY.items() if name != "progress"]
    lines += [f"env = '{CUES}'", "algo = 'mine.py:Bandit'", "steps = 400"]
    text = "\n".join([*lines, "sweep.grid.bandit.sign = [1.0, -1.0]"])
    (tmp_path / "sweep.toml").write_text(text.replace("episodes = 0", "episodes = 20"))
    plan, folder = checked_plan(tmp_path / "sweep.toml"), SweepFolder(tmp_path)
    for job in prepare_jobs(plan, folder, plan.trials):
        job.run()
    teams = [mava_ext.load(folder.run(trial.name)) for trial in plan.trials]
    assert [follows_cues(team) for team in teams] == [True, False]


@private_network("ray")
def test_plug_ins_and_ppo_reach_actors_under_ray(tmp_path):
    mava_ext.register("wavy", registry.find(f"{FILE}:Wavy").code)
    network = {"torso": "wavy", "memory": 4, "sequence_length": 4}
    learners = {"algo": "ppo", "ppo": {"rollout": 8, "learning_rate": 0.03}, "steps": 1_300}
    team = runs.train(tmp_path, launcher="ray", actors=1, network=network, **learners)
    assert team.scores["return"] == 4
    assert max(line.get("train_return", 0) for line in team.metrics) > 3


@pytest.mark.parametrize(
    ("setting", "name", "message"),
    [
        ("algo", "Unfinished", "lacks the method update"),
        ("algo", "FlatAction", r"fails in act.*discrete should have shape \(\d+, 1\)"),
        ("algo", "NoMetrics", "fails in update.*the new state and a dict"),
        ("algo", "ColumnLoss", r"fails in update \(.*bandit.py, line \d+\).*shape"),
        ("algo", "Wavy", "is no algorithm.*Learner"),
        ("skills.reward", "FlatReward", "fails in reward.*shape"),
        ("network.torso", "FlatTorso", "fails in __call__.*shape"),
        ("network.torso", "NoCall", "lacks the method __call__"),
    ],
)
def test_a_mistake_names_the_plug_in_and_the_method(setting, name, message, tmp_path):
    settings = TINY | {"algo": "diayn", "skills.count": 3, setting: f"{FILE}:{name}"}
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        mava_ext.train(CUES, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bandit.learning_rate": -1}, "bandit.learning_rate should be greater than 0"),
        ({"bandit.sing": 1}, "no setting 'bandit.sing'.*'bandit.sign'"),
    ],
)
def test_its_settings_are_validated(settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        mava_ext.train(CUES, out=tmp_path, **BANDIT, **settings)


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(UsageError, match="library's own"):
        mava_ext.register("sac", registry.find(f"{FILE}:Bandit").code)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_short_and_uses_only_public_modules(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    ours = {name for name in imported if name.startswith("mava_ext")}
    assert ours <= {"mava_ext", "mava_ext.learners"}
    assert len(path.read_text().splitlines()) <= (150 if path.stem == "team" else 100)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    # Quicker tests train a torso, a skill reward and the transformer.
    [pytest.param(x, marks=[pytest.mark.benchmarked] * (x.stem != "learner")) for x in EXAMPLES],
    ids=lambda path: path.stem,
)
def test_an_example_shows_that_it_learned(path, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    done = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "trained." in done.stdout, done.stdout + done.stderr
