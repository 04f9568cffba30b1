"""Transitions a second written to Reverb, beside id-mava's adder where that is installed.

Every writer gets the same recorded episodes of simple_spread, makes 3-step transitions of them,
and is timed until the last one is in its table. The writers take turns, and each one's median
round counts. Reverb listens on every interface, so run this in a private network namespace:

    python -m tests.netns python benchmarks/adders.py --allow-open-ports
"""

import argparse
import importlib.util
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import dm_env
import jax
import numpy as np

from mava_ext.adders import InProcessStore, ParallelNStepTransitionAdder
from mava_ext.adders.recorder import Recorder
from mava_ext.adders.reverb import (
    RowPacker,
    RowSampler,
    RowWriter,
    Sampler,
    check_open_ports,
    counters,
    make_tables,
    packed_table,
    start_server,
)
from mava_ext.adders.windows import GroupRule, Windows
from mava_ext.envs.in_process import InProcessBatch
from mava_ext.envs.sources.source import EnvSource, make_spec
from mava_ext.errors import UsageError
from mava_ext.specs import TeamSpec
from mava_ext.specs.batches import TeamStep
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.signatures import transition_signature

ENV, N_STEP, DISCOUNT, BATCH = "mpe/simple_spread", 3, 0.99, 256


def record(spec: TeamSpec, envs: int) -> list[TeamStep]:
    """One episode of random play in each environment. Leaves are [E, ...]."""
    codec, random, steps = TeamCodec(spec), np.random.default_rng(0), []
    (group,) = codec.groups
    blank = group.layout.blank_action(envs, len(group.agents))
    skills = (np.zeros((envs, len(group.agents), 0), np.float32),)
    with InProcessBatch(EnvSource(ENV), codec, range(envs)) as batch:
        frame = batch.reset()
        while not steps or not steps[-1].outcome.over.all():
            choices = random.integers(group.layout.heads, size=blank.discrete.shape, dtype=np.int32)
            actions = (blank._replace(discrete=choices),)
            outcome, following = batch.step(actions)
            steps.append(TeamStep(frame, actions, skills, outcome))
            frame = following
    return steps


def as_timesteps(spec: TeamSpec, steps: list[TeamStep], env: int) -> list[Any]:
    """One environment's episode as the arguments of `add_first`, then of each `add`."""

    def by_agent(values: np.ndarray) -> dict[Any, np.ndarray]:
        return dict(zip(spec.agents, values[env], strict=True))

    dtype = next(iter(spec.agents.values())).actions.dtype
    calls: list[Any] = [dm_env.restart(by_agent(steps[0].frame.groups[0].observation.vector))]
    for step in steps:
        (view,) = step.outcome.groups
        kind = dm_env.StepType.LAST if step.outcome.over[env] else dm_env.StepType.MID
        fields = map(by_agent, (view.reward, view.discount, view.observation.vector))
        actions = by_agent(step.actions[0].discrete[..., 0].astype(dtype))
        calls.append((actions, dm_env.TimeStep(kind, *fields)))
    return calls


def feeder(adder: Any, episodes: list[list[Any]]) -> Callable[[], None]:
    endless = itertools.cycle(episodes)

    def feed() -> None:
        first, *steps = next(endless)
        adder.add_first(first)
        for actions, timestep in steps:
            adder.add(actions, timestep)

    return feed


def make_rows(recorder: Recorder, steps: list[TeamStep]) -> Iterator[Any]:
    for step in steps:
        recorder.add(step)
        if (rows := recorder.take()) is not None:
            yield rows


class MavaClient:
    """Drops an argument that id-mava passes and that Reverb has since removed."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def trajectory_writer(self, num_keep_alive_refs: int, get_signature_timeout_ms: int) -> Any:
        return self._client.trajectory_writer(num_keep_alive_refs)


def rate(work: Callable[[], Any], done: Callable[[], int], seconds: float) -> float:
    before, start = done(), time.perf_counter()
    while time.perf_counter() < start + seconds:
        work()
    elapsed = time.perf_counter() - start
    return (done() - before) / elapsed


def read_rate(sampler: Sampler, seconds: float) -> float:
    with sampler:
        next(sampler)
        rows, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            rows += len(next(sampler).keys)
        return rows / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--allow-open-ports", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each writer in a round")
    parser.add_argument("--envs", type=int, default=16, help="stepped together by a packed writer")
    parser.add_argument("--rows-per-item", type=int, default=16)
    args = parser.parse_args()
    check_open_ports(args.allow_open_ports)

    spec = make_spec(ENV)
    steps = record(spec, args.envs)
    episodes = [as_timesteps(spec, steps, env) for env in range(args.envs)]
    recorder = Recorder(Windows([GroupRule(N_STEP, DISCOUNT)]), args.envs)
    example = jax.tree.map(lambda leaf: leaf[0], list(make_rows(recorder, steps)).pop())
    packer = RowPacker(example, args.rows_per_item)
    signature = transition_signature(spec)
    tables = make_tables(dict.fromkeys(["id-mava", "same layout"], signature))
    tables.append(packed_table(packer, "packed", max_rows=10**6))

    with start_server(tables, allow_open_ports=args.allow_open_ports) as client:
        writer, store = RowWriter(client, packer, "packed"), InProcessStore(signature)

        def write_packed() -> None:
            for rows in make_rows(recorder, steps):
                writer.write(rows)
            writer.flush()

        def entry(kind: Any, target: Any, table: str) -> tuple[Any, Any]:
            adder = kind(target, N_STEP, DISCOUNT, priority_fns={table: None})
            return feeder(adder, episodes), lambda: counters(client, table).inserted

        writers = {}
        if importlib.util.find_spec("mava"):
            theirs = importlib.import_module("mava.adders.reverb").ParallelNStepTransitionAdder
            writers["id-mava"] = entry(theirs, MavaClient(client), "id-mava")
        writers["same layout"] = entry(ParallelNStepTransitionAdder, client, "same layout")
        writers["packed"] = write_packed, lambda: writer.counters().inserted * args.rows_per_item
        local = ParallelNStepTransitionAdder(store, N_STEP, DISCOUNT)
        writers["in process"] = feeder(local, episodes), store.size

        rounds = [
            {name: rate(*own, args.seconds) for name, own in writers.items()}
            for _ in range(args.rounds)
        ]
        writer.close()
        reads = {
            "same layout": read_rate(Sampler(client, BATCH, "same layout"), args.seconds),
            "packed": read_rate(RowSampler(client, packer, BATCH, "packed"), args.seconds),
        }

    print("| Writer | Written a second | Times id-mava's | Read a second |\n|---|---|---|---|")
    for name in writers:
        written = statistics.median(own[name] for own in rounds)
        ratios = [own[name] / own["id-mava"] for own in rounds if "id-mava" in own]
        ratio = f"{statistics.median(ratios):.1f}" if ratios else ""
        read = f"{reads[name]:,.0f}" if name in reads else ""
        print(f"| {name} | {written:,.0f} | {ratio} | {read} |")


if __name__ == "__main__":
    try:
        main()
    except UsageError as error:
        sys.exit(str(error))
