"""MuJoCo robots whose body or world has changed. To film a run on a slippery floor:

mava-ext render RUN --env benchmarks.tasks.robots:Changed --env-arg name=Hopper-v5 \\
    --env-arg friction=0.4 --skills all --steps 360 --out hopper.gif
"""

from typing import Any

import gymnasium
import numpy as np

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
