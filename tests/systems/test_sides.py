"""Games with opposed sides: each gets its own figures, and sits together."""

import json
import re

import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.cli import main
from mava_ext.config.request import read_request
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.evaluation.sides import evaluate_in_training, find_sides
from mava_ext.training import starting
from tests import toys
from tests.envs.jax_toys import Lives
from tests.systems import tiny_runs
from tests.systems.made_runs import make_run
from tests.systems.test_crossplay import always

TUG = f"{__name__}:Tug"
HIDDEN = {"side_0": ["p0", "p2"], "side_1": ["p1", "p3"]}
FORGED = "x\nforged\x1b[2J[bold]"


class Tug(toys.Scripted):
    """At each of 4 steps, an agent earns the mean action of its side, less that of the other.

    An agent's side is its entry in `signs`.
    """

    def __init__(self, names=("p0", "p1", "p2", "p3"), signs=(1, -1, 1, -1), pay=1.0):
        super().__init__(dict.fromkeys(names, (0, 4)))
        self.signs, self.pay = dict(zip(names, signs, strict=True)), pay

    def observation(self, agent):
        return self.rng.random(1, np.float32)

    def reward(self, agent, action):
        moves = self.received[-1]
        ours, theirs = (
            np.mean([moves[x] for x in moves if self.signs[x] == sign * self.signs[agent]])
            for sign in (1, -1)
        )
        return self.pay * float(ours - theirs)


class Counted(tiny_runs.Noisy):
    """Both agents earn the first one's action."""

    resets = 0

    def reset(self, seed=None, options=None):
        Counted.resets += 1
        return super().reset(seed, options)

    def reward(self, agent, action):
        return float(self.received[-1]["a"])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return [make_run(folder / str(x), TUG, "sac", always(x)) for x in (2, 0)]


def test_cross_play_seats_a_side_together_and_reports_its_return(runs, capsys):
    result = mava_ext.crossplay(runs, 2)
    assert result["sides"] == HIDDEN and result["row_agents"] == ["p0", "p2"]
    assert result["returns"] == [[0, 8], [-8, 0]] and result["stderr"] == [[0, 0], [0, 0]]
    assert main(["crossplay", *map(str, runs), "--episodes", "2", "--seat", "p1"]) == 0
    out = capsys.readouterr().out
    assert "-4.00 ± 0.00" in out and "the row's side" in out


def test_a_sides_error_is_that_of_its_own_returns(tmp_path):
    result = mava_ext.crossplay([make_run(tmp_path, TUG, "random", None)], 100)
    # Each of 4 steps adds the variance of two means of two uniform choices among three.
    assert result["stderr"][0][0] == pytest.approx((4 * 2 / 3 / 100) ** 0.5, rel=0.25)
    assert result["column_stderr"] == result["stderr"]


class OneSided(Tug):
    """Only the actions of p0 and p2 count, so the other side can do nothing about its loss."""

    def reward(self, agent, action):
        return self.signs[agent] * float(self.received[-1]["p0"] + self.received[-1]["p2"]) / 2


class Ring(toys.Scripted):
    """Each of three agents earns its own action, less the next one's."""

    def __init__(self):
        super().__init__(dict.fromkeys("abc", (0, 4)))

    def reward(self, agent, action):
        moves = self.received[-1]
        return float(moves[agent] - moves[{"a": "b", "b": "c", "c": "a"}[agent]])


@pytest.mark.parametrize(("env", "sides"), [(TUG, 2), (f"{__name__}:Ring", 0)])
def test_the_progress_bar_does_not_average_opponents(env, sides, tmp_path, capsys):
    settings = {"env_workers": 0, "num_envs": 1, "log_every": 64, "evaluation.episodes": 0}
    mava_ext.train(env, "random", 96, out=tmp_path, **settings)
    last = capsys.readouterr().err.splitlines()[-1]
    returns = [float(x) for x in re.findall(r"return of \S+ (\S+)", last)]
    assert "96/96" in last and last.count("return") == len(returns) == sides
    assert all(returns) and sum(returns) == 0


def test_a_run_is_judged_by_each_side_against_random_opponents(tmp_path, caplog, capsys):
    settings = {"steps": 1024, "num_envs": 8, "log_every": 128, "discount": 0.5}
    team = tiny_runs.train(
        tmp_path,
        f"{__name__}:OneSided",
        algo="dqn",
        dqn={"learning_rate": 0.01, "target_update_every": 4},
        replay={"size": 1024},
        checkpoint={"every": 0},
        evaluation={"every": 256, "episodes": 10},
        **settings,
    )
    (warning,) = caplog.messages
    assert "the side side_1 ends no better than a random policy" in warning
    last = team.metrics[-1]
    assert team.scores["return"] == 0
    assert last["eval_return"] == (last["eval_side/side_0"] + last["eval_side/side_1"]) / 2
    assert last["eval_side/side_0"] == 8 and last["random_side/side_0"] == pytest.approx(4, abs=1)
    assert last["eval_side/side_1"] == team.scores["sides"]["side_1"]["against_fixed"]["return"]
    scores = {line["step"]: line["eval_return"] for line in team.metrics if "eval_return" in line}
    assert scores[mava_ext.load(tmp_path, step="best").step] == max(scores.values())
    assert len(set(scores.values())) > 2

    assert main(["evaluate", str(tmp_path), "--episodes", "2"]) == 0
    rows = map(str.split, capsys.readouterr().out.splitlines())
    assert ["side_1", "p1,", "p3", "-8.00", "±", "0.00"] in rows


def test_a_team_that_shares_its_reward_plays_no_episode_to_find_sides(tmp_path):
    def resets(name, **given):
        Counted.resets, settings = 0, {"algo": "random", "steps": 16, "evaluation": {"episodes": 1}}
        tiny_runs.train(tmp_path / name, f"{__name__}:Counted", **settings, **given)
        return Counted.resets

    assert resets("found") == resets("told", sides={"all": ["a", "b"]})


class JaxTug(Lives):
    """One step, which pays each agent its action, 0 or 2, less the other's."""

    def __init__(self):
        super().__init__({"a": 1, "b": 1}, limit=1)

    def step(self, key, state, actions):
        lead = 1.0 * (actions["a"] - actions["b"])
        return super().step(key, state, actions)._replace(rewards={"a": lead, "b": -lead})


def test_compiled_play_finds_sides_and_replaces_only_their_opponents(tmp_path):
    team = mava_ext.load(make_run(tmp_path, f"{__name__}:JaxTug", "sac", always(2)))
    with Player(team._system, EnvSource(JaxTug), 16, 0) as player:
        sides = find_sides(player, team.params)
        scores = evaluate_in_training(player, team.params, 200, sides)["sides"]
    assert sides == {"a": ("a",), "b": ("b",)}
    for side in scores.values():
        assert side["return"] == 0 and side["against_fixed"]["return"] == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("seats", [1, 2])
def test_partners_leave_the_learner_one_whole_side(runs, seats):
    partners = {"runs": runs[0], "seats": seats}
    request = read_request(None, {"env": TUG, "partners": partners, "network.hidden": []})
    system, key = starting.NewRun(request).system, jax.random.key(0)
    policy = jax.eval_shape(lambda: system.learner.policy(system.init(key)))
    policy = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), policy)
    given = system.codec.blank_frame(64).groups, system.blank_skills(64)
    decision = system.act(policy, key, 0, *given, system.learner.initial_memory(64), "greedy")
    taken = np.unique(decision.notes[0]["played_by_partner"], axis=0)
    assert taken.tolist() == [[False, True, False, True], [True, False, True, False]]


def test_a_learner_with_partners_is_judged_without_them(runs, tmp_path):
    """The partner always plays 2, which wins 4, and the learner 0, which loses 4."""
    settings = {"env": TUG, "partners.runs": runs[0], "network.hidden": []}
    new = starting.NewRun(read_request(None, settings))
    system, borrowed = new.system, new.borrowed
    shapes = jax.eval_shape(lambda: system.learner.policy(system.init(jax.random.key(0))))
    own = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes[0])
    theirs = jax.tree.map(lambda x: x[None], borrowed.partners[0])
    with Player(system, EnvSource(TUG), 10, 0) as player:
        scores = evaluate_in_training(player, (own, (theirs,)), 20, system.sides)["sides"]
    assert [x["against_fixed"]["return"] for x in scores.values()] == pytest.approx([-4, -4], abs=1)


def inspect(capsys, *words):
    assert main(["inspect", *words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)["sides"]


def test_inspect_shows_sides(capsys):
    assert inspect(capsys, "classic/tictactoe") == {x: [x] for x in ("player_1", "player_2")}
    assert inspect(capsys, "mpe/simple_spread") == {}
    assert main(["inspect", TUG]) == 0
    assert "Sides: side_0 (p0, p2) against side_1 (p1, p3)" in capsys.readouterr().out


def test_the_setting_decides_where_rewards_cannot_or_should_not(tmp_path, capsys):
    words = "--set", 'sides.x=["p0","p3"]', "--set", 'sides.y=["p1","p2"]'
    assert inspect(capsys, TUG, "--env-arg", "pay=0") == {}
    assert inspect(capsys, TUG, "--env-arg", "pay=0", *words) == {
        "x": ["p0", "p3"],
        "y": ["p1", "p2"],
    }
    together = make_run(tmp_path, TUG, "random", None, sides={"all": ["p0", "p1", "p2", "p3"]})
    result = mava_ext.crossplay([together], 2)
    assert result["sides"] == {} and result["returns"] == [[0]]


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        ({"x": ["p0", "p1"], "y": ["p2"]}, "'p3' on no side"),
        ({"x": ["p0", "p1"], "y": ["p1", "p2", "p3"]}, "'p1' more than once"),
        ({"x": ["p0", "p1"], "y": ["p2", "p33"]}, "side 'y'.*no agent 'p33'.*'p3'"),
        ({"x": ["p0", "p1", "p2", "p3"], "y": []}, "'y' has no agents"),
    ],
)
def test_sides_that_do_not_fit_the_agents_are_refused(tmp_path, sides, message):
    with pytest.raises(UsageError, match=message):
        mava_ext.train(TUG, "random", 8, out=tmp_path / "run", sides=sides)
    assert not (tmp_path / "run").exists()


def test_sides_that_only_training_shows_are_found_then(tmp_path):
    """Random play never earns anything here, and a frozen team that always plays 2 does."""
    env, evaluation = f"{__name__}:Sparse", {"every": 0, "episodes": 1}
    able = make_run(tmp_path / "able", env, "sac", always(2))
    settings = {"frozen": able, "evaluation": evaluation, "progress": False, "env_workers": 0}
    team = mava_ext.train(env, steps=20, out=tmp_path / "run", **settings)
    assert {name: side["return"] for name, side in team.scores["sides"].items()} == {
        "a": 1,
        "b": -1,
    }


class Sparse(toys.Scripted):
    """`a` wins if it plays 2 at all 20 steps."""

    def __init__(self):
        super().__init__(steps=20)

    def reward(self, agent, action):
        won = self.t == 20 and all(moves["a"] == 2 for moves in self.received[-20:])
        return won * (1.0 if agent == "a" else -1.0)


def test_opposed_skills_can_be_competent_though_their_returns_cancel(tmp_path):
    def play_2(learners):
        learners[0].inner.actor.params["policy_0"]["b"][..., 2] = 50

    sides = {"smerl.target": -100, "skills.count": 2, "sides": HIDDEN}
    team = mava_ext.load(make_run(tmp_path, TUG, "diayn-smerl", play_2, **sides))
    scores = team.evaluate(8)
    assert scores["return"] == 0 and scores["verdict"]["competent"]


def test_names_stay_text_in_tables_and_footers(tmp_path, capsys):
    names = ["p0", FORGED, "p2", "p3"]
    run = str(make_run(tmp_path / FORGED, TUG, "random", None, env_args={"names": names}))
    for words in (
        ["crossplay", run, "--episodes", "2"],
        ["crossplay", run, "--seat", "nobody"],
        ["evaluate", f"{run}/missing"],
        ["inspect", TUG, "--env-arg", f"names={json.dumps(names)}"],
    ):
        main(words)
        printed = "".join(capsys.readouterr())
        assert r"x\nforged\u001b[2J[bold]" in printed
        assert "\x1b" not in printed and not re.search(r"\n\s*forged", printed)
