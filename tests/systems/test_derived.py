"""Defaults that follow from the kind of environment, the budget and the device."""

import pytest

from mava_ext.systems.config.presets import widened
from mava_ext.systems.config.request import read_request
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


def test_what_a_user_or_a_tasks_preset_sets_stays():
    assert pace(JAX, steps=10**7, num_envs=3, warmup_steps=0) == (3, 1 / 64, 0)
    assert pace(JAX, steps=10**7, preset="reference") == (1, 1, 1_000)
    assert pace("mava_ext/navigation", steps=10**7) == (32, 1 / 16, 3_200)


def test_a_derived_value_says_where_it_came_from():
    origins = read_request(None, {"env": JAX, "steps": 10**6}).origins
    assert origins["num_envs"] == "derived from steps, for a JAX environment"


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(widened, "device_width", lambda config: 8)


def config_of(env, **settings):
    return read_request(None, {"env": env, **settings}).config


def test_an_accelerator_gets_as_many_rounds_and_updates_but_wider_ones(request):
    narrow = config_of("mava_ext/navigation")
    request.getfixturevalue("accelerator")
    wide = config_of("mava_ext/navigation")
    assert (wide.num_envs, wide.batch_size) == (8 * narrow.num_envs, 8 * narrow.batch_size)
    assert wide.steps * wide.updates_per_step == narrow.steps * narrow.updates_per_step
    assert wide.steps / wide.train_every == narrow.steps / narrow.train_every
    assert wide.warmup_steps / wide.steps == narrow.warmup_steps / narrow.steps


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("mava_ext/navigation", {"batch_size": 32}),
        ("mava_ext/navigation", {"updates_per_step": 0.5}),
        ("mava_ext/navigation", {"steps": 10**7}),
        ("mava_ext/navigation", {"loop": "host"}),
        ("mava_ext/navigation", {"preset": "reference"}),
        ("mpe/simple_spread", {}),
        (JAX, {}),
    ],
)
def test_only_a_familys_own_pace_in_the_compiled_loop_is_widened(request, env, settings):
    before = config_of(env, **settings)
    request.getfixturevalue("accelerator")
    assert config_of(env, **settings) == before


@pytest.mark.extra
@pytest.mark.parametrize(("millions", "copies"), [(1, 128), (5, 128), (13, 512), (100, 1024)])
def test_a_given_budget_never_gets_fewer_updates_than_the_presets(accelerator, millions, copies):
    needs("jaxmarl")
    config = config_of("smax/3m", steps=millions * 10**6, warmup_steps=7)
    assert (config.num_envs, config.steps, config.warmup_steps) == (copies, millions * 10**6, 7)
