"""What a user does with any kind of environment, from `inspect` to a resumed run."""

import mava_ext
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.survey import survey
from mava_ext.play.inspection import inspect

TINY = {"network": {"hidden": [8]}, "evaluation": {"every": 0, "episodes": 2}, "progress": False}


def surveyed(env, **args):
    return survey(EnvSource(env, args), 0, 500)


def train_resume_and_load(env, out, algo="random", **settings):
    """The team after 64 steps and a resume for 64 more. `env` is a name."""
    spec = mava_ext.train(env, algo, 64, out=out, **TINY, **settings).spec
    report = inspect({"env": env, "env_args": settings.get("env_args", {})})
    assert [agent["key"] for agent in report["agents"]] == list(spec.keys.values())
    mava_ext.resume(out, steps=128, progress=False)
    team = mava_ext.load(out)
    assert team.step == 128
    return team
