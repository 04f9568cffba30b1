"""Run folders whose weights are set, not trained, so that every measure has a known value."""

import json

import jax
import numpy as np
from gymnasium import spaces

from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.system import System
from mava_ext.assembly.updates import initial_state
from mava_ext.config.files import to_toml
from mava_ext.config.resolution import nest, validate
from mava_ext.config.settings import Config
from mava_ext.envs.sources.source import make_spec
from mava_ext.runs.folder import RunFolder
from mava_ext.training.starting import NewRun
from tests import toys

WALKERS = "tests.systems.made_runs:Walkers"
HEADINGS = np.float32([(1, 0), (0, 1), (-1, 0)])


class Walkers(toys.Scripted):
    """Action k is a step along `HEADINGS[k]`, and pays 1 if it is what the agent `wants`."""

    episodes = 0

    def __init__(self, wants=(0, 0), shared=False, lives=None, steps=4, names="ab", key="place"):
        super().__init__(lives or dict.fromkeys(names, (0, steps)))
        self.wants, self.shared, self.key = dict(zip(self.lives, wants, strict=False)), shared, key

    def observation_space(self, agent):
        return spaces.Dict({self.key: toys.box(2)})

    def observation(self, agent):
        return {self.key: self.places[agent].copy()}

    def reset(self, seed=None, options=None):
        Walkers.episodes += 1
        self.places = {agent: np.zeros(2, np.float32) for agent in self.lives}
        return super().reset(seed, options)

    def step(self, actions):
        for agent, action in actions.items():
            self.places[agent] += HEADINGS[action]
        self.hits = {agent: float(self.wants.get(agent) == k) for agent, k in actions.items()}
        return super().step(actions)

    def reward(self, agent, action):
        return sum(self.hits.values()) if self.shared else self.hits[agent]


class Painted(Walkers):
    """Its picture is pure red, green or blue, by the first agent's last action."""

    def __init__(self, broken=False, **args):
        super().__init__(**args)
        self.broken = broken

    def render(self):
        if self.broken:
            raise RuntimeError("no display")
        colour = 255 * np.eye(3)[self.received[-1]["a"]] if self.t else np.zeros(3)
        return np.tile(colour.astype(np.uint8), (20, 40, 1))


def obey(learners):
    """Skill k takes action k."""
    for state in learners:
        state.inner.actor.params["policy_0"]["w"][..., -3:, :] = 50 * np.eye(3)


def make_run(path, env=WALKERS, algo="diayn", weights=obey, metrics=(), **settings):
    """Networks have one layer, which is zero until `weights` changes the learners' states."""
    tiny = {"network.hidden": [], "skills.hidden": [], "skills.count": 3, "env": env, "algo": algo}
    tiny |= {"normalize_observations": False, "normalize_rewards": False}
    config = validate(Config, nest(tiny | settings))
    system = System(config, make_spec(env or WALKERS, **config.env_args))
    shapes = jax.eval_shape(lambda: initial_state(system, derive_key(0, "shapes")))
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    if weights:
        weights(state.learners)
    with RunFolder(path).locked() as folder:
        folder.create(to_toml(config.model_dump()), system.spec, {"state": state})
    if metrics:
        (path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in metrics))
    return path


def assembled(request):
    """A new run whose system has been assembled, and nothing written."""
    run = NewRun(request)
    assert run.system
    return run
