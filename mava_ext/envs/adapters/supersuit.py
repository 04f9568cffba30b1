"""SuperSuit's vector environments, read as the PettingZoo teams that they hold.

They have a row for each agent of each copy, and lose the agents' ids and the global state. Their
step is a Python loop over the teams, so stepping those directly costs no more.
"""

from mava_ext.envs.base import UserEnv
from mava_ext.errors import UsageError


def teams_in(env: UserEnv) -> list[UserEnv]:
    """The equal teams inside one of SuperSuit's vector environments; anything else, alone."""
    if not type(env).__module__.startswith("supersuit.vector"):
        return [env]
    if hasattr(env, "par_env"):
        return [env.par_env]
    if hasattr(env, "vec_envs"):
        return [team for part in env.vec_envs for team in teams_in(part)]
    if hasattr(env, "venv"):  # Its form for Stable-Baselines.
        return teams_in(env.venv)
    raise UsageError(
        f"SuperSuit's {type(env).__name__} does not say which of its rows form a team. Build it "
        "from a PettingZoo environment with num_cpus=0, and set env_workers to use more cores."
    )
