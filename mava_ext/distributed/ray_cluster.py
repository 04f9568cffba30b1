"""Starts a Ray that only this host can reach, or joins one."""

import contextlib
import logging
import os
import signal
import socket
import threading
import warnings
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any
from unittest import mock

from mava_ext._extras import require
from mava_ext.errors import TrainingError, UsageError

log = logging.getLogger("mava_ext")

# Ray ignores a request for 127.0.0.1, and listens everywhere, unless clusters are switched off.
_CLUSTERS = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_CONNECT_SECONDS = 10
_TRIES = 3
_QUIETLY = {"logging_level": logging.WARNING, "log_to_driver": False}


@contextlib.contextmanager
def connected(address: str = "") -> Iterator[ModuleType]:
    """Yields the `ray` module, connected to `address`, or to a new local Ray if that is empty.

    A local Ray listens on loopback, asks for a token, and has no dashboard and no usage
    statistics. A connection that the caller made earlier is used as it is, and stays open.
    """
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token"),
        # At Ray's own 15, any other busy program starves the actors.
        "RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0"),  # noqa: SIM112
    }
    with _environment(variables):
        ray = require("ray", "ray")
        if ray.is_initialized():
            yield ray
            return
        with contextlib.nullcontext() if address else _loopback_only(ray):
            try:
                with _keeping_sigterm_handler():
                    if address:
                        _join(ray, address)
                    else:
                        _start(ray)
                yield ray
            finally:
                with _keeping_sigterm_handler():
                    ray.shutdown(wait_for_processes=True)


def _start(ray: ModuleType) -> None:
    nodes = []

    def skip(node: Any, **_: object) -> None:
        nodes.append(node)
        node._webui_url = ""

    # With the dashboard and usage statistics off, Ray would still start their process, which then
    # asks the metadata addresses of three clouds where it is running.
    no_api_server = mock.patch.object(ray._private.node.Node, "start_api_server", skip)
    with no_api_server, warnings.catch_warnings():
        # JAX warns of any fork, though Ray's are followed at once by an exec.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
        for tries_left in reversed(range(_TRIES)):
            try:
                # With no address, Ray would look for an earlier cluster, and hang on a dead one.
                ray.init("local", include_dashboard=False, **_QUIETLY)
                return
            except Exception as error:
                while nodes:
                    nodes.pop().kill_all_processes(check_alive=False, wait=True)
                # Its agents get a fixed 15 s to start, which a busy machine can miss.
                if not (tries_left and "timed out during startup" in str(error)):
                    raise TrainingError(f"Ray did not start: {error}") from error
                log.warning("Ray took too long to start. Trying again.")


def _join(ray: ModuleType, address: str) -> None:
    try:
        check_reachable(address)
        ray.init(address, **_QUIETLY)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UsageError(
            f"Cannot join Ray at {address}: {str(error).rstrip('.')}. This needs the HOST:PORT "
            "of a running head, `ray start` on this host too, and the cluster's RAY_AUTH_TOKEN."
        ) from error


def check_reachable(address: str) -> None:
    """Fails at once where Ray would retry for minutes."""
    if address != "auto":
        host, _, port = address.rpartition(":")
        if not host or "/" in host or not port.isdecimal() or int(port) >= 2**16:
            raise ValueError("that is neither HOST:PORT nor `auto`")
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()


@contextlib.contextmanager
def _loopback_only(ray: ModuleType) -> Iterator[None]:
    # Ray's processes read the variable. This one read it when Ray was imported.
    with (
        _environment({_CLUSTERS: "0"}),
        mock.patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        yield


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _keeping_sigterm_handler() -> Iterator[None]:
    """Ray replaces the handler when it starts and when it stops. A run needs its own, to save."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
