"""A run of each algorithm, and a dataset, that each release saved.

If one fails here, mend the loader or add a migration; never remake the run.
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import mava_ext
from tests.datasets.reading import read
from tests.fixtures.make_algorithm_runs import STEPS, Pair, episodes

FIXTURES = Path(__file__).parents[1] / "fixtures"
DATASETS = sorted(FIXTURES.glob("format_*/algorithms/dataset"))
RUNS = {
    f"{file.parts[-4]}/{file.parts[-2]}": file.parent
    for file in sorted(FIXTURES.glob("format_*/algorithms/*/run.json"))
}
RESUMED_BY_DEFAULT = ("format_1/diayn-smerl", "format_1/random", "format_2/dqn", "format_2/ppo")
# Weights move at this rate, but far less than they moved before they were saved.
SLOWLY = {
    f"{section}.learning_rate": 1e-7 for section in ("sac", "sql", "dqn", "ppo", "crr", "skills")
}


def assert_acts_as_stored(run, step="last"):
    actor = mava_ext.load(run, step).actor()
    for example in json.loads((run / "examples.json").read_text()):
        actions = actor.act(example["observations"], skills=example["skill"])
        assert actions.keys() == example["actions"].keys()
        for agent, expected in example["actions"].items():
            if run.name == "random":  # Its draws depend on the version of JAX.
                assert Pair().action_space(agent).contains(actions[agent])
                continue
            found, expected = (np.hstack(jax.tree.leaves(x)) for x in (actions[agent], expected))
            np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=agent)


def weights(team):
    """The parameters of the policies' layers, in one vector."""
    leaves = jax.tree_util.tree_leaves_with_path(team.params)
    found = [np.ravel(x) for path, x in leaves if getattr(path[-1], "key", "") in ("w", "b")]
    return np.concatenate([[], *found])


def test_format_2_has_a_run_of_every_algorithm_of_its_release():
    skills = {name + gate for name in ("diayn", "dads", "metra") for gate in ("", "-smerl")}
    others = {"sac", "sql", "dqn", "ppo", "crr", "aquadem", "random", "domino", "hierarchy"}
    assert {f"format_2/{name}" for name in skills | others | {"partners"}} <= RUNS.keys()


@pytest.mark.parametrize("name", RUNS)
def test_it_acts_as_it_did_when_it_was_saved(name, tmp_path):
    assert_acts_as_stored(shutil.copytree(RUNS[name], tmp_path / RUNS[name].name))


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[] if n in RESUMED_BY_DEFAULT else pytest.mark.slow) for n in RUNS],
)
def test_it_resumes_with_its_weights_and_replay(name, tmp_path, monkeypatch):
    run = shutil.copytree(RUNS[name], tmp_path / RUNS[name].name)
    monkeypatch.chdir(shutil.copytree(RUNS[name].parent / "dataset", tmp_path / "dataset").parent)
    before, options = mava_ext.load(run), {"progress": False, "trust_code": True}
    updates, steps, changes = before.metrics[-1]["updates"], STEPS + 24, SLOWLY

    has_replay = any(run.glob("checkpoints/*/replay.safetensors"))
    if has_replay:
        # Twelve new steps cannot fill 16 rows, so only a run that has its saved replay learns.
        steps, pause = STEPS + 12, {"warmup_steps": STEPS + 6, "train_every": 4}
        changes = SLOWLY | pause | {"replay.min_size": 16, "checkpoint": {"every": 4, "keep": 9}}

    mava_ext.resume(run, steps, **options, **changes)
    if has_replay:  # Nothing was learned in the pause, so this must act like the old checkpoint.
        assert_acts_as_stored(run, STEPS + 4)
    after = mava_ext.load(run, trust_code=True)
    assert after.step == after.metrics[-1]["step"] == steps
    if run.name != "random":
        assert after.metrics[-1]["updates"] > updates
        assert 0 < np.abs(weights(after) - weights(before)).max() < 1e-5
    assert np.isfinite(after.evaluate(2)["return"])


@pytest.mark.parametrize("dataset", DATASETS, ids=lambda path: path.parts[-3])
def test_the_dataset_holds_what_was_saved(dataset, tmp_path):
    stored = read(dataset)
    fresh = read(mava_ext.save_dataset(tmp_path / "fresh", episodes(), Pair))
    jax.tree.map(np.testing.assert_array_equal, stored, fresh)
    rewards = np.concatenate([x for episode in episodes() for x in episode["rewards"].values()])
    assert sum(group.rewards.sum() for group in stored.groups) == pytest.approx(rewards.sum())


def test_a_stored_run_plays_with_a_new_one(tmp_path):
    old = shutil.copytree(RUNS["format_2/dqn"], tmp_path / "old")
    config = mava_ext.load(old).config
    new = mava_ext.train(Pair, "random", 8, out=tmp_path / "new", env_args=config.env_args)
    result = mava_ext.crossplay([new.path, old], episodes=2, trust_code=True)
    assert np.isfinite(result["returns"]).all()
