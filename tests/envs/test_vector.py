"""Simulators that step many copies themselves."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

import mava_ext
from mava_ext.adders.recorder import Recorder
from mava_ext.adders.windows import GroupRule, Windows
from mava_ext.datasets import read_spec
from mava_ext.envs.batch import open_batch
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import TrainingError, UsageError
from mava_ext.specs.batches import TeamStep
from tests.envs.driving import play, random_actions, source_and_codec
from tests.envs.whole_runs import TINY, surveyed, train_resume_and_load
from tests.extras import needs

NEXT, SAME, DISABLED = AutoresetMode
LENGTHS = (2, 3, 5)
LIMIT = 5


class Count(gymnasium.Env):
    """Shows the time and its length, and pays the time. Only the time's parity is a legal action.

    It terminates at its length, unless that is `LIMIT`.
    """

    observation_space, action_space = spaces.Box(0, 9, (2,), np.float32), spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, seed=None, options=None):
        self.t = 0
        return np.float32([0, self.length]), {"action_mask": np.int8([1, 0])}

    def step(self, action):
        assert action == self.t % 2 and self.t < self.length
        self.t += 1
        over, mask = self.t == self.length, np.eye(2, dtype=np.int8)[self.t % 2]
        info = {"action_mask": mask, "odd": np.bool_(self.t % 2), "shaped_reward": 0.5}
        seen = np.float32([self.t, self.length])
        return seen, float(self.t), over and self.t < LIMIT, self.t == LIMIT, info


class Counts(VectorEnv):
    """`Count` in arrays, which it reuses. Only with `DISABLED` does it know of `reset_mask`."""

    single_observation_space, single_action_space = Count.observation_space, Count.action_space

    def __init__(self, mode="NextStep", lengths=LENGTHS):
        self.mode, self.num_envs = AutoresetMode(mode), len(lengths)
        self.metadata = {"autoreset_mode": self.mode}
        self.seen = np.float32([[0, length] for length in lengths])

    def masks(self):
        return {"action_mask": np.eye(2)[self.seen[:, 0].astype(int) % 2]}

    def reset(self, seed=None, options=None):
        self.seen[options["reset_mask"] if options and self.mode == DISABLED else ..., 0] = 0
        return self.seen, self.masks()

    def step(self, actions):
        t, lengths = self.seen.T
        was_over = t == lengths
        assert (actions == t % 2).all() and (self.mode == NEXT or not was_over.any())
        t[:] = np.where(was_over, 0, t + 1)
        over, rewards = t == lengths, t.copy()
        info = {"odd": t % 2 == 1, "shaped_reward": np.full(len(t), 0.5)}
        flags = over & (t < LIMIT), t == LIMIT
        if self.mode == SAME:
            info["final_obs"] = self.seen.copy()
            t[over] = 0
        return self.seen, rewards, *flags, info | self.masks()


def copies(mode=NEXT, kind=SyncVectorEnv, wrapper=lambda env: env):
    makers = [lambda n=n: wrapper(Count(n)) for n in LENGTHS]
    return kind(makers, autoreset_mode=mode)


def without_metadata(mode):
    env = Counts(mode)
    env.metadata = {}
    return env


KINDS = {
    **{f"native {mode.value}": functools.partial(Counts, mode) for mode in AutoresetMode},
    **{f"sync {mode.value}": functools.partial(copies, mode) for mode in AutoresetMode},
    "unstated NextStep": functools.partial(without_metadata, NEXT),
    "unstated SameStep": functools.partial(without_metadata, SAME),
    "wrapped": lambda: gymnasium.wrappers.vector.RecordEpisodeStatistics(copies()),
    "async": functools.partial(copies, kind=AsyncVectorEnv),
}
# Gymnasium forks its workers, which use nothing of JAX.
pytestmark = pytest.mark.filterwarnings("ignore:os.fork")


def run(env, ticks=30, limit=None, length=1, seed=0):
    """The rows of random play, and each step's outcome."""
    source, codec = source_and_codec(env)
    rng, outcomes = np.random.default_rng(0), []
    with open_batch(source, codec, [seed], limit) as batch:
        windows = Windows([GroupRule(1, 1.0)], length=length, period=length)
        recorder, frame = Recorder(windows, batch.count), batch.reset()
        for _ in range(ticks):
            actions = random_actions(codec, frame, rng)
            outcome, start = batch.step(actions)
            recorder.add(TeamStep(frame.for_learning(), actions, (), outcome.for_learning()))
            outcomes.append(outcome)
            frame = start
    return recorder.take().groups[0], outcomes


def transitions(rows):
    before, after = (x.vector[:, 0] for x in (rows.observations, rows.next_observations))
    return set(map(tuple, np.column_stack([before, after, rows.rewards, rows.discounts]).tolist()))


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_rows_are_the_true_transitions_and_no_others(kind, limit):
    rows, outcomes = run(KINDS[kind], limit=limit)
    assert rows.valid.all()
    assert transitions(rows) == {
        (t, n, t + 1, n, t + 1, float(t + 1 < n or n == LIMIT))
        for n in LENGTHS
        for t in range(min(n, limit or n))
    }
    for e, n in enumerate(min(n, limit or n) for n in LENGTHS):
        ends = [outcome for outcome in outcomes if outcome.over[e]]
        found = {(x.groups[0].score[e, 0], x.measures["odd"][e], x.shaping[0][e, 0]) for x in ends}
        assert len(ends) >= 5 and found == {(n * (n + 1) / 2, n % 2, 0.5)}


@pytest.mark.parametrize("kind", ["native SameStep", "native Disabled", "sync NextStep", "async"])
def test_no_step_is_lost_where_a_copy_can_start_at_once(kind):
    assert len(run(KINDS[kind])[0].valid) == 30 * len(LENGTHS)


def test_rollouts_stay_in_step_while_copies_sit_out():
    rows, _ = run(Counts, ticks=6, length=6)
    assert rows.valid[..., 0].tolist() == [[1, 1, 0, 1, 1, 0], [1, 1, 1, 0, 1, 1], [1] * 5 + [0]]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "async"])
def test_play_keeps_each_copys_first_episode(kind):
    source, codec = source_and_codec(KINDS[kind])
    with open_batch(source, codec, [0]) as batch:
        for _ in range(2):
            frame, rng = batch.reset(), np.random.default_rng(0)
            while not frame.over.all():
                frame, _ = batch.step(random_actions(codec, frame, rng), ~frame.over, restart=False)
            assert frame.groups[0].score[:, 0].tolist() == [3, 6, 15]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_survey_follows_one_copy(mode):
    found = surveyed(lambda: Counts(mode, lengths=(5, 2, 3)))
    assert (found.horizon, found.ends_early, found.dense) == (5, False, True)
    assert found.spec.masked == {"agent_0": "always"}


class MasksByMethod(gymnasium.Wrapper):
    def reset(self, **options):
        return super().reset(**options)[0], {}

    def step(self, action):
        return *super().step(action)[:4], {}

    def action_masks(self):
        return [self.env.t % 2 == 0, self.env.t % 2 == 1]


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_each_copys_action_masks_method_is_obeyed(kind):
    rows, _ = run(lambda: copies(kind=kind, wrapper=MasksByMethod), ticks=8)
    assert (rows.observations.mask.sum(axis=-1) == 1).all()


def normalised(wrappers, env):
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(env))


@pytest.mark.parametrize(
    "env",
    [
        lambda: normalised(gymnasium.wrappers.vector, copies()),
        lambda: copies(wrapper=functools.partial(normalised, gymnasium.wrappers)),
    ],
)
def test_normalisers_keep_raw_returns_and_hand_on_their_statistics(env):
    rows, outcomes = run(env)
    assert {x.groups[0].score[2, 0] for x in outcomes if x.over[2]} == {15}
    assert not np.isin(rows.rewards, range(1, 6)).all()

    source, codec = source_and_codec(env)
    mean = {"NormalizeObservation0.obs_rms.mean": np.float32([-100, 0])}
    with open_batch(source.with_statistics(mean, frozen=True), codec, [0]) as batch:
        assert batch.reset().groups[0].observation.vector[:, 0, 0] == pytest.approx([100] * 3)
    with open_batch(source, codec, [0]) as batch:
        batch.reset()
        assert mean.keys() <= batch.statistics().keys()


def cart_poles(**args):
    return gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point", **args)


def check_cart_poles(env):
    """`env` has a time limit of 15 steps."""
    rows, outcomes = run(env, ticks=60)
    before, after = (x.vector[:, 0] for x in (rows.observations, rows.next_observations))
    assert after[:, 0] == pytest.approx(before[:, 0] + 0.02 * before[:, 1], abs=1e-5)
    assert (rows.rewards == 1).all() and max(x.groups[0].moves.max() for x in outcomes) == 15
    fallen, ended = abs(after[:, 2]) > np.radians(12), rows.discounts[:, 0] == 0
    assert ended.any() and not (ended & ~fallen).any()
    assert transitions(run(env, ticks=60)[0]) == transitions(rows)
    assert transitions(run(env, ticks=60, seed=1)[0]).isdisjoint(transitions(rows))
    assert surveyed(env).horizon == 15


def test_gymnasiums_batched_cart_pole():
    check_cart_poles(lambda: cart_poles(max_episode_steps=15))


@pytest.mark.extra
def test_envpool():
    make = functools.partial(needs("envpool").make_gymnasium, "CartPole-v1", num_envs=4)
    check_cart_poles(lambda: make(max_episode_steps=15))
    with pytest.raises(UsageError, match="batch_size"):
        mava_ext.make_spec(lambda: make(batch_size=2))


@pytest.mark.extra
@pytest.mark.parametrize("joined", [1, 3])
def test_supersuits_teams_play_as_the_environment_inside_them(joined):
    supersuit, team = needs("supersuit"), EnvSource("mpe/simple_spread")

    def vector():
        env = supersuit.pettingzoo_env_to_vec_env_v1(team.build())
        return env if joined == 1 else supersuit.concat_vec_envs_v1(env, joined)

    assert mava_ext.make_spec(vector) == mava_ext.make_spec(team)
    assert play(vector, episodes=2).moves == play(team, episodes=2).moves


class Faulty(Counts):
    def __init__(self, fault, mode=NEXT):
        super().__init__(mode)
        self.fault = fault

    def step(self, actions):
        return self.fault(*super().step(actions))


def nan_at(time):
    return lambda seen, *rest: (np.where(seen[:, :1] == time, np.nan, seen), *rest)


def test_only_a_termination_may_diverge():
    def at_terminations(seen, rewards, terminated, *rest):
        return np.where(terminated[:, None], np.nan, seen), rewards, terminated, *rest

    assert np.isfinite(run(lambda: Faulty(at_terminations))[0].next_observations.vector).all()
    with pytest.raises(TrainingError, match=r"Copy 2 .* step 5 .* observation is NaN"):
        run(lambda: Faulty(nan_at(LIMIT)))


def without_final(stated):
    env = Faulty(lambda *step: (*step[:4], env.masks()), SAME)
    env.metadata = {"autoreset_mode": stated}
    return env


SHARED = Counts()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: without_final(SAME), "must give the last observations"),
        (lambda: without_final(None), "autoreset_mode"),
        (lambda: Faulty(lambda seen, *rest: (seen[1:], *rest)), r"shape \(2, 2\)"),
        (lambda: Faulty(lambda seen, _, *rest: (seen, 0.0, *rest)), "one for each of its 3"),
        (lambda: gymnasium.wrappers.vector.DictInfoToList(copies()), "DictInfoToList"),
        (lambda: copies(NEXT, AsyncVectorEnv, gymnasium.wrappers.NormalizeReward), "statistics"),
        (lambda: SHARED, "same vector environment twice"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(env, message):
    with pytest.raises(UsageError, match=message):
        run(env)


def test_a_run_takes_the_simulators_number_of_copies(tmp_path):
    name = f"{__name__}:Counts"
    with pytest.raises(UsageError, match="Set num_envs=3"):
        mava_ext.train(name, "ppo", 64, out=tmp_path / "refused", num_envs=4, **TINY)
    team = train_resume_and_load(name, tmp_path / "run", "ppo", ppo={"rollout": 4})
    assert team.config.num_envs == 3
    assert team.evaluate(episodes=6)["return"] == pytest.approx((3 + 6 + 15) / 3)
    recording = mava_ext.record(team, out=tmp_path / "data", episodes=2, progress=False)
    assert read_spec([recording]) == team.spec
