"""Trials run in this process, as Ray's workers run them."""

import csv
import json
import shutil

import pytest

import mava_ext
from mava_ext.cli import main
from mava_ext.reports.failures import has_failed, mark_failed
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.metrics import read_metrics
from mava_ext.sweeps.config import EarlyStoppingConfig
from mava_ext.sweeps.exports import write_exports
from mava_ext.sweeps.folder import Outcome, SweepFolder
from mava_ext.sweeps.results import read_result
from mava_ext.sweeps.stopping import EarlyStopping
from mava_ext.sweeps.sweep import checked_plan, prepare_jobs
from mava_ext.sweeps.trials import read_plan
from mava_ext.training.callbacks import Event
from tests.sweeps.toy import LENGTH, SHARED, STEPS, write_sweep

# The discount changes nothing here, except through the reward that is derived from it.
SWEEP = """
env_args.orders = '{orders}'
[sweep]
grid.discount = [0.9, 0.1]
derived.env_args.reward = "10 * discount"
early_stopping = {{ metric = "eval_return", after = 0.5, min_trials = 1 }}
"""
GOOD, POOR = "discount=0.9,seed=0", "discount=0.1,seed=0"
FAILS = "fails"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """The good trial fails and is run again; then the poor one runs, over a half-made folder."""
    home = tmp_path_factory.mktemp("sweep")
    orders, folder = home / "orders", SweepFolder(home / "out")
    file = write_sweep(home, SWEEP.format(orders=orders))
    plan = checked_plan(file)
    folder.run(POOR).joinpath("checkpoints").mkdir(parents=True)
    good, poor = prepare_jobs(plan, folder, plan.trials)
    orders.write_text("raise")
    good.run()
    failure, steps = folder.outcome(GOOD), []
    orders.unlink()
    good.run([lambda event: steps.append(event.step)])
    poor.run()
    return file, folder, failure, steps


def test_a_failure_is_recorded_and_the_trial_goes_on_from_its_checkpoint(swept):
    _, folder, failure, steps = swept
    assert failure.status == "failed"
    assert "the toy broke" in failure.error
    assert "in _obey" in folder.log(GOOD).read_text()
    assert (steps[0], steps[-1], folder.outcome(GOOD).status) == (130, STEPS, "finished")


def test_a_trial_that_is_tried_again_keeps_its_replay(tmp_path):
    orders, folder = tmp_path / "orders", SweepFolder(tmp_path)
    learner = "warmup_steps = 10\nreplay.min_size = 100\nnetwork.hidden = [4]\nbatch_size = 4"
    text = f"{learner}\nenv_args.orders = '{orders}'\n[sweep]"
    plan = checked_plan(write_sweep(tmp_path, text, SHARED.replace("random", "dqn")))
    (job,) = prepare_jobs(plan, folder, plan.trials)
    orders.write_text("raise")
    job.run()
    run = folder.run(job.trial)
    updates = RunFolder(run).checkpoints.newest().counters.updates
    assert has_failed(run)
    orders.unlink()
    job.run()
    # The steps that are left could not fill an empty replay to its least size.
    assert read_metrics(run)[-1]["updates"] > updates and not has_failed(run)


def test_a_failed_trial_counts_in_the_tables_and_the_report(swept, tmp_path):
    folder = SweepFolder(shutil.copytree(swept[1].path, tmp_path / "copy"))
    folder.conclude(GOOD, Outcome("failed", "It diverged."))
    write_exports(folder, [read_result(folder, trial) for trial in read_plan(swept[0]).trials])
    with (folder.path / "trials.csv").open() as file:
        rows = {row["trial"]: row for row in csv.DictReader(file)}
    assert (rows[GOOD]["return"], float(rows[GOOD]["counted_return"])) == ("", LENGTH)
    assert "1, of which 1 failed" in (folder.path / "report.html").read_text(encoding="utf-8")


def test_a_trial_that_stops_early_leaves_a_whole_run(swept):
    _, folder, _, _ = swept
    run = folder.run(POOR)
    assert folder.outcome(POOR).status == "stopped"
    assert RunFolder.open(run).checkpoints.newest().counters.steps == STEPS // 2
    assert read_metrics(run)[-1]["step"] == STEPS // 2
    assert mava_ext.load(run).config.env_args["reward"] == 1


def test_a_finished_sweep_only_reports(swept, capsys):
    file, folder, _, _ = swept
    before = {path: path.stat().st_mtime_ns for path in folder.path.glob("runs/**/*")}
    assert main(["sweep", str(file), "--out", str(folder.path), "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["summary"]
    assert [(row["method"], row["iqm"], row["stopped"]) for row in rows] == [
        ("random discount=0.9", 9 * LENGTH, 0),
        ("random discount=0.1", LENGTH, 1),
    ]
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert POOR in (folder.path / "report.html").read_text(encoding="utf-8")
    assert len((folder.path / "curves.csv").read_text().splitlines()) == 1 + 10 + 5


def test_a_changed_file_never_passes_for_the_old_one(swept, tmp_path, capsys):
    file, folder, _, _ = swept
    changed = write_sweep(tmp_path, "n_step = 9\n" + file.read_text().removeprefix(SHARED))
    assert main(["sweep", str(changed), "--out", str(folder.path)]) == 2
    assert "and now it is 9" in capsys.readouterr().err


def test_a_trial_whose_run_was_deleted_is_not_done(swept, tmp_path):
    folder = SweepFolder(shutil.copytree(swept[1].path, tmp_path / "copy"))
    shutil.rmtree(folder.run(POOR))
    assert (folder.done(GOOD), folder.done(POOR)) == (True, False)


def test_a_folder_of_something_else_or_in_use_is_refused(swept, capsys):
    file, folder, _, _ = swept
    assert main(["sweep", str(file), "--out", str(folder.run(GOOD))]) == 2
    assert "is not a sweep" in capsys.readouterr().err
    with RunFolder(folder.path).locked():
        assert main(["sweep", str(file), "--out", str(folder.path)]) == 2
    assert "Another process" in capsys.readouterr().err


def test_a_node_without_the_folder_says_so(swept, tmp_path):
    plan, folder = checked_plan(swept[0]), SweepFolder(tmp_path)
    job = prepare_jobs(plan, folder, plan.trials)[0]
    shutil.rmtree(folder.notes)
    with pytest.raises(mava_ext.TrainingError, match="storage that every node mounts"):
        job.run()


@pytest.mark.parametrize(
    ("own", "rivals", "stops"),
    [
        ([0, 1], [[0, 0], [0, 2], [0, 3]], True),
        ([0, 2], [[0, 0], [0, 2], [0, 3]], False),
        pytest.param([5, 0], [[0, 2], [0, 3]], False, id="its best counts, not its newest"),
        pytest.param([0, 1], [[0, 0, 9], [0, 0, 9]], False, id="later values do not count"),
        pytest.param([0, 1], [[9, 9], [9]], False, id="too few have come so far"),
        pytest.param([0], [[9], [9]], False, id="too soon"),
        pytest.param([0] * 4, [[9] * 4, [9] * 4], False, id="already at its end"),
        pytest.param([0, 1], [[9, 9, FAILS], [9, 9, FAILS], [0, 2]], False, id="failures are last"),
        pytest.param([0, 1], [[FAILS], [0, 2]], True, id="a failure is a rival"),
    ],
)
def test_the_stopping_rule(own, rivals, stops, tmp_path):
    runs = [tmp_path / str(i) for i in range(1 + len(rivals))]
    for run, values in zip(runs, [own, *rivals], strict=True):
        run.mkdir()
        lines = [json.dumps({"step": k, "eval_return": x}) for k, x in enumerate(values, 1)]
        (run / "metrics.jsonl").write_text("\n".join(lines[:-1] if FAILS in values else lines))
        if FAILS in values:
            mark_failed(run)
    config = EarlyStoppingConfig(metric="eval_return", after=0.5, min_trials=2)
    event = Event(len(own), {"eval_return": own[-1]}, team=None)
    EarlyStopping(config, runs[0], 4, runs[1:])(event)
    assert event.stopped is stops
