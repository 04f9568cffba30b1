"""Compiled code cannot raise, so it notes the first bad value, and the host raises for it."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from mava_ext.errors import TrainingError, UsageError
from mava_ext.specs.arrays import Array
from mava_ext.specs.batches import TeamStep
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.frames import Frame, View

_AT = "Agent {agent!r} at step {step} of its episode: "
_IN_A_FRAME = (
    (TrainingError, _AT + "observation is NaN or infinite."),
    (TrainingError, _AT + "reward is NaN or infinite."),
    (TrainingError, _AT + "{described} gave NaN or infinity."),
    (TrainingError, "At step {step}, the global state is NaN or infinite."),
    (
        UsageError,
        _AT + "action_mask allows no action, but the agent must act. "
        "Finish the agent, or give it an action that does nothing.",
    ),
)
# Faults of the frame before the step, of the action, then of the frame after it. `Fault.find` takes
# the first, so that a cause is reported and not its effects.
_KINDS = (*_IN_A_FRAME, (TrainingError, _AT + "the policy's action is NaN."), *_IN_A_FRAME)


class Fault(NamedTuple):
    found: Array  # bool
    kind: Array  # int32: an index into `_KINDS`
    agent: Array  # int32: counted through the groups in order
    step: Array  # int32: of the episode

    @classmethod
    def none(cls) -> "Fault":
        return cls(np.zeros((), bool), *np.zeros(3, np.int32))

    @classmethod
    def find(cls, step: TeamStep, active: Array) -> "Fault":
        """The first fault in one step of the `active` environments."""
        bad_action = _joined([jnp.isnan(action.continuous).any(-1) for action in step.actions])
        bad_action &= _joined([view.acting for view in step.frame.groups])
        flags = (
            jnp.stack([*_flags(step.frame), bad_action, *_flags(step.outcome)]) & active[:, None]
        )
        kind, env, agent = (
            x.astype(np.int32) for x in jnp.unravel_index(flags.argmax(), flags.shape)
        )
        before = _joined([view.moves for view in step.frame.groups])[env].max()
        return cls(flags.any(), kind, agent, before + (kind > len(_IN_A_FRAME)))

    def check(self, codec: TeamCodec) -> None:
        """On the host: raises what an `EnvBatch` would have raised."""
        if self.found:
            error, message = _KINDS[self.kind]
            key, group = [(key, each) for each in codec.groups for key in each.keys][self.agent]
            sources = group.describer.sources if group.describer else ()
            described = " or ".join(source.name for source in sources)
            raise error(message.format(agent=key, step=int(self.step), described=described))


def _flags(frame: Frame) -> list[Array]:
    """For each fault in `_IN_A_FRAME`, where it is found: bool [environments, agents]."""
    views = frame.groups
    bad_observation = _joined([~jnp.isfinite(view.observation.vector).all(-1) for view in views])
    return [
        bad_observation,
        _joined([~jnp.isfinite(view.reward) for view in views]),
        _joined([_badly_described(view) for view in views]),
        jnp.broadcast_to(~jnp.isfinite(frame.state).all(-1, keepdims=True), bad_observation.shape),
        _joined([view.acting & ~view.observation.mask.any(-1).all(-1) for view in views]),
    ]


def _badly_described(view: View) -> Array:
    if view.described is None:
        return jnp.zeros_like(view.acting)
    return ~jnp.isfinite(view.described).all(-1)


def _joined(groups: Sequence[Array]) -> Array:
    return jnp.concatenate(groups, axis=1)
