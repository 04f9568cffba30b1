"""The checks of `test_sharding` that need two devices. Takes a folder to work in."""

import math
import re
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.assembly.sharding import Devices
from mava_ext.assembly.system import System
from mava_ext.assembly.updates import Updates, first_state
from mava_ext.config.fitting import device_width
from mava_ext.config.request import read_request
from mava_ext.replay.ring import empty_shards
from mava_ext.training.loops import compiled as compiled_loop
from mava_ext.training.trainer import Trainer
from tests.learners.batches import differs
from tests.systems.cues import CUES, TINY, Cues, assert_close, follows_cues, lines, saved_rows

held = {}


def watch(owner, method, guard):
    """Keeps each call's object and arguments, and runs it under a transfer guard."""
    original = getattr(owner, method)

    def watched(self, *args):
        held[owner] = self, args
        with jax.transfer_guard(guard):
            return original(self, *args)

    setattr(owner, method, watched)


def host_loop_gives_one_devices_result(folder):
    given = TINY | {"loop": "host", "env_workers": 0, "log_every": 16}
    one, two = (
        mava_ext.train(CUES, steps=80, out=folder / f"host-{n}", devices=n, **given) for n in (1, 2)
    )
    assert lines(two.path)[-1]["updates"] == 20
    assert_close(one._learners, two._learners, 1e-4)
    assert_close(lines(one.path), lines(two.path), 1e-4)
    trainer, _ = held[Trainer]
    assert trainer._round._cache_size() == 1
    update = trainer._round.lower(
        trainer.state, trainer.replay, None, 4, None, trainer._position(0)
    )
    assert "all-reduce" in update.compile().as_text()


def sharded_replay_gives_one_devices_update(**settings):
    """The compiled loop's two rings, on a device each or both on one, give the same round."""

    def round_on(devices):
        given = {name: x for name, x in TINY.items() if name != "progress"} | settings
        config = read_request(None, given | {"env": CUES, "devices": devices}).config
        system, rng = System(config, Cues().spec), np.random.default_rng(0)
        replay = empty_shards(system.blank_row, 64, rings=2).with_size(64)
        rows = jax.tree.map(lambda x: rng.uniform(0, 2, x.shape).astype(x.dtype), replay.rows)
        before, place = first_state(system), Devices(config)
        inputs = place.to_all(before), place.to_each(replay._replace(rows=rows)), None, 3
        compiled = jax.jit(Updates(system).round).lower(*inputs).compile()
        assert ("all-reduce" in compiled.as_text()) == (devices == 2)
        after, _, metrics = compiled(*inputs)
        assert differs(before.learners, after.learners)
        return after.learners, after.mixer, metrics

    assert_close(round_on(1), round_on(2), 1e-4)


def compiled_loop_shares_out_replay(folder):
    given = TINY | {"checkpoint.replay": True, "num_envs": 16}
    team = mava_ext.train(CUES, steps=1_200, out=folder / "compiled-2", devices=2, **given)
    assert follows_cues(team)
    program, (limits, totals) = held[compiled_loop._OneSeed]
    assert program._run._cache_size() == 1
    loop = program._loop
    for leaf in jax.tree.leaves((loop.envs, loop.staging, loop.replay)):
        assert [2 * part.data.size for part in leaf.addressable_shards] == [leaf.size] * 2

    # Gradients are summed. Nothing as large as one device's observations is sent as it is.
    inputs = limits, program._trainer.state, loop, totals[0], None
    text = program._run.lower(*inputs).compile().as_text()
    sent = re.findall(r"f32\[([\d,]+)\]\S* (?:all-gather|all-to-all|collective-permute)\(", text)
    assert "all-reduce" in text
    assert all(math.prod(map(int, shape.split(","))) < 8 * 2 * 4 for shape in sent), sent

    # No row is lost or doubled on the way to a checkpoint and back.
    before = saved_rows(team).groups[0].observations.vector[:, :, -1]
    resumed = mava_ext.resume(team.path, 1_232, progress=False)
    after = saved_rows(resumed).groups[0].observations.vector[:, :, -1]
    old, new = ({tuple(row) for row in rows} for rows in (before, after))
    assert len(old) == len(new) == 400 and 400 - 32 <= len(old & new) < 400


def main(folder):
    watch(Trainer, "learn", "allow")
    watch(compiled_loop._OneSeed, "__call__", "disallow")
    host_loop_gives_one_devices_result(folder)
    sharded_replay_gives_one_devices_update(algo="sac", central_critic=True)
    sharded_replay_gives_one_devices_update(algo="dqn", mixer="qmix", normalize_rewards=True)
    compiled_loop_shares_out_replay(folder)
    navigation = {"env": "mava_ext/navigation", "devices": "all"}
    assert device_width(read_request(None, navigation).config) == 2
    for setting in ("batch_size", "num_envs"):
        with pytest.raises(mava_ext.UsageError, match=f"{setting} = 5 equally.* such as 6"):
            mava_ext.train(CUES, out=folder / "odd", devices="all", **TINY | {setting: 5})
    assert not (folder / "odd").exists()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
