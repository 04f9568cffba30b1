"""Joint 3-step transitions from your own loop, sampled by priority. Needs only a core install."""

import dm_env
from mpe2.simple_spread.simple_spread import parallel_env

import mava_ext
from mava_ext.adders import DEFAULT_TABLE, InProcessStore, ParallelNStepTransitionAdder
from mava_ext.specs.signatures import transition_signature

env = parallel_env()
store = InProcessStore(transition_signature(mava_ext.make_spec(env)), priority_exponent=0.6)
adder = ParallelNStepTransitionAdder(
    store,
    n_step=3,
    discount=0.99,
    priority_fns={DEFAULT_TABLE: lambda item: abs(sum(item.rewards.values()))},
)

for episode in range(4):
    observations, _ = env.reset(seed=episode)
    adder.add_first(dm_env.restart(observations))
    while env.agents:
        actions = {agent: env.action_space(agent).sample() for agent in env.agents}
        observations, rewards, terminated, _, _ = env.step(actions)
        # Only termination sets a discount to 0. A time limit leaves it at 1.
        discounts = {agent: 0.0 if ended else 1.0 for agent, ended in terminated.items()}
        kind = dm_env.StepType.MID if env.agents else dm_env.StepType.LAST
        adder.add(actions, dm_env.TimeStep(kind, rewards, discounts, observations))

sample = store.sample(32)
print(f"{store.size()} transitions")
print(f"agent_0 observations: {sample.data.observations['agent_0'].shape}")

# A learner would give its TD errors here.
store.update_priorities(sample.keys, abs(sample.data.rewards["agent_0"]))
