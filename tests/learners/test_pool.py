"""Each seat of a pool acts, and remembers, as its policy would alone."""

import jax
import numpy as np
import pytest
from dm_env import specs

from mava_ext.assembly.system import System
from mava_ext.config.settings import Config
from mava_ext.learners.pool import OWN, Architecture, Pool
from mava_ext.specs import AgentSpec, TeamSpec

EPISODES = 7
AGENT = AgentSpec(specs.Array((2,), np.float32), specs.BoundedArray((1,), np.float32, -1, 1))


@pytest.mark.parametrize("chunk", [None, 2])
def test_policies_of_several_architectures_share_episodes(chunk):
    spec, network = TeamSpec(dict.fromkeys("abc", AGENT)), {"hidden": [4], "memory": 3}
    host = System(Config(algo="ppo", network=network), spec)
    other = System(
        Config(algo="sac", network={"hidden": []}, groups={"x": {"agents": ["b"]}}), spec
    )
    ours, theirs = (Architecture(x.learner, x.codec, host.codec) for x in (host, other))
    members, rng, key = [ours, theirs, ours], np.random.default_rng(0), jax.random.key(0)
    pool = Pool(members)

    def random_policy(learner):
        shapes = jax.eval_shape(lambda: learner.policy(learner.init(key)))
        return jax.tree.map(lambda x: rng.uniform(0.1, 0.5, x.shape).astype(x.dtype), shapes)

    policies = [random_policy(each.learner) for each in members]
    seating = rng.integers(OWN, 3, (EPISODES, 3)).astype(np.int32)
    skills = {ours: host.blank_skills(EPISODES), theirs: other.blank_skills(EPISODES)}
    systems = {ours: host, theirs: other}

    @jax.jit
    def act(views, memory):
        weights, every = pool.stack(policies), skills[ours] + skills[theirs]
        return pool.act(weights, [key, key], (seating,), views, every, memory, "greedy", chunk)

    (blank,), memory = host.codec.blank_frame(EPISODES).groups, pool.initial_memory(EPISODES)
    alone = [each.learner.initial_memory(EPISODES) for each in members]
    for step in range(3):
        vector = rng.normal(size=(EPISODES, 3, 2)).astype(np.float32)
        view = blank._replace(
            observation=blank.observation._replace(vector=vector),
            acting=~blank.acting,
            moves=blank.moves + step,
        )
        (actions,), memory = act([view], memory)
        wanted = np.zeros((EPISODES, 3, 1), np.float32)
        for p, each in enumerate(members):
            given = each.from_host([view]), skills[each], alone[p]
            decision = systems[each].act(policies[p], key, 0, *given, "greedy")
            alone[p], (chosen,) = decision.memory, each.to_host(decision.actions)
            wanted[seating == p] = np.asarray(chosen.continuous)[seating == p]
        assert wanted[seating != OWN].all()
        np.testing.assert_allclose(actions.continuous, wanted, atol=1e-5)
