"""Reads the manual's pages into code blocks, commands and inline code."""

import re
import shlex
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```|(?<=\n\n)((?: {4}[^\n]*\n)+)", re.S | re.M)


def blocks(page):
    """The (language, code) of each block, in order. Indented blocks and bash count as `sh`."""
    found = _BLOCK.findall(page.read_text("utf-8").replace("\\\n", " "))
    return [
        ("sh", textwrap.dedent(indented)) if indented else (language.replace("bash", "sh"), fenced)
        for language, fenced, indented in found
    ]


def inline_code(page):
    prose = _BLOCK.sub("", page.read_text("utf-8"))
    return [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", prose)]


def commands(code):
    """The arguments of each `mava-ext` command in a shell's code."""
    found = []
    for line in code.splitlines():
        words = shlex.split(line, comments=True) if "mava-ext " in line else []
        last = words[max((i + 1 for i, word in enumerate(words) if word == "&&"), default=0) :]
        if last[:1] == ["mava-ext"]:
            found.append(last[1:])
        else:  # It may be quoted, as the argument of `sh -c`.
            found += [own for word in words if "mava-ext " in word for own in commands(word)]
    return found
