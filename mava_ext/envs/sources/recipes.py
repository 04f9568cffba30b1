"""Ways to build an environment. Each can be pickled, and imports nothing until it is used."""

import abc
import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Callable
from copy import deepcopy
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import gymnasium
from gymnasium.utils import EzPickle

from mava_ext._code import load_object
from mava_ext._extras import require
from mava_ext.envs import pictures
from mava_ext.envs.adapters.choose import as_jax_env, as_team
from mava_ext.envs.adapters.wrapped import layers
from mava_ext.envs.base import UserEnv
from mava_ext.errors import UsageError, suggest

Factory = Callable[..., UserEnv]

MAMUJOCO_SPLITS = (
    *("Ant-2x4", "Ant-2x4d", "Ant-4x2", "CoupledHalfCheetah-1p1", "HalfCheetah-2x3"),
    *("HalfCheetah-6x1", "Hopper-3x1", "Humanoid-9|8", "HumanoidStandup-9|8"),
    *("InvertedDoublePendulum", "InvertedPendulum", "ManySegmentAnt-2x3"),
    *("ManySegmentSwimmer-10x2", "Pusher-3p", "Reacher-2x1", "Swimmer-2x1", "Walker2d-2x3"),
)
"""MaMuJoCo has no list of its own. The ManySegment scenarios take other sizes too."""
_OWN_LIMITS = {"lbforaging": "max_episode_steps", "rware": "max_steps"}
"""The argument that sets the time limit of a library whose environments count their own steps."""
_DEEPEST = 3
"""How many levels of an object that cannot be copied are searched for attributes that can."""


@dataclasses.dataclass(frozen=True)
class Recipe(abc.ABC):
    name: str
    """The canonical ENV string."""
    published: ClassVar[bool] = True
    """Whether the code is a library's. A failure to build it then points at the arguments, and one
    that is in JAX is built once and copied."""
    factory_arguments: ClassVar[tuple[str, ...]] = ()
    """Arguments that the factory takes for itself, and does not pass to the constructor."""

    @property
    def takes_render_mode(self) -> bool:
        return True

    @property
    def needs_mujoco(self) -> bool:
        return False

    @abc.abstractmethod
    def factory(self) -> Factory:
        """The callable that builds the environment from the user's arguments."""

    def constructor(self) -> Factory:
        """The callable whose signature names the arguments."""
        return self.factory()


@dataclasses.dataclass(frozen=True)
class FromObject(Recipe):
    """A factory, or an `Instance` to copy."""

    target: Any
    published = False

    def factory(self) -> Factory:
        return _factory_for(self.target)


@dataclasses.dataclass(frozen=True)
class FromCode(Recipe):
    """A name in a module, or in the file at an absolute path."""

    home: str
    attribute: str
    published = False

    def factory(self) -> Factory:
        return _factory_for(load_object(self.home, self.attribute))


@dataclasses.dataclass(frozen=True)
class FromZoo(Recipe):
    """A module such as `mpe2.simple_spread_v4`."""

    module: str

    def factory(self) -> Factory:
        import pettingzoo

        # Where there is a registry, importing the module is deprecated. Its package fills it.
        importlib.import_module(self.module.rpartition(".")[0])
        versioned = f"{self.name}-v{self.module.rpartition('_v')[2]}"
        for registry in ("parallel_registry", "aec_registry"):
            if entry := getattr(pettingzoo, registry, {}).get(versioned):
                return entry.make
        module = importlib.import_module(self.module)
        return getattr(module, "parallel_env", module.env)

    def constructor(self) -> Factory:
        return getattr(importlib.import_module(self.module), "raw_env", self.factory())


@dataclasses.dataclass(frozen=True)
class FromRegistry(Recipe):
    """An entry of Gymnasium's or PettingZoo's registry, which a worker's own may lack."""

    entry: Any
    factory_arguments = ("max_episode_steps", "disable_env_checker")

    @property
    def takes_render_mode(self) -> bool:
        return str(self.entry.entry_point).partition(".")[0] not in pictures.GRIDWORLDS

    @property
    def needs_mujoco(self) -> bool:
        return "mujoco" in str(self.entry.entry_point)

    def factory(self) -> Factory:
        if not isinstance(self.entry, gymnasium.envs.registration.EnvSpec):
            return self.entry.make
        # Gymnasium's checker knows only single agents, and every value is checked here anyway.
        entry = dataclasses.replace(self.entry, disable_env_checker=True)
        own_limit = _OWN_LIMITS.get(str(entry.entry_point).partition(".")[0])
        return entry.make if own_limit is None else functools.partial(_with_limit, entry, own_limit)

    def constructor(self) -> Factory:
        creator = self.entry.entry_point
        if not callable(creator):
            creator = gymnasium.envs.registration.load_env_creator(creator)
        return functools.partial(creator, **getattr(self.entry, "kwargs", {}))


@dataclasses.dataclass(frozen=True)
class FromMaMuJoCo(Recipe):
    scenario: str
    partition: str | None

    def factory(self) -> Factory:
        make = self.constructor()

        def build(**args: Any) -> Any:
            try:
                return make(**args)
            except Exception as error:
                if isinstance(error, IndexError) and self.scenario == "CoupledHalfCheetah":
                    raise UsageError(
                        f"MaMuJoCo cannot build {self.name!r}: it reads the tendon's Jacobian as "
                        "a matrix, and the installed MuJoCo stores it flat."
                    ) from error
                # It raises a plain Exception for a partition that it does not know.
                if type(error) not in (Exception, NotImplementedError):
                    raise
                hint = suggest(self.name.partition("/")[2], MAMUJOCO_SPLITS)
                raise UsageError(f"MaMuJoCo cannot build {self.name!r}: {error}. {hint}") from error

        return build

    def constructor(self) -> Factory:
        require("mujoco", "mujoco")
        make = require("gymnasium_robotics", "mujoco").mamujoco_v1.parallel_env
        return functools.partial(make, self.scenario, self.partition)


@dataclasses.dataclass(frozen=True)
class FromJax(Recipe):
    """A function of one of this package's JAX modules, and its leading arguments."""

    module: str
    function: str
    leading: tuple[str, ...] = ()
    takes_render_mode = False

    def factory(self) -> Factory:
        module = importlib.import_module(f"mava_ext.envs.{self.module}")
        return functools.partial(getattr(module, self.function), *self.leading)


@dataclasses.dataclass(frozen=True)
class FromPort(Recipe):
    """A class in `mava_ext.envs.ports`, which copies the settings and the spec of `original`."""

    original: Recipe
    module: str
    cls: str
    takes_render_mode = False

    def factory(self) -> Factory:
        port = load_object(f"mava_ext.envs.ports.{self.module}", self.cls)

        def build(**args: Any) -> UserEnv:
            env = self.original.factory()(**args)
            with contextlib.closing(as_team(env, "simultaneous")) as team:
                built = port(env.unwrapped, team.spec)
                built.episode_limit = team.episode_limit
                return built

        return build

    def constructor(self) -> Factory:
        return self.original.constructor()


def _with_limit(entry: Any, own_limit: str, /, **args: Any) -> UserEnv:
    """Gymnasium keeps `max_episode_steps` for a wrapper, which cannot lengthen an episode."""
    if (steps := args.get("max_episode_steps")) is not None:
        if isinstance(steps, bool) or not isinstance(steps, Integral) or int(steps) < 1:
            raise UsageError(
                f"max_episode_steps should be a whole number above 0; it is {steps!r}."
            )
        entry = dataclasses.replace(entry, kwargs={**entry.kwargs, own_limit: steps})
    return entry.make(**args)


def _factory_for(target: Any) -> Factory:
    if isinstance(target, Instance):
        return target.copy
    return Instance(target).copy if is_instance(target) else target


class Instance:
    """Holds a built environment. Pickled or copied, it gives one with the same edits.

    Gymnasium's `EzPickle`, which MuJoCo's and PettingZoo's environments use, copies one by calling
    its constructor again. So its attributes travel beside it, and are put back on the copy.
    """

    def __init__(self, env: UserEnv, edits: "list[tuple[Any, _Attributes]] | None" = None) -> None:
        self.env = env
        for layer, attributes in edits or ():
            attributes.put_on(layer)

    def __reduce__(self) -> tuple[Any, ...]:
        env = as_jax_env(self.env)
        nested = list(layers(env))
        edits = [
            (layer, _attributes(layer, nested[: index + 1]))
            for index, layer in enumerate(nested)
            if isinstance(layer, EzPickle)
        ]
        return Instance, (env, edits)

    def copy(self) -> UserEnv:
        try:
            return deepcopy(self).env
        except Exception as error:
            raise UsageError(
                f"This {type(self.env).__name__} cannot be copied ({error}), and several are "
                "needed. Pass a function that builds it instead."
            ) from error


def is_instance(env: UserEnv) -> bool:
    """Whether `env` is an object that is already built, as opposed to a name or a factory."""
    if isinstance(env, str | type):
        return False
    return hasattr(env, "step") or not callable(env)


class _Attributes(NamedTuple):
    whole: dict[str, Any]
    """Those that can be copied."""
    partial: "dict[str, _Attributes]"
    """What can be copied of the others, such as an object that holds a physics engine."""

    def put_on(self, target: Any) -> None:
        vars(target).update(self.whole)
        for name, attributes in self.partial.items():
            if hasattr(vars(target).get(name), "__dict__"):
                attributes.put_on(vars(target)[name])


def _attributes(holder: Any, envs: list[Any], depth: int = 1) -> _Attributes:
    """An attribute may point back at `envs`, which are copied anyway."""
    found = _Attributes({}, {})
    for name, value in vars(holder).items():
        try:
            deepcopy(value, {id(env): env for env in envs})
            found.whole[name] = value
        except Exception:
            if hasattr(value, "__dict__") and depth < _DEEPEST:
                found.partial[name] = _attributes(value, envs, depth + 1)
    return found
