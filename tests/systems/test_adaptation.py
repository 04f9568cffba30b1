import json

import numpy as np
import pytest

import mava_ext
from mava_ext.cli import main
from mava_ext.errors import UsageError
from tests.systems.made_runs import WALKERS, Walkers, make_run

CHANGED = ("--env-arg", "wants=[2,1]")
SEEN = {agent: {"place": np.zeros(2, np.float32)} for agent in "ab"}


@pytest.fixture
def run(tmp_path):
    return make_run(tmp_path / "run")


def command(capsys, *words):
    assert main([*map(str, words), "--json"]) == 0
    out, err = capsys.readouterr()
    return json.loads(out), err


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_the_choice_is_saved_beside_untouched_checkpoints_and_load_acts_with_it(run, capsys):
    before, Walkers.episodes = contents(run), 0
    choice, _ = command(capsys, "adapt", run, *CHANGED, "--budget", 3)
    assert choice["skills"] == {"a": 2, "b": 1}
    assert Walkers.episodes == choice["episodes"] == len(choice["tried"]) == 3

    after = contents(run)
    saved = json.loads(after.pop(run / "adapted.json"))
    assert after == before
    assert (saved["format"], saved["env"], saved["env_args"]) == (1, WALKERS, {"wants": [2, 1]})
    team = mava_ext.load(run)
    assert team.act(SEEN) == {"a": 2, "b": 1}
    assert team.act(SEEN, skills={"a": 0}) == {"a": 0, "b": 1}


def test_evaluate_uses_the_choice_where_it_was_made_or_when_asked(run, capsys):
    mava_ext.load(run).adapt(env_args={"wants": (2, 1)}, budget=3)

    def evaluate(*flags):
        scores, err = command(capsys, "evaluate", run, "--episodes", 3, *flags)
        return round(scores["return"], 2), "adapt" in err

    assert evaluate(*CHANGED) == (4, True)
    assert evaluate(*CHANGED, "--skills", "all") == (1.33, False)
    assert evaluate("--env-arg", "wants=[2,0]") == (1.33, False)
    assert evaluate("--env-arg", "wants=[2,0]", "--skills", "adapted") == (2, False)


def test_a_shared_reward_is_searched_agent_by_agent(run):
    choice = mava_ext.load(run).adapt(
        env_args={"wants": [2, 1], "shared": True}, budget=7, save=False
    )
    assert choice["skills"] == {"a": 2, "b": 1}
    assert mava_ext.load(run).adapted is None


def test_a_small_budget_warns(run, capsys):
    assert main(["adapt", str(run), "--budget", "1"]) == 0
    out, err = capsys.readouterr()
    assert "Chosen in 1 episode" in out and "cannot try each of the 3 skills" in err


@pytest.mark.parametrize(
    "change", [{"format": 99}, {"skills": {"a": 7}}, {"skills": {"z": 0}}, {"skills": 1}, None]
)
def test_an_unusable_choice_is_reported_and_can_be_replaced(run, caplog, change):
    path, team = run / "adapted.json", mava_ext.load(run)
    team.adapt(env_args={"wants": [2, 1]}, budget=3)
    text = path.read_text()
    path.write_text(json.dumps(json.loads(text) | change) if change else text[:20])
    assert mava_ext.load(run).adapted is None and "Run adapt again" in caplog.text
    team.adapt(budget=3)
    assert mava_ext.load(run).adapted["skills"] == {"a": 0, "b": 0}


def test_a_choice_from_an_older_checkpoint_is_dropped(run, caplog):
    mava_ext.load(run).adapt(env_args={"wants": [2, 1]}, budget=3)
    mava_ext.resume(run, 5, progress=False)
    team = mava_ext.load(run)
    assert team.adapted is None and "chosen at step 0" in caplog.text
    assert team.act(SEEN) == team.act(SEEN, skills=0)


def test_a_choice_for_other_weights_of_the_same_step_is_dropped(run, tmp_path_factory):
    mava_ext.load(run).adapt(budget=3)
    other = make_run(tmp_path_factory.mktemp("other"), weights=None)
    (other / "adapted.json").write_bytes((run / "adapted.json").read_bytes())
    assert mava_ext.load(run).adapted and mava_ext.load(other).adapted is None


def test_a_choice_follows_its_environments_file_to_another_folder(run, tmp_path_factory):
    files = [tmp_path_factory.mktemp("project") / "mine.py" for _ in range(2)]
    for file in files:
        file.write_text("from tests.systems.made_runs import Walkers")
    mava_ext.load(run).adapt(f"{files[0]}:Walkers", budget=3)
    assert mava_ext.load(run).evaluate(3, f"{files[1]}:Walkers")["return"] == 4


def test_the_default_budget_tries_every_skill(tmp_path):
    team = mava_ext.load(make_run(tmp_path / "many", weights=None, **{"skills.count": 24}))
    assert {trial["skills"]["a"] for trial in team.adapt()["tried"]} == set(range(24))


def test_a_failed_save_names_the_skills_and_leaves_no_litter(run):
    (run / "adapted.json").mkdir()
    before = contents(run)
    with pytest.raises(UsageError, match=r'Cannot write.*"a": 2, "b": 1'):
        mava_ext.load(run).adapt(env_args={"wants": [2, 1]}, budget=3)
    assert contents(run) == before


def test_mistakes_are_named(run, tmp_path):
    with pytest.raises(UsageError, match="has no skills"):
        mava_ext.load(make_run(tmp_path / "sac", algo="sac", weights=None)).adapt()
    with pytest.raises(UsageError, match="budget should be"):
        mava_ext.load(run).adapt(budget=0)
    with pytest.raises(UsageError, match="does not fit this team"):
        mava_ext.load(run).adapt(env_args={"names": "abc"})


def test_a_gymnasium_team_takes_a_bare_observation_and_skill(tmp_path):
    team = mava_ext.load(make_run(tmp_path / "run", "MountainCar-v0"))
    assert [team.act(np.zeros(2), skills=skill) for skill in (2, 0, 1)] == [2, 0, 1]
