"""Scripted episodes, played through real batches of environments, and the rows that they leave."""

import functools
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pettingzoo import ParallelEnv

from mava_ext.adders.recorder import Recorder
from mava_ext.adders.windows import GroupRule, Windows
from mava_ext.envs.base import TeamEnv, TimeStep
from mava_ext.envs.in_process import InProcessBatch
from mava_ext.envs.sources.source import EnvSource, make_spec
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Action
from mava_ext.specs.batches import TeamStep
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.features import Features
from mava_ext.specs.team import AgentSpec, TeamSpec
from tests.extras import needs
from tests.learners.batches import assert_same, row

AGENTS = ("red_0", "red_1", "blue_0")
PLACES = {"red_0": (0, 0), "red_1": (0, 1), "blue_0": (1, 0)}
seeded = settings(max_examples=20, derandomize=True, deadline=None, database=None)


class Life(NamedTuple):
    start: int
    rewards: list
    terminated: bool = False

    @property
    def end(self):
        return self.start + len(self.rewards)


class Scripted(ParallelEnv):
    """Plays its episodes in a cycle. All observe (episode, step), in one array that it reuses."""

    possible_agents = AGENTS
    state_space = gymnasium.spaces.Box(0, 1e4, (2,))

    def __init__(self, episodes, first=0):
        self.episodes, self.clock = episodes, np.float32([first, 0])

    def observation_space(self, agent):
        return self.state_space

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(3)

    def state(self):
        return self.clock

    def reset(self, seed=None, options=None):
        # Reading the spec resets too, so only an episode that has had a step counts.
        self.clock[:] = self.clock[0] + (self.clock[1] > 0), 0
        self.lives = self.episodes[int(self.clock[0]) % len(self.episodes)]
        self.agents = alive(self.lives, 0)
        return dict.fromkeys(self.agents, self.clock), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        t = int(self.clock[1])
        self.clock[1] += 1
        self.agents = alive(self.lives, t + 1)
        lives = {agent: self.lives[agent] for agent in actions}
        return (
            dict.fromkeys([*actions, *self.agents], self.clock),
            {agent: life.rewards[t - life.start] for agent, life in lives.items()},
            {agent: life.end == t + 1 and life.terminated for agent, life in lives.items()},
            {agent: life.end == t + 1 and not life.terminated for agent, life in lives.items()},
            {},
        )


def alive(lives, t):
    return [agent for agent, life in lives.items() if life.start <= t < life.end]


def length(lives):
    return max(life.end for life in lives.values())


def clock_policy(view):
    return view.observation.vector.sum(axis=-1, keepdims=True).astype(np.int32) % 3


def play(envs, count, policy=clock_policy):
    """`count` steps of these environments. An agent's skill is its episode's number."""
    spec = make_spec(envs[0])
    source = EnvSource(functools.partial(next, iter(envs)))
    with InProcessBatch(source, TeamCodec(spec, with_state=True), range(len(envs))) as batch:
        frame, steps = batch.reset(), []
        for _ in range(count):
            views = frame.groups
            actions = tuple(Action(v.observation.vector[..., :0], policy(v)) for v in views)
            skills = tuple(view.observation.vector[..., :1] for view in views)
            outcome, following = batch.step(actions)
            steps.append(TeamStep(frame, actions, skills, outcome))
            frame = following
    return steps


def record(windows, steps, flushes=()):
    recorder, pieces = Recorder(windows, len(steps[0].frame.over)), []
    for t, step in enumerate(steps, 1):
        recorder.add(step)
        if t in flushes or t == len(steps):
            pieces.append(recorder.take())
    pieces = [piece for piece in pieces if piece is not None]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces) if pieces else None


def stored(rows, agent):
    """One agent's valid rows, as a `Transition` whose leaves are [rows, ...]."""
    g, i = PLACES[agent]
    return row(rows.groups[g], (rows.groups[g].valid[:, i], i))


def summary(rows, agent):
    """(from step, to step, R, D) of each row."""
    own = stored(rows, agent)
    ends = (side.vector[:, 1] for side in (own.observations, own.next_observations))
    return list(zip(*ends, own.rewards, own.discounts, strict=True))


def plain(n_step=1, g=0.5, **settings):
    return Windows([GroupRule(n_step, g)] * 2, **settings)


def rows_of(episodes, windows, count=None):
    return record(windows, play([Scripted(episodes)], count or sum(map(length, episodes))))


def test_one_agent_terminates_and_another_is_truncated_later():
    rows = rows_of([{"red_0": Life(0, [0, -1], True), "red_1": Life(0, [1] * 5)}], plain())
    assert summary(rows, "red_0") == [(0, 1, 0, 1), (1, 2, -1, 0)]
    assert summary(rows, "red_1") == [(t, t + 1, 1, 1) for t in range(5)]
    assert stored(rows, "red_0").next_valid.tolist() == [True, False]
    assert stored(rows, "red_1").next_valid.all()


def test_one_agent_arrives_late_and_another_never():
    rows = rows_of([{"red_0": Life(0, [1] * 5), "blue_0": Life(3, [7], True)}], plain(n_step=3))
    assert summary(rows, "blue_0") == [(3, 4, 7, 0)]
    assert summary(rows, "red_1") == []
    assert len(summary(rows, "red_0")) == 5


@pytest.mark.parametrize("n_step", [1, 3])
def test_a_death_at_the_edge_of_a_chunk_leaves_the_same_rows(n_step):
    lives = {"red_0": Life(0, [1, 2, 3, 4], True), "red_1": Life(0, list(range(9)))}
    steps = play([Scripted([lives])], 9)
    whole = record(plain(n_step), steps)
    for flushes in [(3,), (4,), (5,), range(9)]:
        assert_same(record(plain(n_step), steps, flushes), whole)


@pytest.mark.parametrize(("terminated", "weight"), [(False, 0.25), (True, 0)])
def test_a_window_stops_at_the_end_of_its_episode(terminated, weight):
    episodes = [{"red_0": Life(0, [1, 2], terminated)}, {"red_0": Life(0, [100] * 3)}]
    first = row(stored(rows_of(episodes, plain(n_step=3, g=0.5)), "red_0"), 0)
    assert (first.rewards, 0.5 * first.discounts) == (2, weight)
    assert first.next_observations.vector.tolist() == [0, 2]


def test_each_step_starts_one_window():
    rows = rows_of([{"red_0": Life(0, [1, 2, 3, 4], True)}], plain(n_step=3, g=0.9))
    expected = [(0, 3, 5.23, 0.81), (1, 4, 7.94, 0), (2, 4, 6.6, 0), (3, 4, 4, 0)]
    assert_same(summary(rows, "red_0"), expected, 1e-6)


def test_neither_a_reset_nor_a_reused_array_overwrites_an_observation():
    rows = rows_of([{"red_0": Life(0, [0] * 3)}], plain(), count=6)
    assert [pair[:2] for pair in summary(rows, "red_0")] == [(0, 1), (1, 2), (2, 3)] * 2
    assert rows.next_state.tolist() == [[e, t] for e in (0, 1) for t in (1, 2, 3)]


def test_rows_for_smerl_wait_for_the_return_of_the_finished_episode():
    windows = Windows([GroupRule(1, 0.5, returns="agent")] * 2)
    episodes = [{"red_0": Life(0, [-1] * 100), "red_1": Life(0, [-2] * 3, True)}]
    assert rows_of(episodes, windows, count=99) is None
    rows = rows_of(episodes, windows, count=150)
    assert stored(rows, "red_0").episode_return.tolist() == [-100] * 100
    assert stored(rows, "red_1").episode_return.tolist() == [-6] * 3


def test_only_an_episode_that_must_be_held_can_outgrow_memory():
    steps = play([Scripted([{"red_0": Life(0, [0] * 300)}])], 300)
    limit = 100 * sum(leaf.nbytes for leaf in jax.tree.leaves(steps[0]))
    streaming = Recorder(plain(n_step=3), 1, limit)
    holding = Recorder(Windows([GroupRule(1, 0.5, returns="agent")] * 2), 1, limit)
    with pytest.raises(UsageError, match="episode_limit"):
        for step in steps:
            holding.add(step)
    for step in steps:
        streaming.add(step)
    assert len(streaming.take().state) == 300


@pytest.mark.parametrize("n_step", [1, 3])
def test_tic_tac_toe_pays_each_player_for_its_own_moves(n_step):
    needs("pygame")
    source, moves = EnvSource("classic/tictactoe"), iter([0, 3, 1, 4, 2] * 2)
    steps = play([source.build()], 10, lambda view: np.full((1, 2, 1), next(moves), np.int32))
    rows = record(Windows([GroupRule(n_step, 0.5)], turn_based=True), steps)
    expected = {
        1: ([(0, 0, 1), (1, 0, 1), (2, 1, 0)], [(3, 0, 1), (4, -1, 0)]),
        3: ([(0, 0.25, 0), (1, 0.5, 0), (2, 1, 0)], [(3, -0.5, 0), (4, -1, 0)]),
    }[n_step]
    for i, agent in enumerate(AGENTS[:2]):
        own = stored(rows, agent)
        found = zip(own.actions.discrete[:, 0], own.rewards, own.discounts, strict=True)
        assert list(found) == expected[i] * 2
        marks = [2 * k + i for k in range(len(expected[i]))] * 2
        assert (9 - own.observations.mask.sum(axis=(1, 2))).tolist() == marks
        going_on = np.flatnonzero(own.discounts)
        assert_same(row(own.next_observations, going_on), row(own.observations, going_on + 1))


# Random episodes, against a loop over each agent's life.

STEPS = 48
OWN = [Features(g, {g: np.array([1, 0])}) for g in range(2)]
RULES = {
    "streaming": Windows([GroupRule(3, 0.5, OWN[0]), GroupRule(1, 0.9)]),
    "aligned": plain(n_step=3, aligned=True),
    "smerl": Windows([GroupRule(2, 0.5, OWN[0], "agent"), GroupRule(4, 0.9, OWN[1], "team")]),
}


def rewards(count):
    return st.integers(0, 999).map(
        lambda s: np.random.default_rng(s).integers(-9, 9, count).tolist()
    )


@st.composite
def episodes(draw):
    """Someone is always alive, so a later agent starts no later than the others end."""
    lives = {}
    for agent in draw(st.permutations(AGENTS))[: draw(st.integers(1, 3))]:
        start = draw(st.just(0) | st.integers(0, length(lives))) if lives else 0
        count = draw(st.integers(1, 5) | st.integers(30, 36))
        lives[agent] = Life(start, draw(rewards(count)), draw(st.booleans()))
    return lives


class Step(NamedTuple):
    before: tuple
    reward: float
    discount: float
    after: tuple
    ends_window: bool = False


def naive_rows(rule, life, returns):
    """The row that each of an agent's steps starts, by its observation."""
    for t, first in enumerate(life):
        window = []
        for step in life[t : t + rule.n_step]:
            window.append(step)
            if step.ends_window:
                break
        g, d, m = rule.discount, [step.discount for step in window], len(window)
        weights = [g**i * np.prod(d[:i]) for i in range(m)]
        total = sum(w * step.reward for w, step in zip(weights, window, strict=True))
        extras, spare = {"valid": True}, rule.n_step - m
        if rule.features:
            path = [first.before, *(step.after for step in window), *[window[-1].after] * spare]
            extras["features"], extras["skill"] = np.array(path)[:, ::-1], np.array(path[0][:1])
            extras["weights"] = np.array(weights + [0] * spare)
        if rule.returns:
            own = sum(step.reward for step in life)
            extras["episode_return"] = own if rule.returns == "agent" else np.mean(returns)
            extras["episode_length"] = len(life)
        action, after = sum(first.before) % 3, np.array(window[-1].after)
        yield first.before, (action, total, g ** (m - 1) * np.prod(d), after, extras)


def naive_parallel(windows, script, first, count):
    """Each agent's rows that start in the first `count` steps, and the episodes that end there."""
    found, finished = {agent: {} for agent in AGENTS}, set()
    e = first
    while count > 0:
        lives = script[e % len(script)]
        returns = [sum(life.rewards) for life in lives.values()]
        for agent, life in lives.items():
            steps = []
            for t, reward in enumerate(life.rewards, life.start):
                discount = float(not (life.terminated and t + 1 == life.end))
                cut = windows.aligned and alive(lives, t) != alive(lives, t + 1)
                steps.append(Step((e, t), reward, discount, (e, t + 1), cut))
            rows = naive_rows(windows.groups[PLACES[agent][0]], steps, returns)
            found[agent] |= {key: value for key, value in rows if key[1] < count}
        if length(lives) <= count:
            finished.add(e)
        e, count = e + 1, count - length(lives)
    return found, finished


def by_observation(rows, agent):
    if rows is None:
        return {}
    own = stored(rows, agent)
    keys = [tuple(vector) for vector in own.observations.vector.astype(int).tolist()]
    assert len(set(keys)) == len(keys)
    action, after = own.actions.discrete[:, 0], own.next_observations.vector
    names = ("valid", "features", "weights", "skill", "episode_return", "episode_length")
    extras = {name: value for name in names if (value := getattr(own, name)) is not None}
    fields = action, own.rewards, own.discounts, after, extras
    leaves, structure = jax.tree.flatten(fields)
    return dict(zip(keys, map(structure.unflatten, zip(*leaves, strict=True)), strict=True))


def assert_rows(found, expected):
    assert found.keys() == expected.keys()
    if found:
        stacked = (
            jax.tree.map(lambda *x: np.array(x), *map(d.get, found)) for d in (found, expected)
        )
        assert_same(*stacked, 1e-5)


def only(rows, wanted):
    return {key: value for key, value in rows.items() if key[0] in wanted}


@functools.cache
def compiled(name):
    windows = RULES[name]
    return jax.jit(lambda steps: windows(steps, STEPS - windows.lookahead, jnp))


LONG = {"red_0": Life(0, [1] * 32, True), "red_1": Life(0, [2] * 34), "blue_0": Life(33, [3] * 9)}


@seeded
@given(st.lists(episodes(), min_size=2, max_size=4), st.sets(st.integers(1, STEPS), max_size=3))
@example([LONG, {"blue_0": Life(0, [5], True)}], {32})
def test_the_recorder_and_compiled_windows_agree_with_a_naive_loop(script, flushes):
    firsts = (0, 101)
    steps = play([Scripted(script, first) for first in firsts], STEPS)
    first_env = jax.tree.map(lambda *x: np.stack(x)[:, 0], *steps)
    for name, windows in RULES.items():
        recorded = record(windows, steps, flushes)
        traced = jax.device_get(compiled(name)(first_env))
        played = [naive_parallel(windows, script, first, STEPS) for first in firsts]
        ready = [naive_parallel(windows, script, f, STEPS - windows.lookahead)[0] for f in firsts]
        for agent in AGENTS:
            expected = {}
            for (rows, finished), early in zip(played, ready, strict=True):
                expected |= only(rows[agent], finished)
                expected |= {} if windows.whole_episodes else early[agent]
            assert_rows(by_observation(recorded, agent), expected)
            # A running episode has no return yet, so a compiled loop must hold its rows back.
            known = played[0][1] if windows.whole_episodes else range(STEPS)
            assert_rows(only(by_observation(traced, agent), known), only(ready[0][agent], known))

        for rows in (recorded, traced) if windows.aligned else ():
            for own in rows.groups:
                for seen, state, valid in [
                    (own.observations, rows.state, own.valid),
                    (own.next_observations, rows.next_state, own.valid),
                    (own.next_observations, rows.next_state, own.next_valid),
                ]:
                    assert (seen.vector == state[:, None])[valid].all()


class Turn(NamedTuple):
    agent: str
    reward: int
    """What the mover has earned by its next turn, or by its end."""
    terminated: bool
    lingers: bool
    """After its last move: whether it stays until the episode ends."""


class Turns(TeamEnv):
    """Everyone observes (episode, step)."""

    spec = TeamSpec(
        dict.fromkeys(AGENTS, AgentSpec(specs.Array((2,), np.float32), specs.DiscreteArray(3))),
        turn_based=True,
    )

    def __init__(self, script):
        self.script, self.episode = script, -1

    def reset(self, seed):
        self.episode, self.t, self.waiting = self.episode + 1, 0, {}
        return self.moment()

    def step(self, actions):
        turn = self.script[self.episode % len(self.script)][self.t]
        self.waiting[turn.agent] = turn
        self.t += 1
        return self.moment()

    def moment(self):
        to_come = [turn.agent for turn in self.script[self.episode % len(self.script)][self.t :]]
        finished = [
            agent
            for agent, turn in self.waiting.items()
            if agent not in to_come and not (turn.lingers and to_come)
        ]
        told = {a: self.waiting.pop(a) for a in [*finished, *to_come[:1]] if a in self.waiting}
        return TimeStep(
            to_come[:1],
            finished,
            dict.fromkeys(AGENTS, np.float32([self.episode, self.t])),
            {agent: turn.reward for agent, turn in told.items()},
            {agent: float(not told[agent].terminated) for agent in finished},
            {},
        )


TURN = st.builds(Turn, st.sampled_from(AGENTS), st.integers(-9, 9), st.booleans(), st.booleans())


@seeded
@given(st.lists(st.lists(TURN, min_size=1, max_size=12), min_size=1, max_size=3))
@example([[Turn(AGENTS[t % 3], t, True, True) for t in range(70)]])
def test_turn_based_windows_run_over_each_agents_own_moves(script):
    windows = Windows(RULES["smerl"].groups, turn_based=True)
    rows = record(windows, play([Turns(script)], sum(map(len, script))))
    assert np.concatenate([own.valid for own in rows.groups], 1).any(axis=1).all()
    for agent in AGENTS:
        expected = {}
        for e, turns in enumerate(script):
            times = [t for t, turn in enumerate(turns) if turn.agent == agent]
            if not times:
                continue
            last = turns[times[-1]]
            ends = [*times[1:], len(turns) if last.lingers else times[-1] + 1]
            life = [
                Step((e, t), turns[t].reward, 1.0, (e, u)) for t, u in zip(times, ends, strict=True)
            ]
            life[-1] = life[-1]._replace(discount=float(not last.terminated))
            movers = {turn.agent for turn in turns}
            returns = [sum(turn.reward for turn in turns if turn.agent == a) for a in movers]
            expected |= naive_rows(windows.groups[PLACES[agent][0]], life, returns)
        assert_rows(by_observation(rows, agent), expected)


def test_joint_features_hold_every_live_agents_own():
    sources = {0: np.array([1]), 1: np.array([1, 0])}
    windows = Windows([GroupRule(1, 0.5, Features(g, sources, joint=True)) for g in range(2)])
    lives = {"red_0": Life(0, [0] * 3), "red_1": Life(0, [0], True), "blue_0": Life(0, [0] * 3)}
    rows = record(windows, play([Scripted([lives], first=7)], 3))
    path = [[0, 0, 0, 7], [1, 1, 1, 7], [2, 0, 2, 7], [3, 0, 3, 7]]
    for agent in ("red_0", "blue_0"):
        assert stored(rows, agent).features.tolist() == [path[t : t + 2] for t in range(3)]
