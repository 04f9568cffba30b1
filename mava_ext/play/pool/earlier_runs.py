"""The one way to open an earlier run's policy, and to check that it fits."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import jax
import numpy as np

from mava_ext.assembly.saved import saved_state, saved_system
from mava_ext.assembly.system import System
from mava_ext.assembly.updates import TrainState
from mava_ext.config.request import open_to_borrow, run_trust
from mava_ext.config.settings import AgentConfig
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.learners.stored import StoredRun
from mava_ext.specs.ids import AgentId
from mava_ext.specs.observations import has_image_shape
from mava_ext.specs.team import AgentSpec, TeamSpec
from mava_ext.specs.trees import leaves


class EarlierRun:
    """A run that a new one takes weights from. It is never changed."""

    def __init__(self, run: str, trust_code: bool) -> None:
        self.name, self.folder = run, open_to_borrow(run, trust_code)
        self.system = saved_system(self.folder, trust_code)
        run_trust(self.folder, trust_code).report_changes()

    def steps(self, count: int | str = 1) -> list[int]:
        """Those of `count` kept checkpoints, or of `"all"`, spread evenly back from the last."""
        last = self.folder.checkpoint("last").counters.steps
        # At step 0 a run has learned nothing.
        kept = [step for step in self.folder.kept_steps() if 0 < step < last] + [last]
        count = min(count, len(kept)) if isinstance(count, int) else len(kept)
        return sorted(kept[round(place)] for place in np.linspace(len(kept) - 1, 0, count))

    def state(self, step: int | str = "last") -> TrainState:
        return saved_state(self.system, self.folder.checkpoint(step))

    def policy(self, step: int | str = "last") -> Params:
        """That of its own groups, without any partners that it had."""
        return self.system.learner.policy(self.state(step).learners)[: len(self.system.groups)]

    def stored(self, steps: Sequence[int]) -> dict[str, Any]:
        """What a new run's config keeps of this one, to rebuild its networks."""
        config = self.system.config
        settings = config.model_dump(
            include={*config.group_model.model_fields, "groups", "plugins"}
        )
        return StoredRun(run=self.name, steps=tuple(steps), settings=settings).model_dump()

    def group_policy(
        self, spec: TeamSpec, name: str, problem: str, settings: AgentConfig | None = None
    ) -> tuple[int, Params]:
        """The group that the agents of group `name` were in here, and their last policy."""
        try:
            seats = {agent: self.system.spec.find(spec.keys[agent]) for agent in spec.groups[name]}
        except UsageError as error:
            raise UsageError(f"{problem}. {error}") from None
        check_fit(self.system, spec, seats, problem, settings)
        groups, places = zip(
            *map(self.system.codec.places.__getitem__, seats.values()), strict=True
        )
        group, policy = self.system.learner.groups[groups[0]], self.policy()[groups[0]]
        if len(set(groups)) > 1 or (group.shared and places != tuple(range(group.size))):
            raise UsageError(f"{problem}: its agents were grouped differently there.")
        if not group.shared:
            policy = jax.tree.map(lambda x: x[np.array(places)], policy)
        return groups[0], policy


def check_fit(
    system: System,
    spec: TeamSpec,
    seats: Mapping[AgentId, AgentId],
    problem: str,
    settings: AgentConfig | None = None,
    also: Sequence[str] = (),
) -> None:
    """Refuses agents that cannot share a policy with agents of `system`, and says how they differ.

    Args:
        system: One team.
        spec: The other team's.
        seats: For each of some agents of `spec`, the agent of `system` that it must be like.
        problem: The opening of the message.
        settings: Those agents' settings, which must encode observations and actions alike. None if
            they take the system's.
        also: Other settings that must be equal.
    """
    wanted = TeamSpec({spec.keys[a]: system.spec.agents[other] for a, other in seats.items()})
    given = TeamSpec({spec.keys[agent]: spec.agents[agent] for agent in seats})
    differences = wanted.differences(given, in_order=True)
    if settings:
        # A policy keeps its history itself, and never reads the global state.
        ignored = {"history", "state_images"}
        if also:  # A run that starts from these weights may have more room for entities.
            ignored.add("max_rows")
        if not any(_has_stacked_frames(agent) for agent in given.agents.values()):
            ignored.add("stacks")
        encoding = settings.model_dump(include={"observation", "action"})
        names = [f"{s}.{name}" for s in encoding for name in encoding[s] if name not in ignored]
        one_of_each = {system.codec.places[other][0]: a for a, other in reversed([*seats.items()])}
        for g, agent in one_of_each.items():
            for name in (*names, *also):
                ours, theirs = attrgetter(name)(settings), attrgetter(name)(system.groups[g])
                if ours != theirs:
                    differences.append(
                        f"{spec.keys[agent]!r} has {name} = {ours!r}, not {theirs!r}"
                    )
    if differences:
        raise UsageError(f"{problem}: {'; '.join(differences)}.")


def _has_stacked_frames(agent: AgentSpec) -> bool:
    return any(
        has_image_shape(x.spec) and len(x.spec.shape) > 3 for x in leaves(agent.observations)
    )


def check_can_join(host: System, other: System, problem: str) -> None:
    """Refuses a team whose policies cannot play in every one of the host's seats."""
    host.check_fits(other.spec, problem)
    for settings, group in zip(other.groups, other.codec.groups, strict=True):
        seats = dict(zip(group.agents, map(host.spec.find, group.keys), strict=True))
        check_fit(host, other.spec, seats, problem, settings)
