"""Finds the code that a stored run names, and decides which of it may run."""

import dataclasses
import functools
import inspect
import logging
import operator
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mava_ext import descriptors
from mava_ext._code import UNTRUSTED, refusal
from mava_ext.config.plugins import PLUGIN_KEYS
from mava_ext.errors import UsageError
from mava_ext.learners import registry
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.provenance import Place, leaves

log = logging.getLogger("mava_ext")

Kind = Literal["plug-in", "descriptor", "env", "env_args", "evaluation.env", "evaluation.env_args"]

_BUILT_IN_DESCRIPTORS = {
    f"{descriptors.__name__}:{name}"
    for name, function in inspect.getmembers(descriptors, inspect.isfunction)
    if function.__module__ == descriptors.__name__
}
# Some environments import what an argument names, as Gymnasium's bridges to Gym do.
_CODE_IN_ARGUMENT = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w./-]*")


class Code(NamedTuple):
    kind: Kind
    name: str
    place: Place


@dataclasses.dataclass(frozen=True)
class Trust:
    """Which of the code that one run names may not run."""

    run: Path = Path()
    own: bool = True
    """Whether this user made the run."""
    untrusted: tuple[Code, ...] = ()
    changed: tuple[Path, ...] = ()
    """Files of trusted code that have changed since the run was trained."""
    wandb_project: str = ""
    """The project that it names, if that is not the user's to log to."""

    def require(self, *kinds: Kind) -> None:
        """Raises `UsageError`, naming the code, if any of these kinds may not run."""
        if refused := [code for code in self.untrusted if code.kind in kinds]:
            raise UsageError(self._refusal(refused))

    def check_training(self, given: Mapping[str, Any]) -> None:
        """Before training with all of the run's settings but the nested ones that are `given`."""
        replaced = {place for place, value in leaves(given) if value is not None}
        if refused := [code for code in self.untrusted if code.place not in replaced]:
            raise UsageError(self._refusal(refused))
        self.report_changes()
        if self.wandb_project and ("wandb", "project") not in replaced:
            log.warning(
                "%s does not carry your signature, so nothing is logged to its W&B project %r. "
                "To log, set wandb.project.",
                self.run,
                self.wandb_project,
            )

    def report_changes(self) -> None:
        for file in self.changed:
            log.warning("%s has changed since %s was trained with it.", file, self.run)

    def disarm(self, settings: dict[str, Any]) -> None:
        """Marks untrusted code in the settings, so that copies of them cannot run it either."""
        for code in self.untrusted:
            if code.kind == "descriptor":
                _put(settings, code.place, UNTRUSTED + code.name)
        for code in list(named_code(settings)):
            if _is_registered_plugin(code):
                _put(settings, code.place, registry.origin(str(code.place[-1])))
        if not self.own and isinstance(wandb := settings.get("wandb"), dict):
            wandb.update(project="", entity="", group="")

    def _refusal(self, refused: list[Code]) -> str:
        reason = (
            "Its file is not at the path, and does not have the content, that it was trained with"
            if self.own
            else "The run does not carry your signature for that code"
        )
        aliases = dict.fromkeys(c.place[-1] for c in refused if c.place[-2:-1] == ("plugins",))
        register = "".join(f" Or call mava_ext.register({name!r}, ...) first." for name in aliases)
        names = ", ".join(dict.fromkeys(code.name for code in refused))
        return refusal(str(self.run), names, reason) + register


def assess(folder: RunFolder, settings: Mapping[str, Any], trust_code: bool) -> Trust:
    """`settings` are the run's, nested, and with their files where those are now."""
    if not isinstance(trust_code, bool):
        raise UsageError(f"trust_code should be True or False; it is {trust_code!r}.")
    own, wandb = folder.is_own, settings.get("wandb")
    project = wandb.get("project", "") if isinstance(wandb, Mapping) and not own else ""
    named = [code for code in named_code(settings) if not _is_known(code)]
    if not (own or trust_code):
        return Trust(folder.path, own, tuple(named), (), project)
    changed = [file for file in folder.changed_files() if file.name in {c.name for c in named}]
    # Anybody who has one of this user's runs could put a file of their own beside a copy of it.
    replaced = set() if trust_code else {file.name for file in changed if file.moved}
    untrusted = tuple(code for code in named if code.name in replaced)
    files = dict.fromkeys(file.file for file in changed if file.name not in replaced)
    return Trust(folder.path, own, untrusted, tuple(files), project)


def named_code(settings: Mapping[str, Any]) -> Iterator[Code]:
    """Every name, set or discovered, that would import a module or run a file, in use or not."""
    for place, value in leaves(settings):
        name = os.fspath(value) if isinstance(value, os.PathLike) else value
        if isinstance(name, str) and registry.is_code(name) and (kind := _kind(place, name)):
            yield Code(kind, name, place)


def _kind(place: Place, name: str) -> Kind | None:
    in_evaluation = place[0] == "evaluation"
    if place[in_evaluation:][:1] == ("env_args",):
        if _CODE_IN_ARGUMENT.fullmatch(name.strip()):
            return "evaluation.env_args" if in_evaluation else "env_args"
        return None
    key = str(place[-1]).rpartition(".")[2]
    if key in PLUGIN_KEYS or place[-2:-1] == ("plugins",):
        return "plug-in"
    if key == "descriptor":
        return "descriptor"
    # An environment that was a Python object has a label, from which nothing can be built.
    if key == "env" and (".py:" in name or not name.startswith("<python")):
        return "evaluation.env" if in_evaluation else "env"
    return None


def is_built_in(code: Code) -> bool:
    return code.kind == "descriptor" and code.name in _BUILT_IN_DESCRIPTORS


def _is_known(code: Code) -> bool:
    """Whether it is built in, or the user has registered it."""
    if code.kind not in ("plug-in", "descriptor"):
        return False
    origins = map(registry.origin, registry.registered())
    return is_built_in(code) or _is_registered_plugin(code) or code.name in origins


def _is_registered_plugin(code: Code) -> bool:
    """Whether it only says where a registered name's code was, so that nothing loads it."""
    return code.place[-2:-1] == ("plugins",) and code.place[-1] in registry.registered()


def _put(settings: dict[str, Any], place: Place, value: str) -> None:
    functools.reduce(operator.getitem, place[:-1], settings)[place[-1]] = value
