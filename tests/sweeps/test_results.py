import json
import os
import subprocess

import pytest

from mava_ext.sweeps.exports import MARL_EVAL_ENVIRONMENT, marl_eval_data
from mava_ext.sweeps.folder import Outcome
from mava_ext.sweeps.results import Result, summarise
from mava_ext.sweeps.trials import read_plan
from tests.sweeps.toy import write_sweep

SWEEP = """
[sweep]
seeds = 5
grid = { env_args.reward = [1, 2], network.hidden = [[8, 8], [16]] }
"""
BY_SEED = [0, 1, 2, 6, 90]

# marl-eval pins an old pandas, so it runs in an interpreter of its own.
LOAD = """
import json, sys
from marl_eval.utils.data_processing_utils import create_matrices_for_rliable, data_process_pipeline
from marl_eval.utils.diagnose_data_errors import DiagnoseData

raw = json.load(sys.stdin)
checks = DiagnoseData(raw).check_data()[sys.argv[1]]
finals, curves = create_matrices_for_rliable(data_process_pipeline(raw, []), sys.argv[1], [])
plain = lambda found: {name: x.tolist() for name, x in found["mean_return"].items()}
print(json.dumps([checks, plain(finals), plain(curves)]))
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """On the first task, the narrow network's last seed fails, and its first stops early."""
    results = []
    for trial in read_plan(write_sweep(tmp_path_factory.mktemp("sweep"), SWEEP)).trials:
        config = trial.request.config
        reward, narrow = config.env_args["reward"], config.network.hidden == (8, 8)
        score = reward * BY_SEED[trial.seed] + (0 if narrow else 100)
        status, curve = "finished", {50: 999, 100: -1, 150: -2, 200: score}
        if narrow and reward == 1 and trial.seed in (0, 4):
            status, curve = "failed" if trial.seed else "stopped", {50: 999, 100: score}
        measures = {"win_rate": {step: step / 1000 for step in curve}}
        measures |= {"rare": {50: 1}} if trial.seed else {}
        results.append(Result(trial, Outcome(status), max(curve), 1.0, curve, None, measures))
    return results


def test_the_summary_is_of_last_scores_best_first_and_counts_failures(results):
    """The seed that failed had reached 90. It counts as -2, the lowest that its task saw."""
    rows = summarise(results)
    assert [(row.task[-1], row.iqm, row.finished, row.stopped, row.failed) for row in rows] == [
        ("1", 103, 5, 0, 0),
        ("1", 1, 3, 1, 1),
        ("2", 106, 5, 0, 0),
        ("2", 6, 5, 0, 0),
    ]
    assert all(row.low < row.iqm < row.high for row in rows)


def test_one_run_has_no_interval_and_a_failed_one_no_score(results):
    (alone,) = summarise(results[:1])
    (failed,) = summarise([result for result in results if result.failed])
    assert (alone.iqm, alone.low, failed.iqm) == (0, None, None)


def test_a_method_that_fails_more_often_ranks_lower_whatever_its_other_seeds_earn(results):
    def improved(result):
        narrow = "[8,8]" in result.trial.method
        return result._replace(curve={200: 10**6}) if narrow and not result.failed else result

    wide, narrow, *_ = summarise(list(map(improved, results)))
    assert (wide.failed, narrow.failed) == (0, 1) and narrow.iqm > wide.iqm


def test_the_export_holds_a_failed_seed_at_the_worst_evaluation_of_its_task(results, caplog):
    tasks = marl_eval_data(results)[MARL_EVAL_ENVIRONMENT]
    runs = [own for methods in tasks.values() for own in methods.values()]
    assert [len(own) for own in runs] == [5] * 4 and not caplog.text
    *steps, last = runs[0]["run_4"].values()
    assert [step["return"] for step in steps] == [[999], [90], [-2], [-2]]
    assert last == {"return": [-2], "win_rate": [0.15]}


def test_the_export_is_rectangular_and_says_what_it_left_out(results, caplog):
    results = [result for result in results if not result.failed]
    tasks = marl_eval_data(results)[MARL_EVAL_ENVIRONMENT]
    runs = [own for methods in tasks.values() for own in methods.values()]
    assert [len(own) for own in runs] == [4] * 4
    assert "leaves out 3 run(s)" in caplog.text
    assert list(runs[0]["run_0"].items())[-2:] == [
        ("step_4", {"step_count": 200, "return": [0], "win_rate": [0.1]}),
        ("absolute_metrics", {"return": [0], "win_rate": [0.1]}),
    ]


def test_marl_evals_own_loader_reads_the_export(results):
    if not (python := os.environ.get("MARL_EVAL_PYTHON")):
        pytest.skip("set MARL_EVAL_PYTHON to an interpreter that has id-marl-eval")
    done = subprocess.run(
        [python, "-c", LOAD, MARL_EVAL_ENVIRONMENT],
        input=json.dumps(marl_eval_data(results)),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    checks, finals, curves = json.loads(done.stdout.splitlines()[-1])
    assert set(checks.values()) == {True}
    narrow = "random network.hidden=[8;8]"
    assert finals[narrow] == [*([x, 2 * x] for x in BY_SEED[:4]), [-2, 180]]
    assert curves[narrow][0] == [[999, 0, 0, 0], [999, -1, -2, 0]]
    assert finals["random network.hidden=[16]"][3] == [106, 112]
