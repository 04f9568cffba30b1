import json
from pathlib import Path

import pytest

from mava_ext.cli import main

GOLDEN = sorted((Path(__file__).parents[2] / "specs").glob("*.json"))


def inspect(capsys, *arguments):
    assert main(["inspect", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_well_known_environments_match_their_reference_files(path, capsys):
    expected = json.loads(path.read_text())
    found = inspect(capsys, expected["env"])
    for field in ("agents", "state", "turn_based", "bytes_per_transition"):
        assert found[field] == expected[field]


def test_agents_come_in_the_environments_order_with_their_own_specs(capsys):
    speaker, listener = inspect(capsys, "mpe/simple_speaker_listener")["agents"]
    assert (speaker["id"], speaker["group"], listener["id"]) == (
        "speaker_0",
        "speaker",
        "listener_0",
    )
    assert (speaker["observation"]["shape"], listener["observation"]["shape"]) == ([3], [11])
    assert (speaker["action"]["count"], listener["action"]["count"]) == (3, 5)
    # Two observations, an int64 action, a reward and a discount.
    assert speaker["bytes_per_transition"] == 2 * 3 * 4 + 8 + 4 + 4


def test_environment_arguments_are_parsed(capsys):
    arguments = "--env-arg", "N=5", "--env-arg", "continuous_actions=true"
    agents = inspect(capsys, "mpe/simple_spread", *arguments)["agents"]
    assert [agent["action"]["shape"] for agent in agents] == [[5]] * 5


def test_a_skill_learners_signature_carries_each_steps_features(capsys):
    arguments = "--algo", "dads-smerl", "--n-step", "4", "--set", "skills.features=[2,3]"
    agent = inspect(capsys, "mpe/simple_spread", *arguments)["agents"][0]
    extras = agent["signature"]["fields"]["extras"]["fields"]
    assert (extras["features"]["shape"], extras["weights"]["shape"]) == ([5, 2], [4])
    assert {"skill", "episode_return"} <= set(extras)


def test_aquadem_shows_the_index_of_a_candidate_as_the_action(capsys):
    arguments = "--algo", "aquadem", "--set", "aquadem.candidates=7"
    (agent,) = inspect(capsys, "Pendulum-v1", *arguments)["agents"]
    assert agent["action"]["count"] == 7
    stored = agent["signature"]["fields"]["actions"]
    assert (stored["shape"], stored["dtype"]) == ([], "int32")


def test_the_table_shows_groups_and_sizes(capsys):
    assert main(["inspect", "mpe/simple_tag"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["adversary_0", "adversary", "float32[16]", "Discrete(5)", "144"] in rows
    assert ["agent_0", "agent", "float32[14]", "Discrete(5)", "128"] in rows


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["mpe/simple_spred"], "simple_spread"),
        (["Pendulum-v1", "--algo", "diayn_smerl"], "diayn-smerl"),
        (["Pendulum-v1", "--env-arg", "g"], "key=value"),
        (["Pendulum-v1", "--algo", "diayn", "--set", "skills.features=[7]"], "0 to 2"),
        (["classic/tictactoe", "--algo", "sac", "--set", "central_critic=true"], "turn-based"),
    ],
)
def test_mistakes_exit_2_with_a_short_message(arguments, hint, capsys):
    assert main(["inspect", *arguments]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert hint in err
    assert "Traceback" not in err
