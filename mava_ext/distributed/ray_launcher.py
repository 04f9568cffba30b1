"""Places nodes as Ray actors. The learner is the calling process, with replay in its memory."""

import collections
import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from mava_ext.distributed.learner import LearnerNode
from mava_ext.distributed.ray_cluster import check_reachable, connected
from mava_ext.distributed.remote import NodeClient, NodeLost, NodeServer, pickled_calls
from mava_ext.training.monitor import Monitor

log = logging.getLogger("mava_ext")

_SECONDS_BETWEEN_CHECKS = 5


def train(monitor: Monitor) -> None:
    config = monitor.run.config
    with connected(config.address) as ray:
        head = _HeadWatch(ray.get_runtime_context().gcs_address, monitor.save)
        LearnerNode(monitor, _Placer(ray, head), config.restarts).run(head.check_if_due)


class _HeadWatch:
    """Saves the run if Ray's head is gone, since Ray then ends this process within a minute."""

    def __init__(self, address: str, save: Callable[[], None]) -> None:
        self._address, self._save = address, save
        self._reachable, self._checked = True, time.monotonic()

    def check_if_due(self) -> None:
        if time.monotonic() - self._checked > _SECONDS_BETWEEN_CHECKS:
            self.check()

    def check(self) -> None:
        try:
            check_reachable(self._address)
            self._reachable = True
        except OSError:
            if self._reachable:
                self._save()
                log.warning(
                    "Ray's head at %s does not answer, so the run has saved. Unless the head comes "
                    "back, Ray will end this process.",
                    self._address,
                )
            self._reachable = False
        self._checked = time.monotonic()


class _Placer:
    """Shares nodes among the cluster's hosts, in proportion to their cores."""

    def __init__(self, ray: ModuleType, head: _HeadWatch) -> None:
        self._ray, self._head = ray, head
        # A node reserves no core, so more actors than cores can wait on slow environments.
        self._servers = ray.remote(num_cpus=0, num_gpus=0)(NodeServer)
        self._hosts = {"learner": ray.get_runtime_context().get_node_id()}

    def __call__(self, name: str) -> NodeClient:
        ray = self._ray
        self._hosts.pop(name, None)
        load = collections.Counter(self._hosts.values())
        cores = self._cores_by_host()
        # On a tie, rows need not cross the network.
        rank = {n: (cores[n] / (load[n] + 1), n == self._hosts["learner"]) for n in cores}
        host = self._hosts[name] = max(rank, key=rank.__getitem__)
        # Ray often overrules a soft choice. If the host dies first, the node is lost and replaced.
        near = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(host, soft=False)
        path = [str(Path(folder).resolve()) for folder in sys.path]
        server = self._servers.options(scheduling_strategy=near).remote(True, path)

        def send(request: bytes) -> bytes:
            try:
                return ray.get(server.answer.remote(request))
            except ray.exceptions.RayError as error:
                raise NodeLost(_cause(error)) from error

        return NodeClient(pickled_calls(send), kill=lambda: ray.kill(server))

    def _cores_by_host(self) -> dict[str, float]:
        self._head.check()  # Without a head, the next call never returns.
        try:
            alive = [host for host in self._ray.nodes() if host["Alive"]]
        except self._ray.exceptions.RayError as error:
            raise NodeLost(f"Ray's head does not answer: {_cause(error)}") from error
        if not any(host["NodeID"] == self._hosts["learner"] for host in alive):
            raise NodeLost("The Ray node on the learner's own host has died, which ends the run.")
        return {host["NodeID"]: host["Resources"].get("CPU", 0) for host in alive}


def _cause(error: Exception) -> str:
    """The last line of Ray's message, without its list of possible causes."""
    last = str(error).strip().splitlines()[-1]
    return last.partition("Some common causes")[0].strip()
