"""Messages, HAPPO and the transformer example."""

import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import mava_ext
from mava_ext.assembly.footprint import trace_update
from mava_ext.assembly.system import System
from mava_ext.assembly.updates import Updates, initial_state
from mava_ext.config.request import read_request
from mava_ext.config.resolution import nest, validate
from mava_ext.config.settings import Config
from mava_ext.envs.adapters.zoo_specs import spec_from_spaces
from mava_ext.errors import UsageError
from mava_ext.learners import PPO, registry
from mava_ext.learners.algorithms.happo import HAPPO
from mava_ext.play.team import Team
from tests.plugins.teams import CUES, Swap

MAT = f"{Path(__file__).parents[2]}/systems/custom/team.py:MAT"
SWAP = "tests.plugins.teams:Swap"
QUIET = {"progress": False, "evaluation.every": 0, "checkpoint.every": 0, "discount": 0.5}
PAIR = spaces.Box(-9, 9, (2,)), spaces.Discrete(3)
TRIO = spec_from_spaces(dict.fromkeys("abc", PAIR))
TALK = {"network.messages": 4, "share_weights": True}


def system_of(spec=TRIO, **settings):
    return System(validate(Config, nest(settings)), spec)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"algo": "ppo", "network.messages": 4}, {"algo": MAT, "network.memory": 4}]
)
def test_agents_name_each_others_cue_and_resume_and_export(settings, tmp_path):
    run = mava_ext.train(SWAP, steps=10_000, out=tmp_path / "run", **QUIET, **settings)
    assert run.scores["return"] == Swap.episode_limit
    team = mava_ext.resume(run.path, steps=10_512, progress=False)
    exported = jax.export.deserialize(bytearray(team.export(tmp_path / "a.jax").read_bytes()))
    memory = {"memory": np.zeros(8, np.float32)} if team.config.network.memory else {}
    for ann, bob in itertools.product(np.arange(CUES, dtype=np.int32), repeat=2):
        result = exported.call({"ann": ann, "bob": bob}, **memory)
        assert (result[0] if memory else result) == {"ann": bob, "bob": ann}


@pytest.mark.slow
def test_without_messages_they_stay_at_chance(tmp_path):
    settings = QUIET | {"algo": "ppo", "share_weights": True, "evaluation.episodes": 100}
    team = mava_ext.train(SWAP, steps=10_000, out=tmp_path, **settings)
    assert team.scores["return"] == pytest.approx(Swap.episode_limit / CUES, abs=0.3)


@pytest.mark.parametrize("settings", [{"algo": "ppo", **TALK}, {"algo": MAT}])
def test_only_agents_that_are_present_are_heard(settings):
    system, key = system_of(**settings, normalize_observations=False), jax.random.key(0)
    policy, (view,) = system.learner.policy(system.init(key)), system.codec.blank_frame(4).groups
    view.observation.mask[:] = True
    # The third agent sees something else in the odd rows, and is absent in the last two.
    view.observation.vector[1::2, 2] = 50
    view.acting[:], view.acting[2:, 2] = True, False

    def first_agent(row):
        views = [jax.tree.map(lambda x: x[row : row + 1], view)]
        given = system.blank_skills(1), system.learner.initial_memory(1)
        return system.act(policy, key, 0, views, *given, "greedy").notes[0]["log_prob"][0, 0]

    assert first_agent(0) != first_agent(1) and first_agent(2) == first_agent(3)


def test_an_export_does_not_hear_an_agent_that_is_given_nan(tmp_path):
    system = system_of(algo="ppo", **TALK, normalize_observations=False)
    team = Team(system, system.init(jax.random.key(0)), tmp_path, step=0)
    file = team.export(tmp_path / "a.jax", batched=True)
    exported = jax.export.deserialize(bytearray(file.read_bytes()))
    seen = dict(
        zip("ab", np.random.default_rng(0).normal(size=(2, 99, 2)).astype("f"), strict=True)
    )
    absent, heard = (exported.call(seen | {"c": np.full((99, 2), x, "f")}) for x in (np.nan, 9))
    alone = team.policy()(team.params, seen)
    assert (absent["a"] == alone["a"]).all() and (heard["a"] != alone["a"]).any()


def test_ppos_minibatches_keep_a_steps_agents_together(monkeypatch):
    class Spy(PPO):
        def loss(self, params, batch, targets, advantages):
            steps = batch.observations.vector[:, 0].reshape(-1, 3)
            return 0.0, {"apart": jnp.ptp(steps, axis=1).max()}

    monkeypatch.setattr(registry, "_registered", {"spy": Spy})
    settings = {"algo": "spy", "spy.rollout": 4, "normalize_observations": False}
    for talk, together in ((TALK, True), ({"share_weights": True}, False)):
        system = system_of(**settings, **talk, num_envs=2)
        rows = rollout(system)
        rows.groups[0].observations.vector[:] = np.arange(8).reshape(2, 4, 1, 1)
        assert (updated(system, rows)[2][0]["apart"][0] == 0) == together


def test_messages_go_with_replay_memory_and_a_mixer():
    trace_update(system_of(algo="dqn", mixer="vdn", **TALK, **{"network.memory": 4}))
    trace_update(system_of(algo="diayn", central_critic=True, **TALK))


def rollout(system):
    rows = jax.tree.map(lambda x: np.stack([x, x]), system.blank_row)
    rng = np.random.default_rng(0)
    for group in rows.groups:
        group.valid[:] = group.next_valid[:] = group.observations.mask[:] = True
        group.rewards[:] = rng.normal(size=group.rewards.shape)
        group.observations.vector[:] = rng.normal(size=group.observations.vector.shape)
    return rows


def updated(system, rows):
    key = jax.random.key(0)
    before = jax.jit(lambda: initial_state(system, key))()
    return jax.device_get((before, *jax.jit(Updates(system).update)(before, key, rows)))


def test_happo_passes_each_agents_ratio_to_those_after_it(monkeypatch):
    class Doubling(HAPPO):
        def update(self, state, key, batch):
            return state, {"size": jnp.abs(batch.advantage).mean()}

        def log_ratios(self, state, key, batch):
            return jnp.full(batch.valid.shape, np.log(2))

    monkeypatch.setattr(registry, "_registered", {"doubling": Doubling})
    groups = {"one": {"agents": ["a"]}}
    system = system_of(algo="doubling", groups=groups, num_envs=2, **{"doubling.rollout": 4})
    rows = rollout(system)
    sizes = np.concatenate([group["size"] for group in updated(system, rows)[2]])
    np.testing.assert_allclose(np.sort(sizes) / sizes.min(), [1, 2, 4], rtol=1e-5)


def test_happo_leaves_an_absent_agent_alone_and_has_one_critic():
    system = system_of(algo="happo", num_envs=2, **{"ppo.rollout": 4})
    rows = rollout(system)
    rows.groups[0].valid[..., 1] = False
    rows.groups[0].observations.vector[..., 1, :] = np.nan
    before, after, _ = updated(system, rows)
    old, new = (x.learners[0].inner.networks.params for x in (before, after))
    moved = abs(new["policy"]["policy_0"]["w"] - old["policy"]["policy_0"]["w"]).max(axis=(1, 2))
    assert (moved > 0).tolist() == [True, False, True] and list(new) == ["policy"]
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(after.mixer))


@pytest.mark.slow
def test_happo_learns_with_memory_and_resumes(tmp_path):
    settings = QUIET | {"network.memory": 4, "algo": "happo", "groups.a.agents": ["a"]}
    team = mava_ext.train("tests.systems.puzzles:Spots", steps=8_000, out=tmp_path, **settings)
    assert team.scores["return"] == 5 > 2 * team.metrics[-1]["random_return"]
    assert mava_ext.resume(tmp_path, steps=8_512, progress=False).scores["return"] == 5


def test_messages_and_any_size_share_weights_and_happo_does_not():
    def shares(**settings):
        return read_request(None, {"env": SWAP, "steps": 10**5} | settings).config.share_weights

    assert shares(algo="sql", agent_ids=False, steps=100) and not shares(algo="happo")
    assert shares(algo="sac", network={"messages": 2}, steps=100)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "happo", "share_weights": True}, "not go with share_weights.*central_critic"),
        ({"algo": "diayn", "skills.learner": "happo"}, "not go with skills"),
        ({"algo": "happo", "sides": {"x": ["a"], "y": ["b", "c"]}}, "opposed sides"),
        ({"algo": "sac", "network.messages": 2}, "needs share_weights=true"),
        ({"algo": "sac", **TALK, "sides": {"x": ["a"], "y": ["b", "c"]}}, "hear each other"),
        ({"algo": "sac", **TALK, "groups": {k: {"agents": [k]} for k in "abc"}}, "has one agent"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        system_of(**settings)
