"""Code that a run names executes only if the run is this user's, or is trusted by a flag."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import mava_ext
from mava_ext.cli import main
from mava_ext.config.files import read_toml, to_toml
from mava_ext.config.request import read_request
from mava_ext.config.resolution import nest
from mava_ext.config.settings import merge
from mava_ext.errors import UsageError
from mava_ext.learners import registry
from mava_ext.reports import write_gif
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.seeds import SeedsFolder
from mava_ext.runs.storage import FORMAT
from mava_ext.sweeps.folder import SweepFolder
from mava_ext.sweeps.sweep import checked_plan, prepare_jobs
from tests.systems.made_runs import WALKERS, make_run

# It leaves the file `ran` behind, and then raises, which spares playing or training.
THEIRS = """
import pathlib, mava_ext
pathlib.Path("ran").touch()
raise mava_ext.UsageError("It ran.")
"""
PROJECT = """
import optax
from tests.systems.made_runs import Walkers

class Mine(Walkers):
    def reward(self, agent, action):
        return 1.0

def slow(rate):
    return optax.sgd(rate)
"""
BRIEF = {"progress": False, "env_workers": 0, "evaluation.episodes": 0}
NAMES = {
    "plug-in": {"optimiser": "theirs.py:make"},
    "descriptor": {"skills.descriptor": "theirs.py:make", "skills.sizes": [2]},
    "env": {"env": "theirs.py:make"},
    "id": {"env": "theirs:Made-v0"},
    "evaluation": {"evaluation.env": "theirs.py:make"},
}
PLAYING = [
    "evaluate run --episodes 1",
    "adapt run --budget 1",
    "record run --episodes 1 --out data",
    "render run --out a.gif --paths --skills 0",
    "crossplay run",
]
TRAINING = ["train --resume run", "train run/config.toml", "bench run/config.toml"]
BORROWING = {
    "init_from": {"init_from": "run"},
    "frozen": {"frozen": "run"},
    "partners": {"partners.runs": "run"},
    "hierarchy": {"algo": "hierarchy", "hierarchy.skills": "run"},
    "target": {"algo": "diayn-smerl", "smerl.target": "run"},
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("_loaded", "_registered"):
        monkeypatch.setattr(registry, name, {})
    Path("theirs.py").write_text(THEIRS)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("original"), weights=None)


@pytest.fixture
def theirs(original, monkeypatch, tmp_path):
    """Makes `run` as another user would have, with these settings and a valid signature."""

    def make(settings):
        with monkeypatch.context() as patch:
            patch.setenv("XDG_DATA_HOME", str(tmp_path / "their home"))
            run = saved_again(original, "run", {"env": "mava_ext/navigation"} | settings)
            assert RunFolder(run).is_own
        return run

    return make


def saved_again(original, path, settings):
    """A new run with the weights of `original`, whose code has not been run."""
    old = RunFolder(original)
    config = to_toml(merge(read_toml(old.config_path), nest(settings)))
    with RunFolder(path).locked() as folder:
        folder.create(config, old.read_spec(), {"state": np.zeros(1)})
    shutil.copytree(old.checkpoints.path, folder.checkpoints.path, dirs_exist_ok=True)
    return folder.path


def edit(run, settings):
    config = Path(run, "config.toml")
    config.write_text(to_toml(merge(read_toml(config), nest(settings))))


def ran():
    return Path("ran").exists()


def check_refused_until_trusted(call):
    with pytest.raises(UsageError, match=r"names the code .*theirs.*trust_code=True"):
        call()
    assert not ran()
    with pytest.raises(UsageError, match="It ran"):
        call(trust_code=True)


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        *((kind, line) for kind in ("plug-in", "env") for line in PLAYING + TRAINING),
        *((kind, line) for kind in ("id", "evaluation") for line in TRAINING[:2]),
        ("id", PLAYING[0]),
        ("plug-in", "export run --out team.jax"),
        ("plug-in", f"train --env {WALKERS} --init-from run --seeds 0 1"),
    ],
)
def test_a_command_names_the_code_and_runs_it_only_on_request(theirs, kind, line, capsys):
    theirs({"env": WALKERS} | NAMES[kind])
    assert main(line.split()) == 2
    error = capsys.readouterr().err
    assert next(iter(NAMES[kind].values())) in error and "--trust-code" in error
    assert not ran()
    assert main([*line.split(), "--trust-code"]) == 2 and ran()


@pytest.mark.parametrize(
    "call",
    [
        lambda **trust: mava_ext.load("run", **trust).evaluate(1),
        lambda **trust: mava_ext.record("run", out="data", episodes=1, progress=False, **trust),
        lambda **trust: write_gif(mava_ext.load("run"), "a.gif", skills=0, paths=True, **trust),
        lambda **trust: mava_ext.crossplay(["run"], **trust),
        lambda **trust: mava_ext.resume("run", **trust),
    ],
)
def test_so_does_a_function(theirs, call):
    theirs(NAMES["env"])
    check_refused_until_trusted(call)


@pytest.mark.parametrize("kind", ["plug-in", "descriptor"])
@pytest.mark.parametrize("way", BORROWING)
def test_a_new_run_takes_no_untrusted_code(theirs, kind, way):
    theirs(NAMES[kind])
    with pytest.raises(UsageError, match=r"theirs\.py:make.*trust_code=True"):
        mava_ext.train(WALKERS, out="new", **BRIEF, **BORROWING[way])
    assert not ran() and not Path("new").exists()


@pytest.mark.parametrize(
    ("kind", "way"), [*(("plug-in", way) for way in BORROWING), ("descriptor", "init_from")]
)
def test_unless_it_is_told_to(theirs, kind, way):
    theirs(NAMES[kind])
    with pytest.raises(UsageError, match="It ran"):
        mava_ext.train(WALKERS, trust_code=True, **BRIEF, **BORROWING[way])


def test_a_sweep_takes_none_either(theirs, capsys):
    theirs(NAMES["descriptor"])
    Path("sweep.toml").write_text(f"env = '{WALKERS}'\ninit_from = 'run'\nsweep.seeds = 1")
    assert main(["sweep", "sweep.toml", "--dry-run"]) == 2
    assert "theirs.py:make" in capsys.readouterr().err and not ran()


def test_a_sweep_does_not_resume_a_trial_that_names_other_code(theirs):
    Path("sweep.toml").write_text(f"env = '{WALKERS}'\nalgo = 'random'\nsweep.seeds = 1")
    plan, folder = checked_plan("sweep.toml"), SweepFolder("out")
    folder.path.mkdir()
    (job,) = prepare_jobs(plan, folder, plan.trials)
    os.renames(theirs(NAMES["env"]), folder.run(job.trial))
    job.run()
    assert "--trust-code" in folder.outcome(job.trial).error and not ran()


def stored(settings):
    return {"stored": [{"run": "gone", "steps": [1], "settings": settings}]}


@pytest.mark.parametrize(
    "settings",
    [
        {"partners": stored({"optimiser": "theirs.py:make"})},
        {"partners": stored({"optimiser": "mine", "plugins": {"mine": "theirs.py:make"}})},
        {"groups.a.hierarchy": stored({"skills": {"descriptor": "theirs.py:make"}})},
        {"groups.env_args": {"algo": "theirs.py:make"}},
        {"aquadem.learner": "theirs.py:make"},
        {"skills.descriptor": "mava_ext.descriptors:np.load"},
    ],
)
def test_code_is_found_at_any_depth_even_if_the_run_does_not_use_it(theirs, settings):
    theirs(settings)
    with pytest.raises(UsageError, match="trust_code=True"):
        mava_ext.train(WALKERS, init_from="run")
    assert not ran()


def test_code_in_an_argument_is_found(theirs):
    theirs({"env": "GymV26Environment-v0", "env_args": {"env_id": "theirs:Made-v0"}})
    for env in (None, "GymV26Environment-v0"):
        with pytest.raises(UsageError, match=r"theirs:Made-v0.*trust_code=True"):
            mava_ext.load("run").evaluate(1, env)


def test_a_report_keeps_its_curves_and_says_what_it_did_not_run(theirs):
    run = theirs(NAMES["env"])
    assert main(["report", "run", "--episodes", "1"]) == 0
    assert "--trust-code" in (run / "report.html").read_text() and not ran()
    assert main(["report", "run", "--episodes", "1", "--trust-code"]) == 0 and ran()


def test_a_team_loads_acts_and_plays_in_an_environment_of_yours_without_trust(theirs):
    team = mava_ext.load(theirs(NAMES["env"] | NAMES["evaluation"]))
    assert team.config.env == "theirs.py:make"
    assert team.act({"a": {"place": np.zeros(2)}}) == {"a": 0}
    assert team.evaluate(1, WALKERS, skills=0)["return"] == 4
    assert read_request("run/config.toml", {"env": WALKERS, "evaluation.env": ""}).source
    assert read_request(None, {"env": WALKERS, "init_from": "run"}).config.algo == "diayn"
    assert not ran()


def test_an_untrusted_descriptor_runs_in_no_use_of_its_team(theirs):
    team = mava_ext.load(theirs(NAMES["descriptor"]))
    uses = [
        lambda: team.evaluate(1, WALKERS),
        lambda: team.plan({"a": {"place": np.zeros(2)}}, [0, 0]),
        lambda: pickle.dumps(team.config),
        lambda: mava_ext.resume("run", env=WALKERS),
        lambda: mava_ext.train(**team.config.model_dump() | {"env": WALKERS}),
    ]
    for use in uses:
        with pytest.raises(UsageError, match=r"theirs\.py:make.*trust_code=True"):
            use()
    assert not ran()


def test_built_in_and_registered_names_need_no_flag(theirs):
    descriptor = {"skills.descriptor": "mava_ext.descriptors:kitchen_work", "skills.sizes": [2]}
    theirs(descriptor | {"optimiser": "mine", "plugins": {"mine": "theirs.py:make"}})
    mava_ext.register("mine", lambda rate: registry.find("adam").code(rate))
    config = read_request("run/config.toml", {}).config
    assert config.skills.descriptor == descriptor["skills.descriptor"]
    assert config.plugins == {"mine": ""} and not ran()
    # The working folder is theirs, and could stand in for an extra that is not installed.
    assert str(Path.cwd()) not in sys.path


def test_their_project_and_their_cluster_are_not_inherited(theirs, original, caplog):
    places = {"wandb": {"project": "p", "entity": "e"}, "launcher": "ray", "address": "127.0.0.1:1"}
    theirs(places)
    config = read_request("run/config.toml", {}, trust_code=True).config
    assert (config.wandb.project, config.wandb.entity, config.address) == ("", "", "")
    assert "nothing is logged to its W&B project 'p'" in caplog.text
    wandb = read_request("run/config.toml", {"wandb.project": "q"}).config.wandb
    assert (wandb.project, wandb.entity) == ("q", "")
    mine = saved_again(original, "mine", places)
    assert read_request(mine / "config.toml", {}).config.wandb.project == "p"


def test_a_resumed_run_stays_theirs_and_logs_nowhere(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path / "their home"))
        mava_ext.train(WALKERS, "random", 4, out="run", **BRIEF)
    edit("run", {"wandb": {"project": "p", "offline": True}})
    assert mava_ext.resume("run", 8, trust_code=True, progress=False).step == 8
    assert not list(Path("run").glob("wandb*"))
    with pytest.raises(UsageError, match="trust_code=True"):
        mava_ext.resume("run", 12)


@pytest.mark.parametrize(
    "change",
    [
        NAMES["env"],
        NAMES["plug-in"],
        {"env": Path("theirs.py:make")},
        {"env_args": {"steps": 2}},
        {"wandb.project": "p"},
    ],
)
def test_a_signature_covers_code_its_arguments_and_where_metrics_go(original, change):
    run = shutil.copytree(original, Path("elsewhere"))
    edit(run, {"steps": 5, "log_every": 1})
    assert mava_ext.load(run).environment().name == WALKERS
    edit(run, change)
    with pytest.raises(UsageError, match="signature"):
        mava_ext.load(run).environment()
    assert not ran()


def test_a_signature_does_not_pass_on_another_run(theirs, original):
    shutil.copy(original / "run.json", theirs(NAMES["env"]))
    check_refused_until_trusted(lambda **trust: mava_ext.load("run", **trust).evaluate(1))


def test_the_key_is_private_and_an_empty_one_signs_nothing(original, monkeypatch, tmp_path):
    monkeypatch.delenv("XDG_DATA_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    key = tmp_path / ".local/share/mava-ext/signing.key"
    first = RunFolder(saved_again(original, "first", {}))
    assert first.is_own and key.stat().st_mode & 0o077 == 0
    key.write_bytes(b"")
    assert not first.is_own
    assert RunFolder(saved_again(original, "second", {})).is_own and not first.is_own


def test_a_home_that_cannot_be_written_does_not_stop_training(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "theirs.py" / "below a file"))
    team = mava_ext.train(WALKERS, "random", 4, out="run", **BRIEF)
    assert "cannot be signed" in caplog.text and team.environment().name == WALKERS
    assert mava_ext.load("run", trust_code=True).environment().name == WALKERS


@pytest.fixture
def project():
    """A project of this user's, whose environment pays 1 for each of four steps."""
    Path("first").mkdir()
    Path("first/mine.py").write_text(PROJECT)
    mava_ext.train("first/mine.py:Mine", "random", 4, out="first/run", **BRIEF)
    return Path("first")


def pay_double(file):
    file.write_text(PROJECT.replace("return 1.0", "return 2.0"))


def test_a_file_that_is_edited_in_place_is_used_and_reported(project, caplog):
    mava_ext.load("first/run")
    assert "has changed" not in caplog.text
    pay_double(project / "mine.py")
    assert mava_ext.load("first/run").evaluate(1)["return"] == 8
    assert f"{project.resolve()}/mine.py has changed" in caplog.text
    caplog.clear()
    mava_ext.resume("first/run", 8, progress=False)
    mava_ext.load("first/run")
    assert caplog.text.count("has changed") == 1


def test_a_copied_project_uses_its_own_file(project, caplog):
    copy = shutil.copytree(project, Path("second").resolve())
    assert mava_ext.load("second/run").environment().name == f"{copy}/mine.py:Mine"
    pay_double(copy / "mine.py")
    # Anybody could have put that file beside a copy of the run.
    with pytest.raises(UsageError, match=r"second/mine\.py:Mine.*trust_code=True"):
        mava_ext.load("second/run").evaluate(1)
    assert mava_ext.load("second/run", trust_code=True).evaluate(1)["return"] == 8
    assert f"{copy}/mine.py has changed" in caplog.text
    mava_ext.resume("second/run", 8, progress=False, trust_code=True)
    assert mava_ext.load("second/run").evaluate(1)["return"] == 8
    assert mava_ext.load("first/run").evaluate(1)["return"] == 4


def test_seeds_that_were_cut_short_go_on_only_with_the_code_that_is_asked_for(project, monkeypatch):
    def train():
        settings = BRIEF | {"optimiser": "first/mine.py:slow"}
        return mava_ext.train_seeds(WALKERS, "random", 4, [0], "out/seeds", **settings)

    monkeypatch.setenv("XDG_DATA_HOME", str(Path("theirs.py/nowhere").absolute()))
    train()
    SeedsFolder("out/seeds").begin([0])
    assert train()[0].step == 4
    # The same config, in a folder that says it has moved along with another file.
    SeedsFolder("out/seeds").begin([0])
    header = {"format": FORMAT, "folder": str(project.resolve() / "seeds/seed-0")}
    Path("out/seeds/seed-0/run.json").write_text(json.dumps(header))
    shutil.copy("theirs.py", "out/mine.py")
    with pytest.raises(UsageError, match=r"out/mine\.py:slow.*trust_code=True"):
        train()
    assert not ran()


def test_a_copy_of_an_unsigned_run_is_compared_with_the_original(project, caplog):
    pay_double(shutil.copytree(project, Path("second")) / "mine.py")
    Path("second/run/run.json").write_text(
        json.dumps({"format": 2, "folder": str(project.resolve() / "run")})
    )
    assert mava_ext.load("second/run", trust_code=True).evaluate(1)["return"] == 8
    assert "second/mine.py has changed" in caplog.text


def test_a_changed_module_is_reported_without_being_imported(original, caplog):
    os.renames("theirs.py", "package/module.py")
    saved_again(original, "run", {"env": "package.module:make"})
    Path("package/module.py").write_text(THEIRS + "# edited")
    mava_ext.load("run")
    assert "module.py has changed" in caplog.text and not ran()


def test_a_name_that_one_run_gave_its_plug_in_does_not_serve_another(project, original, theirs):
    file = project.resolve() / "mine.py"
    saved_again(original, "first/a", {"optimiser": "slow", "plugins": {"slow": f"{file}:slow"}})
    copy = shutil.copytree(project, Path("second").resolve())
    for folder in (project.resolve(), copy):
        config = read_request(folder / "a/config.toml", {}).config
        assert config.plugins == {"slow": f"{folder}/mine.py:slow"}
    theirs({"optimiser": "slow", "plugins": {"slow": "theirs.py:make"}})
    check_refused_until_trusted(lambda **trust: mava_ext.load("run", **trust))


def test_code_that_a_run_discovered_is_signed_with_its_config(original):
    mine = {"optimiser": "mine", "plugins": {"mine": "optax:sgd"}}
    run = RunFolder(saved_again(original, "run", mine))
    assert run.is_own and "optax:sgd" not in run.config_path.read_text()
    run.discovered_path.write_text(to_toml({"plugins": {"mine": "theirs.py:make"}}))
    with pytest.raises(UsageError, match=r"theirs\.py:make.*trust_code=True"):
        mava_ext.load("run")
    assert not run.is_own and not ran()


def test_the_file_of_discoveries_cannot_change_a_setting(original):
    run = RunFolder(saved_again(original, "run", {}))
    run.discovered_path.write_text(to_toml({"optimiser": "theirs.py:make"}))
    assert read_request(run.config_path, {}, trust_code=True).config.optimiser == "adam"
    assert not ran()
