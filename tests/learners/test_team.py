import jax
import numpy as np
import pytest

from mava_ext.learners import Setup
from mava_ext.learners.algorithms.sac import SAC, SACConfig
from mava_ext.learners.algorithms.uniform import Random
from mava_ext.learners.group import GroupPlan
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.learners.team import TeamLearner
from mava_ext.learners.wrappers.frozen import Frozen
from mava_ext.learners.wrappers.normalise import Normalised
from mava_ext.skills.base import SkillsConfig
from mava_ext.skills.dads import DADS, DADSConfig
from mava_ext.skills.smerl import SMERL, SMERLConfig
from mava_ext.skills.wrapper import Skilled
from mava_ext.specs.arrays import Layout, select
from mava_ext.specs.batches import TeamBatch
from mava_ext.specs.frames import View
from tests.learners.batches import (
    CONTINUOUS,
    DISCRETE,
    all_finite,
    assert_same,
    differs,
    normal,
    random_batch,
    row,
    scrambled_state,
    tiny,
    with_fields,
)
from tests.learners.spies import OwnNoise, Spy

ROWS, K, KEY = 6, 3, jax.random.key(0)
SKILLS = SkillSpace(K)


def sac(layout):
    return SAC(layout, SACConfig(), tiny(0.9))


def team_batch(team, state_size=0, seed=0):
    rng, groups = np.random.default_rng(seed), []
    for plan in team.plans:
        lead = ROWS, plan.size
        own = random_batch(plan.layout, *lead, seed=rng, masked=True)
        if plan.skills:
            own = with_fields(
                own,
                skill=np.eye(K, dtype=np.float32)[rng.integers(K, size=lead)],
                features=normal(rng, *lead, 3, 2),
                weights=np.tile(np.float32([1, 0.9]), (*lead, 1)),
                episode_return=normal(rng, *lead),
                episode_length=np.full(lead, 5, np.int32),
            )
        groups.append(own)
    return TeamBatch(tuple(groups), *normal(rng, 2, ROWS, state_size))


def test_one_agent_or_many_with_separate_weights_learn_as_bare_learners():
    def make(layout):
        return OwnNoise(sac(layout))

    alone = GroupPlan(CONTINUOUS, 1, make, share_weights=True)
    team = TeamLearner([alone, GroupPlan(CONTINUOUS, 3, make)])
    state, batch = scrambled_state(team.init), team_batch(team)
    new, metrics = jax.jit(team.update)(state, KEY, batch)
    bare = jax.jit(make(CONTINUOUS).update)
    for g, i in [(0, 0), (1, 0), (1, 1), (1, 2)]:
        expected = bare(row(state[g], i), KEY, row(batch.groups[g], np.s_[:, i]))
        assert_same(row((new[g], metrics[g]), i), expected, 1e-5)


@pytest.mark.parametrize("size", [3, 40])
def test_shared_weights_see_every_agents_rows_and_whose_they_are(size):
    plan = GroupPlan(CONTINUOUS, size, lambda layout: Spy(layout, ROWS * size), share_weights=True)
    team = TeamLearner([plan])
    batch = team_batch(team)
    (seen,), _ = jax.device_get(jax.jit(team.update)(scrambled_state(team.init), KEY, batch))
    (own,) = batch.groups
    before, after = (x.reshape(ROWS, size, -1) for x in (seen.before, seen.after))
    assert_same(before[..., :3], own.observations.vector)
    assert_same(after[..., :3], own.next_observations.vector)
    assert_same(seen.rewards, own.rewards.ravel())
    codes = before[0, :, 3:]
    assert len(np.unique(codes, axis=0)) == size
    assert (before[..., 3:] == codes).all() and (after[..., 3:] == codes).all()


def test_each_agent_acts_on_its_own_observation_and_has_its_own_noise():
    plans = [GroupPlan(CONTINUOUS, 2, Spy, share_weights=shared) for shared in (False, True)]
    team = TeamLearner(plans)
    seen = [group.observations for group in team_batch(team).groups]
    views, nothing = [View.of(o, *np.ones((2, ROWS, 2), bool)) for o in seen], [None] * 2
    act = jax.jit(
        lambda mode: team.act([(), ()], KEY, views, nothing, nothing, mode).actions,
        static_argnums=0,
    )
    for action, observation in zip(act("greedy"), seen, strict=True):
        assert_same(action.continuous, np.tanh(observation.vector[..., :2]), 1e-6)
    noise = np.ravel([action.continuous for action in act("random")])
    assert len(set(noise)) == len(noise)


def test_skills_are_each_agents_own_unless_the_team_shares_one():
    def plan(**settings):
        return GroupPlan(CONTINUOUS, 2, Random, skills=SKILLS, task_share=0.25, **settings)

    plans = [plan(), plan(), plan(team_skill=True), plan(team_skill=True)]
    team = TeamLearner([*plans, GroupPlan(CONTINUOUS, 2, Random)])
    draw = jax.jit(lambda: [team.draw_skills(KEY, 2000, task_only) for task_only in (True, False)])
    (*skills, none), always = jax.device_get(draw())
    assert none.shape == (2000, 2, 0)
    assert np.concatenate(always[:-1], axis=1).any(axis=-1).all()

    skills = np.concatenate(skills, axis=1)
    has_skill = skills.any(axis=-1)
    assert (has_skill == has_skill[:, :1]).all()
    assert has_skill.mean() == pytest.approx(0.75, abs=0.03)
    drawn = skills[has_skill[:, 0]].argmax(axis=-1)
    assert (drawn[:, 4:] == drawn[:, 4:5]).all()
    agreement = (drawn[:, :5, None] == drawn[:, None, :5]).mean(axis=0)
    assert agreement == pytest.approx(np.where(np.eye(5), 1, 1 / K), abs=0.05)


class TestCentralCritic:
    PLANS = (
        GroupPlan(CONTINUOUS, 2, Spy, central_critic="state and actions", skills=SKILLS),
        GroupPlan(Layout(vector=2, heads=(4,)), 1, Spy, central_critic="state and actions"),
    )

    @pytest.fixture(scope="class", params=[0, 5], ids=["observations", "global state"])
    @staticmethod
    def central(request):
        team = TeamLearner(TestCentralCritic.PLANS, request.param)
        update, state = jax.jit(team.update), scrambled_state(team.init)

        def seen(batch):
            """By each of the three agents."""
            pair, single = update(state, KEY, batch)[0]
            return row(pair, 0), row(pair, 1), row(single, 0)

        return seen, lambda: team_batch(team, request.param)

    @staticmethod
    def who_notices(central, change):
        """Whose context changes, and whose next context."""
        seen, make_batch = central
        batch = make_batch()
        change(batch)
        pairs = list(zip(seen(batch), seen(make_batch()), strict=True))
        return [
            {i for i, (a, b) in enumerate(pairs) if differs(getattr(a, name), getattr(b, name))}
            for name in ("context", "next_context")
        ]

    def test_it_sees_the_others_actions_but_not_its_own(self, central):
        def steer(batch):
            batch.groups[0].actions.continuous[:, 1] = 0.5

        def choose(batch):
            batch.groups[1].actions.discrete[:] = 3

        assert self.who_notices(central, steer) == [{0, 2}, set()]
        assert self.who_notices(central, choose) == [{0, 1}, set()]

    def test_it_sees_the_others_skills(self, central):
        def reskill(batch):
            batch.groups[0].skill[:, 0] = [0, 0, 1]

        assert self.who_notices(central, reskill) == [{1, 2}, {1, 2}]

    def test_next_actions_come_from_the_others_policies(self, central):
        def narrow(batch):
            batch.groups[1].next_observations.mask[:] = [False, False, False, True]

        assert self.who_notices(central, narrow) == [set(), {0, 1}]

    def test_it_sees_the_global_state_or_else_all_observations(self, central):
        seen, make_batch = central
        batch = make_batch()
        views = [(group.observations, group.next_observations) for group in batch.groups]
        for side, state in enumerate([batch.state, batch.next_state]):
            vectors = np.concatenate([view[side].vector.reshape(ROWS, -1) for view in views], -1)
            world = state if state.size else vectors
            for own in seen(batch):
                context = own.next_context if side else own.context
                assert all(np.isin(world[b], context[b]).all() for b in range(ROWS))

    def test_an_agent_that_has_just_died_leaves_the_next_context(self, central):
        seen, make_batch = central
        batch = make_batch()
        batch.groups[0].next_valid[:, 0] = False
        expected = seen(batch)
        batch.groups[0].next_observations.vector[:, 0] = np.nan
        assert_same(seen(batch)[1:], expected[1:])

    def test_no_two_agents_get_the_same_key(self, central):
        seen, make_batch = central
        assert len({tuple(own.key) for own in seen(make_batch())}) == 3


class TestMixedTeam:
    """Shared DADS-SMERL and separate SAC, both with central critics, beside two that stay put."""

    @pytest.fixture(scope="class")
    @staticmethod
    def mixed():
        def normalised(layout):
            return Normalised(layout, sac)

        def skilled(layout):
            model = DADS(2, SkillsConfig(count=K, hidden=(8,)), DADSConfig(), Setup())
            return Skilled(layout, normalised, model, gate=SMERL(SMERLConfig()))

        plans = [
            GroupPlan(
                CONTINUOUS, 2, skilled, True, central_critic="state and actions", skills=SKILLS
            ),
            GroupPlan(DISCRETE, 2, normalised, central_critic="state and actions"),
            GroupPlan(Layout(vector=5, continuous=1), 1, lambda layout: Frozen(layout, sac)),
            GroupPlan(Layout(vector=1, heads=(2,)), 2, Random),
        ]
        team = TeamLearner(plans)
        start = scrambled_state(team.init)

        @jax.jit
        def update(state, key, batch, recent):
            first = batch.groups[0]._replace(recent=recent.groups[0])
            return team.update(state, key, batch._replace(groups=(first, *batch.groups[1:])))

        def batches():
            pair = [team_batch(team, seed=seed) for seed in (1, 2)]
            for batch in pair:
                batch.groups[0].skill[0] = 0
            return pair

        # After one update, Adam has momentum.
        warm = jax.device_get(update(start, KEY, *batches())[0])
        return start, warm, lambda *pair: jax.device_get(update(warm, KEY, *pair)), batches

    @staticmethod
    def absent(batch, gone, junk=False):
        """With no agent where `gone` [B, 2], and with `junk` in every field of those rows."""

        def spoil(x, valid):
            other = {"f": np.nan, "i": 99}.get(x.dtype.kind) or ~x
            return select(valid, x, np.asarray(other, x.dtype), np) if junk else x

        groups = []
        for own in batch.groups:
            valid = ~gone[:, : own.rewards.shape[1]]
            own = jax.tree.map(lambda x, valid=valid: spoil(x, valid), own)
            groups.append(with_fields(own, valid=valid, next_valid=valid))
        return batch._replace(groups=tuple(groups))

    def test_only_those_that_learn_change(self, mixed):
        start, warm, _, _ = mixed
        changed = [differs(old, new) for old, new in zip(start, warm, strict=True)]
        assert changed == [True, True, False, False]
        assert all_finite(warm)

    def test_padding_reaches_no_parameter_normaliser_moment_or_metric(self, mixed):
        _, _, update, batches = mixed
        gone = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [0, 0], [0, 1]], bool)
        # Recent rows are drawn apart from the others, so their gaps lie elsewhere.
        pairs = list(zip(batches(), [gone, gone[::-1]], strict=True))
        clean = update(*(self.absent(*pair) for pair in pairs))
        assert_same(update(*(self.absent(*pair, junk=True) for pair in pairs)), clean)
        assert differs(update(*batches())[0], clean[0])

    def test_an_agent_with_no_rows_keeps_its_whole_state(self, mixed):
        _, warm, update, batches = mixed
        gone = np.tile([False, True], (ROWS, 1))
        new, _ = update(*(self.absent(batch, gone, junk=True) for batch in batches()))
        assert_same(row(new[1], 1), row(warm[1], 1))
        assert differs(row(new[1], 0), row(warm[1], 0))
        nobody = np.ones((ROWS, 2), bool)
        assert_same(update(*(self.absent(b, nobody, junk=True) for b in batches()))[0], warm)


def test_a_frozen_agent_follows_its_policy_even_in_warm_up():
    seen = random_batch(CONTINUOUS, ROWS).observations
    action = Frozen(CONTINUOUS, Spy).act_randomly((), KEY, seen, None).action
    assert_same(action.continuous, np.tanh(seen.vector[:, :2]), 1e-6)
