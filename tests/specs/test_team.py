import json
import pickle
from enum import Enum

import numpy as np
import pytest
from dm_env import specs

from mava_ext import UsageError
from mava_ext.specs import AgentSpec, TeamSpec
from mava_ext.specs.spaces import space_to_spec
from mava_ext.specs.trees import describe
from tests import toys


def agent(size=2):
    return AgentSpec(specs.Array((size,), np.float32), specs.DiscreteArray(3))


def team(ids, **fields):
    return TeamSpec(dict.fromkeys(ids, agent()), **fields)


def reloaded(spec):
    return TeamSpec.from_json(json.loads(json.dumps(spec.to_json(), allow_nan=False)))


@pytest.mark.parametrize("ids", [*toys.IDS.values(), [None, 1.5, (0, ("a", 2))], ["int:0", 0]])
def test_ids_survive_json_in_order_with_distinct_keys(ids):
    spec = team(ids)
    assert list(map(repr, reloaded(spec).agents)) == list(map(repr, ids))
    assert reloaded(spec).keys == spec.keys and len(set(spec.keys.values())) == len(ids)
    assert all(spec.keys[agent] == agent for agent in ids if isinstance(agent, str))
    assert [spec.find(key) for key in spec.keys.values()] == ids


def test_other_ids_keep_their_keys():
    ids = [np.int64(3), np.str_("a"), Enum("Side", "RED").RED, frozenset([1])]
    spec = team(ids)
    assert list(spec.keys.values()) == ["int:3", "a", "Side:RED", "frozenset:frozenset({1})"]
    assert [reloaded(spec).keys[reloaded(spec).find(i)] for i in ids] == list(spec.keys.values())
    with pytest.raises(UsageError, match="no name that lasts"):
        team([object()]).to_json()


def test_everything_survives_json_and_pickle():
    olt = toys.MavaStyle().observation_spec()["agent_0"]
    keyed = {7: specs.Array((), bool), (1, "a"): space_to_spec(toys.box(2, low=0), "")}
    spec = TeamSpec(
        {"a": AgentSpec(olt, keyed), "b_0": agent(), "b_1": agent()},
        extras={"s_t": specs.Array((2,), np.float64)},
        state=space_to_spec(toys.SPACES["grid"](), ""),
        turn_based=True,
    ).regroup({"solo": ["b_1"]})
    for copy in (reloaded(spec), pickle.loads(pickle.dumps(spec))):
        assert copy == spec and copy.turn_based
        assert list(copy.groups.items()) == [("a", ("a",)), ("b", ("b_0",)), ("solo", ("b_1",))]
        assert copy.agents["a"].observations._fields == olt._fields
        assert copy.agents["a"].actions == keyed
        assert type(copy.state) is type(spec.state) and copy.state == spec.state


def test_groups_follow_prefixes_only_among_equal_specs():
    sizes = {"red_1": 2, "blue_0": 2, "red_0": 2, "red_2": 5, "alice": 2, "bob": 2, "carol": 9}
    spec = TeamSpec({name: agent(size) for name, size in sizes.items()})
    assert spec.get_agents_by_type() == {
        "red": ["red_1", "red_0"],
        "blue": ["blue_0"],
        "red-2": ["red_2"],
        "team": ["alice", "bob"],
        "carol": ["carol"],
    }
    assert spec.get_agent_type_specs()["red-2"] == agent(5)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"x": ["a"], "y": ["a"]}, "more than one group"),
        ({"x": ["a", "wide"]}, "equal specs"),
        ({"x": []}, "one or more agents"),
        ({"x": ["wid"]}, "Did you mean 'wide'"),
    ],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(UsageError, match=message):
        TeamSpec({"a": agent(), "wide": agent(5)}).regroup(groups)


def test_differences_are_spelt_out():
    old = team(["a", "b"])
    assert old.differences(old.regroup({"x": ["b"]})) == []
    assert old.differences(TeamSpec({"a": agent(4), "c": agent()}, turn_based=True)) == [
        "agent 'b' is missing",
        "agent 'c' is new",
        "'a' has observations float32[4], not float32[2]",
        "the game is turn-based",
    ]


def test_mavas_getters_give_copies_in_the_environments_order():
    extra = specs.Array((3,), np.float32)
    spec = TeamSpec({"b_0": agent(5), "a_0": agent()}, extras={"s_t": extra})
    spec.get_agent_specs().clear()
    spec.get_extra_specs().clear()
    assert list(spec.get_agent_specs().items()) == [("b_0", agent(5)), ("a_0", agent())]
    assert (spec.get_agent_types(), spec.get_extra_specs()) == (["b", "a"], {"s_t": extra})


def test_a_spec_reads_as_one_line():
    assert describe(space_to_spec(toys.SPACES["box"](), "")) == "float32[2] in [(0 -5), (1 5)]"
    assert describe(space_to_spec(toys.SPACES["nested"](), "")) == (
        "{move: (Discrete(2), float32[2] in [0, 1]), say: {word: int64[] in [-1, 1]}}"
    )
