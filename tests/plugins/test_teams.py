"""Plug-ins that look across agents or entities: group learners, team updates and encoders."""

import dataclasses
import itertools
from pathlib import Path

import jax
import numpy as np
import pytest
from dm_env import specs

import mava_ext
from mava_ext.assembly.system import System
from mava_ext.assembly.updates import Updates, initial_state
from mava_ext.config.settings import Config
from mava_ext.errors import UsageError
from mava_ext.learners import Structure, registry
from mava_ext.learners.team import TeamUpdate
from mava_ext.specs.observations import ObservationCodec, ObservationConfig
from tests.learners.batches import differs
from tests.plugins.bandit import Bandit
from tests.plugins.teams import AGENTS, CUES, Swap
from tests.systems.cues import TINY

FILE = Path(__file__).with_name("teams.py")
SWAP, CROWD = "tests.plugins.teams:Swap", "tests.plugins.teams:Crowd"


def test_a_group_learner_learns_what_no_agent_sees_alone(tmp_path):
    wrappers = {"normalize_observations": True, "normalize_rewards": True}
    settings = TINY | wrappers | {"algo": f"{FILE}:Listener", "evaluation.episodes": 4}
    team = mava_ext.train(SWAP, steps=600, out=tmp_path, **settings)
    assert team.scores["return"] == Swap.episode_limit
    loaded = mava_ext.load(tmp_path)
    for ann, bob in itertools.product(range(CUES), repeat=2):
        assert loaded.act({"ann": ann, "bob": bob}) == {"ann": bob, "bob": ann}


def test_a_group_learner_goes_under_skills_and_history(tmp_path):
    skills = {"learner": f"{FILE}:Listener", "count": 2}
    settings = TINY | {"algo": "diayn", "observation.history": 2, "loop": "host", "env_workers": 0}
    team = mava_ext.train(SWAP, steps=64, out=tmp_path, skills=skills, **settings)
    assert {"skill_reward", "critic_loss"} <= {name for line in team.metrics for name in line}
    assert 0 <= team.evaluate(episodes=4)["snd"] <= 1


def test_a_group_learner_is_told_who_is_present():
    system = System(Config(algo=f"{FILE}:Listener"), Swap.spec)
    team, key = system.learner, jax.random.key(0)
    policy, (view,) = team.policy(system.init(key)), system.codec.blank_frame(64).groups
    view.observation.mask[:] = True
    view.observation.vector[:, 1] = 10 * np.random.default_rng(0).normal(size=(64, CUES))

    def choices_of_ann(bob_acts):
        views = [view._replace(acting=np.tile([True, bob_acts], (64, 1)))]
        given = system.blank_skills(64), team.initial_memory(64)
        decision = system.act(policy, key, 0, views, *given, "greedy")
        return np.unique(decision.actions[0].discrete[:, 0])

    assert len(choices_of_ann(True)) > 1 and len(choices_of_ann(False)) == 1


def test_a_learner_names_its_teams_update(monkeypatch):
    class FirstGroupOnly(TeamUpdate):
        def init(self, key):
            return np.int32(0)

        def update(self, state, learners, key, batch):
            updated, metrics = self.team.update(learners, key, batch)
            return state + 1, (updated[0], *learners[1:]), metrics

    class InTurn(Bandit):
        needs = dataclasses.replace(Bandit.needs, team_update="first")

    monkeypatch.setattr(registry, "_registered", {"first": FirstGroupOnly, "turns": InTurn})
    groups = {agent: {"agents": [agent]} for agent in AGENTS}
    system, key = System(Config(algo="turns", groups=groups), Swap.spec), jax.random.key(0)
    before = initial_state(system, key)
    rows = jax.tree.map(lambda x: np.ones((2, *x.shape), x.dtype), system.blank_row)
    after, _ = jax.jit(Updates(system).update)(before, key, rows)
    assert after.mixer == 1
    assert list(map(differs, before.learners, after.learners)) == [True, False]

    groups["bob"]["algo"] = "dqn"
    with pytest.raises(UsageError, match=r"one way.*first.*independent"):
        System(Config(algo="turns", groups=groups), Swap.spec)


@pytest.mark.slow
def test_an_encoder_serves_the_policy_and_the_critics(tmp_path):
    settings = TINY | {"algo": "sac", "network.encoder": f"{FILE}:Pool", "pool.width": 5}
    mava_ext.train(CROWD, steps=600, out=tmp_path, **settings)
    team = mava_ext.load(tmp_path)
    embeddings = [
        jax.tree_util.keystr(path)
        for path, leaf in jax.tree_util.tree_leaves_with_path(team._learners)
        if leaf.shape[-2:] == (1, 5) and "encoder/point" in jax.tree_util.keystr(path)
    ]
    assert all(any(part in name for name in embeddings) for part in ("actor", "critic"))
    for sign, order in itertools.product((-1, 1), itertools.permutations([3, -1, -0.5])):
        seen = {"mood": 1, "points": sign * np.float32(order)[:, None]}
        assert team.act({"ann": seen}) == {"ann": int(sign > 0)}


def test_the_structure_finds_each_entry_in_the_vector():
    spec = {
        "camera": specs.BoundedArray((8, 8, 3), np.uint8, 0, 255),
        "mood": specs.DiscreteArray(3),
        "world": {"points": specs.Array((2, 2), np.float32)},
    }
    codec = ObservationCodec(spec, ObservationConfig(), "ann")
    points = np.float32([[[1, 2], [3, 4]]])
    vector, _ = codec.encode([np.array([2]), points, np.zeros((1, 8, 8, 3), np.uint8)], (1,))
    structure = Structure.of(codec)
    entries, rest = structure.split(np.hstack([vector, [[9]]]))
    assert {name: x.tolist() for name, x in entries.items()} == {
        "mood": [[0, 0, 1]],
        "world.points": points.tolist(),
    }
    assert rest.tolist() == [[9]] and structure.images == ("camera",)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (SWAP, {"algo": f"{FILE}:ForgetsAgents"}, r"ForgetsAgents.*fails in act.*\[B, N, "),
        (CROWD, {"network.encoder": f"{FILE}:Unpooled"}, "Unpooled.*fails in __call__.*shape"),
        (CROWD, {"network.encoder": "mlp"}, "'mlp' is no encoder"),
    ],
)
def test_a_mistake_is_refused_before_training(env, settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        mava_ext.train(env, out=tmp_path / "run", **TINY | settings)
    assert not (tmp_path / "run").exists()
