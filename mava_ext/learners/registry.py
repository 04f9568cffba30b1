"""The one table from names to code: algorithms, skill rewards, parts of networks, and so on.

A name is registered, or is `module:Name` or `file.py:Name`. Built-in methods are found the same
way as a user's.
"""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from mava_ext._code import UNTRUSTED, load_object
from mava_ext._settings import Settings
from mava_ext.errors import UsageError

_BUILT_IN = {
    "sac": "mava_ext.learners.algorithms.sac:SAC",
    "sql": "mava_ext.learners.algorithms.sql:SQL",
    "dqn": "mava_ext.learners.algorithms.dqn:DQN",
    "ppo": "mava_ext.learners.algorithms.ppo:PPO",
    "happo": "mava_ext.learners.algorithms.happo:HAPPO",
    "crr": "mava_ext.learners.algorithms.crr:CRR",
    "random": "mava_ext.learners.algorithms.uniform:Random",
    "aquadem": "mava_ext.learners.wrappers.aquadem:AQuaDem",
    "hierarchy": "mava_ext.learners.wrappers.hierarchy:Hierarchy",
    "diayn": "mava_ext.skills.diayn:DIAYN",
    "dads": "mava_ext.skills.dads:DADS",
    "metra": "mava_ext.skills.metra:METRA",
    "conventions": "mava_ext.skills.conventions:Conventions",
    "domino": "mava_ext.skills.domino:DOMiNO",
    "independent": "mava_ext.learners.team:TeamUpdate",
    "sequential": "mava_ext.learners.algorithms.happo:Sequential",
    "vdn": "mava_ext.learners.mixers:VDN",
    "qmix": "mava_ext.learners.mixers:QMIX",
    "mlp": "mava_ext.networks.torsos:MLP",
    "flat": "mava_ext.networks.encoders:Flat",
    "pool": "mava_ext.networks.entities:PoolEncoder",
    "attention": "mava_ext.networks.entities:AttentionEncoder",
    "adam": "optax:adam",
    "adamw": "optax:adamw",
    "muon": "mava_ext.learners.muon:muon",
    "muonw": "mava_ext.learners.muon:muonw",
    "rmsprop": "optax:rmsprop",
}
GATED = "-smerl"
"""After a skill reward's name, this names the algorithm that puts it under SMERL's gate."""

_registered: dict[str, Callable] = {}
# Those of them that were registered by opening a run, and not by the user.
_from_runs: dict[str, Callable] = {}
# Kept, so that editing a file does not change a run that is under way.
_loaded: dict[str, Callable] = {}


class Plugin(NamedTuple):
    """A class or function, and the name that a config gives it."""

    name: str
    code: Callable

    @property
    def built_in(self) -> bool:
        return self.name in _BUILT_IN

    def is_a(self, base: Callable) -> bool:
        """Whether its code is the class `base`, or a subclass."""
        return base in getattr(self.code, "__mro__", ())

    @property
    def settings(self) -> type[Settings]:
        return getattr(self.code, "settings", Settings)

    @property
    def section(self) -> str:
        """Where its settings go: its registered name, or else its own in lower case."""
        if self.name == "happo":  # It has no settings but PPO's.
            return "ppo"
        return self.name.rpartition(":")[2].lower() if is_code(self.name) else self.name


def register(name: str, thing: Callable) -> None:
    """Gives a name to a learner, a skill reward, an encoder, a torso or an optimiser.

    Args:
        name: What settings such as `algo` will call it. It also names the section that holds the
            class's own settings. Registering a name again replaces what it stood for.
        thing: A subclass of `Learner`, `SkillReward`, `Encoder` or `Torso`, or a function from a
            learning rate to an optax optimiser.

    Example:
        mava_ext.register("td3", TD3)
        mava_ext.train("Pendulum-v1", algo="td3", td3={"noise": 0.2})
    """
    if not (isinstance(name, str) and re.fullmatch(r"[^\W\d][\w-]*", name)):
        raise UsageError(f"A name is made of letters, digits, - and _; this one is {name!r}.")
    if name in _BUILT_IN or name == "auto" or name.endswith(GATED):
        raise UsageError(f"The name {name!r} is the library's own. Choose another.")
    if not callable(thing):
        raise UsageError(f"register takes a class or a function, not {thing!r}.")
    _registered[name] = thing
    _from_runs.pop(name, None)


def register_from_run(name: str, thing: Callable) -> None:
    """Gives a name to code that a trusted run names. That lends no trust to any other run."""
    register(name, thing)
    _from_runs[name] = thing


def registered() -> list[str]:
    """The names that the user has registered."""
    return [name for name, code in _registered.items() if _from_runs.get(name) is not code]


def forget_other_runs(origins: Mapping[str, object]) -> None:
    """Unregisters names that an earlier run gave to code other than that in `origins`."""
    for name in {*_registered} - {*registered()}:
        if origins.get(name) and origins[name] != origin(name):
            del _registered[name]


def names() -> list[str]:
    return [*_BUILT_IN, *_registered]


def is_code(name: str) -> bool:
    """Whether finding `name` would run a module or a file."""
    return ":" in name


def name_of(given: str | Callable) -> str:
    """The name that a run stores: a file gets its absolute path, and a class is registered."""
    if isinstance(given, str):
        module, _, attribute = given.strip().rpartition(":")
        is_file = module.endswith(".py") and not module.startswith(UNTRUSTED)
        return f"{Path(module).expanduser().resolve()}:{attribute}" if is_file else given.strip()
    known = next((name for name in names() if find(name).code is given), None)
    if known:
        return known
    name = re.sub(r"\W", "", getattr(given, "__name__", type(given).__name__)).lower()
    name = f"my_{name}" if name in _BUILT_IN else name
    register(name, given)
    return name


def name_with_origin(function: Callable) -> str:
    """A name for a plain function: where its code is, if another process could find it there."""
    known = next((name for name, code in _registered.items() if code is function), None)
    stem = re.sub(r"\W", "", getattr(function, "__name__", "function"))
    name = known or f"{stem}_{len(_registered)}"
    _registered[name] = function
    if place := origin(name):
        _loaded[place] = function
    return place or name


def find(name: str, reload: bool = False) -> Plugin:
    """What a name stands for. With `reload`, a file that has changed is run again."""
    if name in _registered:
        return Plugin(name, _registered[name])
    if name not in _loaded or (reload and is_code(name) and not _is_registered(_loaded[name])):
        module, _, attribute = _BUILT_IN.get(name, name).rpartition(":")
        if not module:
            raise UsageError(f"Nothing is registered as {name!r}.")
        _loaded[name] = load_object(module, attribute)
    return Plugin(name, _loaded[name])


def _is_registered(code: Callable) -> bool:
    return any(code is other for other in _registered.values())


def algorithm(name: str) -> tuple[Plugin, bool]:
    """What an algorithm's name stands for, and whether SMERL's gate goes on top.

    Until a run has chosen, `auto` stands for SAC, which suits every space.
    """
    return find("sac" if name == "auto" else name.removesuffix(GATED)), name.endswith(GATED)


def origin(name: str) -> str:
    """Where a registered name's code is, as `module:Name` or `file.py:Name`; empty if nowhere."""
    code = _registered[name]
    module, attribute = inspect.getmodule(code), getattr(code, "__qualname__", "<")
    file = getattr(module, "__file__", None)
    if module is None or not file or "<" in attribute:
        return ""
    in_package = "." in module.__name__ or Path(file).name == "__init__.py"
    return f"{module.__name__ if in_package else Path(file).resolve()}:{attribute}"


def export(wanted: list[str]) -> dict[str, Callable]:
    """The plug-ins among these names, ready to be pickled for `install` in another process."""
    plugins = {name: find(name).code for name in wanted if name not in _BUILT_IN}
    for code in plugins.values():
        module = sys.modules.get(getattr(code, "__module__", ""))
        # Another process cannot import a module that was run from a file.
        if module is not None and module.__spec__ is None and module.__name__ != "__main__":
            cloudpickle.register_pickle_by_value(module)
    return plugins


def install(plugins: Mapping[str, Callable]) -> None:
    for name, code in plugins.items():
        (_loaded if is_code(name) else _registered).setdefault(name, code)
