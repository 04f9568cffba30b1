"""Training through Reverb in one process: the server and one actor run beside the learner."""

from mava_ext.distributed.learner import LearnerNode
from mava_ext.distributed.remote import NodeClient, NodeServer
from mava_ext.training.run import Run


def run(run: Run) -> None:
    if run.monitor.running:
        LearnerNode(run, lambda name: NodeClient(NodeServer().invoke)).run()
