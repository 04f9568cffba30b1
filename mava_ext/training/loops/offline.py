"""Training from datasets alone: a loop with no actor, in which a step is one update."""

from mava_ext.training.run import Run


def run(run: Run) -> None:
    config, monitor = run.system.config, run.monitor
    while monitor.running:
        count = min(config.train_every, config.steps - monitor.steps)
        monitor.add_updates(count, run.trainer.learn(count, step=monitor.steps))
        monitor.advance(monitor.steps + count)
        if monitor.overdue:
            monitor.save()
