"""What a learner is: one agent's algorithm, as pure functions of a state."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from mava_ext._settings import Settings
from mava_ext.errors import UsageError
from mava_ext.networks.distributions import random_action
from mava_ext.specs.arrays import Action, Array, Layout, Observation
from mava_ext.specs.batches import Batch, Notes

Key = Array
PyTree = Any
"""Any nest of arrays."""
Params = PyTree
Metrics = dict[str, Array]
WHOLE = ":whole"
"""A metric `x` with a companion `x:whole` is logged as a share: the sum of one over the other's."""
Memory = PyTree
"""What an agent carries from step to step: arrays [B, ...], which are zeros where a life starts.

It is float32 [B, memory_size] unless `memory_spec` says otherwise, and None without memory.
"""

State = TypeVar("State")


class Decision(NamedTuple):
    """What `Learner.act` returns."""

    action: Action
    memory: Memory = None
    """What the agent is handed at its next step."""
    notes: Notes | None = None
    """Arrays [B, ...] by name, which come back as `batch.notes`."""


class TDParts(NamedTuple):
    """The terms of a learner's TD error, each [B], for a joint loss to combine across agents."""

    value: Array  # of the action that was taken
    reward: Array  # in the units of the values
    next_value: Array  # by the target network
    trained: Array  # bool: the rows that the loss counts


class Sequences(NamedTuple):
    """Rows of `length` consecutive steps, one starting every `period` steps."""

    length: int
    period: int


class Mixing(NamedTuple):
    """How a mixer trains the joint value that this learner's `td_parts` go into."""

    learning_rate: float = 1e-4
    tau: float = 0.02
    target_update_every: int = 1
    td_lambda: float = 0.0  # above 0, it needs sequences of one-step transitions
    reward_scale: float = 1.0  # of `TDParts.reward`, relative to `batch.rewards`


class Pretraining(NamedTuple):
    """Calls of `Learner.pretrain` on demonstrations, before the first step in the environment."""

    steps: int
    batch_size: int
    log_every: int = 1_000
    units: int = 0
    """The hidden units that it computes for each row, from which its memory is estimated."""


@dataclasses.dataclass(frozen=True)
class Needs:
    """What a learner asks of the system around it. Loops and stores follow this alone."""

    data: Literal["replay", "rollouts", "dataset", "nothing"] = "replay"
    """Where batches come from. Each rollout is learned from once, as soon as it is complete."""
    actions: Literal["any", "discrete", "continuous"] = "any"
    """The kind of action that it can learn."""
    central_critic: Literal["state and actions", "state", "refused"] = "state and actions"
    """What `batch.context` holds under the setting `central_critic`."""
    sequences: Sequences | None = None
    """If set, a batch is made of sequences, which `as_sequences` lays out in time."""
    one_step: bool = False
    """Whether transitions span one step, whatever `n_step` says."""
    recent_rows: bool = False
    """Whether `batch.recent` holds a batch of the newest rows."""
    recent_episodes: int = 100
    """With `episode_returns`, those rows cover at least so many episodes."""
    newest_share: float = 0.0
    """With `recent_rows`, the share of the batch itself that is made of the newest rows."""
    episode_returns: Literal["agent", "team"] | None = None
    """Whose return `batch.episode_return` holds. Rows then wait for their episode to end."""
    scores: bool = False
    """Whether `batch.score` and `batch.done` tell the returns of episodes as they end."""
    episode_starts: bool = False
    """Whether `batch.start` holds the vector of the agent's first observation in the episode."""
    episode_halves: bool = False
    """Whether `batch.half` deals episodes into two halves, for cross-fitting."""
    demonstrations: float | None = None
    """The share of each batch that comes from the run's dataset."""
    min_demo_reward: float | None = None
    """If set, each demonstrated step earns at least this."""
    pretraining: Pretraining | None = None
    """For an online learner that sets `demonstrations`, which may be 0."""
    candidates: int = 0
    """Above 0, `action.discrete` is its own choice among this many continuous actions."""
    stored_skills: bool = False
    """Whether it plays the skills of the run that `hierarchy.skills` names."""
    team_update: str = "independent"
    """The registered name of the way in which its team learns, unless the run has a `mixer`."""
    mixing: Mixing = Mixing()  # noqa: RUF009
    """What a mixer follows, for a learner that has `td_parts`."""

    @property
    def online(self) -> bool:
        """Whether it learns from its own steps in an environment."""
        return self.data in ("replay", "rollouts")

    @property
    def on_policy(self) -> bool:
        """Whether rows must come from the newest policy, and are dropped after one update."""
        return self.data == "rollouts"


class Learner(abc.ABC, Generic[State]):
    """One agent's algorithm. The library compiles it, maps it over agents, and feeds it batches.

    A subclass is built as `cls(layout, config, setup)`: the sizes of the agent's arrays, an
    instance of `cls.settings`, and a `Setup`. Its methods must be pure. Arrays have one leading
    axis, B.
    """

    settings: ClassVar[type[Settings]] = Settings
    """The class of its settings, which get a section of the config."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Its own defaults for any of the run's settings, by dotted name. Subclasses inherit them."""
    needs: Needs = Needs()
    """Set on the class; an instance may refine it."""
    rollout_setting: ClassVar[str] = ""
    """Which of its settings is the length of a rollout. A short run lowers that default."""
    memory_size: int = 0
    """The size of the state that `act` carries from step to step."""
    layout: Layout

    @abc.abstractmethod
    def init(self, key: Key) -> State:
        """A fresh state: a nest of arrays, which is what a checkpoint holds."""

    @abc.abstractmethod
    def policy(self, state: State) -> Params:
        """The part of the state that `act` needs, which is all that actors fetch."""

    @abc.abstractmethod
    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        """An action for each row: the best one if `greedy`, and otherwise one that explores."""

    @abc.abstractmethod
    def update(self, state: State, key: Key, batch: Batch) -> tuple[State, Metrics]:
        """The state after learning from `batch`, and numbers to log."""

    def act_randomly(
        self, policy: Params, key: Key, observation: Observation, memory: Memory
    ) -> Decision:
        """A uniform legal action, for warm-up. Memory and notes are those of `act`."""
        decision = self.act(policy, key, observation, memory, False)
        return decision._replace(action=random_action(self.layout, key, observation.mask))

    def td_parts(self, state: State, key: Key, batch: Batch) -> TDParts:
        """For a learner that can join a joint loss. Its `update` follows `batch.value_gradient`."""
        raise UsageError(
            f"A mixer needs values that can be added up, which {type(self).__name__} does not "
            "give (it has no td_parts). Use dqn, or set mixer=none."
        )

    def log_ratios(self, state: State, key: Key, batch: Batch) -> Array:
        """For agents that update in sequence: how much likelier each action [B] is now than when
        it was taken, as a log."""
        raise UsageError(f"{type(self).__name__} cannot update in sequence. Use happo.")

    @classmethod
    def steps_per_decision(cls, config: Any) -> int:
        """Above 0, it decides once in so many steps, and transitions run to the next decision."""
        return 0

    def memory_spec(self) -> PyTree:
        """One row of memory, as `jax.ShapeDtypeStruct`s. Override it for a nest of arrays."""
        return jax.ShapeDtypeStruct((self.memory_size,), jnp.float32) if self.memory_size else None

    def initial_memory(self, *lead: int) -> Memory:
        """The memory with which a life starts, with these leading axes."""
        return jax.tree.map(lambda x: jnp.zeros((*lead, *x.shape), x.dtype), self.memory_spec())

    def pretrain(self, state: State, key: Key, batch: Batch) -> tuple[State, Metrics]:
        """For `Needs.pretraining`: one update on a batch of demonstrations."""
        raise UsageError(f"{type(self).__name__} sets Needs.pretraining, but has no pretrain.")

    def relabel(self, state: State, key: Key, batch: Batch) -> Array:
        """After pre-training: the discrete actions [B, H] that demonstrations get in replay."""
        return batch.actions.discrete

    def with_stored_skills(self, state: State, policy: Params) -> State:
        """For `Needs.stored_skills`: a fresh state, with the earlier run's `policy` in it.

        Both have a leading axis of agents, unless weights are shared.
        """
        raise UsageError(
            f"{type(self).__name__} sets Needs.stored_skills, but has no with_stored_skills."
        )


LearnerFactory = Callable[[Layout], Learner]
