"""Where EnvPool departs from Gymnasium's `VectorEnv`."""

from mava_ext.envs.adapters.wrapped import inherits_from
from mava_ext.envs.base import UserEnv
from mava_ext.errors import UsageError

ROW_IDS = ("env_id", "players")
"""The entries of its info that only number the rows."""


def is_pool(env: UserEnv) -> bool:
    return inherits_from(env, "envpool")


def check(pool: UserEnv) -> None:
    if pool.is_async or pool.config["max_num_players"] > 1:
        raise UsageError(
            "EnvPool must step all its copies together, with one player in each. Leave out "
            "batch_size and max_num_players."
        )


def with_seed(pool: UserEnv, seed: int) -> UserEnv:
    """A pool to replace this one, since a seed can be given only as it is built."""
    config = pool.spec.config._replace(seed=seed, env_seed=[])
    seeded = type(pool)(type(pool.spec)(config))
    vars(seeded).update({k: x for k, x in vars(pool).items() if k.startswith("_render")})
    pool.close()
    return seeded
