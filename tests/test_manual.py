"""The manual's commands run, with their steps cut short, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from mava_ext.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    text = (ROOT / page).read_text("utf-8").replace("\\\n", " ")
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.S))


def shortened(code):
    return re.sub(r"(steps[ =])(\d+)", lambda found: f"{found[1]}{int(found[2]) // 200}", code)


def commands(code):
    return [shlex.split(words) for words in re.findall(r"mava-ext (.*)", shortened(code))]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_readmes_command_ends_with_each_agents_return_and_accuracy(capsys):
    (command,) = commands(blocks("README.md", "bash"))
    assert main(command) == 0
    assert re.search(r"return.*skill accuracy.*agent_0.*agent_2", capsys.readouterr().out, re.S)


def test_getting_started_from_the_shell(tmp_path):
    assert [main(own) for own in commands(blocks("docs/getting-started.md", "sh"))] == [0] * 5
    assert "agent_2" in (tmp_path / "first.html").read_text("utf-8")


def test_getting_started_from_python():
    names = {}
    exec(shortened(blocks("docs/getting-started.md", "python")), names)
    assert names["env"].agents == [] and names["actions"]["agent_0"].shape == (2,)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            plain = [re.sub(r"\(.*\)|[^\w -]", "", heading).lower() for heading in headings]
            assert anchor.replace("-", " ") in [own.replace("-", " ") for own in plain], target
