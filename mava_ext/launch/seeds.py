"""One run for each of several seeds. On a JAX environment they are one mapped program."""

import contextlib
import functools
import logging
import os
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext._jax import top_level_jit
from mava_ext.assembly import memory
from mava_ext.assembly.compilation import COMPILATION_CACHE
from mava_ext.assembly.system import System
from mava_ext.config import placement
from mava_ext.config.files import to_toml
from mava_ext.config.given_episodes import episodes_on_disk
from mava_ext.config.request import (
    env_source,
    names_same_code,
    read_request,
    stored_settings,
)
from mava_ext.config.settings import Config
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.launch import train as training
from mava_ext.play.team import Team
from mava_ext.replay import snapshots
from mava_ext.runs.folder import RunFolder, check_unused, fresh_path
from mava_ext.runs.seeds import SeedsFolder
from mava_ext.training import starting
from mava_ext.training.callbacks import Callback, check_callbacks
from mava_ext.training.interrupts import Interrupts
from mava_ext.training.loops import compiled
from mava_ext.training.loops.rounds import SEEDS, Limits, Rounds, Totals
from mava_ext.training.run import Run

log = logging.getLogger("mava_ext")

MAX_SEEDS = 1_000


def train_seeds(
    env: Any = None,
    algo: str | type | None = None,
    steps: int | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    out: str | os.PathLike | None = None,
    *,
    config: str | os.PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    allow_open_ports: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> list[Team]:
    """Trains one team for each seed. On a JAX environment they train at once, as one program.

    Args:
        seeds: Different whole numbers.
        out: A folder, in which each seed leaves an ordinary run called `seed-N`. If the same call
            was cut short there, it goes on from their checkpoints.
        callbacks: Called for every seed's lines. Stopping ends all that are training at once.
        **settings: The other arguments are those of `train`.

    Returns:
        The teams, in the order of `seeds`.

    Example:
        teams = mava_ext.train_seeds("mava_ext/navigation", "sac", 100_000, seeds=range(5))
    """
    settings |= training.given(env=env, algo=algo, steps=steps)
    return train_seeds_with(
        config, settings, seeds, out, progress, allow_open_ports, callbacks, trust_code
    )


@COMPILATION_CACHE
def train_seeds_with(
    file: str | os.PathLike | None,
    settings: Mapping[str, Any],
    seeds: Sequence[int],
    out: str | os.PathLike | None,
    progress: bool = True,
    allow_open_ports: bool = False,
    callbacks: Sequence[Callback] = (),
    trust_code: bool = False,
) -> list[Team]:
    """`train_seeds`, for callers whose settings are data and may have any name."""
    if "seed" in settings:
        raise UsageError("Give either one seed or several seeds, not both.")
    if isinstance(seeds, Sized) and len(seeds) > MAX_SEEDS:
        raise UsageError(f"seeds has a limit of {MAX_SEEDS:,}; it is {len(seeds):,}.")
    listed = np.asarray(seeds)
    if listed.ndim != 1 or not 0 < len(listed) == len(set(listed.tolist())):
        raise UsageError(f"seeds should be a list of different numbers; it is {seeds!r}.")
    check_callbacks(callbacks)
    with episodes_on_disk(file, settings, trust_code) as settings:
        chosen = listed.tolist()
        requests = [read_request(file, {**settings, "seed": seed}, trust_code) for seed in chosen]
        config, origins, source, _ = requests[0]
        placement.check(config, origins, source, allow_open_ports)
        system = starting.assemble(requests[0]).system
        together = _can_train_together(system, source, len(requests))
        folder = SeedsFolder(fresh_path(None, starting.run_name(config)) if out is None else out)
        if _was_cut_short(folder, chosen, system.config):
            log.info("Going on with the runs in %s.", folder.path)
            again: dict[str, Any] = {"env": source and source.env, "address": config.address}
            again["wandb"] = config.wandb.model_dump()
            started = (RunFolder.open(folder.run(seed)) for seed in folder.started())
            trusted = trust_code or all(names_same_code(run, system.config) for run in started)
            return resume_seeds_with(
                folder.path, again, progress, allow_open_ports, callbacks, trusted
            )

        paths = [folder.run(request.config.seed) for request in requests]
        for path in paths:
            check_unused(path)
        pairs = zip(requests, paths, strict=True)
        runs = [training.prepare_new(*pair, allow_open_ports) for pair in pairs]
        return _train_all(folder, runs, together, progress, callbacks)


@COMPILATION_CACHE
def resume_seeds_with(
    path: str | os.PathLike,
    settings: Mapping[str, Any],
    progress: bool = True,
    allow_open_ports: bool = False,
    callbacks: Sequence[Callback] = (),
    trust_code: bool = False,
) -> list[Team]:
    """Goes on with every seed in a folder of `train_seeds`, and starts any that had not started."""
    folder = SeedsFolder(path)
    started = folder.started()
    seeds = folder.unfinished() or started
    resumed = {
        seed: training.prepare_resumed(folder.run(seed), settings, allow_open_ports, trust_code)
        for seed in [seed for seed in seeds if seed in started] or started[:1]
    }
    config = next(iter(resumed.values())).config
    env = settings.get("env") or config.env or None

    def prepare(seed: int) -> training.Prepared:
        if seed in resumed:
            return resumed[seed]
        request = read_request(None, config.model_dump() | {"env": env, "seed": seed}, trust_code)
        return training.prepare_new(request, folder.run(seed), allow_open_ports)

    # Seeds share one program if they differ in nothing else, and stand at one step.
    together = False
    if set(seeds) <= set(started) and all(_alike(run.config, config) for run in resumed.values()):
        saved = [RunFolder(folder.run(seed)) for seed in seeds]
        steps, *others = {run.checkpoints.newest().counters.steps for run in saved}
        if env is not None and not others and steps < config.steps:
            system = System(config, saved[0].read_spec())
            together = _can_train_together(system, env_source(config, env), len(seeds))
    return _train_all(folder, list(map(prepare, seeds)), together, progress, callbacks)


def _can_train_together(system: System, source: EnvSource | None, seeds: int) -> bool:
    """Whether the seeds can be one compiled program that fits in memory."""
    if source is None or seeds < 2 or not compiled.chosen(system, source):
        return False
    return memory.seeds_fit_together(system, source.build().episode_limit, seeds)


def _was_cut_short(folder: SeedsFolder, seeds: Sequence[int], config: Config) -> bool:
    """Whether the folder holds an unfinished attempt with these seeds and these settings."""
    started = [seed for seed in folder.started() if seed in seeds]
    if not started or folder.unfinished() != list(seeds):
        return False
    saved = stored_settings(RunFolder(folder.run(started[0])))
    return to_toml(saved) == to_toml(config.model_dump() | {"seed": started[0]})


def _alike(first: Config, second: Config) -> bool:
    """Whether they are equal, but for their seeds and where their copies of a dataset are."""
    one, other = (to_toml(x.model_dump(exclude={"seed", "dataset"})) for x in (first, second))
    return one == other


def _train_all(
    folder: SeedsFolder,
    runs: Sequence[training.Prepared],
    together: bool,
    progress: bool,
    callbacks: Sequence[Callback],
) -> list[Team]:
    folder.begin([run.config.seed for run in runs])
    try:
        if together:
            teams = _train_together(runs, progress, callbacks)
        else:
            teams = [training.launch(run, progress, callbacks) for run in runs]
    except BaseException:
        if not folder.started():  # There is nothing to go on with.
            folder.end()
        raise
    folder.end()
    return teams


def _train_together(
    prepared: Sequence[training.Prepared], progress: bool, callbacks: Sequence[Callback]
) -> list[Team]:
    with contextlib.ExitStack() as stack:
        starts = [stack.enter_context(run.open_run()) for run in prepared]
        interrupts, runs = stack.enter_context(Interrupts()), list[Run]()
        for start in starts:
            runs.append(Run(start, interrupts, progress and not runs, callbacks))
            stack.enter_context(runs[-1].monitor)
        compiled.drive(runs, _ManySeeds(runs))
    return [run.team() for run in runs]


class _ManySeeds:
    """A `compiled.Program` in which every array has one more axis in front, for the seed."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._trainers = trainers = [run.trainer for run in runs]
        first = runs[0]
        assert first.source is not None
        rounds = Rounds(first.system, first.source.build(), many_seeds=True)
        for trainer in trainers:
            trainer.spread()
        model = first.trainer
        self.blank = rounds.blank_totals(model.state, model.replay, model.demonstrations)

        stack = jax.jit(lambda trees: jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees))
        self._state, self._shown = stack([(each.state, each.demonstrations) for each in trainers])
        # The seeds' own rows are freed before room is made for all, and are then read again.
        empty, rings = model.replay, stack([each.replay._replace(rows=None) for each in trainers])
        for i, trainer in enumerate(trainers):
            trainer.replay, trainer.demonstrations = empty, None
            trainer.snapshot_elsewhere = functools.partial(self._snapshot, i)
        keys = np.stack([compiled.loop_key(run) for run in runs])
        loop = top_level_jit(jax.vmap(rounds.start, (0, None)), "least")(keys, empty)
        replay = rings._replace(rows=loop.replay.rows)
        for i, run in enumerate(runs):
            if run.saved_replay:
                replay = snapshots.refilled(replay, run.saved_replay, i)
        self._loop = loop._replace(replay=replay)

        mapped = jax.vmap(rounds.run, (None, 0, 0, 0, 0), axis_name=SEEDS)
        self._run = top_level_jit(mapped, first.system.config.compile_effort, donate_argnums=2)
        self._unstack = jax.jit(lambda tree: [_of_seed(tree, i) for i in range(len(runs))])

    def __call__(self, limits: Limits, totals: Sequence[Totals]) -> compiled.CallResult:
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *totals)
        now = self._run(limits, self._state, self._loop, stacked, self._shown)
        self._state, self._loop = now.state, now.loop
        for i, state in enumerate(self._unstack(now.state)):
            self._trainers[i].state = state
        sums, steps, rounds = jax.device_get((now.totals, now.steps, now.rounds))
        each = [_of_seed(sums, i) for i in range(len(totals))]
        return compiled.CallResult(each, steps.tolist(), rounds[0])

    def _snapshot(self, seed: int) -> snapshots.Snapshot:
        return snapshots.snapshot(self._loop.replay, seed)


def _of_seed(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda x: x[index], tree)
