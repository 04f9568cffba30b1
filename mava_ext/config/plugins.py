"""The plug-ins that settings name: finding them, and checking that each suits its setting."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mava_ext.errors import UsageError, suggest
from mava_ext.learners import registry
from mava_ext.learners.base import Learner
from mava_ext.learners.registry import GATED, Plugin
from mava_ext.learners.wrappers.base import Wrapper
from mava_ext.networks.encoders import Encoder
from mava_ext.networks.torsos import Torso
from mava_ext.skills.base import SkillReward
from mava_ext.skills.repertoire import Repertoire

# For each setting that takes a name: what it is called, and the classes that it may derive from.
_KINDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "algo": ("algorithm", (Learner, SkillReward)),
    "learner": ("learner", (Learner,)),
    "reward": ("skill reward", (SkillReward,)),
    "torso": ("torso", (Torso,)),
    "encoder": ("encoder", (Encoder,)),
    "optimiser": ("optimiser", ()),
}
PLUGIN_KEYS = tuple(_KINDS)
_PATHS = (
    "algo",
    "skills.learner",
    "skills.reward",
    "network.torso",
    "network.encoder",
    "optimiser",
)


def find_plugins(settings: Mapping[str, Any]) -> tuple[dict[str, Any], list[Plugin]]:
    """The settings with each class replaced by its name, and all that they name.

    `settings["plugins"]` says where the code of registered names is. This runs the code that is
    named, so a stored run's settings must have passed `trust.assess` first.
    """
    settings = _copied(settings)
    groups = settings.get("groups")
    scopes = [settings, *(groups.values() if isinstance(groups, dict) else ())]
    origins = settings.pop("plugins", {})
    found: dict[str, Plugin] = {}
    paths = list(_PATHS)
    for path in paths:
        for section, key in _places(scopes, path):
            section[key] = name = registry.name_of(section[key])
            if name == "auto" and key in ("algo", "reward", "encoder"):
                continue
            plugin = _find(name, key, origins if isinstance(origins, dict) else {})
            found[plugin.name] = plugin
            inner = f"{plugin.section}.learner"
            if key == "algo" and plugin.is_a(Wrapper) and inner not in paths:
                paths.append(inner)
    # A descriptor is only named here. Like an environment, it runs when episodes are played.
    for section, key in _places(scopes, "skills.descriptor"):
        given = section[key]
        section[key] = (registry.name_with_origin if callable(given) else registry.name_of)(given)
    for stored in _stored_settings(scopes):
        found |= {plugin.name: plugin for plugin in find_plugins(stored)[1]}
    registered = [p.name for p in found.values() if not (p.built_in or registry.is_code(p.name))]
    if registered:
        settings["plugins"] = {name: registry.origin(name) for name in registered}
    return settings, list(found.values())


def _stored_settings(scopes: list[Any]) -> Iterator[Mapping[str, Any]]:
    """Those of the earlier runs that give this one its partners or its skills."""
    for scope, name in itertools.product(scopes, ("partners", "hierarchy")):
        section = scope.get(name) if isinstance(scope, dict) else None
        runs = section.get("stored") if isinstance(section, dict) else None
        for run in runs if isinstance(runs, list | tuple) else ():
            if isinstance(run, Mapping) and isinstance(run.get("settings"), Mapping):
                yield run["settings"]


def _copied(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _copied(value) if isinstance(value, Mapping) and name != "env_args" else value
        for name, value in settings.items()
    }


def _places(scopes: list[Any], path: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Each (section, key) that sets `path` to a name or a class, for the run or a group."""
    within, _, key = path.rpartition(".")
    for scope in scopes:
        section = scope.get(within) if within and isinstance(scope, dict) else scope
        if isinstance(section, dict) and isinstance(section.get(key), str | Callable):
            yield section, key


def _find(name: str, key: str, origins: Mapping[str, str]) -> Plugin:
    gated = key == "algo" and name.endswith(GATED)
    base = name.removesuffix(GATED) if gated else name
    if base not in registry.names():
        code = base if registry.is_code(base) else origins.get(base)
        if code == "":
            raise UsageError(
                f"The plug-in {base!r} is not registered, and its code is in no file. "
                f"Call mava_ext.register({base!r}, ...) first."
            )
        if code is None:
            hint = suggest(name, _choices(key))
            raise UsageError(f"There is no {_KINDS[key][0]} {name!r}. {hint}")
        loaded = registry.find(code, reload=True)
        if code != base:
            registry.register_from_run(base, loaded.code)
    plugin = registry.find(base)
    _check(plugin, key, gated)
    return plugin


def _choices(key: str) -> list[str]:
    plugins = [plugin for plugin in map(registry.find, registry.names()) if _suits(plugin, key)]
    gated = [
        plugin.name + GATED for plugin in plugins if key == "algo" and plugin.is_a(SkillReward)
    ]
    return [*(plugin.name for plugin in plugins), *gated]


def _check(plugin: Plugin, key: str, gated: bool) -> None:
    kind, bases = _KINDS["reward" if gated else key]
    if not _suits(plugin, "reward" if gated else key):
        names = " or ".join(f"mava_ext.learners.{base.__name__}" for base in bases)
        wanted = f"a subclass of {names}" if bases else "a function"
        advice = suggest("", _choices(key)) if plugin.built_in else f"It should be {wanted}."
        raise UsageError(f"{plugin.name!r} is no {kind}. {advice}")
    missing = sorted(getattr(plugin.code, "__abstractmethods__", ()))
    classes = getattr(plugin.code, "__mro__", ())
    if key in ("torso", "encoder") and not any("__call__" in vars(each) for each in classes):
        missing.append("__call__")
    if missing:
        raise UsageError(f"The plug-in {plugin.name!r} lacks the method {', '.join(missing)}.")


def _suits(plugin: Plugin, key: str) -> bool:
    bases = _KINDS[key][1]
    if not bases:
        return callable(plugin.code) and not inspect.isclass(plugin.code)
    wraps = plugin.is_a(Wrapper) or plugin.is_a(Repertoire)
    return any(map(plugin.is_a, bases)) and not (key == "learner" and wraps)
