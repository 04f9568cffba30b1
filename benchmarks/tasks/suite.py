"""The published tasks on which the defaults are measured."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Task(NamedTuple):
    env: str
    steps: int
    best: float
    """A level to compare with, in its own units: the highest that we have seen or heard of."""
    units: tuple[float, float]
    """The factors on its rewards and its observations when it is disguised."""
    episodes: int
    figure: Literal["return", "team return", "win rate"] = "return"
    """A return is the mean over the agents, and a team return their sum."""
    args: Mapping[str, Any] = {}

    @property
    def disguise(self) -> dict[str, Any]:
        """The arguments of `disguises.disguised`."""
        rewards, seen = self.units
        return {"name": self.env, "args": self.args, "rewards": rewards, "observations": seen}


_SPREAD = "jaxmarl/MPE_simple_spread_v3"

TUNED_ON = {
    "2s3z": Task("smax/2s3z", 1_000_000, 1, (300, 0.02), 256, "win rate"),
    "5m_vs_6m": Task("smax/5m_vs_6m", 5_000_000, 0.98, (0.01, 40), 256, "win rate"),
    "coord_ring": Task("overcooked/coord_ring", 3_000_000, 360, (0.001, 7), 16),
    "counter_circuit": Task("overcooked/counter_circuit", 3_000_000, 280, (50, 0.1), 16),
    "foraging": Task("lbf-jax/8x8-2p-2f-coop", 2_000_000, 1, (1000, 0.01), 256, "team return"),
    "foraging-2s": Task("lbf-jax/2s-8x8-2p-2f-coop", 2_000_000, 1, (0.02, 30), 256, "team return"),
    "warehouse": Task("rware-jax/tiny-2ag", 5_000_000, 20.3, (25, 100), 32, "team return"),
    "spread": Task(_SPREAD, 2_000_000, -8.3, (100, 50), 256),
    "spread-continuous": Task(
        _SPREAD, 2_000_000, -6.9, (0.01, 0.2), 256, args={"continuous_actions": True}
    ),
    "cheetah": Task("HalfCheetah-v5", 500_000, 14_465, (0.01, 20), 5),
    "hopper": Task("Hopper-v5", 500_000, 3_464, (100, 0.05), 10),
    "cheetah-2x3": Task("mamujoco/HalfCheetah-2x3", 1_000_000, 9_812, (10, 3), 5),
    "acrobot": Task("Acrobot-v1", 30_000, -70, (0.02, 200), 20),
    "lander": Task("LunarLander-v3", 60_000, 280, (30, 0.01), 20),
}
KEPT_ASIDE = {
    "8m": Task("smax/8m", 3_000_000, 0.91, (7, 500), 256, "win rate"),
    "forced_coord": Task("overcooked/forced_coord", 3_000_000, 340, (0.05, 0.003), 16),
    "walker": Task("Walker2d-v5", 500_000, 4_107, (0.1, 300), 10),
    "cartpole": Task("CartPole-v1", 50_000, 500, (0.001, 1000), 20),
    "pendulum": Task("Pendulum-v1", 20_000, -138, (200, 0.01), 100),
}
"""No default may be chosen by its score on these."""
TASKS = TUNED_ON | KEPT_ASIDE
