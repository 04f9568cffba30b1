"""What every learner is given besides its layout and its own settings."""

import dataclasses
from typing import Literal

import optax

from mava_ext.learners.optimisers import Optimiser, OptimiserFactory, scheduled
from mava_ext.learners.stored import StoredSkills
from mava_ext.networks.builder import Networks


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
    """About how many updates the whole run makes, if it learns from replay or a dataset."""
    steps_per_env: int = 1
    """The steps that each copy of the environment takes in the whole run."""
    stored_skills: StoredSkills | None = None
    """Those of the run that `hierarchy.skills` names."""
    paper_form: bool = False
    """True under `preset=reference`: losses then keep their published form."""

    def optimiser(self, learning_rate: float, steps: int | None = None) -> Optimiser:
        """The run's optimiser, with its clipping and its schedule.

        In a learner's `update`, the schedule follows the share of the run's steps that have been
        taken. Anywhere else, as in pre-training, it is spread over the optimiser's own first
        `steps`, which are by default `updates`.
        """
        if self.schedule == "constant":
            optimiser = self.make_optimiser(learning_rate)
        else:
            steps = max(steps or self.updates, 1)
            optimiser = scheduled(self.make_optimiser, learning_rate, self.schedule, steps)
        if self.max_grad_norm:
            return optax.chain(optax.clip_by_global_norm(self.max_grad_norm), optimiser)
        return optimiser
