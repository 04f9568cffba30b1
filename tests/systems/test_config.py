"""Configs as people type them."""

import pytest
import tomli

from mava_ext.cli import main
from mava_ext.config.request import read_request

CLEAN = """\
# Skills à la carte
env = "mpe/simple_spread"
algo = "diayn-smerl"
steps = 100000

[skills]
count = 4

[smerl]
target = -22.5
"""


@pytest.fixture
def explain(tmp_path, capsys):
    """The exit status of `train --print-config`, and the settings or the message."""

    def run(text, *flags):
        file = tmp_path / "run.toml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        status = main(["train", str(file), *flags, "--print-config"])
        out, err = capsys.readouterr()
        return status, err if status else tomli.loads(out)

    return run


SAME = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "exponent": CLEAN.replace("100000", "1e5"),
    "underscores": CLEAN.replace("100000", "100_000"),
    "quoted-exponent": CLEAN.replace("100000", '"1e5"'),
    "quoted-numbers": CLEAN.replace("= 4", '= "4"').replace("-22.5", '"-22.5"'),
    "dotted": CLEAN.replace("[skills]\n", "skills.").replace("[smerl]\n", "smerl."),
    "tutorial-name": CLEAN.replace("mpe/simple_spread", "mpe2.simple_spread"),
}


@pytest.mark.parametrize("name", SAME)
def test_another_spelling_gives_the_same_settings(explain, name):
    status, settings = explain(SAME[name])
    assert (status, settings) == explain(CLEAN)
    assert (settings["steps"], settings["smerl"]["target"]) == (100_000, -22.5)


@pytest.mark.parametrize("flags", [["--steps", "2e5"], ["--steps=200_000"], ["--set", "steps=2e5"]])
def test_flags_take_the_same_numbers_and_beat_the_file(explain, flags):
    assert explain(CLEAN, *flags)[1]["steps"] == 200_000


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("count", "cuont", ["'skills.cuont'", "Did you mean 'skills.count'"]),
        ("[skills]", "[skill]", ["Did you mean 'skills.count'"]),
        ("steps", "lr", ["'lr'", "--print-config"]),
        ("count = 4", "seed = 4", ["'skills.seed'", "above the first [section]"]),
        ("count = 4", "count = -4", ["skills.count", "greater than or equal to 2", "-4"]),
        ("steps = 100000", "replay.size = -1", ["replay.size", "greater than or equal to 1"]),
        ("steps = 100000", "discount = 99", ["discount", "less than or equal to 1"]),
        ("100000", "1.5", ["steps", "integer", "1.5"]),
        ("100000", "true", ["steps", "not true or false"]),
        ("100000", "100,000", ["line 4", "steps = 100,000", "100_000"]),
        ('"diayn-smerl"', "diayn-smerl", ["line 3", 'algo = "sac"']),
        ('"diayn-smerl"', "\u201cdiayn-smerl\u201d", ["line 3", "typographic"]),
        ("diayn-smerl", "SAC", ["Did you mean 'sac'"]),
        ("steps = 100000", r'frozen = "C:\runs\old"', ["line 4", "single quotes"]),
        ("# Skills", "```toml\n#", ["line 1", "code fence"]),
        ("-22.5\n", "[", ["target = ["]),
        (CLEAN, "", ["run.toml sets no env"]),
    ],
)
def test_a_mistake_gets_its_cause(explain, old, new, words):
    status, message = explain(CLEAN.replace(old, new))
    assert status == 2 and all(word in message for word in words), message


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((CLEAN, encoding) for encoding in ("cp1252", "utf-16", "utf-16-le", "utf-32")),
        *((CLEAN.replace("à", "a"), encoding) for encoding in ("utf-16-le", "utf-16-be")),
    ],
    ids=lambda text: text[:15],
)
def test_another_encoding_is_named(explain, text, encoding):
    status, message = explain(text.encode(encoding))
    assert status == 2 and "not UTF-8 text" in message


def test_paths_are_found_beside_the_config(tmp_path):
    (tmp_path / "earlier").mkdir()
    file = tmp_path / "run.toml"
    file.write_text(CLEAN.replace("-22.5", '"earlier"') + '[groups.agent]\nfrozen = "earlier"')
    config = read_request(file, {}).config
    assert config.smerl.target == config.for_group("agent").frozen == str(tmp_path / "earlier")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "run.toml").write_text(CLEAN)
    assert read_request("~/run.toml", {}).config.steps == 100_000
