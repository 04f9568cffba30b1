"""Runs that earlier versions saved. If one fails here, mend the loader; never remake the run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import mava_ext
from mava_ext.config.files import read_toml, to_toml
from mava_ext.runs.migrations import migrate
from mava_ext.runs.storage import FORMAT
from tests.systems import tiny_runs as tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"


def stop(event):
    event.stop()


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / f"format_{request.param}", tmp_path / "stored")


def test_it_acts_as_it_did_when_it_was_saved(stored):
    # Loading must not need the environment.
    config = read_toml(stored / "run/config.toml") | {"env": "no_such_module:make"}
    (stored / "run/config.toml").write_text(to_toml(config))
    team = mava_ext.load(stored / "run")
    agents = team.spec.get_agent_ids()
    assert agents == ["seer", 0, ("red", 1), "mover", "picker"]
    for example in json.loads((stored / "examples.json").read_text()):
        seen = dict(zip(agents, example["observations"], strict=True))
        actions = team.act(seen, skills=example["skill"])
        for agent, expected in zip(agents, example["actions"], strict=True):
            np.testing.assert_allclose(actions[agent], expected, atol=1e-4, err_msg=str(agent))


def test_it_resumes_with_its_state_and_replay_though_settings_were_added_since(stored):
    run = stored / "run"
    config = read_toml(run / "config.toml")
    del config["evaluation"]["env_args"], config["crr"], config["episode_limit"]
    (run / "config.toml").write_text(to_toml(config))
    version = json.loads((run / "run.json").read_text())["format"]
    state, replay = (migrate(tiny.arrays(run, name=name), version) for name in ("state", "replay"))

    # Stopping within the warm-up keeps the learners as they are, and spares compiling updates.
    pause = {"warmup_steps": 60, "train_every": 4, "log_every": 4, "callbacks": [stop]}
    mava_ext.resume(run, 100, progress=False, trust_code=True, **pause)
    assert tiny.steps(run) == [36] and not tiny.differing(state, tiny.arrays(run))
    after = tiny.arrays(run, name="replay")
    assert all(np.array_equal(replay[name][4:], after[name][:4]) for name in replay)
