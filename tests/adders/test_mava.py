"""id-mava's and Acme's own adders, beside these, on one Reverb server."""

import importlib
import types

import dm_env
import numpy as np
import pytest
import tree
from dm_env import specs
from hypothesis import given
from hypothesis import strategies as st

from mava_ext import adders
from tests.adders.episodes import quick
from tests.adders.servers import drain, queues, serve
from tests.netns import private_network

LENGTHS = st.lists(st.integers(1, 7), min_size=1, max_size=2)
SEEDS = st.integers(0, 999)
SIDES = ("theirs", "ours")
SCALAR = specs.Array((), np.float32)


@pytest.fixture(scope="module")
def peer():
    modules = {
        "mava": "mava.adders.reverb",
        "acme": "acme.adders.reverb",
        "sequence": "acme.adders.reverb.sequence",
        "specs": "mava.specs",
        "types": "mava.types",
    }
    return types.SimpleNamespace(**{k: importlib.import_module(v) for k, v in modules.items()})


class OldClient:
    """Drops an argument that those adders pass and that Reverb has since removed."""

    def __init__(self, client):
        self._client = client

    def trajectory_writer(self, num_keep_alive_refs, get_signature_timeout_ms):
        return self._client.trajectory_writer(num_keep_alive_refs)


def agent_spec(peer, size, rewards=SCALAR, discounts=SCALAR):
    seen = peer.types.OLT(specs.Array((size,), "f"), specs.Array((3,), "i"), specs.Array((1,), "f"))
    return peer.specs.EnvironmentSpec(seen, specs.DiscreteArray(3), rewards, discounts)


def team_spec(peer, alike=False):
    nested = {"x": specs.Array((2,), "d"), "y": SCALAR}, {"x": SCALAR, "y": SCALAR}
    agents = {
        "agent_0": agent_spec(peer, 2),
        "agent_10": agent_spec(peer, 2) if alike else agent_spec(peer, 4, *nested),
        "agent_2": agent_spec(peer, 2),
    }
    return peer.specs.MAEnvironmentSpec(None, agents, {"s_t": specs.Array((3,), "f")})


def draw(random, nest, values=(-2, 0, 1, 2.5)):
    return tree.map_structure(lambda s: random.choice(values, s.shape).astype(s.dtype), nest)


def run(adder, own, extras, lengths, seed, first_extras=True):
    """`own` has the specs of whole observations, actions, rewards and discounts."""
    random = np.random.default_rng(seed)
    for length in lengths:
        first = dm_env.restart(draw(random, own[0]))
        adder.add_first(first, *([extras(random)] if first_extras else []))
        for t in range(length):
            kind = dm_env.StepType.LAST if t + 1 == length else dm_env.StepType.MID
            seen, actions, rewards = draw(random, own[:3])
            discounts = draw(random, own[3], (0, 0.5, 1, 1))
            adder.add(actions, dm_env.TimeStep(kind, rewards, discounts, seen), extras(random))


def joint(spec):
    return [{a: own[i] for a, own in spec.get_agent_specs().items()} for i in range(4)]


def assert_same_signature(ours, theirs):
    assert ours._fields == theirs._fields

    def facts(signature):
        return [
            (p, s.shape.as_list(), s.dtype, s.name) for p, s in tree.flatten_with_path(signature)
        ]

    assert facts(ours) == facts(theirs)


def assert_same_items(client, signature, suffix=""):
    (theirs, wanted), (ours, found) = (drain(client, side + suffix, signature) for side in SIDES)
    assert found == pytest.approx(wanted, rel=1e-5)
    for one, other in zip(tree.flatten(ours), tree.flatten(theirs), strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        assert np.allclose(one, other, rtol=1e-6, atol=1e-6)


def size_of_rewards(item):
    return float(sum(np.abs(leaf).sum() for leaf in tree.flatten(item[2])))


@private_network("mava")
def test_parallel_transitions(peer):
    spec, extras = team_spec(peer), {"noise": specs.Array((2,), "f")}
    signature = peer.mava.ParallelNStepTransitionAdder.signature(spec, dict(extras))
    assert_same_signature(adders.ParallelNStepTransitionAdder.signature(spec, extras), signature)

    @quick(15)
    @given(LENGTHS, st.integers(1, 4), SEEDS)
    def check(lengths, n, seed):
        for side, home, target in zip(SIDES, (peer.mava, adders), clients, strict=True):
            adder = home.ParallelNStepTransitionAdder(
                target, n, 0.9, priority_fns={side: size_of_rewards}
            )
            run(adder, joint(spec), lambda r: draw(r, extras | spec.extra_specs), lengths, seed)
        assert_same_items(client, signature)

    with serve(queues(dict.fromkeys(SIDES, signature))) as client:
        clients = OldClient(client), client
        check()


@private_network("mava")
@pytest.mark.parametrize("end", ["ZERO_PAD", "TRUNCATE", "WRITE", "CONTINUE"])
def test_parallel_sequences(peer, end):
    spec = team_spec(peer)
    for length in (3, None):
        signature = peer.mava.ParallelSequenceAdder.signature(spec, length, {})
        assert_same_signature(adders.ParallelSequenceAdder.signature(spec, length, {}), signature)

    @quick(10)
    @given(LENGTHS, st.integers(1, 4), st.data(), st.booleans(), SEEDS)
    def check(lengths, length, data, use_next_extras, seed):
        period = data.draw(st.integers(1, length))
        for side, home, target in zip(SIDES, (peer.mava, adders), clients, strict=True):
            adder = home.ParallelSequenceAdder(
                target,
                length,
                period,
                priority_fns={side: size_of_rewards},
                end_of_episode_behavior=peer.sequence.EndBehavior[end],
                use_next_extras=use_next_extras,
            )
            run(adder, joint(spec), lambda r: draw(r, spec.extra_specs), lengths, seed)
            if side == "theirs":
                adder._writer.flush()  # with CONTINUE it leaves items pending
        assert_same_items(client, signature)

    with serve(queues(dict.fromkeys(SIDES, signature))) as client:
        clients = OldClient(client), client
        check()


@private_network("mava")
@pytest.mark.parametrize("extras", [(), {"log_prob": SCALAR}])
def test_acmes_transitions(peer, extras):
    spec = agent_spec(peer, 2, {"x": specs.Array((2, 2), "f"), "y": SCALAR}, specs.Array((2,), "f"))
    signature = peer.acme.NStepTransitionAdder.signature(spec, extras)
    assert_same_signature(adders.NStepTransitionAdder.signature(spec, extras), signature)

    @quick(15)
    @given(LENGTHS, st.integers(1, 4), st.sampled_from([0.9, {"x": 0.5, "y": 1.0}]), SEEDS)
    def check(lengths, n, g, seed):
        for side, home, target in zip(SIDES, (peer.acme, adders), clients, strict=True):
            adder = home.NStepTransitionAdder(target, n, g, priority_fns={side: size_of_rewards})
            run(adder, spec, lambda r: draw(r, extras), lengths, seed, first_extras=False)
        assert_same_items(client, signature)

    with serve(queues(dict.fromkeys(SIDES, signature))) as client:
        clients = OldClient(client), client
        check()


@private_network("mava")
def test_routing_by_network(peer):
    spec, wanted = team_spec(peer, alike=True), {"-red": ["red"], "-blue": ["blue"]}
    wanted["-pair"] = ["blue", "red"]
    signatures = {}
    for suffix, networks in wanted.items():
        slots = dict(list(spec.get_agent_specs().items())[: len(networks)])
        extras = {"network_int_keys": dict.fromkeys(slots, specs.Array((), "i"))}
        part = peer.specs.MAEnvironmentSpec(None, slots, spec.extra_specs)
        signatures[suffix] = adders.ParallelNStepTransitionAdder.signature(part, extras)

    def extras_at(random):
        ids = dict.fromkeys(spec.get_agent_ids(), specs.Array((), "i"))
        return {"network_int_keys": draw(random, ids, (0, 1)), **draw(random, spec.extra_specs)}

    tables = {side + suffix: own for side in SIDES for suffix, own in signatures.items()}
    with serve(queues(tables)) as client:
        for side, home, target in zip(
            SIDES, (peer.mava, adders), (OldClient(client), client), strict=True
        ):
            config = {side + suffix: networks for suffix, networks in wanted.items()}
            adder = home.ParallelNStepTransitionAdder(
                target, 2, 0.9, ["red", "blue"], config, priority_fns=dict.fromkeys(config)
            )
            run(adder, joint(spec), extras_at, [9, 4], seed=0)
        adder.close()
        assert all(info.current_size for info in client.server_info(5).values())
        for suffix, signature in signatures.items():
            assert_same_items(client, signature, suffix)
