"""The experiment files in systems/."""

import importlib.util
from pathlib import Path

import pytest

import mava_ext
from mava_ext.assembly.describing import with_feature_sizes
from mava_ext.assembly.system import System
from mava_ext.config.files import read_toml
from mava_ext.config.request import read_request
from mava_ext.config.resolution import flatten, nest
from mava_ext.learners import Learner, SkillReward, registry
from mava_ext.training.waits import warmup_warnings
from tests.extras import needs

FOLDER = Path(__file__).parents[2] / "systems"
FILES = [path for path in sorted(FOLDER.glob("*.toml")) if not path.name.startswith("sweep")]


def _extra_for(path):
    """The module that its environment needs, beyond the test extra."""
    family = read_toml(path)["env"].partition("/")[0]
    return {"overcooked": "jaxmarl", "sisl": "Box2D"}.get(family)


def test_every_algorithm_has_an_experiment():
    covered = {read_toml(path).get("algo", "sac") for path in FILES}
    methods = [registry.find(name) for name in registry.names()]
    classes = [each for each in methods if each.built_in and isinstance(each.code, type)]
    algorithms = {each.name for each in classes if issubclass(each.code, Learner | SkillReward)}
    # A hierarchy needs an earlier run, so no file alone can describe one.
    assert "sac" in algorithms and covered >= algorithms - {"random", "hierarchy"}


@pytest.mark.parametrize(
    "path",
    [pytest.param(x, id=x.stem, marks=[pytest.mark.extra] * bool(_extra_for(x))) for x in FILES],
)
def test_the_file_gives_a_run_with_its_settings_that_spends_its_steps_learning(path):
    written, flags = read_toml(path), {}
    if module := _extra_for(path):
        needs(module)
    if written["env"].startswith("jaxmarl/") and not importlib.util.find_spec("jaxmarl"):
        flags = {"env": written["evaluation"]["env"]}
    config, origins, source, _ = read_request(path, flags)
    spec = source.make().spec
    system = System(with_feature_sizes(config, spec, source), spec)
    resolved = dict(flatten(config.model_dump(mode="json")))
    for name, value in flatten(nest(written)):
        assert name in ("env", *flags) or resolved[name] in (value, [value]), name
    assert system.learning and not list(warmup_warnings(system, origins))
    if config.evaluation.env:
        other = mava_ext.make_spec(config.evaluation.env, **config.evaluation.env_args)
        assert not system.spec.differences(other, in_order=True)
