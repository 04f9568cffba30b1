"""A Reverb table for each agent, with its skill and its episode's return in every item.

Needs the `reverb` extra. The server is open to the network, so it must be allowed:

    python adders/per_agent_reverb.py --allow-open-ports
"""

import sys

import dm_env
import numpy as np
from dm_env import specs
from mpe2.simple_speaker_listener.simple_speaker_listener import parallel_env

import mava_ext
from mava_ext.adders import ParallelNStepTransitionAdder
from mava_ext.adders.reverb import Sampler, make_tables, start_server

env = parallel_env()
spec, random = mava_ext.make_spec(env), np.random.default_rng(0)
extras_spec = {"skill": dict.fromkeys(spec.get_agent_ids(), specs.DiscreteArray(4))}
tables = make_tables(spec, extras_spec, per_agent=True, episode_return=True, max_size=10_000)

with start_server(tables, allow_open_ports="--allow-open-ports" in sys.argv) as client:
    adder = ParallelNStepTransitionAdder(
        client, n_step=3, discount=0.99, per_agent=True, one_per_step=True, episode_return=True
    )
    for episode in range(4):
        observations, _ = env.reset(seed=episode)
        extras = {"skill": {agent: random.integers(4) for agent in env.agents}}
        adder.add_first(dm_env.restart(observations), extras)
        while env.agents:
            actions = {agent: env.action_space(agent).sample() for agent in env.agents}
            observations, rewards, terminated, _, _ = env.step(actions)
            discounts = {agent: 0.0 if ended else 1.0 for agent, ended in terminated.items()}
            kind = dm_env.StepType.MID if env.agents else dm_env.StepType.LAST
            adder.add(actions, dm_env.TimeStep(kind, rewards, discounts, observations), extras)
    adder.close()

    for table in spec.keys.values():
        with Sampler(client, batch_size=32, table=table) as sampler:
            batch, _, _, size = next(sampler)
        print(f"{table}: {size} transitions, observations {batch.observations.shape}")
        print(f"  mean episode return {batch.extras['episode_return'].mean():.1f}")
