"""Who races on each task, and with which settings."""

from typing import Any, NamedTuple


class Entrant(NamedTuple):
    library: str
    settings: dict[str, Any]
    script: str = ""
    """In JaxMARL's `baselines` folder."""


class Task(NamedTuple):
    figure: str
    bar: float
    entrants: dict[str, Entrant]


_IPPO, _MAPPO = "IPPO/ippo_rnn_smax.py", "MAPPO/mappo_rnn_smax.py"
_PQN, _PQN_SMAX = "QLearning/pqn_vdn_rnn.py", {"+alg": "pqn_vdn_rnn_smax"}
_FF, _CNN = "IPPO/ippo_ff_overcooked.py", "IPPO/ippo_cnn_overcooked.py"
_PQN_CNN = "QLearning/pqn_vdn_cnn_overcooked.py"
_ROOM = {"ENV_KWARGS.layout": "cramped_room"}
_PQN_ROOM = {"+alg": "pqn_vdn_cnn_overcooked", "alg.ENV_KWARGS.layout": "cramped_room"}
_BATTLE = {"env": "smax/2s3z", "evaluation.every": 50_000, "evaluation.episodes": 128}
_KITCHEN = {"env": "overcooked/cramped_room", "evaluation.every": 20_000, "evaluation.episodes": 2}
_CHEETAH = {"env": "HalfCheetah-v5", "evaluation.every": 10_000, "evaluation.episodes": 5}

TASKS = {
    "2s3z": Task(
        "win_rate",
        0.9,
        {
            "mava-ext": Entrant("own", _BATTLE),
            "ippo": Entrant("jaxmarl", {}, _IPPO),
            "mappo": Entrant("jaxmarl", {}, _MAPPO),
            "pqn-vdn": Entrant("jaxmarl", _PQN_SMAX, _PQN),
        },
    ),
    "cramped_room": Task(
        "return",
        200,
        {
            "mava-ext": Entrant("own", _KITCHEN),
            "ippo": Entrant("jaxmarl", _ROOM, _FF),
            "ippo-cnn": Entrant("jaxmarl", _ROOM, _CNN),
            "pqn-vdn": Entrant("jaxmarl", _PQN_ROOM, _PQN_CNN),
        },
    ),
    "cheetah": Task(
        "return",
        8_000,
        {
            "mava-ext": Entrant("own", _CHEETAH),
            "sbx": Entrant("sbx", _CHEETAH | {"warmup_steps": 10_000}),
        },
    ),
}
