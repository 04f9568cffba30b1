"""`Team.act` and `Team.actor`, in somebody else's loop."""

import functools

import jax.export
import numpy as np
import pytest

import mava_ext
from mava_ext.datasets import read_spec
from mava_ext.errors import UsageError
from tests import toys
from tests.systems.made_runs import make_run

PLACE = {"place": np.zeros(2, np.float32)}
BOTH = {"rover_0": PLACE, "rover_1": PLACE}
UNWATCHED = {"evaluation": {"episodes": 0}, "env_workers": 0}
ROVERS = {"env_args": {"names": list(BOTH)}}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return mava_ext.load(make_run(tmp_path_factory.mktemp("run"), **ROVERS))


@pytest.fixture(scope="module")
def uniform(tmp_path_factory):
    run = make_run(tmp_path_factory.mktemp("run"), algo="sac", weights=None, **ROVERS)
    return mava_ext.load(run)


def test_an_actor_keeps_its_skills_until_it_is_given_others(team):
    actor = team.actor(skills={"rover_0": 2, "rover_1": 1})
    assert actor.act(BOTH, skills=0) == {"rover_0": 0, "rover_1": 0}
    actor.reset()
    assert actor.act(BOTH) == {"rover_0": 2, "rover_1": 1}
    actor.reset(skills=2)
    assert actor.act({"rover_1": PLACE}) == {"rover_1": 2}


def test_a_seed_decides_what_is_sampled(uniform):
    def samples(seed):
        actor = uniform.actor(greedy=False, seed=seed)
        return [actor.act(BOTH)["rover_0"] for _ in range(30)]

    assert samples(1) == samples(1) != samples(2) and samples(None) != samples(None)
    assert set(samples(1)) == {0, 1, 2}
    for seed, kinds in ((3, 1), (None, 3)):
        drawn = {uniform.act(BOTH, greedy=False, seed=seed)["rover_0"] for _ in range(30)}
        assert len(drawn) == kinds
    with pytest.raises(UsageError, match="seed should be"):
        uniform.actor(seed=-1)


@pytest.mark.parametrize("typo", ["rover1", "Rover_1", "rover_2"])
def test_a_mistyped_id_is_refused(team, typo):
    with pytest.raises(UsageError, match=f"no agent '{typo}'. Did you mean 'rover_1'"):
        team.act({"rover_0": PLACE, typo: PLACE})


def test_other_entries_get_one_warning_and_the_libraries_own_get_none(team, caplog):
    assert list(team.act(BOTH | {"world_state": 0, "common": 0, "__all__": 0})) == list(BOTH)
    assert not caplog.text
    for _ in range(2):
        assert list(team.act({"rover_0": PLACE, "weather": 3})) == ["rover_0"]
    assert caplog.text.count("no agent 'weather'") == 1


def test_smerls_policy_for_the_task_alone_can_be_played(team, tmp_path):
    def north_without_a_skill(learners):
        layer = learners[0].inner.actor.params["policy_0"]
        layer["b"][:, 1], layer["w"][:, -3:, 0] = 1, 50

    options = {"algo": "diayn-smerl", "weights": north_without_a_skill, "smerl.target": "auto"}
    smerl = mava_ext.load(make_run(tmp_path, env_args={"wants": [1, 1]}, **options))
    assert smerl.act({"a": PLACE, "b": PLACE}, skills={"a": "task", "b": 2}) == {"a": 1, "b": 0}
    scores = smerl.evaluate(3, skills="task")
    assert (scores["return"], "skills" in scores, smerl.evaluate(3)["return"]) == (4, False, 0)
    with pytest.raises(UsageError, match="no policy for the task alone"):
        team.act(BOTH, skills="task")


class PartlyMasked(toys.Masked):
    """Agents `masked` get a mask from step `first` on."""

    def __init__(self, masked="ab", first=0):
        super().__init__("info")
        self.masked, self.first = masked, first

    def info(self, agent):
        return super().info(agent) if agent in self.masked and self.t >= self.first else {}

    def reward(self, agent, action):
        return 0.0


def partly_masked(out, **args):
    options = {"out": out, "env_args": args, "progress": False} | UNWATCHED
    return mava_ext.load(mava_ext.train(PartlyMasked, "random", 4, num_envs=1, **options).path)


@pytest.mark.parametrize("masked", ["ab", "b"])
def test_acting_without_a_mask_of_training_is_refused_for_any_agent(tmp_path, masked):
    team, (seen, infos) = partly_masked(tmp_path, masked=masked), PartlyMasked(masked).reset()
    assert {team.act(seen, infos=infos)["b"] for _ in range(30)} == {0, 2}
    for act in (team.act, team.actor().act, functools.partial(team.policy(), team.params)):
        with pytest.raises(UsageError, match="trained with an action mask"):
            act(seen)
        with pytest.raises(UsageError, match="'b' was trained with an action mask"):
            act(seen, infos=infos | {"b": {}})
    if masked == "b":
        assert team.act({"a": seen["a"]}).keys() == {"a"}


def test_a_mask_that_first_comes_after_reset_is_asked_for_and_exported(tmp_path):
    team, (seen, infos) = partly_masked(tmp_path / "run", first=2), PartlyMasked(first=2).reset()
    assert team.act(seen, infos=infos).keys() == {"a", "b"}
    with pytest.raises(UsageError, match="trained with an action mask"):
        team.act(seen)
    file = jax.export.deserialize(bytearray(team.export(tmp_path / "team.jax").read_bytes()))
    only = {"a": np.arange(3) == 1, "b": np.arange(3) == 2}
    assert file.call(seen, masks=only) == {"a": 1, "b": 2}

    options = {"out": tmp_path / "data", "episodes": 1, "progress": False}
    assert read_spec([mava_ext.record(team, **options)]).masked == dict.fromkeys("ab", "sometimes")


def test_a_notebook_shows_a_summary_in_which_names_stay_text(tmp_path):
    lines = [{"step": 0, "eval_return": 1.25}, {"step": 9, "eval_return": 7.0}]
    run = make_run(tmp_path / "<i>", env_args={"names": ["<b>x", "<b>y"]}, metrics=lines)
    team = mava_ext.load(run)
    shown = team._repr_html_()
    assert "&lt;b&gt;x, &lt;b&gt;y" in shown and "<i>" not in shown and "returned 1.25" in shown
    assert "<td>diayn</td><td>3</td><td>36</td>" in shown
    assert repr(team).startswith("<Team: 2 agents trained on tests.") and team.metrics == lines
