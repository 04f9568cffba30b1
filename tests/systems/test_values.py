"""Values typed on a command line, and constructor arguments on their way through TOML."""

import collections
import dataclasses
import enum
import math
import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import tomli
from hypothesis import given, settings
from hypothesis import strategies as st

from mava_ext import UsageError
from mava_ext.cli import main
from mava_ext.config.files import parse_value, read_toml, to_toml, toml_value
from mava_ext.config.request import read_request, with_moved_files
from mava_ext.runs.folder import RunFolder

SEEDED = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("3", 3), (" -007 ", -7), ("1e5", 1e5), ("100_000", 100_000), ("-inf", -math.inf)],
        *[("TRUE", True), ("false", False), ("None", None), ("", ""), ("auto", "auto")],
        *[('"3"', "3"), (r"'C:\runs'", r"C:\runs"), (r'"a\tb"', "a\tb"), ("it's", "it's")],
        *[(text, text) for text in ("a,b", "my.py:Env", "2024-01-05", "[open", "{a}", "1if")],
        *[("64,64", (64, 64)), ("(1, 2)", (1, 2)), ("[1],[2]", ([1], [2])), ("[]", []), ("{}", {})],
        ("[64, 64,]", [64, 64]),
        ("[true, False, None]", [True, False, None]),
        (
            "[/data/1st, my.py:Env, x=y, it's, Jo's]",
            ["/data/1st", "my.py:Env", "x=y", "it's", "Jo's"],
        ),
        ("""["a,b", 'c]']""", ["a,b", "c]"]),
        ("[[a, 1], (2, 3)]", [["a", 1], (2, 3)]),
        ("{count = 4, on = true, to = {x = [a]}}", {"count": 4, "on": True, "to": {"x": ["a"]}}),
        ("""{"a:b": 1, 'c': None, 2: "d=e"}""", {"a:b": 1, "c": None, 2: "d=e"}),
    ],
)
def test_a_typed_value(text, value):
    assert repr(parse_value(text)) == repr(value)


PIECES = st.sampled_from([*"[]{}(),=:'\"\\ .-_e\0", "1", "a", "true", "None", "inf", "é", "[" * 40])
TEXTS = st.lists(PIECES, max_size=12).map("".join)
WORDS = st.text("[]{},=:'\"\\ a1\n\x1b\x7f\U0001f600", max_size=4)
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner),
    max_leaves=6,
)


@SEEDED
@given(VALUES)
def test_a_printed_value_is_one_line_of_toml_and_can_be_typed_back(value):
    text = toml_value(value)
    assert "\n" not in text and repr(tomli.loads(f"x = {text}")["x"]) == repr(value)
    if not re.search(r"\b1+ = ", text):  # On a command line, such a key is a number.
        assert repr(parse_value(text)) == repr(value)


@SEEDED
@given(st.sampled_from(["n_step", "network.hidden", "skills", "groups", "env_args.x"]), TEXTS)
def test_any_text_gives_a_config_that_can_be_saved_or_a_clear_error(name, text):
    try:
        config = read_request(None, {"env": "Pendulum-v1", name: parse_value(text)}).config
    except UsageError as error:
        assert name.split(".")[0] in str(error) or "nested" in str(error)
    else:
        assert "Pendulum-v1" in to_toml(config.model_dump())


ARGUMENTS = {
    "walls": ((1, 2), [3, (None,)]),
    "weights": np.arange(6, dtype=np.float32).reshape(2, 3) / 3,
    "nothing": np.zeros((0, 2), np.uint8),
    "gain": np.float32(0.1),
    "on_device": jnp.arange(2),
    "a.dotted key": {"b.c": 1, "empty": {}},
    "by_number": {0: "a", (1, 2): "b"},
    "lookalikes": [{"none": True}, {"$tuple": [1]}],
    "map": Path("maps/one"),
    "text": "\x1b[2J \U0001f600",
}


def test_constructor_arguments_come_back_as_they_were(tmp_path, capsys):
    asked = {"env": "Pendulum-v1", "env_args": ARGUMENTS, "evaluation.env_args": ARGUMENTS}
    file = tmp_path / "config.toml"
    file.write_text(to_toml(read_request(None, asked).config.model_dump()), encoding="utf-8")
    assert main(["train", str(file), "--print-config"]) == 0
    (tmp_path / "printed.toml").write_text(capsys.readouterr().out, encoding="utf-8")

    for saved in (file, tmp_path / "printed.toml"):
        config = read_request(saved, {}).config
        for found in (config.env_args, config.evaluation.env_args):
            assert {k: repr(v) for k, v in found.items()} == {
                k: repr(v) for k, v in ARGUMENTS.items()
            }


@dataclasses.dataclass
class Level:
    size: int = 3


@pytest.mark.parametrize(
    "value",
    [
        *(Level(), object(), {1, 2}, len, np.array([None]), np.zeros(2_000_000, bool)),
        *(enum.IntEnum("Mode", "A").A, collections.namedtuple("Point", "x")(1)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_argument_that_would_come_back_changed_is_refused_at_once(value):
    with pytest.raises(UsageError, match=r"cannot hold env_args\.level\.0.*factory"):
        read_request(None, {"env": "Pendulum-v1", "env_args": {"level": [value]}})


@pytest.mark.parametrize(
    "value", ['{"$tuple" = 1}', '{"$array" = {}}', '{"$array" = {dtype = "O", shape = []}}']
)
def test_a_malformed_tag_is_named(value, tmp_path):
    (tmp_path / "run.toml").write_text(f"env_args.x = {value}")
    with pytest.raises(UsageError, match="holds a value that cannot be read"):
        read_toml(tmp_path / "run.toml")


def test_files_that_move_with_a_run_are_found_again(tmp_path):
    old = tmp_path / "old"
    (old / "runs/a").mkdir(parents=True)
    (old / "data").mkdir()
    (old / "mine.py").write_text("class Mine: pass")
    (old / "runs/a/run.json").write_text('{"format": 1}')
    RunFolder(old / "runs/a").write_config("")
    asked = {"env": f"{old}/mine.py:Mine", "dataset": [str(old / "data"), "minari/id-v0"]}
    config = read_request(None, asked).config

    new = old.rename(tmp_path / "new")
    moved = with_moved_files(config.model_dump(mode="json"), RunFolder(new / "runs/a"))
    assert moved["env"] == f"{new}/mine.py:Mine"
    assert moved["dataset"] == [str(new / "data"), "minari/id-v0"]
