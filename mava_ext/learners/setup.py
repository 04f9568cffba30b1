"""What every learner is given besides its layout and its own settings."""

import dataclasses
from typing import Literal

import optax

from mava_ext.learners.networks import Networks
from mava_ext.learners.optimisers import Optimiser, OptimiserFactory
from mava_ext.learners.stored import StoredSkills


@dataclasses.dataclass(frozen=True)
class Setup:
    """The settings that all algorithms share, ready for use."""

    discount: float = 0.99
    networks: Networks = dataclasses.field(default_factory=Networks)
    n_step: int = 1
    """The most steps in one transition."""
    make_optimiser: OptimiserFactory = optax.adam
    max_grad_norm: float = 0.0
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    updates: int = 1
    """The updates that the whole run makes; with rollouts, those of a skill model."""
    steps_per_env: int = 1
    """The steps that each copy of the environment takes in the whole run."""
    stored_skills: StoredSkills | None = None
    """Those of the run that `hierarchy.skills` names."""
    paper_form: bool = False
    """True under `preset=reference`: losses then keep their published form."""

    def optimiser(self, learning_rate: float, steps: int | None = None) -> Optimiser:
        """The run's optimiser, with its clipping, and its schedule spread over `steps`.

        By default, `steps` is one for each of the run's updates.
        """
        steps = max(steps or self.updates, 1)
        rates: dict[str, optax.ScalarOrSchedule] = {
            "constant": learning_rate,
            "linear": optax.linear_schedule(learning_rate, 0.0, steps),
            "cosine": optax.cosine_decay_schedule(learning_rate, steps),
        }
        optimiser = self.make_optimiser(rates[self.schedule])
        if self.max_grad_norm:
            return optax.chain(optax.clip_by_global_norm(self.max_grad_norm), optimiser)
        return optimiser
