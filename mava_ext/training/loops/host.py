"""Training on Python environments. While one round is learned, the next is collected."""

from concurrent.futures import ThreadPoolExecutor

from mava_ext.assembly.seeds import derive_seeds
from mava_ext.envs.batch import open_batch
from mava_ext.learners.base import Params
from mava_ext.training.actor import Actor
from mava_ext.training.monitor import Monitor


def train(monitor: Monitor) -> None:
    run = monitor.run
    system, trainer, config = run.system, run.trainer, run.config
    seeds = derive_seeds(config.num_envs, config.seed, "environments", monitor.steps)
    limit, workers = config.episode_limit or None, config.env_workers

    with (
        open_batch(run.training_source, system.codec, seeds, limit, workers) as envs,
        ThreadPoolExecutor(1, "learner") as learner,
    ):
        if system.learning and config.steps > run.learning_starts:
            learner.submit(trainer.compile_round())
        actor = Actor(system, envs, trainer.timeline, monitor.steps)
        while monitor.running:
            # The policy is always that of the round before, so timing cannot change a result.
            policy, count = trainer.policy, trainer.next_updates
            learning = None
            if run.ready_at(monitor.steps):
                learning = learner.submit(trainer.learn, count, None, monitor.steps)
            try:
                if learning and system.needs.data == "rollouts":
                    learning.result()  # A rollout must come from the newest policy.
                    policy = trainer.policy
                steps = _collect(monitor, actor, policy)
            finally:
                # Also when the environment fails, since the state that is saved then holds them.
                if learning:
                    monitor.add_updates(count, learning.result())
            rows, outcomes = actor.take()
            trainer.insert(rows)
            monitor.add_outcomes(outcomes)
            overdue = monitor.overdue
            if steps >= monitor.next_due or monitor.interrupted or overdue:
                trainer.env_statistics |= envs.statistics()
            monitor.advance(steps)
            if overdue:
                monitor.save()
            monitor.check_episodes_end()


def _collect(monitor: Monitor, actor: Actor, policy: Params) -> int:
    """Steps the environments for one round, and returns the step that the run has reached."""
    steps, end = monitor.steps, monitor.run.config.steps
    for _ in range(monitor.run.system.schedule.ticks):
        if steps >= end or monitor.interrupted:
            break
        steps = actor.collect(policy, steps, end)
    return steps
