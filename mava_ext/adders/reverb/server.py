"""Makes and queries Reverb's server and tables. TensorFlow is imported on first use."""

import contextlib
import functools
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import tree

from mava_ext._extras import require
from mava_ext.adders.store import by_table, check_exponent, check_table
from mava_ext.errors import TrainingError, UsageError
from mava_ext.specs.signatures import (
    ANY_LENGTH,
    Step,
    check_count,
    plain_spec,
    transition_signature,
)
from mava_ext.specs.trees import Nest, map_leaves

DEFAULT_TIMEOUT = 60.0
"""Seconds."""


@functools.cache
def tensorflow() -> ModuleType:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    module = require("tensorflow", "reverb")
    # TensorFlow only moves data here, and would take the memory that JAX needs. This fails if the
    # caller already computes with TensorFlow, and then the devices are theirs to manage.
    with contextlib.suppress(RuntimeError):
        module.config.set_visible_devices([], "GPU")
    return module


@functools.cache
def reverb() -> ModuleType:
    tensorflow()
    return require("reverb", "reverb")


def connect(address: str) -> Any:
    """A `reverb.Client` for `host:port`. It does not wait for the server."""
    return reverb().Client(address)


def tensor_specs(signature: Nest) -> Any:
    """A signature, or a dict of them by table, with `tf.TensorSpec` leaves named as in Mava."""
    if isinstance(signature, Mapping):
        return {
            table: tensor_specs(table_signature) for table, table_signature in signature.items()
        }

    def convert(path: tuple[Any, ...], leaf: Any) -> Any:
        spec = plain_spec(leaf)
        shape = [None if size == ANY_LENGTH else size for size in spec.shape]
        return tensorflow().TensorSpec(shape, spec.dtype, "/".join(map(str, path)))

    if isinstance(signature, Step):  # Mava numbers a sequence's fields.
        return Step(*tree.map_structure_with_path(convert, tuple(signature)))
    return tree.map_structure_with_path(convert, signature)


def check_timeout(timeout: float) -> None:
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}.")


def server_info(client: Any, timeout: float) -> dict[str, Any]:
    try:
        return client.server_info(timeout=math.ceil(timeout))
    except (reverb().DeadlineExceededError, RuntimeError) as error:
        raise TrainingError(
            f"The Reverb server at {client.server_address} did not answer in {timeout:g} s."
        ) from error


def plain_signatures(client: Any, timeout: float) -> dict[str, Any]:
    return {
        table: None if info.signature is None else map_leaves(plain_spec, info.signature)
        for table, info in server_info(client, timeout).items()
    }


class Counters(NamedTuple):
    """A table's state, in items."""

    size: int
    max_size: int
    min_size: int
    """The size at which sampling begins."""
    inserted: int
    sampled: int
    samples_per_insert: float | None
    """The limit, if there is one."""

    def __str__(self) -> str:
        limit = self.samples_per_insert
        return (
            f"size {self.size} of {self.max_size}, sampling from {self.min_size}, "
            f"{self.inserted} inserted, {self.sampled} sampled, "
            + ("no rate limit" if limit is None else f"{limit:g} samples per insert")
        )


def counters(client: Any, table: str, timeout: float = DEFAULT_TIMEOUT) -> Counters:
    """Asks the server how full `table` is, and how much has gone in and out."""
    tables = server_info(client, timeout)
    check_table(table, tables)
    info = tables[table]
    limiter = info.rate_limiter_info
    return Counters(
        size=info.current_size,
        max_size=info.max_size,
        min_size=limiter.min_size_to_sample,
        inserted=limiter.insert_stats.completed,
        sampled=limiter.sample_stats.completed,
        samples_per_insert=limiter.samples_per_insert if limiter.max_diff < 1e300 else None,
    )


def stall(client: Any, tables: Iterable[str], doing: str, timeout: float) -> TrainingError:
    """The error for a wait that ran out, with what the server says about it."""
    try:
        state = "; ".join(f"table {name!r}: {counters(client, name, 2)}" for name in tables)
    except TrainingError:
        state = f"the server at {client.server_address} does not answer"
    return TrainingError(f"{doing} stalled for {timeout:g} s ({state}).")


def make_tables(
    spec: Any,
    extras_spec: Nest = None,
    per_agent: bool = False,
    *,
    episode_return: bool = False,
    max_size: int = 1_000_000,
    min_size: int = 1,
    priority_exponent: float = 0.0,
    samples_per_insert: float | None = None,
    error_buffer: float | None = None,
) -> list[Any]:
    """The `reverb.Table`s for a `ParallelNStepTransitionAdder`: one, or one for each agent.

    Args:
        spec: a team's spec. For the other adders, pass a signature, or a dict of them by table.
        max_size: the items kept in each table; the oldest goes first.
        min_size: sampling waits until a table has this many.
        priority_exponent: items are drawn in proportion to their priority raised to this.
        samples_per_insert: holds writers and samplers to this ratio, by making the faster wait.
            They must then run in different threads or processes.
        error_buffer: how many samples either side may get ahead. The default is a tenth of
            `min_size * samples_per_insert`, and at least two inserts' worth.
    """
    if isinstance(spec, Mapping) or hasattr(spec, "_fields"):
        if extras_spec is not None or per_agent or episode_return:
            raise UsageError(
                "extras_spec, per_agent and episode_return shape a signature, and this is one "
                "already. Give them where it is made."
            )
        signature = spec
    else:
        signature = transition_signature(
            spec, extras_spec, per_agent, episode_return=episode_return
        )
    check_count("max_size", max_size)
    check_count("min_size", min_size)
    check_exponent(priority_exponent)
    if min_size > max_size:
        raise UsageError(
            f"min_size ({min_size}) is over max_size ({max_size}): nothing could be sampled."
        )
    selectors = reverb().selectors
    return [
        reverb().Table(
            name,
            sampler=selectors.Prioritized(priority_exponent)
            if priority_exponent
            else selectors.Uniform(),
            remover=selectors.Fifo(),
            max_size=max_size,
            rate_limiter=_rate_limiter(min_size, samples_per_insert, error_buffer),
            signature=None if table_signature is None else tensor_specs(table_signature),
        )
        for name, table_signature in by_table(signature).items()
    ]


def _rate_limiter(min_size: int, ratio: float | None, error_buffer: float | None) -> Any:
    limiters = reverb().rate_limiters
    if ratio is None:
        return limiters.MinSize(min_size)
    if not 0 < ratio < math.inf:
        raise UsageError(f"samples_per_insert must be positive, not {ratio!r}.")
    least = max(1.0, ratio)
    if error_buffer is None:
        error_buffer = max(2 * least, min_size * ratio / 10)
    if not error_buffer >= least:
        raise UsageError(
            f"error_buffer must be at least {least:g}, or writers and samplers block each other."
        )
    return limiters.SampleToInsertRatio(ratio, min_size, float(error_buffer))


def check_open_ports(allow_open_ports: bool, what: str = "A Reverb server") -> None:
    """Refuses to go on without the caller's consent."""
    if not allow_open_ports:
        raise UsageError(
            f"{what} listens on every network interface and has no authentication, so anyone who "
            "can reach this machine can read and change its data. On a network that you trust, "
            "pass --allow-open-ports (in Python, allow_open_ports=True)."
        )


def start_server(
    tables: Sequence[Any], *, allow_open_ports: bool = False, port: int | None = None
) -> contextlib.AbstractContextManager[Any]:
    """Serves `tables` for the length of a `with` block, which gets a `reverb.Client`.

    Other processes connect to its `server_address`. Without a `port`, a free one is used.
    """
    check_open_ports(allow_open_ports)
    return _serving(tables, port)


@contextlib.contextmanager
def _serving(tables: Sequence[Any], port: int | None) -> Iterator[Any]:
    # Reverb insists on a checkpoint folder, and never removes the one it makes by default.
    with tempfile.TemporaryDirectory(prefix="mava-ext-reverb-") as folder:
        checkpointer = reverb().checkpointers.DefaultCheckpointer(folder)
        server = reverb().Server(list(tables), port, checkpointer)
        try:
            yield server.localhost_client()
        finally:
            server.stop()
