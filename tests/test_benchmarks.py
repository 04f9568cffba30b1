"""The benchmarks' data file, their harness, and the pages that are drawn from them."""

import dataclasses
import math
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mava_ext
from benchmarks import compatibility, harness, provenance, results
from benchmarks.harness import Measurement, Row
from benchmarks.learning import __main__ as learning
from benchmarks.page import drawing
from benchmarks.page.tables import table
from benchmarks.race import __main__ as race
from benchmarks.race.entrants import OURS, TASKS
from benchmarks.race.runs import Result
from benchmarks.results import Figure, Line
from benchmarks.skills import __main__ as skills
from benchmarks.speed import __main__ as speed

ROWS = learning.ROWS | skills.ROWS | speed.ROWS | race.ROWS | compatibility.ROWS


def line(seed=0, commit="aaa", row="group/row", **figures):
    return Line(row, seed, commit, results.CPU, 1, None, 1_000, 2.0, figures)


def test_the_pages_are_what_the_command_draws():
    for path, text in drawing.pages(provenance.ROOT, results.read(results.RESULTS)).items():
        assert path.read_text("utf-8") == text, "Run: python -m benchmarks.page"


def test_every_row_has_a_table_and_every_line_has_a_row():
    tables = re.findall(r"\{table (.*)\}", (drawing.TEMPLATES / "results.md").read_text("utf-8"))
    assert set(tables) == {name.partition("/")[0] for name in ROWS}
    assert {each.row for each in results.read(results.RESULTS)} <= set(ROWS)


def test_a_seed_replaces_its_own_line_and_only_the_newest_commit_is_shown(tmp_path):
    path, other = tmp_path / "results.jsonl", line(row="group/other")
    on_gpu = dataclasses.replace(line(), device="H100")
    second = line(0, "bbb", score=Figure(np.float32(0.5), at_least=np.float64(1)))
    for each in (line(0), line(1), other, on_gpu, second):
        results.record(path, each)
    assert results.read(path) == [line(1), other, on_gpu, second]
    assert results.newest(results.read(path)) == [[second], [other], [on_gpu]]


def test_lines_that_are_recorded_at_once_are_all_kept(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: results.record(tmp_path / "data", line(seed)), range(24)))
    assert sorted(each.seed for each in results.read(tmp_path / "data")) == list(range(24))


@pytest.mark.parametrize(
    ("figure", "missed"),
    [
        (Figure(1, at_least=1), False),
        (Figure(0.9, at_least=1), True),
        (Figure(1, at_most=0), True),
        (Figure(np.False_, at_least=True), True),
        (Figure(math.nan, at_least=1), True),
        (Figure(None, at_most=1), True),
        (Figure(None), False),
    ],
)
def test_what_misses_a_bar(figure, missed):
    assert figure.missed == missed


def test_a_table_marks_the_seeds_that_fall_short():
    seeds = [line(seed, score=Figure(x, at_least=2)) for seed, x in enumerate((1, 3))]
    shown = "| `row` | **1**; 3 (≥ 2) | **short on 1 of 2** | 0, 1 | 1,000 | 2 s | aaa, 1 core |"
    assert table([seeds]).splitlines()[-1] == shown


def test_text_stays_text_in_a_table():
    drawn = table([[line(name=Figure("Humanoid-9|8 <b>\n*x* _y_ a_b"))]])
    assert r"| Humanoid-9\|8 \<b\> \*x\* \_y\_ a_b |" in drawn


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """Runs a command whose two rows share a run. Returns how many runs have been trained."""
    trained = []

    def row(trial):
        trial.train("shared", env="CartPole-v1", steps=10)
        return Measurement({"score": Figure(1, at_least=trial.seed)})

    def command(*arguments):
        rows = {"group/a": Row(row, (0,)), "group/b": Row(row, (0,))}
        parser = harness.parser_for(rows)
        harness.run(rows, parser, parser.parse_args([*arguments, f"--results={tmp_path}/data"]))
        return len(trained)

    monkeypatch.setattr(harness, "WORK", tmp_path)
    monkeypatch.setattr(provenance, "device", lambda: results.CPU)
    monkeypatch.setattr(mava_ext, "train", lambda **settings: trained.append(settings))
    monkeypatch.setattr(mava_ext, "load", lambda run: None)
    return command


def test_runs_are_shared_between_rows_but_not_between_versions_of_the_code(measure, monkeypatch):
    assert measure("group", "--commit=aaa") == 1
    assert measure("a", "--commit=aaa") == 1
    assert measure("a", "--commit=bbb") == 2
    monkeypatch.setattr(provenance, "code_digest", lambda: "edited")
    assert measure("a", "--commit=bbb") == 3


def test_a_run_with_other_settings_is_not_recorded(measure, tmp_path):
    measure("a", "--commit=aaa")
    assert measure("--commit=aaa", "--set=discount=0.5") == 2
    assert [each.row for each in results.read(tmp_path / "data")] == ["group/a"]


@pytest.mark.parametrize("arguments", [("c", "--commit=aaa"), ("--commit=../aaa",)])
def test_a_wrong_row_or_commit_is_refused(measure, arguments):
    with pytest.raises(SystemExit, match="2"):
        measure(*arguments)


@pytest.mark.parametrize(
    ("ours", "peers", "share"),
    [
        ((True, 20), [(True, 80), (True, 50)], 0.4),
        ((True, 20), [(False, 30), (True, 50)], 0.4),
        ((True, 20), [(False, 100), (False, 200)], 0.2),
        ((False, 20), [(True, 80), (True, 50)], None),
    ],
)
def test_a_race_is_judged_against_the_quickest_tuned_peer(ours, peers, share):
    names = (OURS, "ippo-tuned", "mappo-tuned", "ippo")
    runs = (Result(*each, 1, 1, 1, 1) for each in (ours, *peers, (True, 1)))
    figures = race.figures_of(TASKS["2s3z"], dict(zip(names, runs, strict=True)))
    assert figures[f"{OURS}: share of the best peer's time"].value == share
