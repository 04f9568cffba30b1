"""`init_from`: a new run starts by doing what the earlier one did."""

import json

import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.updates import initial_state
from mava_ext.cli import main
from mava_ext.config.request import read_request
from mava_ext.errors import UsageError
from mava_ext.play.team import Team
from mava_ext.training import starting
from tests.systems.cues import CUES, assert_close
from tests.systems.made_runs import WALKERS, make_run
from tests.systems.test_playing import ann_follows_cues

PLACES = 3 * np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
SHARED = {"share_weights": True}


def scramble(learners):
    rng = np.random.default_rng(0)
    for path, leaf in jax.tree_util.tree_leaves_with_path(learners):
        if leaf.dtype.kind == "f":
            values = rng.normal(size=leaf.shape)
            leaf[...] = 1 + values**2 if "variance" in str(path) else values


def earlier(folder, algo="sac", **settings):
    return mava_ext.load(
        make_run(folder, WALKERS, algo, scramble, **{"network.hidden": [32]}, **settings)
    )


def started(source, **settings):
    """The new run's team before its first step, and what it kept. Fresh weights are all 1."""
    request = read_request(None, {"env": WALKERS, "init_from": source.path, **settings})
    new = starting.NewRun(request)
    system, borrowed = new.system, new.borrowed
    shapes = jax.eval_shape(lambda: initial_state(system, derive_key(0, "shapes")))
    fresh = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes)
    state, report = borrowed.first_state(system, fresh)
    return Team(system, state.learners, source.path), state, next(iter(report.values()))


def actions(team, agent="a", skills=None):
    answer = jax.jit(team.policy(skills))(team.params, {agent: {"place": PLACES}})
    chosen = (answer[0] if team._system.has_memory else answer)[agent].tolist()
    assert len(set(chosen)) > 1
    return chosen


def test_it_takes_the_settings_and_weights_but_no_momentum(tmp_path):
    source = earlier(tmp_path, "dqn", discount=0.5)
    team, state, report = started(source, env_args={"wants": [1, 1]})
    assert (team.config.algo, team.config.discount, team.config.dqn.epsilon_decay) == (
        "dqn",
        0.5,
        0,
    )
    assert_close(team.params[0][0], source.params[0][0])
    assert all((x == 1).all() for x in jax.tree.leaves(state.learners[0].critic.optimiser))
    assert report == {"kept": ["critic", "target"], "afresh": []}


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("sac", {"normalize_observations": True, "observation.history": 2, **SHARED}),
        ("ppo", {"network.memory": 4}),
    ],
)
def test_every_new_skill_starts_as_the_plain_policy(tmp_path, algo, settings):
    source = earlier(tmp_path, algo, **settings)
    team, _, report = started(source, algo="diayn-smerl")
    assert actions(team, "b", 1) == actions(source, "b")
    assert "skill model" in report["afresh"]


@pytest.mark.parametrize(("algo", "skill"), [("diayn", 0), ("diayn-smerl", "task")])
def test_a_plain_learner_starts_as_one_skill(tmp_path, algo, skill):
    source = earlier(tmp_path, algo)
    team, _, report = started(source, algo="sac")
    assert actions(team) == actions(source, skills=skill) != actions(source, skills=2)
    assert not report["afresh"]


def test_more_agents_share_the_weights_and_a_central_critic_starts_afresh(tmp_path):
    source = earlier(tmp_path, central_critic=True, **SHARED)
    team, _, report = started(source, env_args={"names": "abcd"})
    assert actions(team, "b") == actions(source, "b") and actions(team, "c") == actions(team, "d")
    assert "actor" in report["kept"] and report["afresh"] == ["critic", "target"]


def test_separate_weights_come_from_the_agent_with_that_id_or_from_its_group(tmp_path):
    source = earlier(tmp_path, **SHARED)
    team, _, _ = started(source, env_args={"names": "bac"}, share_weights=False)
    assert actions(team, "b") == actions(team, "c") == actions(source, "b") != actions(source, "a")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network.hidden": [8]}, r"it holds \(32,\), and this run needs \(8,\)"),
        ({"algo": "ppo"}, "It was trained with sac"),
        ({"env_args": {"key": "spot"}}, "has observations .*spot.*, not .*place"),
        ({"normalize_observations": True}, "normalize_observations = True, not False"),
        ({"init_step": "best"}, "no best checkpoint"),
    ],
)
def test_what_cannot_be_kept_is_refused_with_the_difference(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        started(earlier(tmp_path), **settings)


@pytest.mark.parametrize("loop", [pytest.param("compiled", marks=pytest.mark.slow), "host"])
def test_warm_up_follows_the_policy_and_the_run_says_what_it_kept(tmp_path, loop, capsys):
    source, out = make_run(tmp_path / "source", CUES, "sac", ann_follows_cues), tmp_path / "run"
    settings = f"loop={loop} env_workers=0 evaluation.episodes=0 log_every=1000 num_envs=4"
    words = ["--env", CUES, "--env-arg", "death=0", "--steps", "240", "--out", str(out)]
    words += [f"--set={setting}" for setting in settings.split()]
    assert main(["train", *words, "--init-from", str(source)]) == 0
    (line,) = mava_ext.load(out).metrics
    assert line["train_return/ann"] == 6 and line["train_return/bob"] < 3
    assert "Kept: actor, critic" in capsys.readouterr().err
    assert "actor" in next(iter(json.loads((out / "init_from.json").read_text()).values()))["kept"]
