import math
import operator

import gymnasium
import pytest
import tomli
from gymnasium.spaces import Box, Dict

from mava_ext import UsageError, make_spec
from mava_ext.assembly import memory
from mava_ext.assembly.system import System
from mava_ext.cli import main
from mava_ext.config import presets
from mava_ext.config.request import read_request
from mava_ext.config.resolution import Layer, resolve, validate
from mava_ext.config.settings import Config
from mava_ext.envs.sources.source import EnvSource
from mava_ext.learners import DQN, PPO, DOMiNO
from mava_ext.training import starting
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
ALGORITHMS = (
    *("sac", "sql", "dqn", "ppo", "crr", "aquadem", "hierarchy"),
    *("diayn", "dads", "metra", "domino", "diayn-smerl", "dads-smerl", "metra-smerl"),
)
SAFEGUARDS = (
    *("normalize_observations", "normalize_rewards", "network.layer_norm", "max_grad_norm"),
    *("crr.scale_free", "sac.min_entropy", "skills.held_out", "skills.recent_share"),
    *("smerl.per_skill", "smerl.balance", "smerl.start_baseline", "smerl.pay_after_end"),
    *("smerl.target_episodes", "smerl.initial_scale"),
)


def config_for(env, **settings):
    """With no look-up, so that the environment's package need not be installed."""
    return resolve([Layer("flag", {"env": env, **settings})]).config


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
    assert config.checkpoint.model_dump() == {"every": "auto", "keep": 11, "replay": True}


@pytest.mark.parametrize(
    "env", ["MountainCar-v0", "InvertedPendulum-v5", "HumanoidStandup-v5", "AntMaze_UMaze-v5"]
)
def test_other_domains_keep_the_plain_warm_up(env):
    config = config_for(env, preset="reference")
    assert (config.steps, config.episode_limit) == (200_000, 1000)
    assert (config.warmup_steps, config.replay.min_size) == (1000, Config().replay.min_size)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_no_family_drops_a_safeguard(algo):
    read, own = operator.attrgetter(*SAFEGUARDS), config_for("mine.py:Task", algo=algo)
    assert own.normalize_observations and own.network.layer_norm
    assert own.normalize_rewards or own.has_skills
    for family in presets.table("families"):
        assert read(config_for(family.envs[0].replace("*", "5"), algo=algo)) == read(own)


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", "mava_ext/navigation"])
def test_a_single_tasks_name_changes_no_setting(env):
    assert config_for(env) == config_for("mine.py:Task").model_copy(update={"env": env})


@pytest.mark.parametrize("env", ["mine.py:Task", "smax/3m", "Hopper-v5"])
@pytest.mark.parametrize("preset", ["tuned", "reference"])
@pytest.mark.parametrize(("name", "parent"), [("ppo", PPO), ("dqn", DQN), ("domino", DOMiNO)])
def test_a_subclass_gets_its_parents_settings(env, preset, name, parent):
    child = config_for(env, algo=type("Child", (parent,), {}), preset=preset).model_dump()
    expected = config_for(env, algo=name, preset=preset).model_dump()
    assert {key for key in expected if child[key] != expected[key]} == {"algo", "plugins"}


def test_a_subclass_adds_to_its_parents_defaults_and_the_user_beats_both():
    child = type("Child", (PPO,), {"defaults": {"num_envs": 3, "ppo.epochs": 7}})
    config, origins = resolve([Layer("flag", {"algo": child, "ppo.epochs": 2})])
    assert (config.num_envs, config.max_grad_norm, config.ppo.epochs) == (3, 0.5, 2)
    assert (origins["num_envs"], origins["max_grad_norm"]) == ("default of Child", "default of PPO")


@pytest.mark.parametrize(("limit", "waits"), [(30, (1000, 30)), (0, (1000, 1000))])
def test_the_waits_follow_the_users_episode_limit(limit, waits):
    config = config_for("Ant-v5", episode_limit=limit, preset="reference")
    assert (config.episode_limit, config.warmup_steps, config.replay.min_size) == (limit, *waits)


def test_crr_has_its_own_reference_settings():
    config = config_for("CartPole-v1", algo="crr", preset="reference")
    assert (config.batch_size, config.train_every, config.discount) == (32, 10, 0.99)
    assert (config.crr.target_update_every, config.crr.tau, config.crr.beta) == (100, 1, 1)


@pytest.mark.parametrize("name", ["families", "reference", "variants"])
def test_every_preset_holds_valid_settings(name):
    for preset in presets.table(name):
        for settings in (preset.settings, *preset.learner.values(), *preset.algo.values()):
            validate(Config, settings)
        assert {*preset.learner, *preset.algo} <= {*ALGORITHMS}


def test_replay_is_sized_in_steps_or_in_episodes():
    spec = make_spec("Pendulum-v1")

    def capacity(**replay):
        config = config_for("Pendulum-v1", preset="reference", steps=10**7, replay=replay)
        return memory.replay_capacity(System(config, spec), config.episode_limit)

    assert (capacity(), capacity(episodes=1e4)) == (1_000_000, 2_000_000)


def test_print_config_names_the_layer_behind_each_value(tmp_path, capsys):
    file = tmp_path / "mine.toml"
    file.write_text('env = "mpe/simple_spread"\nalgo = "sql"\ntrain_every = 14\nseed = 14\n')
    assert main(["train", str(file), "--seed", "15", "--steps", "900", "--print-config"]) == 0
    text = capsys.readouterr().out
    lines = {line.split()[0]: " ".join(line.split()[2:]) for line in text.splitlines()}
    names = "optimiser", "batch_size", "discount", "warmup_steps", "train_every", "seed"
    assert [lines[name] for name in names] == [
        '"adam" # default',
        "64 # default of SQL",
        "0.9 # family 'particle environments'",
        "450 # derived from steps",
        f"14 # {file}",
        "15 # flag",
    ]
    expected = read_request(file, {"seed": 15, "steps": 900}).config
    assert validate(Config, tomli.loads(text)) == expected


def test_print_config_writes_infinity_as_toml(capsys):
    flags = ["--env", "Pendulum-v1", "--env-arg", "g=inf", "--print-config"]
    assert main(["train", *flags]) == 0
    assert tomli.loads(capsys.readouterr().out)["env_args"] == {"g": math.inf}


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
    assert starting.NewRun(request).check() == []
    goal_task = env.startswith(("Hand", "Point", "Fetch"))
    assert request.config.observation.keys == ("observation", "desired_goal") * goal_task


@pytest.mark.parametrize(
    ("env", "algo", "mixer"),
    [
        ("smax/3m", "dqn", "vdn"),
        ("overcooked/cramped_room", "ppo", "none"),
        ("rware-jax/small-4ag", "ppo", "none"),
        ("mamujoco/Ant-2x4", "sac", "none"),
    ],
)
@pytest.mark.extra
def test_a_benchmarks_name_gives_a_budget_for_which_auto_chooses(env, algo, mixer):
    for module in ("jaxmarl", "rware", "gymnasium_robotics"):
        needs(module)
    config = read_request(None, {"env": env}).config
    assert (config.algo, config.mixer) == (algo, mixer) and config.steps >= 10**6
