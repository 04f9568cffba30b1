"""The library works under the caller's JAX configuration, and leaves it as it was."""

import os
import subprocess
import sys

import jax
import pytest

import mava_ext
from mava_ext import _jax
from mava_ext.config.request import read_request
from mava_ext.training.starting import NewRun
from tests.systems import tiny_runs as tiny
from tests.systems.cues import CUES, TINY

QUICK = TINY | {"algo": "random", "steps": 16, "evaluation.episodes": 1}

LEAVES_IT = f"""
import sys, jax, mava_ext
before = dict(jax.config.values)
def show_cache(event):
    print(jax.config.jax_compilation_cache_dir)
mava_ext.train("CartPole-v1", out=sys.argv[1], callbacks=[show_cache], **{QUICK!r})
mava_ext.load(sys.argv[1])
print({{name for name, value in jax.config.values.items() if before.get(name, value) != value}})
"""


def test_training_uses_a_compilation_cache_and_leaves_no_setting_behind(tmp_path):
    variables = os.environ | {"MAVA_EXT_CACHE": str(tmp_path / "cache")}
    variables.pop("JAX_COMPILATION_CACHE_DIR", None)
    words = [sys.executable, "-c", LEAVES_IT, tmp_path / "run"]
    done = subprocess.run(words, cwd=tiny.ROOT, env=variables, capture_output=True, text=True)
    assert set(done.stdout.split()) == {str(tmp_path / "cache"), "set()"}, done.stderr


@pytest.fixture
def asked(monkeypatch):
    """The effort of each program that is made, and whether it gets the bfloat16 kernels."""
    found, options = [], _jax.compiler_options
    monkeypatch.setattr(_jax, "compiler_options", lambda *own: found.append(own) or options(*own))
    return found


@pytest.mark.parametrize("effort", ["full", "auto"])
@pytest.mark.parametrize("loop", ["host", "compiled"])
def test_a_short_run_compiles_in_full_only_if_told_to(loop, effort, asked, tmp_path):
    mava_ext.train(CUES, out=tmp_path, loop=loop, compile_effort=effort, **QUICK)
    assert {own for own, _ in asked} == {"least", "light", effort} - {"auto"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"steps": 2_000}, ("light", False)),
        ({"steps": 5_000}, ("full", False)),
        ({"steps": 2_000, "updates_per_step": 4}, ("full", False)),
        ({"steps": 40_000, "algo": "ppo"}, ("light", False)),
        ({"steps": 90_000, "algo": "ppo"}, ("full", False)),
        ({"steps": 90_000, "algo": "ppo", "compile_effort": "light"}, ("light", False)),
        ({"steps": 2_000, "network.precision": "bfloat16"}, ("light", True)),
    ],
)
def test_the_budget_and_the_precision_choose_the_compilers_options(settings, expected, asked):
    system = NewRun(read_request(None, {"env": CUES} | settings)).system
    system.training_jit(abs)
    assert asked[-1] == expected


def test_the_compiled_loop_compiles_each_program_once_and_before_its_first_step(tmp_path):
    names, at_first_line = [], []

    def listen(event, _, fun_name="", **__):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    def note(_):
        at_first_line.append(list(names))

    jax.monitoring.register_event_duration_secs_listener(listen)
    mava_ext.train(CUES, out=tmp_path, callbacks=[note], **QUICK | {"evaluation.episodes": 2})
    for program in ("jit(start)", "jit(run)", "jit(_start)", "jit(_advance)"):
        assert names.count(program) == at_first_line[0].count(program) == 1, names


@pytest.fixture
def configure():
    """Sets JAX's options for the whole process, until the test ends."""
    before = {}

    def update(**options):
        for name, value in options.items():
            before.setdefault(name, getattr(jax.config, name))
            jax.config.update(name, value)

    yield update
    update(**before)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "diayn-smerl", "env_args": {"continuous": True}, "normalize_observations": True},
        {"algo": "dqn", "loop": "host", "mixer": "qmix", "observation.history": 2},
    ],
    ids=lambda settings: settings["algo"],
)
def test_a_run_in_64_bit_mode_with_rbg_keys_goes_on_without_them(settings, configure, tmp_path):
    configure(jax_enable_x64=True, jax_default_prng_impl="rbg")
    team = mava_ext.train(CUES, out=tmp_path, **QUICK | {"steps": 64} | settings)
    assert tiny.counters(tmp_path)["updates"] > 0
    state = tiny.arrays(tmp_path)
    assert state["key"].shape == (4,) and {x.dtype.itemsize for x in state.values()} <= {1, 4}

    configure(jax_enable_x64=False, jax_default_prng_impl="threefry2x32")
    loaded = mava_ext.load(tmp_path)
    assert jax.tree.all(jax.tree.map(lambda a, b: (a == b).all(), loaded.params, team.params))
    assert loaded.evaluate(1)["episodes"] == 1


def test_a_platform_list_may_leave_out_the_cpu(tmp_path, monkeypatch):
    """With `JAX_PLATFORMS=cuda`, asking for the CPU's devices raises."""

    def without_cpu(find):
        def devices(*arguments, **options):
            if "cpu" in (*arguments, *options.values()):
                raise RuntimeError("Unknown backend cpu")
            return find(*arguments, **options)

        return devices

    for name in ("devices", "local_devices"):
        monkeypatch.setattr(jax, name, without_cpu(getattr(jax, name)))
    team = mava_ext.train(CUES, out=tmp_path, loop="host", **QUICK)
    assert team.step == 16 and team.scores["episodes"] == 1
