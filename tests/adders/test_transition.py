import dm_env
import numpy as np
import pytest
from dm_env import specs
from hypothesis import given
from hypothesis import strategies as st

from mava_ext.adders import InProcessStore, NStepTransitionAdder, ParallelNStepTransitionAdder
from mava_ext.errors import UsageError
from mava_ext.specs import AgentSpec, TeamSpec
from mava_ext.specs.signatures import sequence_signature, single_signature, transition_signature
from tests.adders.episodes import (
    AGENT,
    EXTRAS,
    TEAM,
    Life,
    assert_same,
    episodes,
    naive_transitions,
    play,
    quick,
)

SEEN = np.zeros(2, np.float32)


def make(n=1, g=0.5, spec=TEAM, extras=None, per_agent=False, episode_return=False, **options):
    signature = transition_signature(spec, extras, per_agent, episode_return=episode_return)
    store = InProcessStore(signature)
    return store, ParallelNStepTransitionAdder(
        store, n, g, per_agent=per_agent, episode_return=episode_return, **options
    )


def summary(items):
    """(from, to, R, D) of per-agent items."""
    rows = [(t.observations[1], t.next_observations[1], t.rewards, t.discounts) for t in items]
    return np.array(rows, float).round(5).tolist()


@quick(60)
@given(st.lists(episodes(), min_size=1, max_size=2), st.integers(1, 4), *[st.booleans()] * 3)
def test_items_equal_a_naive_loop(played, n, per_agent, one_per_step, episode_return):
    options = {
        "per_agent": per_agent,
        "one_per_step": one_per_step,
        "episode_return": episode_return,
    }
    store, adder = make(n, 0.9, extras=EXTRAS, **options)
    for lives in played:
        play(adder, lives, extras=True)
    expected = [naive_transitions(lives, n, 0.9, **options) for lives in played]
    for table in expected[0]:
        assert_same(store.items(table), [item for own in expected for item in own[table]])


@pytest.mark.parametrize("one_per_step", [False, True])
def test_short_windows_at_both_ends(one_per_step):
    store, adder = make(3, 0.9, per_agent=True, one_per_step=one_per_step)
    play(adder, {"b": Life(0, [1, 2, 3, 4], [1, 1, 1, 0])})
    early = [] if one_per_step else [[0, 1, 1, 1], [0, 2, 2.8, 0.9]]
    later = [[0, 3, 5.23, 0.81], [1, 4, 7.94, 0], [2, 4, 6.6, 0], [3, 4, 4, 0]]
    assert summary(store.items("b")) == early + later


@pytest.mark.parametrize(("last_discount", "bootstrap"), [(1, 0.25), (0, 0)])
def test_a_window_stops_at_the_episodes_end(last_discount, bootstrap):
    store, adder = make(3, 0.5, per_agent=True, one_per_step=True)
    play(adder, {"b": Life(0, [1, 2], [1, last_discount])})
    play(adder, {"b": Life(0, [100], [1])})
    start, end, reward, discount = summary(store.items("b"))[0]
    assert (start, end, reward, 0.5 * discount) == (0, 2, 2, bootstrap)


def test_a_time_limit_leaves_the_value_of_an_endless_task():
    store, adder = make(3, 0.9, per_agent=True)
    play(adder, {"b": Life(0, [1] * 5, [1] * 5)})
    fixed_points = [t.rewards / (1 - 0.9 * t.discounts) for t in store.items("b")]
    assert fixed_points == pytest.approx([10] * 7, rel=1e-5)


def test_a_reset_is_never_taken_for_a_step():
    store, adder = make(per_agent=True)
    play(adder, {"b": Life(0, [0] * 3, [1] * 3)}, stop=2)
    with pytest.raises(UsageError, match="another episode"):
        adder.add({"b": 1}, dm_env.restart({"b": SEEN}))
    adder.add({"b": 1}, dm_env.truncation(0, {"b": np.float32([1, 3])}))
    assert summary(store.items("b"))[-1] == [2, 3, 0, 1]


def test_each_agent_has_its_own_lifetime():
    store, adder = make(spec=TeamSpec(dict.fromkeys("ABCD", AGENT)), per_agent=True)
    lives = {"A": Life(0, [0, -1], [1, 0]), "B": Life(0, [0] * 5, [1] * 5), "C": Life(3, [7], [0])}
    play(adder, lives)
    assert summary(store.items("A")) == [[0, 1, 0, 1], [1, 2, -1, 0]]
    assert summary(store.items("B")) == [[t, t + 1, 0, 1] for t in range(5)]
    assert summary(store.items("C")) == [[3, 4, 7, 0]]
    assert store.size("D") == 0


def test_an_absent_agent_has_discount_zero_in_joint_items():
    store, adder = make()
    play(adder, {"b": Life(0, [1] * 3, [1] * 3), 0: Life(0, [1], [1])})
    assert [t.discounts["int:0"] for t in store.items()] == [1, 0, 0]


def test_a_dead_agent_that_stays_listed_gets_no_more_items():
    store, adder = make(2, per_agent=True, one_per_step=True)
    play(adder, {"b": Life(0, [1, 2, 0, 0], [1, 0, 0, 0]), 0: Life(0, [0] * 4, [1] * 4)})
    assert summary(store.items("b")) == [[0, 2, 2, 0], [1, 2, 2, 0]]
    with pytest.raises(UsageError, match="'b' acts at step 1, after its life"):
        play(adder, {"b": Life(0, [1, 1], [0, 1])})


@pytest.mark.parametrize("per_agent", [False, True])
def test_an_agent_that_comes_back_is_an_error(per_agent):
    _, adder = make(per_agent=per_agent)
    seen = {"b": SEEN, 0: SEEN}
    adder.add_first(dm_env.restart(seen))
    adder.add({"b": 1, 0: 1}, dm_env.transition(0, seen))
    adder.add({"b": 1}, dm_env.transition(0, seen))
    with pytest.raises(UsageError, match="'int:0' acts at step 2"):
        adder.add({"b": 1, 0: 1}, dm_env.transition(0, seen))


@pytest.mark.parametrize("per_agent", [False, True])
def test_an_agent_may_terminate_unseen_but_not_be_truncated_unseen(per_agent):
    store, adder = make(per_agent=per_agent)
    adder.add_first(dm_env.restart({"b": SEEN + 1, "not an agent": "hello"}))
    with pytest.raises(UsageError, match="'b' has no observation"):
        adder.add({"b": 1}, dm_env.truncation(1, {}))
    adder.add({"b": 1}, dm_env.termination(1, {}))
    (item,) = store.items("b") if per_agent else store.items()
    assert not (item.next_observations if per_agent else item.next_observations["b"]).any()


def test_items_wait_for_the_return_and_an_abandoned_episode_leaves_none():
    store, adder = make(2, episode_return=True, one_per_step=True)
    lives = {"b": Life(0, [-1, -2, -4], [1, 1, 1])}
    play(adder, lives, stop=2)
    adder.reset()
    assert store.size() == 0
    play(adder, lives)
    assert [t.extras["episode_return"]["b"] for t in store.items()] == [-7] * 3


@pytest.mark.parametrize("signed", [False, True])
def test_integer_rewards_are_not_rounded(signed):
    own = AGENT._replace(rewards=specs.Array((), np.int32), discounts=specs.Array((), np.int32))
    store = InProcessStore(single_signature(own) if signed else None)
    adder = NStepTransitionAdder(store, 2, 0.5)
    adder.add_first(dm_env.restart(SEEN))
    adder.add(0, dm_env.transition(1, SEEN, 1))
    adder.add(0, dm_env.truncation(1, SEEN, 1))
    assert [(t.reward, t.discount) for t in store.items()] == [(1, 1), (1.5, 0.5), (1, 1)]


@pytest.mark.parametrize("signed", [False, True])
def test_nested_rewards_broadcast_against_array_discounts(signed):
    reward = {"grid": np.float32([[1, 2], [3, 4]]), "lone": np.float32(1)}
    discount = np.float32([1, 0.5])
    own = AGENT._replace(
        rewards={name: specs.Array(value.shape, "f") for name, value in reward.items()},
        discounts=specs.Array((2,), "f"),
    )
    store = InProcessStore(single_signature(own) if signed else None)
    adder = NStepTransitionAdder(store, 2, {"grid": 0.5, "lone": 1.0}, one_per_step=True)
    adder.add_first(dm_env.restart(SEEN))
    for _ in range(2):
        adder.add(0, dm_env.transition(reward, SEEN, discount))
    (item,) = store.items()
    assert_same(item.reward, {"grid": np.array([[1.5, 2.5], [4.5, 5]]), "lone": np.array([2, 1.5])})
    assert_same(item.discount, {"grid": np.array([0.5, 0.125]), "lone": np.array([1, 0.25])})
    assert reward["grid"].tolist() == [[1, 2], [3, 4]] and discount.tolist() == [1, 0.5]


def test_each_agent_may_have_its_own_discount():
    store, adder = make(2, {"b": 0.5, 0: 1.0}, one_per_step=True)
    play(adder, dict.fromkeys(["b", 0], Life(0, [1, 1], [1, 1])))
    assert list(store.items()[0].rewards.values()) == [1.5, 2, 0]


def test_inputs_are_copied_on_entry_and_cast_to_the_spec():
    store = InProcessStore(single_signature(AGENT, {"note": AGENT.observations}))
    adder, shared = NStepTransitionAdder(store, 2, 1.0, one_per_step=True), np.zeros(2, np.float32)
    adder.add_first(dm_env.restart(shared))
    for make_step, reward in ((dm_env.transition, 0.5), (dm_env.termination, -100)):
        shared += 1
        adder.add(np.int64(1), make_step(reward, shared), {"note": shared.astype(float)})
    rows = [(t.observation[0], t.next_observation[0], t.extras["note"][0]) for t in store.items()]
    assert rows == [(0, 2, 1), (1, 2, 2)]
    item = store.items()[0]
    assert (item.reward, item.reward.dtype, item.action.dtype) == (-99.5, np.float32, np.int32)


def test_priority_functions_see_the_item_and_cannot_spoil_it():
    def spoil(item):
        item.next_observations["b"][:] = -1
        return item.rewards["b"]

    signature = transition_signature(TEAM)
    store = InProcessStore({"plain": signature, "sharp": signature}, priority_exponent=1)
    adder = ParallelNStepTransitionAdder(store, 1, 1.0, priority_fns={"sharp": spoil})
    adder.add_priority_table("plain", None)
    play(adder, {"b": Life(0, [1, 3], [1, 1])})
    assert_same(store.items("sharp"), store.items("plain"))
    assert [t.observations["b"][1] for t in store.items("sharp")] == [0, 1]
    assert set(store.sample(50, "sharp").probabilities) == {0.25, 0.75}
    assert set(store.sample(50, "plain").probabilities) == {0.5}
    with pytest.raises(UsageError, match="priority in table 'sharp'"):
        play(adder, {"b": Life(0, [-1], [1])})


@pytest.mark.parametrize("episode_return", [False, True])
def test_priority_functions_can_see_the_windows_steps(episode_return):
    seen = []

    def largest_reward(steps):
        seen.append(steps)
        return steps.rewards["b"].max()

    signature = transition_signature(TEAM, episode_return=episode_return)
    store = InProcessStore(signature, priority_exponent=1)
    options = {"priority_input": "steps", "one_per_step": True, "episode_return": episode_return}
    functions = {"priority_table": largest_reward}
    adder = ParallelNStepTransitionAdder(store, 2, 0.5, priority_fns=functions, **options)
    play(adder, {"b": Life(0, [1, 4, 2], [1, 1, 0])})

    assert [x.rewards["b"].tolist() for x in seen] == [[1, 4, 0], [4, 2, 0], [2, 0]]
    assert [x.observations["b"][:, 1].tolist() for x in seen] == [[0, 1, 2], [1, 2, 3], [2, 3]]
    assert [x.start_of_episode.tolist() for x in seen[:2]] == [[True, False, False], [False] * 3]
    assert set(store.sample(100).probabilities) == {0.4, 0.2}
    assert [item.rewards["b"] for item in store.items()] == [3, 5, 2]


def test_a_lone_agents_steps_hold_the_extras_of_its_actions():
    seen = []
    functions = {"priority_table": lambda steps: seen.append(steps) or 1}
    adder = NStepTransitionAdder(
        InProcessStore(), 2, 1.0, priority_fns=functions, priority_input="steps"
    )
    adder.add_first(dm_env.restart(SEEN))
    adder.add(1, dm_env.transition(1.0, SEEN), {"log_prob": -1.0})
    adder.add(2, dm_env.transition(1.0, SEEN), {"log_prob": -2.0})
    assert seen[1].actions.tolist() == [1, 2, 0]
    assert seen[1].extras["log_prob"].tolist() == [-1, -2, 0]


def test_networks_route_agents_to_tables():
    store = InProcessStore({"solo": None, "pair": None})
    config = {"solo": ["red"], "pair": ["blue", "red"]}
    functions = {"solo": None, "pair": lambda steps: shown.append(steps.actions["a2"][0]) or 1}
    shown, options = [], {"priority_fns": functions, "priority_input": "steps"}
    adder = ParallelNStepTransitionAdder(store, 1, 1.0, ["red", "blue"], config, **options)
    seen, extras = {"a2": 2, "a10": 10, "a1": 1}, {"network_int_keys": {"a1": 0, "a2": 1, "a10": 0}}
    adder.add_first(dm_env.restart(seen), extras)
    adder.add(seen, dm_env.termination(0, seen), extras)
    assert [t.observations for t in store.items("solo")] == [{"a1": 10}, {"a1": 1}]
    assert [t.observations for t in store.items("pair")] == [{"a1": 2, "a2": 10}]
    assert shown == [10]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observation": {"b": np.zeros(3)}}, r"observation of 'b' is float64\[3\].*float32\[2\]"),
        ({"observation": {"b": {"x": 1}}}, "observation of 'b' is {x"),
        ({"observation": SEEN}, "dict by agent"),
        ({"reward": {"b": [1, 2]}}, "reward of 'b'"),
        ({"reward": {}}, "'b' acts at step 0 but has no reward"),
        ({"discount": None}, "has no discount"),
        ({"actions": {"b": 0.5}}, "action of 'b' is 0.5, which int32 cannot hold"),
        ({"actions": {0: 1}}, "'int:0' acts, but had no observation"),
        ({"actions": {"bb": 1}}, "Did you mean 'b'"),
        ({"extras": {"surprise": 1}}, "extras is {surprise"),
    ],
)
@pytest.mark.parametrize("per_agent", [False, True])
def test_a_bad_step_is_named_and_can_be_given_again(change, message, per_agent):
    store, adder = make(per_agent=per_agent)
    adder.add_first(dm_env.restart({"b": SEEN}))
    good = {
        "actions": {"b": 1},
        "extras": {},
        "reward": 1,
        "discount": 0,
        "observation": {"b": SEEN},
    }

    def add(actions, extras, **timestep):
        adder.add(actions, dm_env.TimeStep(dm_env.StepType.LAST, **timestep), extras)

    with pytest.raises(UsageError, match=message):
        add(**good | change)
    add(**good)
    assert (store.size("b") if per_agent else store.size()) == 1


def test_calls_out_of_order_are_refused():
    _, adder = make()
    step = dm_env.transition(0, {"b": SEEN})
    with pytest.raises(UsageError, match="call add_first"):
        adder.add({"b": 1}, step)
    with pytest.raises(UsageError, match="first timestep"):
        adder.add_first(step)
    adder.add_first(dm_env.restart({"b": SEEN}))
    with pytest.raises(UsageError, match="reset"):
        adder.add_first(dm_env.restart({"b": SEEN}))


@pytest.mark.parametrize(
    ("client", "options", "message"),
    [
        (InProcessStore(), {"n_step": 0}, "n_step"),
        (InProcessStore(), {"discount": 1.5}, "between 0 and 1"),
        (InProcessStore(), {"max_in_flight_items": -1}, "max_in_flight_items"),
        ("localhost:8000", {}, "reverb.Client or an InProcessStore"),
        (InProcessStore(), {"priority_fns": {"priority": None}}, "Did you mean 'priority_table'"),
        (InProcessStore(sequence_signature(TEAM)), {}, "does not hold the items"),
        (InProcessStore(transition_signature(TEAM, per_agent=True)["b"]), {}, "per_agent=True"),
        (InProcessStore(transition_signature(TEAM)), {"per_agent": True}, "no table 'b'"),
        (InProcessStore(transition_signature(TEAM)), {"episode_return": True}, "no place"),
    ],
)
def test_a_wrong_setup_is_refused(client, options, message):
    with pytest.raises(UsageError, match=message):
        adder = ParallelNStepTransitionAdder(client, **{"n_step": 1, "discount": 1} | options)
        play(adder, {"b": Life(0, [1], [1])})


def test_ids_that_print_alike_stay_apart():
    ids = [0, "0", "int:0", "a/b"]
    team = TeamSpec(dict.fromkeys(ids, AgentSpec(*AGENT)))
    store, adder = make(spec=team, per_agent=True)
    play(adder, {agent: Life(0, [i], [1]) for i, agent in enumerate(ids)})
    assert [store.items(team.keys[agent])[0].rewards for agent in ids] == [0, 1, 2, 3]


def test_extras_that_come_with_the_action_or_from_each_step_of_the_window():
    number, seen = specs.Array((), np.float32), {"a": SEEN}
    spec = TeamSpec({"a": AgentSpec(specs.Array((2,), np.float32), specs.DiscreteArray(3))})
    plain = transition_signature(spec, {"x": number}, per_agent=True)
    extras = {"x": specs.Array((3,), "f"), "weights": specs.Array((2,), "f"), "log_prob": number}

    def started(signature):
        options = {"per_agent": True, "one_per_step": True, "stacked_extra": "x"}
        adder = ParallelNStepTransitionAdder(store := InProcessStore(signature), 2, 0.5, **options)
        adder.add_first(dm_env.restart(seen), {"x": 0})
        return store, adder

    with pytest.raises(UsageError, match="no place for 'x'"):
        started(plain)
    store, adder = started({"a": plain["a"]._replace(extras=extras)})
    with pytest.raises(UsageError, match="action_extras"):
        adder.add({"a": 0}, dm_env.transition(1.0, seen), {"x": 1})
    for t, kind in ((1, dm_env.transition), (2, dm_env.truncation)):
        adder.add({"a": 0}, kind(1.0, seen), {"x": t}, action_extras={"log_prob": {"a": -t}})
    assert [{k: x.tolist() for k, x in item.extras.items()} for item in store.take("a")] == [
        {"x": [0, 1, 2], "weights": [1, 0.5], "log_prob": -1},
        {"x": [1, 2, 2], "weights": [1, 0], "log_prob": -2},
    ]
    assert not store.size("a")
