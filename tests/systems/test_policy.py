"""`Team.policy` and `Team.export`: the team's own actions, outside the library's loops."""

import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import jax.export
import numpy as np
import pytest
from gymnasium import spaces
from packaging.requirements import Requirement

import mava_ext
from mava_ext.cli import main
from mava_ext.errors import UsageError
from tests import toys
from tests.systems.made_runs import make_run

PLACES = np.random.default_rng(0).normal(size=(6, 2, 2)).astype(np.float32)
QUIET = {"evaluation": {"episodes": 0}, "env_workers": 0, "num_envs": 1, "progress": False}


def scramble(learners):
    rng = np.random.default_rng(0)
    for leaf in jax.tree.leaves(learners):
        if leaf.dtype.kind == "f":
            leaf[...] = rng.normal(size=leaf.shape)


def sight(places):
    return {"a": {"place": places[..., 0, :]}, "b": {"place": places[..., 1, :]}}


def masked():
    return toys.Masked("info")


def read(file):
    return jax.export.deserialize(bytearray(Path(file).read_bytes()))


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return mava_ext.load(make_run(tmp_path_factory.mktemp("run"), weights=scramble))


@pytest.fixture(scope="module")
def remembering(tmp_path_factory):
    settings = {"observation.history": 2, "network.memory": 3, "share_weights": True}
    run = make_run(tmp_path_factory.mktemp("run"), algo="dqn", weights=scramble, **settings)
    return mava_ext.load(run)


def test_it_agrees_with_act_when_compiled_mapped_or_batched(team):
    policy, skills = team.policy(), np.arange(6) % 3
    wanted = [team.act(sight(x), int(k)) for x, k in zip(PLACES, skills, strict=True)]
    assert len({tuple(each.values()) for each in wanted}) > 2
    for function in (policy, jax.vmap(policy, (None, 0, 0))):
        actions = jax.jit(function)(team.params, sight(PLACES), skills)
        assert [{agent: x[t] for agent, x in actions.items()} for t in range(6)] == wanted
    assert policy(team.params, {"b": sight(PLACES[1])["b"]}, 1) == {"b": wanted[1]["b"]}


def test_it_uses_the_parameters_and_the_key_that_it_is_given(team):
    uniform, policy = jax.tree.map(np.zeros_like, team.params), jax.jit(team.policy())
    same = sight(np.ones((300, 2, 2), np.float32))
    first, again, other = (policy(uniform, same, key=jax.random.key(s))["a"] for s in (0, 0, 1))
    assert (first == again).all() and (first != other).any()
    assert np.bincount(first).min() > 70


@pytest.mark.parametrize(
    ("observations", "more", "message"),
    [
        ({"a": {"place": np.zeros(3)}}, {}, r"shape \(3,\), which should end in \(2,\)"),
        ({"a": {"spot": np.zeros(2)}}, {}, "observation.place is missing"),
        (sight(PLACES[0]) | {"b": sight(PLACES)["b"]}, {}, "different batch axes"),
        (sight(PLACES), {"skills": np.arange(4)}, "neither one skill nor a batch"),
        (sight(PLACES), {"skills": 3}, "from 0 to 2"),
        (sight(PLACES), {"key": 0}, "should be a JAX key"),
    ],
)
def test_mistakes_are_named(team, observations, more, message):
    with pytest.raises(UsageError, match=message):
        team.policy()(team.params, observations, **more)


def test_actor_policy_and_file_remember_alike(remembering, tmp_path):
    actor, policy = remembering.actor(), jax.jit(remembering.policy())
    file = read(remembering.export(tmp_path / "team.jax"))
    wanted, forgetful = [actor.act(sight(x)) for x in PLACES], []
    memory, flat = None, np.zeros(file.in_avals[-1].shape, np.float32)
    for places, expected in zip(PLACES, wanted, strict=True):
        actions, memory = policy(remembering.params, sight(places), memory=memory)
        exported, flat = file.call(sight(places), memory=flat)
        assert actions == exported == expected
        actor.reset()
        forgetful.append(actor.act(sight(places)))
    assert forgetful[0] == wanted[0] and forgetful != wanted
    with pytest.raises(UsageError, match=r"team\.actor\(\)"):
        remembering.act(sight(PLACES[0]))


class ShownTurns(toys.Turns):
    """A waiting player's mask allows nothing, as in PettingZoo's board games."""

    def observation_space(self, agent):
        return spaces.Dict({"observation": toys.box(2), "action_mask": spaces.MultiBinary(2)})

    def observe(self, agent):
        mask = np.full(2, agent == self.agent_selection, np.int8)
        return {"observation": super().observe(agent), "action_mask": mask}


@pytest.mark.parametrize(
    ("env", "told", "settings"),
    [
        ("tests.toys:Turns", True, {"network.memory": 3}),
        (f"{__name__}:ShownTurns", False, {"observation.history": 3}),
        ("tests.toys:Arriving", True, {"observation.history": 3}),
    ],
)
def test_in_a_file_only_those_who_move_remember(env, told, settings, tmp_path):
    team = mava_ext.load(make_run(tmp_path / "run", env, "dqn", scramble, **settings))
    file, actor = read(team.export(tmp_path / "team.jax")), team.actor()
    _, shapes = file.in_tree.unflatten(file.in_avals)
    memory, agents = np.zeros(shapes["memory"].shape, np.float32), list(team.spec.agents)
    rng, moves = np.random.default_rng(0), set()
    for t in range(24):
        mover, seen = agents[t % len(agents)], {}
        for agent, spec in team.spec.agents.items():
            if env.endswith("ShownTurns"):
                mask = np.full(2, agent == mover, np.int8)
                seen[agent] = {"observation": rng.normal(size=2).astype("f"), "action_mask": mask}
            else:
                seen[agent] = rng.normal(size=spec.observations.shape).astype("f")
        more = {"acting": {agent: agent == mover for agent in agents}} if told else {}
        actions, memory = file.call(seen, memory=memory, **more)
        assert actor.act({mover: seen[mover]}) == {mover: actions[mover]}
        moves.add(int(actions[mover]))
    assert len(moves) > 1


def normalised_pendulum(clipped=False):
    env = gymnasium.wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1"))
    if clipped:
        return gymnasium.wrappers.TransformObservation(env, lambda x: x.clip(-1, 1), None)
    return env


def test_a_file_applies_the_environments_normaliser(tmp_path):
    small = {"network": {"hidden": []}, "ppo": {"rollout": 8, "minibatches": 1, "epochs": 1}}
    team = mava_ext.train(normalised_pendulum, "ppo", 16, out=tmp_path / "run", **QUIET | small)
    file = read(mava_ext.load(team.path).export(tmp_path / "team.jax"))
    for seed in range(3):
        raw, _ = gymnasium.make("Pendulum-v1").reset(seed=seed)
        wanted = team.act(team.environment().build().reset(seed=seed)[0])
        np.testing.assert_allclose(file.call(raw), wanted, rtol=1e-3)
        assert not np.allclose(team.act(raw), wanted, rtol=1e-2, atol=0)


def test_a_normaliser_that_a_file_cannot_apply_is_refused(tmp_path):
    options = {"out": tmp_path / "run", "env_args": {"clipped": True}} | QUIET
    with pytest.raises(UsageError, match="NormalizeObservation"):
        mava_ext.train(normalised_pendulum, "random", 4, **options).export(tmp_path / "team.jax")
    assert not (tmp_path / "team.jax").exists()


def test_a_batched_file_samples_from_its_seed_and_obeys_masks(tmp_path):
    team = mava_ext.train(masked, "random", 1, out=tmp_path / "run", **QUIET)
    file = read(team.export(tmp_path / "team.jax", greedy=False, batched=True))
    observations, infos = masked().reset(seed=0)
    batch = {agent: np.tile(x, (40, 1)) for agent, x in observations.items()}
    masks = {agent: np.tile(info["action_mask"], (40, 1)) > 0 for agent, info in infos.items()}
    actions = file.call(batch, masks=masks, seed=np.arange(40, dtype=np.int32))
    assert set(actions["a"].tolist()) == {0, 2}


def test_a_single_agents_bare_values_keep_their_bounds(tmp_path):
    team = mava_ext.load(make_run(tmp_path / "run", "Pendulum-v1", "sac", scramble))
    observation = np.float32([0.6, 0.8, -3])
    exported = read(team.export(tmp_path / "team.jax")).call(observation)
    np.testing.assert_allclose(exported, team.act(observation), rtol=1e-5)


def test_no_other_kind_of_file_is_replaced(team, capsys):
    assert main(["export", str(team.path), "--out", str(team.path / "config.toml")]) == 2
    assert "only a .jax file is replaced" in capsys.readouterr().err


BARE = """
import importlib.util, json, sys
sys.path.append(sys.argv[1])
assert not any(map(importlib.util.find_spec, ["mava_ext", "haiku", "optax", "gymnasium"]))
import jax.export, numpy as np
team = jax.export.deserialize(bytearray(open("team.jax", "rb").read()))
steps = [team.call({"a": {"place": a}, "b": {"place": b}}) for a, b in np.load("places.npy")]
print(json.dumps([{agent: int(x) for agent, x in step.items()} for step in steps]))
"""


def install(name, folder):
    """Links one installed package into `folder`, with all that it requires."""
    package = importlib.metadata.distribution(name)
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(package.locate_file(top))
    for needed in map(Requirement, package.requires or ()):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            install(needed.name, folder)


def test_the_file_acts_where_only_jax_is_installed(team, tmp_path):
    assert (
        main(["export", str(team.path), "--out", str(tmp_path / "team.jax"), "--skills", "2"]) == 0
    )
    np.save(tmp_path / "places.npy", PLACES)
    (packages := tmp_path / "packages").mkdir()
    for name in ("jax", "flatbuffers"):
        install(name, packages)
    command = [sys.executable, "-I", "-S", "-c", BARE, packages]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [team.act(sight(x), 2) for x in PLACES]
