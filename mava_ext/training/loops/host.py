"""The loops that Python drives: on Python environments, and on datasets."""

from concurrent.futures import ThreadPoolExecutor

from mava_ext.learners.base import Params
from mava_ext.training.actor import EnvironmentLoop, open_envs
from mava_ext.training.monitor import Monitor


def train(monitor: Monitor) -> None:
    """While one round is learned, the next is collected."""
    run = monitor.run
    system, trainer, config = run.system, run.trainer, run.config
    with (
        open_envs(system, run.training_source, config.env_workers, monitor.steps) as envs,
        ThreadPoolExecutor(1, "learner") as learner,
    ):
        if system.learning and config.steps > run.learning_starts:
            learner.submit(trainer.compile_round())
        loop = EnvironmentLoop(system, envs, trainer.timeline, monitor.steps)
        while monitor.running:
            # The policy is always that of the round before, so timing cannot change a result.
            policy, count = trainer.policy, trainer.next_updates
            learning = None
            if run.ready_at(monitor.steps):
                learning = learner.submit(trainer.learn, count, None, monitor.steps)
            try:
                if learning and system.needs.on_policy:
                    learning.result()  # A rollout must come from the newest policy.
                    policy = trainer.policy
                steps = _collect(monitor, loop, policy)
            finally:
                # Count the updates even if the environment fails: the saved state holds them.
                if learning:
                    monitor.add_updates(count, learning.result())
            rows, outcomes = loop.take()
            trainer.insert(rows)
            monitor.add_outcomes(outcomes)
            overdue = monitor.overdue
            if steps >= monitor.next_due or monitor.interrupted or overdue:
                trainer.env_statistics |= envs.statistics()
            monitor.advance(steps)
            if overdue:
                monitor.save()
            monitor.check_episodes_end()


def _collect(monitor: Monitor, loop: EnvironmentLoop, policy: Params) -> int:
    """Steps the environments for one round, and returns the step that the run has reached."""
    steps, end = monitor.steps, monitor.run.config.steps
    for _ in range(monitor.run.system.schedule.ticks):
        if steps >= end or monitor.interrupted:
            break
        steps = loop.collect(policy, steps, end)
    return steps


def train_offline(monitor: Monitor) -> None:
    """Trains from datasets alone. There is no actor, and a step is one update."""
    config, trainer = monitor.run.config, monitor.run.trainer
    while monitor.running:
        count = min(config.train_every, config.steps - monitor.steps)
        monitor.add_updates(count, trainer.learn(count, step=monitor.steps))
        monitor.advance(monitor.steps + count)
        if monitor.overdue:
            monitor.save()
