"""id-mava's own environment loop, unchanged, drives an executor."""

import numpy as np

import mava_ext
from mava_ext.config.settings import merge
from tests import toys
from tests.netns import private_network
from tests.systems.tiny_runs import TINY


class Wrapped(toys.MavaStyle):
    """As in id-mava's wrappers, a dead agent is still listed, and is told only by `terminal`."""

    def step(self, actions):
        timestep, extras = super().step({agent: actions[agent] for agent in self.agents})
        dead = timestep.observation["agent_1"]._replace(terminal=np.float32([self.t == 2]))
        return timestep._replace(observation=timestep.observation | {"agent_1": dead}), extras


@private_network("mava")
def test_mavas_loop_trains_a_central_critic_through_reverb(tmp_path):
    from acme.utils.loggers import NoOpLogger
    from mava.environment_loop import ParallelEnvironmentLoop
    from mava.specs import MAEnvironmentSpec

    env = Wrapped()
    settings = {"central_critic": True, "episode_limit": 4, "replay": {"backend": "reverb"}}
    with mava_ext.trainer(
        MAEnvironmentSpec(env), out=tmp_path, allow_open_ports=True, **merge(TINY, settings)
    ) as trainer:
        ParallelEnvironmentLoop(env, trainer.executor(), logger=NoOpLogger()).run(num_steps=96)
        assert trainer.done

    line = mava_ext.load(tmp_path).metrics[-1]
    assert line["updates"] == 20
    assert (line["train_return/agent_0"], line["train_return/agent_1"]) == (4, 2)
    rows = trainer._run.trainer.replay.oldest(4)
    assert np.array_equal(rows.state, [[t, -t] for t in range(4)])
    (group,) = rows.groups
    assert np.array_equal(group.valid, [[1, 1], [1, 1], [1, 0], [1, 0]])
    assert group.discounts[1, 1] == 0 < group.discounts[3, 0], "a death, and then the time limit"
