"""The learner: it holds the parameters and the run folder, and tells the other nodes what to do."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from mava_ext.config import placement
from mava_ext.distributed.handles import NodeGroup, NodeHandle, Stalled
from mava_ext.distributed.nodes import (
    ActorNode,
    CollectRequest,
    EvaluatorNode,
    Experience,
    NodeConfig,
    PolicySource,
    PolicyUpdate,
)
from mava_ext.distributed.remote import NodeClient, NodeServer, PlaceNode
from mava_ext.distributed.stores import POLL_SECONDS, LocalReplay, ReverbReplay
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import TrainingError
from mava_ext.training.monitor import Monitor

# Training pauses rather than get further ahead of the evaluator.
_MOST_EVALUATIONS = 2
REQUESTS_PER_ACTOR = 2
"""One to work on, and one that waits, so that an actor never waits for a busy learner."""


def train_in_threads(monitor: Monitor, allow_open_ports: bool) -> None:
    """Training through Reverb in one process: the server and one actor run beside the learner."""
    LearnerNode(monitor, lambda name: NodeClient(NodeServer().invoke), 0, allow_open_ports).run()


class LearnerNode:
    """Requests steps from the actors, learns from them, and sends evaluations to the evaluator."""

    def __init__(
        self, monitor: Monitor, place: PlaceNode, restarts: int = 0, allow_open_ports: bool = False
    ) -> None:
        """`restarts` is how often `place` may be asked again for a node that was lost."""
        run, config = monitor.run, monitor.run.config
        self._run, self._monitor, self._config = run, monitor, config
        self._on_policy = on_policy = run.system.needs.on_policy
        actors, round_steps = placement.actor_count(config), run.system.schedule.round_steps
        self._limiter = RateLimiter(monitor.steps, config.steps, round_steps, actors, on_policy)
        self._nodes = NodeGroup(place, config.timeouts, restarts)
        uses_reverb = placement.uses_reverb(config)
        self._store = ReverbReplay(run, allow_open_ports) if uses_reverb else LocalReplay(run)
        self._policies, self._published = PolicySource(run.trainer.policy), monitor.updates
        self._actors: list[NodeHandle] = []
        self._evaluator: NodeHandle | None = None
        self._last_timed = time.monotonic()

    def run(self, between_steps: Callable[[], None] = lambda: None) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._monitor.write_lines)
            stack.callback(self._nodes.close)
            stack.callback(self._store.close)
            try:
                self._start_nodes()
                while self._monitor.running:
                    self._step()
                    between_steps()
                while self._evaluations and not self._monitor.interrupted:
                    self._receive(POLL_SECONDS)
            except Stalled as stall:
                raise TrainingError(f"{stall}. {self._counters()}") from None

    def _start_nodes(self) -> None:
        run = self._run
        self._store.open(self._nodes, self._receive)
        if self._monitor.interrupted:
            return
        for index in range(placement.actor_count(self._config)):
            constructor = functools.partial(self._actor_constructor, run.training_source, index)
            self._actors.append(self._nodes.add(f"actor {index}", constructor))
        if run.player and placement.has_evaluator(self._config):
            source = run.player.source
            self._evaluator = self._nodes.add(
                "evaluator", lambda restart: (EvaluatorNode, self._node_config(source, restart))
            )
            self._monitor.evaluate_elsewhere = functools.partial(self._evaluate, self._evaluator)

    def _actor_constructor(self, source: EnvSource, index: int, restart: int) -> tuple[object, ...]:
        node_config = self._node_config(source, index, restart)
        return ActorNode, node_config, self._store.table, self._run.trainer.timeline

    def _node_config(self, source: EnvSource, *stream: int) -> NodeConfig:
        run = self._run
        return NodeConfig(run.config, run.system.spec, source, (run.start.steps, *stream))

    def _step(self) -> None:
        """Keeps the actors busy, and learns for one round if one is due."""
        limiter, monitor = self._limiter, self._monitor
        waits = {"replay_wait": 0.0, "actor_wait": 0.0}
        self._request_steps()
        if not limiter.owes_round:
            with _timing(waits, "actor_wait"):
                self._nodes.wait(POLL_SECONDS)
        else:
            with _timing(waits, "replay_wait"):
                ready = self._store.fetch()
            if ready:
                self._learn()
                limiter.learn_round()
        self._receive(0)
        with _timing(waits, "replay_wait"):
            self._store.flush()

        before, self._last_timed = self._last_timed, time.monotonic()
        for name, seconds in waits.items():
            monitor.add_share(name, seconds, self._last_timed - before)
        # The last step ends the run, so it is not announced while updates are owed.
        if limiter.collected < self._config.steps or limiter.finished or monitor.interrupted:
            monitor.advance(limiter.collected)
            if monitor.overdue:
                monitor.save()
        monitor.check_episodes_end()

    def _learn(self) -> None:
        self._store.flush()
        # A rollout's rows can still be waiting for their episodes to end.
        if self._run.ready_at(self._limiter.collected):
            count = self._run.trainer.next_updates
            # As in one process, a rollout is learned from at the step that completes it.
            rollout = self._on_policy * self._run.system.schedule.round_steps
            metrics = self._store.learn(count, self._limiter.learned + rollout)
            self._monitor.add_updates(count, metrics)

    def _receive(self, seconds: float) -> bool:
        """Takes the nodes' replies. False once the run is stopping, which may end them first."""
        if seconds:
            self._nodes.wait(seconds)
        if not self._monitor.interrupted:
            self._nodes.poll()
        return not self._monitor.interrupted

    def _request_steps(self) -> None:
        limiter = self._limiter
        while self._evaluations < _MOST_EVALUATIONS:
            actor = min(self._actors, key=lambda actor: actor.pending)
            start = limiter.requested
            if actor.pending >= REQUESTS_PER_ACTOR or not (steps := limiter.request()):
                return
            actor.call(
                "collect",
                self._policy_for(actor),
                CollectRequest(steps, start, self._store.priority),
                on_reply=functools.partial(self._add_experience, steps),
                on_loss=functools.partial(limiter.cancel, steps),
            )
            # Actors take turns where the learner cannot keep them all busy.
            self._actors.remove(actor)
            self._actors.append(actor)

    def _add_experience(self, steps: int, experience: Experience) -> None:
        self._limiter.collect(steps, self._on_policy or self._run.ready_at(self._limiter.collected))
        self._store.add(experience)
        self._run.trainer.env_statistics |= experience.env_statistics
        # Whether the next experience earns updates depends on the first rows having been stored.
        if not self._run.trainer.rows:
            self._store.flush()
        self._monitor.add_outcomes(experience.outcomes)

    @property
    def _evaluations(self) -> int:
        """How many are under way or waiting."""
        return self._evaluator.pending if self._evaluator else 0

    def _evaluate(self, evaluator: NodeHandle, episodes: int) -> Future:
        scores: Future = Future()
        evaluator.call(
            "evaluate",
            self._policy_for(evaluator),
            episodes,
            dict(self._run.trainer.env_statistics),
            self._monitor.sides,
            on_reply=scores.set_result,
            on_loss=lambda: scores.set_result(None),
        )
        return scores

    def _policy_for(self, node: NodeHandle) -> PolicyUpdate:
        if self._published != self._monitor.updates:
            self._policies.publish(self._run.trainer.policy)
            self._published = self._monitor.updates
        update = self._policies.since(node.policy_version)
        node.policy_version = update.version
        return update

    def _counters(self) -> str:
        limiter = self._limiter
        return (
            f"Steps: {limiter.collected:,} collected, "
            f"{limiter.requested - limiter.collected:,} awaited. "
            f"Updates: {self._monitor.updates:,}. Replay: {self._store.counters()}."
        )


class RateLimiter:
    """Keeps actors a bounded way ahead: counts the steps requested, collected and learned from."""

    def __init__(
        self, steps: int, total: int, round_steps: int, actors: int, on_policy: bool = False
    ) -> None:
        """With `on_policy`, no request is queued, so rows come from as new a policy as can be."""
        self.requested = self.collected = steps
        self._total, self._round = total, round_steps
        self._backlog = 0
        # The two rounds beyond the actors' are the one being learned and the one being filled.
        self.lead = (actors if on_policy else REQUESTS_PER_ACTOR * actors + 2) * round_steps
        """The most steps by which actors can be ahead of the learner."""

    @property
    def owes_round(self) -> bool:
        """Whether enough steps have come in for another round of updates."""
        return self._backlog >= self._round

    @property
    def learned(self) -> int:
        """The step at which the oldest round that is owed began."""
        return self.collected - self._backlog

    @property
    def finished(self) -> bool:
        return self.collected >= self._total and not self.owes_round

    def request(self) -> int:
        """Reserves the steps of one more request, and returns how many. 0 means wait."""
        ahead = self.requested - self.collected + self._backlog
        steps = min(self._round, self._total - self.requested)
        if ahead + steps > self.lead:
            return 0
        self.requested += steps
        return steps

    def cancel(self, steps: int) -> None:
        self.requested -= steps

    def collect(self, steps: int, earns_updates: bool) -> None:
        self.collected += steps
        self._backlog += steps * earns_updates

    def learn_round(self) -> None:
        self._backlog -= self._round


@contextlib.contextmanager
def _timing(totals: dict[str, float], name: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    totals[name] += time.monotonic() - started
