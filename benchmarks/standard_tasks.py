"""The tasks and the learners of `benchmarks.standard`."""

from typing import Any, NamedTuple

Result = dict[str, Any]
"""A line of `standard.jsonl`."""


class Task(NamedTuple):
    steps: int
    episodes: int
    """In each evaluation."""
    figure: str = "return"
    """Or `win rate`, or `team return`: the sum over the agents."""
    seeds: int = 3
    file: str | None = None
    """Its tuning in `systems/`, if it is in no family."""


TASKS = {
    "smax/3m": Task(2_000_000, 128, "win rate"),
    "smax/2s3z": Task(1_500_000, 128, "win rate"),
    "smax/8m": Task(3_000_000, 128, "win rate"),
    "smax/3s5z": Task(3_000_000, 128, "win rate"),
    "smax/5m_vs_6m": Task(5_000_000, 128, "win rate"),
    "smax/smacv2_5_units": Task(4_000_000, 256, "win rate"),
    "overcooked/cramped_room": Task(1_000_000, 16),
    "overcooked/asymm_advantages": Task(1_000_000, 16),
    "overcooked/coord_ring": Task(1_000_000, 16),
    "overcooked/forced_coord": Task(1_000_000, 16),
    "overcooked/counter_circuit": Task(1_000_000, 16),
    "lbf-jax/8x8-2p-2f-coop": Task(1_500_000, 128, "team return"),
    "lbf-jax/2s-8x8-2p-2f-coop": Task(1_000_000, 128, "team return"),
    "rware-jax/tiny-2ag": Task(5_000_000, 16, "team return"),
    "sisl/multiwalker": Task(300_000, 12, file="sac_multiwalker"),
    "Hopper-v5": Task(300_000, 5),
    "mamujoco/HalfCheetah-2x3": Task(1_000_000, 3, seeds=1),
}

PRESET = "preset"
METHODS: dict[str, dict[str, Any]] = {
    PRESET: {},
    "iql": {"algo": "dqn", "mixer": "none"},
    "vdn": {"algo": "dqn", "mixer": "vdn"},
    "qmix": {"algo": "dqn", "mixer": "qmix"},
    "ippo": {"algo": "ppo", "central_critic": False},
    "mappo": {"algo": "ppo", "central_critic": True},
    "isac": {"algo": "sac", "central_critic": False},
    "masac": {"algo": "sac", "central_critic": True},
    "memory": {"network.memory": 64, "observation.history": 1},
    "no-history": {"observation.history": 1},
}
