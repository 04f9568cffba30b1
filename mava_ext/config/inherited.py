"""The settings that a new run takes from the earlier runs that it builds on.

They beat the presets, and whatever the user gives beats them.
"""

from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

from mava_ext.config.resolution import Layer
from mava_ext.config.settings import Config, merge

# How a policy's observations and actions are encoded.
_FRAMES = {"observation", "action"}
# And what else decides the shape and the meaning of its weights.
_WEIGHTS = _FRAMES | {"network", "normalize_observations", "share_weights"}


def inherited_layers(
    asked: Config, given: Mapping[str, Any], read: Callable[[str], Config]
) -> Iterator[Layer]:
    """Weakest first. `given` holds the nested settings that make up `asked`; `read` opens a run."""
    for run in asked.partners.runs[:1]:
        yield Layer(f"partner {run}", _for_reading(_taken(read(run), _FRAMES)))
    if asked.init_from:
        yield Layer(f"init_from {asked.init_from}", _to_go_on(read(asked.init_from), asked, given))
    if run := asked.hierarchy.skills:
        yield Layer(f"skills {run}", _for_reading(_taken(read(run), _FRAMES | {"share_weights"})))
    for name, group in asked.groups.items():
        if run := asked.for_group(name).hierarchy.skills if "hierarchy" in group else "":
            settings = read(run).for_group(name).model_dump(include=_FRAMES | {"share_weights"})
            yield Layer(f"skills {run}", _for_reading({"groups": {name: settings}}))


def _to_go_on(earlier: Config, asked: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    # Exploring at random would waste what the policy knows.
    no_decay = {"dqn": {"epsilon_decay": 0}}
    if "algo" not in given or asked.algo == earlier.algo:
        settings = _taken(earlier, earlier.group_model.model_fields.keys())
        return merge(settings | {"mixer": earlier.mixer}, no_decay)
    settings = _taken(earlier, _WEIGHTS) | no_decay
    if earlier.base_needs.online:
        settings["skills"] = {"learner": earlier.base_learner.name}
    return settings


def _taken(earlier: Config, names: Set[str]) -> dict[str, Any]:
    """Those per-group settings, for the whole run and for any groups that have their own."""
    groups = {
        name: {key: value for key, value in group.items() if key in names or key == "agents"}
        for name, group in earlier.groups.items()
    }
    return earlier.model_dump(include=set(names)) | {
        "groups": {n: g for n, g in groups.items() if g}
    }


def _for_reading(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings without `observation.history`, which each policy keeps for itself."""
    kept = {name: value for name, value in settings.items() if name != "history"}
    return {name: _for_reading(x) if isinstance(x, dict) else x for name, x in kept.items()}
