"""One tiny config for every launcher, and what must hold after it has run."""

import contextlib
import logging
import re
import time

import psutil

import mava_ext
from mava_ext.config.files import to_toml
from mava_ext.config.request import read_request
from mava_ext.config.settings import merge
from mava_ext.launch.train import launch
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.metrics import read_metrics
from mava_ext.training.starting import NewRun
from tests.distributed import probes

ENDLESS = 10**6
TINY = {
    "env": "tests.distributed.probes:Telltale",
    "algo": "dqn",
    "preset": "reference",
    "steps": 643,
    "num_envs": 2,
    "warmup_steps": 64,
    "train_every": 16,
    "updates_per_step": 0.5,
    "batch_size": 24,
    "discount": 0.5,
    "log_every": 64,
    "network": {"hidden": [8]},
    "dqn": {"learning_rate": 0.03, "target_update_every": 8},
    "replay": {"size": 256, "min_size": 16},
    "evaluation": {"every": 0, "episodes": 2},
    "checkpoint": {"every": 0},
}
# A round of 16 steps earns 8 updates, and 643 steps have 36 whole rounds after the warm-up.
UPDATES = 36 * 8


def settings(folder, **changes):
    return merge(merge(TINY, {"env_args": {"folder": str(folder)}}), changes)


def train(folder, watch=None, allow_open_ports=False, **changes):
    """The run is `folder / "run"`, and the environments leave their notes in `folder`."""
    callbacks = [watch] if watch else []
    asked = settings(folder, **changes)
    return launch(
        NewRun(read_request(None, asked), folder / "run"), False, callbacks, allow_open_ports
    )


def arguments(folder, **changes):
    """Those of the same run, on the command line."""
    (folder / "tiny.toml").write_text(to_toml(settings(folder, **changes)))
    return ["train", folder / "tiny.toml", "--out", folder / "run"]


def once_learning(act):
    """A callback that calls `act` at the first line of metrics that has updates."""
    done = []

    def watch(event):
        line = event.metrics
        if line["updates"] and not done:
            done.append(act())

    return watch


def saved(folder):
    return RunFolder(folder / "run").checkpoints.newest().counters


def is_learning(folder):
    return any(line["updates"] for line in read_metrics(folder / "run"))


def check_finished(folder, team):
    """Exactly the steps and updates that were asked for, and a policy that has learned."""
    assert (saved(folder).steps, saved(folder).updates) == (TINY["steps"], UPDATES)
    lines = read_metrics(folder / "run")
    assert [line["step"] for line in lines] == sorted(line["step"] for line in lines)
    assert team.scores["return"] == lines[-1]["eval_return"] == 4
    # Only actors that receive the policy can beat the 4/3 of a random one.
    assert max(line.get("train_return", 0) for line in lines) > 3
    # Until the warm-up ends there is nothing to learn from, so the learner only waits for actors.
    assert lines[0]["updates"] == 0 and lines[0]["actor_wait"] > lines[0]["replay_wait"] > 0
    assert all(line.get("actor_wait", 0) + line.get("replay_wait", 0) <= 1 for line in lines)
    assert mava_ext.load(folder / "run").act({"a": [0.0]}) == {"a": 2}


def check_every_algorithm(folder, **changes):
    """Trains a team with an agent for each, since that starts the nodes only once."""
    env = "tests.distributed.probes:Everyone"
    small = {"hidden": [4]}
    groups = {algo: {"agents": [algo], "algo": algo} for algo in probes.ONLINE}
    # Only a pickle can take this descriptor to an actor.
    groups["domino"] |= {"skills": {"descriptor": lambda seen: [seen[0], 1 - seen[0]]}}
    mava_ext.train(
        out=folder / "run",
        progress=False,
        **{**TINY, "env": env, "algo": "sac", "steps": 128, "network": small, **changes},
        skills={"count": 2, **small},
        aquadem={"fit_steps": 2, "candidates": 2, "shared_hidden": 4, "head_hidden": 4},
        dataset=mava_ext.record(env=env, episodes=2, out=folder / "data", progress=False),
        groups=groups,
    )
    logged = {name for line in read_metrics(folder / "run") for name in line}
    assert logged >= {f"critic_loss/{algo}" for algo in probes.ONLINE}
    assert (saved(folder).steps, saved(folder).updates) == (128, 32)


@contextlib.contextmanager
def node_pids(on_start=lambda name, pids: None):
    """Fills a dict from the lines that say where each node is."""
    pids = {}

    class Reader(logging.Handler):
        def emit(self, record):
            if found := re.match(r"(.+) is process (\d+)", record.getMessage()):
                pids[found[1]] = int(found[2])
                on_start(found[1], pids)

    logger, reader = logging.getLogger("mava_ext"), Reader()
    level = logger.level
    logger.addHandler(reader)
    logger.setLevel(logging.INFO)
    try:
        yield pids
    finally:
        logger.removeHandler(reader)
        logger.setLevel(level)


def existing(pids):
    """The processes with these ids, apart from those that have gone."""
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(pid))
    return found


def survivors(processes, seconds=30):
    """Those that are still running after a while."""

    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while any(map(runs, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(runs, processes))
