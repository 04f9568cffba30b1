"""An environment's own measures and its shaping, through every loop."""

import jax.numpy as jnp
import numpy as np
import pytest

from mava_ext.envs.batch import open_batch
from mava_ext.envs.infos import MOST_MEASURES, measures_in
from mava_ext.envs.sources.source import EnvSource
from mava_ext.reports import write_report
from mava_ext.specs.codec import TeamCodec
from tests import toys
from tests.distributed.test_nodes import train as train_on_nodes
from tests.envs.jax_toys import Lives
from tests.systems import tiny_runs

COLLECT = {"algo": "dqn", "n_step": 1, "callbacks": [tiny_runs.stop_after_warm_up]}
MEASURES = {"lasted": 3.0, "won": 1.0, "stats.half": 2.0}


class Reporting(toys.Scripted):
    """`a` lives 2 steps and `b` 4. Each step earns 1, with shaping of 10 for `a` and 30 for `b`."""

    def __init__(self, folder=None):
        super().__init__({"a": (0, 2, "terminated"), "b": (0, 4, "terminated")})

    def info(self, agent):
        info = {"lasted": self.t, "shaped_reward": 10 if agent == "a" else np.float32(30)}
        info |= {"text": "no", "many": np.ones(2), "broken": np.nan}
        if agent == "b":
            info |= {"stats": {"half": np.array([self.t / 2])}} | {"won": True} if self.t else {}
        return info


class JaxReporting(Lives):
    """The same, in JAX."""

    def __init__(self):
        super().__init__({"a": 2, "b": 4})

    def infos(self, state):
        both = {"lasted": state["time"], "many": jnp.ones(2), "broken": jnp.nan}
        more = {"won": True, "stats": {"half": state["half"]}}
        return {"a": both | {"shaped_reward": 10}, "b": both | more | {"shaped_reward": 30}}


class Sometimes(toys.Scripted):
    """Some episodes report a measure and shaping, at their first step alone."""

    def info(self, agent):
        lucky = self.t == 1 and self.seeds[-1] % 2
        return {"luck": 7, "shaped_reward": 2} if lucky else {}


def logged(team, prefix):
    line = [line for line in team.metrics if f"{prefix}_return" in line][-1]
    return {name.partition("/")[2]: x for name, x in line.items() if f"{prefix}_info/" in name}


def rewards_of_b(run):
    """In replay, in order, at the first step of each episode."""
    rows = tiny_runs.arrays(run, name="replay")
    (rewards,) = (x for name, x in rows.items() if name.endswith("rewards"))
    return rewards[::4, 1]


@pytest.mark.parametrize("env", [Reporting, JaxReporting])
def test_measures_are_reported_and_shaping_fades_without_counting(env, tmp_path):
    settings = {"algo": "dqn", "n_step": 1, "steps": 64, "evaluation": {"episodes": 2}}
    shaping = {"weight": 0.5, "fade": 0.5, "shared": True}
    team = tiny_runs.train(tmp_path / "run", env, shaping=shaping, **settings)
    assert logged(team, "train") == logged(team, "eval") == MEASURES
    assert team.scores["metrics"] == MEASURES
    assert team.scores["returns"] == [3, 3]
    assert {line["train_return"] for line in team.metrics if "train_return" in line} == {3}
    weights = 0.5 * np.maximum(1 - np.arange(0, 64, 4) / 32, 0)
    np.testing.assert_allclose(rewards_of_b(team.path), 1 + weights * (10 + 30))
    page = write_report(team, episodes=0).read_text()
    assert "stats.half, greedy" in page


@pytest.mark.parametrize(
    ("shaping", "reward"), [({"weight": 0}, 1), ({"weight": 2, "fade": 0}, 61)]
)
def test_shaping_can_be_off_and_can_stay(shaping, reward, tmp_path):
    team = tiny_runs.train(tmp_path / "run", Reporting, shaping=shaping, **COLLECT)
    assert rewards_of_b(team.path).tolist() == [reward] * 4


@pytest.mark.parametrize("env", [Reporting, JaxReporting])
def test_a_clipped_reward_is_learned_from_and_never_reported(env, tmp_path):
    settings = COLLECT | {"shaping": {"weight": 1, "fade": 0}}
    team = tiny_runs.train(tmp_path / "run", env, reward_clip=0.25, **settings)
    assert rewards_of_b(team.path).tolist() == [30.25] * 4
    assert {line["train_return"] for line in team.metrics if "train_return" in line} == {3}


def test_distributed_actors_report_measures_and_fade_their_shaping(monkeypatch, tmp_path):
    settings = {
        "env": "tests.systems.test_infos:Reporting",
        "n_step": 1,
        "shaping": {"weight": 1},
        "replay": {"size": 1000},
    }
    team = train_on_nodes(monkeypatch, tmp_path / "run", checkpoint={"replay": True}, **settings)
    assert logged(team, "train") == logged(team, "eval") == MEASURES
    rewards = rewards_of_b(team.path)
    assert rewards[0] > 20
    assert rewards[-1] <= 1


@pytest.mark.slow
def test_workers_agree_on_what_only_some_episodes_report():
    source = EnvSource("tests.systems.test_infos:Sometimes")
    codec, seen = TeamCodec(source.make().spec), []
    idle = (codec.groups[0].layout.blank_action(6, 2),)
    for workers in (0, 3):
        with open_batch(source, codec, range(4, 10), workers=workers) as envs:
            envs.reset()
            frames = [envs.step(idle)[0] for _ in range(5)]
        seen.append((frames[0].shaping[0][:, 0], frames[-1].measures["luck"]))
    np.testing.assert_array_equal(*seen)
    shaping, luck = seen[0]
    assert set(shaping) == {0, 2}
    np.testing.assert_array_equal(luck, np.where(shaping, 7, np.nan))


def test_an_endless_info_is_cut_short():
    info = {"n": 1}
    info["again"] = info
    assert list(measures_in(info)) == ["n", "again.n", "again.again.n"]
    assert len(measures_in(dict.fromkeys(range(10_000), 1.0))) == MOST_MEASURES
