"""Encoders of sets. Neither the order of rows nor the amount of padding changes their result."""

from collections.abc import Sequence

import haiku as hk
import jax
import jax.numpy as jnp

from mava_ext.networks.config import NetworkConfig
from mava_ext.networks.encoders import Encoder
from mava_ext.networks.layers import Dense
from mava_ext.specs.arrays import Array, EntitySet, Observation
from mava_ext.specs.sets import pooled, split_sets

_WIDTH, _HEADS = 32, 4


class PoolEncoder(Encoder):
    """Embeds each entity by one small network, and takes each set's mean and maximum."""

    @hk.transparent
    def __call__(self, observation: Observation) -> Array:
        sets = self.structure.sets
        own, rows = split_sets(observation.vector, sets, jnp)
        own = jnp.concatenate([own, *self.encode_images(observation)], axis=-1)
        return jnp.concatenate([own, *self.encode_sets(own, rows, sets)], axis=-1)

    @hk.transparent
    def encode_sets(self, own: Array, rows: Sequence[Array], sets: Sequence[EntitySet]) -> list:
        """Features [B, F] of each set. `own` [B, D] is all else that the agent sees."""
        layers = _layers(sets, self.network, "set")
        encoded = []
        for i, (each, x) in enumerate(zip(sets, rows, strict=True)):
            first, second = layers[each.name]
            hidden, present = first(x[..., 1:]), x[..., :1] > 0
            if own.shape[-1]:
                hidden += Dense(_WIDTH, self.network.precision, f"own_{i}")(own)[:, None]
            embedded = second(jax.nn.relu(hidden))
            encoded += [self.combine(own, embedded, present, i), _squashed_count(present)]
        return encoded

    @hk.transparent
    def combine(self, own: Array, embedded: Array, present: Array, index: int) -> Array:
        """[B, F], from the embeddings [B, R, W] of the rows that are `present` [B, R, 1]."""
        return pooled(embedded, present, jnp)


class AttentionEncoder(PoolEncoder):
    """Weighs the entities of each set by how much they matter to the agent, in several heads."""

    @hk.transparent
    def combine(self, own: Array, embedded: Array, present: Array, index: int) -> Array:
        # The embeddings already depend on what the agent sees of itself, so they hold the query.
        scores = Dense(_HEADS, self.network.precision, f"scores_{index}")(jax.nn.relu(embedded))
        weights = present * jax.nn.softmax(jnp.where(present, scores, -1e30), axis=1)
        values = embedded.reshape(*weights.shape, _WIDTH // _HEADS)
        return (weights[..., None] * values).sum(axis=1).reshape(len(own), _WIDTH)


def pool_context(vector: Array, sets: Sequence[EntitySet], config: NetworkConfig) -> Array:
    """A central critic's context [B, D], with pooled embeddings in place of its sets."""
    others, rows = split_sets(vector, sets, jnp)
    layers, parts = _layers(sets, config, "team_set"), [others]
    for each, x in zip(sets, rows, strict=True):
        (first, second), present = layers[each.name], x[..., :1] > 0
        parts += [
            pooled(second(jax.nn.relu(first(x[..., 1:]))), present, jnp),
            _squashed_count(present),
        ]
    return jnp.concatenate(parts, axis=-1)


def _layers(
    sets: Sequence[EntitySet], config: NetworkConfig, prefix: str
) -> dict[str, tuple[Dense, Dense]]:
    """Two layers for each name. A set's earlier frames, and team-mates' views of it, share them."""
    return {
        name: (
            Dense(_WIDTH, config.precision, f"{prefix}_{i}_first"),
            Dense(_WIDTH, config.precision, f"{prefix}_{i}_second"),
        )
        for i, name in enumerate(dict.fromkeys(each.name for each in sets))
    }


def _squashed_count(present: Array) -> Array:
    """[B, 1]: the number of entities, squashed so that a far larger set stays in range."""
    count = present.sum(axis=1, dtype=jnp.float32)
    return count / (count + 1)
