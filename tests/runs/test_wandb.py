"""Against the real package, which is only ever run offline here."""

import importlib.util
import json
import struct

import pytest

import mava_ext
from mava_ext.runs.metrics import read_metrics
from tests.extras import needs
from tests.sweeps.toy import write_sweep

LOGGED = {"project": "toys", "group": "small", "offline": True}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path / "home"))


def records(path):
    """A `.wandb` file is a LevelDB log: 32 KiB blocks of pieces, each after a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, whole = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := -at % 2**15) < 7:
            at += room
        _, size, kind = struct.unpack_from("<IHB", data, at)
        whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(whole)
            whole = b""


def values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


@pytest.mark.extra
def test_every_line_reaches_one_run_across_a_resume(tmp_path):
    wandb, run = needs("wandb"), tmp_path / "run"
    mava_ext.train(config=write_sweep(tmp_path, ""), out=run, progress=False, wandb=LOGGED)
    mava_ext.resume(run, steps=240, progress=False)
    assert wandb.run is None
    wandb.teardown()

    # Syncing a folder replaces the history under its id, so there must be one, and it whole.
    (file,) = run.glob("wandb/*-run-*/*.wandb")
    found = list(records(file))
    lines = [values(record.history.item) for record in found if record.HasField("history")]
    lines = [{name: x for name, x in line.items() if name[0] != "_"} for line in lines]
    assert lines == read_metrics(run)
    assert lines[-1]["step"] == 240
    headers = [record.run for record in found if record.HasField("run")]
    (identity,) = {(h.run_id, h.project, h.run_group, h.display_name) for h in headers}
    assert identity[1:] == ("toys", "small", "run")
    assert values(headers[0].config.update)["steps"] == 240


@pytest.mark.skipif(importlib.util.find_spec("wandb") is not None, reason="wandb is installed")
def test_without_the_extra_no_run_is_made(tmp_path):
    with pytest.raises(mava_ext.UsageError, match="the 'wandb' extra"):
        mava_ext.train("Pendulum-v1", out=tmp_path / "run", wandb=LOGGED)
    assert not (tmp_path / "run").exists()
