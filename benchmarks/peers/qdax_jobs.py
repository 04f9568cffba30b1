"""QDax's SMERL updates, sampled from its own buffer inside one `scan`."""

import functools

import jax
import numpy as np
from qdax.baselines.dads_smerl import DADSSMERL, DadsSmerlConfig
from qdax.baselines.diayn_smerl import DIAYNSMERL, DiaynSmerlConfig
from qdax.core.neuroevolution.buffers.buffer import QDTransition
from qdax.core.neuroevolution.buffers.trajectory_buffer import TrajectoryBuffer

from benchmarks.peers import timing
from benchmarks.peers.timing import ACTION, BATCH, FEATURES, OBSERVATION, ROWS, SKILLS

_EPISODE = 25


def updates(algo: str, width: int, agents: int, count: int, seconds: float) -> dict:
    """Agent-updates a second. Several agents' updates are batched, as ours are."""
    settings = {
        "batch_size": BATCH,
        "episode_length": _EPISODE,
        "num_skills": SKILLS,
        "critic_hidden_layer_size": (width, width),
        "policy_hidden_layer_size": (width, width),
        "smerl_target": 0.0,
        "smerl_margin": 1.0,
    }
    if algo == "diayn-smerl":
        learner = DIAYNSMERL(DiaynSmerlConfig(**settings), ACTION)
    else:
        config = DadsSmerlConfig(omit_input_dynamics_dim=0, **settings)
        learner = DADSSMERL(config, ACTION, FEATURES)

    def init(key):
        return learner.init(key, ACTION, OBSERVATION, FEATURES)

    key, step = jax.random.key(0), learner.update
    if agents > 1:
        key, init = jax.random.split(key, agents), jax.vmap(init)
        step = jax.vmap(step, in_axes=(0, None), out_axes=(0, None, 0))
    state, buffer = jax.jit(init)(key), _full_buffer()

    @functools.partial(jax.jit, donate_argnums=0)
    def learn(state, buffer):
        def update(state, _):
            state, _, metrics = step(state, buffer)
            return state, metrics

        return jax.lax.scan(update, state, length=count)

    def call() -> None:
        nonlocal state
        state, metrics = learn(state, buffer)
        assert all(np.isfinite(values).all() for values in jax.device_get(metrics).values())

    return {"rate": agents * count * timing.calls_a_second(call, seconds)}


def _full_buffer() -> TrajectoryBuffer:
    rng, size = np.random.default_rng(0), OBSERVATION + SKILLS
    blank = QDTransition.init_dummy(size, ACTION, FEATURES)
    skills = np.eye(SKILLS)[rng.integers(SKILLS, size=ROWS)]
    before, after = rng.uniform(-1, 1, (2, ROWS, OBSERVATION))
    rows = QDTransition(
        obs=np.hstack([before, skills]),
        next_obs=np.hstack([after, skills]),
        rewards=rng.uniform(-1, 1, ROWS),
        dones=np.zeros(ROWS),
        truncations=np.zeros(ROWS),
        actions=rng.uniform(-1, 1, (ROWS, ACTION)),
        state_desc=before[:, :FEATURES],
        next_state_desc=after[:, :FEATURES],
    )
    return TrajectoryBuffer.init(ROWS, blank, 1, _EPISODE).replace(
        data=rows.flatten(),
        current_size=np.int32(ROWS),
        returns=jax.device_put(rng.uniform(-2, 0, ROWS + 1)),
    )


if __name__ == "__main__":
    timing.serve(updates)
