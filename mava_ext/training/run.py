"""A run that is ready to start, and one that is under way."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mava_ext.assembly.trainer import Trainer
from mava_ext.config.placement import actor_count
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import TrainingError
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.team import Team
from mava_ext.replay.snapshots import Snapshot
from mava_ext.runs.checkpoints import Counters
from mava_ext.runs.folder import RunFolder
from mava_ext.training.callbacks import Callback
from mava_ext.training.interrupts import Interrupts
from mava_ext.training.monitor import Monitor
from mava_ext.training.waits import learning_starts

# The steps after which an episode with no time limit within the run counts as endless.
_PATIENCE = 10_000


class Start(NamedTuple):
    """A locked run folder, and the state from which training goes on."""

    folder: RunFolder
    trainer: Trainer
    counters: Counters
    source: EnvSource | None
    """None when training offline with no environment."""
    player: Player | None
    first_metrics: Sequence[dict[str, float]] = ()
    """Lines of metrics from whatever was learned before the first step."""
    keeps_score: bool = False
    """Whether the run has finished, and its closing evaluation must stay as it is."""
    episode_limit: int | None = None
    is_trial: bool = False
    """Whether the run is a tiny try of the code, which may end without having learned."""
    saved_replay: Snapshot | None = None
    """The rows with which a resumed run goes on. The trainer has them, unless Reverb is to."""


OpenRun = Callable[[], contextlib.AbstractContextManager[Start]]
"""Makes or reopens a run's folder, and holds its lock for as long as the context lasts."""


class Run:
    """What every loop is given. It trains inside `with run.monitor`."""

    def __init__(
        self,
        start: Start,
        interrupts: Interrupts,
        progress: bool,
        callbacks: Sequence[Callback] = (),
        allow_open_ports: bool = False,
    ) -> None:
        """`allow_open_ports` is no setting, so that no file can give it."""
        self.path, self.source, self.player = start.folder.path, start.source, start.player
        self.system, self.trainer = start.trainer.system, start.trainer
        self.allow_open_ports = allow_open_ports
        self.monitor = Monitor(
            self.trainer,
            start.folder,
            start.counters,
            start.source,
            start.player,
            interrupts,
            progress,
            callbacks,
        )
        self.monitor.keeps_score = start.keeps_score
        for line in start.first_metrics:
            self.monitor.log(line)
        self.monitor.is_trial = start.is_trial
        config, steps = self.system.config, self.monitor.steps
        self.saved_replay = start.saved_replay
        self.learning_starts = learning_starts(self.system, steps, self.trainer.rows)
        copies = config.num_envs * actor_count(config)
        ends_in_time = steps + copies * (start.episode_limit or math.inf) < config.steps
        waits = self.system.windows.whole_episodes and self.system.learning and not ends_in_time
        self._episode_due = steps + copies * _PATIENCE if waits else math.inf

    def team(self) -> Team:
        """The team as training left it, with its closing evaluation."""
        team = self.monitor.team_maker()()
        team.scores = self.monitor.scores
        return team

    @property
    def training_source(self) -> EnvSource:
        """The environment, with wrappers that go on from the statistics that were saved."""
        assert self.source is not None
        return self.source.with_statistics(self.trainer.env_statistics, frozen=False)

    def check_episodes_end(self) -> None:
        """Stops a run whose rows wait for episodes that do not end."""
        if self.monitor.steps >= self._episode_due and not self.monitor.episodes:
            raise TrainingError(
                "This run cannot learn: it learns from episodes once they end, and each has gone "
                f"on for {_PATIENCE:,} steps. Set episode_limit to the length that they may have."
            )

    def ready_at(self, steps: int) -> bool:
        """Whether a round that starts at this step learns."""
        return (
            bool(self.system.learning)
            and steps >= self.learning_starts
            and self.trainer.rows >= self.system.schedule.min_rows
        )
