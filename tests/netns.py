"""Private network namespaces, for tests of servers that listen on every interface.

Put `@private_network("reverb")` above all of a test's other decorators. In a process whose only
interface is loopback the test runs as usual. Elsewhere its file runs once more, in a namespace,
and the test reports what happened there. To run a whole command in one, which is quicker:

    python -m tests.netns python -m pytest tests/adders
"""

import fcntl
import functools
import importlib.util
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

_ROOT = Path(__file__).resolve().parents[1]
_SET_FLAGS, _UP = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP


def is_private():
    """Whether loopback is the only interface that is up."""
    return [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]


@functools.cache
def launcher():
    """The words that run a command in a new namespace with loopback up, or None if none may."""
    for flags in ("-n", "-rn") if shutil.which("unshare") else ():
        if subprocess.run(["unshare", flags, "true"], capture_output=True).returncode == 0:
            return ("unshare", flags, sys.executable, "-m", "tests.netns", "--inside")
    return None


def private_network(module):
    """Skips without `module` or without namespaces, unless MAVA_EXT_REQUIRE lists `module`."""

    def decorate(test):
        installed = importlib.util.find_spec(module) is not None
        if installed and is_private():
            return test

        # The stand-in takes none of the test's fixtures, so none of them starts a server here.
        def stand_in(request):
            if not installed or launcher() is None:
                required = module in os.environ.get("MAVA_EXT_REQUIRE", "").split(",")
                reason = "network namespaces are not allowed" if installed else f"needs {module}"
                (pytest.fail if required else pytest.skip)(reason)
            _report(request.node.name, *_run_privately(request.path))

        return stand_in

    return decorate


@functools.cache
def _run_privately(path):
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.xml"
        command = [sys.executable, "-m", "pytest", path, "-q", f"--junitxml={results}"]
        run = subprocess.run([*launcher(), *command], cwd=_ROOT, capture_output=True, text=True)
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    return cases, run


def _report(name, cases, run):
    own = [case for case in cases if case.get("name").split("[")[0] == name]
    if not own or run.returncode not in (0, 1):
        pytest.fail(f"In the namespace, pytest exited {run.returncode}:\n{run.stdout}{run.stderr}")
    for case in own:
        for problem in (*case.iter("failure"), *case.iter("error")):
            pytest.fail(f"{case.get('name')}, in the namespace:\n{problem.text}", pytrace=False)
    if all(case.find("skipped") is not None for case in own):
        pytest.skip(own[0].find("skipped").get("message"))


def _main(command):
    if command[0] != "--inside":
        if launcher() is None:
            sys.exit("This machine does not allow network namespaces.")
        command = [*launcher(), *command]
    else:
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        if not is_private():
            sys.exit("The namespace has interfaces other than loopback.")
        command = command[1:]
    os.execvp(command[0], command)


if __name__ == "__main__":
    _main(sys.argv[1:] or sys.exit(__doc__))
