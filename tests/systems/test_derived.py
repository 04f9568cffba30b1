"""Defaults that follow from the kind of environment, the budget and the device."""

import pytest

from mava_ext.config import fitting
from mava_ext.config.request import read_request
from tests.extras import needs

PYTHON, JAX = "tests.toys:Scripted", "tests.envs.jax_toys:Coin"


def pace(env, **settings):
    config = read_request(None, {"env": env, **settings}).config
    return config.num_envs, config.updates_per_step, config.warmup_steps


@pytest.mark.parametrize(
    ("env", "steps", "expected"),
    [
        (PYTHON, 200_000, (4, 1 / 2, 1_000)),
        (PYTHON, 1_000_000, (16, 1 / 8, 5_000)),
        (PYTHON, 50_000_000, (32, 1 / 8, 10_000)),
        (JAX, 5_000, (4, 1 / 2, 1_000)),
        (JAX, 200_000, (32, 1 / 4, 1_000)),
        (JAX, 50_000_000, (128, 1 / 64, 10_000)),
    ],
)
def test_longer_runs_and_cheaper_steps_get_more_copies_and_fewer_updates(env, steps, expected):
    assert pace(env, steps=steps) == expected


def test_what_a_user_or_a_family_sets_stays():
    assert pace(JAX, steps=10**7, num_envs=3, warmup_steps=0) == (3, 1 / 64, 0)
    assert pace(JAX, steps=10**7, preset="reference") == (1, 1, 1_000)
    assert pace("mpe/simple_spread", steps=10**7) == (16, 1 / 8, 2_000)


def test_a_derived_value_says_where_it_came_from():
    origins = read_request(None, {"env": JAX, "steps": 10**6}).origins
    assert origins["num_envs"] == "derived from steps"


@pytest.mark.parametrize("settings", [{}, {"algo": "ppo"}, {"algo": "ppo", "network.memory": 4}])
@pytest.mark.parametrize("steps", [64, 500, 1_000])
def test_a_short_run_starts_to_learn_in_its_first_half(steps, settings):
    config = read_request(None, {"env": PYTHON, "steps": steps, **settings}).config
    waits = config.warmup_steps, config.replay.min_size, config.train_every
    assert (config.num_envs * config.ppo.rollout if settings else max(waits)) <= steps / 2


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(fitting, "device_width", lambda config: 8)


def config_of(env, **settings):
    return read_request(None, {"env": env, **settings}).config


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("smax/3m", {"steps": 10**8, "batch_size": 32}),
        ("smax/3m", {"steps": 10**8, "updates_per_step": 0.5}),
        ("smax/3m", {"steps": 10**8, "loop": "host"}),
        ("smax/3m", {"steps": 10**8, "preset": "reference"}),
        ("smax/3m", {"steps": 10**8, "algo": "sac"}),
        ("smax/3m", {"steps": 10**8, "algo": "diayn-smerl"}),
        ("mpe/simple_spread", {}),
        (JAX, {}),
    ],
)
@pytest.mark.extra
def test_only_a_familys_own_pace_in_the_compiled_loop_is_widened(request, env, settings):
    needs("jaxmarl")
    before = config_of(env, **settings)
    request.getfixturevalue("accelerator")
    assert config_of(env, **settings) == before


@pytest.mark.extra
@pytest.mark.parametrize(("millions", "copies"), [(1, 128), (5, 128), (13, 512), (100, 1024)])
def test_a_given_budget_never_gets_fewer_updates_than_the_presets(accelerator, millions, copies):
    needs("jaxmarl")
    config = config_of("smax/3m", steps=millions * 10**6, warmup_steps=7)
    assert (config.num_envs, config.steps, config.warmup_steps) == (copies, millions * 10**6, 7)
