import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.errors import UsageError
from mava_ext.learners import Settings, Setup
from mava_ext.learners.algorithms.sac import SAC, SACConfig
from mava_ext.skills.base import SkillsConfig
from mava_ext.skills.baseline import ReturnBaseline, Starts
from mava_ext.skills.diayn import DIAYN
from mava_ext.skills.metra import METRA, METRAConfig
from mava_ext.skills.smerl import SMERL, Episodes, SMERLConfig
from mava_ext.skills.wrapper import Skilled
from mava_ext.specs.arrays import Layout
from tests.learners.batches import (
    all_finite,
    assert_same,
    differs,
    normal,
    published,
    random_batch,
    row,
    scrambled_state,
    tiny,
    with_fields,
)
from tests.learners.spies import OwnNoise, Spy

K, ROWS, LAYOUT, KEY = 3, 6, Layout(vector=2, continuous=1), jax.random.key(0)
MODEL = DIAYN(2, SkillsConfig(count=K, hidden=(8,)), Settings(), Setup())


def finished(returns, task_only=False, lengths=10, seed=0):
    """Rows from episodes with these returns, [B] or [updates, B]."""
    rng, lead = np.random.default_rng(seed), np.shape(returns)
    skill = np.eye(K, dtype=np.float32)[rng.integers(K, size=lead)]
    skill[np.broadcast_to(task_only, lead)] = 0
    return with_fields(
        random_batch(LAYOUT, *lead, seed=seed),
        skill=skill,
        features=normal(rng, *lead, 3, 2),
        weights=np.tile(np.float32([1, 0.9]), (*lead, 1)),
        episode_return=np.float32(returns),
        episode_length=np.broadcast_to(np.int32(lengths), lead),
    )


def open_share(metrics):
    return metrics["gate_open"] / metrics["gate_open:whole"]


def start(learner):
    state = scrambled_state(learner.init)
    return state._replace(gate=learner.gate.init())


def run_gate(config, batches, **options):
    """The gate's metrics at each update."""
    gate = SMERL(config, **options)

    def update(state, batch):
        return gate.update(state, batch, Episodes.of(batch))

    return jax.device_get(jax.lax.scan(update, gate.init(), batches)[1])


@pytest.mark.parametrize(
    ("settings", "returns"),
    [
        ({"target": 10, "margin": 3}, [7, 6.9, 12, -1, 0, 8]),
        ({"target": -20}, [-22, -22.1, -5, -30, -23, 0]),
    ],
)
def test_the_papers_form_pays_skill_reward_inside_the_margin(settings, returns):
    gated = Skilled(LAYOUT, Spy, MODEL, gate=SMERL(published(SMERLConfig, scale=2.5, **settings)))
    state, batch, is_open = start(gated), finished(returns), np.array([1, 0, 1, 0, 0, 1])
    new, metrics = jax.jit(gated.update)(state, KEY, batch)
    alone, _ = jax.jit(Skilled(LAYOUT, Spy, MODEL).update)(state, KEY, batch)
    assert np.all(alone.inner.rewards != 0)
    assert_same(new.inner.rewards, batch.rewards + 2.5 * is_open * alone.inner.rewards, 1e-5)
    assert open_share(metrics) == pytest.approx(0.5)
    # The skill model learns from closed gates too.
    assert_same(new.model, alone.model, 1e-6)


def test_a_closed_gate_gives_the_task_only_update():
    def make(layout):
        return OwnNoise(SAC(layout, SACConfig(), tiny(0.9)))

    learner = Skilled(LAYOUT, make, MODEL, gate=SMERL(published(SMERLConfig, target=10, scale=5)))
    state, batch, update = start(learner), finished(np.zeros(ROWS)), jax.jit(learner.update)
    before, after = (
        side._replace(vector=np.concatenate([side.vector, batch.skill], axis=-1))
        for side in (batch.observations, batch.next_observations)
    )
    plain = batch._replace(observations=before, next_observations=after)
    expected, _ = jax.jit(learner.inner.update)(state.inner, KEY, plain)
    assert_same(update(state, KEY, batch)[0].inner, expected, 1e-6)
    assert differs(update(state, KEY, finished(np.full(ROWS, 10)))[0].inner, expected)


@pytest.fixture(scope="module")
def paid():
    """What the inner learner is paid at each update, under the default gate."""
    learner = Skilled(LAYOUT, Spy, MODEL, gate=SMERL(published(SMERLConfig)))

    def update(state, batch):
        state, metrics = learner.update(state, KEY, batch)
        return state, (state.inner.rewards, open_share(metrics))

    run, state = jax.jit(lambda *args: jax.lax.scan(update, *args)[1]), start(learner)
    return lambda batches: jax.device_get(run(state, batches))


@pytest.mark.parametrize("factor", [100, 0.01])
def test_the_default_gate_does_not_depend_on_the_units_of_reward(paid, factor):
    returns = np.random.default_rng(0).normal(-20, 3, (200, ROWS))
    batches = finished(returns, task_only=np.arange(ROWS) < 2)
    scaled = with_fields(batches, episode_return=np.float32(factor * returns))
    rewards, gate_open = paid(batches)
    assert 0.2 < gate_open.mean() < 0.9
    assert_same(paid(scaled._replace(rewards=factor * batches.rewards)), (rewards, gate_open), 1e-3)


def test_a_task_that_never_pays_gives_finite_rewards(paid):
    batches = finished(np.zeros((200, ROWS)), task_only=np.arange(ROWS) < 2)
    assert all_finite(paid(batches._replace(rewards=0 * batches.rewards)))


def test_an_auto_target_opens_no_gate_until_it_has_been_measured(paid):
    task_only = (np.arange(200)[:, None] >= 50) & (np.arange(ROWS) < 2)
    _, gate_open = paid(finished(np.full((200, ROWS), 5), task_only))
    assert gate_open == pytest.approx([0] * 50 + [1] * 150)


def test_an_auto_target_is_the_mean_of_task_only_episodes():
    rng = np.random.default_rng(0)
    # Episodes return 0 or 100, equally often. The good ones last 9 times as long, so fill replay.
    good, task_only = rng.random((1000, 256)) < 0.9, np.arange(256) < 128
    returns = np.where(task_only, 100 * good, 500)
    metrics = run_gate(published(SMERLConfig), finished(returns, task_only, np.where(good, 90, 10)))
    assert metrics["smerl_target"][-1] == pytest.approx(50, abs=6)


def test_an_auto_target_follows_progress_and_outlasts_a_slump():
    means = np.repeat([-50, -20, -40], [100, 500, 100])
    returns = means[:, None] + np.random.default_rng(0).normal(0, 3, (700, 64))
    target = run_gate(published(SMERLConfig), finished(returns, task_only=True))["smerl_target"]
    assert target[[99, 599]] == pytest.approx([-50, -20], abs=1.5)
    assert target[-1] > -30


def test_an_auto_target_survives_updates_with_no_recent_row():
    """As when an agent takes part in few episodes: the next one must not become the whole mean."""
    returns = np.repeat([10, 0, 100], [100, 5, 1])[:, None] * np.ones(16)
    batches = finished(returns, task_only=True)
    target = run_gate(published(SMERLConfig), with_fields(batches, valid=returns != 0))[
        "smerl_target"
    ]
    assert 10 < target[-1] < 25


def test_an_adaptive_scale_grows_with_return_to_spare_and_shrinks_without():
    config = published(
        SMERLConfig, target=100, scale_learning_rate=0.05, min_scale=0.1, max_scale=4
    )
    # The gate opens at 90, and the middle of the margin is 95.
    returns = np.repeat([100, 90.5], 400)[:, None] * np.ones(ROWS)
    scale = run_gate(config, finished(returns))["smerl_scale"]
    assert scale[[399, -1]] == pytest.approx([4, 0.1], rel=1e-4)
    assert scale.min() >= 0.1 - 1e-6
    assert scale.max() <= 4 + 1e-5


def test_an_adaptive_scale_waits_behind_a_shut_gate():
    config = published(SMERLConfig, target=100, scale_learning_rate=0.05)
    scale = run_gate(config, finished(np.full((200, ROWS), 50.0)))["smerl_scale"]
    assert scale[-1] == scale[0] > config.min_scale


def test_among_continuous_skills_the_task_alone_has_a_flag_of_its_own():
    model = METRA(2, SkillsConfig(dimensions=K, hidden=(8,)), METRAConfig(), Setup())
    learner = Skilled(LAYOUT, Spy, model, gate=SMERL(published(SMERLConfig)))
    task_only = np.arange(ROWS) < 2
    new, _ = jax.jit(learner.update)(start(learner), KEY, finished(np.ones(ROWS), task_only))
    assert_same(row(new.inner.before.T, -1), task_only.astype(float))


def test_open_gates_are_counted_by_episode():
    """Half the episodes are open, and they are a hundredth as long as the others."""
    short = np.random.default_rng(0).random((2000, 128)) < 1 / 101
    metrics = run_gate(
        published(SMERLConfig, target=1), finished(short, lengths=np.where(short, 2, 200))
    )
    assert open_share(jax.tree.map(np.sum, metrics)) == pytest.approx(0.5, abs=0.03)


def test_a_target_over_many_episodes_is_steady_and_unbiased_and_still_follows_a_leap():
    """The recent rows come from 20 episodes of the task alone, and one is new every 10 updates."""
    rng = np.random.default_rng(0)
    episodes = rng.normal(np.repeat([-20.0, 0.0], [1000, 60]), 5)
    recent = episodes[np.arange(10_400)[:, None] // 10 + rng.integers(20, size=(10_400, 16))]
    batches = finished(recent, task_only=True)
    old, new = (
        run_gate(published(SMERLConfig, target_episodes=count), batches)["smerl_target"]
        for count in (0, 200)
    )
    errors = [np.sqrt(np.mean((target[3000:9800] + 20) ** 2)) for target in (old, new)]
    assert errors[1] < 0.5 * errors[0]
    assert new[-1] > -4


@pytest.mark.parametrize("gated", [True, False])
def test_only_the_skill_that_falls_short_loses_its_scale(gated):
    config = published(
        SMERLConfig, target=100, per_skill=True, scale_learning_rate=0.05, max_scale=4
    )
    gate, batches = SMERL(config, K, gated), finished(np.zeros((400, 32)))
    batches = with_fields(batches, episode_return=np.float32(100 - 9 * batches.skill[..., 1]))
    state, _ = jax.lax.scan(lambda s, b: gate.update(s, b, Episodes.of(b)), gate.init(), batches)
    assert gate.scale(state) == pytest.approx([4, 0.05, 4], rel=1e-4)
    # Far below the threshold, only a gate stops the pay.
    batch = finished(np.zeros(ROWS))
    paid = gate.reward(state, batch._replace(rewards=0 * batch.rewards), np.ones(ROWS))
    assert_same(paid, (not gated) * (batch.skill @ np.float32([4, 0.05, 4])), 1e-4)


def test_arriving_pays_as_much_as_lingering_for_ever():
    gate = SMERL(published(SMERLConfig, target=1, scale=1, pay_after_end=True), discount=0.9)
    state = gate.note_skill_rewards(gate.init(), np.full(ROWS, 2.0), np.ones(ROWS, bool))
    # It arrives; it arrives a step sooner; it goes on; it fails; it arrives with no skill.
    batch = finished([1, 1, 1, 0, 1], task_only=np.arange(5) == 4)
    weights = np.float32([[1, 0.9], [1, 0], [1, 0.9], [1, 0.9], [1, 0.9]])
    ends = {"rewards": np.zeros(5), "discounts": np.float32([0, 0, 0.9, 0, 0]), "weights": weights}
    paid = gate.reward(state, batch._replace(**ends), 2 * weights.sum(axis=1) * [1, 1, 1, 1, 0])
    for_ever = 2 / (1 - 0.9)
    assert paid == pytest.approx([for_ever, for_ever, 3.8, 0, 0], rel=1e-4)


def test_a_balanced_reward_amplifies_a_faint_signal_and_stays_small():
    gate = SMERL(
        published(SMERLConfig, target=0, margin=1, balance=True, initial_scale=4, max_scale=4)
    )
    batch = finished(np.zeros(2), task_only=np.array([False, True]))._replace(rewards=np.ones(2))
    for size, gain in ((0.001, 10), (0.25, 4), (3.0, 1)):
        state = gate.note_skill_rewards(gate.init(), np.full(2, size), np.ones(2, bool))
        paid = gate.reward(state, batch, np.float32([size, 0]))
        assert paid == pytest.approx([1 / 4 + gain * size, 1], rel=1e-4)


@pytest.mark.parametrize("start_matters", [True, False])
def test_the_baseline_removes_what_the_start_explains_and_nothing_else(start_matters):
    """Each start is seen again and again, so a single network would learn its return by heart."""
    rng, baseline = np.random.default_rng(0), ReturnBaseline(4, Setup())
    starts, merit = normal(rng, 300, 4), normal(rng, 300)
    returns = merit + start_matters * 3 * np.abs(starts[:, 0])
    batch = finished(returns)._replace(start=starts, half=np.arange(300) % 2 == 0)
    drawn = rng.integers(300, size=(500, 64))
    rows = jax.tree.map(lambda x: x[drawn], Starts.of(batch))
    state, _ = jax.lax.scan(baseline.update, baseline.init(KEY), rows)
    left = baseline.remove(state, batch).episode_return
    assert np.corrcoef(left, merit)[0, 1] > (0.75 if start_matters else 0.97)
    assert np.corrcoef(returns, merit)[0, 1] < 0.55 or not start_matters


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task_share": 0}, "task_share is 0"),
        ({"task_share": 1}, "task_share is 1"),
        ({"min_scale": 2, "max_scale": 1}, "is above smerl.max_scale"),
    ],
)
@pytest.mark.parametrize("algo", ["dads-smerl", "domino"])
def test_settings_that_cannot_work_are_refused(tmp_path, algo, settings, message):
    with pytest.raises(UsageError, match=message):
        mava_ext.train("CartPole-v1", algo, out=tmp_path / "run", smerl=settings)
