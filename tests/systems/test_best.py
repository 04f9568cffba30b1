"""The best checkpoint, `load(run, step)`, and evaluations that sample."""

import json
import shutil

import pytest

import mava_ext
from mava_ext.cli import main
from mava_ext.config.request import env_source
from mava_ext.config.resolution import changed
from mava_ext.distributed.nodes import EvaluatorNode, NodeConfig, PolicySource
from mava_ext.errors import UsageError
from mava_ext.runs.folder import RunFolder
from tests.systems import tiny_runs
from tests.systems.cues import assert_close
from tests.systems.made_runs import WALKERS, make_run

PEAKED = f"{__name__}:Peaked"


class Peaked(tiny_runs.Noisy):
    """Each copy pays most in its third episode, which for the evaluator is at step 48."""

    def __init__(self, bonus=0):
        super().__init__()
        self.bonus = bonus

    def reward(self, agent, action):
        return self.bonus - abs((len(self.received) - 1) // 4 - 2)


@pytest.fixture(scope="module")
def peaked(tmp_path_factory):
    """The run, and the team at each of its evaluations."""
    teams = {}
    run = tiny_runs.train(
        tmp_path_factory.mktemp("peaked"),
        PEAKED,
        evaluation={"every": 16, "episodes": 1},
        checkpoint={"keep": 2},
        callbacks=[lambda event: teams.update({event.step: event.team})],
    ).path
    return run, teams


def test_the_best_state_outlives_the_pruning_of_its_checkpoint(peaked):
    run, teams = peaked
    assert tiny_runs.steps(run) == [88, 96]
    for asked, step in (("best", 48), (48, 48), (88, 88), ("last", 96)):
        team = mava_ext.load(run, step=asked)
        assert team.step == step
        assert_close(team.params, teams[step].params)


def test_a_resumed_run_must_beat_it_unless_the_task_has_changed(peaked, tmp_path):
    run = shutil.copytree(peaked[0], tmp_path / "run")
    mava_ext.resume(run, 112, progress=False)
    assert RunFolder(run).best.steps() == [48]
    mava_ext.resume(run, 128, progress=False, env_args={"bonus": -100})
    assert RunFolder(run).best.steps() == [128]


@pytest.mark.parametrize("version", [2, 3])
def test_a_project_that_moves_keeps_it_and_another_file_is_another_task(tmp_path, version):
    def resume(project, steps, **changes):
        run = tmp_path / project / "run"
        mava_ext.resume(run, steps, progress=False, trust_code=version == 2, **changes)
        return RunFolder(run).best.steps()

    file = tmp_path / "a/mine.py"
    file.parent.mkdir()
    file.write_text(f"from {__name__} import Peaked")
    settings = {"algo": "random", "steps": 64, "evaluation": {"every": 16, "episodes": 1}}
    run = tiny_runs.train(file.with_name("run"), f"{file}:Peaked", **settings).path
    if version == 2:
        (run / "run.json").write_text(json.dumps({"format": 2, "folder": str(run)}))

    file.parent.rename(tmp_path / "b")
    assert resume("b", 80) == [48]
    shutil.copytree(tmp_path / "b", tmp_path / "c")
    assert resume("c", 96) == [48]
    (tmp_path / "b/mine.py").write_text(f"from {__name__} import Peaked  # Another version.")
    assert resume("c", 112, env=f"{tmp_path}/b/mine.py:Peaked") == [112]


@pytest.mark.parametrize("step", [40, "first", True, 48.5, None])
def test_a_step_that_was_not_kept_is_answered_with_those_that_were(peaked, step):
    with pytest.raises(UsageError, match="last, best, or one of its steps: 48, 88, 96"):
        mava_ext.load(peaked[0], step=step)


def test_a_run_without_evaluations_has_no_best(tmp_path, capsys):
    assert main(["evaluate", str(make_run(tmp_path)), "--step", "best"]) == 2
    assert "no best checkpoint" in capsys.readouterr().err


@pytest.mark.parametrize("edit", [{"updates": 7}, {"episodes": -1}, {"seconds": "x"}])
def test_a_checkpoint_whose_counters_were_edited_is_passed_over(peaked, tmp_path, edit):
    run = shutil.copytree(peaked[0], tmp_path / "run")
    file = tiny_runs.checkpoint(run) / "checkpoint.json"
    header = json.loads(file.read_text())
    file.write_text(json.dumps(header | {"counters": header["counters"] | edit}))
    assert mava_ext.load(run).step == 88
    with pytest.raises(UsageError, match="is damaged"):
        mava_ext.load(run, step=96)


@pytest.mark.parametrize("greedy", [True, False])
def test_evaluations_sample_if_asked_to(tmp_path, greedy, capsys):
    """The policy is uniform. Greedily it takes action 0, which earns 4; sampling earns a third."""
    team = mava_ext.load(make_run(tmp_path / "uniform", algo="sac", weights=None))
    evaluation = {"greedy": greedy, "episodes": 30}
    settings = {"frozen": team.path, "evaluation": evaluation, "progress": False, "env_workers": 0}
    in_training = mava_ext.train(WALKERS, steps=1, out=tmp_path / "run", **settings).scores

    config = changed(team.config, {"evaluation": evaluation})
    node = EvaluatorNode(NodeConfig(config, team.spec, env_source(config, WALKERS), (0,)))
    on_node = node.evaluate(PolicySource(team.params).since(0), 30, {})
    node.close()

    capsys.readouterr()
    main(["evaluate", str(team.path), "--episodes", "30", "--json", *["--sample"] * (not greedy)])
    for scores in (in_training, on_node, json.loads(capsys.readouterr().out)):
        assert scores["return"] == (4 if greedy else pytest.approx(4 / 3, abs=0.4))
