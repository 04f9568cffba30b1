"""Overlapping sequences that carry a recurrent policy's memory. Needs only a core install."""

import dm_env
import numpy as np
from dm_env import specs
from mpe2.simple_spread.simple_spread import parallel_env

import mava_ext
from mava_ext.adders import InProcessStore, ParallelSequenceAdder
from mava_ext.specs.signatures import sequence_signature

env = parallel_env()
spec = mava_ext.make_spec(env)
extras_spec = {"memory": dict.fromkeys(spec.get_agent_ids(), specs.Array((4,), np.float32))}
store = InProcessStore(sequence_signature(spec, 10, extras_spec))
adder = ParallelSequenceAdder(store, sequence_length=10, period=5)

observations, _ = env.reset(seed=0)
memory = {agent: np.zeros(4) for agent in env.agents}
adder.add_first(dm_env.restart(observations), {"memory": memory})
while env.agents:
    actions = {agent: env.action_space(agent).sample() for agent in env.agents}
    for agent in env.agents:
        memory[agent] += observations[agent][:4]  # The adder keeps copies, so in place is safe.
    observations, rewards, terminated, _, _ = env.step(actions)
    discounts = {agent: 0.0 if ended else 1.0 for agent, ended in terminated.items()}
    kind = dm_env.StepType.MID if env.agents else dm_env.StepType.LAST
    adder.add(actions, dm_env.TimeStep(kind, rewards, discounts, observations), {"memory": memory})

print(f"{store.size()} sequences")
print(f"agent_0 memory: {store.sample(8).data.extras['memory']['agent_0'].shape}")
