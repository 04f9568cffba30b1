"""One small run of the main job, from the command line, and what can be done with its folder."""

import json
import struct
import subprocess
import sys

import pytest
from tensorboardX.proto.event_pb2 import Event

import mava_ext
from mava_ext.cli import main
from mava_ext.config.request import read_request
from mava_ext.envs.sources.source import EnvSource
from mava_ext.runs.metrics import read_metrics

AGENTS = ["agent_0", "agent_1", "agent_2"]
# Run in a process of its own, which then says what it imported and whether it bound a socket.
WATCHED = """
import sys
bound = []
sys.addaudithook(lambda event, args: bound.append(args[1]) if event == "socket.bind" else None)
from mava_ext.cli import main
code = main(sys.argv[1:])
# Where urllib3 is installed, tensorboardX imports it, and it tests for IPv6 with a loopback socket.
bound = [address for address in bound if address != ("::1", 0)]
heavy = {"tensorflow", "reverb", "launchpad", "ray", "mava_ext.distributed"}
heavy |= {"mava_ext.training.loops.compiled", "mava_ext.training.resuming"}
heavy |= {"mava_ext.datasets", "mava_ext.adders.reverb", "mava_ext.play.exporting"}
heavy &= set(sys.modules)
sys.exit(f"bound {bound}, imported {heavy}" if bound or heavy else code)
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("training") / "run"
    command = "train --env mpe/simple_spread --algo diayn-smerl --steps 3001 --set skills.count=4"
    command += " --set smerl.target=0 --set smerl.margin=1 --set evaluation.every=1500"
    arguments = [sys.executable, "-c", WATCHED, *command.split(), "--out", out]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return out, result


@pytest.fixture(scope="module")
def team(finished):
    return mava_ext.load(finished[0])


def test_the_table_goes_to_stdout_and_progress_to_stderr(finished):
    _, result = finished
    assert "skill accuracy" in result.stdout
    assert all(agent in result.stdout for agent in AGENTS)
    assert "3001/3001" in result.stderr
    assert "3001/3001" not in result.stdout


def test_a_gate_that_never_opens_is_reported_with_the_setting(finished):
    assert "gate stays shut" in finished[1].stderr
    assert "smerl.target" in finished[1].stderr


def test_metrics_cover_each_agent_and_end_at_the_last_step(finished):
    lines = read_metrics(finished[0])
    assert lines[-1]["step"] == 3001
    assert len([line for line in lines if "eval_return" in line]) >= 2
    names = {name for line in lines for name in line}
    for metric in ("train_return", "eval_return", "critic_loss", "skill_accuracy", "gate_open"):
        assert {f"{metric}/{agent}" for agent in AGENTS} <= names


def test_tensorboard_events_hold_the_same_numbers(finished):
    (file,) = (finished[0] / "tensorboard").iterdir()
    data, logged = file.read_bytes(), []
    while data:
        (size,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        logged += [v.simple_value for v in event.summary.value if v.tag == "eval_return"]
    expected = [line["eval_return"] for line in read_metrics(finished[0]) if "eval_return" in line]
    assert logged == pytest.approx(expected)


def test_the_saved_config_resolves_to_itself(finished, team):
    assert read_request(finished[0] / "config.toml", {}).config == team.config
    assert json.loads((finished[0] / "run.json").read_text())["versions"]["jax"]


def test_a_run_is_never_overwritten(finished, capsys):
    before = (finished[0] / "metrics.jsonl").read_bytes()
    assert main(["train", "--env", "CartPole-v1", "--out", str(finished[0])]) == 2
    assert "--resume" in capsys.readouterr().err
    assert (finished[0] / "metrics.jsonl").read_bytes() == before


def test_evaluate_prints_only_json(finished, capsys):
    assert main(["evaluate", str(finished[0]), "--episodes", "12", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert list(scores["agents"]) == list(scores["skills"]) == AGENTS
    assert scores["return"] == pytest.approx(sum(scores["agents"].values()) / 3)


def test_act_serves_any_subset_and_is_greedy_unless_asked(team):
    env = EnvSource("mpe/simple_spread").build()
    observations, infos = env.reset(seed=0)
    skills = {"agent_0": 1, "agent_1": 2, "agent_2": 3}
    actions = team.act(observations, skills=skills, infos=infos)
    assert all(env.action_space(agent).contains(actions[agent]) for agent in AGENTS)
    assert team.act({"agent_1": observations["agent_1"]}, skills) == {"agent_1": actions["agent_1"]}
    explored = {tuple(team.act(observations, skills, greedy=False).values()) for _ in range(30)}
    assert len(explored) > 1


@pytest.mark.parametrize(
    ("observations", "skills", "message"),
    [
        ({"agent_0": [0.0] * 18}, {"agent_0": 4}, "from 0 to 3"),
        ({"agent_0": [0.0] * 17}, None, r"agent_0.*shape"),
        ({"agent_0": [float("nan")] * 18}, None, "NaN"),
        ({"agent0": [0.0] * 18}, None, "Did you mean 'agent_"),
        ([0.0] * 18, None, "dict"),
    ],
)
def test_act_explains_bad_input(team, observations, skills, message):
    with pytest.raises(mava_ext.UsageError, match=message):
        team.act(observations, skills)
