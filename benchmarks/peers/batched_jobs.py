"""PPO on Gymnasium's natively batched CartPole, here and in Stable-Baselines3.

Both sides import only their own library, so either interpreter can run this module.
"""

import os
import tempfile
import time

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from benchmarks.peers import timing

ROLLOUT, EPOCHS, MINIBATCHES, HIDDEN = 32, 4, 4, [64, 64]
LEARNING_RATE, GAE_LAMBDA, ENTROPY_BONUS = 1e-3, 0.9, 0.01
_SKIPPED_ROUNDS = 4


class TimedCartPoles(CartPoleVectorEnv):
    """Notes the CPU time as each round starts. A step that only resets a copy is not counted."""

    def __init__(self, copies: int) -> None:
        super().__init__(copies)
        self.calls, self.moves, self.marks, self.lengths = 0, 0, [], []

    def step(self, action):
        if self.calls % ROLLOUT == 0 and self.calls >= _SKIPPED_ROUNDS * ROLLOUT:
            self.marks.append((self.moves, time.process_time()))
        self.calls, self.moves = self.calls + 1, self.moves + int((~self.prev_done).sum())
        result = super().step(action)
        self.lengths += self.steps[self.prev_done].tolist()
        return result

    def figures(self) -> dict:
        latest = self.lengths[-self.num_envs :]
        return {"rate": timing.steps_a_second(self.marks, 0), "return": float(np.mean(latest))}


def own(copies: int, steps: int, seed: int) -> dict:
    import mava_ext

    built = []

    def make() -> TimedCartPoles:
        built.append(TimedCartPoles(copies))
        return built[-1]

    ppo = {"rollout": ROLLOUT, "epochs": EPOCHS, "minibatches": MINIBATCHES}
    ppo |= {
        "learning_rate": LEARNING_RATE,
        "gae_lambda": GAE_LAMBDA,
        "entropy_bonus": ENTROPY_BONUS,
    }
    # Stable-Baselines3's critic has no layer norm.
    settings = {"ppo": ppo, "network": {"hidden": HIDDEN, "layer_norm": False}, "discount": 0.99}
    quiet = {"evaluation": {"episodes": 0}, "checkpoint": {"every": 0}, "progress": False}
    with tempfile.TemporaryDirectory() as folder:
        mava_ext.train(make, "ppo", steps, seed, f"{folder}/run", **settings, **quiet)
    return built[-1].figures()


def sb3(copies: int, steps: int, seed: int) -> dict:
    """With the same batched simulator, no monitor, no checks of arguments, and a fused Adam."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecEnv

    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    env = TimedCartPoles(copies)

    class Batched(VecEnv):
        """Resets a finished copy within the step, as Stable-Baselines3 expects."""

        def reset(self):
            return env.reset(seed=seed)[0]

        def step_async(self, actions):
            self.actions = actions

        def step_wait(self):
            seen, rewards, terminated, truncated, _ = env.step(self.actions)
            infos, done = [{}] * copies, terminated | truncated
            if done.any():
                for e in np.flatnonzero(truncated & ~terminated):
                    infos[e] = {"terminal_observation": seen[e], "TimeLimit.truncated": True}
                env.state[:, done] = env.np_random.uniform(env.low, env.high, (4, done.sum()))
                env.steps[done], env.prev_done[:] = 0, False
                seen = env.state.T.astype(np.float32)
            return seen, rewards, done, infos

        def get_attr(self, name, indices=None):
            return [getattr(env, name)] * copies

        close = set_attr = env_method = env_is_wrapped = None

    model = PPO(
        "MlpPolicy",
        Batched(copies, env.single_observation_space, env.single_action_space),
        learning_rate=lambda remaining: LEARNING_RATE * remaining,
        n_steps=ROLLOUT,
        batch_size=copies * ROLLOUT // MINIBATCHES,
        n_epochs=EPOCHS,
        gae_lambda=GAE_LAMBDA,
        ent_coef=ENTROPY_BONUS,
        policy_kwargs={
            "net_arch": HIDDEN,
            "activation_fn": torch.nn.ReLU,
            "optimizer_kwargs": {"fused": True},
        },
        seed=seed,
        device="cpu",
    )
    model.learn(steps, log_interval=None)
    return env.figures()


if __name__ == "__main__":
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    timing.serve(own, sb3)
