"""`--print-config` prints what runs, and `config.toml` holds nothing that a user cannot choose."""

from pathlib import Path

import pytest
import tomli

import mava_ext
from mava_ext.assembly import memory
from mava_ext.cli import main
from mava_ext.config.files import read_toml, to_toml
from mava_ext.config.request import read_request
from mava_ext.config.resolution import flatten, setting_names
from mava_ext.config.settings import Config
from mava_ext.learners import registry
from mava_ext.runs import discovered
from mava_ext.sweeps.folder import SweepFolder
from mava_ext.sweeps.sweep import checked_plan, prepare_jobs
from mava_ext.training.starting import NewRun
from tests.systems.made_runs import WALKERS, make_run
from tests.systems.tiny_runs import NOISY

BOARD = {"shape": [8, 8, 3], "dtype": "uint8", "bound": 5, "highest": 5}
BOARDS = {"env": "tests.systems.test_as_written:Shows", "env_args": BOARD}
DESCRIBED = {"algo": "diayn", "skills.descriptor": f"{__file__}:distance"}
APART = {"a": {"agents": ["a"], "algo": "sql"}, "b": {"agents": ["b"], "algo": "dqn"}}
# The settings, and one that only assembling the run can give its value.
KINDS = {
    "boards": (BOARDS, "observation.boards"),
    "replay": ({"env": NOISY, "env_args.size": 1_000, "steps": 10**6}, "replay.size"),
    "turns": ({"env": "tests.toys:Turns", "algo": "ppo", "steps": 1_500}, "ppo.rollout"),
    "groups": ({"groups": APART}, None),
    "frozen": ({"groups.a": {"agents": ["a"], "frozen": "earlier"}}, "groups.a.algo"),
    "partners": ({"partners.runs": "earlier"}, None),
    "hierarchy": ({"algo": "hierarchy", "hierarchy.skills": "earlier"}, None),
    "init_from": ({"init_from": "earlier"}, None),
    "descriptor": (DESCRIBED, None),
    "dataset": ({"algo": "crr", "dataset": "data"}, None),
    "target": ({"algo": "diayn-smerl", "smerl.target": "earlier"}, "smerl.target"),
}


def distance(observation):
    return abs(observation["place"]).sum(keepdims=True)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def print_config(settings, capsys):
    """Leaves the settings in asked.toml, and what is printed for them in printed.toml."""
    Path("asked.toml").write_text(to_toml({"env": WALKERS} | settings))
    assert main(["train", "asked.toml", "--print-config"]) == 0
    out, err = capsys.readouterr()
    assert "refused" not in err
    Path("printed.toml").write_text(out)
    return dict(flatten(tomli.loads(out)))


def to_be_saved(file):
    return to_toml(NewRun(read_request(file, {})).system.config.model_dump())


@pytest.mark.parametrize("kind", KINDS)
def test_the_printed_file_gives_the_same_run(kind, tmp_path, capsys, monkeypatch):
    settings, fitted = KINDS[kind]
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**9)
    make_run(tmp_path / "earlier")
    if kind == "dataset":
        mava_ext.record(env=WALKERS, episodes=2, out="data")
    printed, saved = print_config(settings, capsys), to_be_saved("asked.toml")
    assert printed == dict(flatten(discovered.split(tomli.loads(saved))[0]))
    assert tomli.loads(to_be_saved("printed.toml")) == tomli.loads(saved)
    if fitted:
        (line,) = (
            x for x in Path("printed.toml").read_text().splitlines() if x.startswith(f"{fitted} ")
        )
        assert "# fitted" in line


def test_a_run_keeps_its_discoveries_beside_its_spec(capsys):
    brief = {"steps": 8, "evaluation.episodes": 0, "network.hidden": [], "skills.hidden": []}
    printed = print_config(DESCRIBED | brief, capsys)
    with NewRun(read_request("asked.toml", {}), "run").open():
        pass
    assert dict(flatten(read_toml("run/config.toml"))) == printed
    assert set(printed) <= set(setting_names(Config)) and "skills.sizes" not in printed
    assert read_toml("run/discovered.toml") == {"skills": {"sizes": [1]}}
    assert mava_ext.load("run").config.skills.sizes == (1,)


def test_a_printed_file_finds_the_plugins_of_the_run_that_it_starts_from(capsys, monkeypatch):
    for name in ("_loaded", "_registered"):
        monkeypatch.setattr(registry, name, {})
    make_run(Path("earlier"), optimiser="plain", plugins={"plain": "optax:sgd"})
    assert print_config({"init_from": "earlier"}, capsys)["optimiser"] == "plain"
    registry.forget_other_runs({"plain": "elsewhere:sgd"})
    assert "plain" not in registry.names()
    assert read_request("printed.toml", {}).config.plugins["plain"].endswith(":sgd")


def test_a_discovery_is_no_flag(capsys):
    assert main(["train", "--env", WALKERS, "--set", "skills.sizes=[3]"]) == 2
    assert "no setting 'skills.sizes'" in capsys.readouterr().err


def test_a_run_that_would_be_refused_is_printed_with_the_reason(capsys):
    assert main(["train", "--env", WALKERS, "--algo", "crr", "--print-config"]) == 0
    out, err = capsys.readouterr()
    assert tomli.loads(out)["algo"] == "crr" and "give it some with --dataset" in err


def test_a_sweeps_trial_is_fitted_as_a_single_run_is(tmp_path):
    idle = {"algo": "random", "steps": 8, "evaluation.episodes": 0, "sweep": {}}
    Path("sweep.toml").write_text(to_toml(BOARDS | idle))
    plan = checked_plan("sweep.toml")
    (job,) = prepare_jobs(plan, SweepFolder(tmp_path), plan.trials)
    job.run()
    assert read_toml(job.folder.run(job.trial) / "config.toml")["observation"]["boards"] == ["*"]
