"""Scripted episodes, and slow loops that say what the adders should make of them."""

import dataclasses

import dm_env
import numpy as np
import tree
from dm_env import specs
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from mava_ext.specs import AgentSpec, TeamSpec, Transition
from mava_ext.specs.signatures import Step

AGENT = AgentSpec(specs.Array((2,), np.float32), specs.DiscreteArray(100))
TEAM = TeamSpec(dict.fromkeys(["b", 0, ("a", 1)], AGENT))
EXTRAS = {"clock": specs.Array((), np.int32), "skill": dict.fromkeys(TEAM.agents, AGENT.actions)}


def quick(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


@dataclasses.dataclass
class Life:
    """An agent acts at steps `start` to `end - 1`, and sees `[tag, step]`."""

    start: int
    rewards: list
    discounts: list
    tag: int = 1

    @property
    def end(self):
        return self.start + len(self.rewards)

    def observation(self, t):
        return np.float32([self.tag, t] if self.start <= t <= self.end else [0, 0])

    def move(self, t):
        if not self.start <= t < self.end:
            return 0, 0, 0
        return t + 1, self.rewards[t - self.start], self.discounts[t - self.start]

    def skill(self, t):
        """Users build this from the agents still playing, so a finished one has none."""
        return self.tag if self.start <= t < self.end else 0


NEVER = Life(-9, [], [])


@st.composite
def episodes(draw):
    """Lives by agent: the first spans the episode, and the others may come, go or be absent."""
    length = draw(st.integers(1, 7))
    lives = {}
    for tag, agent in enumerate(TEAM.agents, 1):
        if lives and draw(st.integers(0, 4)) == 0:
            continue
        start = draw(st.integers(0, length - 1)) if lives else 0
        steps = draw(st.integers(1, length - start)) if lives else length
        rewards = [draw(st.integers(-9, 9)) for _ in range(steps)]
        discounts = [draw(st.sampled_from([1.0, 0.5])) for _ in range(steps - 1)]
        lives[agent] = Life(start, rewards, [*discounts, draw(st.sampled_from([0.0, 1.0]))], tag)
    return lives


def length_of(lives):
    return max(life.end for life in lives.values())


def play(adder, lives, extras=False, stop=None):
    """Feeds the episode as PettingZoo would give it: dicts hold only the agents present."""

    def observations(t):
        return {a: life.observation(t) for a, life in lives.items() if life.start <= t <= life.end}

    def extras_at(t):
        skills = {agent: life.tag for agent, life in lives.items() if life.skill(t)}
        return [{"clock": t, "skill": skills}] if extras else []

    adder.add_first(dm_env.restart(observations(0)), *extras_at(0))
    for t in range(stop or length_of(lives)):
        moves = {a: life.move(t) for a, life in lives.items() if life.start <= t < life.end}
        actions, rewards, discounts = ({a: m[i] for a, m in moves.items()} for i in range(3))
        kind = dm_env.StepType.LAST if t + 1 == length_of(lives) else dm_env.StepType.MID
        timestep = dm_env.TimeStep(kind, rewards, discounts, observations(t + 1))
        adder.add(actions, timestep, *extras_at(t + 1))


def _windows(start, end, n, one_per_step):
    early = [] if one_per_step else [(start, t) for t in range(start + 1, min(start + n, end))]
    return early + [(t, min(t + n, end)) for t in range(start, end)]


def _own_transition(life, s, e, g):
    reward = discount = 0
    if life.start <= s < life.end:
        e = min(e, life.end)
        r, d = (part[s - life.start : e - life.start] for part in (life.rewards, life.discounts))
        reward = sum(g**i * np.prod(d[:i]) * r[i] for i in range(e - s))
        discount = g ** (e - s - 1) * np.prod(d)
    return life.observation(s), life.move(s)[0], reward, discount, life.observation(e)


def _by_key(lives):
    return {key: lives.get(agent, NEVER) for agent, key in TEAM.keys.items()}


def _extras(lives, t):
    return {"clock": t, "skill": {key: life.skill(t) for key, life in lives.items()}}


def naive_transitions(lives, n, g, per_agent=False, one_per_step=False, episode_return=False):
    """The items by table."""
    lives, tables = _by_key(lives), {}
    if per_agent:
        for key, life in lives.items():
            tables[key] = []
            for s, e in _windows(life.start, life.end, n, one_per_step):
                first, last = ({"clock": t, "skill": life.skill(t)} for t in (s, e))
                first |= {"episode_return": sum(life.rewards)} if episode_return else {}
                tables[key].append(Transition(*_own_transition(life, s, e, g), first, last))
        return tables
    items = []
    for s, e in _windows(0, length_of(lives), n, one_per_step):
        own = {key: _own_transition(life, s, e, g) for key, life in lives.items()}
        first = _extras(lives, s)
        if episode_return:
            first["episode_return"] = {key: sum(life.rewards) for key, life in lives.items()}
        fields = ({key: own[key][i] for key in own} for i in range(5))
        items.append(Transition(*fields, first, _extras(lives, e)))
    return {"priority_table": items}


def naive_sequences(lives, length, period, per_agent=False):
    """The zero-padded items by table, for periods up to the length."""
    lives = _by_key(lives)

    def own_step(life, t):
        extras = {"clock": t, "skill": life.skill(t)}
        return Step(life.observation(t), *life.move(t), t == life.start, extras)

    def joint_step(t):
        fields = ({k: own_step(life, t)[i] for k, life in lives.items()} for i in range(4))
        return Step(*fields, t == 0, _extras(lives, t))

    def cut(steps):
        blank = tree.map_structure(np.zeros_like, steps[0])
        for start in range(0, len(steps), period):
            rows = (steps[start:] + [blank] * length)[:length]
            yield tree.map_structure(lambda *leaves: np.stack(leaves), *rows)
            if start + length >= len(steps):
                return

    if not per_agent:
        return {"priority_table": list(cut([joint_step(t) for t in range(length_of(lives) + 1)]))}
    return {
        key: list(cut([own_step(life, t) for t in range(life.start, life.end + 1)]))
        if life.rewards
        else []
        for key, life in lives.items()
    }


def assert_same(items, expected):
    """Equal in structure and shape, and in value up to rounding."""
    found, wanted = tree.flatten_with_path(items), tree.flatten_with_path(expected)
    assert [(p, np.shape(x)) for p, x in found] == [(p, np.shape(x)) for p, x in wanted]
    if found:
        found, wanted = (np.concatenate([np.ravel(x) for _, x in flat]) for flat in (found, wanted))
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)
