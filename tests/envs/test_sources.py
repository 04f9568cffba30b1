import pickle
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils import EzPickle
from hypothesis import given, settings
from hypothesis import strategies as st

from mava_ext import UsageError
from mava_ext.envs.sources.lookup import FAMILIES, look_up
from mava_ext.envs.sources.source import EnvSource, make_spec
from tests import toys
from tests.envs.driving import play
from tests.extras import needs

NOISY_FILE = """
from __future__ import annotations
import dataclasses, os
from beside_noisy import STEPS
from tests.toys import Scripted
print("importing")

@dataclasses.dataclass
class Options:
    steps: int = STEPS

class Noisy(Scripted):
    def __init__(self):
        print("building")
        os.write(1, b"from C")
        super().__init__(steps=Options().steps)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path.resolve()


def spread_version():
    return int(EnvSource("mpe/simple_spread").build().metadata["name"].rpartition("v")[2])


@pytest.mark.parametrize(
    "spelling",
    [
        "mpe/simple_spread",
        "simple_spread",
        "simple_spread_v{}",
        "mpe/simple_spread-v{}",
        "mpe/simple_spread_v{}",
        "mpe2.simple_spread_v{}",
        "pettingzoo.mpe.simple_spread_v{}",
    ],
)
def test_tutorial_spellings_have_one_name(spelling):
    assert EnvSource(spelling.format(spread_version())).name == "mpe/simple_spread"


@pytest.mark.parametrize(
    ("env", "name"),
    [
        ("Pendulum", "Pendulum-v1"),
        ("CartPole-v0", "CartPole-v0"),
        ("tictactoe", "classic/tictactoe"),
        ("mava_ext/navigation", "mava_ext/navigation"),
        (toys.Dying, "tests.toys:Dying"),
        (toys.Dying(), "<python: Dying>"),
        (lambda: toys.Dying(), "<python: <lambda>>"),
    ],
)
def test_canonical_names(env, name):
    assert EnvSource(env).name == name


def test_another_version_names_the_installed_one():
    with pytest.raises(UsageError, match=f"installed one is mpe/simple_spread-v{spread_version()}"):
        make_spec("simple_spread_v2")


@pytest.mark.parametrize(
    ("env", "args", "message"),
    [
        ("Pendulum-v0", {}, "installed one is Pendulum-v1"),
        ("mpe/simple_sprad", {}, "Did you mean 'mpe/simple_spread'"),
        ("cartpole", {}, "Did you mean 'CartPole-v1'"),
        ("mava_ext/navigaton", {}, "Did you mean 'mava_ext/navigation'"),
        ("sisl/qqq", {}, "Choose from: sisl/multiwalker"),
        ("smac/2s3z", {}, "Did you mean 'smax/2s3z'"),
        ("smax", {}, "mava-ext envs smax"),
        ("", {}, "ENV is a PettingZoo id"),
        ("no_such_module:make", {}, "no module 'no_such_module'"),
        ("a/b:make", {}, "neither a module nor"),
        ("absent.py:Env", {}, "no file .*absent.py"),
        ("env.py", {}, "env.py:MyEnv"),
        ("tests.toys:Dyeing", {}, "Did you mean 'Dying'"),
        ("tests.toys:IDS", {}, "dict is not an environment"),
        ("tests.toys:Life", {}, "needs the argument 'start'"),
        ("<python: make>", {}, "Pass the factory again from Python"),
        ("mpe/simple_spread", {"max_cycle": 3}, "no argument 'max_cycle'. .*'max_cycles'"),
        ("mpe/simple_spread", {"local_ratio": 7}, "cannot be built with local_ratio=7"),
        ("Pendulum-v1", {"gravity": 3}, "no argument 'gravity'. Choose from: render_mode, g"),
        (toys.Scripted, {"step": 3}, "no argument 'step'. Did you mean 'steps'"),
        (toys.Scripted(), {"steps": 3}, "already built"),
    ],
)
def test_mistakes_name_their_cure(env, args, message):
    with pytest.raises(UsageError, match=message):
        make_spec(env, **args)


@pytest.mark.parametrize(
    ("env", "missing", "command"),
    [
        ("atari/pong", "multi_agent_ale_py", r"pip install 'pettingzoo\[atari\]'"),
        ("HalfCheetah-v5", "mujoco", r"pip install '.\[mujoco\]'"),
        ("mamujoco/HalfCheetah-2x3", "mujoco", r"pip install '.\[mujoco\]'"),
    ],
)
def test_a_missing_package_names_what_to_install(env, missing, command, monkeypatch):
    for name in [n for n in sys.modules if "envs.mujoco" in n]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(UsageError, match=command):
        make_spec(env)


def test_a_bug_in_the_users_factory_is_not_disguised():
    def make(size):
        return toys.Scripted(colour=size)

    with pytest.raises(TypeError, match="colour"):
        make_spec(make, size=1)


def test_a_file_is_found_from_anywhere_and_prints_nothing(folder, monkeypatch, capfd):
    (folder / "noisy.py").write_text(NOISY_FILE)
    (folder / "beside_noisy.py").write_text("STEPS = 7")
    name = EnvSource("noisy.py:Noisy").name
    assert name == f"{folder / 'noisy.py'}:Noisy"
    monkeypatch.chdir(folder.parent)
    assert EnvSource(name).build().lives["a"].end == 7
    out, err = capfd.readouterr()
    assert out == "" and all(word in err for word in ("importing", "building", "from C"))


def test_a_module_may_register_its_own_gymnasium_id(folder):
    program = (
        "import gymnasium; gymnasium.register('Own-v0', 'tests.toys:Counter', max_episode_steps=2)"
    )
    (folder / "registers_own.py").write_text(program)
    source = EnvSource("registers_own:Own-v0")
    try:
        assert source.name == "registers_own:Own-v0"
    finally:
        gymnasium.registry.pop("Own-v0")
    assert pickle.loads(cloudpickle.dumps(source)).make().episode_limit == 2


@pytest.mark.skipif(not hasattr(pettingzoo, "register"), reason="PettingZoo has no registry yet")
def test_an_id_registered_with_pettingzoo(monkeypatch):
    entry = pettingzoo.EnvSpec("own/dying-v0", toys.Dying)
    monkeypatch.setitem(pettingzoo.parallel_registry, entry.id, entry)
    assert make_spec("own/dying") == make_spec(toys.Dying)


@pytest.mark.parametrize("name", ["mpe/simple_spread", "classic/tictactoe", "CartPole-v1"])
def test_an_instance_is_copied(name):
    original = EnvSource(name).build()
    source = EnvSource(original)
    assert source.build().unwrapped is not original.unwrapped
    assert source.make().reset(0).acting
    assert make_spec(original) == make_spec(name)


class Rebuilt(toys.Counter, EzPickle):
    """Like MuJoCo's and Box2D's tasks, a copy of it is built anew from its arguments."""

    def __init__(self, limit):
        super().__init__(limit=limit)
        EzPickle.__init__(self, limit)
        self.engine = SimpleNamespace(lock=threading.Lock(), gravity=10)


def test_an_instance_is_copied_and_sent_as_it_was_edited():
    original = gymnasium.wrappers.TimeLimit(Rebuilt(3), 50)
    original.env.limit, original.env.engine.gravity = 7, 2
    source = EnvSource(original)
    for copy in (source.build(), pickle.loads(cloudpickle.dumps(source)).build()):
        assert (copy.env.limit, copy.env.engine.gravity) == (7, 2)
        assert copy.env.engine.lock is not original.env.engine.lock


@pytest.mark.extra
def test_an_edited_mujoco_model_is_kept():
    needs("mujoco")
    original = gymnasium.make("Hopper-v5")
    original.unwrapped.model.opt.gravity[2] = -1
    copy, action = EnvSource(original).build(), np.zeros(3)
    after = [env.reset(seed=0) and env.step(action)[0] for env in (original, copy)]
    unedited = gymnasium.make("Hopper-v5")
    assert copy.unwrapped.model is not original.unwrapped.model
    np.testing.assert_array_equal(*after)
    assert (after[0] != (unedited.reset(seed=0) and unedited.step(action)[0])).any()


@pytest.mark.extra
def test_an_edited_box2d_task_is_kept():
    needs("Box2D")
    original = EnvSource("sisl/multiwalker").build()
    original.unwrapped.env.terminate_reward = -7.0
    assert (
        play(original).moves["walker_0"][-1].reward
        > -50
        > play("sisl/multiwalker").moves["walker_0"][-1].reward
    )


def test_building_in_a_thread_leaves_standard_output_alone(capfd):
    building, printed = threading.Event(), threading.Event()

    def make():
        building.set()
        printed.wait(30)
        return toys.Dying()

    thread = threading.Thread(target=EnvSource(make).build)
    thread.start()
    building.wait(30)
    print("a result")
    printed.set()
    thread.join()
    assert capfd.readouterr().out == "a result\n"


PIECES = (*FAMILIES, "CartPole", "tests.toys", "/", ":", ".", "-v", "_v1", ".py", "~", "9" * 5000)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=5).map("".join))
def test_any_text_gives_a_recipe_or_a_clear_error(text):
    try:
        name = look_up(text).name
    except UsageError as error:
        assert len(str(error)) > 20
    else:
        assert look_up(name).name == name


def test_an_instance_that_cannot_be_copied_has_a_spec_but_needs_a_factory():
    env = toys.Dying()
    env.lock = threading.Lock()
    assert make_spec(env) == make_spec(toys.Dying)
    with pytest.raises(UsageError, match="cannot be copied"):
        EnvSource(env).make()


def test_specs_pass_through():
    spec = make_spec(toys.MavaStyle)
    assert make_spec(spec) is spec
    mava = SimpleNamespace(get_agent_specs=spec.get_agent_specs, get_extra_specs=lambda: None)
    assert make_spec(mava).agents == spec.agents


@pytest.mark.parametrize("name", ["mpe/simple", "classic/tictactoe", "CartPole-v1"])
def test_rendering_needs_no_screen(name):
    env = EnvSource(name).make(render=True)
    env.reset(0)
    picture = env.render()
    env.close()
    assert picture.dtype == np.uint8 and picture.shape[-1] == 3 and picture.std() > 0


@pytest.mark.parametrize("factory", [toys.Dying, lambda **args: toys.Dying(**args), toys.Dying()])
def test_an_environment_that_cannot_draw_is_still_built(factory):
    assert EnvSource(factory).make(render=True).render() is None


@pytest.mark.extra
def test_mamujoco():
    needs("gymnasium_robotics")
    env = EnvSource("mamujoco/Hopper-3x1").make()
    assert len(env.spec.agents) == 3 and env.episode_limit == 1000 and env.spec.state is not None
    with pytest.raises(UsageError, match="9x9"):
        make_spec("mamujoco/Hopper-9x9")


def test_jax_is_imported_only_for_a_jax_environment():
    program = (
        "import sys, mava_ext, mava_ext.envs.batch; mava_ext.make_spec('mpe/simple'); "
        "sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
    assert EnvSource("mava_ext/navigation").build().is_jax_env
    assert make_spec("mava_ext/navigation") == EnvSource("mava_ext/navigation").build().spec


def test_the_example_in_the_docs_plays(folder):
    page = (Path(__file__).parents[2] / "docs/how-to/environments.md").read_text()
    (folder / "echo.py").write_text(page.split("```python\n")[1].split("```")[0])
    moves = play("echo.py:Echo", episodes=2).moves
    assert len(moves["left"]) == 20 and {move.reward for move in moves["right"]} == {0, 1}
