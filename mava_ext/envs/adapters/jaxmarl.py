"""JaxMARL's environments as `JaxEnv`s: by id, by SMAX map, by Overcooked layout, or as objects."""

import contextlib
import inspect
import io
import sys
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from mava_ext._extras import require
from mava_ext.envs.adapters import jaxmarl_families as families
from mava_ext.envs.base import UserEnv
from mava_ext.envs.jax_env import JaxEnv
from mava_ext.errors import UsageError, suggest

# The settings of JaxMARL's published baselines.
_SMAX_DEFAULTS = {"see_enemy_actions": True, "walls_cause_death": True, "attack_mode": "closest"}
# MPE reads these out of **kwargs, and silently drops whatever else is there.
_MPE_OPTIONS = ("damping", "contact_force", "contact_margin")
# By the name of a JaxMARL class that the environment derives from.
_ADAPTERS = {
    "SimpleMPE": families.MpeAdapter,
    "SMAX": families.SmaxAdapter,
    "EnemySMAX": families.EnemySmaxAdapter,
    "Overcooked": families.OvercookedAdapter,
    "JaxNav": families.JaxNavAdapter,
    "HanabiEnv": families.HanabiAdapter,
    # Its deadline is a rule of the riddle, after which nothing can be won.
    "SwitchRiddle": families.Adapter,
}


def make(name: str, **args: Any) -> JaxEnv:
    """The environment that JaxMARL registers as `name`, built with `args`."""
    library = _import("jaxmarl")
    if name not in library.registered_envs:
        hint = suggest(name, library.registered_envs)
        raise UsageError(f"JaxMARL has no environment {name!r}. {hint}")
    if not name.startswith("MPE_"):
        return wrap(_build(name, name, args))
    args = _from_mpe2(name, args)
    env = _build(name, name, args)
    _check_mpe_arguments(name, env, args)
    return wrap(env)


def smax_maps() -> list[str]:
    """The maps that `make_smax` takes, including any that the user has registered with JaxMARL."""
    return list(_import("jaxmarl.environments.smax.smax_env").MAP_NAME_TO_SCENARIO)


def make_smax(map: str, /, entities: bool = False, **args: Any) -> JaxEnv:
    """A battle against SMAX's scripted enemy, such as `make_smax("2s3z", max_steps=200)`.

    With `entities`, an observation is a Dict of `own`, `allies` and `enemies`.
    """
    if map not in smax_maps():
        raise UsageError(f"SMAX has no map {map!r}. {suggest(map, smax_maps())}")
    smax = _import("jaxmarl.environments.smax")
    from_map = ("scenario", "num_allies", "num_enemies")
    _check_arguments(f"smax/{map}", args, from_map, smax.SMAX, smax.HeuristicEnemySMAX)
    fixed = _SMAX_DEFAULTS | {"scenario": smax.map_name_to_scenario(map)}
    env = _build(f"smax/{map}", "HeuristicEnemySMAX", args, fixed)
    return families.SmaxEntities(env) if entities else wrap(env)


def overcooked_layouts() -> list[str]:
    """The layouts that `make_overcooked` takes."""
    return list(_import("jaxmarl.environments.overcooked").overcooked_layouts)


def make_overcooked(layout: str, /, **args: Any) -> JaxEnv:
    """Two cooks for 400 steps, such as `make_overcooked("cramped_room", random_reset=True)`."""
    if layout not in overcooked_layouts():
        hint = suggest(layout, overcooked_layouts())
        raise UsageError(f"Overcooked has no layout {layout!r}. {hint}")
    overcooked = _import("jaxmarl.environments.overcooked")
    _check_arguments(f"overcooked/{layout}", args, ("layout",), overcooked.Overcooked)
    fixed = {"layout": overcooked.overcooked_layouts[layout]}
    return wrap(_build(f"overcooked/{layout}", "overcooked", args, fixed))


def wrap(env: UserEnv) -> JaxEnv:
    """A JaxMARL environment object as a `JaxEnv`, such as `wrap(jaxmarl.make("hanabi"))`."""
    name, classes = type(env).__name__, [cls.__name__ for cls in type(env).__mro__]
    if "JaxMARLWrapper" in classes:
        if name.endswith("LogWrapper"):  # These only count returns, as a run does anyway.
            return wrap(env._env)
        raise UsageError(
            f"JaxMARL's {name} wraps `step`, which resets by itself and loses the final "
            "observation. Pass the environment inside it, or make the change in `step_env`."
        )
    for cls in classes:
        if cls in _ADAPTERS:
            return _ADAPTERS[cls](env)
    if not hasattr(env, "max_steps"):
        raise UsageError(
            f"JaxMARL's {name} is not supported: it has no max_steps, so its time limit cannot "
            "be told from termination. Wrap it in a mava_ext.envs.jax_env.JaxEnv of your own."
        )
    return families.TimedAdapter(env)


def _import(module: str) -> ModuleType:
    with contextlib.nullcontext() if "jaxmarl" in sys.modules else _silenced():
        return require(module, "jaxmarl")


def _build(name: str, id: str, args: dict[str, Any], defaults: dict[str, Any] | None = None) -> Any:
    library = _import("jaxmarl")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "OvercookedV2 is now released")
        try:
            return library.make(id, **(defaults or {}) | args)
        except (AssertionError, ImportError, NotImplementedError, TypeError, ValueError) as error:
            raise UsageError(f"JaxMARL cannot make {name} with {args}: {error}") from error


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """As it is imported, JaxMARL sets both streams to the process's original ones, then prints."""
    saved = {name: getattr(sys, name) for name in ("stdout", "stderr", "__stdout__")}
    vars(sys).update(dict.fromkeys(("stdout", "__stdout__"), io.StringIO()))
    try:
        yield
    finally:
        vars(sys).update(saved)


def _parameters(*classes: type) -> set[str]:
    found = (p for cls in classes for p in inspect.signature(cls).parameters.values())
    return {p.name for p in found if p.kind is not p.VAR_KEYWORD}


def _check_arguments(
    name: str, args: dict[str, Any], set_by_name: tuple[str, ...], *classes: type
) -> None:
    known = sorted(_parameters(*classes) - set(set_by_name))
    for argument in args:
        if argument in set_by_name:
            raise UsageError(f"The name {name} already sets {argument}. Leave that argument out.")
        if argument not in known:
            raise UsageError(f"{name} has no argument {argument!r}. {suggest(argument, known)}")


def _from_mpe2(name: str, args: dict[str, Any]) -> dict[str, Any]:
    """Accepts mpe2's names too, so that one set of arguments serves the port and the original."""
    args = dict(args)
    if "continuous_actions" in args:
        args["action_type"] = "Continuous" if args.pop("continuous_actions") else "Discrete"
    if "max_cycles" in args:
        args["max_steps"] = args.pop("max_cycles")
    if "N" in args and "simple_spread" in name:
        args["num_agents"] = args["num_landmarks"] = args.pop("N")
    return args


def _check_mpe_arguments(name: str, env: UserEnv, args: dict[str, Any]) -> None:
    known = _parameters(*type(env).__mro__[:-1]) | set(_MPE_OPTIONS)
    for argument in args:
        # Arrays for each entity, such as `accel`, are stored under their own names.
        if argument not in known and getattr(env, argument, None) is not args[argument]:
            hint = suggest(argument, sorted(known))
            raise UsageError(f"JaxMARL's {name} has no argument {argument!r}. {hint}")
