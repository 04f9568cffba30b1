"""Runs are sized for the device that trains them, and absurd sizes are refused by name.

A GPU here is a stand-in, which has only a name and a size.
"""

import re
import tracemalloc
from types import SimpleNamespace

import jax
import pytest

import mava_ext
from mava_ext import UsageError
from mava_ext.assembly import memory
from mava_ext.config import fitting
from mava_ext.config.request import read_request
from mava_ext.sweeps.folder import SweepFolder
from mava_ext.sweeps.sweep import checked_plan, prepare_jobs
from mava_ext.sweeps.trials import read_plan
from tests.extras import needs
from tests.sweeps.toy import write_sweep
from tests.systems import made_runs
from tests.systems.tiny_runs import NOISY

WIDE_ROWS = {"env": NOISY, "env_args": {"size": 1_000}, "steps": 10**6}


@pytest.fixture
def gpu(monkeypatch):
    def install(gigabytes):
        # JAX takes three quarters of a GPU's memory.
        device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 0.75e9 * gigabytes})
        own = {"local_devices": lambda: [device], "default_backend": lambda: "gpu"}
        for module in (memory, fitting):
            monkeypatch.setattr(module, "jax", SimpleNamespace(**vars(jax) | own))

    return install


def assemble(**settings):
    return made_runs.assembled(read_request(None, settings))


def test_the_default_replay_shrinks_to_fit_the_device_and_no_further(gpu):
    sizes = []
    for gigabytes in (8, 24, 800):
        gpu(gigabytes)
        assembled = assemble(**WIDE_ROWS)
        assert assembled.capacity == assembled.system.config.replay.size
        sizes.append(assembled.capacity * assembled.system.row_bytes / 1e9)
    assert 2 < sizes[0] < 6 and 6 < sizes[1] < 18 and assembled.capacity == 10**6


@pytest.mark.parametrize("settings", [{"replay.size": 10**6}, {"preset": "reference"}])
def test_a_size_that_was_asked_for_is_refused_and_not_changed(gpu, settings):
    gpu(8)
    with pytest.raises(UsageError, match=r"Set replay\.size to"):
        assemble(**WIDE_ROWS, **settings)


@pytest.mark.extra
@pytest.mark.parametrize(
    ("env", "gigabytes", "settings"),
    [("smax/2s3z", 8, {}), ("smax/27m_vs_30m", 8, {}), ("smax/10m_vs_11m", 24, {"steps": 10**8})],
)
def test_a_default_smax_run_fits_a_small_gpu(gpu, env, gigabytes, settings):
    needs("jaxmarl")
    steps = read_request(None, {"env": env, **settings}).config.steps
    gpu(gigabytes)
    run = assemble(env=env, **settings)
    system = run.system
    assert system.config.steps == steps and run.capacity >= 10_000
    assert run.capacity * system.row_bytes < 0.75e9 * gigabytes


@pytest.mark.extra
def test_widening_keeps_the_budget_and_the_familys_number_of_updates(gpu):
    needs("jaxmarl")
    narrow = read_request(None, {"env": "smax/3m"}).config
    gpu(80)
    assert read_request(None, {"env": "smax/3m"}).config == narrow
    wide = read_request(None, {"env": "smax/3m", "steps": 8 * narrow.steps}).config
    assert (wide.steps, wide.batch_size) == (8 * narrow.steps, 8 * narrow.batch_size)
    assert wide.steps * wide.updates_per_step == narrow.steps * narrow.updates_per_step
    assert wide.steps / wide.train_every == narrow.steps / narrow.train_every


@pytest.mark.extra
@pytest.mark.parametrize("host_has_gpu", [False, True])
def test_a_trial_is_as_wide_as_its_own_device_allows(gpu, host_has_gpu, tmp_path):
    needs("jaxmarl")
    if host_has_gpu:
        gpu(80)

    def pace(text):
        (trial,) = read_plan(write_sweep(tmp_path, text, 'env = "smax/3m"')).trials
        return trial.request.config.steps, trial.request.config.num_envs

    assert pace("[sweep]") == pace("[sweep]\ngpus = 1") == (3_000_000, 128)
    assert pace("steps = 3e7\n[sweep]") == (30_000_000, 128)
    assert pace("steps = 3e7\n[sweep]\ngpus = 0.5") == (30_000_000, 1024)


def test_a_trial_is_checked_against_its_own_memory(gpu, tmp_path, monkeypatch):
    shared = f"env = '{NOISY}'\nenv_args.size = 1000\nsteps = 1e6\nreplay.size = 1e6\n"
    gpu(800)
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**9)
    with pytest.raises(UsageError, match="Replay would take"):
        checked_plan(write_sweep(tmp_path, "[sweep]", shared))
    gpu(1)
    assert len(checked_plan(write_sweep(tmp_path, "[sweep]\ngpus = 1", shared)).trials) == 1


def test_a_trial_fits_its_default_replay_when_it_starts(gpu, tmp_path):
    shared = f"env = '{NOISY}'\nalgo = 'random'\nsteps = 1e6\nlog_every = 8\n"
    plan = checked_plan(write_sweep(tmp_path, "evaluation.episodes = 0\n[sweep]", shared))
    (job,) = prepare_jobs(plan, SweepFolder(tmp_path), plan.trials)
    gpu(0.02)
    job.run([lambda event: event.stop()])
    assert job.folder.outcome(job.trial).status == "finished"
    assert 10_000 <= mava_ext.load(job.folder.run(job.trial)).config.replay.size < 10**6


@pytest.mark.parametrize(
    ("name", "value", "others"),
    [
        ("network.memory", 10_000, {"algo": "dqn"}),
        ("groups.a.network.memory", 10_000, {"groups.a.agents": ["a"]}),
        ("ppo.rollout", 100_000, {"algo": "ppo", "network.hidden": [], "env_args.size": 100}),
        ("network.burn_in", 10_000, {"algo": "dqn", "network.memory": 64}),
        ("network.critic_hidden", [100_000] * 2, {}),
        ("skills.hidden", [100_000] * 2, {"algo": "diayn"}),
        ("observation.history", 1_000, {"env_args.size": 100}),
        ("batch_size", 1_000_000, {}),
        ("sql.particles", 10_000, {"algo": "sql", "env": "Pendulum-v1"}),
    ],
)
def test_an_absurd_size_is_refused_by_name(name, value, others, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 2 * 10**9)
    with pytest.raises(UsageError, match=rf"\. Lower {re.escape(name)}\.$"):
        assemble(**{"env": NOISY, "steps": 10**7, name: value, **others})


def test_the_refusal_comes_before_any_large_allocation(monkeypatch):
    """One row of these rollouts takes over 300 MB."""
    monkeypatch.setattr(memory, "free_bytes", lambda: 2 * 10**9)
    rollouts = {"algo": "ppo", "ppo.rollout": 100_000, "network.memory": 200}
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match=r"Lower ppo\.rollout\.$"):
            assemble(env=NOISY, steps=10**7, **rollouts)
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()
