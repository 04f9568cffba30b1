"""Model-predictive control over DADS skills, by the cross-entropy method."""

import functools

import jax
import jax.numpy as jnp

from mava_ext.learners.base import Key
from mava_ext.skills.dads import DADS, DADSState
from mava_ext.specs.arrays import Array

_PLANS = 128
_ELITES = 12
_ROUNDS = 3


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def first_skills(
    model: DADS, horizon: int, hold: int, states: DADSState, key: Key, starts: Array, goals: Array
) -> Array:
    """The first skill [n, Z] of the best plan, for each of the first n models in `states`."""
    states = jax.tree.map(lambda x: x[: len(starts)], states)
    best_plan = functools.partial(_best_plan, model, horizon, hold, key)
    return jax.vmap(best_plan)(states, starts, goals)[:, 0]


def _best_plan(
    model: DADS, horizon: int, hold: int, key: Key, state: DADSState, start: Array, goal: Array
) -> Array:
    """Skills [stages, Z] that keep the predicted features nearest to the goal."""
    space, stages = model.space, -(-horizon // hold)

    def costs(plans: Array) -> Array:
        def advance(features: Array, stage: jax.Array) -> tuple[Array, Array]:
            features = model.predict(state, features, plans[:, stage])
            return features, jnp.linalg.norm(
                jnp.where(jnp.isnan(goal), 0, features - goal), axis=-1
            )

        starts: Array = jnp.broadcast_to(start, (len(plans), len(start)))
        return jax.lax.scan(advance, starts, jnp.arange(horizon) // hold)[1].sum(axis=0)

    def refine(plans: jax.Array, key: jax.Array) -> tuple[jax.Array, None]:
        """The best plans stay, the very best first; the rest are drawn again round them."""
        elites = plans[jax.lax.top_k(-costs(plans), _ELITES)[1]]
        shape = (_PLANS - _ELITES, stages)
        if space.kind == "discrete":
            logits = jnp.log(elites.mean(axis=0) + 0.2 / space.size)
            resampled = jax.nn.one_hot(jax.random.categorical(key, logits, shape=shape), space.size)
        else:
            noise = jax.random.normal(key, (*shape, space.size))
            resampled = jnp.clip(elites.mean(axis=0) + (elites.std(axis=0) + 0.05) * noise, -1, 1)
        return jnp.concatenate([elites, resampled]), None

    first_key, key = jax.random.split(key)
    plans = jnp.asarray(space.sample(first_key, (_PLANS, stages)))
    # Keeping to one skill is often best, and random plans would seldom do so.
    plans = plans.at[: _PLANS // 2].set(plans[: _PLANS // 2, :1])
    return jax.lax.scan(refine, plans, jax.random.split(key, _ROUNDS + 1))[0][0]
