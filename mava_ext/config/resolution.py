"""From presets, a file and flags to one validated config, remembering where each value is from."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import pydantic

from mava_ext._settings import MAX_WHOLE, Settings, fields, size_limits
from mava_ext.config import recipe
from mava_ext.config.plugins import find_plugins
from mava_ext.config.presets import Chosen, Default, methods_of, presets_for
from mava_ext.config.settings import AgentConfig, Config, merge, with_plugins
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.survey import Survey
from mava_ext.errors import UsageError, suggest
from mava_ext.learners import registry
from mava_ext.runs import discovered

Model = TypeVar("Model", bound=Settings)


class Layer(NamedTuple):
    label: str
    settings: Mapping[str, Any]


class Resolved(NamedTuple):
    config: Config
    origins: dict[str, str]
    """For each dotted name that is not at its default, the label of the layer that set it."""


def nest(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`, with paths as strings."""
    nested: dict[str, Any] = {}
    for name, value in settings.items():
        *sections, last = str(name).split(".")
        if isinstance(value, Mapping) and last != "env_args":
            value = nest(value)
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        for key in (last, *reversed(sections)):
            value = {key: value}
        nested = merge(nested, value)
    return nested


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def resolve(given: Sequence[Layer], source: EnvSource | None = None) -> Resolved:
    """Puts the defaults under `given`, in which later layers override earlier ones.

    With a `source`, a long run surveys the environment, and gets the recipe.
    """
    given = [Layer(label, _without_auto(nest(settings))) for label, settings in given]
    asked = validate(Config, _stack(given))
    # A family's preset may set the budget.
    budgeted = validate(Config, _stack([*_presets(asked, asked.algo, None), *given]))
    names = dict(flatten(_stack(given))).keys()
    task = recipe.survey_for(budgeted, names, source)
    if choice := recipe.choose(budgeted, names, task):
        given.insert(0, Layer(Chosen(f"auto, since {choice.reason}"), nest(choice.settings)))
        asked = validate(Config, _stack(given))
    algo, asked = asked.algo, asked.model_copy(update={"steps": budgeted.steps})
    layers = [*_presets(asked, algo, task), *given]

    # A group with an algorithm of its own gets that algorithm's presets.
    config = validate(Config, _stack(layers))
    shared, model = dict(flatten(config.model_dump())), config.group_model
    for name, group in config.groups.items():
        if (group_algo := group.get("algo", algo)) != algo:
            preset = validate(Config, _stack([*_presets(asked, group_algo, task), *given]))
            values = flatten(preset.model_dump(include=set(model.model_fields) - {"algo"}))
            differing = nest({key: value for key, value in values if value != shared[key]})
            label = Default(f"default for {group_algo}")
            if differing:
                layers.insert(0, Layer(label, {"groups": {name: differing}}))
    origins = {name: label for label, layer in layers for name, _ in flatten(layer)}
    return Resolved(validate(Config, _stack(layers)), origins)


def changed(config: Config, changes: Mapping[str, Any]) -> Config:
    """`config` with some settings changed, and no preset applied again."""
    return validate(Config, merge(config.model_dump(), nest(changes)))


def validate(model: type[Model], settings: Mapping[str, Any], prefix: str = "") -> Model:
    """Checks `settings`, and those of any plug-ins that they name, with one line for each fault."""
    if not issubclass(model, AgentConfig):
        return _checked(model, settings, prefix)
    settings, plugins = find_plugins(settings)
    config = _checked(with_plugins(model, plugins), settings, prefix)
    if isinstance(config, Config):
        for name, group in config.groups.items():
            own = {key: value for key, value in group.items() if key != "agents"}
            _checked(config.group_model, own, f"groups.{name}.")
    return config


def _checked(model: type[Model], settings: Mapping[str, Any], prefix: str) -> Model:
    try:
        return model.model_validate(settings)
    except pydantic.ValidationError as error:
        raise UsageError(_explain(model, error, prefix)) from None


def _stack(layers: Sequence[Layer]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for layer in layers:
        settings = merge(settings, layer.settings)
    return settings


def _without_auto(settings: dict[str, Any]) -> dict[str, Any]:
    """`algo="auto"` is the same as naming none, for the run or for a group."""
    kept = {name: value for name, value in settings.items() if (name, value) != ("algo", "auto")}
    if isinstance(groups := kept.get("groups"), dict):
        kept["groups"] = {
            k: _without_auto(x) if isinstance(x, dict) else x for k, x in groups.items()
        }
    return kept


def _presets(asked: Config, algo: str, task: Survey | None) -> list[Layer]:
    asked = asked.model_copy(update={"algo": algo})
    layers = presets_for(asked, task)
    return [Layer(label, _for_subclasses(nest(settings), asked)) for label, settings in layers]


def _for_subclasses(settings: dict[str, Any], asked: Config) -> dict[str, Any]:
    """Repeats a built-in's section for each subclass in use, which has a section of its own."""
    for plugin in (plugin for plugin in methods_of(asked) if not plugin.built_in):
        for name, section in [*settings.items()]:
            if name in registry.names() and plugin.is_a((parent := registry.find(name)).code):
                own, parents = plugin.settings.model_fields, parent.settings.model_fields
                # A default that the subclass declares for itself stays.
                kept = {k for k in own.keys() & parents if own[k].default == parents[k].default}
                if inherited := {key: x for key, x in section.items() if key in kept}:
                    settings = merge({plugin.section: inherited}, settings)
    return settings


def setting_names(model: type[Settings], prefix: str = "") -> Iterator[str]:
    """Those that a user may give."""
    return (name for name, _ in fields(model, prefix) if name not in discovered.NAMES)


def _explain(model: type[Settings], error: pydantic.ValidationError, prefix: str) -> str:
    """One line for each wrong setting. A union fails once for each member, so those are joined."""
    known = list(setting_names(model))
    lines, past_limit, wrong = [], dict[str, str](), dict[tuple[str, str], list[str]]()
    for problem in error.errors():
        path = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            if isinstance(problem["input"], Mapping):
                path = next(flatten(problem["input"], f"{path}."), (path,))[0]
            lines.append(_unknown(path, known, prefix))
            continue
        name = next((name for name, _ in fields(model) if f"{path}.".startswith(f"{name}.")), path)
        wanted = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["type"] == "model_type":
            wanted = (
                f"is a section, holding {', '.join(k for k in known if k.startswith(f'{path}.'))}"
            )
        if excess := _past_limit(problem, size_limits(model).get(name)):
            past_limit[name] = f"{prefix}{name} {excess}."
        elif name not in past_limit:
            wrong.setdefault((name, repr(problem["input"])), []).append(wanted)
    for (name, value), options in wrong.items():
        lines.append(f"{prefix}{name} {', or '.join(dict.fromkeys(options))}; it is {value}.")
    return "\n".join([*lines, *past_limit.values()])


def _past_limit(problem: Mapping[str, Any], limit: int | None) -> str:
    """What is wrong, if it is a size above its `limit` or too many layers."""
    context = problem.get("ctx", {})
    if problem["type"] == "too_long":
        return f"has a limit of {context['max_length']} layers; it has {len(problem['input']):,}"
    if problem["type"] != "less_than_equal" or not (limit or context["le"] == MAX_WHOLE):
        return ""
    value = "far above it"
    with contextlib.suppress(OverflowError):
        value = f"{float(problem['input']):,.12g}"
    return f"has a limit of {limit or MAX_WHOLE:,}; it is {value}"


def _unknown(name: str, known: Sequence[str], prefix: str) -> str:
    if name.endswith("allow_open_ports"):
        return (
            "allow_open_ports is not a setting, so that no file can open ports for you. "
            "Pass --allow-open-ports (in Python, allow_open_ports=True)."
        )
    if prefix and name in setting_names(Config):
        return f"{name} holds for the whole run, so it cannot be set under {prefix[:-1]}."
    last = name.rpartition(".")[2]
    elsewhere = [other for other in known if other.rpartition(".")[2] == last]
    hint = suggest(name, known)
    if elsewhere and not any(repr(other) in hint for other in elsewhere):
        hint = f"Did you mean {' or '.join(map(repr, elsewhere))}?"
    if hint.startswith("Choose from"):
        hint = "To list them all, use train --print-config."
    if last in known and not prefix:
        hint += f" In a file, {last} goes above the first [section]."
    return f"There is no setting {prefix + name!r}. {hint}"
