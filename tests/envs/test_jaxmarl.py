import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mava_ext.descriptors import kitchen_work
from mava_ext.envs.adapters import jaxmarl
from mava_ext.envs.adapters.jaxmarl_families import State
from mava_ext.envs.jax_batch import JaxBatch
from mava_ext.envs.jax_host import HostedJaxEnv
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.specs.codec import TeamCodec
from tests.extras import needs

pytestmark = pytest.mark.extra

KEY = jax.random.key(0)
SPREAD = "MPE_simple_spread_v3"


@pytest.fixture(autouse=True)
def installed():
    needs("jaxmarl")


def episode(env, action=0):
    hosted = HostedJaxEnv(env)
    moments = [hosted.reset(0)]
    while moments[-1].acting:
        moments.append(hosted.step(dict.fromkeys(moments[-1].acting, action)))
    return moments


@pytest.mark.parametrize("continuous", [False, True])
def test_simple_spread_equals_mpe2_s_from_the_same_state(continuous):
    port = jaxmarl.make(SPREAD, continuous_actions=continuous)
    original = EnvSource("mpe/simple_spread", {"continuous_actions": continuous}).make()
    assert port.spec.differences(original.spec) == []
    assert port.episode_limit == 25
    step, random = jax.jit(port.step), np.random.default_rng(0)
    collisions = 0
    for seed in range(4):
        original.reset(seed)
        world = original.env.unwrapped.world
        for agent in world.agents:  # A crowd, so that some collide.
            agent.state.p_pos *= 0.3
        state, *extra = port.reset(KEY)[0]
        for _ in range(25):
            state = state.replace(
                p_pos=np.float32([entity.state.p_pos for entity in world.entities]),
                p_vel=np.float32([entity.state.p_vel for entity in world.entities]),
            )
            draws = random.random((3, 5), np.float32) if continuous else random.integers(5, size=3)
            actions = dict(zip(port.spec.agents, draws, strict=True))
            mine, theirs = (
                jax.device_get(step(KEY, State(state, *extra), actions)),
                original.step(actions),
            )
            state = mine.state[0]
            for agent in actions:
                assert mine.observations[agent] == pytest.approx(
                    theirs.observations[agent], abs=1e-5
                )
                assert mine.rewards[agent] == pytest.approx(theirs.rewards[agent], abs=1e-5)
            assert not any(mine.terminated.values())
            collisions += len(set(theirs.rewards.values())) > 1
        assert not theirs.acting
    assert collisions


def test_simple_spread_is_truncated_at_25_with_its_final_observation():
    env = jaxmarl.make(SPREAD)
    batch = JaxBatch(env, TeamCodec(env.spec), 2)
    blank = batch.codec.groups[0].layout.blank_action(2, 3)

    def step(state, key):
        state, *frames = batch.step(key, state, (blank._replace(discrete=blank.discrete + 2),))
        return state, frames

    roll = jax.jit(lambda: jax.lax.scan(step, batch.reset(KEY)[0], jax.random.split(KEY, 50))[1])
    outcome, start = jax.device_get(roll())
    assert np.flatnonzero(outcome.over[:, 0]).tolist() == [24, 49]
    assert (outcome.groups[0].discount == 1).all()
    assert (outcome.groups[0].observation.vector[24, ..., 0] > 1).all()
    assert (start.groups[0].observation.vector[24, ..., 0] == 0).all()


def test_copies_share_compiled_code_and_draw():
    first, second = (HostedJaxEnv(jaxmarl.make(SPREAD, N=2)) for _ in range(2))
    assert first._program is second._program and len(first.spec.agents) == 2
    first.reset(0)
    assert all((first.render() == ink).all(-1).any() for ink in [(0, 114, 178), (213, 94, 0)])


def test_the_switch_riddles_deadline_is_a_termination():
    env = jaxmarl.make("switch_riddle")
    waiting, telling = episode(env, 0), episode(env, 2)
    assert (len(waiting) - 1, set(waiting[-1].discounts.values())) == (6, {0})
    assert (len(telling) - 1, set(telling[-1].discounts.values())) == (1, {0})


def dials(mask=None, in_info=False):
    """One agent with two dials and five steps. Turning the first to 2 ends the episode."""
    from jaxmarl.environments import spaces
    from jaxmarl.environments.multi_agent_env import MultiAgentEnv

    class Dials(MultiAgentEnv):
        def __init__(self):
            super().__init__(num_agents=1)
            self.max_steps = 5
            self.observation_spaces["agent_0"] = spaces.Box(0.0, 1.0, (1,))
            self.action_spaces["agent_0"] = spaces.MultiDiscrete([3, 2])

        def get_avail_actions(self, state):
            return {} if mask is None or in_info else {"agent_0": mask}

        def reset(self, key):
            return {"agent_0": jnp.ones(1)}, jnp.int32(0)

        def step_env(self, key, state, actions):
            over = (actions["agent_0"][0] == 2) | (state + 1 >= self.max_steps)
            dones = {"agent_0": over, "__all__": over}
            info = {"action_mask": {"agent_0": mask}} if in_info else {}
            return {"agent_0": jnp.ones(1)}, state + 1, {"agent_0": 0.0}, dones, info

    return jaxmarl.wrap(Dials())


def test_one_flag_is_split_into_termination_and_truncation():
    env = dials()
    waiting, stopping = episode(env, np.array([0, 0])), episode(env, np.array([2, 0]))
    assert (len(waiting) - 1, waiting[-1].discounts["agent_0"]) == (5, 1)
    assert (len(stopping) - 1, stopping[-1].discounts["agent_0"]) == (1, 0)


@pytest.mark.parametrize(
    ("mask", "in_info"),
    [(np.array([1, 1, 0, 1, 0]), False), ((np.array([1, 1, 0]), np.array([1, 0])), True)],
)
def test_masks_over_several_choices_are_obeyed(mask, in_info):
    env = dials(mask, in_info)
    codec = TeamCodec(env.spec)
    batch, idle = JaxBatch(env, codec, 1), [codec.groups[0].layout.blank_action(1, 1)]

    def frames():
        state, first = batch.reset(KEY)
        return first, batch.advance(KEY, state, idle)[1]

    first, second = (x.groups[0].observation.mask.ravel().tolist() for x in jax.jit(frames)())
    assert second == [1, 1, 0, 0, 0, 0]
    assert first == ([1] * 6 if in_info else second)
    assert EnvSource(lambda: env).probe()[0].masked == {"agent_0": "always"}


def test_smax_has_masks_and_a_state_and_keeps_its_fallen():
    env = HostedJaxEnv(jaxmarl.make("HeuristicEnemySMAX", num_allies=2, num_enemies=3))
    moment, legal = env.reset(0), set()
    while moment.acting:
        assert len(moment.acting) == 2
        masks = {agent: moment.infos[agent]["action_mask"] for agent in moment.acting}
        legal |= {mask.sum() for mask in masks.values()}
        moment = env.step({"ally_0": 1 if masks["ally_0"][1] else 4, "ally_1": 4})
    assert {1, 5} <= legal and set(moment.discounts.values()) == {0}
    assert env.state().shape == env.spec.state.shape


def test_a_map_is_jaxmarl_s_own_battle_and_a_win_is_its_bonus():
    from jaxmarl.environments.smax import HeuristicEnemySMAX, map_name_to_scenario

    named = jaxmarl.make_smax("3m", enemy_shoots=False)
    raw = jaxmarl.wrap(HeuristicEnemySMAX(scenario=map_name_to_scenario("3m")))
    assert raw.spec.differences(named.spec, with_state=True) == []
    env = HostedJaxEnv(named)
    for shoots in (True, False):
        moment = env.reset(0)
        first = env.render()
        while moment.acting:
            assert not moment.infos["ally_0"]["win_rate"]
            # The last legal action is a shot if there is one, and otherwise a stop.
            last = {a: np.flatnonzero(moment.infos[a]["action_mask"])[-1] for a in moment.acting}
            moment = env.step(last if shoots else dict.fromkeys(last, 4))
        assert moment.infos["ally_0"]["win_rate"] == (moment.rewards["ally_0"] >= 1) == shoots
        enemies = [(picture == (213, 94, 0)).all(-1).any() for picture in (first, env.render())]
        assert enemies == [True, not shoots]


def test_overcooked_counts_a_soup_and_keeps_shaping_out_of_the_reward():
    up, down, right, left, stay, use = range(6)
    onion = [left, use, right, up, use]
    script = 3 * [*onion, left] + [down, use, up, right, up] + 20 * [stay] + [use]
    script += [down, right, down, use, stay]
    env = HostedJaxEnv(jaxmarl.make_overcooked("cramped_room", max_steps=len(script)))
    env.reset(0)
    first = env.render()
    moments = [env.step({"agent_0": action, "agent_1": stay}) for action in script]
    assert sum(moment.rewards["agent_0"] for moment in moments) == 20
    assert sum(moment.infos["agent_0"]["shaped_reward"] for moment in moments) == 3 * 3 + 3 + 5
    assert moments[-1].infos["agent_1"]["deliveries"] == 1
    assert not moments[-1].acting and set(moments[-1].discounts.values()) == {1}
    assert (env.render() != first).any()

    seen = [moment.observations["agent_0"] for moment in moments]
    work = np.array(list(map(kitchen_work, seen)))
    # At the onions, at the pot with one, at the plates, and at the hatch with the soup.
    expected = [[1, 1, 1, 0], [2, 1, 1, 0], [1, 2, 0, 1], [3, 2, 0, 1]]
    assert work[[1, 2, 19, -3]].tolist() == expected
    np.testing.assert_array_equal(jax.jit(jax.vmap(kitchen_work))(np.array(seen)), work)


def test_jaxnav_has_its_own_global_state():
    env = jaxmarl.make("jaxnav", lidar_num_beams=4)
    original = env._env
    shape = jax.eval_shape(lambda: original.get_world_state(original.reset(KEY)[1])).shape
    assert env.spec.state.shape == shape
    assert jax.eval_shape(lambda: env.global_state(env.reset(KEY)[0])).shape == shape


def test_a_log_wrapper_is_taken_off_and_any_other_is_refused():
    from jaxmarl import make
    from jaxmarl.wrappers.baselines import JaxMARLWrapper, LogWrapper

    assert jaxmarl.wrap(LogWrapper(make("switch_riddle"))).episode_limit == 6
    with pytest.raises(UsageError, match="Pass the environment inside it"):
        jaxmarl.wrap(JaxMARLWrapper(make("switch_riddle")))


@pytest.mark.parametrize(
    ("make", "name", "args", "message"),
    [
        (jaxmarl.make_smax, "2s3x", {}, "Did you mean '2s3z'"),
        (jaxmarl.make_smax, "3m", {"max_step": 5}, "Did you mean 'max_steps'"),
        (jaxmarl.make_smax, "3m", {"num_allies": 5}, "already sets num_allies"),
        (jaxmarl.make_overcooked, "cramped", {}, "Did you mean 'cramped_room'"),
    ],
)
def test_mistakes_in_a_benchmark_are_named(make, name, args, message):
    with pytest.raises(UsageError, match=message):
        make(name, **args)


def test_misstated_spaces_are_mended():
    (group,) = TeamCodec(jaxmarl.make("overcooked").spec).groups
    assert (group.layout.vector, group.layout.images) == (4 * 5 * 26, ())
    assert TeamCodec(jaxmarl.make("hanabi").spec).groups[0].layout.vector == 658


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("MPE_simple_spred_v3", {}, f"Did you mean '{SPREAD}'"),
        (SPREAD, {"max_step": 5}, "Did you mean 'max_steps'"),
        (SPREAD, {"local_ratio": 2}, "local_ratio must be between"),
        ("coin_game", {}, "not supported"),
    ],
)
def test_mistakes_are_named(name, args, message):
    with pytest.raises(UsageError, match=message):
        jaxmarl.make(name, **args)


def test_the_import_prints_nothing_and_leaves_the_streams_alone(monkeypatch, capfd):
    for name in [name for name in sys.modules if name.split(".")[0] == "jaxmarl"]:
        monkeypatch.delitem(sys.modules, name)
    streams = (sys.stdout, sys.stderr, sys.__stdout__)
    capfd.readouterr()
    jaxmarl.make("switch_riddle")
    sys.__stdout__.flush()
    assert capfd.readouterr().out == ""
    assert (sys.stdout, sys.stderr, sys.__stdout__) == streams
