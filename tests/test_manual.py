"""The manual's commands and Python examples run, page by page and in order, on tiny budgets."""

import functools
import inspect
import json
import re
import shutil
from pathlib import Path

import jax
import pytest

import mava_ext
from benchmarks.tasks.teams import Cover
from mava_ext._code import load_object
from mava_ext.cli import main
from mava_ext.envs.navigation import parallel_env
from mava_ext.learners import registry
from tests.manual import ROOT, blocks, commands

STEPS, EPISODES = 160, 4
TINY = {
    "num_envs": 2,
    "env_workers": 0,
    "warmup_steps": 32,
    "batch_size": 16,
    "replay.min_size": 8,
    "ppo.rollout": 16,
    "aquadem.fit_steps": 8,
    "network.hidden": [8],
    "skills.hidden": [8],
    "evaluation.every": 0,
    "evaluation.episodes": 2,
}
# Examples that need an extra, a server or a stopwatch have their own tests. The rest are synopses.
NOT_RUN = re.compile(
    r"reverb|start_server|launchpad|--launcher|^sweep|^bench|wandb|smax/|overcooked/|rware|playground/|Ant-v5"
    r"|spread_(skills|fast)|kitchen_skills|my_package|\bRUN\b"
)


@pytest.fixture(autouse=True)
def tiny_budgets(tmp_path, monkeypatch):
    """Examples run in an empty project that has the experiment files, and train only briefly."""
    shutil.copytree(ROOT / "systems", tmp_path / "systems")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})

    def briefly(function, *args, **keywords):
        bound = inspect.signature(function).bind(*args, **keywords)
        if function.__name__ == "resume":
            bound.arguments["steps"] = mava_ext.load(bound.arguments["run"]).step + STEPS
        else:
            bound.arguments["steps"] = STEPS
            bound.arguments["settings"] = bound.arguments.get("settings", {}) | TINY
        return function(*bound.args, **bound.kwargs)

    for name in ("train", "trainer", "train_seeds", "resume"):
        monkeypatch.setattr(mava_ext, name, functools.partial(briefly, getattr(mava_ext, name)))


def shortened(words):
    """Of a flag that is given twice, the later counts."""
    if "--resume" in words:
        return [*words, f"--steps={2 * STEPS}"]
    if words[0] == "train":
        tiny = (f"--set={name}={json.dumps(value)}" for name, value in TINY.items())
        return [*words, f"--steps={STEPS}", *tiny]
    plays = words[0] in ("evaluate", "record", "crossplay", "report")
    return [*words, f"--episodes={EPISODES}"] if plays else words


def follow(page, only=None, **names):
    """Runs a page's examples, given the `names` that it assumes. Returns the names they leave."""
    names, count = {"mava_ext": mava_ext, **names}, 0
    for language, code in blocks(ROOT / page):
        if only not in (None, language):
            continue
        if language == "python" and not NOT_RUN.search(code):
            exec(re.sub(r"episodes=\d+", f"episodes={EPISODES}", code), names)
            count += 1
        for words in commands(code) if language == "sh" else []:
            if not NOT_RUN.search(" ".join(words)):
                assert main(shortened(words)) == 0, words
                count += 1
    assert count
    return names


def first_block(page, language):
    return next(code for own, code in blocks(ROOT / page) if own == language)


def test_the_readmes_python_runs_on_the_readers_own_environment(capsys):
    echo = first_block("docs/how-to/environments.md", "python")
    Path("my_env.py").write_text(echo.replace("class Echo", "class MyEnv"))
    assert list(follow("README.md", "python")["actions"]) == ["left", "right"]
    assert "'distinct'" in capsys.readouterr().out


@pytest.mark.slow
def test_getting_started(capsys):
    names = follow("docs/guide/getting-started.md")
    assert re.search(r"return.*skill accuracy.*agent_0.*agent_2", capsys.readouterr().out, re.S)
    assert "agent_2" in Path("first.html").read_text("utf-8")
    assert mava_ext.load("runs/first").step == 2 * STEPS
    assert names["env"].agents == [] and names["actions"]["agent_0"].shape == (2,)


def test_adders():
    names = follow("docs/reference/adders.md", env=parallel_env())
    assert names["batch"].rewards["agent_0"].shape == (256,)


@pytest.mark.slow
def test_own_loop():
    names = follow("docs/how-to/own-loop.md", env=parallel_env())
    assert mava_ext.load("runs/a").step == STEPS and len(names["scores"]["returns"]) == EPISODES


def test_presets(capsys):
    follow("docs/reference/presets.md")
    assert re.search(r"^seed = 3 +# flag", capsys.readouterr().out, re.M)


@pytest.mark.parametrize(
    ("name", "agents"), [("Echo", ["left", "right"]), ("Race", ["hare", "tortoise"])]
)
def test_an_environment_that_the_manual_writes_can_be_played(name, agents):
    team = mava_ext.train(follow("docs/how-to/environments.md", "python")[name], "random")
    assert list(team.scores["agents"]) == agents


@pytest.mark.slow
def test_datasets():
    names = follow("docs/how-to/datasets.md")
    assert len(names["records"]) >= 200 and len(list(Path("runs").iterdir())) == 3


@pytest.mark.slow
def test_extending():
    names = follow("docs/how-to/extending.md", TD3=load_object("systems/custom/learner.py", "TD3"))
    assert names["team"].step == STEPS


@pytest.mark.slow
def test_runs():
    Path("my.toml").write_text(first_block("docs/guide/runs.md", "toml"))
    mava_ext.train(lambda: parallel_env(), "random", out="runs/b")
    names = follow("docs/guide/runs.md", make_env=lambda: parallel_env())
    assert mava_ext.load("runs/a").step == 3 * STEPS and names["team"].step == 2 * STEPS


@pytest.mark.slow
def test_skills():
    team = mava_ext.train("mava_ext/navigation", "diayn")
    names = follow("docs/guide/skills.md", team=team)
    assert names["choice"]["skills"].keys() == names["skills"].keys() == names["goals"].keys()
    assert Path("routes.gif").exists()


@pytest.mark.slow
def test_speed():
    teams = follow("docs/how-to/speed.md", "python")["teams"]
    assert [team.config.seed for team in teams] == [0, 1, 2]


@pytest.mark.slow
def test_the_tutorials_commands():
    """Its Python is run at full length, in tests/reports/test_tutorial.py."""
    Path("rovers.py").write_text(first_block("docs/guide/tutorial.md", "python"))
    follow("docs/guide/tutorial.md", "sh")
    assert all(Path(name).exists() for name in ("rovers.html", "rovers.gif", "follower.jax"))


@pytest.mark.slow
def test_using_a_team():
    for name, algo in {"a": "diayn", "b": "sac", "c": "random", "skilled": "diayn"}.items():
        mava_ext.train("mava_ext/navigation", algo, out=f"runs/{name}")
    names = follow("docs/guide/using-a-team.md", jax=jax, env=parallel_env(), skills=1)
    assert len(names["result"]["returns"]) == 3 and names["team"].config.partners.stored


@pytest.mark.slow
def test_entities():
    names = follow("docs/how-to/entities.md", env=Cover)
    assert len(names["scores"]["agents"]) == 8 and Path("eight.jax").exists()
