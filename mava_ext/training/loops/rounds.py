"""The compiled loop's program: acting, the n-step rule, replay and learning, as pure functions.

Whatever differs between calls is a traced number, so a run compiles once. Work is skipped by loops
that run zero times, since a `cond` would copy replay.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.adders.staging import Staging, staging_length
from mava_ext.assembly.sharding import Devices, ring_count
from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Timeline
from mava_ext.assembly.updates import Position, TrainState, Updates
from mava_ext.envs.compiled.faults import Fault
from mava_ext.envs.jax_batch import BatchState, JaxBatch
from mava_ext.envs.jax_env import JaxEnv
from mava_ext.learners.base import Key, Params
from mava_ext.learners.group import Mode
from mava_ext.learners.team import TeamDecision, TeamMemory, TeamMetrics
from mava_ext.learners.trees import Tree, tree_where
from mava_ext.replay.ring import Replay
from mava_ext.specs.arrays import Array
from mava_ext.specs.batches import TeamBatch, TeamStep
from mava_ext.specs.frames import Frame
from mava_ext.training.experience import Outcomes, with_learning_rewards

SEEDS = "seeds"
"""The name of the axis along which many seeds are mapped."""
STEP_BASE = 2**20
"""A run's step may not fit 32 bits, so it is passed as two digits in this base."""


class LoopState(NamedTuple):
    """Everything but the learners that lasts from one call to the next."""

    key: Key
    envs: BatchState
    frame: Frame
    skills: tuple[Array, ...]
    memory: TeamMemory
    staging: Staging
    replay: Replay


class Totals(NamedTuple):
    """Sums since the host last reported."""

    updates: Array  # int32
    metrics: TeamMetrics
    outcomes: Outcomes
    fault: Fault

    @property
    def healthy(self) -> Array:
        """Written with operators alone, so that it works on the host without compiling."""
        finite = [(abs(x) < np.inf).all() for x in jax.tree.leaves(self.metrics)]
        return functools.reduce(operator.and_, finite, ~self.fault.found)


class Limits(NamedTuple):
    """Where one call starts to learn and where it stops, in steps from its start."""

    stop: Array  # no round begins at or after this
    end: Array  # the run ends here, even within a round
    warm: Array  # actions are random before this
    learn: Array  # learning waits for this
    rounds: Array  # int32 [2]: it returns after so many rounds without learning, or with it
    learned: Array  # rounds with updates before this call
    start: Array  # int32 [2]: the run's step at the start of the call, in `STEP_BASE`
    timeline: Timeline

    @classmethod
    def none(cls, timeline: Timeline) -> "Limits":
        """Those of a call that does nothing."""
        zero, zeros = np.zeros((), np.int32), np.zeros(2, np.int32)
        return cls(zero, zero, zero, zero, zeros, zero, zeros, timeline.as_float32())

    def run_step(self, taken: Array) -> Array:
        """The run's step as a float32, which is rounded alike wherever the call started."""
        carried, rest = jnp.divmod(self.start[1] + taken, STEP_BASE)
        return (self.start[0] + carried).astype(np.float32) * STEP_BASE + rest.astype(np.float32)


class Progress(NamedTuple):
    state: TrainState
    loop: LoopState
    totals: Totals
    steps: Array  # int32: taken in this call
    rounds: Array  # int32 [2], as in `Limits`


class Rounds:
    """A round learns, and then steps every environment `ticks` times with the new policy."""

    def __init__(self, system: System, env: JaxEnv, many_seeds: bool = False) -> None:
        self._system, self._many_seeds, config = system, many_seeds, system.config
        self._envs = JaxBatch(env, system.codec, config.num_envs, config.episode_limit or None)
        self.devices, self._rings = Devices(config), ring_count(config)
        self._ticks, self._learns = system.schedule.ticks, bool(system.learning)
        # With `jit`, `zero_totals` and `run` share one trace of the update.
        self._learn = jax.jit(Updates(system).round)

    def start(self, key: Key, replay: Replay) -> LoopState:
        system, count = self._system, self._envs.count
        key, reset_key, skill_key = jax.random.split(key, 3)
        length = staging_length(system.windows, min(self._envs.episode_limit, system.config.steps))
        staging = self._in_parts(Staging.create(system.blank_step(), count, length))
        skills = system.learner.draw_skills(skill_key, count)
        envs, frame = self._envs.reset(reset_key)
        memory = system.learner.initial_memory(count)
        return self._placed(LoopState(key, envs, frame, skills, memory, staging, replay))

    def zero_totals(
        self, state: TrainState, replay: Replay, demonstrations: Replay | None
    ) -> Totals:
        position = Position(np.float32(0), Timeline.of(self._system.config).as_float32().progress)  # type: ignore[arg-type]
        shapes = jax.eval_shape(
            self._learn, state, replay, demonstrations, np.int32(1), None, position
        )[2]
        metrics = jax.tree.map(lambda x: np.zeros(x.shape, np.float32), shapes)
        outcomes = Outcomes.none(self._system.codec, self._envs.measure_names)
        return Totals(np.zeros((), np.int32), metrics, outcomes, Fault.none())

    def run(
        self,
        limits: Limits,
        state: TrainState,
        loop: LoopState,
        totals: Totals,
        demonstrations: Replay | None,
    ) -> Progress:
        """Whole rounds, until `limits` say stop or a value goes bad."""
        round_steps = self._system.schedule.round_steps

        def continues(now: Progress) -> Array:
            wanted = (now.steps < limits.stop) & (now.rounds < limits.rounds).all()
            return ~self._in_any_seed(~(wanted & now.totals.healthy))

        def one_round(carry: tuple[Array, Progress]) -> tuple[Array, Progress]:
            round_start, now = carry
            ready = now.loop.replay.holds(self._system.schedule.min_rows)
            ready &= (round_start >= limits.learn) & self._learns
            learning = self._in_any_seed(ready).astype(np.int32)
            state, totals, replay = now.state, now.totals, now.loop.replay
            if self._learns:
                count = self._system.schedule.updates_in(limits.learned + now.rounds[1])
                position = Position(limits.run_step(round_start), limits.timeline.progress)
                given = ready, count, position, replay.rows, demonstrations
                learn = functools.partial(self._learn_if, *given)
                before = state, totals, replay._replace(rows=None)
                state, totals, ring = jax.lax.fori_loop(0, learning, learn, before)
                replay = ring._replace(rows=replay.rows)
            tick = functools.partial(self._tick, limits, round_start, self._policy(state))
            start = (now.loop._replace(replay=replay), totals, now.steps)
            loop, totals, steps = jax.lax.fori_loop(0, self._ticks, tick, start)
            rounds = jnp.asarray(now.rounds).at[learning].add(1)
            return round_start + round_steps, Progress(state, loop, totals, steps, rounds)

        now = Progress(state, loop, totals, np.zeros((), np.int32), np.zeros(2, np.int32))
        start: tuple[Array, Progress] = np.zeros((), np.int32), now
        _, now = jax.lax.while_loop(lambda carry: continues(carry[1]), one_round, start)
        return now._replace(state=self.devices.whole(now.state), loop=self._placed(now.loop))

    def _policy(self, state: TrainState) -> Params:
        return self._system.learner.policy(state.learners)

    def _learn_if(
        self,
        ready: Array,
        count: Array,
        position: Position,
        rows: TeamBatch,
        demonstrations: Replay | None,
        _: Array,
        before: tuple[TrainState, Totals, Replay],
    ) -> tuple[TrainState, Totals, Replay]:
        state, totals, ring = before
        state, ring, sums = self._learn(
            state, ring._replace(rows=rows), demonstrations, count, None, position
        )
        sums = jax.tree.map(jnp.add, totals.metrics, sums)
        after = state, totals._replace(updates=totals.updates + count, metrics=sums), ring
        # One seed's replay can fill before another's.
        return tree_where(ready, after, before) if self._many_seeds else after

    def _tick(
        self,
        limits: Limits,
        round_start: Array,
        policy: Params,
        tick: Array,
        before: tuple[LoopState, Totals, Array],
    ) -> tuple[LoopState, Totals, Array]:
        loop, totals, steps = before
        count, learner = self._envs.count, self._system.learner
        key, act_key, env_key, skill_key = jax.random.split(loop.key, 4)
        taken = round_start + tick * count

        def act(mode: Mode) -> TeamDecision:
            return learner.act(policy, act_key, loop.frame.groups, loop.skills, loop.memory, mode)

        if self._system.schedule.random_steps:
            warming = taken < limits.warm
            decision = jax.lax.cond(warming, lambda: act("random"), lambda: act("explore"))
        else:
            decision = act("explore")
        actions = self.devices.split(decision.actions)
        envs, outcome, frame = self._envs.step(env_key, loop.envs, actions)
        step = decision.as_step(loop.frame, loop.skills, outcome)
        step = step if self._rings > 1 else self.devices.whole(step)
        drawn = learner.draw_skills(skill_key, count)
        skills = tree_where(outcome.over, drawn, loop.skills)

        # Steps past the run's end are ignored, and so are all from the first fault on.
        active = taken + jnp.arange(count) < limits.end
        fade = limits.timeline.shaping(limits.run_step(taken))
        shaped = with_learning_rewards(self._system.config, step, fade)
        fault = tree_where(totals.fault.found, totals.fault, Fault.find(shaped, active))
        active &= ~fault.found
        staging, replay = self._record(loop.staging, loop.replay, shaped, active)
        outcomes = totals.outcomes.add(step.outcome, active, jnp)
        totals = totals._replace(outcomes=outcomes, fault=fault)
        loop = self._placed(LoopState(key, envs, frame, skills, decision.memory, staging, replay))
        return loop, totals, steps + active.sum(dtype=np.int32)

    def _record(
        self, staging: Staging, replay: Replay, step: TeamStep, active: Array
    ) -> tuple[Staging, Replay]:
        windows = self._system.windows

        def add(staging: Staging, step: TeamStep, active: Array) -> Staging:
            return staging.add(windows, step, active)

        def move(both: tuple[Staging, Replay]) -> tuple[Staging, Replay]:
            staging, rows, count = self._on_each_part(lambda part: part.take(windows))(both[0])
            return staging, both[1].insert(rows, count)

        def waiting(both: tuple[Staging, Replay]) -> Array:
            return self._in_any_seed(jnp.any(both[0].ready(windows)))

        staging = self._on_each_part(add)(staging, *self._in_parts((step, active)))
        return jax.lax.while_loop(waiting, move, (staging, replay))

    def _in_parts(self, tree: Tree) -> Tree:
        """From [E, ...] to [rings, E / rings, ...], if replay has a ring on each device."""
        if self._rings == 1:
            return tree
        lead = self._rings, self._envs.count // self._rings
        return self.devices.split(jax.tree.map(lambda x: x.reshape(*lead, *x.shape[1:]), tree))

    def _on_each_part(self, function: Callable) -> Callable:
        return function if self._rings == 1 else jax.vmap(function)

    def _in_any_seed(self, flag: Array) -> Array:
        """True in all seeds if in any. If some left a mapped loop, each turn would copy replay."""
        return jax.lax.pmax(flag.astype(np.int32), SEEDS) > 0 if self._many_seeds else flag

    def _placed(self, loop: LoopState) -> LoopState:
        shared_out = self.devices.split((loop.envs, loop.frame, loop.skills, loop.memory))
        place = self.devices.split if self._rings > 1 else self.devices.whole
        staging, replay = place((loop.staging, loop.replay))
        return LoopState(self.devices.whole(loop.key), *shared_out, staging, replay)
