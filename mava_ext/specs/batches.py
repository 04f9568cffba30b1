"""Experience on its way to a learner. `arrays.py` has the legend of shapes."""

from typing import Any, NamedTuple

from mava_ext.specs.arrays import Action, Array, Observation
from mava_ext.specs.frames import Frame

Notes = dict[str, Array]
"""Extras that a policy records while it acts, such as the action's log-probability."""


class Origin(NamedTuple):
    """What each step keeps of the beginning of its episode."""

    starts: tuple[Array | None, ...]  # float32 [..., N, D]: each agent's first observation
    half: Array  # bool [...]: the cross-fitting half; an environment's episodes alternate


class TeamStep(NamedTuple):
    """One step of the team. Each tuple has an entry for each group.

    `outcome` is never the first frame of the next episode. Memory and notes are empty where
    no policy made the step, as in a dataset.
    """

    frame: Frame
    actions: tuple[Action, ...]
    skills: tuple[Array, ...]  # float32 [..., N, Z]; Z is 0 for groups without skills
    outcome: Frame
    memory: tuple[Any, ...] = ()  # nests of arrays [..., N, ...], or None: before acting
    next_memory: tuple[Any, ...] = ()  # after acting
    notes: tuple[Notes, ...] = ()
    origin: Origin | None = None  # added by adders, if rows need it


class Context(NamedTuple):
    """What a central critic sees besides its own agent's observation."""

    vector: Array  # float32 [B, context]
    images: tuple[Array, ...] = ()  # each uint8 [B, agents, height, width, channels]


class Batch(NamedTuple):
    """n-step transitions. A learner gets leaves [B, ...]; a group's are [B, N, ...].

    The target is `rewards + gamma * discounts * V(next_observations)`, with the learner's gamma.
    A field is None unless something asks for it.
    """

    observations: Observation
    actions: Action
    rewards: Array  # float32 [B]: the discounted sum over the window
    discounts: Array  # float32 [B]: 0 after a termination
    next_observations: Observation
    valid: Array  # bool [B]: false in padding, where the agent did not act
    next_valid: Array  # bool [B]: false where the agent has no future

    # For skill learners.
    skill: Array | None = None  # float32 [B, Z]
    features: Array | None = None  # float32 [B, n + 1, F]: at each step of the window
    weights: Array | None = None  # float32 [B, n]: of each step's reward; 0 past the end

    # For `Needs.episode_returns`.
    episode_return: Array | None = None  # float32 [B]
    episode_length: Array | None = None  # int32 [B]

    # For `Needs.scores`.
    score: Array | None = None  # float32 [B]: the agent's return so far, without shaping
    done: Array | None = None  # bool [B]: its episode ends with the window

    # For `Needs.episode_starts` and `Needs.episode_halves`.
    start: Array | None = None  # float32 [B, D]
    half: Array | None = None  # bool [B]

    # From `Learner.act`.
    memory: Any = None  # as `act` takes it, before the observation was seen
    next_memory: Any = None  # likewise for the next observation
    notes: Notes | None = None

    # For learners with memory or sequences.
    first: Array | None = None  # bool [B]: the agent's life starts here
    span: Array | None = None  # int32 [B]: the steps in the window

    # Added when the batch is drawn.
    recent: "Batch | None" = None  # the newest rows, for `Needs.recent_rows`
    context: Context | None = None  # for a central critic
    next_context: Context | None = None
    importance: Array | None = None  # float32 [B]: corrects for prioritised sampling
    advantage: Array | None = None  # float32 [B]: from a critic that the team shares
    value_gradient: Array | None = None  # float32 [B]: of a joint loss, by `TDParts.value`


class TeamBatch(NamedTuple):
    """Rows of replay. A row is one step of the whole team, or a sequence of them."""

    groups: tuple[Batch, ...]  # leaves [B, N, ...], or [B, T, N, ...] for sequences
    state: Array  # float32 [B, S]
    next_state: Array
    state_images: tuple[Array, ...] = ()  # each uint8 [B, height, width, channels]
    next_state_images: tuple[Array, ...] = ()
