"""Mava's executor: an `Actor` that a user's own loop drives, and that writes to tables."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import dm_env
import numpy as np

from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Timeline
from mava_ext.errors import TrainingError, UsageError
from mava_ext.learners.base import Params
from mava_ext.learners.team import TeamDecision
from mava_ext.specs.actions import action_at
from mava_ext.specs.forms import actions_in_env_form
from mava_ext.specs.ids import AgentId
from mava_ext.specs.trees import Nest, flatten
from mava_ext.training.actor import Actor
from mava_ext.training.experience import Outcomes
from mava_ext.training.tables import Played, TableWriter
from mava_ext.training.timesteps import ByAgent, Moment, TimestepReader, is_mavas


class Report(NamedTuple):
    """What an executor has done since its last report. Its items are in the tables by now."""

    steps: int
    members: np.ndarray
    """bool [rows, agents]: who has an item in each new row."""
    outcomes: Outcomes
    is_last: bool


class Status(NamedTuple):
    steps: int
    """Those of the whole run."""
    policy: Params


class Link(Protocol):
    """An executor's connection to its trainer. It pickles as a link from another process."""

    system: System
    timeline: Timeline
    number: int
    """It is no other executor's."""
    status: Status
    """That of the run when the link was made."""
    client: Any
    """What adders write to."""

    def has_ended(self) -> bool:
        """Whether the run takes no more steps."""

    def write(self, flush: Callable[[], np.ndarray]) -> np.ndarray:
        """Calls `flush`, but raises if the trainer dies meanwhile."""

    def exchange(self, report: Report) -> Status | None:
        """Lets the trainer learn from a report. None if the run had ended."""

    def close(self) -> None: ...


class Executor:
    """Acts in one environment of your own loop, and writes its steps to the trainer's tables.

    It has the interface of Mava's executors. It deals skills for each episode, and carries memory.
    A call that it refuses changes nothing. With `replay.backend=reverb` it can be pickled, and each
    copy is then a new executor in its own process.
    """

    _evaluator = False  # Mava's loop reads this.

    def __init__(self, link: Link) -> None:
        self._link, system = link, link.system
        self._system, self._spec = system, system.spec
        self._actor = Actor(system, 1, link.timeline, link.status.steps, link.number)
        self._reader = TimestepReader(system)
        self._writer = TableWriter(system, link.client, link.number)
        # A rollout is reported as soon as it is whole, so that the next has the newest policy.
        self._period = (
            system.windows.length if system.needs.on_policy else system.schedule.round_steps
        )
        self._status = link.status
        self._now: Moment | None = None
        self._decision: TeamDecision | None = None
        self._unreported, self._writing, self._closed = 0, True, False

    def __reduce__(self) -> tuple[Any, ...]:
        return Executor, (self._link,)

    @property
    def done(self) -> bool:
        """Whether the run has ended. The executor still acts then, but records nothing."""
        if self._writing and self._link.has_ended():
            self._disconnect()
        return not self._writing

    def observe_first(
        self, timestep: dm_env.TimeStep, extras: Any = None, infos: Any = None
    ) -> None:
        """Starts an episode.

        Args:
            timestep: The first timestep, whose observations are by agent.
            extras: Holds the global state as `"s_t"`, if the spec lists that extra.
            infos: The environment's infos, if they hold masks, shaping or measures.
        """
        if self._closed:
            raise UsageError("This executor is closed. Take a new one from trainer.executor().")
        if self._now:
            raise UsageError(
                "observe_first was called during an episode. End that with a last timestep, or "
                "close this executor and take a new one."
            )
        if not _checked(timestep).first():
            raise UsageError(
                "observe_first takes an episode's first timestep; later ones go to observe."
            )
        self.update()
        self._now = self._reader.first(timestep, extras, infos)

    def select_actions(self, observations: Any) -> Any:
        """The actions of the agents that are to act, given the latest timestep's observations."""
        now = self._running("select_actions")
        if self._decision:
            raise UsageError(
                "select_actions was called twice. Pass the step's result to observe first."
            )
        seen = self._reader.by_agent(observations, "observations")
        actions = self._select(now, seen)
        in_dict = isinstance(observations, Mapping) and not self._reader.is_bare(observations)
        return actions if in_dict else actions_in_env_form(self._spec, actions)

    def select_action(self, agent: AgentId, observation: Nest) -> Nest:
        """One agent's part of `select_actions`. It may be called for each agent in turn."""
        now, agent = self._running("select_action"), self._spec.find(agent)
        if agent not in now.acting and not is_mavas(observation):
            raise UsageError(f"Agent {self._spec.keys[agent]!r} is not to act now.")
        return self._select(now, {agent: observation})[agent]

    def observe(
        self,
        actions: Any,
        next_timestep: dm_env.TimeStep,
        next_extras: Any = None,
        infos: Any = None,
    ) -> None:
        """Records a step.

        Args:
            actions: Those that were taken. You may have changed them, unless the learner needs its
                own, as PPO does.
            next_timestep: What followed. A discount of 0 means termination, and not a time limit.
            next_extras, infos: As for `observe_first`.
        """
        now, decision = self._running("observe"), self._decision
        if decision is None:
            raise UsageError("observe was called before select_actions chose this step's actions.")
        if _checked(next_timestep).first():
            raise UsageError(
                "observe got the first timestep of another episode. Pass the final observations in "
                "a last timestep, then call observe_first."
            )
        given, taken = self._reader.by_agent(actions, "actions"), self._actions(decision)
        for agent in (agent for agent in now.acting if agent in given):
            taken[agent] = self._taken(agent, given[agent], taken[agent], decision)
        frame, after = self._reader.next(
            now, decision.actions, given, next_timestep, next_extras, infos
        )

        self._now, self._decision = None if next_timestep.last() else after, None
        step = self._actor.observe(frame, decision, after.frame, self._at, np.ones(1, bool))
        if self._writing and self._at < self._system.config.steps:
            values = now.observations, taken, after.observations
            keyed = ({self._spec.keys[agent]: x for agent, x in each.items()} for each in values)
            self._writer.add(Played(step, *keyed))
            self._unreported += 1

    def update(self, wait: bool = False) -> None:
        """Once a round's steps are recorded, lets the trainer learn and takes its newest policy.

        `observe_first` does the same. It always waits for the trainer, whatever `wait` says.
        """
        due = self._unreported >= self._period or self._at >= self._system.config.steps
        if not self.done and due:
            self._report()

    def close(self) -> None:
        """Hands over its steps, and leaves the run. An episode that is under way is given up."""
        try:
            if not self.done:
                self._report(is_last=True)
        finally:
            self._now, self._closed = None, True
            self._disconnect()

    def __enter__(self) -> "Executor":
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind is not None:  # A trainer in another process must learn of the failure.
            self._disconnect()
        self.close()

    @property
    def _at(self) -> int:
        """The run's step, as far as this executor knows."""
        return self._status.steps + self._unreported

    def _running(self, method: str) -> Moment:
        if self._now is None:
            raise UsageError(f"No episode is running: call observe_first before {method}.")
        return self._now

    def _select(self, now: Moment, seen: ByAgent) -> ByAgent:
        for agent in (agent for agent in now.acting if agent in seen):
            copy = self._reader.copy(agent, seen[agent], "observation")
            if not _close(copy, now.observations[agent], 0):
                raise UsageError(
                    f"The observation of {self._spec.keys[agent]!r} is not that of the latest "
                    "timestep. Pass each timestep to observe before acting on it."
                )
        decision = self._decision or self._actor.decide(self._status.policy, now.frame, self._at)
        if any(np.isnan(action.continuous).any() for action in decision.actions):
            raise TrainingError(f"At step {self._at:,}, the policy's action is NaN.")
        self._decision, actions = decision, self._actions(decision)
        # Mava's environments want an action for every agent that they list, dead or alive.
        return {a: actions[a] for a in seen if a in now.acting or is_mavas(seen[a])}

    def _actions(self, decision: TeamDecision) -> ByAgent:
        """Every agent's action, in fresh arrays."""
        codec = self._system.codec
        decoded = [x.actions.decode(y) for x, y in zip(codec.groups, decision.actions, strict=True)]
        return {agent: action_at(decoded[g], (0, i)) for agent, (g, i) in codec.places.items()}

    def _taken(self, agent: AgentId, given: Nest, chosen: Nest, decision: TeamDecision) -> Nest:
        """The action to record for an agent, whose loop may have changed what was chosen."""
        action, g = self._reader.copy(agent, given, "action"), self._system.codec.places[agent][0]
        if _close(action, chosen, 1e-5):
            return chosen
        who, values = f"Agent {self._spec.keys[agent]!r}", flatten(action)
        finite = all(np.isfinite(value).all() for value in values)
        if not finite or self._system.codec.groups[g].actions.encode(values, ())[1]:
            raise UsageError(f"{who}: action is {given}, which is outside its space.")
        if decision.notes[g] or self._system.group_needs[g].candidates:
            raise UsageError(
                f"{who} took another action than select_actions gave, and "
                f"{self._system.groups[g].algo} learns only from its own choices. Pass observe the "
                "action as it was chosen, so that your change counts as part of the environment."
            )
        return action

    def _report(self, is_last: bool = False) -> None:
        steps, self._unreported = self._unreported, 0
        members = self._link.write(self._writer.flush)
        report = Report(steps, members, self._actor.take_outcomes(), is_last)
        self._status = self._link.exchange(report) or self._status
        if self._link.has_ended():
            self._disconnect()

    def _disconnect(self) -> None:
        if self._writing:
            self._writing = False
            try:
                self._writer.close()
            finally:
                self._link.close()


def _checked(timestep: Any) -> dm_env.TimeStep:
    if not hasattr(timestep, "step_type"):
        raise UsageError(
            f"An executor takes a dm_env.TimeStep, not a {type(timestep).__name__}. Make one with "
            "dm_env.restart(observations), or TimeStep(kind, rewards, discounts, observations)."
        )
    return timestep


def _close(first: Nest, second: Nest, tolerance: float) -> bool:
    pairs = zip(flatten(first), flatten(second), strict=True)
    return all(
        np.array_equal(a, b) or np.allclose(a, b, tolerance, tolerance, equal_nan=True)
        for a, b in pairs
    )
