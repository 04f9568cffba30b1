"""Policies and critics: an encoder and a torso, which users can replace, and a linear head."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import haiku as hk
import jax.numpy as jnp
import numpy as np

from mava_ext._jax import quick_key
from mava_ext._settings import Settings
from mava_ext.networks.config import NetworkConfig
from mava_ext.networks.distributions import Choices, Gaussian
from mava_ext.networks.encoders import Structure, encode_image
from mava_ext.networks.entities import PoolEncoder, pool_context
from mava_ext.networks.layers import Dense, mlp
from mava_ext.networks.messages import received
from mava_ext.networks.torsos import MLP
from mava_ext.specs.arrays import Array, Layout, Observation
from mava_ext.specs.batches import Context

Output = TypeVar("Output")

_LOG_STD_RANGE = (-20.0, 2.0)
_MLP, _POOL = functools.partial(MLP, Settings()), functools.partial(PoolEncoder, Settings())

ModuleFactory = Callable[[NetworkConfig, str], Callable[..., Array]]
"""Makes a torso, given the settings and the module's name."""


class Network(Generic[Output]):
    """A Haiku function and example inputs: `init(key)`, then `network(params, *inputs)`."""

    def __init__(self, function: Callable[..., Output], *examples: object) -> None:
        self._transformed: Any = hk.without_apply_rng(hk.transform(function))
        self._examples = examples

    def init(self, key: Array) -> dict[str, dict[str, Array]]:
        params = self._transformed.init(quick_key(key), *self._examples)
        return hk.data_structures.to_mutable_dict(params)

    def __call__(self, params: hk.Params, *inputs: object) -> Output:
        return self._transformed.apply(params, *inputs)


@dataclasses.dataclass(frozen=True)
class Networks:
    """Builds networks as the run's `network` settings say."""

    config: NetworkConfig = dataclasses.field(default_factory=NetworkConfig)
    torso: ModuleFactory = _MLP
    encoder: Callable[[Structure, NetworkConfig, str], Callable[..., Array]] = _POOL
    structure: Structure = Structure()  # noqa: RUF009
    agents: int = 1
    """How many agents' rows lie side by side in a batch, for `network.messages`."""

    def policy(self, layout: Layout) -> Network[tuple[Gaussian, Choices]]:
        """observation -> the distributions of the action's two parts"""
        size, grid = layout.continuous, layout.options.shape

        def policy(observation: Observation) -> tuple[Gaussian, Choices]:
            # A lone option needs no logit.
            logit_count = layout.options.size if layout.options.size > 1 else 0
            out = self.head(self.encode(observation, layout), 2 * size + logit_count, "policy")
            mean, log_std, logits = jnp.split(out, [size, 2 * size], axis=-1)
            zeros = jnp.zeros(observation.mask.shape, jnp.float32)
            logits = logits.reshape(-1, *grid) if logit_count else zeros
            gaussian = Gaussian(mean, jnp.clip(log_std, *_LOG_STD_RANGE))
            return gaussian, Choices(logits, observation.mask)

        return Network(policy, layout.blank_observation(1))

    def critic(self, layout: Layout, members: int = 1) -> Network[Array]:
        """(observation, context or None, continuous [..., B, C]) -> values [members, ..., B, H, M]

        The value of an action is the sum over heads of the entries that it chooses.
        """
        grid = layout.options.shape

        def critic(observation: Observation, context: Context | None, continuous: Array) -> Array:
            lead, inputs = continuous.shape[:-1], [self.encode(observation, layout)]
            if context is not None:
                shared = self._encode_context(context, layout)
                # At full size, a large team's context drowns the agent's own observation.
                inputs.append(shared * min(1.0, inputs[0].shape[-1] / shared.shape[-1]))
            inputs = [jnp.broadcast_to(part, (*lead, part.shape[-1])) for part in inputs]
            x = jnp.concatenate([*inputs, continuous], axis=-1)
            values = [
                self.head(x, layout.options.size, f"critic{i}", critic=True) for i in range(members)
            ]
            return jnp.stack(values).reshape(members, *lead, *grid)

        continuous = layout.blank_action(1).continuous
        return Network(critic, layout.blank_observation(1), _blank_context(layout), continuous)

    def mlp(self, inputs: int, sizes: Sequence[int], name: str) -> Network[Array]:
        """x [..., inputs] -> [..., sizes[-1]], through plain dense layers"""
        example = np.zeros((1, inputs), np.float32)
        return Network(lambda x: mlp(x, sizes, name, self.config.precision), example)

    def head(self, x: Array, outputs: int, name: str, critic: bool = False) -> Array:
        """Inside a `Network`: the torso, then a linear layer."""
        hidden = (critic and self.config.critic_hidden) or self.config.hidden
        changes = {"hidden": hidden, "layer_norm": critic and self.config.layer_norm}
        features = self.torso(self.config.model_copy(update=changes), name)(x)
        return Dense(outputs, self.config.precision, f"{name}_{len(hidden)}")(features)

    def encode(self, observation: Observation, layout: Layout | None = None) -> Array:
        """Inside a `Network`: the observation as features [B, F], by the run's encoder, followed
        by any messages. Only with its `layout` are the sets of earlier frames read as sets."""
        structure = self.structure._replace(sets=layout.sets) if layout else self.structure
        features = self.encoder(structure, self.config, "encoder")(observation)
        if not self.config.messages:
            return features
        heard = received(features, observation.present, self.agents, self.config)
        return jnp.concatenate([features, heard], axis=-1)

    def for_the_world(self) -> "Networks":
        """For a network that sees the whole team at once, in place of one agent's observation."""
        config = self.config.model_copy(update={"memory": 0, "messages": 0})
        return Networks(config, self.torso)

    def _encode_context(self, context: Context, layout: Layout) -> Array:
        vector = context.vector
        if layout.context_sets and self.config.encoder != "flat":
            vector = pool_context(vector, layout.context_sets, self.config)
        images = [
            self.encode_image(x.reshape(-1, *x.shape[2:]), f"team_image_{i}").reshape(len(x), -1)
            for i, x in enumerate(context.images)
        ]
        return jnp.concatenate([vector, *images], axis=-1)

    def encode_image(self, image: Array, name: str) -> Array:
        """Inside a `Network`: uint8 [B, height, width, channels] as features [B, F]."""
        return encode_image(image, self.config, name)


def _blank_context(layout: Layout) -> Context | None:
    if not layout.context:
        return None
    images = tuple(np.zeros((1, *shape), np.uint8) for shape in layout.context_images)
    return Context(np.zeros((1, layout.context), np.float32), images)
