"""The actor and the evaluator: plain classes that do what the learner asks, on the CPU."""

import contextlib
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_ext._jax import on_host
from mava_ext.adders.reverb import RowPacker, RowWriter, connect
from mava_ext.assembly.seeds import derive_seeds
from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Timeline
from mava_ext.config.settings import Config
from mava_ext.distributed.policies import PolicyClient, PolicyUpdate
from mava_ext.envs.base import Statistics
from mava_ext.envs.batch import open_batch
from mava_ext.envs.sources.source import EnvSource
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.evaluation.sides import evaluate_in_training
from mava_ext.specs.batches import TeamBatch
from mava_ext.specs.sides import Sides
from mava_ext.specs.team import TeamSpec
from mava_ext.training.actor import Actor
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


class ActorNode:
    """Steps `num_envs` environments, and turns their steps into rows of replay."""

    @on_host()
    def __init__(
        self, node_config: NodeConfig, table: ReverbTable | None, timeline: Timeline
    ) -> None:
        config, spec, source, stream = node_config
        system = System(config, spec)
        seeds = derive_seeds(config.num_envs, config.seed, "environments", *stream)
        # Under a launcher, actors are what keeps the cores busy.
        alone = config.launcher == "none" or config.env_workers != "auto"
        workers = config.env_workers if alone else 0
        self._table, self._policy = table, PolicyClient()
        self._rng = np.random.default_rng(seeds)
        with contextlib.ExitStack() as stack:
            envs = open_batch(source, system.codec, seeds, config.episode_limit or None, workers)
            stack.callback(envs.close)
            self._envs = envs
            self._actor = Actor(system, envs, timeline, *stream)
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
            at = self._actor.collect(policy, at, end)
        (rows, outcomes), statistics = self._actor.take(), self._envs.statistics()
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
