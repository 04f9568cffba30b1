import jax
import numpy as np
import pytest

import mava_ext
from mava_ext.envs.adapters import playground
from mava_ext.envs.adapters.single import AGENT
from mava_ext.envs.jax_host import HostedJaxEnv
from mava_ext.envs.sources.lookup import list_families
from mava_ext.errors import UsageError
from tests.extras import needs

pytestmark = pytest.mark.extra

TASK, SHORT = "PendulumSwingup", {"episode_length": 10}


@pytest.fixture(autouse=True)
def installed():
    needs("mujoco_playground")


def test_a_step_is_mujocos_and_the_time_limit_truncates():
    import mujoco

    task = playground.make(TASK, **SHORT)
    env, model = HostedJaxEnv(task), task._env.mj_model
    moment, data = env.reset(0), mujoco.MjData(model)
    data.qpos, data.qvel = (moment.infos[AGENT][name] for name in ("qpos", "qvel"))
    data.ctrl, steps = 0.5, 0
    while moment.acting:
        moment, steps = env.step({AGENT: np.float32([0.5])}), steps + 1
    mujoco.mj_step(model, data, steps * task._env.n_substeps)
    assert (steps, moment.discounts[AGENT]) == (10, 1)
    assert moment.infos[AGENT]["qpos"] == pytest.approx(data.qpos, abs=1e-4)


def test_skills_train_in_the_compiled_loop_on_the_bodys_pose(tmp_path):
    settings = {"loop": "compiled", "num_envs": 4, "warmup_steps": 80, "replay.min_size": 32}
    settings |= {"skills.features": ["info.qpos"], "evaluation.episodes": 0}
    team = mava_ext.train(
        f"playground/{TASK}", "diayn", 240, 0, tmp_path, env_args=SHORT, **settings
    )
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(team.params))
    assert "skill_accuracy" in (tmp_path / "metrics.jsonl").read_text()


def test_the_family_lists_its_tasks():
    assert "playground/CheetahRun" in list_families("playground")["playground"]["envs"]


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("CheetaRun", {}, "Did you mean 'CheetahRun'"),
        (TASK, {"action_repeat": 2}, "has no argument 'action_repeat'"),
        (TASK, {"episode_length": 2.5}, "episode_length should be a whole number above 0"),
        (TASK, {"ctrl_dt": [1]}, "ctrl_dt should be a number above 0"),
        (TASK, {"ctrl_dt": 1e-5}, "cannot be below sim_dt"),
    ],
)
def test_mistakes_are_refused_by_name(name, args, message):
    with pytest.raises(UsageError, match=message):
        playground.make(name, **args)


def test_a_diverged_simulation_ends_its_episode_where_it_last_made_sense():
    task = playground.make(TASK, **SHORT)
    env = HostedJaxEnv(task)
    start = env.reset(0)
    end = env.step({AGENT: np.float32([np.nan])})
    assert (end.acting, end.rewards[AGENT], end.discounts[AGENT]) == ([], 0, 0)
    np.testing.assert_array_equal(end.observations[AGENT], start.observations[AGENT])
    np.testing.assert_array_equal(end.infos[AGENT]["qvel"], start.infos[AGENT]["qvel"])
