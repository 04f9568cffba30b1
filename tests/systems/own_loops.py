"""Loops as users write them, for the tests of `mava_ext.trainer`."""

import contextlib
import itertools

import dm_env

import mava_ext
from mava_ext.config.settings import merge
from tests.systems.tiny_runs import TINY, Noisy


def trainer(out, env=Noisy, **changes):
    spec = mava_ext.make_spec(env)
    return mava_ext.trainer(spec, out=out, progress=False, **merge(TINY, changes))


def step(env, actions):
    """A PettingZoo step as a timestep, with its infos."""
    seen, rewards, terminated, _, infos = env.step({agent: actions[agent] for agent in env.agents})
    discounts = {agent: float(not ended) for agent, ended in terminated.items()}
    kind = dm_env.StepType.MID if env.agents else dm_env.StepType.LAST
    return dm_env.TimeStep(kind, rewards, discounts, seen), infos


def play(executor, env, seed=None):
    """One episode of a parallel environment."""

    def extras():
        return {"s_t": env.state()} if hasattr(env, "state_space") else None

    observations, infos = env.reset(seed=seed)
    timestep = dm_env.restart(observations)
    executor.observe_first(timestep, extras(), infos)
    while not timestep.last():
        actions = executor.select_actions(timestep.observation)
        timestep, infos = step(env, actions)
        executor.observe(actions, timestep, extras(), infos)
        executor.update()


def play_in_turns(executor, env, seed=None):
    """One episode of a turn-based environment. A timestep observes the mover, and those who end."""
    env.reset(seed=seed)
    seen = {env.agent_selection: env.observe(env.agent_selection)}
    executor.observe_first(dm_env.restart(seen))
    while env.agents:
        actions = executor.select_actions(seen)
        env.step(actions[env.agent_selection])
        rewards, seen, discounts = dict(env.rewards), {}, {}
        while env.agents:
            agent = env.agent_selection
            seen[agent] = env.observe(agent).copy()
            if not env.terminations[agent]:
                break
            discounts[agent] = 0.0
            env.step(None)
        kind = dm_env.StepType.MID if env.agents else dm_env.StepType.LAST
        executor.observe(actions, dm_env.TimeStep(kind, rewards, discounts, seen))
        executor.update()


def play_until_done(executor, env, episodes=None):
    """The whole of an executor's work, such as another process does."""
    with executor, contextlib.closing(env):
        for seed in itertools.islice(itertools.count(), episodes):
            if executor.done:
                return
            play(executor, env, seed)
