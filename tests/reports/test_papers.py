import csv
from xml.etree import ElementTree

import pytest

from mava_ext.cli import main
from mava_ext.errors import UsageError
from mava_ext.reports import write_report
from mava_ext.reports.statistics import mean_interval
from tests.systems.made_runs import WALKERS, make_run

HOSTILE = r"=[a](b)|<i>$\input{x}_&%"


def seeds(folder, returns, **settings):
    for seed, last in enumerate(returns):
        lines = [
            {"step": 10, "eval_return": 0.0},
            {"step": 20, "eval_return": last, "random_return": -2.0},
        ]
        make_run(folder / f"seed-{seed}", WALKERS, "dqn", None, lines, seed=seed, **settings)
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("papers")
    return seeds(root / "rate=1", [3.0, 4.0, 8.0]), seeds(root / "b", [1.0, 4.0])


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_table_has_intervals_the_baseline_and_who_beats_whom(runs, tmp_path):
    labels = ["--label", f"k=4={runs[0]}", "--label", f"Theirs={runs[1]}"]
    assert main(["report", *map(str, runs), *labels, "--out", str(tmp_path / "t.csv")]) == 0
    ours, theirs = read_csv(tmp_path / "t.csv")
    assert (ours["Experiment"], ours["Runs"], ours["Steps"]) == ("k=4", "3", "20")
    figures = [float(ours[x]) for x in ("Return", "Return low", "Return high", "Random return")]
    assert figures == [5, 3, 8, -2]
    assert (ours["P(beats Theirs)"], theirs["P(beats k=4)"]) == ("0.75", "0.25")


def test_other_tasks_are_named_and_not_compared(runs, tmp_path):
    longer = seeds(tmp_path / "longer", [9.0], env_args={"steps": 9})
    labels = {"A": [runs[0], longer], "B": runs[1]}
    first, other, second = sorted(
        read_csv(write_report(out=tmp_path / "t.csv", labels=labels)),
        key=lambda x: -float(x["Return"]),
    )
    assert (first["Experiment"], other["Experiment"], first["Return low"]) == ("A", "A", "")
    assert first["Environment"].endswith(", env_args.steps=9")
    assert (first["P(beats B)"], other["P(beats B)"], second["Runs"]) == ("", "0.75", "2")


def test_seeds_that_stopped_early_or_were_never_scored_are_shown(tmp_path):
    folder = seeds(tmp_path / "a", [3.0])
    make_run(folder / "seed-1", WALKERS, "dqn", None, [{"step": 10, "train_return": 1.0}], seed=1)
    (row,) = read_csv(write_report(folder, tmp_path / "t.csv"))
    assert [row[x] for x in ("Runs", "Unscored", "Steps", "Fewest steps")] == ["2", "1", "20", "10"]


def test_labels_stay_text_in_every_format(runs, tmp_path):
    def written(suffix):
        return write_report(out=tmp_path / f"r{suffix}", labels={HOSTILE: runs[0], "_b": runs[1]})

    assert read_csv(written(".csv"))[0]["Experiment"] == f"'{HOSTILE}"
    markdown = written(".md").read_text()
    assert r"| ` =[a](b)\|<i>$\input{x}_&% ` | 3 | 20 | 5 (3 to 8) | -2 |" in markdown
    assert "| ` _b ` | 2 |" in markdown
    latex = r"={[}a](b)\textbar{}\textless{}i\textgreater{}\$\textbackslash{}input\{x\}\_\&\% & 3 &"
    assert latex in written(".tex").read_text()
    texts = {x.text for x in ElementTree.parse(written(".svg")).iterfind(".//{*}text")}
    assert {HOSTILE, "_b", "random play", "steps", "return in evaluation"} <= texts
    pdf = written(".pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


def test_what_cannot_be_written_is_refused(runs, tmp_path):
    unstarted = make_run(tmp_path / "new")
    for given, name, more, cause in (
        (runs, "t.xlsx", {}, r"\.csv, \.md"),
        (runs, "t.csv", {"crossplay": True}, "only what the runs logged"),
        (runs, "t.md", {"labels": {"a": runs[0], "b": runs[0] / "seed-1"}}, "two labels"),
        (unstarted, "t.pdf", {}, "no curve"),
    ):
        with pytest.raises(UsageError, match=cause):
            write_report(given, tmp_path / name, **more)
        assert not (tmp_path / name).exists()


def test_the_interval_of_a_mean_is_students():
    assert mean_interval([1, 2, 3]) == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-4)
