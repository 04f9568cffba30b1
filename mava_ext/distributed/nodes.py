"""The actor, evaluator and replay nodes: plain classes that do what the learner asks, on a CPU."""

import contextlib
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_ext._jax import on_host
from mava_ext.adders.reverb import RowPacker, RowWriter, connect, packed_table, start_server
from mava_ext.assembly.seeds import derive_seeds
from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Timeline
from mava_ext.config.settings import Config
from mava_ext.envs.base import Statistics
from mava_ext.envs.sources.source import EnvSource
from mava_ext.learners.base import Params
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.evaluation.sides import evaluate_in_training
from mava_ext.specs.batches import TeamBatch
from mava_ext.specs.sides import Sides
from mava_ext.specs.team import TeamSpec
from mava_ext.training.actor import EnvironmentLoop, open_envs
from mava_ext.training.experience import Outcomes


class NodeConfig(NamedTuple):
    """What a node is built from."""

    config: Config
    spec: TeamSpec
    source: EnvSource
    stream: tuple[int, ...]
    """Numbers that no other node of the run has had, from which its seeds come."""


class ReverbTable(NamedTuple):
    address: str
    packer: RowPacker
    copy_to_learner: bool
    """Whether rows are also sent back, for the learner's own replay."""


class CollectRequest(NamedTuple):
    steps: int
    start: int
    """The run's step at which they begin."""
    priority: float
    """What the rows are written to Reverb with."""


class Experience(NamedTuple):
    """An actor's reply to a `CollectRequest`."""

    rows: TeamBatch | None
    in_reverb: int
    """The rows that this request added to the table."""
    outcomes: Outcomes
    env_statistics: Statistics


class PolicyUpdate(NamedTuple):
    """The arrays that a node lacks. Those that never change, as a frozen group's, travel once."""

    version: int
    structure: Params
    leaves: dict[int, np.ndarray]


class PolicySource:
    """The learner's copy of the policy, with the version in which each array last changed."""

    def __init__(self, policy: Params) -> None:
        self._leaves, self._structure = jax.tree.flatten(jax.device_get(policy))
        self._version, self._changed_in = 1, [1] * len(self._leaves)

    def publish(self, policy: Params) -> None:
        self._version += 1
        for i, leaf in enumerate(jax.tree.leaves(jax.device_get(policy))):
            if not np.array_equal(leaf, self._leaves[i]):
                self._leaves[i], self._changed_in[i] = leaf, self._version

    def since(self, version: int) -> PolicyUpdate:
        """Version 0 is that of a node which has nothing yet."""
        newer = {i: leaf for i, leaf in enumerate(self._leaves) if self._changed_in[i] > version}
        # As a nest of positions, since JAX's own structures do not pickle everywhere.
        positions = jax.tree.unflatten(self._structure, range(len(self._leaves)))
        return PolicyUpdate(self._version, positions, newer)


class PolicyClient:
    """A node's copy of the policy."""

    def __init__(self) -> None:
        self._leaves: dict[int, jax.Array] = {}

    def updated(self, update: PolicyUpdate) -> Params:
        self._leaves |= jax.device_put(update.leaves)
        return jax.tree.map(self._leaves.__getitem__, update.structure)


class ActorNode:
    """Steps `num_envs` environments, and turns their steps into rows of replay."""

    @on_host()
    def __init__(
        self, node_config: NodeConfig, table: ReverbTable | None, timeline: Timeline
    ) -> None:
        config, spec, source, stream = node_config
        system = System(config, spec)
        # Under a launcher the actors already fill the cores, so `auto` starts no workers.
        alone = config.launcher == "none" or config.env_workers != "auto"
        workers = config.env_workers if alone else 0
        self._table, self._policy = table, PolicyClient()
        seeds = derive_seeds(config.num_envs, config.seed, "environments", *stream)
        self._rng = np.random.default_rng(seeds)
        with contextlib.ExitStack() as stack:
            self._envs = open_envs(system, source, workers, *stream)
            stack.callback(self._envs.close)
            self._loop = EnvironmentLoop(system, self._envs, timeline, *stream)
            if table:
                # The learner knows more about a stall, so it should be the first to report one.
                timeout = config.timeouts.start + config.timeouts.stall
                self._writer = RowWriter(connect(table.address), table.packer, timeout=timeout)
                stack.callback(self._writer.close)
            self._closing = stack.pop_all()

    @on_host()
    def collect(self, update: PolicyUpdate, request: CollectRequest) -> Experience:
        policy, at, end = self._policy.updated(update), request.start, request.start + request.steps
        while at < end:
            at = self._loop.collect(policy, at, end)
        (rows, outcomes), statistics = self._loop.take(), self._envs.statistics()
        if rows is None or self._table is None:
            return Experience(rows, 0, outcomes, statistics)
        written = self._write(rows, request.priority)
        copy = rows if self._table.copy_to_learner else None
        return Experience(copy, written, outcomes, statistics)

    def close(self) -> None:
        self._closing.close()

    def _write(self, rows: TeamBatch, priority: float) -> int:
        # An item's rows are sampled together, so they should not be one episode's neighbours.
        shuffled, before = self._rng.permutation(len(rows.state)), self._writer.rows_sent
        self._writer.write(jax.tree.map(lambda x: x[shuffled], rows), priority)
        self._writer.flush()
        return self._writer.rows_sent - before


class EvaluatorNode:
    """Plays episodes while training goes on."""

    @on_host()
    def __init__(self, node_config: NodeConfig) -> None:
        config, spec, source, stream = node_config
        (seed,) = derive_seeds(1, config.seed, "evaluator", *stream)
        self._player = Player(System(config, spec), source, config.evaluation.episodes, seed)
        self._policy = PolicyClient()

    @on_host()
    def evaluate(
        self,
        update: PolicyUpdate,
        episodes: int,
        statistics: Statistics,
        sides: Sides | None = None,
    ) -> dict[str, Any]:
        self._player.set_statistics(statistics)
        return evaluate_in_training(
            self._player, self._policy.updated(update), episodes, sides or {}
        )

    def close(self) -> None:
        self._player.close()


class ReplayNode:
    """A Reverb server with one packed table."""

    def __init__(
        self,
        packer: RowPacker,
        max_rows: int,
        min_rows: int,
        priority_exponent: float,
        allow_open_ports: bool,
    ) -> None:
        # The learner paces actors and updates, so the table needs no rate limiter to deadlock on.
        table = packed_table(
            packer, max_rows=max_rows, min_rows=min_rows, priority_exponent=priority_exponent
        )
        self._closing = contextlib.ExitStack()
        server = start_server([table], allow_open_ports=allow_open_ports)
        self._client = self._closing.enter_context(server)

    def address(self) -> str:
        return self._client.server_address

    def close(self) -> None:
        self._closing.close()
