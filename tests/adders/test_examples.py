import runpy
import sys
from pathlib import Path

import pytest

from tests.netns import private_network

EXAMPLES = Path(__file__).parents[2] / "adders"


def run(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out


def test_joint_transitions(capsys):
    assert (
        run("joint_transitions.py", capsys) == "108 transitions\nagent_0 observations: (32, 18)\n"
    )


def test_sequences(capsys):
    assert run("sequences.py", capsys) == "5 sequences\nagent_0 memory: (8, 10, 4)\n"


@pytest.mark.slow
@pytest.mark.benchmarked
def test_own_loop(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example", "100"])
    printed = run("own_loop.py", capsys)
    assert "episode_return" in printed and "after 100 steps" in printed


@private_network("reverb")
def test_per_agent_reverb(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", "--allow-open-ports"])
    printed = run("per_agent_reverb.py", capsys)
    assert "speaker_0: 100 transitions, observations (32, 3)" in printed
    assert "listener_0: 100 transitions, observations (32, 11)" in printed
