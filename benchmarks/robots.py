"""Whether choosing among skills helps a robot whose body or world has changed.

    python -m benchmarks.robots [ROW...] [--seeds ...]

Five skills of DIAYN-SMERL and plain SAC get the same steps on the sound robot. Under each change,
`adapt` chooses a skill in 10 episodes, and both are scored on 5 others.
To film a run on a slippery floor:

    mava-ext render RUN --env benchmarks.robots:Changed --env-arg name=Hopper-v5 \\
        --env-arg friction=0.4 --skills all --steps 360 --out hopper.gif
"""

import functools
from typing import Any

import gymnasium
import numpy as np

from benchmarks.harness import Figure, main, trained

STEPS, TRIALS, EPISODES, TEST_SEED = 300_000, 10, 5, 1_000
QUIET: dict[str, Any] = {"evaluation.every": 0, "checkpoint.every": 0, "checkpoint.replay": False}
OVER_PLAIN = 1.5
CHANGES: dict[str, dict[str, float]] = {
    "weak first motor": {"weak_motor": 0},
    "weak last motor": {"weak_motor": -1},
    "push": {"push": -4.0},
    "slippery": {"friction": 0.4},
    "sticky": {"friction": 2.0},
}
_WEAK_POWER = 0.3
_PUSH_EVERY, _PUSH_STEPS = 100, 10


class Changed(gymnasium.Wrapper):
    """A MuJoCo robot with a weak motor, other friction, or a regular push on its torso.

    Args:
        push: Along the track, in newtons for each kilogram of the robot.
    """

    def __init__(
        self,
        name: str,
        weak_motor: int | None = None,
        push: float = 0.0,
        friction: float = 1.0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(gymnasium.make(name, render_mode=render_mode, camera_name="track"))
        robot: Any = self.env.unwrapped
        robot.model.geom_friction[:, 0] *= friction
        if weak_motor is not None:
            robot.model.actuator_gear[weak_motor] *= _WEAK_POWER
        self._force, self._step_seconds = push * robot.model.body_mass.sum(), robot.dt
        self._data = robot.data

    def step(self, action: np.ndarray) -> Any:
        step = round(self._data.time / self._step_seconds)
        pushed = step % _PUSH_EVERY >= _PUSH_EVERY - _PUSH_STEPS
        self._data.body("torso").xfrc_applied[0] = self._force * pushed
        return self.env.step(action)


def adapted(robot: str, seed: int) -> dict[str, Figure]:
    plain = trained(f"{robot}-sac", seed, robot, "sac", STEPS, **QUIET)
    five = QUIET | {"skills.count": 5}
    team = trained(f"{robot}-diayn-smerl", seed, robot, "diayn-smerl", STEPS, **five)
    figures = {
        "sound: SAC": Figure(plain.evaluate(2 * EPISODES, seed=TEST_SEED)["return"]),
        "sound: mean skill": Figure(team.evaluate(TRIALS, seed=TEST_SEED)["return"]),
    }
    returns = []
    for change, args in CHANGES.items():
        where = Changed, {"name": robot, **args}
        skill = team.adapt(*where, budget=TRIALS, seed=seed, save=False)["skills"]
        pair = [
            plain.evaluate(EPISODES, *where, seed=TEST_SEED)["return"],
            team.evaluate(EPISODES, *where, skills=skill, seed=TEST_SEED)["return"],
        ]
        figures |= {f"{change}: SAC": Figure(pair[0]), f"{change}: adapted": Figure(pair[1])}
        unchosen = team.evaluate(EPISODES, *where, skills="all", seed=TEST_SEED)["return"]
        figures[f"{change}: mean skill"] = Figure(unchosen)
        returns.append(pair)
    sac, skills = np.mean(returns, axis=0)
    wanted = sac + (OVER_PLAIN - 1) * abs(sac)
    return figures | {"changed: SAC": Figure(sac), "adapted": Figure(skills, wanted)}


if __name__ == "__main__":
    robots = {"hopper": "Hopper-v5", "cheetah": "HalfCheetah-v5"}
    main({row: functools.partial(adapted, name) for row, name in robots.items()}, seeds=(4, 5))
