import math

import gymnasium
import pytest
import tomli
from gymnasium.spaces import Box, Dict

from mava_ext import UsageError, make_spec
from mava_ext.cli import main
from mava_ext.envs.sources.source import EnvSource
from mava_ext.systems import starting
from mava_ext.systems.assembly import memory
from mava_ext.systems.assembly.system import System
from mava_ext.systems.config import presets
from mava_ext.systems.config.request import read_request
from mava_ext.systems.config.resolution import Layer, resolve, validate
from mava_ext.systems.config.settings import Config
from tests.extras import needs

# Thousands of steps, the episode limit, and SQL's reward scale.
DOMAINS = {
    "Swimmer-v5": (300, 1000, 30),
    "Hopper-v5": (1000, 1000, 30),
    "HalfCheetah-v5": (3000, 1000, 30),
    "HalfCheetah-v4": (3000, 1000, 30),
    "mamujoco/HalfCheetah-2x3": (3000, 1000, 30),
    "Walker2d-v5": (3000, 1000, 10),
    "Ant-v5": (3000, 1000, 300),
    "Pusher-v5": (2000, 1000, 1),
    "Humanoid-v5": (10_000, 1000, 100),
    "HandReach-v3": (10_000, 1000, 1),
    "HandManipulateEgg-v1": (10_000, 1000, 1),
    "Reacher-v5": (200, 1000, 1),
    "PointMaze_UMaze-v3": (200, 50, 1),
    "Pendulum-v1": (10, 200, 1),
}
PLANAR = ("HalfCheetah", "Hopper", "Walker2d")


def config_for(env, **settings):
    """With no look-up, so that the environment's package need not be installed."""
    return resolve([Layer("flag", {"env": env, **settings})]).config


@pytest.fixture
def add_presets(monkeypatch):
    def add(*entries):
        everything = (*presets.all_presets(), *(presets.Preset(**entry) for entry in entries))
        monkeypatch.setattr(presets, "all_presets", lambda: everything)

    return add


@pytest.mark.parametrize("algo", ["sac", "sql", "diayn"])
@pytest.mark.parametrize("env", DOMAINS)
def test_each_named_domain_has_its_published_settings(env, algo):
    thousands, limit, reward_scale = DOMAINS[env]
    config = config_for(env, algo=algo, preset="reference")
    assert (config.steps, config.episode_limit) == (1000 * thousands, limit)
    assert (config.warmup_steps, config.replay.min_size) == (1000, limit)
    assert config.sql.reward_scale == (reward_scale if algo == "sql" else 1)
    assert config.sql.twin_critics == (algo == "sql")
    assert (config.network.hidden, config.batch_size) == ((256, 256), 256)
    assert (config.replay.size, config.updates_per_step) == (1_000_000, 1)
    assert config.checkpoint.model_dump() == {"every": "auto", "keep": 11, "replay": False}


@pytest.mark.parametrize(
    "env", ["MountainCar-v0", "InvertedPendulum-v5", "HumanoidStandup-v5", "AntMaze_UMaze-v5"]
)
def test_other_domains_keep_the_plain_warm_up(env):
    config = config_for(env, preset="reference")
    assert (config.steps, config.episode_limit) == (200_000, 1000)
    assert (config.warmup_steps, config.replay.min_size) == (1000, Config().replay.min_size)


@pytest.mark.parametrize("env", sorted(set(DOMAINS) - {"Pendulum-v1", "mamujoco/HalfCheetah-2x3"}))
def test_tuning_for_small_tasks_stays_off_the_large_ones(env):
    algo = "diayn" if env.startswith(PLANAR) else "sac"
    published = config_for(env, algo=algo, preset="reference")
    assert config_for(env, algo=algo) == published.model_copy(update={"preset": "tuned"})


@pytest.mark.parametrize("robot", PLANAR)
def test_sac_on_planar_robots_is_narrow_and_keeps_the_published_budget(robot):
    tuned, published = (config_for(f"{robot}-v5", preset=name) for name in ("tuned", "reference"))
    assert (tuned.network.hidden, tuned.network.layer_norm) == ((128, 128), True)
    assert (tuned.steps, tuned.episode_limit) == (published.steps, published.episode_limit)


@pytest.mark.parametrize("algo", ["sac", "sql", "diayn"])
@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", "mpe/simple_spread"])
def test_published_waits_and_limits_stay_out_of_a_tuned_run(env, algo):
    config, origins = resolve([Layer("flag", {"env": env, "algo": algo})])
    assert any(origin.startswith("tuned") for origin in origins.values())
    for name in ("warmup_steps", "replay.min_size", "episode_limit", "checkpoint.keep"):
        assert not origins.get(name, "").startswith("reference")
    assert config.network.hidden != Config().network.hidden


@pytest.mark.parametrize("tuned", [False, True])
def test_the_algorithm_layer_does_not_overwrite_a_domains_steps(add_presets, tuned):
    settings = {"steps": 7}
    add_presets({"name": "late", "layer": "algorithm", "tuned": tuned, "settings": settings})
    assert config_for("Hopper-v5").steps == 1_000_000
    assert config_for("MountainCar-v0").steps == 7


@pytest.mark.parametrize(("limit", "waits"), [(30, (1000, 30)), (0, (1000, 1000))])
def test_the_waits_follow_the_users_episode_limit(limit, waits):
    config = config_for("Ant-v5", episode_limit=limit)
    assert (config.episode_limit, config.warmup_steps, config.replay.min_size) == (limit, *waits)


def test_crr_has_its_own_reference_settings():
    config = config_for("CartPole-v1", algo="crr", preset="reference")
    assert (config.batch_size, config.train_every, config.discount) == (32, 10, 0.99)
    assert (config.crr.target_update_every, config.crr.tau, config.crr.beta) == (100, 1, 1)


def test_a_preset_can_depend_on_a_setting_of_the_run(add_presets):
    when = {"smerl.target": "auto"}
    add_presets({"name": "auto", "layer": "task", "when": when, "settings": {"batch_size": 7}})
    assert config_for("MountainCar-v0", preset="reference").batch_size == 7
    assert config_for("MountainCar-v0", preset="reference", smerl={"target": 3}).batch_size != 7


def test_every_preset_holds_valid_settings():
    assert len(presets.all_presets()) > len(DOMAINS)
    for preset in presets.all_presets():
        validate(Config, preset.settings)


def test_replay_is_sized_in_steps_or_in_episodes():
    spec = make_spec("Pendulum-v1")

    def capacity(**replay):
        config = config_for("Pendulum-v1", preset="reference", steps=10**7, replay=replay)
        return memory.replay_capacity(System(config, spec), config.episode_limit)

    assert (capacity(), capacity(episodes=1e4)) == (1_000_000, 2_000_000)


def test_print_config_names_the_layer_behind_each_value(add_presets, tmp_path, capsys):
    # Each layer sets one value fewer than the layer below, so each must win exactly one.
    names = ["batch_size", "n_step", "num_envs", "train_every", "seed"]
    add_presets(
        *(
            {"name": layer, "layer": layer, "settings": dict.fromkeys(names[i:], i + 11)}
            for i, layer in reversed(list(enumerate(["algorithm", "domain", "task"])))
        )
    )
    file = tmp_path / "mine.toml"
    file.write_text('env = "Pendulum"\npreset = "reference"\ntrain_every = 14\nseed = 14\n')
    assert main(["train", str(file), "--seed", "15", "--print-config"]) == 0
    text = capsys.readouterr().out
    lines = {line.split()[0]: " ".join(line.split()[2:]) for line in text.splitlines()}
    assert [lines[name] for name in ("discount", *names, "steps", "env")] == [
        "0.99 # default",
        "11 # reference algorithm preset 'algorithm'",
        "12 # reference domain preset 'domain'",
        "13 # reference task preset 'task'",
        f"14 # {file}",
        "15 # flag",
        "10000 # reference domain preset 'Pendulum'",
        f'"Pendulum-v1" # {file}',
    ]
    assert validate(Config, tomli.loads(text)) == read_request(file, {"seed": 15}).config


def test_print_config_shows_tuning_and_writes_infinity_as_toml(capsys):
    flags = ["--env", "Pendulum-v1", "--env-arg", "range=[-inf, inf]", "--print-config"]
    assert main(["train", *flags]) == 0
    text = capsys.readouterr().out
    assert "# tuned task preset 'Pendulum'" in text
    assert tomli.loads(text)["env_args"] == {"range": [-math.inf, math.inf]}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"steps": 900},
            "None of this run's 900 steps will learn: warmup_steps is 1,000 (default). "
            "Raise steps, or lower warmup_steps.",
        ),
        ({"steps": 1500}, "Only 500 of this run's 1,500 steps will learn"),
        ({"steps": 150, "warmup_steps": 0}, "replay.min_size is 200"),
        ({"steps": 4000}, None),
        ({"steps": 1500, "algo": "random"}, None),
    ],
)
def test_a_run_that_is_mostly_warm_up_is_flagged(settings, expected):
    request = read_request(None, {"env": "Pendulum-v1", "preset": "reference", **settings})
    assert [expected in warning for warning in starting.check(request)] == [True] * bool(expected)


def test_the_flag_comes_before_training(tmp_path, caplog):
    request = read_request(None, {"env": "Pendulum-v1", "steps": 100})
    with starting.begin(request, tmp_path / "run") as start:
        assert start.counters.steps == 0
        assert "None of this run's 100 steps will learn" in caplog.text


def test_a_variant_must_exist_for_the_environment():
    with pytest.raises(UsageError, match=r"Hopper-v5 has no variant 'skills'.*blind"):
        config_for("Hopper-v5", variant="skills")
    with pytest.raises(UsageError, match="Did you mean 'skills'"):
        config_for("Ant-v5", variant="skill")


def test_a_variant_is_asked_for_and_yields_to_the_user():
    assert config_for("Ant-v5", algo="diayn").env_args == {}
    assert config_for("Ant-v5", variant="skills", env_args={"healthy_reward": 2}).env_args == {
        "healthy_reward": 2,
        "healthy_z_range": [-math.inf, math.inf],
        "exclude_current_positions_from_observation": False,
    }


def camera():
    env = gymnasium.Env()
    env.observation_space = Dict(joints=Box(-1, 1, (3,)), pixels=Box(0, 255, (8, 8, 3), "uint8"))
    env.action_space = Box(-1, 1, (1,))
    return env


@pytest.mark.parametrize(("variant", "shapes"), [("", ((8, 8, 3),)), ("blind", ())])
def test_images_reach_the_encoder_unless_the_variant_is_blind(variant, shapes):
    config, _, _, _ = read_request(None, {"env": camera, "variant": variant})
    seen = System(config, make_spec(camera)).codec.groups[0].observations
    assert (seen.size, seen.image_shapes) == (3, shapes)


@pytest.mark.parametrize("env", ["Ant-v5", "Humanoid-v5"])
@pytest.mark.extra
def test_the_skill_variant_builds_and_never_falls(env):
    needs("mujoco")
    _, _, source, _ = read_request(None, {"env": env, "variant": "skills"})
    built, plain = source.build(), EnvSource(env).build()
    assert built.observation_space.shape[0] == plain.observation_space.shape[0] + 2
    built.reset(seed=0)
    body = built.unwrapped
    position = body.data.qpos.copy()
    position[:3] = 3, 4, 50
    body.set_state(position, body.data.qvel)
    observation, _, terminated, _, info = built.step(0 * built.action_space.sample())
    assert observation[:2] == pytest.approx([3, 4], abs=0.1)
    assert (terminated, info["reward_survive"]) == (False, 0)


@pytest.mark.parametrize("env", sorted({*DOMAINS, "FetchReach-v4"} - {"HalfCheetah-v4"}))
@pytest.mark.extra
def test_each_domain_assembles_on_the_real_environment(env):
    needs("gymnasium_robotics")
    if env.startswith(("Hand", "Fetch")) and needs("mujoco").mj_version() >= 3_012_000:
        pytest.skip("this MuJoCo is newer than the extra allows")
    request = read_request(None, {"env": env, "preset": "reference", "evaluation.episodes": 0})
    assert starting.check(request) == []
    goal_task = env.startswith(("Hand", "Point", "Fetch"))
    assert request.config.observation.keys == ("observation", "desired_goal") * goal_task


@pytest.mark.parametrize(
    ("env", "algo"),
    [
        ("smax/3s5z", "dqn"),
        ("overcooked/coord_ring", "ppo"),
        ("lbf/10x10-3p-3f", "dqn"),
        ("rware-jax/small-4ag", "ppo"),
        ("mamujoco/Ant-2x4", "sac"),
    ],
)
def test_a_family_chooses_its_algorithm_unless_the_user_does(env, algo):
    assert config_for(env).algo == algo
    assert config_for(env, preset="reference").algo == "sac"
    assert config_for(env, algo="sql").algo == "sql"
    assert config_for(env, algo="sql").dqn.reward_scale == 1
