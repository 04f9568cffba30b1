"""Chooses the adapter for an environment by what it offers, whatever it inherits from."""

import contextlib
import importlib
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, Literal

import dm_env
import gymnasium

from mava_ext.envs.adapters import trials
from mava_ext.envs.adapters.by_agent import CycleTeam, DictEnv, MoverTeam, PackedEnv, ParallelTeam
from mava_ext.envs.adapters.gym_api import GymApi
from mava_ext.envs.adapters.in_lists import HarlTeam, PymarlTeam, has_harl_form, has_pymarl_form
from mava_ext.envs.adapters.mava_style import MavaTeam
from mava_ext.envs.adapters.single import GymnasiumTeam
from mava_ext.envs.adapters.turn_based import TurnBasedTeam
from mava_ext.envs.adapters.wrapped import inherits_from, library_of
from mava_ext.envs.adapters.zoo_specs import spec_from_spaces
from mava_ext.envs.base import TeamEnv, UserEnv
from mava_ext.errors import UsageError
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import Kind, check_team_size

KindOrAuto = Kind | Literal["auto"]
_PYTHON_ENVS = (gymnasium.Env, gymnasium.vector.VectorEnv, dm_env.Environment)
"""JAX libraries wrap their environments as these too."""
_BY_POSITION = (gymnasium.spaces.Tuple, tuple, list)


def as_jax_env(env: UserEnv) -> Any:
    """An environment of JaxMARL, gymnax or Jumanji as a `JaxEnv`; anything else as it is."""
    if getattr(env, "is_jax_env", False) or isinstance(env, _PYTHON_ENVS):
        return env
    if inherits_from(env, "jaxmarl"):
        return _adapter("jaxmarl").wrap(env)
    if isinstance(env, tuple) and len(env) == 2 and _has_methods(env[0], "step_env"):
        return _adapter("gymnax").wrap(*env)  # What `gymnax.make` returns.
    if _has_methods(env, "reset_env", "step_env") and hasattr(env, "default_params"):
        return _adapter("gymnax").wrap(env)
    return _adapter("jumanji").wrap(env) if inherits_from(env, "jumanji") else env


def as_team(env: UserEnv, kind: KindOrAuto = "auto") -> TeamEnv:
    """`env` in its adapter. Where it can be read in several ways, `kind` chooses.

    With `auto`, a few trial moves choose, so `env` may have been reset and stepped.
    """
    env = as_jax_env(env)
    if isinstance(env, TeamEnv):
        return env
    if getattr(env, "is_jax_env", False):
        return importlib.import_module("mava_ext.envs.jax_host").HostedJaxEnv(env)
    if isinstance(env, gymnasium.vector.VectorEnv):
        from mava_ext.envs.vector.first_copy import FirstCopy

        return FirstCopy(env)
    if _has_methods(env, "step_async", "step_wait"):
        raise UsageError(
            f"{type(env).__name__} is a vector environment, but not one of Gymnasium's. Give a "
            "VectorEnv, or a single environment: the setting num_envs makes copies."
        )
    if _has_methods(env, "init", "step", "observe") and hasattr(env, "num_players"):
        return _adapter("pgx").PgxTeam(env)
    if _has_methods(env, "reset", "step"):
        if has_harl_form(env):
            return HarlTeam(env)
        if has_pymarl_form(env):
            return PymarlTeam(env)
        if _has_methods(env, "observation_spec", "action_spec"):
            return MavaTeam(env)
        if _has_methods(env, "last", "observe"):
            return _from_aec(env, kind)
        if _names_its_agents(env):
            return _from_dicts(DictEnv(env), kind)
        if all(space is not None for space in _declared_spaces(env)):
            return _from_gymnasium(env, kind)
    raise UsageError(
        f"An object of type {type(env).__name__} is not an environment. It needs reset(), step() "
        "and spaces, as in PettingZoo or Gymnasium, or specs by agent, as in id-mava, or "
        "get_obs() and get_avail_actions(), as in PyMARL."
    )


def _adapter(library: str) -> ModuleType:
    """These adapters import JAX, which a worker process can otherwise do without."""
    return importlib.import_module(f"mava_ext.envs.adapters.{library}")


def _has_methods(env: UserEnv, *methods: str) -> bool:
    return all(callable(getattr(env, method, None)) for method in methods)


def _names_its_agents(env: UserEnv) -> bool:
    if _has_methods(env, "observation_space"):
        return True
    if isinstance(_declared_spaces(env)[1], tuple | list):
        return False
    signs = (getattr(env, name, None) for name in ("possible_agents", "observation_spaces"))
    return any(sign is not None and len(sign) for sign in signs)


def _from_aec(env: UserEnv, kind: KindOrAuto) -> TeamEnv:
    says_parallel = (getattr(env, "metadata", None) or {}).get("is_parallelizable")
    if kind == "turn_based" or not says_parallel:
        return TurnBasedTeam(env)
    # The flag is often copied from a tutorial, along with the rest of the metadata.
    trusted = kind != "auto" or library_of(env) in ("pettingzoo", "mpe2")
    if not (trusted or trials.moves_in_cycles(TurnBasedTeam(env))):
        return TurnBasedTeam(env)
    return CycleTeam(env)


def _from_dicts(team: DictEnv, kind: KindOrAuto) -> TeamEnv:
    if kind == "turn_based" or (kind == "auto" and trials.takes_turns(team)):
        return MoverTeam(team)
    return ParallelTeam(team)


def _from_gymnasium(env: UserEnv, kind: KindOrAuto) -> TeamEnv:
    could_be_one = all(isinstance(space, gymnasium.Space) for space in _declared_spaces(env))
    try:
        team = _split_by_spaces(env)
    except UsageError:
        if not could_be_one:
            raise
        team = None  # A part that is no agent's space may be an entry that one agent leaves out.
    if team and could_be_one:
        if kind == "single" or (kind == "auto" and not trials.rewards_each_agent(team)):
            return GymnasiumTeam(env, parts=len(team.spec.agents))
    elif not team and kind != "single":
        team = _split_by_observations(env)
    return _from_dicts(team, kind) if team else GymnasiumTeam(env)


def _declared_spaces(env: UserEnv) -> tuple[Any, Any]:
    """The observation and action spaces, under either of their usual names."""
    observation, action = (
        getattr(env, f"{field}_space", getattr(env, f"{field}_spaces", None))
        for field in ("observation", "action")
    )
    return observation, action


def _split_by_spaces(env: UserEnv) -> PackedEnv | None:
    """The team, if observations and actions have matching parts: one for each agent."""
    observation, action = _declared_spaces(env)
    if isinstance(observation, _BY_POSITION) and isinstance(action, _BY_POSITION):
        if len(observation) != len(action) or not len(action):
            return None
        check_team_size(len(action))
        pairs = {f"agent_{i}": (observation[i], action[i]) for i in range(len(action))}
        container = "list" if isinstance(action, list) else "tuple"
        return PackedEnv(env, spec_from_spaces(pairs, container=container))
    if not (isinstance(observation, Mapping) and isinstance(action, Mapping)):
        return None
    if not len(action) or set(observation) != set(action):
        return None
    return PackedEnv(env, spec_from_spaces({a: (observation[a], action[a]) for a in action}))


def _split_by_observations(env: UserEnv) -> PackedEnv | None:
    """The team, if the spaces are those of one agent and `reset` gives a dict by agent."""
    pair, first = _declared_spaces(env), None
    with contextlib.suppress(Exception, SystemExit):  # The real run reports it.
        first = GymApi(env).reset(0)[0]
    if not (isinstance(first, Mapping) and first):
        return None
    own = getattr(pair[0], "feature_space", pair[0])  # A stacked Sequence has its element's keys.
    if isinstance(own, Mapping) and set(first) & set(own):
        return None

    def team_of(agents: Iterable[AgentId]) -> PackedEnv:
        return PackedEnv(env, spec_from_spaces(dict.fromkeys(agents, pair)))

    # RLlib keeps its ids in a set, whose order changes from one process to the next.
    announced = sorted(getattr(env, "_agent_ids", None) or (), key=str)
    return team_of([*(trials.watch_turns(team_of(first))[0] or first), *announced])
