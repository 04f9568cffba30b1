"""Several devices, and bfloat16 products."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.assembly.updates import first_state
from mava_ext.errors import UsageError
from mava_ext.networks.builder import Networks
from mava_ext.networks.config import NetworkConfig
from mava_ext.replay.ring import Replay
from mava_ext.training.trainer import Trainer
from tests.systems.cues import CUES, TINY, assert_close, follows_cues


@pytest.mark.slow
def test_two_devices_share_the_work_and_learn(tmp_path):
    """JAX counts its devices once, so the checks run in a process of their own."""
    devices = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count=2"
    flags = {"XLA_FLAGS": devices.strip(), "JAX_PLATFORMS": "cpu"}
    result = subprocess.run(
        [sys.executable, "-m", "tests.systems.two_devices", tmp_path],
        env=os.environ | flags,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert mava_ext.load(tmp_path / "compiled-2").config.devices == 2


def test_devices_that_are_not_there_are_refused(tmp_path):
    with pytest.raises(UsageError, match=r"devices is 64, but JAX finds \d"):
        mava_ext.train(CUES, out=tmp_path / "run", devices=64, **TINY)
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def halved(tmp_path_factory):
    out = tmp_path_factory.mktemp("bfloat16")
    return mava_ext.train(CUES, steps=800, out=out, **TINY | {"network.precision": "bfloat16"})


def test_bfloat16_learns_a_probe_in_float32_parameters(halved):
    assert follows_cues(halved)
    floats = {leaf.dtype for leaf in jax.tree.leaves(halved._learners) if leaf.dtype.kind != "i"}
    assert floats == {np.dtype("float32")}


def test_every_product_of_an_update_is_in_bfloat16(halved):
    system = halved._system
    trainer = Trainer(system, first_state(system), Replay.create(system.blank_row, 8))
    update = jax.jit(trainer.updates.round)
    text = update.lower(trainer.state, trainer.replay, None, 1).as_text()
    products = re.findall(r"dot_general.*: \(tensor<\S*x(\w+)>, tensor<\S*x(\w+)>\)", text)
    assert len(products) > 10
    assert set(products) == {("bf16", "bf16")}


def test_bfloat16_gradients_are_near_those_of_float32():
    x = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)

    def gradients(precision):
        network = Networks(NetworkConfig(precision=precision)).mlp(3, [4], "probe")
        params = network.init(jax.random.key(0))
        return jax.grad(lambda *inputs: (network(*inputs) ** 2).mean(), (0, 1))(params, x)

    assert_close(*jax.jit(lambda: (gradients("bfloat16"), gradients("float32")))(), 0.01)
