"""CRR and AQuaDem from dataset to trained team, and short runs that must learn."""

import itertools
import json
import shutil

import jax
import numpy as np
import pytest

import mava_ext
from benchmarks.tasks import demonstrated as tasks
from benchmarks.tasks.demonstrated import COURIERS, OBSTACLE
from mava_ext.assembly.system import System
from mava_ext.assembly.updates import first_state
from mava_ext.cli import main
from mava_ext.config.request import read_request
from mava_ext.errors import UsageError
from mava_ext.runs.metrics import read_metrics
from mava_ext.training import demonstrations
from mava_ext.training.trainer import Trainer
from tests.datasets.reading import read
from tests.learners.batches import assert_same, differs, row

pytestmark = pytest.mark.usefixtures("optimised")

UNWATCHED = {"progress": False, "evaluation.episodes": 0}
QUICK = UNWATCHED | {"network.hidden": 32, "batch_size": 64}


def save(folder, env, teacher, noise=0.0, seed=0):
    episodes = itertools.islice(tasks.demonstrate(env, teacher, seed, noise), 30)
    return str(mava_ext.save_dataset(folder, episodes, env))


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    return [save(tmp_path_factory.mktemp("data"), COURIERS, who) for who in (tasks.courier, None)]


@pytest.fixture(scope="module")
def offline(mixture, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "crr"
    return mava_ext.train(None, "crr", 3000, out=out, dataset=mixture, central_critic=True, **QUICK)


def test_crr_finds_the_expert_in_a_mixture_with_no_environment(offline):
    # The expert scores about -1.7 and the data -12.
    assert mava_ext.load(offline.path).evaluate(10, COURIERS)["return"] > -5
    last = json.loads((offline.path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["updates"] == 3000


def test_crr_evaluates_as_it_goes_once_it_has_an_environment(offline, tmp_path):
    run, every = shutil.copytree(offline.path, tmp_path / "run"), offline.config.train_every
    evaluation = {"every": every, "episodes": 1}
    mava_ext.resume(run, 3000 + 2 * every, COURIERS, progress=False, evaluation=evaluation)
    evaluated = [line["step"] for line in read_metrics(run) if "eval_return" in line]
    assert evaluated == [3000 + every, 3000 + 2 * every]


def test_a_run_is_recorded_greedily_unless_there_is_noise(offline, tmp_path):
    def departures(noise):
        out = tmp_path / str(noise)
        mava_ext.record(offline, out=out, env=COURIERS, episodes=4, noise=noise, progress=False)
        (found,) = read(out).groups
        greedy = [
            offline.act({"courier_1": x})["courier_1"] for x in found.observations.vector[:, 1]
        ]
        return found.actions.continuous[:, 1] - greedy

    assert np.abs(departures(0)).max() < 1e-5
    assert departures(0.1).std() == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--algo", "crr", "--env", "Pendulum-v1"], "agent 'agent_0' is missing"),
        (["--algo", "aquadem"], "needs an environment"),
        (["--algo", "sac", "--env", COURIERS], "Only crr and aquadem"),
    ],
)
def test_data_that_cannot_be_used_is_refused(mixture, tmp_path, capsys, arguments, message):
    assert main(["train", *arguments, "--dataset", mixture[0], "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.benchmarked
def test_aquadem_keeps_both_ways_round_an_obstacle_and_fits_only_once(tmp_path, monkeypatch):
    teachers = [tasks.around_obstacle(side) for side in (-1, 1)]
    data = [save(tmp_path / str(i), OBSTACLE, own, 0.1, i) for i, own in enumerate(teachers)]
    settings = {"dataset": data, "aquadem.fit_steps": 1500, **UNWATCHED}
    team = mava_ext.train(OBSTACLE, "aquadem", 10_000, out=tmp_path / "run", **settings)
    ways = np.array([teacher(np.array([0.0, -1.0])) for teacher in teachers])
    errors = np.linalg.norm(tasks.first_moves(team)[:, None] - ways, axis=-1).min(axis=0)
    assert errors.max() < 0.25
    assert team.evaluate(10)["return"] > 0  # A crash is -1, and arriving is 1.

    monkeypatch.delattr(demonstrations, "_fit")
    resumed = mava_ext.resume(team.path, 11_100, progress=False)
    assert_same(resumed._learners[0].encoder, team._learners[0].encoder)
    assert differs(resumed._learners[0].inner, team._learners[0].inner)


@pytest.mark.parametrize("shared", [False, True])
def test_labelled_demonstrations_fill_their_share_of_each_batch(mixture, shared):
    own = {"min_demo_reward": 2, "demonstration_ratio": 0.25, "candidates": 4}
    settings = {"env": COURIERS, "algo": "aquadem", "dataset": mixture, "n_step": 1, "aquadem": own}
    request = read_request(None, settings | {"share_weights": shared, "batch_size": 16})
    system = System(request.config, mava_ext.make_spec(COURIERS))
    trainer = Trainer(
        system, first_state(system), demonstrations.Replay.create(system.blank_row, 4)
    )
    demonstrations.prepare(trainer, None, fresh=False)

    group = system.learner.groups[0]
    shown = group.prepare(trainer.demonstrations.rows.groups[0])
    for agent in range(2):
        policy = trainer.policy[0] if shared else row(trainer.policy[0], agent)
        own = row(shown, np.s_[:, agent])
        candidates = np.asarray(jax.jit(group.learner.candidates)(policy, own.observations))
        distances = np.linalg.norm(candidates - own.actions.continuous[:, None], axis=-1)
        labelled = np.take_along_axis(distances, own.actions.discrete, axis=1)[:, 0]
        np.testing.assert_allclose(labelled, distances.min(axis=1), atol=1e-5)

    key = jax.random.key(0)
    batch = trainer.updates.with_demonstrations(
        trainer.replay.sample(key, 16), trainer.demonstrations, key
    )
    assert sorted(batch.groups[0].rewards[:, 0].tolist()) == [0] * 12 + [2] * 4


def test_an_agent_that_is_never_demonstrated_is_refused(tmp_path):
    episode = next(tasks.demonstrate(COURIERS, tasks.courier, 0))
    alone = {field: {"courier_0": values["courier_0"]} for field, values in episode.items()}
    data = mava_ext.save_dataset(tmp_path / "data", [alone], COURIERS)
    with pytest.raises(UsageError, match="'courier_1' never acts in the demonstrations"):
        mava_ext.train(COURIERS, "aquadem", out=tmp_path / "run", dataset=data, **QUICK)


@pytest.mark.slow
@pytest.mark.benchmarked
def test_one_sql_policy_reaches_all_four_goals(tmp_path):
    team = mava_ext.train(tasks.FourGoals, "sql", 5000, out=tmp_path / "run", **UNWATCHED)
    assert tasks.goal_shares(team, 200).min() >= 0.03  # A policy that lost a goal has 0.
