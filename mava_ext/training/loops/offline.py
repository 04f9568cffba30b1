"""Training from datasets alone: a loop with no actor, in which a step is one update."""

from mava_ext.training.monitor import Monitor


def train(monitor: Monitor) -> None:
    config, trainer = monitor.run.config, monitor.run.trainer
    while monitor.running:
        count = min(config.train_every, config.steps - monitor.steps)
        monitor.add_updates(count, trainer.learn(count, step=monitor.steps))
        monitor.advance(monitor.steps + count)
        if monitor.overdue:
            monitor.save()
