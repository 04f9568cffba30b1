"""The library works under the caller's JAX configuration, and leaves it as it was."""

import os
import subprocess
import sys

import jax
import pytest

import mava_ext
from mava_ext import _jax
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


@pytest.mark.parametrize("effort", ["full", "light"])
@pytest.mark.parametrize("loop", ["host", "compiled"])
def test_only_full_effort_compiles_anything_in_full(loop, effort, monkeypatch, tmp_path):
    asked, options = set(), _jax.compiler_options
    monkeypatch.setattr(_jax, "compiler_options", lambda own: asked.add(own) or options(own))
    mava_ext.train(CUES, out=tmp_path, loop=loop, compile_effort=effort, **QUICK)
    assert asked == {"least", "light", effort}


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
