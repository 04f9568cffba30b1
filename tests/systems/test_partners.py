"""Training beside partners whose every action is known."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

import mava_ext
from mava_ext.assembly.saved import saved_state
from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.updates import Updates, initial_state
from mava_ext.config.request import read_request
from mava_ext.envs.jax_env import JaxEnv, JaxStep
from mava_ext.errors import UsageError
from mava_ext.runs.checkpoints import Counters
from mava_ext.runs.folder import RunFolder
from mava_ext.specs import AgentSpec, TeamSpec
from mava_ext.training import starting
from tests.systems.cues import TINY, assert_close
from tests.systems.made_runs import make_run
from tests.systems.test_crossplay import always

GREETINGS = f"{__name__}:Greetings"
LEARNING = TINY | {"steps": 1600, "n_step": 1, "env_workers": 0, "checkpoint.replay": True}
LEARNING |= {"warmup_steps": 400, "sac.temperature": 0.2}


class Greetings(JaxEnv):
    """Agents see how the next one last greeted them, and earn 1 for greeting as it does now."""

    episode_limit = 5

    def __init__(self, agents="ab"):
        each = AgentSpec(specs.Array((3,), np.float32), specs.DiscreteArray(3))
        self.spec = TeamSpec(dict.fromkeys(agents, each))

    def reset(self, key):
        return jnp.int32(0), dict.fromkeys(self.spec.agents, jnp.zeros(3))

    def step(self, key, state, actions):
        agents = list(self.spec.agents)
        other = {a: actions[b] for a, b in zip(agents, [*agents[1:], agents[0]], strict=True)}
        seen = {a: jax.nn.one_hot(other[a], 3) for a in agents}
        rewards = {a: 1.0 * (actions[a] == other[a]) for a in agents}
        return JaxStep(state, seen, rewards, dict.fromkeys(agents, False))


def contents(run):
    return {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}


@pytest.fixture(scope="module", params=["compiled", pytest.param("host", marks=pytest.mark.slow)])
def trained(request, tmp_path_factory):
    """A team whose partners were the three skills of a run that has since been removed."""
    folder = tmp_path_factory.mktemp("partners")
    before = contents(source := make_run(folder / "skills", GREETINGS))
    settings = LEARNING | {"loop": request.param, "evaluation": {"episodes": 16, "every": 0}}
    team = mava_ext.train(GREETINGS, out=folder / "run", partners={"runs": [source]}, **settings)
    assert contents(source) == before
    shutil.rmtree(source)
    return team


def test_it_answers_every_greeting_in_either_seat(trained, tmp_path):
    team, stranger = mava_ext.load(trained.path), make_run(tmp_path, GREETINGS)
    returns = np.array(mava_ext.crossplay([team, stranger], 1, each_skill=True)["returns"])
    assert returns[0, 1:].min() >= 4 and returns[1:, 0].min() >= 4 and returns[1, 2] == 0
    assert 4 <= trained.scores["return"] < 5
    assert team.act({"b": np.float32([0, 0, 1])}) == {"b": 2}


def test_what_a_partner_did_is_not_learned_from(trained):
    folder = RunFolder(trained.path)
    system = type(trained._system)(trained.config, trained.spec)
    state = saved_state(system, folder.checkpoint("last"))
    rows = folder.checkpoints.newest().read("replay", system.blank_row, rows=True)
    (group,), update = rows.groups, jax.jit(Updates(system).update)
    theirs = group.notes["played_by_partner"]
    assert (theirs.sum(axis=1) == 1).all() and 0.3 < theirs[:, 0].mean() < 0.7

    def learned(paid):
        changed = rows._replace(groups=(group._replace(rewards=group.rewards + 100 * paid),))
        return update(state, jax.random.key(0), changed)[0].learners

    assert_close(learned(theirs), learned(theirs & False))
    with pytest.raises(AssertionError):
        assert_close(learned(~theirs), learned(theirs & False))


@pytest.mark.slow
@pytest.mark.parametrize("trained", ["host"], indirect=True)
def test_it_resumes_without_its_partners_folders(trained, tmp_path):
    run = shutil.copytree(trained.path, tmp_path / "run")
    assert 4 <= mava_ext.resume(run, 1700, progress=False).scores["return"] < 5


def test_runs_checkpoints_and_seats_are_drawn_evenly_and_last_an_episode(tmp_path):
    """One run takes action 0 at its first checkpoint and 1 at its last; another takes action 2."""
    three, apart = {"env_args": {"agents": "abc"}}, {"groups": {"middle": {"agents": ["b"]}}}
    growing = RunFolder(make_run(tmp_path / "growing", GREETINGS, "sac", always(2), **three))
    for step in (1, 2):
        state = saved_state(mava_ext.load(growing.path)._system, growing.checkpoint(0))
        state.learners[0].actor.params["policy_0"]["b"][..., step - 1] = 500
        growing.checkpoints.save(Counters(step), {"state": state}, keep=9)
    other = make_run(tmp_path / "other", GREETINGS, "sac", always(2), **three, **apart)
    partners = {"runs": [growing.path, other], "self_play": 0.25}
    settings = {"env": GREETINGS, "partners": partners, "network.hidden": [], **three}
    new = starting.NewRun(read_request(None, settings))
    system, borrowed = new.system, new.borrowed
    key, count = derive_key(0, "shapes"), 2000
    fresh = jax.eval_shape(lambda: initial_state(system, key))
    state, _ = borrowed.first_state(
        system, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), fresh)
    )
    policy, (view,) = system.learner.policy(state.learners), system.codec.blank_frame(count).groups

    def act(tick, moves, memory):
        views = [view._replace(acting=~view.acting, moves=view.moves + moves)]
        decision = system.act(
            policy, key, tick, views, system.blank_skills(count), memory, "greedy"
        )
        taken = decision.notes[0]["played_by_partner"]
        return np.where(taken, decision.actions[0].discrete[..., 0], -1), decision.memory

    first, memory = act(1, 0, system.learner.initial_memory(count))
    assert (act(2, 1, memory)[0] == first).all() and (act(2, 0, memory)[0] != first).any()
    partnered = first[(first >= 0).any(axis=1)]
    assert len(partnered) / count == pytest.approx(0.75, abs=0.04)
    assert ((partnered == -1).sum(axis=1) == 1).all()
    np.testing.assert_allclose((partnered == -1).mean(axis=0), 1 / 3, atol=0.04)
    shares = np.bincount(partnered.max(axis=1)) / len(partnered)
    np.testing.assert_allclose(shares, [0.25, 0.25, 0.5], atol=0.04)


@pytest.mark.parametrize(
    ("agents", "settings", "message"),
    [
        ("abc", {}, "agent 'c' is new"),
        ("ac", {}, "agent 'b' is missing"),
        ("ab", {"partners.seats": 2}, "Partners need a seat"),
        ("ab", {"central_critic": True}, "central_critic assumes"),
        ("ab", {"algo": "dqn", "mixer": "vdn"}, "mixer assumes"),
    ],
)
def test_partners_that_do_not_fit_are_refused(tmp_path, agents, settings, message):
    run = make_run(tmp_path / "source", GREETINGS, env_args={"agents": agents})
    with pytest.raises(UsageError, match=message):
        mava_ext.train(GREETINGS, out=tmp_path / "run", **{"partners.runs": run}, **settings)
    assert not (tmp_path / "run").exists()
