"""Every import, name, argument, flag, setting and link that the manual shows exists."""

import argparse
import ast
import contextlib
import functools
import inspect
import pkgutil
import re

import pytest
import tomli

import mava_ext
from mava_ext.cli import _parser, options
from mava_ext.config.files import parse_assignments
from mava_ext.config.resolution import nest, setting_names, validate
from mava_ext.config.settings import Config
from mava_ext.errors import UsageError
from mava_ext.play.actor import TeamActor
from mava_ext.runs import discovered
from mava_ext.sweeps.config import SweepConfig
from tests.manual import PAGES, ROOT, blocks, commands, inline_code

SETTINGS = {*setting_names(Config), *setting_names(SweepConfig, "sweep."), *discovered.NAMES}
SECTIONS = {name.rpartition(".")[0] for name in SETTINGS} - {""}
# They look like settings or like a team's attributes, but belong to other objects.
LOOKALIKES = {"observation.mask", "observation.present", "observation.vector", "action.discrete"}
LOOKALIKES |= {"team.call", "team.in_avals", "team.in_tree", "team.jax"}
FILE = re.compile(r".*\.(json|jsonl|safetensors|toml|py|md|csv|html)")
TRAINING = (mava_ext.train, mava_ext.resume, mava_ext.trainer, mava_ext.train_seeds)


@functools.cache
def parsers():
    (choice,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    return choice.choices


def flags(*names):
    return {flag for name in names for flag in parsers()[name]._option_string_actions}


def refusals(settings):
    try:
        validate(Config, nest(settings))
    except UsageError as error:
        yield str(error)


def command_faults(words):
    """A synopsis, such as `report RUN... [--out FILE]`, is checked for its flags alone."""
    if not words:
        return
    if words[0] not in parsers():
        yield f"no command {words[0]}"
        return
    unknown = {word.strip("[]") for word in words if re.match(r"\[?--", word)} - flags(words[0])
    yield from (f"no flag {flag} in {words[0]}" for flag in unknown)
    if unknown or words[0] != "train" or any(re.search(r"^\[|\.\.\.", word) for word in words):
        return
    with contextlib.suppress(SystemExit):  # Prose may name a flag without its value.
        args = parsers()["train"].parse_args(words[1:])
        is_placeholder = (args.algo or "").startswith("my_")
        yield from refusals(options.settings(args, *([] if is_placeholder else ["algo"])))


def lookup(dotted):
    """What a dotted name stands for, or None if its first part is not one of the library's."""
    first, _, rest = dotted.partition(".")
    if first == "mava_ext":
        return pkgutil.resolve_name(dotted)
    owner = {"team": mava_ext.Team, "Team": mava_ext.Team, "actor": TeamActor}.get(first)
    if not (owner and rest) or dotted in LOOKALIKES:
        return None
    name = rest.partition(".")[0]
    if re.search(rf"self\.{name}\b", inspect.getsource(owner.__init__)):
        return None
    found = getattr(owner, name)
    return functools.partial(found, None) if inspect.isfunction(found) and name == rest else None


def python_faults(code, imported):
    """`imported` maps the names that the page has imported so far to their dotted homes."""
    for node in ast.walk(ast.parse(code)):
        try:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("mava_ext"):
                for alias in node.names:
                    imported[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                    lookup(f"{node.module}.{alias.name}")
            elif isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", ast.unparse(node)):
                lookup(ast.unparse(node))
            elif isinstance(node, ast.Call) and re.fullmatch(r"[\w.]+", ast.unparse(node.func)):
                name = ast.unparse(node.func)
                if function := lookup(imported.get(name, name)):
                    yield from call_faults(function, node)
        except (AttributeError, ImportError, TypeError) as error:
            yield f"{ast.unparse(node)}: {error}"


def call_faults(function, call):
    keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    bound = inspect.signature(function).bind_partial(*call.args, **keywords).arguments
    # A plug-in that is given as a class brings settings of its own.
    algo = bound.get("algo")
    if function in TRAINING and not isinstance(algo, ast.Name) and literal(algo) != "mine":
        settings = {name: literal(value) for name, value in bound.get("settings", {}).items()}
        known = {name: value for name, value in settings.items() if value is not ...}
        yield from refusals(known | ({"algo": literal(algo)} if algo else {}))
        yield from (f"no setting {n}" for n in settings.keys() - known.keys() - SETTINGS - SECTIONS)


def literal(node):
    """Its value, or an ellipsis if it depends on other code."""
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ...


def toml_faults(code):
    settings = tomli.loads(code)
    validate(SweepConfig, settings.pop("sweep", {}))
    yield from refusals(settings)


def inline_faults(code):
    name, _, value = (part.strip() for part in code.partition("="))
    if code.startswith("mava-ext "):
        yield from command_faults(code.split()[1:])
    elif code.startswith("--") or code.split()[0] in parsers():
        shown = set(re.findall(r"--[\w-]+", code))
        yield from (f"no flag {flag}" for flag in shown - flags(*parsers()))
        for assignment in re.findall(r"--set ([a-z]\S*=\S+)", code):
            yield from refusals(parse_assignments([assignment], "--set"))
    elif FILE.fullmatch(name) or name in LOOKALIKES:
        return
    elif re.fullmatch(r"[\w.]+", name) and name.rpartition(".")[0] in SECTIONS:
        if name not in SETTINGS | SECTIONS:
            yield f"no setting {name}"
        elif value and not name.startswith("sweep.") and ":" not in value:
            yield from refusals(parse_assignments([f"{name}={value}"], "--set"))
    elif re.match(r"(mava_ext|team|Team|actor)\.", code):
        with contextlib.suppress(SyntaxError):
            yield from python_faults(code.replace(":", "."), {})


def block_faults(language, code, imported):
    if language == "sh":
        for words in commands(code):
            yield from command_faults(words)
    elif language == "python":
        yield from python_faults(code, imported)
    elif language == "toml":
        yield from toml_faults(code)


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(page):
    imported = {}
    # The reference shows signatures, which are generated from the code.
    shown = [block for block in blocks(page) if page.name != "python.md" or ">>>" in block[1]]
    examples = [(kind, "\n".join(re.findall(r">>> (.*)", code)) or code) for kind, code in shown]
    assert [fault for block in examples for fault in block_faults(*block, imported)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_inline_code(page):
    assert [fault for code in inline_code(page) for fault in inline_faults(code)] == []


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("sh", "mava-ext practise --env CartPole-v1"),
        ("sh", "pip install . && mava-ext evaluate RUN [--rounds 3]"),
        ("sh", "sh -c 'true && mava-ext train --env CartPole-v1 --set skills.cuont=4'"),
        ("sh", "mava-ext train --env CartPole-v1 --algo sarsa"),
        ("python", "from mava_ext.adders import NoSuchAdder"),
        ("python", "from mava_ext.reports import write_gif\nwrite_gif('a', 'b', colour=1)"),
        ("python", "mava_ext.train(env, skills={'count': 'four'})"),
        ("python", "mava_ext.train(env, skils=mine)"),
        ("python", "team.evaluate(rounds=3)"),
        ("python", "print(team.colour)"),
        ("toml", "[skills]\ncuont = 4"),
        ("inline", "skills.cuont"),
        ("inline", "skills.scope = galaxy"),
        ("inline", "--rounds 3"),
        ("inline", "--set mixer=blender"),
        ("inline", "mava_ext.reports.write_poem(run)"),
    ],
)
def test_a_wrong_example_is_caught(language, code):
    assert list(inline_faults(code) if language == "inline" else block_faults(language, code, {}))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            plain = [re.sub(r"\(.*\)|[^\w -]", "", heading).lower() for heading in headings]
            assert anchor.replace("-", " ") in [own.replace("-", " ") for own in plain], target
