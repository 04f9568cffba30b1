"""From an ENV string, however it is spelt, to a recipe. `FAMILIES` names every family."""

import contextlib
import dataclasses
import difflib
import importlib.util
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TypedDict

import gymnasium

from mava_ext._code import load_module
from mava_ext._extras import require
from mava_ext.envs.sources import recipes
from mava_ext.envs.sources.recipes import Recipe
from mava_ext.errors import UsageError, suggest

_LONGEST_NAME = 4096

_Catalogue = dict[str, dict[int | None, Recipe]]
"""Recipes by name without a version, then by version."""
_GYMNASIUM = "gymnasium"


@dataclasses.dataclass(frozen=True)
class Family:
    """The environments that are named `FAMILY/MEMBER`."""

    about: str
    needs: str
    """A module that is there only if the family is installed."""
    install: str
    """What to give `pip install` to get it."""
    members: Callable[[], Iterable[str]]
    """Lists the members. It may import the family's package."""
    recipe: Callable[[str, str], Recipe]
    """Takes the whole name and the member."""
    package: str = ""
    """For a family of PettingZoo, the package that has a module for each member."""

    @property
    def installed(self) -> bool:
        return importlib.util.find_spec(self.needs) is not None


def _zoo_family(about: str, package: str, needs: str) -> Family:
    def members() -> list[str]:
        return list(dict.fromkeys(_split_version(name)[0] for name in _zoo_modules_in(package)))

    install = re.sub(r"\.(\w+)", r"[\1]", package)
    return Family(about, needs, install, members, lambda name, _: _published(name), package)


def _jax_family(about: str, library: str, make: str, members: str | None = None) -> Family:
    """`make` and `members` name functions in the adapter of `library`, which is also the extra.

    Without `members`, the family has every id that the library registers.
    """
    adapter = f"adapters.{library}"

    def recipe(name: str, member: str) -> Recipe:
        return recipes.FromJax(name, adapter, make, (member,))

    def listed() -> Iterable[str]:
        if members is None:
            return require(library, library).registered_envs
        return getattr(importlib.import_module(f"mava_ext.envs.{adapter}"), members)()

    return Family(about, library, f".[{library}]", listed, recipe)


def _gymnasium_family(about: str, package: str, extra: str, prefix: str) -> Family:
    """The ids that importing `package` registers with Gymnasium, less `prefix` and version."""

    def catalogue() -> _Catalogue:
        require(package, extra)
        found = _gymnasium_ids().items()
        return {stem.removeprefix(prefix): ids for stem, ids in found if stem.startswith(prefix)}

    def recipe(name: str, member: str) -> Recipe:
        stem, version = _split_version(member.removeprefix(prefix))
        known = catalogue()
        if stem not in known:
            hint = suggest(f"{extra}/{stem}", (f"{extra}/{other}" for other in known))
            raise UsageError(f"There is no environment {name!r}. {hint}")
        chosen = _choose_version(name, f"{extra}/{stem}", version, known[stem])
        return dataclasses.replace(chosen, name=f"{extra}/{stem}")

    return Family(about, package, f".[{extra}]", catalogue, recipe)


def _port_family(original: Family, module: str, cls: str) -> Family:
    """The members of `original`, compiled. Its name is the original's with `-jax`."""

    def recipe(name: str, member: str) -> Recipe:
        found = original.recipe(name, member)
        return recipes.FromPort(found.name.replace("/", "-jax/", 1), found, module, cls)

    return dataclasses.replace(original, about=f"{original.about} in JAX", recipe=recipe)


def _mamujoco(name: str, member: str) -> Recipe:
    scenario, _, partition = member.partition("-")
    return recipes.FromMaMuJoCo(name, scenario, partition or None)


def _built_in(name: str, member: str) -> Recipe:
    if member != "navigation":
        raise UsageError(f"There is no environment {name!r}. Did you mean 'mava_ext/navigation'?")
    return recipes.FromJax(name, "navigation", "Navigation")


_LBF = _gymnasium_family("Level-based foraging", "lbforaging", "lbf", "Foraging-")
_RWARE = _gymnasium_family("Multi-robot warehouse", "rware", "rware", "rware-")
FAMILIES = {
    "mpe": _zoo_family("Multi-particle environments", "mpe2", "mpe2"),
    "sisl": _zoo_family("Cooperative control", "pettingzoo.sisl", "Box2D"),
    "butterfly": _zoo_family("Cooperative video games", "pettingzoo.butterfly", "pymunk"),
    "classic": _zoo_family("Board and card games", "pettingzoo.classic", "pygame"),
    "atari": _zoo_family("Multi-player Atari", "pettingzoo.atari", "multi_agent_ale_py"),
    "smax": _jax_family("StarCraft battles in JAX", "jaxmarl", "make_smax", "smax_maps"),
    "overcooked": _jax_family(
        "Overcooked in JAX", "jaxmarl", "make_overcooked", "overcooked_layouts"
    ),
    "lbf": _LBF,
    "lbf-jax": _port_family(_LBF, "foraging", "Foraging"),
    "rware": _RWARE,
    "rware-jax": _port_family(_RWARE, "warehouse", "Warehouse"),
    "mamujoco": Family(
        "Multi-agent MuJoCo",
        "gymnasium_robotics",
        ".[mujoco]",
        partial(list, recipes.MAMUJOCO_SPLITS),
        _mamujoco,
    ),
    "jaxmarl": _jax_family("JaxMARL's own ids", "jaxmarl", "make"),
    "gymnax": _jax_family("gymnax's own ids", "gymnax", "make"),
    "jumanji": _jax_family("Jumanji's own ids", "jumanji", "make", "names"),
    "pgx": _jax_family("Pgx's board and card games", "pgx", "make", "games"),
    "playground": dataclasses.replace(
        _jax_family("MuJoCo Playground's control suite", "playground", "make", "tasks"),
        needs="mujoco_playground",
    ),
    "mava_ext": Family("Built-in tasks", "mava_ext", ".", lambda: ["navigation"], _built_in),
}
_FORMS = (
    "ENV is a PettingZoo id (mpe/simple_spread), a Gymnasium id (Pendulum-v1), a factory "
    "(my_pkg.envs:make or my_env.py:MyEnv), or FAMILY/NAME (smax/2s3z). "
    "To list what is installed, run: mava-ext envs"
)


def look_up(name: str) -> Recipe:
    """The recipe for an ENV string. Raises `UsageError`, with near names, if there is none."""
    name = name.strip()
    if len(name) > _LONGEST_NAME or "\0" in name:
        raise UsageError(
            f"An environment's name has at most {_LONGEST_NAME:,} characters, and no null. {_FORMS}"
        )
    if name.startswith("<python"):
        raise UsageError(
            f"The environment {name} was a Python object, which has no name to build it from. "
            "Pass the factory again from Python, or name it as module:factory or file.py:factory."
        )
    if ":" in name:
        return _in_code(name)
    if name.endswith(".py"):
        raise UsageError(f"Name the class or function in the file too, such as {name}:MyEnv.")
    prefix, _, member = name.partition("/")
    family = FAMILIES.get(prefix)
    return family.recipe(name, member) if member and family else _published(name)


def _in_code(name: str) -> Recipe:
    location, _, attribute = name.rpartition(":")
    if location.endswith(".py"):
        location = str(Path(location).expanduser().resolve())
    elif not all(part.isidentifier() for part in location.split(".")):
        raise UsageError(f"{location!r} is neither a module nor a .py file. {_FORMS}")
    elif re.search(r"-v\d+$", attribute):
        # Gymnasium's own form: importing the module registers the id.
        load_module(location)
        entry = getattr(_published(attribute), "entry", None)
        if entry is not None:
            return recipes.FromRegistry(name, entry)
    return recipes.FromCode(f"{location}:{attribute}", location, attribute)


def _published(name: str) -> Recipe:
    stem, version = _split_version(name)
    known: _Catalogue = {}
    for catalogue in (_gymnasium_ids, _zoo_modules, _zoo_ids, _robotics_ids):
        known = catalogue() | known
        spellings = (stem, _zoo_spelling(stem), *(f"{family}/{stem}" for family in FAMILIES))
        for spelling in spellings:
            if spelling in known:
                return _choose_version(name, spelling, version, known[spelling])
    raise UsageError(f"There is no environment {name!r}. {_hint(stem, known)}")


def _split_version(name: str) -> tuple[str, int | None]:
    match = re.fullmatch(r"(.+)[-_]v(\d{1,9})", name)
    return (match[1], int(match[2])) if match else (name, None)


def _zoo_spelling(stem: str) -> str:
    """`mpe/simple_spread` for import paths such as `pettingzoo.mpe.simple_spread`."""
    return re.sub(r"^mpe2/", "mpe/", stem.replace(".", "/").removeprefix("pettingzoo/"))


def _choose_version(
    name: str, stem: str, version: int | None, versions: Mapping[int | None, Recipe]
) -> Recipe:
    if version in versions:
        return versions[version]
    newest = max(versions, key=lambda number: number or 0)
    if version is None:
        return versions[newest]
    installed = stem if newest is None else f"{stem}-v{newest}"
    raise UsageError(
        f"{name!r} asks for version {version}, but the installed one is {installed}. "
        f"Use that, or {stem} for whichever is installed."
    )


def _hint(stem: str, known: _Catalogue) -> str:
    names = {key: list(versions.values())[-1].name for key, versions in known.items()}
    prefix, slash, member = stem.partition("/")
    if slash and prefix not in FAMILIES:
        for family in difflib.get_close_matches(prefix.lower(), FAMILIES, n=1):
            return f"Did you mean {f'{family}/{member}'!r}?"
    # People leave out the family and get the case wrong, so neither counts against a match.
    by_tail = {key.rpartition("/")[2].lower(): name for key, name in reversed(names.items())}
    by_tail["navigation"] = "mava_ext/navigation"
    close = difflib.get_close_matches(stem.rpartition("/")[2].lower(), by_tail, n=3)
    if close and (member or prefix not in FAMILIES):
        return f"Did you mean {' or '.join(repr(by_tail[tail]) for tail in close)}?"
    if members := [name for name in names.values() if name.startswith(f"{prefix}/")]:
        return f"Choose from: {', '.join(members)}."
    if prefix in FAMILIES:
        return f"It is a family. To list its members, run: mava-ext envs {prefix}"
    return _FORMS


def _gymnasium_ids() -> _Catalogue:
    found: _Catalogue = {}
    for name, entry in gymnasium.registry.items():
        stem, version = _split_version(name)
        found.setdefault(stem, {})[version] = recipes.FromRegistry(name, entry)
    return found


def _zoo_modules() -> _Catalogue:
    """Read from the packages' folders, since PettingZoo has a registry only from 1.28."""
    found: _Catalogue = {}
    for prefix, family in FAMILIES.items():
        for module in _zoo_modules_in(family.package) if family.package else ():
            stem, version = _split_version(f"{prefix}/{module}")
            recipe = recipes.FromZoo(stem, f"{family.package}.{module}")
            found.setdefault(stem, {})[version] = recipe
    return found


def _zoo_modules_in(package: str) -> list[str]:
    spec = importlib.util.find_spec(package)
    modules = pkgutil.iter_modules(spec.submodule_search_locations if spec else [])
    return [module.name for module in modules if _split_version(module.name)[1] is not None]


def _zoo_ids() -> _Catalogue:
    """What other packages, or the user, have registered with PettingZoo."""
    import pettingzoo

    found: _Catalogue = {}
    for registry in ("aec_registry", "parallel_registry"):
        for name, entry in getattr(pettingzoo, registry, {}).items():
            stem, version = _split_version(name)
            found.setdefault(stem, {})[version] = recipes.FromRegistry(name, entry)
    return found


def _robotics_ids() -> _Catalogue:
    with contextlib.suppress(ImportError):
        importlib.import_module("gymnasium_robotics")
    return _gymnasium_ids()


class Listing(TypedDict):
    """What `mava-ext envs` reports of a family."""

    about: str
    installed: bool
    install: str
    """What to give `pip install`."""
    envs: list[str]
    """ENV strings; none unless the family is installed."""


def list_families(only: str | None = None) -> dict[str, Listing]:
    """Every family by name, or `only` that one, which must be installed."""
    names = [*FAMILIES, _GYMNASIUM]
    if only is None:
        return {name: _listing(name) for name in names}
    if only not in names:
        raise UsageError(f"There is no family {only!r}. {suggest(only, names)}")
    listing = _listing(only)
    if not listing["installed"]:
        raise UsageError(f"{only} is not installed. Run: pip install '{listing['install']}'")
    return {only: listing}


def _listing(name: str) -> Listing:
    if name == _GYMNASIUM:
        entries = gymnasium.registry.values()
        ids = [entry.id for entry in entries if str(entry.entry_point).startswith("gymnasium.")]
        return Listing(about="Single agents, by bare id", installed=True, install=name, envs=ids)
    family = FAMILIES[name]
    envs = [f"{name}/{member}" for member in family.members()] if family.installed else []
    return Listing(
        about=family.about, installed=family.installed, install=family.install, envs=envs
    )
