"""Datasets as the replay of a learner that takes sequences."""

import jax
import numpy as np

import mava_ext
from mava_ext.assembly.system import System
from mava_ext.config.resolution import nest, validate
from mava_ext.config.settings import Config
from mava_ext.training.demonstrations import dataset_steps, full_replay
from tests.datasets.reading import COUNTER, counting


def test_the_last_steps_are_in_a_sequence(tmp_path):
    path = mava_ext.save_dataset(tmp_path, [counting(np.arange(101.0))], COUNTER)
    settings = {"algo": "sac", "dataset": str(path), "n_step": 1}
    settings |= {"network.hidden": [], "network.memory": 2}
    system = System(validate(Config, nest(settings)), COUNTER)
    assert system.windows.length > 1
    policy = system.learner.policy(system.init(jax.random.key(0)))
    (rows,) = full_replay(system, policy, dataset_steps(system, None)).rows.groups
    assert np.unique(rows.rewards).tolist() == list(range(101))
