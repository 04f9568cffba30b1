"""Where environments come from: a name, a factory, or an instance to copy."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import logging
import operator
import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium

from mava_ext.envs.adapters.choose import KindOrAuto, as_jax_env, as_team
from mava_ext.envs.adapters.gym_api import has_seed_method, takes_seed
from mava_ext.envs.adapters.mava_style import MavaTeam
from mava_ext.envs.adapters.normalisers import WrapperStatistics
from mava_ext.envs.adapters.supersuit import teams_in
from mava_ext.envs.adapters.trials import sampled_spec
from mava_ext.envs.adapters.wrapped import WrappedEnv, close_if_able, wrapper_stacks
from mava_ext.envs.base import Statistics, TeamEnv, UserEnv
from mava_ext.envs.faults import DEFAULT_TIMEOUT, Guard
from mava_ext.envs.quiet import stdout_to_stderr
from mava_ext.envs.sources.lookup import FAMILIES, look_up
from mava_ext.envs.sources.recipes import FromObject, Instance, Recipe, is_instance
from mava_ext.errors import UsageError, suggest
from mava_ext.specs.team import TeamSpec, check_team_size

log = logging.getLogger("mava_ext")

# The arguments with which published environments count their agents.
_TEAM_SIZES = (
    *("N", "agents", "n_agents", "num_agents", "players", "num_allies", "num_enemies"),
    *("num_good", "num_good_agents", "num_adversaries", "n_pursuers", "n_walkers", "n_pistons"),
)


class _Stepping(NamedTuple):
    is_jax: bool = False
    copies: int | None = None


@dataclasses.dataclass(frozen=True)
class EnvSource:
    """Builds any number of one environment, here or, through `cloudpickle`, in another process."""

    env: Any
    """An ENV string, a factory, or an instance, which is copied for each use."""
    args: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    kind: KindOrAuto = "auto"
    """The setting `env_kind`."""
    isolated: bool = False
    """The setting `env_isolated`."""
    timeout: float = DEFAULT_TIMEOUT
    """Seconds after which a reset or a step counts as hung."""
    start_timeout: float = DEFAULT_TIMEOUT
    """The same, for building the environment and trying it out."""
    statistics: Statistics = dataclasses.field(default_factory=dict, compare=False)
    """What each copy's wrappers start with, such as the running mean from training."""
    frozen: bool = False
    """Whether the wrappers keep those statistics as they are."""

    def __post_init__(self) -> None:
        if isinstance(self.env, os.PathLike):
            object.__setattr__(self, "env", os.fspath(self.env))
        object.__setattr__(self, "args", dict(self.args))
        # A library would spend minutes and gigabytes on such a team before its spec was read.
        for name in _TEAM_SIZES if isinstance(self.env, str) and ":" not in self.env else ():
            if isinstance(self.args.get(name), int):
                check_team_size(self.args[name])
        if self.args and is_instance(self.env):
            raise UsageError(
                f"This environment is already built, so it cannot take {', '.join(self.args)}. "
                "Pass its name or a factory instead."
            )

    def __getstate__(self) -> dict[str, Any]:
        """An instance is pickled through its recipe, which keeps changes to its attributes."""
        state = {**vars(self), "_spare": []}
        if not is_instance(self.env):
            return state
        return {**state, "env": None, "_recipe": self._recipe}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.env is None:
            vars(self)["env"] = state["_recipe"].target.env

    @property
    def name(self) -> str:
        """The canonical ENV string, or `<python: ...>` for an object that has none."""
        return self._recipe.name

    @property
    def is_jax(self) -> bool:
        """Whether it builds a `JaxEnv`."""
        return self._stepping.is_jax

    @property
    def copies(self) -> int | None:
        """How many copies it steps at once, if it builds a vector environment."""
        return self._stepping.copies

    @functools.cached_property
    def _stepping(self) -> _Stepping:
        if self.isolated:
            return _Stepping()
        try:
            built = self.build()
        except UsageError:
            raise
        except Exception:
            return _Stepping()  # Only `make` can build it, in another process.
        if getattr(built, "is_jax_env", False):
            return _Stepping(is_jax=True)
        copies = built.num_envs if isinstance(built, gymnasium.vector.VectorEnv) else None
        with stdout_to_stderr():
            close_if_able(built)
        return _Stepping(copies=copies)

    def with_args(self, args: Mapping[str, Any]) -> "EnvSource":
        """The same source with `args` on top of its own."""
        return dataclasses.replace(self, args={**self.args, **args}) if args else self

    def with_statistics(self, statistics: Statistics, frozen: bool) -> "EnvSource":
        """The same source, whose wrappers start with `statistics`."""
        if not (statistics or self.statistics):
            return self
        source = dataclasses.replace(self, statistics=dict(statistics), frozen=frozen)
        vars(source)["_recipe"] = self._recipe  # Another process may not know the name.
        return source

    def build(self, render: bool = False) -> UserEnv:
        """A new environment, as its own library makes it."""
        built = self._build(render)
        for stack in wrapper_stacks(built) if self.statistics else ():
            WrapperStatistics(stack).write(self.statistics, self.frozen)
        return built

    def _build(self, render: bool) -> UserEnv:
        with stdout_to_stderr(), Guard(self.start_timeout, "timeouts.start"):
            if render and self._recipe.takes_render_mode:
                # With no screen to be had, pygame must not look for one.
                if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}:
                    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
                # It may take no render_mode. Any other fault comes up again below.
                with contextlib.suppress(Exception):
                    args = {**self.args, "render_mode": "rgb_array"}
                    return teams_in(self._recipe.factory()(**args))[0]
            if not self._spare:
                self._spare.extend(teams_in(self._construct()))
            built = as_jax_env(self._spare.pop())
            if self._recipe.published and getattr(built, "is_jax_env", False):
                # It has no state, and its copies share what its library has already traced.
                self._spare.append(copy.copy(built))
            return built

    @functools.cached_property
    def _spare(self) -> list[UserEnv]:
        """Copies that are built but not yet used, since SuperSuit builds many at once."""
        return []

    def make(self, render: bool = False, like: TeamSpec | None = None) -> TeamEnv:
        """A new environment as a team. With `render`, it draws pictures if it can.

        It is read in the same way as the environment of the spec `like`. Without one, it is tried
        out first. If it cannot be built in this process, it is built in one of its own.
        """
        if self.isolated or (like and like.isolated):
            return self.make_isolated(render, like)
        try:
            built = self.build(render)
        except (UsageError, ImportError, TypeError):
            raise
        except Exception:
            with contextlib.suppress(Exception):
                return self.make_isolated(render, like)
            raise
        return self._as_team(built, like)

    def make_isolated(self, render: bool = False, like: TeamSpec | None = None) -> TeamEnv:
        """`make`, in a new process."""
        from mava_ext.envs.workers.process import SECONDS_TO_START, IsolatedEnv

        with Guard(self.start_timeout + SECONDS_TO_START, "timeouts.start"):
            return IsolatedEnv(functools.partial(self._make_here, render, like), self.name)

    def probe(self, like: TeamSpec | None = None) -> tuple[TeamSpec, int | None]:
        """The spec of a spare copy, and the most steps in an episode if the environment says."""
        return self._first_probe if like is None else self._probe(like)

    @functools.cached_property
    def _first_probe(self) -> tuple[TeamSpec, int | None]:
        return self._probe(None)

    def _probe(self, like: TeamSpec | None) -> tuple[TeamSpec, int | None]:
        with contextlib.closing(self.make(like=like)) as team:
            return team.spec, team.episode_limit

    def _make_here(self, render: bool, like: TeamSpec | None) -> TeamEnv:
        return self._as_team(self.build(render), like)

    def _as_team(self, built: UserEnv, like: TeamSpec | None) -> TeamEnv:
        with stdout_to_stderr(), Guard(self.start_timeout, "timeouts.start"):
            team = as_team(built, like.kind if like else self.kind)
            if like is None and self.kind not in ("auto", team.spec.kind):
                raise UsageError(
                    f"env_kind is {self.kind!r}, but {self.name} can only be read as "
                    f"{team.spec.kind!r}."
                )
            if not isinstance(team, WrappedEnv):
                team.spec = team.spec.read_like(like) if like else team.spec_with_masks()
            elif like:
                team.spec = team.spec.read_like(like)
            else:
                team.spec = dataclasses.replace(sampled_spec(team), isolated=self.isolated)
                self._warn_about_seeds(team)
            return team

    def _warn_about_seeds(self, team: WrappedEnv) -> None:
        if not (has_seed_method(team.env) or isinstance(team, MavaTeam) or takes_seed(team.env)):
            log.warning(
                "The reset() of %s takes no seed, and it has no seed() method, so a run repeats "
                "exactly only if the environment has no randomness.",
                self.name,
            )

    @functools.cached_property
    def _recipe(self) -> Recipe:
        if not isinstance(self.env, str):
            target = Instance(self.env) if is_instance(self.env) else self.env
            return FromObject(_name_of(self.env), target)
        with stdout_to_stderr():
            return look_up(self.env)

    def _construct(self) -> UserEnv:
        try:
            return self._recipe.factory()(**self.args)
        except UsageError:
            raise
        except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
            if not self._recipe.published:
                raise
            raise UsageError(f"{self.name} cannot be loaded: {self._to_install(error)}") from error
        except (TypeError, ValueError, AssertionError) as error:
            unchecked = isinstance(error, TypeError) and not self._check_arguments()
            if not (self.args and (self._recipe.published or unchecked)):
                raise
            given = ", ".join(f"{key}={value!r}" for key, value in self.args.items())
            raise UsageError(f"{self.name} cannot be built with {given}: {error}") from error

    def _check_arguments(self) -> bool:
        """Refuses names that do not fit the constructor's signature. False if it takes any name."""
        try:
            parameters = inspect.signature(self._recipe.constructor()).parameters.values()
        except (TypeError, ValueError):
            return False
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
        for name in () if takes_any else self.args:
            if name not in named and name not in self._recipe.factory_arguments:
                hint = f" {suggest(name, named)}" if named else ""
                raise UsageError(f"{self.name} takes no argument {name!r}.{hint}")
        for name, parameter in named.items():
            if parameter.default is parameter.empty and name not in self.args:
                raise UsageError(
                    f"{self.name} needs the argument {name!r}: add --env-arg {name}=VALUE."
                )
        return not takes_any

    def _to_install(self, error: Exception) -> str:
        cause = str(error).rstrip(".")
        if family := FAMILIES.get(self.name.partition("/")[0]):
            return f"{cause}. Run: pip install '{family.install}'"
        if self._recipe.needs_mujoco:
            return "MuJoCo is an extra. In the mava-ext checkout, run: pip install '.[mujoco]'"
        return f"{cause}."


def make_spec(env: Any, /, **env_args: Any) -> TeamSpec:
    """Describes an environment's agents: their ids, groups, observations and actions.

    Args:
        env: An environment, an ENV string, a factory, or id-mava's `MAEnvironmentSpec`.
        **env_args: Arguments for its constructor.

    Returns:
        The spec from which signatures, adders and networks are derived.

    Example:
        >>> mava_ext.make_spec("mpe/simple_spread", N=2).get_agent_ids()
        ['agent_0', 'agent_1']
    """
    if is_instance(env) and hasattr(env, "get_agent_specs") and not hasattr(env, "step"):
        if env_args:
            raise UsageError(f"A spec takes no environment arguments: {', '.join(env_args)}.")
        return TeamSpec.from_mava(env)
    source = env if isinstance(env, EnvSource) and not env_args else EnvSource(env, env_args)
    try:
        return source.probe()[0]
    except UsageError:
        if not is_instance(source.env):
            raise
    with stdout_to_stderr():
        return as_team(source.env).spec  # It cannot be copied, and is not ours to close.


def _name_of(env: Any) -> str:
    if not is_instance(env):
        module, name = getattr(env, "__module__", None) or "", getattr(env, "__qualname__", "")
        # Another process has another __main__, and finds only what a module really holds.
        with contextlib.suppress(AttributeError, KeyError):
            if module != "__main__" and operator.attrgetter(name)(sys.modules[module]) == env:
                return f"{module}:{name}"
    return f"<python: {getattr(env, '__qualname__', type(env).__qualname__)}>"
