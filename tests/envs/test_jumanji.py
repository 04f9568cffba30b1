import jax
import numpy as np
import pytest

from mava_ext import make_spec
from mava_ext.envs.jax_host import HostedJaxEnv
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from tests.envs.driving import play
from tests.envs.whole_runs import train_resume_and_load
from tests.extras import needs

pytestmark = pytest.mark.extra


@pytest.fixture(autouse=True)
def wrappers():
    needs("jumanji")
    return needs("jumanji.wrappers")


def connector(time_limit=6):
    from jumanji.environments.routing.connector import Connector, generator

    # As many rows as agents, which must not make the grid pass for a row for each.
    return Connector(generator.UniformRandomGenerator(4, 4), time_limit=time_limit)


def test_a_time_limit_that_jumanji_calls_a_termination_is_a_truncation(wrappers):
    env = wrappers.AutoResetWrapper(needs("jumanji").make("Snake-v1", time_limit=3))
    # Only a legal move keeps the snake alive.
    moves = play(env, episodes=10).moves["agent_0"]
    assert [move.discount for move in moves] == [1] * 30


def test_an_illegal_move_terminates():
    env = HostedJaxEnv(EnvSource("jumanji/Snake-v1", {"time_limit": 20}).build())
    timestep = env.reset(0)
    while timestep.acting:
        timestep = env.step({"agent_0": 0})
    assert timestep.discounts == {"agent_0": 0} and timestep.observations["agent_0"].step_count < 20


def test_a_mask_over_combinations_makes_them_one_choice():
    env = EnvSource("jumanji/Minesweeper-v0").build()
    assert env.spec.agents["agent_0"].actions.num_values == 100
    key = jax.random.key(0)
    step = jax.jit(lambda: env.step(key, env.reset(key)[0], {"agent_0": jax.numpy.int32(27)}))()
    assert np.argwhere(~step.observations["agent_0"].action_mask).tolist() == [[2, 7]]


def test_a_team_sees_its_own_views_and_the_whole_of_the_rest():
    forager = make_spec("jumanji/LevelBasedForaging-v0").agents["agent_1"]
    assert forager.observations.agents_view.shape == (12,)
    cleaner = make_spec("jumanji/Cleaner-v0").agents["agent_2"]
    assert [x.shape for x in cleaner.observations] == [(10, 10), (3, 2), (4,), ()]


def test_connector_pays_what_jumanji_does_and_shows_each_agent_its_surroundings():
    original, env, rng = connector(), EnvSource(connector).build(), np.random.default_rng(0)
    theirs, ours, key = jax.jit(original.step), jax.jit(env.step), jax.random.key(0)
    state, seen = jax.jit(env.reset)(key)
    for _ in range(6):
        masks = np.array([own["action_mask"] for own in seen.values()])
        actions = (masks * (1 + rng.random(masks.shape))).argmax(axis=1)
        after, timestep = theirs(state.inner, actions.astype(np.int32))
        state, seen, rewards, *_ = ours(key, state, dict(zip(seen, actions, strict=True)))
        assert list(rewards.values()) == timestep.reward.tolist()
        for own, (row, column) in zip(seen.values(), after.agents.position.tolist(), strict=True):
            window = np.pad(after.grid, 2, constant_values=1)[row : row + 5, column : column + 5]
            assert (own["nearby"].any(axis=-1) == (window > 0)).all() and own["nearby"][2, 2, 1]


def test_a_wrapper_that_hides_a_reset_is_refused(wrappers):
    resetting = wrappers.AutoResetWrapper(connector())
    with pytest.raises(UsageError, match="AutoResetWrapper"):
        make_spec(wrappers.MultiToSingleWrapper(resetting))


def test_a_compiled_run_resumes_and_reports_extras(tmp_path):
    team = train_resume_and_load(f"{__name__}:connector", tmp_path / "run")
    assert 0 <= team.evaluate(episodes=2)["metrics"]["ratio_connections"] <= 1
