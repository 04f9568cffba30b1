"""What a user asked to train, from a file and from flags or keyword arguments."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mava_ext._code import relocated
from mava_ext._text import command
from mava_ext.config import tagged
from mava_ext.config.files import read_toml
from mava_ext.config.fitting import fit_to_budget
from mava_ext.config.inherited import inherited_layers
from mava_ext.config.plugins import find_plugins
from mava_ext.config.resolution import Layer, flatten, nest, resolve, validate
from mava_ext.config.settings import Config, merge
from mava_ext.config.trust import Trust, assess, is_built_in, named_code
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.sources.spec_only import OWN_LOOP, SpecSource
from mava_ext.errors import UsageError
from mava_ext.learners import registry
from mava_ext.runs import discovered
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.migrations import migrate_settings
from mava_ext.runs.provenance import leaves

_PATH_SETTINGS = ("init_from", "skills", "runs", "dataset", "frozen", "target")


class Request(NamedTuple):
    config: Config
    origins: dict[str, str]
    """For each dotted name that is not at its default, where its value came from."""
    source: EnvSource | None
    trust_code: bool = False
    """Whether earlier runs that the settings name may run their code, whoever made them."""


def read_request(
    file: str | os.PathLike | None, flags: Mapping[str, Any], trust_code: bool = False
) -> Request:
    """Flags override the file, which overrides the presets. `flags["env"]` may be an object."""
    if file is None:
        return make_request(None, {}, flags, trust_code)
    file = Path(file).expanduser()
    run = RunFolder.of_config(file)
    written = _to_repeat(run, flags, trust_code) if run else nest(read_toml(file))
    if "sweep" in written:
        raise UsageError(f"{file} describes a sweep. Run it with: {command('sweep', file)}")
    return make_request(file, written, flags, trust_code)


def make_request(
    file: str | os.PathLike | None,
    written: dict[str, Any],
    flags: Mapping[str, Any],
    trust_code: bool = False,
) -> Request:
    """`written` holds the nested settings that stand in `file`."""
    flags = dict(flags)
    env = flags.pop("env", None)
    written = written if file is None else _relative_to(Path(file).parent, written)

    @functools.cache
    def earlier(run: str) -> Config:
        return saved_config(open_to_borrow(run, trust_code), trust_code)

    # Discovered values are dropped and found again, except for the locations of plug-ins.
    given, found = discovered.split(merge(written, nest(flags)))
    written, flags = (discovered.split(nest(x))[0] for x in (written, flags))
    plugins = merge(_plugins_of_runs(given, earlier), {"plugins": found.get("plugins", {})})
    asked = validate(Config, given | plugins)
    check_saveable(asked)
    env = (asked.env or None) if env is None else env
    if env is None and not asked.dataset:
        raise UsageError(
            ("" if file is None else f"{file} sets no env. ")
            + "Name an environment with --env, such as --env mpe/simple_spread."
        )

    if "algo" in flags:
        written.pop("algo", None)  # Or the file's would stand where the flag says `auto`.
    layers = [Layer(str(file), written), Layer("flag", flags)]
    if env is not None:
        # Presets match on the one spelling that a run records.
        name = {"env": env_source(asked, env).name}
        at = 0 if env == asked.env else 1
        layers[at] = Layer(layers[at].label, {**layers[at].settings, **name})
    layers = [*inherited_layers(asked, earlier), Layer("found", plugins), *layers]
    # A variant may change the environment's arguments, so those are resolved first.
    source = None if env is None else env_source(resolve(layers).config, env)
    config, origins = resolve(layers, source)
    if source is not None:
        config, origins = fit_to_budget(config, origins, source)
    return Request(with_absolute_datasets(config), origins, source, trust_code)


def _plugins_of_runs(given: Mapping[str, Any], read: Callable[[str], Config]) -> dict[str, Any]:
    """Where the plug-ins of the runs that lend their settings are. `given` may name those too."""
    origins: dict[str, str] = {}
    for name, run in flatten(given):
        if re.fullmatch(r"init_from|(groups\.[^.]+\.)?frozen", name) and run:
            with contextlib.suppress(UsageError):  # It is raised again where the run is used.
                origins |= read(str(run)).plugins
    return {"plugins": origins}


def env_source(config: Config, env: Any, args: Mapping[str, Any] | None = None) -> EnvSource:
    """`env` under the run's settings for environments. `args` are by default the run's."""
    if isinstance(env, SpecSource):
        return dataclasses.replace(env, env=env.env or config.env or OWN_LOOP)
    return EnvSource(
        env,
        config.env_args if args is None else args,
        kind=config.env_kind,
        isolated=config.env_isolated,
        timeout=config.timeouts.stall,
        start_timeout=config.timeouts.start,
    )


def check_saveable(config: Config) -> None:
    """Refuses constructor arguments that `config.toml` could not give back as they are."""
    tagged.encode(config.env_args, ("env_args",))
    tagged.encode(config.evaluation.env_args, ("evaluation", "env_args"))


def with_absolute_datasets(config: Config) -> Config:
    """Makes dataset paths absolute, so that the run resumes from any folder. Minari ids stay."""
    paths = tuple(str(Path(p).resolve()) if Path(p).exists() else p for p in config.dataset)
    return config.model_copy(update={"dataset": paths})


def stored_settings(folder: RunFolder) -> dict[str, Any]:
    """A run's nested settings and discoveries, in the current format. No check or code runs."""
    settings = nest(read_toml(folder.config_path))
    if folder.discovered_path.exists():
        settings = merge(settings, discovered.split(nest(read_toml(folder.discovered_path)))[1])
    return migrate_settings(settings, folder.format)


def run_trust(folder: RunFolder, trust_code: bool = False) -> Trust:
    return assess(folder, with_moved_files(stored_settings(folder), folder), trust_code)


def saved_config(folder: RunFolder, trust_code: bool = False) -> Config:
    """A run's config. Reading it loads its plug-ins, so those that are not trusted are refused.

    Whoever builds an environment that it names must first ask `run_trust`.
    """
    settings, trust = _opened(folder, trust_code)
    trust.require("plug-in")
    try:
        find_plugins(settings)
    except UsageError as error:
        raise UsageError(f"{folder.path}: {error}") from None
    try:
        return validate(Config, settings)
    except UsageError as error:
        raise UsageError(
            f"{folder.config_path} was edited, or comes from a newer mava-ext. {error}"
        ) from None


def config_to_resume(folder: RunFolder, changes: Mapping[str, Any], trust_code: bool) -> Config:
    """`saved_config`, if all the code that the run would still name after `changes` may run."""
    run_trust(folder, trust_code).check_training(nest(changes))
    return saved_config(folder, trust_code)


def open_to_borrow(run: str | os.PathLike, trust_code: bool) -> RunFolder:
    """A run whose settings a new run takes, if the code among those may run.

    The new run is signed as the user's, with all that it took. Environments are never taken.
    """
    folder = RunFolder.open(run)
    run_trust(folder, trust_code).require("plug-in", "descriptor")
    return folder


def names_same_code(folder: RunFolder, config: Config) -> bool:
    """Whether resuming the run would execute only the code, and arguments, that `config` names."""

    def code(settings: Mapping[str, Any]) -> list[str]:
        arguments = (pair for pair in leaves(tagged.encode(settings)) if "env_args" in pair[0])
        return sorted(map(repr, (*named_code(settings), *arguments)))

    return code(with_moved_files(stored_settings(folder), folder)) == code(config.model_dump())


def needs_trust(folder: RunFolder) -> bool:
    """Whether a new process would need `trust_code` to resume the run."""
    return not folder.is_own and any(
        not is_built_in(code) for code in named_code(stored_settings(folder))
    )


def _opened(folder: RunFolder, trust_code: bool) -> tuple[dict[str, Any], Trust]:
    settings = with_moved_files(stored_settings(folder), folder)
    trust = assess(folder, settings, trust_code)
    trust.disarm(settings)
    if isinstance(origins := settings.get("plugins"), Mapping):
        registry.forget_other_runs(origins)
    return settings, trust


def _to_repeat(folder: RunFolder, flags: Mapping[str, Any], trust_code: bool) -> dict[str, Any]:
    """The settings of a run whose `config.toml` is given as the file for a new one."""
    settings, trust = _opened(folder, trust_code)
    trust.check_training(nest(flags))
    # A cluster is sent the user's token and code, so somebody else's run cannot choose one.
    return settings if trust.own else settings | {"address": ""}


def with_moved_files(settings: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    """A run's saved settings, with the paths of files that were moved along with its folder."""
    return _with_paths(settings, folder.locate)


def _relative_to(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Files that a config names are looked for in the working folder, then beside the config."""

    def find(path: str) -> str:
        return str(folder / path) if not Path(path).exists() and (folder / path).exists() else path

    return _with_paths(settings, find)


def _with_paths(settings: dict[str, Any], find: Callable[[str], str]) -> dict[str, Any]:
    """Applies `find` to the path of each dataset, earlier run and `file.py:Name`."""

    def visit(name: str, value: Any) -> Any:
        if name == "env_args":
            return value
        if isinstance(value, dict):
            return {key: visit(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [visit(name, item) for item in value]
        if not (isinstance(value, str) and value):
            return value
        if ".py:" in value:
            return relocated(value, find)
        return find(value) if name in _PATH_SETTINGS and value != "auto" else value

    return visit("", settings)
