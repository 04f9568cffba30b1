"""Absurd sizes are refused before anything is built."""

import re

import pytest

import mava_ext
from mava_ext import UsageError, _memory
from mava_ext._settings import MAX_WHOLE, size_limits
from mava_ext.cli import main
from mava_ext.config.resolution import nest, validate
from mava_ext.config.settings import Config
from mava_ext.config.tagged import MAX_DEPTH, MAX_FILE_CHARACTERS
from mava_ext.launch.seeds import MAX_SEEDS
from mava_ext.play import cross_play
from mava_ext.play.evaluation.episodes import MOST_EPISODES
from mava_ext.play.pool import borrowing
from mava_ext.play.skills import adaptation
from mava_ext.sweeps.derived import MAX_FORMULA_CHARACTERS
from mava_ext.sweeps.trials import MAX_TRIALS
from tests.systems.tiny_runs import ROOT

LIMITS = size_limits(Config)


@pytest.mark.parametrize("name", [*LIMITS, "episode_limit", "sac.target_update_every"])
def test_a_setting_may_reach_its_limit_and_go_no_further(name):
    limit = LIMITS.get(name, MAX_WHOLE)
    as_given = (lambda size: [size]) if name == "skills.sizes" else int
    validate(Config, nest({name: as_given(limit)}))
    with pytest.raises(UsageError, match=f"^{name} has a limit of {limit:,}; it is {limit + 1:,}"):
        validate(Config, nest({name: as_given(limit + 1)}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("groups.a.network.hidden = [8, 1e6]", "groups.a.network.hidden has a limit of 100,000"),
        (f"network.hidden = {[8] * 101}", "limit of 100 layers"),
        ("actors = 1e10", "error: actors has a limit of 1,000; it is 10,000,000,000.\n"),
        (f"n_step = {'9' * 400}", "n_step has a limit of 1,000"),
        (f"n_step = {'9' * 5000}", "cannot be read"),
        (f"env_args.x = {'[' * 40}{']' * 40}", "nested more than 32 deep"),
        (f"env_args.x = {'[' * 100_000}", "nested more than 32 deep"),
        (f"{'a.' * 100_000}a = 1", "nested more than 32 deep"),
        (f'"{"a." * 100_000}a" = 1', "nested more than 32 deep"),
        (f"#{'-' * MAX_FILE_CHARACTERS}", "over 10,000,000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_an_absurd_file_is_refused(text, message, tmp_path, capsys):
    (tmp_path / "run.toml").write_text(f'env = "Pendulum-v1"\n{text}')
    assert main(["train", str(tmp_path / "run.toml"), "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_so_are_a_vanishing_update_rate_and_a_host_of_seeds(tmp_path):
    with pytest.raises(UsageError, match=r"updates_per_step has a lower limit of 0\.000001"):
        mava_ext.train("Pendulum-v1", out=tmp_path, updates_per_step=1e-9)
    with pytest.raises(UsageError, match="seeds has a limit of 1,000"):
        mava_ext.train_seeds("Pendulum-v1", seeds=range(10**12), out=tmp_path)


def test_the_manual_states_each_limit():
    table = (ROOT / "docs/guide/runs.md").read_text(encoding="utf-8").partition("## Limits")[2]
    rows = {int(n.replace(",", "")): on for n, on in re.findall(r"\| ([\d,]+) \|(.*)", table)}
    assert [name for name, limit in LIMITS.items() if f"`{name}`" not in rows[limit]] == []
    stated = {name for on in rows.values() for name in re.findall(r"`([\w.]+)`", on)}
    assert {name for name in stated if "." in name} - set(LIMITS) == {
        "partners.runs",
        "replay.size",
    }
    assert {MAX_DEPTH, MAX_FILE_CHARACTERS, MAX_FORMULA_CHARACTERS, MAX_TRIALS, MAX_WHOLE} <= set(
        rows
    )
    assert "`seeds`" in rows[MAX_SEEDS] and "layers" in rows[100]
    assert "`budget`" in rows[adaptation.LARGEST_BUDGET] and "`episodes`" in rows[MOST_EPISODES]
    assert "`partners" in rows[borrowing.MOST_PARTNERS]
    assert "cross-play" in rows[cross_play.MOST_ENTRIES]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/jobs/mine/step",
            {
                "jobs/mine/step/memory.max": "max",
                "jobs/mine/memory.max": "9000",
                "jobs/mine/memory.current": "1000",
                "jobs/memory.max": "10000",
                "jobs/memory.current": "7000",
                "jobs/memory.stat": "anon 6000\nactive_file 400\ninactive_file 600\n",
            },
        ),
        (
            "5:cpu:/other\n4:memory:/docker/not-mounted-here",
            {"memory/memory.limit_in_bytes": "5000", "memory/memory.usage_in_bytes": "1000"},
        ),
    ],
)
def test_free_memory_is_the_least_that_any_container_has_left(
    membership, files, tmp_path, monkeypatch
):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(_memory, "_CGROUPS", tmp_path)
    assert _memory.free_bytes() == 4000
