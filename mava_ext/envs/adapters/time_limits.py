"""The time limits that published environments state, each in its own way."""

from numbers import Integral
from typing import Any

# These report their time limit as a termination, which would teach that time runs out.
_LIMIT_AS_TERMINATION = ("multiwalker_v9", "lbforaging", "rware")
# What PettingZoo, SMAC, Flatland, Gym and others call their limit.
_LIMIT_FIELDS = (
    "max_cycles",
    "episode_limit",
    "_max_episode_steps",
    "max_episode_steps",
    "max_steps",
)
_DEEPEST = 32


def stated_limit(env: Any) -> int | None:
    """The most steps in an episode. Only known libraries are believed about their own fields."""
    registered = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    return min(filter(None, (registered, _built_in_limit(env))), default=None)


def limit_flagged_as_termination(env: Any) -> int | None:
    """The step at which `env` sets `terminated` though only time has run out, if there is one."""
    name = (getattr(env, "metadata", None) or {}).get("name")
    known = name in _LIMIT_AS_TERMINATION or library_of(env) in _LIMIT_AS_TERMINATION
    return _built_in_limit(env) if known else None


def limit_inside_mava(env: Any) -> int | None:
    """The first time limit to run out, of an id-mava wrapper and the environments inside it."""
    limits = []
    for _ in range(_DEEPEST):
        if not hasattr(env, "step"):
            break
        limits += [getattr(env, name, None) for name in _LIMIT_FIELDS]
        fields = getattr(env, "__dict__", {})
        inner = (fields.get(name) for name in ("_environment", "environment", "env", "aec_env"))
        env = next((x for x in inner if x is not None), None)
    return min((int(x) for x in limits if isinstance(x, Integral) and int(x) > 0), default=None)


def library_of(env: Any) -> str:
    """The package that defines the class of the environment inside all wrappers."""
    return type(getattr(env, "unwrapped", env)).__module__.partition(".")[0]


def _built_in_limit(env: Any) -> int | None:
    core, library = getattr(env, "unwrapped", env), library_of(env)
    if library == "gymnasium_robotics" and hasattr(core, "single_agent_env"):
        return getattr(core.single_agent_env.spec, "max_episode_steps", None)
    if library == "lbforaging":
        return int(core._max_episode_steps)
    if library == "rware":
        return core.max_steps
    if library in ("pettingzoo", "mpe2"):
        for holder in (core, getattr(core, "env", core)):
            if hasattr(holder, "max_cycles"):
                return int(holder.max_cycles)
    return None
