"""Who races on each task. A `-tuned` entrant has the quickest settings that we found."""

from typing import Any, Literal, NamedTuple

from mava_ext._jax import Effort

OURS = "mava-ext"
Score = Literal["training", "greedy"]


class Entrant(NamedTuple):
    library: str
    settings: dict[str, Any]
    script: str = ""
    """In JaxMARL's `baselines` folder."""
    effort: Effort = "full"
    """Of a peer's compiler."""
    without_gru: bool = False
    """Whether the script's recurrent layer is taken out, which leaves it feed-forward."""

    def tuned(self, *changes: dict[str, Any], effort: Effort = "light") -> "Entrant":
        """With these settings. The compiler's `light` effort is quickest in a short run."""
        merged = {name: x for part in (self.settings, *changes) for name, x in part.items()}
        return self._replace(settings=merged, effort=effort)


class Task(NamedTuple):
    figure: str
    bar: float
    entrants: dict[str, Entrant]
    score: Score = "training"
    """The kind that every entrant reports."""

    @property
    def rivals(self) -> list[str]:
        """The tuned peers, or every peer if none is tuned."""
        peers = [name for name in self.entrants if name != OURS]
        return [name for name in peers if name.endswith("-tuned")] or peers


def _own(env: str, steps: int) -> Entrant:
    return Entrant("own", {"env": env, "steps": steps})


def _battle() -> dict[str, Entrant]:
    ippo = Entrant("jaxmarl", {}, "IPPO/ippo_rnn_smax.py")
    mappo = Entrant("jaxmarl", {}, "MAPPO/mappo_rnn_smax.py")
    pqn = Entrant("jaxmarl", {"+alg": "pqn_vdn_rnn_smax"}, "QLearning/pqn_vdn_rnn.py")
    feed_forward = pqn._replace(script="QLearning/pqn_vdn_ff.py")
    short = {"LR": 4e-3, "NUM_STEPS": 32, "UPDATE_EPOCHS": 2, "MAX_GRAD_NORM": 0.5}
    short |= {"TOTAL_TIMESTEPS": 3e6, "NUM_ENVS": 64}
    small = {"CLIP_EPS": 0.2, "ENT_COEF": 0.0, "GRU_HIDDEN_DIM": 64, "FC_DIM_SIZE": 64}
    return {
        OURS: _own("smax/2s3z", 1_000_000),
        "ippo": ippo,
        "ippo-tuned": ippo.tuned(short, small),
        "ippo-ff-tuned": ippo._replace(without_gru=True).tuned(short, small),
        "mappo": mappo,
        "mappo-tuned": mappo.tuned(short),
        "pqn-vdn": pqn,
        "pqn-vdn-tuned": pqn.tuned(
            {"alg.TOTAL_TIMESTEPS": 1.5e6, "alg.NUM_ENVS": 32, "alg.NUM_STEPS": 32},
            {"alg.HIDDEN_SIZE": 128, "alg.NUM_LAYERS": 1, "alg.MEMORY_WINDOW": 2},
            {"alg.NUM_EPOCHS": 2, "alg.NUM_MINIBATCHES": 4, "alg.LR": 1e-3},
        ),
        "pqn-vdn-ff-tuned": feed_forward.tuned(
            {"alg.TOTAL_TIMESTEPS": 1e6, "alg.NUM_ENVS": 64, "alg.NUM_STEPS": 16},
            {"alg.HIDDEN_SIZE": 128, "alg.NUM_LAYERS": 2, "alg.NORM_TYPE": "layer_norm"},
            {"alg.NUM_EPOCHS": 1, "alg.NUM_MINIBATCHES": 4, "alg.LR": 2e-3},
        ),
    }


def _kitchen(layout: str, steps: int, tuning: dict[str, Any], effort: Effort) -> dict[str, Entrant]:
    ippo = Entrant("jaxmarl", {"ENV_KWARGS.layout": layout}, "IPPO/ippo_ff_overcooked.py")
    pqn = {"+alg": "pqn_vdn_cnn_overcooked", "alg.ENV_KWARGS.layout": layout}
    short = {"TOTAL_TIMESTEPS": steps, "NUM_STEPS": 64, "UPDATE_EPOCHS": 2, "ACTIVATION": "relu"}
    return {
        OURS: _own(f"overcooked/{layout}", steps),
        "ippo": ippo,
        "ippo-tuned": ippo.tuned(short, tuning, effort=effort),
        "pqn-vdn": Entrant("jaxmarl", pqn, "QLearning/pqn_vdn_cnn_overcooked.py"),
    }


def _cheetah() -> dict[str, Entrant]:
    env, evaluation = "HalfCheetah-v5", {"evaluation.every": 10_000, "evaluation.episodes": 5}
    sbx = Entrant("sbx", evaluation | {"env": env, "warmup_steps": 10_000})
    return {OURS: _own(env, 500_000), "sbx": sbx}


_CRAMPED = {"NUM_ENVS": 16, "LR": 4e-3}
_RING = {"NUM_ENVS": 32, "LR": 2e-3, "GAMMA": 0.98, "GAE_LAMBDA": 0.9, "ENT_COEF": 0.04}
_RING |= {"REW_SHAPING_HORIZON": 1_000_000}

TASKS = {
    "2s3z": Task("win_rate", 0.9, _battle()),
    "cramped_room": Task("return", 200, _kitchen("cramped_room", 800_000, _CRAMPED, "light")),
    "coord_ring": Task("return", 260, _kitchen("coord_ring", 3_000_000, _RING, "full")),
    "cheetah": Task("return", 8_000, _cheetah(), "greedy"),
}
