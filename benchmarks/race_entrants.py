"""Who races on each task. A `-tuned` entrant has the quickest settings that we found."""

from typing import Any, NamedTuple


class Entrant(NamedTuple):
    library: str
    settings: dict[str, Any]
    script: str = ""
    """In JaxMARL's `baselines` folder."""

    def tuned(self, *changes: dict[str, Any]) -> "Entrant":
        merged = {name: x for part in (self.settings, *changes) for name, x in part.items()}
        return self._replace(settings=merged)


class Task(NamedTuple):
    figure: str
    bar: float
    entrants: dict[str, Entrant]


def _own(env: str, every: int, episodes: int) -> Entrant:
    return Entrant("own", {"env": env, "evaluation.every": every, "evaluation.episodes": episodes})


# Scored by its training episodes alone, as JaxMARL's PPO is.
_SPRINT = {"compile_effort": "light", "evaluation.episodes": 0}


def _battle() -> dict[str, Entrant]:
    own = _own("smax/2s3z", 50_000, 128)
    ippo = Entrant("jaxmarl", {}, "IPPO/ippo_rnn_smax.py")
    mappo = Entrant("jaxmarl", {}, "MAPPO/mappo_rnn_smax.py")
    pqn = Entrant("jaxmarl", {"+alg": "pqn_vdn_rnn_smax"}, "QLearning/pqn_vdn_rnn.py")
    short = {"LR": 4e-3, "NUM_STEPS": 32, "UPDATE_EPOCHS": 2, "MAX_GRAD_NORM": 0.5}
    short |= {"TOTAL_TIMESTEPS": 3e6, "NUM_ENVS": 64}
    return {
        "mava-ext": own,
        "mava-ext-tuned": own.tuned(
            _SPRINT | {"steps": 500_000, "log_every": 4096, "num_envs": 32, "discount": 0.99},
            {"algo": "ppo", "central_critic": True, "network.layer_norm": False},
            {"ppo.epochs": 2, "ppo.minibatches": 2, "ppo.gae_lambda": 0.9, "ppo.entropy_bonus": 0},
        ),
        "ippo": ippo,
        "ippo-tuned": ippo.tuned(
            short, {"CLIP_EPS": 0.2, "ENT_COEF": 0.0, "GRU_HIDDEN_DIM": 64, "FC_DIM_SIZE": 64}
        ),
        "mappo": mappo,
        "mappo-tuned": mappo.tuned(short),
        "pqn-vdn": pqn,
        "pqn-vdn-tuned": pqn.tuned(
            {"alg.TOTAL_TIMESTEPS": 1.5e6, "alg.NUM_ENVS": 32, "alg.NUM_STEPS": 32},
            {"alg.HIDDEN_SIZE": 128, "alg.NUM_LAYERS": 1, "alg.MEMORY_WINDOW": 2},
            {"alg.NUM_EPOCHS": 2, "alg.NUM_MINIBATCHES": 4, "alg.LR": 1e-3},
        ),
    }


def _kitchen() -> dict[str, Entrant]:
    own = _own("overcooked/cramped_room", 20_000, 2)
    ippo = Entrant("jaxmarl", {"ENV_KWARGS.layout": "cramped_room"}, "IPPO/ippo_ff_overcooked.py")
    pqn = {"+alg": "pqn_vdn_cnn_overcooked", "alg.ENV_KWARGS.layout": "cramped_room"}
    return {
        "mava-ext": own,
        "mava-ext-tuned": own.tuned(
            _SPRINT | {"steps": 300_000, "log_every": 2048},
            {"num_envs": 16, "ppo.learning_rate": 3e-3},
        ),
        "ippo": ippo,
        "ippo-tuned": ippo.tuned(
            {"TOTAL_TIMESTEPS": 8e5, "NUM_ENVS": 16, "NUM_STEPS": 64},
            {"LR": 4e-3, "UPDATE_EPOCHS": 2, "ACTIVATION": "relu"},
        ),
        "pqn-vdn": Entrant("jaxmarl", pqn, "QLearning/pqn_vdn_cnn_overcooked.py"),
    }


def _cheetah() -> dict[str, Entrant]:
    own = _own("HalfCheetah-v5", 10_000, 5)
    sbx = Entrant("sbx", own.settings | {"warmup_steps": 10_000})
    return {"mava-ext": own.tuned({"discount": 0.98, "n_step": 1, "steps": 3_000_000}), "sbx": sbx}


TASKS = {
    "2s3z": Task("win_rate", 0.9, _battle()),
    "cramped_room": Task("return", 200, _kitchen()),
    "cheetah": Task("return", 8_000, _cheetah()),
}
