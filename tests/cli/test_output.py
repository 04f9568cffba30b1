"""Exit statuses, and users' text on its way to a terminal, a shell or a spreadsheet."""

import csv
import re
import shlex

import pytest

from mava_ext import cli
from mava_ext.cli import main, train
from mava_ext.cli.tables import table
from mava_ext.learners import Learner, SkillReward, registry
from mava_ext.sweeps.exports import write_csv

CLEAR = "\x1b[2J\x9b2J"
SPELLED = r"\u001b[2J\u009b2J"


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (SystemExit(0), 1, "called sys.exit(0)"),
        (SystemExit(143), 143, ""),
        (MemoryError("Unable to allocate 8 TiB"), 1, "out of memory. Unable to allocate 8 TiB"),
    ],
)
def test_a_command_that_is_cut_short_does_not_succeed(error, status, message, monkeypatch, capsys):
    def run(args):
        raise error

    monkeypatch.setattr(train, "train", run)
    assert main(["train"]) == status and message in capsys.readouterr().err


def test_a_broken_pipe_of_the_users_own_is_not_taken_for_a_closed_output(monkeypatch):
    def run(args):
        raise BrokenPipeError("the simulator went away")

    monkeypatch.setattr(train, "train", run)
    with pytest.raises(BrokenPipeError, match="went away"):
        main(["train"])


def test_control_characters_are_spelled_out_in_errors_and_tables(tmp_path, monkeypatch, capsys):
    assert main(["train", str(tmp_path / CLEAR)]) == 2
    assert SPELLED in capsys.readouterr().err

    shown = table(CLEAR, caption=CLEAR)
    shown.add_row(CLEAR)
    monkeypatch.setattr(train, "train", lambda args: shown)
    assert main(["train"]) == 0
    out = capsys.readouterr().out
    assert out.count(SPELLED) == 3 and not {"\x1b", "\x9b"} & set(out)


def test_a_printed_command_can_be_pasted(tmp_path, capsys):
    run = tmp_path / "my run; $(it's mine)"
    run.mkdir()
    (run / "run.json").touch()
    assert main(["train", "--env", "Pendulum-v1", "--out", str(run)]) == 2
    printed = capsys.readouterr().err.partition("go on with: ")[2]
    assert shlex.split(printed) == ["mava-ext", "train", "--resume", str(run)]


def test_no_text_in_a_csv_file_is_a_formula(tmp_path):
    write_csv(tmp_path / "a.csv", [{"=a": "=1+1", "b": " @x", "c": -1.5, "d": "x=1\r=2"}])
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [
            ["'=a", "b", "c", "d"],
            ["'=1+1", "' @x", "-1.5", r"x=1\u000d=2"],
        ]


def test_help_names_every_built_in_algorithm(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    text = capsys.readouterr().out.rpartition("--algo ALGO")[2].partition("--steps")[0]
    methods = [plugin for plugin in map(registry.find, registry.names()) if plugin.built_in]
    classes = [plugin for plugin in methods if isinstance(plugin.code, type)]
    algorithms = {x.name for x in classes if issubclass(x.code, Learner | SkillReward)}
    assert algorithms - set(re.findall(r"\w+", text)) == set() and "ppo" in algorithms


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_help_says_whether_a_command_runs_code_that_a_file_names(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert ("This runs the code" in text) == ("RUN" in text or "FILE.toml" in text)
