"""Whatever a built-in learner gets from the system, a plug-in gets by declaring it."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mava_ext
from benchmarks.tasks import demonstrated
from mava_ext.assembly.system import System
from mava_ext.assembly.updates import Updates, initial_state
from mava_ext.config.request import read_request
from mava_ext.learners import (
    PPO,
    Action,
    Decision,
    Layout,
    Learner,
    Needs,
    Pretraining,
    Sequences,
    Trainable,
    masked_mean,
    random_action,
)
from mava_ext.learners.wrappers.history import History
from mava_ext.runs.arrays import named
from mava_ext.runs.migrations import with_nested_memory
from tests.learners.batches import assert_same, random_observation
from tests.systems.cues import CUES, saved_rows
from tests.systems.made_runs import make_run

KEY = jax.random.key(0)
QUIET = {"progress": False, "evaluation.episodes": 0, "env_workers": 0, "skills.hidden": [4]}


class Idle(Learner):
    """Acts at random and learns nothing."""

    def __init__(self, layout, config=None, setup=None):
        self.layout, self.setup = layout, setup

    def init(self, key):
        return jnp.zeros(())

    def policy(self, state):
        return ()

    def act(self, policy, key, observation, memory, greedy):
        return Decision(random_action(self.layout, key, observation.mask))

    def update(self, state, key, batch):
        return state, {}


class Sliding(Idle):
    """Takes three steps down a slope of 1 on each rollout, and reports how long they are."""

    needs = Needs(data="rollouts", sequences=Sequences(5, 5))

    def init(self, key):
        return Trainable.create(jnp.zeros(()), self.setup.optimiser(1.0))

    def update(self, state, key, batch):
        start = state.params
        for _ in range(3):
            state, _ = state.descend(lambda x: (x, ()), self.setup.optimiser(1.0))
        return state, {"rate": (start - state.params) / 3}


def metric(team, name):
    """Its values in order, from whichever agent or group logs it first."""
    lines = ([x for key, x in line.items() if key.endswith(name)] for line in team.metrics)
    return [values[0] for values in lines if values]


@pytest.mark.parametrize(
    "settings", [{"algo": Sliding}, {"algo": "diayn", "skills.learner": Sliding, "loop": "host"}]
)
def test_the_schedule_of_a_rollout_learner_spans_the_run(settings, tmp_path):
    settings = settings | {"optimiser": "optax:sgd", "learning_rate_schedule": "linear"}
    settings |= {"num_envs": 2, "log_every": 10, "env_args": {"death": 0.0}}
    rates = metric(mava_ext.train(CUES, steps=200, out=tmp_path, **QUIET, **settings), "rate")
    assert len(rates) >= 19
    assert rates == pytest.approx(1 - (np.arange(len(rates)) + 0.5) / 20, abs=1e-4)


def test_a_short_run_shortens_the_rollout_of_a_subclass(tmp_path):
    class Brief(PPO):
        pass

    settings = {"num_envs": 4, "network.hidden": [4], "brief.epochs": 1}
    team = mava_ext.train(CUES, Brief, 64, out=tmp_path, **QUIET, **settings)
    assert team.config.brief.rollout == 8 and metric(team, "kl")


class Comparing(Idle):
    """Reports how far the recent rows are from its batch."""

    needs = Needs(recent_rows=True)

    def update(self, state, key, batch):
        pairs = batch._replace(recent=None), batch.recent
        assert jax.tree.map(jnp.shape, pairs[0]) == jax.tree.map(jnp.shape, pairs[1])
        gaps = jax.tree.map(lambda a, b: jnp.abs(1.0 * a - b).max(initial=0), *pairs)
        return state, {"gap": jnp.stack(jax.tree.leaves(gaps)).max()}


def system_of(settings):
    return System(read_request(None, settings).config, mava_ext.make_spec(settings["env"]))


def gap_with_equal_rows(system):
    rng = np.random.default_rng(0)

    def filled(x):
        shape = (8, *x.shape)
        return (
            5 * rng.random(shape, np.float32) if x.dtype == np.float32 else np.ones(shape, x.dtype)
        )

    def gap(rows):
        return Updates(system).update(initial_state(system, KEY), KEY, rows, rows)[1][0]["gap"]

    return jax.jit(gap)(jax.tree.map(filled, system.blank_row)).max()


WRAPPED = {"normalize_observations": True, "normalize_rewards": True, "observation.history": 3}


@pytest.mark.parametrize(
    "settings",
    [
        {"env": CUES, "algo": "diayn-smerl", "skills.learner": Comparing, "share_weights": True},
        {"env": demonstrated.COURIERS, "algo": "aquadem", "aquadem.learner": Comparing},
    ],
)
def test_recent_rows_reach_a_learner_in_the_form_of_its_batch(settings):
    assert gap_with_equal_rows(system_of(settings | WRAPPED)) < 1e-6


def test_recent_rows_pass_through_a_hierarchy(tmp_path):
    settings = {
        "hierarchy.skills": make_run(tmp_path / "skills", CUES),
        "hierarchy.learner": Comparing,
    }
    team = mava_ext.train(CUES, "hierarchy", 1, out=tmp_path / "run", **QUIET, **settings)
    assert gap_with_equal_rows(team._system) < 1e-6


def test_rows_that_only_a_skill_wrapper_reads_are_not_converted():
    system = system_of({"env": CUES, "algo": "diayn-smerl", **WRAPPED})
    assert system.needs.recent_rows and not system.learner.groups[0].learner.reads_recent


class Tally(NamedTuple):
    moves: jax.Array
    last: dict


class Counting(Idle):
    """Its memory is a nest, and it decides at every other step."""

    @classmethod
    def steps_per_decision(cls, config):
        return 2

    def memory_spec(self):
        seen = jax.ShapeDtypeStruct((self.layout.vector,), jnp.float32)
        return Tally(jax.ShapeDtypeStruct((), jnp.int32), {"seen": seen})

    def act(self, policy, key, observation, memory, greedy):
        continuous = jnp.zeros((len(memory.moves), 0))
        memory = Tally(memory.moves + 1, {"seen": observation.vector})
        return Decision(Action(continuous, memory.moves[:, None] % 3), memory)


def test_a_learner_has_a_nest_for_memory_and_holds_its_decisions(tmp_path):
    settings = {"observation.history": 2, "checkpoint.replay": True, "env_args": {"death": 0.0}}
    team = mava_ext.train(CUES, Counting, 48, out=tmp_path / "run", **QUIET, **settings)
    (rows,) = saved_rows(team).groups
    before, after = rows.memory.inner.moves, rows.next_memory.inner.moves
    assert set(before.ravel()) == set(range(6)) and (after == before // 2 * 2 + 2).all()

    exported = jax.export.deserialize(bytearray(team.export(tmp_path / "team.jax").read_bytes()))
    sights = dict.fromkeys(team.spec.agents, np.zeros(4, np.float32))
    shapes = jax.tree.unflatten(exported.in_tree, exported.in_avals)[1]
    inputs, actions = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), []
    if "masks" in inputs:
        inputs["masks"] = jax.tree.map(np.ones_like, inputs["masks"])
    for _ in range(4):
        chosen, inputs["memory"] = exported.call(sights, **inputs)
        actions.append(chosen["ann"])
    assert actions == [1, 2, 0, 1]


class Primed(Idle):
    """Counts its pre-training updates."""

    needs = Needs(demonstrations=0.5, pretraining=Pretraining(steps=6, batch_size=8, log_every=4))

    def pretrain(self, state, key, batch):
        assert batch.observations.vector.shape[1:] == (self.layout.vector,)
        return state + 1, {"primed": state}

    def update(self, state, key, batch):
        return state, {"kept": masked_mean(state + 0 * batch.rewards, batch.valid)}


def test_a_learner_is_pre_trained_on_demonstrations_inside_its_wrappers(tmp_path):
    env = demonstrated.COURIERS
    episodes = itertools.islice(demonstrated.demonstrate(env, demonstrated.courier, 0), 2)
    data = [str(mava_ext.save_dataset(tmp_path / "data", episodes, env))]
    team = mava_ext.train(env, Primed, 48, out=tmp_path / "run", dataset=data, **QUIET, **WRAPPED)
    assert metric(team, "fit_step") == metric(team, "primed") == [4, 6]
    assert metric(team, "kept")[-1] == pytest.approx(6)


@pytest.mark.parametrize("lead", [(0, 2), (5, 2), (5, 4, 2)])
def test_memory_that_was_stored_as_one_vector_is_split(lead):
    class Remembering(Idle):
        memory_size = 3

    layout, rng = Layout(vector=2, images=((2, 2, 1), (1, 3, 2))), np.random.default_rng(0)
    template = {"next_memory": History(layout, Remembering, frames=3).initial_memory(*lead[1:])}
    frames = [random_observation(rng, layout, *lead) for _ in range(2)]
    own = rng.random((*lead, 3), np.float32)
    parts = [x for frame in frames for x in (frame.vector, *frame.images)]
    flat = [x.reshape(*lead, np.prod(x.shape[len(lead) :])) for x in parts]
    packed = np.concatenate([*flat, own], axis=-1, dtype=np.float32)

    split = with_nested_memory({"next_memory": packed}, named(template))
    stacked = jax.tree.map(
        lambda *x: np.stack(x, len(lead)), *((x.vector, x.images) for x in frames)
    )
    assert_same([split[name] for name in named(template)], [*jax.tree.leaves(stacked), own])
    assert split["next_memory/frames/images/0"].dtype == np.uint8
