import base64
import functools
import re
from html.parser import HTMLParser

import pytest

import mava_ext
from mava_ext.cli import main
from mava_ext.reports import write_gif, write_report
from mava_ext.reports.failures import mark_failed
from tests.disks import files_no_larger_than
from tests.systems.made_runs import WALKERS, Walkers, make_run

HOSTILE = ["<script>alert(1)</script>", '"><img src=x onerror=alert(2)>$\\nope{$']


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


def returns(last, **more):
    return [{"step": 10, "eval_return": 0.0}, {"step": 20, "eval_return": last, **more}]


def test_a_skill_run_shows_everything_loads_nothing_and_keeps_names_as_text(tmp_path):
    key = "</text><script>$\\nope{$ 位置"
    gate = {"gate_open": 0.75, **{f"smerl_threshold/{name}": 3.25 for name in HOSTILE}}
    run = make_run(
        tmp_path / "<b>run&",
        algo="diayn-smerl",
        env_args={"names": HOSTILE, "key": key},
        smerl={"margin": 3.25},  # below the 4 that the policy for the task alone returns
        metrics=returns(1.0, **gate),
    )
    page = Page(write_report(run, episodes=12))
    for shown in (
        *("Return in evaluation", "Share of open SMERL gates", "75%", "Paths, by skill"),
        *("SMERL threshold 0.75", "Confusion matrix", 'algo = "diayn-smerl"', "12 fresh"),
        *("<b>run&", f"{key}[0]", *HOSTILE),
    ):
        assert shown in page.text
    assert page.tags.count("svg") == 4 + 2 * 3
    assert not {"script", "img", "link", "iframe"} & set(page.tags)
    assert not [name for name, _ in page.attributes if name.startswith("on") or name == "src"]
    assert all(value[0] == "#" for name, value in page.attributes if name.endswith("href"))
    assert not re.search("https?:|@import", (run / "report.html").read_text(encoding="utf-8"))


def test_an_environment_that_draws_itself_is_filmed_under_each_skill(tmp_path):
    run = make_run(tmp_path / "run", "tests.systems.made_runs:Painted")
    kind, film = dict(Page(write_report(run, episodes=3)).attributes)["src"].split(",")
    assert kind == "data:image/gif;base64"
    assert base64.b64decode(film) == write_gif(run, tmp_path / "a.gif").read_bytes()
    unfilmed = Page(write_report(run, episodes=3, env_args={"broken": True}))
    assert "img" not in unfilmed.tags and "Paths, by skill" in unfilmed.text


def test_seeds_are_pooled_and_experiments_are_named_by_what_differs(tmp_path, capsys):
    for seed, last in enumerate([1.0, 2.0, 4.0, 900.0]):
        run = {"seed": seed, "n_step": 1, "metrics": returns(last)}
        make_run(tmp_path / f"a{seed}", algo="sac", weights=None, **run)
    make_run(tmp_path / "b", algo="sac", weights=None, n_step=3, metrics=returns(7.0))
    Walkers.episodes = 0
    assert main(["report", str(tmp_path), "--episodes", "0"]) == 0
    assert capsys.readouterr().out.strip() == str(tmp_path / "report.html")
    text = Page(tmp_path / "report.html").text
    assert "sac, n_step=1 4 20 3 [1, 900]" in text and "sac, n_step=3 1 20 7 Each" in text
    assert Walkers.episodes == 0


def test_many_agents_with_no_skills_and_no_metrics(tmp_path):
    names = [f"ant_{i}" for i in range(40)]
    run = make_run(tmp_path / "run", algo="random", weights=None, env_args={"names": names})
    page = Page(write_report([run], tmp_path / "new" / "page.html", episodes=2))
    assert page.tags.count("svg") == 12
    assert all(shown in page.text for shown in ("No metrics", "12 of 40", "ant_39"))


@pytest.mark.parametrize(
    ("env", "reason"), [("", "has no environment"), ("gone.py:Env", "No episodes could be played")]
)
def test_a_run_without_its_environment_keeps_its_curves(tmp_path, env, reason):
    run = make_run(tmp_path, metrics=returns(1.0))
    config = run / "config.toml"
    config.write_text(config.read_text().replace(WALKERS, env))
    page = Page(write_report(run))
    assert reason in page.text and page.tags.count("svg") == 1


def test_continuous_skills_and_few_episodes(tmp_path):
    run = make_run(tmp_path, algo="metra", weights=None, **{"skills.dimensions": 2})
    text = Page(write_report(run, episodes=3)).text
    assert "angle of the skill" in text and "R² needs at least 20 episodes" in text


def test_mistakes_are_named_and_nothing_is_overwritten(tmp_path, capsys):
    run = make_run(tmp_path / "run")
    for words, message in (
        ([tmp_path / "none"], "is not a run"),
        ([run, "--out", run / "config.toml"], "should name a .html file"),
        ([run, "--episodes", 0, "--out", run / "run.json" / "a.html"], "Cannot write"),
    ):
        assert main(["report", *map(str, words)]) == 2
        assert message in capsys.readouterr().err


def test_runs_on_different_environments_are_not_pooled(tmp_path):
    places = {"a": 1.0, "b": 900.0, "many/seed-2": 5.0, "many/seed-3": 7.0}
    for seed, (name, last) in enumerate(places.items()):
        run = make_run(tmp_path / name, algo="sac", weights=None, seed=seed, metrics=returns(last))
        config = run / "config.toml"
        config.write_text(config.read_text().replace(WALKERS, "<python: <lambda>>"))
    text = Page(write_report(tmp_path, episodes=0)).text
    assert text.count("Learning on") == 3
    assert all(row in text for row in ("sac 1 20 1 ", "sac 1 20 900 ", "sac 2 20 6 [5, 7]"))


def test_a_report_takes_a_team_another_environment_and_paths_under_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    team = mava_ext.load(make_run(tmp_path / "run", algo="sac", weights=None))
    path = write_report(team, "~/team.html", 2, env=lambda: Walkers(steps=9))
    assert path == tmp_path / "team.html" and "9 mean return" in Page(path).text
    assert main(["report", "~", "--episodes", "2", "--env-arg", "steps=6"]) == 0
    assert "6 mean return" in Page(tmp_path / "report.html").text


def test_a_failed_seed_counts_as_the_worst_on_its_task(tmp_path):
    for seed, last in enumerate((30.0, 30.0, 90.0)):
        run = make_run(tmp_path / str(seed), weights=None, seed=seed, metrics=returns(last))
    other_task = {"env_args": {"steps": 5}, "metrics": returns(-900.0)}
    make_run(tmp_path / "other", weights=None, **other_task)
    assert re.search(r" 50(\.0+)? \[30", Page(write_report(tmp_path, episodes=0)).text)
    mark_failed(run)
    text = Page(write_report(tmp_path, episodes=0)).text
    assert re.search(r"3, of which 1 failed 20 20(\.0+)? \[0", text)


@pytest.mark.parametrize("name", ["old.html", "new.html", "old.gif"])
def test_a_full_disk_leaves_no_broken_file(name, tmp_path):
    run, out = make_run(tmp_path / "run"), tmp_path / "out"
    out.mkdir()
    for old in ("old.html", "old.gif"):
        (out / old).write_text("whole")
    write = write_gif if name.endswith("gif") else functools.partial(write_report, episodes=0)
    write(run, tmp_path / name)  # So that nothing is left to compile, and to cache.
    with files_no_larger_than(500), pytest.raises(mava_ext.UsageError, match="Cannot write"):
        write(run, out / name)
    assert [file.read_text() for file in out.iterdir()] == ["whole", "whole"]
