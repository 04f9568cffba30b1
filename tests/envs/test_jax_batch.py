import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from numpy.testing import assert_array_equal

from mava_ext.envs.compiled.arrays import flat_mask
from mava_ext.envs.in_process import InProcessBatch
from mava_ext.envs.jax_batch import JaxBatch
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Action
from mava_ext.specs.codec import TeamCodec
from tests.envs.jax_toys import Coin, Echo, Lives

KEY = jax.random.key(0)


def batch_of(env, count=2, limit=None):
    return JaxBatch(env, TeamCodec(env.spec, with_state=True), count, limit)


def idle(batch):
    groups = batch.codec.groups
    return tuple(group.layout.blank_action(batch.count, len(group.agents)) for group in groups)


def roll(batch, steps, key=KEY):
    """Outcomes and starts, with leading axes [T, E]."""

    def step(state, key):
        state, *frames = batch.step(key, state, idle(batch))
        return state, frames

    return jax.lax.scan(step, batch.reset(key)[0], jax.random.split(key, steps))[1]


def run(batch, steps):
    return jax.device_get(jax.jit(lambda: roll(batch, steps))())


@pytest.fixture(scope="module")
def lives():
    """`a` terminates at step 2, `b` meets the limit at 5, `c` terminates there, `d` is cut at 3."""
    return run(batch_of(Lives({"a": 2, "b": 99, "c": 5, "d": 99}, cut={"d": 3})), 7)


def column(frames, field, agent):
    return getattr(frames.groups[0], field)[:, 0, agent].tolist()


def test_an_agent_that_dies_earns_nothing_more_and_keeps_its_score(lives):
    outcome, _ = lives
    assert column(outcome, "acting", 0) == [1, 0, 0, 0, 0, 1, 0]
    assert column(outcome, "done", 0) == [0, 1, 0, 0, 0, 0, 1]
    assert column(outcome, "reward", 0) == [1, 1, 0, 0, 0, 1, 1]
    assert column(outcome, "score", 0) == column(outcome, "moves", 0) == [1, 2, 2, 2, 2, 1, 2]
    assert outcome.over[:, 0].tolist() == [0, 0, 0, 0, 1, 0, 0]


def test_truncation_keeps_the_discount_and_termination_wins(lives):
    view = lives[0].groups[0]
    assert view.done[:5, 0].argmax(0).tolist() == [1, 4, 4, 2]
    assert view.discount[[1, 4, 4, 2], 0, range(4)].tolist() == [0, 1, 0, 1]
    assert view.score[4, 0].tolist() == [2, 5, 5, 3]


def test_the_outcome_has_the_final_observation_and_the_start_a_new_episode(lives):
    outcome, start = lives
    assert outcome.groups[0].observation.vector[:, 0, 1, 0].tolist() == [1, 2, 3, 4, 5, 1, 2]
    assert start.groups[0].observation.vector[:, 0, 1, 0].tolist() == [1, 2, 3, 4, 0, 1, 2]
    fresh = jax.tree.map(lambda x: x[4], start.groups[0])
    assert fresh.acting.all() and not start.over.any()
    assert not any(field.any() for field in (fresh.done, fresh.reward, fresh.score, fresh.moves))


def test_the_dead_have_finite_observations_and_open_masks(lives):
    observation = lives[0].groups[0].observation
    assert observation.vector[:5, 0, 0, 0].tolist() == [1, 2, 0, 0, 0]
    assert observation.mask[:3, 0, 0, 0].tolist() == [[1, 0, 1], [1, 1, 1], [1, 1, 1]]


def test_a_state_that_starts_as_an_integer_can_become_a_fraction(lives):
    assert lives[0].state[:3, 0].tolist() == [[1, 0.5], [2, 1], [3, 1.5]]


def test_a_limit_only_shortens_episodes():
    assert batch_of(Lives({"a": 99}), limit=9).episode_limit == 5
    outcome, _ = run(batch_of(Lives({"a": 99}), limit=2), 4)
    assert outcome.over[:, 0].tolist() == [0, 1, 0, 1]
    assert column(outcome, "discount", 0) == [1, 1, 1, 1]


def test_copies_and_seeds_end_and_restart_on_their_own():
    batch = batch_of(Coin(), count=4)
    rolled = jax.jit(jax.vmap(lambda key: roll(batch, 20, key)))(jax.random.split(KEY))
    outcome, start = jax.device_get(rolled)
    ended, begun = (frame.groups[0].observation.vector[..., 0, :] for frame in (outcome, start))
    assert (outcome.over.any(-1) & ~outcome.over.all(-1)).any()
    assert_array_equal(begun[~outcome.over], ended[~outcome.over])
    assert_array_equal(begun[..., 0] == 0, outcome.over)
    assert_array_equal(outcome.groups[0].moves[..., 0], ended[..., 0])
    draws = begun[outcome.over][:, 1]
    assert len(set(draws)) == len(draws) > 20


@pytest.mark.parametrize("env", [Echo(), Lives({"a": 2})], ids=["echo", "lives"])
def test_types_are_exact_and_do_not_change(env):
    batch = batch_of(env)

    def traced():
        first, frame = batch.reset(KEY)
        second, *frames = batch.step(KEY, first, idle(batch))
        blank = jax.tree.map(jnp.asarray, batch.codec.blank_frame(2))
        types = [jax.tree.map(lambda x: x.aval, tree) for tree in (first, second, frame, *frames)]
        assert types[0] == types[1]
        assert not any(aval.weak_type for aval in jax.tree.leaves(types))
        expected = jax.tree.map(lambda x: (x.shape, x.dtype), blank)
        assert all(jax.tree.map(lambda x: (x.shape, x.dtype), t) == expected for t in types[2:])

    jax.eval_shape(traced)


def test_each_agent_gets_its_own_nested_action():
    batch = batch_of(Echo(), count=1)
    arms = Action(np.float32([[[-1, 1], [1, -0.5]]]), np.int32([[[0], [2]]]))
    eye = Action(np.zeros((1, 1, 0), np.float32), np.int32([[[3]]]))
    outcome = jax.jit(lambda: batch.step(KEY, batch.reset(KEY)[0], (arms, eye))[1])()
    arms, eye = outcome.groups
    assert arms.observation.vector[0].tolist() == [[0, 5, 1, 0, 0], [1, -2.5, 0, 0, 1]]
    assert arms.observation.mask[0, :, 0].tolist() == [[0, 1, 1], [1, 1, 1]]
    assert eye.observation.mask[0, 0, 0].tolist() == [1, 0, 1, 1]
    assert (arms.reward.tolist(), eye.reward.tolist()) == ([[5, -1]], [[3]])
    assert (eye.observation.images[0] == 3).all()


def test_a_nested_mask_is_read_in_the_action_s_order():
    action = {name: specs.DiscreteArray(2) for name in "zma"}
    mask = {"a": np.array([0, 1]), "m": None, "z": np.array([1, 0])}
    assert flat_mask(mask, action, "mask").tolist() == [1, 0, 1, 1, 0, 1]
    with pytest.raises(UsageError, match=r"mask\.z is missing"):
        flat_mask({"a": None, "m": None}, action, "mask")


def test_frames_equal_the_host_s():
    def make():
        return Lives({"a": 2, "b": 99, "c": 3}, cut={"b": 4})

    batch = batch_of(make())
    compiled = run(batch, 6)
    with InProcessBatch(EnvSource(make), batch.codec, [0, 1]) as host:
        host.reset()
        hosted = jax.tree.map(lambda *x: np.stack(x), *(host.step(idle(batch)) for _ in range(6)))

    def meaningful(frame):
        (view,) = frame.groups
        seen = view.observation
        seen = (seen.vector[view.acting | view.done], seen.mask[view.acting])
        return frame._replace(groups=view._replace(observation=seen))

    for mine, theirs in zip(compiled, hosted, strict=True):
        jax.tree.map(assert_array_equal, meaningful(mine), meaningful(theirs))


def after_step(**changes):
    class Broken(Lives):
        def step(self, key, state, actions):
            return super().step(key, state, actions)._replace(**changes)

    return Broken({"a": 2, "b": 3})


def with_method(name, result):
    return type("Broken", (Lives,), {name: lambda *_: result})({"a": 2, "b": 3})


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (after_step(observations={"a": [0], "b": [0, 0]}), r"'b': observation has shape \(2,\)"),
        (after_step(observations={"a": [0]}), "'b': observation is missing"),
        (after_step(rewards={"a": np.ones(1), "b": 0}), r"'a': reward has shape \(1,\)"),
        (after_step(rewards={"a": 0, "b": None}), "'b': reward is a NoneType"),
        (after_step(terminated=np.ones(2)), r"team's terminated has shape \(2,\)"),
        (after_step(state={"time": 0}), "same structure"),
        (after_step(state={"time": np.ones(3), "half": 0, "key": KEY}), r"\['time'\] has shape"),
        (with_method("action_masks", {"b": np.ones(4)}), "'b': action_mask has 4 entries, not 3"),
        (with_method("action_masks", {"z": np.ones(3)}), "dict by agent id"),
        (with_method("global_state", np.ones(3)), r"global_state has shape \(3,\)"),
        (with_method("reset", {}), r"must return \(state, observations\)"),
        (with_method("reset", ({"name": "x"}, {})), r"state\['name'\] is a str"),
        (with_method("step", (1, 2)), "step must return"),
        (Lives({"a": 2}, limit=None), "Lives.episode_limit must be a whole number"),
    ],
)
def test_mistakes_are_named_when_tracing(env, message):
    with pytest.raises(UsageError, match=message):
        jax.eval_shape(lambda: roll(batch_of(env), 1))


def test_a_codec_for_another_team_is_refused():
    with pytest.raises(UsageError, match="agent 'b' is new"):
        JaxBatch(Lives({"a": 1, "b": 1}), TeamCodec(Lives({"a": 1}).spec), 1)
