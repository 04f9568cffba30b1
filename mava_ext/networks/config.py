"""The `network` settings."""

from typing import Annotated, Literal

import pydantic

from mava_ext._settings import LAYERS, ONE_OR_MORE, Count, Settings, Sizes, Whole


class NetworkConfig(Settings):
    """Policies and critics."""

    encoder: str = "auto"
    """What turns an observation into the torso's input: `flat`, `pool` or `attention` for
    [sets of entities](entities.md), or a [plug-in](extending.md). `auto` is `pool`, which is the
    same as `flat` where there is no set."""
    torso: str = "mlp"
    """What lies between the input and the last layer: `mlp`, or a [plug-in](extending.md)."""
    hidden: Sizes = (64, 64)
    """The widths of the hidden layers."""
    critic_hidden: Sizes = ()
    """Other widths for critics. Empty uses `hidden`."""
    layer_norm: bool = True
    """Whether critics normalise each hidden layer, which keeps their values from diverging."""
    memory: Annotated[Whole, pydantic.Field(le=10_000)] = 0
    """The size of a recurrent state (a GRU) for `dqn`, `sac` and `ppo`; 0 for none."""
    messages: Annotated[Whole, pydantic.Field(le=10_000)] = 0
    """Above 0, the size of a [learned message](entities.md#messages) that each agent of a group
    sends to the others at each step."""
    sequence_length: Annotated[Count, pydantic.Field(le=10_000)] = 16
    """With memory or lambda returns, the consecutive steps that are learned from together."""
    burn_in: Annotated[Whole, pydantic.Field(le=10_000)] = 4
    """With memory, the steps before each replayed sequence that only refresh the state."""
    conv_filters: Annotated[
        tuple[Annotated[Count, pydantic.Field(le=10_000)], ...], LAYERS, ONE_OR_MORE
    ] = (4, 4)
    """The filters in each layer of the image encoder."""
    conv_kernel: Annotated[Count, pydantic.Field(le=1_000)] = 3
    """The side of each filter."""
    conv_pool: Annotated[Count, pydantic.Field(le=1_000)] = 2
    """The side of the max-pooling after each layer; 1 for none."""
    conv_outputs: Annotated[Count, pydantic.Field(le=100_000)] = 256
    """The size of an encoded image."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The type in which dense layers multiply. Parameters and sums stay float32."""

    @property
    def encoder_name(self) -> str:
        """The encoder that is used, which is never `auto`."""
        return "pool" if self.encoder == "auto" else self.encoder
