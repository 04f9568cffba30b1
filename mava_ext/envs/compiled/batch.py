"""Many copies of a `JaxEnv` as pure functions from actions to frames, for the compiled loop."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.envs.compiled.episode import (
    EpisodeState,
    JaxEpisode,
    Signals,
    check_count,
    flat_mask,
    nest_like,
)
from mava_ext.envs.jax_env import JaxEnv
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Action, Array, Observation, select
from mava_ext.specs.codec import GroupCodec, TeamCodec
from mava_ext.specs.frames import Frame, View
from mava_ext.specs.ids import AgentId
from mava_ext.specs.trees import Leaf, Nest, leaves


class BatchState(NamedTuple):
    """Every leaf has the leading axis E. Agents are in the spec's order."""

    episode: EpisodeState
    score: Array  # float32 [E, A]
    moves: Array  # int32 [E, A]
    measures: dict[str, Array]  # float32 [E, A]: as of each agent's latest step


class JaxBatch:
    """`count` copies of a `JaxEnv`, with the frames that `EnvBatch` gives for Python ones.

    `reset` and `step` are pure, so they can go in `jit`, `scan` and `vmap`.
    """

    def __init__(
        self, env: JaxEnv, codec: TeamCodec, count: int, episode_limit: int | None = None
    ) -> None:
        """`episode_limit` can shorten the environment's own episodes, not lengthen them."""
        self._episode = JaxEpisode(env, episode_limit, with_state=codec.state is not None)
        if differences := codec.spec.differences(env.spec):
            raise UsageError(f"The environment does not fit the team: {'; '.join(differences)}.")
        if codec.state and env.spec.state is None:
            raise UsageError(
                "The team's critics read a global state, which this environment lacks."
            )
        self.env, self.codec = env, codec
        self.count = check_count(count, "The number of environments")
        self.episode_limit = self._episode.limit
        order = {key: index for index, key in enumerate(env.spec.keys.values())}
        self._members = [[order[key] for key in group.keys] for group in codec.groups]

    @property
    def measure_names(self) -> list[str]:
        """The keys of each frame's `measures`."""
        return self._episode.measure_names

    def reset(self, key: jax.Array) -> tuple[BatchState, Frame]:
        return jax.vmap(self._reset_one)(jax.random.split(key, self.count))

    def step(
        self, key: jax.Array, state: BatchState, actions: Sequence[Action]
    ) -> tuple[BatchState, Frame, Frame]:
        """The new state, the step's outcome, and the frame to act on next.

        The two frames differ where `outcome.over`: there the second starts a new episode.
        """
        state, outcome = self.advance(key, state, actions)

        def restart() -> tuple[BatchState, Frame]:
            return jax.tree.map(
                lambda new, old: select(outcome.over, new, old, jnp),
                self.reset(jax.random.split(key, self.count + 1)[0]),
                (state, outcome),
            )

        # Copies with a fixed length end together, so most steps have nothing to reset.
        state, start = jax.lax.cond(outcome.over.any(), restart, lambda: (state, outcome))
        return state, outcome, start

    def advance(
        self, key: jax.Array, state: BatchState, actions: Sequence[Action]
    ) -> tuple[BatchState, Frame]:
        """`step` with no new episodes. A copy whose episode is over stays over."""
        keys = jax.random.split(key, self.count + 1)[1:]
        return jax.vmap(self._step_one)(keys, state, tuple(actions))

    def _reset_one(self, key: jax.Array) -> tuple[BatchState, Frame]:
        episode, signals = self._episode.reset(key)
        moves = jnp.zeros_like(episode.alive, np.int32)
        state = BatchState(episode, signals.rewards, moves, self._episode.measures(episode.inner))
        return state, self._frame(state, signals)

    def _step_one(
        self, key: jax.Array, state: BatchState, actions: Sequence[Action]
    ) -> tuple[BatchState, Frame]:
        by_index: dict[int, list[Array]] = {}
        for group, members, action in zip(self.codec.groups, self._members, actions, strict=True):
            decoded = [leaf.spec for leaf in leaves(group.actions.decode(action, jnp))]
            by_index |= {index: [part[i] for part in decoded] for i, index in enumerate(members)}
        in_order = [by_index[index] for index in range(len(by_index))]
        episode, signals = self._episode.step(key, state.episode, in_order)
        moves = state.moves + state.episode.alive
        measures = {
            name: jnp.where(state.episode.alive, values, state.measures[name])
            for name, values in self._episode.measures(episode.inner).items()
        }
        state = BatchState(episode, state.score + signals.rewards, moves, measures)
        return state, self._frame(state, signals)

    def _frame(self, state: BatchState, signals: Signals) -> Frame:
        alive = state.episode.alive
        discount = (~signals.terminated).astype(np.float32)
        fields = (alive, signals.done, signals.rewards, discount, state.score, state.moves)
        views = []
        for group, members in zip(self.codec.groups, self._members, strict=True):
            acting, done, *rest = (_take(field, members) for field in fields)
            observation = self._observe(group, members, signals, acting, done)
            view = View(observation, acting, done, *rest)
            views.append(self._with_described(view, group, members, state, signals))
        if self.codec.state is None:
            vector, images = jnp.zeros(0, np.float32), ()
        else:
            values = _pick(self.codec.state.leaves, self.env.spec.state, signals.state)
            vector, images = self.codec.state.encode(values, (), jnp)
        measures = {name: _finite_mean(values) for name, values in state.measures.items()}
        shaping = None
        if (bonuses := self._episode.shaping(state.episode.inner)) is not None:
            bonuses = jnp.where(alive | signals.done, bonuses, 0)
            shaping = tuple(_take(bonuses, members) for members in self._members)
        return Frame(tuple(views), vector, ~alive.any(), measures or None, shaping, images)

    def _observe(
        self, group: GroupCodec, members: list[int], signals: Signals, acting: Array, done: Array
    ) -> Observation:
        rows = [
            self._values(group, agent, signals.observations[index], signals.masks[index])
            for agent, index in zip(group.agents, members, strict=True)
        ]
        *seen, flags = (jnp.stack(column) for column in zip(*rows, strict=True))
        # What is said of the dead may be anything, NaN included.
        seen = [select(acting | done, value, jnp.zeros_like(value), jnp) for value in seen]
        return group.encode([*seen, flags | ~acting[:, None]], jnp)

    def _with_described(
        self, view: View, group: GroupCodec, members: list[int], state: BatchState, signals: Signals
    ) -> View:
        if group.describer is None:
            return view
        rows, infos = [], self._episode.infos(state.episode.inner)
        for agent, index in zip(group.agents, members, strict=True):
            spec = self.codec.spec.agents[agent].observations
            observation = nest_like(spec, signals.observations[index], lambda value, _: value)
            try:
                rows.append(group.describer(observation, infos[index], jnp))
            except UsageError as error:
                raise UsageError(f"Agent {self.codec.spec.keys[agent]!r}: {error}.") from error
        return view._replace(described=select(view.acting | view.done, jnp.stack(rows), 0, jnp))

    def _values(
        self, group: GroupCodec, agent: AgentId, observation: list[Array], mask: Array | None
    ) -> list[Array]:
        """What `GroupCodec.encode` takes, for one agent."""
        spec, size = self.codec.spec.agents[agent].observations, group.actions.mask_size
        if size and (path := group.observations.mask_path):
            given = nest_like(spec, observation, lambda value, _: value)[path[0]]
            label = f"Agent {self.codec.spec.keys[agent]!r}: observation.{path[0]}"
            mask = flat_mask(given, self.codec.spec.agents[agent].actions, label)
        flags = jnp.ones(size, bool) if mask is None else mask
        return [*_pick(group.observations.leaves, spec, observation), flags]


def _pick(wanted: Sequence[Leaf], spec: Nest, values: Sequence[Array]) -> list[Array]:
    nest = nest_like(spec, values, lambda value, _: value)
    return [leaf.pick(nest) for leaf in wanted]


def _finite_mean(values: Array) -> Array:
    return jnp.mean(values, where=jnp.isfinite(values))


def _take(values: Array, members: list[int]) -> Array:
    """A group is usually a run of agents, and a slice is cheaper than a gather."""
    if members == list(range(members[0], members[-1] + 1)):
        return values[members[0] : members[-1] + 1]
    return values[np.array(members)]
