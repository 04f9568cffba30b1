"""DIAYN-SMERL from a loop of your own. The executor acts and writes, and the trainer learns.

python adders/own_loop.py [STEPS]
"""

import sys

import dm_env

import mava_ext
from mava_ext.envs.navigation import parallel_env


def play_episode(env, executor, seed=None):
    """One episode of a PettingZoo environment."""
    observations, _ = env.reset(seed=seed)
    timestep = dm_env.restart(observations)
    executor.observe_first(timestep)
    while not timestep.last():
        actions = executor.select_actions(timestep.observation)
        # An agent whose own time limit has just run out is observed, but may not act.
        observations, rewards, terminated, _, _ = env.step({a: actions[a] for a in env.agents})
        # A time limit keeps a discount of 1.
        discounts = {agent: 0.0 if ended else 1.0 for agent, ended in terminated.items()}
        kind = dm_env.StepType.MID if env.agents else dm_env.StepType.LAST
        timestep = dm_env.TimeStep(kind, rewards, discounts, observations)
        executor.observe(actions, timestep)
        executor.update()


if __name__ == "__main__":
    env, steps = parallel_env(agents=2), int(sys.argv[1]) if sys.argv[1:] else 20_000
    spec, skills = mava_ext.make_spec(env), {"count": 3, "features": ["position"]}
    with mava_ext.trainer(spec, "diayn-smerl", steps, skills=skills) as trainer:
        executor = trainer.executor()
        while not trainer.done:
            play_episode(env, executor)

    print("Items of agent_0 also hold:", ", ".join(trainer.signatures["agent_0"].extras))
    scores = trainer.team.evaluate(30, env)
    print(
        f"Return {scores['return']:.1f} after {trainer.team.step:,} steps, in {trainer.team.path}"
    )
