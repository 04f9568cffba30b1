"""What is refused before any node starts, and how a run goes on without its launcher."""

import importlib.util
import threading

import pytest

import mava_ext
from mava_ext import UsageError
from mava_ext.cli import main
from mava_ext.config import placement as settings
from mava_ext.config.files import to_toml
from mava_ext.config.resolution import changed
from mava_ext.config.settings import Config
from mava_ext.distributed import make_program
from tests.distributed import probes, runs


@pytest.fixture
def installed(monkeypatch):
    """For checks that come before any use of a package. No test here gives consent to ports."""
    monkeypatch.setattr(settings, "_installed", lambda package: True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--launcher launchpad", "run any code sent to them, listens on every network interface"),
        ("--set replay.backend=reverb", "no authentication"),
        ("--launcher launchpad --set allow_open_ports=true", "no file can open ports"),
        ("--actors 2", "--actors needs --launcher"),
        ("--address 127.0.0.1:1", "needs --launcher ray"),
        ("--launcher ray --set replay.backend=reverb", "Set replay.backend=auto"),
        ("--launcher ray --set loop=compiled", "Set loop to 'auto'"),
        ("--algo ppo --set replay.priority_exponent=0.6", "uses each rollout once"),
    ],
)
def test_a_mistake_is_refused_before_the_folder_is_made(
    installed, tmp_path, capsys, flags, message
):
    assert main([*map(str, runs.arguments(tmp_path)), *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_only_the_caller_can_open_ports(installed, tmp_path):
    (tmp_path / "shared.toml").write_text('launcher = "launchpad"\nallow_open_ports = true\n')
    with pytest.raises(UsageError, match="no file can open ports"):
        mava_ext.train("CartPole-v1", config=tmp_path / "shared.toml")
    with pytest.raises(UsageError, match="should be True or False"):
        mava_ext.train("CartPole-v1", launcher="launchpad", allow_open_ports="no")
    with pytest.raises(UsageError, match="--allow-open-ports"):
        make_program("CartPole-v1")


def test_an_environment_that_cannot_be_sent_is_refused(installed, tmp_path):
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent to actors"):
        runs.train(tmp_path, launcher="ray", env=lambda folder: lock and probes.Telltale(folder))


@pytest.mark.parametrize("package", ["ray", "launchpad"])
def test_a_missing_launcher_names_its_extra(tmp_path, package):
    if importlib.util.find_spec(package):
        pytest.skip(f"{package} is installed")
    with pytest.raises(UsageError, match=f"'{package}' extra"):
        runs.train(tmp_path, launcher=package)


def test_a_launchpad_run_asks_again_or_goes_on_without_it(monkeypatch, tmp_path, caplog):
    team = runs.train(tmp_path, steps=256)
    distributed = {"launcher": "launchpad", "actors": 4, "replay.priority_exponent": 0.6}
    config = changed(team.config, distributed | {"replay.backend": "reverb"})
    (team.path / "config.toml").write_text(to_toml(config.model_dump()))

    monkeypatch.setattr(settings, "_installed", lambda package: True)
    with pytest.raises(UsageError, match="--allow-open-ports"):
        mava_ext.resume(team.path, 300)
    monkeypatch.setattr(settings, "_installed", lambda package: False)
    config = mava_ext.resume(team.path, 300, progress=False).config
    assert "launchpad is not installed" in caplog.text and "replay in memory" in caplog.text
    assert not settings.has_actors(config) and runs.saved(tmp_path).steps == 300


def test_a_run_folder_never_chooses_the_cluster(installed):
    saved = Config(launcher="ray", address="10.0.0.1:6379")
    assert changed(saved, settings.on_resume(saved, {})) == Config(launcher="ray")
    again = {"address": saved.address}
    assert changed(saved, settings.on_resume(saved, again)) == saved


def test_crr_needs_neither_the_launcher_nor_ports():
    config = Config(algo="crr", launcher="launchpad", actors=4)
    settings.check(config, {"launcher", "actors"}, None, allow_open_ports=False)
    assert settings.launcher(config) == "none" and not settings.has_actors(config)


def test_a_group_frozen_from_a_crr_run_leaves_the_launcher_in_charge():
    config = Config(launcher="ray", groups={"old": {"algo": "crr", "frozen": "runs/offline"}})
    assert settings.launcher(config) == "ray" and settings.has_actors(config)
