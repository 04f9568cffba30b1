"""PPO's speed on a simulator that batches itself, beside Stable-Baselines3's.

    python -m benchmarks.batched [ROW...] [--seeds ...]

A row is a number of copies. Each side runs in a process of its own on one core, and is timed in
CPU seconds over whole rounds of acting and learning, after the first four. It needs Linux.
"""

import functools
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Figure, main
from benchmarks.peers.environments import python_of

STEPS = 300_000


def speed(copies: int, seed: int) -> dict[str, Figure]:
    def job(python: object, side: str) -> dict[str, float]:
        arguments = json.dumps({"copies": copies, "steps": STEPS, "seed": seed})
        command = [str(python), "-m", "benchmarks.peers.batched_jobs", side, arguments]
        return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))

    own, peer = job(sys.executable, "own"), job(python_of("sb3", gpu=False), "sb3")
    return {
        "steps a second": Figure(own["rate"], at_least=50_000),
        "Stable-Baselines3's": Figure(peer["rate"]),
        "ratio": Figure(own["rate"] / peer["rate"], at_least=2),
        "last training return": Figure(own["return"]),
        "Stable-Baselines3's return": Figure(peer["return"]),
    }


if __name__ == "__main__":
    main({str(copies): functools.partial(speed, copies) for copies in (64, 256)})
