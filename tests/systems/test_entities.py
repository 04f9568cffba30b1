"""Observations that are sets, and teams of any size."""

import functools
import json

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import mava_ext
from benchmarks.tasks.teams import Cover
from mava_ext.assembly.footprint import trace_update
from mava_ext.assembly.system import System
from mava_ext.config.resolution import nest, validate
from mava_ext.config.settings import Config
from mava_ext.envs.adapters.zoo_specs import spec_from_spaces
from mava_ext.errors import UsageError
from mava_ext.learners.wrappers.normalise import Normalised, standardised
from mava_ext.play.evaluation.traces import agent_features
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.observations import ObservationConfig
from mava_ext.specs.team import TeamSpec
from tests.systems.cues import TINY

SETS = {"observation.entities": ["mates", "targets"]}
POINT = spaces.Box(-9, 9, (1,))


def system_of(spec=None, **settings):
    return System(validate(Config, nest(SETS | {"algo": "sac"} | settings)), spec or Cover().spec)


def encoded(space, value, **config):
    spec = spec_from_spaces({"a": (space, spaces.Discrete(2))})
    spec = TeamSpec.from_json(json.loads(json.dumps(spec.to_json())))
    spec = spec.with_rows(dict.fromkeys(spec.groups, 4))
    (group,) = TeamCodec(spec, dict.fromkeys(spec.groups, ObservationConfig(**config))).groups
    values = group.blank_values(1)
    group.read(value, None, values, 0)
    (found,) = group.layout.sets
    return group.encode(values).vector[0, found.start : found.end].reshape(found.shape).tolist()


def test_rows_of_a_key_are_joined_and_zeros_are_absent():
    space = spaces.Dict(
        own=POINT, units=spaces.Dict(kind=spaces.MultiDiscrete([2] * 3), x=spaces.Box(-9, 9, (3,)))
    )
    value = {"own": [7], "units": {"kind": [0, 0, 1], "x": [5, 0, 0]}}
    assert encoded(space, value, entities=("units",)) == [[1, 1, 0, 5], [0] * 4, [1, 0, 1, 0]]


def test_sequences_and_graphs_need_no_setting():
    rows = [[1, 0], [1, 3], [0, 0], [0, 0]]
    assert encoded(spaces.Sequence(POINT), ([0], [3])) == rows
    assert encoded(spaces.Sequence(POINT, stack=True), np.float32([[0], [3]])) == rows
    assert encoded(spaces.Sequence(POINT), ()) == [[0, 0]] * 4
    graph = spaces.GraphInstance(np.float32([[2], [3]]), np.array([1]), np.array([[1, 0]]))
    assert encoded(spaces.Graph(POINT, spaces.Discrete(2)), graph) == [
        [1, 0, 2, 0, 0, 0],
        [1, 0, 3, 0, 0, 0],
        [1, 1, 3, 2, 0, 1],
        [0] * 6,
    ]
    with pytest.raises(UsageError, match=r"5 entities.*room for 4.*observation.max_rows"):
        encoded(spaces.Sequence(POINT), ([1],) * 5)
    with pytest.raises(UsageError, match="does not fit its space"):
        encoded(spaces.Sequence(spaces.Discrete(2)), (0, 2))


def test_features_are_normalised_over_the_entities_that_are_present():
    learner = system_of(Cover(2).spec).learner.groups[0].learner
    assert isinstance(learner, Normalised)
    vector = np.float32([[1, 2, 2, 2, 0, 0, 0, 0] * 2, [0, 0, 0, 0, 1, 4, 4, 4] * 2])
    seen = learner.layout.blank_observation(2)._replace(vector=vector)
    batch = mava_ext.learners.Batch(seen, (), (), (), seen, np.ones(2, bool), ())
    state = jax.eval_shape(learner.init, jax.random.key(0))
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), state)
    moments = learner.prepare(state, None, batch)[0].observation
    scaled = standardised(moments, seen, learner.layout.sets).vector
    np.testing.assert_allclose(scaled[:, :8], [[1, -1, -1, -1] + [0] * 4, [0] * 4 + [1] * 4])


@pytest.mark.parametrize("encoder", ["pool", "attention", "flat"])
def test_order_and_padding_change_neither_policy_nor_critic(encoder):
    settings = {"network.encoder": encoder, "central_critic": True, "normalize_observations": False}
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3, 6, 2, 3)).astype(np.float32)
    rows[0, 0] = 0  # An empty set.

    def outputs(rows, params=None):
        own = {name: spaces.Box(-9, 9, rows.shape[2:]) for name in ("mates", "targets")}
        pairs = dict.fromkeys("ab", (spaces.Dict(own), spaces.Discrete(3)))
        system = system_of(spec_from_spaces(pairs), **settings)
        sac, codec = system.learner.groups[0].learner.inner, system.codec.groups[0]
        seen = [
            codec.encode([rows[:, i], rows[:, i + 1], np.ones((3, 3), bool)]) for i in (0, 2, 4)
        ]
        vector = np.hstack([seen[1].vector, seen[2].vector, np.zeros((3, 8), np.float32)])
        key, context = jax.random.key(0), mava_ext.learners.Context(vector)
        params = params or jax.jit(lambda: (sac.actor.init(key), sac.critic.init(key)))()

        @jax.jit
        def both(actor, critic):
            values = sac.critic(critic, seen[0], context, np.zeros((3, 0), np.float32))
            return sac.actor(actor, seen[0])[1].logits, values[0]

        return np.hstack(both(*params)), params

    before, params = outputs(rows)
    assert np.isfinite(before).all() and np.ptp(before, axis=0).min() > 0
    if encoder == "flat":
        assert not np.allclose(outputs(rows[:, :, ::-1], params)[0], before, atol=1e-3)
    else:
        padded = np.insert(rows[:, :, ::-1], [0, 1, 1], 0, axis=2)
        np.testing.assert_allclose(outputs(padded, params)[0], before, atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "dqn", "mixer": "qmix", "observation.history": 2},
        {"algo": "dads-smerl", "skills.learner": "sql", "skills.features": ["targets"]},
        {"algo": "happo", "network.memory": 4},
    ],
)
def test_other_methods_read_sets_with_weights_that_fit_any_rows(settings):
    narrow, wide = (system_of(Cover(3, rows).spec, **settings) for rows in (2, 3))
    trace_update(narrow)

    def shapes(system):
        return jax.eval_shape(lambda: system.learner.policy(system.init(jax.random.key(0))))

    assert shapes(narrow) == shapes(wide)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    settings = TINY | SETS | {"agent_ids": False, "algo": "dqn", "evaluation.episodes": 0}
    settings["dqn.learning_rate"] = 1e-9  # Random weights give varied actions.
    out = tmp_path_factory.mktemp("cover")
    mava_ext.train("benchmarks.tasks.teams:Cover", steps=128, out=out, **settings)
    return mava_ext.load(out)


@functools.cache
def moment(agents):
    return jax.device_get(jax.jit(Cover(agents).reset)(jax.random.key(1))[1])


def test_a_team_without_ids_acts_evaluates_and_exports_at_another_size(team, tmp_path):
    seen = moment(6)
    actions = team.act(seen)
    # Each agent chooses as it would alone, from its rows in another order.
    for agent, own in seen.items():
        alone = {"agent_0": {name: rows[::-1] for name, rows in own.items()}}
        assert team.act(alone) == {"agent_0": actions[agent]}
    assert len(set(map(int, actions.values()))) > 1
    assert jax.jit(team.policy())(team.params, seen) == actions
    file = team.export(tmp_path / "six.jax", env_args={"agents": 6})
    assert jax.export.deserialize(bytearray(file.read_bytes())).call(seen) == actions
    assert list(team.evaluate(2, env_args={"agents": 2})["agents"]) == ["agent_0", "agent_1"]


def test_a_team_with_ids_says_how_to_play_at_another_size():
    with pytest.raises(UsageError, match=r"'agent_4' is new.*agent_ids=false"):
        system_of().check_fits(Cover(5).spec, "No fit")


class Signs(gymnasium.Env):
    """The agent sees up to `most` numbers, and earns 1 for naming the sign of the largest."""

    observation_space = spaces.Sequence(POINT)
    action_space = spaces.Discrete(2)

    def __init__(self, most=3):
        self.most = most

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.points = self.np_random.choice(
            [-3, -2, -1, 2], (self.np_random.integers(self.most) + 1, 1)
        )
        return tuple(self.points.astype(np.float32)), {}

    def step(self, action):
        return (), float(action == (self.points.max() > 0)), True, False, {}


def test_a_sequence_is_learned_and_may_grow_after_training(tmp_path):
    settings = TINY | {"algo": "dqn", "observation.max_rows": 4, "dqn.epsilon_decay": 100}
    team = mava_ext.train(Signs, steps=600, out=tmp_path, **settings)
    assert team.evaluate(30)["return"] == 1
    many = [np.float32([-1])] * 9
    assert [team.act(tuple(x)) for x in (many, [*many, np.float32([2])])] == [0, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"observation.entities": ["mate"]}, "Did you mean 'mates'"),
        ({"observation.entities": [], "network.encoder": "attention"}, "no observation has one"),
        ({"agent_ids": False}, "agent_ids=false needs share_weights=true"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        system_of(**settings)


@pytest.mark.extra
def test_smax_gives_its_units_as_sets():
    pytest.importorskip("jaxmarl")
    from mava_ext.envs.adapters.jaxmarl import make_smax

    flat, sets = (make_smax("3m", entities=x) for x in (False, True))
    vector = np.arange(1, 76, dtype=np.float32)
    vector[39:52] = 0  # The second enemy is out of sight.
    assert vector.shape == flat.spec.agents["ally_0"].observations.shape
    seen = jax.device_get(sets._as_sets(vector))
    assert seen["enemies"][:, 13:].tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 1]]
    parts = seen["allies"], seen["enemies"][:, :13], seen["own"]
    np.testing.assert_array_equal(np.concatenate([x.ravel() for x in parts]), vector)


def test_a_run_that_left_a_sequence_out_still_fits_its_environment():
    pair = spaces.Dict(own=POINT, seen=spaces.Sequence(POINT)), spaces.Discrete(2)
    before, now = (spec_from_spaces({"a": pair}, sets) for sets in (False, True))
    assert before.differences(now, in_order=True) == [] != now.differences(before)


def test_evaluation_and_skill_models_read_a_set_by_its_mean_and_maximum():
    system = system_of(Cover(2).spec, algo="diayn", **{"skills.features": ["targets"]})
    rows = np.float32([[[1, 2, 3], [3, 0, 1]], [[0, 0, 0], [5, 5, 5]]])
    (view,) = system.codec.blank_frame().groups
    seen = system.codec.groups[0].encode([9 + rows, rows, np.ones((2, 5), bool)])
    for features in (system.features[0], agent_features(system)[0]):
        assert features([view._replace(observation=seen)]).tolist() == [[2, 1, 2, 3, 2, 3], [5] * 6]
