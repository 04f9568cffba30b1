"""Many copies of a `JaxEnv` as pure functions from actions to frames, for the compiled loop."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.envs.compiled.arrays import stack
from mava_ext.envs.compiled.episode import EpisodeState, JaxEpisode, Signals, finite_where
from mava_ext.envs.jax_env import JaxEnv, Stacked
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Action, Array, Observation, select
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.frames import Frame, View
from mava_ext.specs.signatures import check_count
from mava_ext.specs.trees import flatten, unflatten


class BatchState(NamedTuple):
    """Every leaf has the leading axis E. Agents are in the spec's order."""

    episode: EpisodeState
    score: Array  # float32 [E, A]
    moves: Array  # int32 [E, A]
    measures: dict[str, Array]  # float32 [E, A]: as of each agent's latest step


class JaxBatch:
    """`count` copies of a `JaxEnv`, with the frames that an `EnvBatch` gives for Python ones.

    `reset` and `step` are pure, so they can go in `jit`, `scan` and `vmap`.
    """

    def __init__(
        self, env: JaxEnv, codec: TeamCodec, count: int, episode_limit: int | None = None
    ) -> None:
        """`episode_limit` can shorten the environment's own episodes, not lengthen them."""
        JaxEpisode(env)  # Refuses an environment that has no spec to compare.
        codec.check_fits(env.spec)
        groups = [group.keys for group in codec.groups]
        self._episode = JaxEpisode(env, episode_limit, codec.state is not None, groups)
        self.env, self.codec = env, codec
        self.count = check_count("The number of environments", count)
        self.episode_limit = self._episode.limit

    @property
    def measure_names(self) -> list[str]:
        """The keys of each frame's `measures`."""
        return self._episode.measure_names

    def reset(self, key: Array) -> tuple[BatchState, Frame]:
        return jax.vmap(self._reset_one)(jax.random.split(key, self.count))

    def step(
        self, key: Array, state: BatchState, actions: Sequence[Action]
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
        self, key: Array, state: BatchState, actions: Sequence[Action]
    ) -> tuple[BatchState, Frame]:
        """`step` with no new episodes. A copy whose episode is over stays over."""
        keys = jax.random.split(key, self.count + 1)[1:]
        return jax.vmap(self._step_one)(keys, state, tuple(actions))

    def _reset_one(self, key: Array) -> tuple[BatchState, Frame]:
        episode, signals = self._episode.reset(key)
        moves = jnp.zeros_like(episode.alive, np.int32)
        state = BatchState(episode, signals.rewards, moves, self._episode.measures(episode.inner))
        return state, self._frame(state, signals)

    def _step_one(
        self, key: Array, state: BatchState, actions: Sequence[Action]
    ) -> tuple[BatchState, Frame]:
        decoded = [
            flatten(group.actions.decode(action, jnp))
            for group, action in zip(self.codec.groups, actions, strict=True)
        ]
        episode, signals = self._episode.step(key, state.episode, decoded)
        moves = state.moves + state.episode.alive
        measures: dict[str, Array] = {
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
        for g, members in enumerate(self._episode.groups):
            acting, done, *rest = map(members.take, fields)
            view = View(self._observe(g, signals, acting, done), acting, done, *rest)
            views.append(self._with_described(view, g, state, signals))
        vector: Array = jnp.zeros(0, np.float32)
        images: tuple[Array, ...] = ()
        if self.codec.state:
            nest = unflatten(self.env.spec.state, signals.state)
            values = [leaf.pick(nest) for leaf in self.codec.state.leaves]
            vector, images = self.codec.state.encode(values, (), jnp)
        measures: dict[str, Array] = {
            name: jnp.mean(x, where=jnp.isfinite(x)) for name, x in state.measures.items()
        }
        shaping = None
        if (bonuses := self._episode.shaping(state.episode.inner)) is not None:
            bonuses = jnp.where(alive | signals.done, finite_where(signals.diverged, bonuses), 0)
            shaping = tuple(members.take(bonuses) for members in self._episode.groups)
        return Frame(tuple(views), vector, ~alive.any(), measures or None, shaping, images)

    def _observe(self, g: int, signals: Signals, acting: Array, done: Array) -> Observation:
        group, members = self.codec.groups[g], self._episode.groups[g]
        nest = unflatten(members.spec.observations, signals.observations[g])
        flags, size = signals.masks[g], group.actions.mask_size
        if size and (path := group.observations.mask_path):
            flags = members.flat_masks(nest[path[0]], f"observation.{path[0]}")
        if flags is None:
            flags = jnp.ones((len(acting), size), bool)
        values = [leaf.pick(nest) for leaf in group.observations.leaves]
        # An agent that finished earlier may be given any observation, even NaN.
        values = [select(acting | done, value, jnp.zeros_like(value), jnp) for value in values]
        return group.encode([*values, flags | ~acting[:, None]], jnp)

    def _with_described(self, view: View, g: int, state: BatchState, signals: Signals) -> View:
        describer, members = self.codec.groups[g].describer, self._episode.groups[g]
        if describer is None:
            return view

        def describe(values: Sequence[Array], info: Any, member: int = 0) -> Array:
            try:
                return describer(unflatten(members.spec.observations, values), info, jnp)
            except UsageError as error:
                raise UsageError(f"{members.label(str(error), member)}.") from error

        arrays, infos = signals.observations[g], self._episode.infos(state.episode.inner)
        if isinstance(infos, Stacked) or not infos:
            rows = members.rows(infos, "info") if isinstance(infos, Stacked) else {}
            described = jax.vmap(describe, axis_size=len(members.agents))(arrays, rows)
        else:
            described = stack(
                [
                    describe([values[i] for values in arrays], infos.get(agent, {}), i)
                    for i, agent in enumerate(members.agents)
                ]
            )
        described = finite_where(members.take(signals.diverged), described)
        return view._replace(described=select(view.acting | view.done, described, 0, jnp))
