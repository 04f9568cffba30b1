"""An open run, and the parts that a new one and a resumed one are opened from."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Protocol

from mava_ext.assembly import memory
from mava_ext.assembly.seeds import derive_seeds
from mava_ext.assembly.system import System
from mava_ext.config.request import Request, env_source
from mava_ext.config.settings import Config
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.sources.spec_only import SpecSource
from mava_ext.errors import UsageError
from mava_ext.play.evaluation.episodes import Player
from mava_ext.replay.ring import Replay, empty_shards
from mava_ext.replay.snapshots import Snapshot
from mava_ext.runs.checkpoints import Counters
from mava_ext.runs.folder import RunFolder
from mava_ext.specs.team import TeamSpec
from mava_ext.training import loops
from mava_ext.training.trainer import Trainer
from mava_ext.training.waits import learning_starts


@dataclasses.dataclass
class Run:
    """A locked run folder, and the state from which training goes on."""

    folder: RunFolder
    trainer: Trainer
    source: EnvSource | None
    """None when the run builds no environment."""
    player: Player | None
    """Plays the evaluations. None if the run has none."""
    episode_limit: int | None
    is_trial: bool = False
    """Whether the run is a smoke test, which may end without having learned."""
    start: Counters = dataclasses.field(default_factory=Counters)
    """The counters of the checkpoint from which training goes on."""
    first_metrics: Sequence[dict[str, float]] = ()
    """Lines of metrics from whatever was learned before the first step."""
    keeps_score: bool = False
    """Whether the run has finished, and its closing evaluation must stay as it is."""
    saved_replay: Snapshot | None = None
    """The rows with which a resumed run goes on. They are in the trainer, or go into Reverb."""

    def __post_init__(self) -> None:
        self.system, self.config = self.trainer.system, self.trainer.system.config
        self.learning_starts = learning_starts(self.system, self.start.steps, self.trainer.rows)

    @property
    def training_source(self) -> EnvSource:
        """The environment, with wrappers that go on from the statistics that were saved."""
        assert self.source is not None
        return self.source.with_statistics(self.trainer.env_statistics, frozen=False)

    def ready_at(self, steps: int) -> bool:
        """Whether a round that starts at this step learns."""
        return (
            bool(self.system.learning)
            and steps >= self.learning_starts
            and self.trainer.rows >= self.system.schedule.min_rows
        )


class PendingRun(Protocol):
    """A `NewRun` or a `ResumedRun`. It pickles, so that another process can open it."""

    request: Request

    def open(self) -> contextlib.AbstractContextManager[Run]:
        """Makes or reopens the run's folder, and holds its lock while the context lasts."""


def probe(
    config: Config, source: EnvSource | None, like: TeamSpec | None = None
) -> tuple[TeamSpec, int | None]:
    """The team's spec, and the most steps in an episode if that is known.

    With `like`, the environment is read as it was then: as one agent or a team, in turns or not.
    """
    if source is None:
        from mava_ext.datasets import read_spec

        return read_spec(config.dataset), config.episode_limit or None
    spec, limit = source.probe(like)
    return spec, min(filter(None, (config.episode_limit, limit)), default=None)


def replay_capacity(system: System, source: EnvSource | None, episode_limit: int | None) -> int:
    """The rows that replay holds. Refuses a run that lacks data, an environment or memory."""
    config = system.config
    from_data = [
        group.algo
        for group, needs in zip(system.groups, system.group_needs, strict=True)
        if needs.data == "dataset" or needs.demonstrations is not None
    ]
    if from_data and not config.dataset:
        raise UsageError(f"{from_data[0]} learns from data: give it some with --dataset.")
    if config.dataset and not from_data:
        raise UsageError(f"Only crr and aquadem learn from a dataset, and this is {config.algo}.")
    memory.check_learner_fits(system)
    if system.offline:
        return 1
    if not config.env:
        raise UsageError(f"{config.algo} needs an environment: name one with --env.")
    memory.check_episodes_fit(system, episode_limit)
    return memory.replay_capacity(system, episode_limit, loops.rings(system, source))


def empty_replay(system: System, source: EnvSource | None, capacity: int) -> Replay:
    if (rings := loops.rings(system, source)) > 1:
        return empty_shards(system.blank_row, capacity, rings)
    return Replay.create(system.blank_row, capacity)


def load_data(trainer: Trainer, episode_limit: int | None, fresh: bool) -> list[dict[str, float]]:
    """Gives the trainer its dataset. Returns the metrics of what is learned from it beforehand."""
    system = trainer.system
    if not system.config.dataset:
        return []
    from mava_ext.training.demonstrations import dataset_steps, full_replay, prepare

    if system.offline:
        trainer.replay = full_replay(system, trainer.policy, dataset_steps(system, episode_limit))
        trainer.rows = trainer.replay.capacity
        return []
    return prepare(trainer, episode_limit, fresh)


def open_player(
    system: System, source: EnvSource | None
) -> contextlib.AbstractContextManager[Player | None]:
    """What plays the run's evaluations, if it has any."""
    config = system.config.evaluation
    if config.env:
        source = env_source(system.config, config.env, config.env_args)
    elif isinstance(source, SpecSource):
        source = None
    elif source:
        source = source.with_args(config.env_args)
    if source is None or not config.episodes:
        return contextlib.nullcontext()
    return Player(system, source, config.episodes, derive_seeds(1, system.config.seed, "player")[0])
