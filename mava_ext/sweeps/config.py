"""The `[sweep]` section of a file. The rest of the file holds what every trial shares."""

from typing import Annotated, Any, Literal

import pydantic

from mava_ext._settings import Count, Fraction, LargeWhole, NonNegative, Positive, Settings, Whole


class EarlyStoppingConfig(Settings):
    """Ends a trial whose best value so far trails the others on its task at the same step."""

    metric: Literal["", "eval_return", "train_return", "skill_accuracy"] = ""
    """What trials are compared by. Empty stops none."""
    after: Fraction = 0.3
    """The share of its steps that every trial gets."""
    quantile: Fraction = 0.5
    """A trial ends if it is below this quantile of the others. Higher ends more."""
    min_trials: Count = 3
    """How many others must have reached the step for a comparison to count."""


class SweepConfig(Settings):
    """There is one trial for each grid point, sample and seed."""

    seeds: Count | Annotated[tuple[LargeWhole, ...], pydantic.Field(min_length=1)] = 1
    """A list of seeds, or how many to count up from the file's `seed`."""
    grid: dict[str, Any] = pydantic.Field(default_factory=dict)
    """For each setting by name, a list of values. Every combination is tried."""
    random: dict[str, Any] = pydantic.Field(default_factory=dict)
    """For each setting, `uniform`, `log_uniform` or `integer` with two bounds, `normal` with a
    mean and a deviation, or `choice` with a list."""
    samples: Count = 1
    """Draws from `random`. Every grid point and seed gets the same ones."""
    draw_seed: LargeWhole = 0
    """Decides those draws."""
    derived: dict[str, Any] = pydantic.Field(default_factory=dict)
    """For each setting, a formula over others, or a table of `values` chosen `by` another."""
    cpus: Positive = 1.0
    """Cores that Ray reserves for each trial."""
    gpus: NonNegative = 0.0
    """GPUs for each trial, or a share of one. With 0, trials run on the CPU."""
    parallel: Whole = 0
    """Above 0, the most trials that run at once."""
    retries: Whole = 1
    """How often a trial whose process or node dies goes on from its checkpoint."""
    early_stopping: EarlyStoppingConfig = EarlyStoppingConfig()

    @pydantic.field_validator("gpus")
    @classmethod
    def _ray_can_reserve(cls, gpus: float) -> float:
        if gpus > 1 and not gpus.is_integer():
            raise ValueError("should be a share of one GPU, or a whole number")
        return gpus
