"""The settings that a new run takes from the earlier runs that it builds on.

They override the presets, and the user's settings override them.
"""

from collections.abc import Callable, Iterator, Set
from typing import Any

from mava_ext.config.resolution import Layer
from mava_ext.config.settings import Config, merge
from mava_ext.errors import UsageError

# How a policy's observations and actions are encoded.
_ENCODING = {"observation", "action"}
# Those, and the other settings that decide the shape and the meaning of its weights.
_WEIGHTS = _ENCODING | {"network", "normalize_observations", "share_weights", "agent_ids"}
_SHARING = {"share_weights", "agent_ids"}


def inherited_layers(asked: Config, read: Callable[[str], Config]) -> Iterator[Layer]:
    """Weakest first. `read` opens a run."""
    for run in asked.partners.runs[:1]:
        yield Layer(f"partner {run}", _for_seating(_settings(read(run), _ENCODING)))
    if asked.init_from:
        yield Layer(f"init_from {asked.init_from}", _warm_start(read(asked.init_from), asked))
    if run := asked.hierarchy.skills:
        yield Layer(f"skills {run}", _for_seating(_settings(read(run), _ENCODING | _SHARING)))
    for name, group in asked.groups.items():
        if run := asked.for_group(name).hierarchy.skills if "hierarchy" in group else "":
            settings = read(run).for_group(name).model_dump(include=_ENCODING | _SHARING)
            yield Layer(f"skills {run}", _for_seating({"groups": {name: settings}}))


def _warm_start(earlier: Config, asked: Config) -> dict[str, Any]:
    # Exploring at random would waste what the policy knows.
    no_decay = {"dqn": {"epsilon_decay": 0}}
    if asked.algo in ("auto", earlier.algo):
        settings = _settings(earlier, earlier.group_model.model_fields.keys())
        settings["mixer"] = earlier.mixer
        if asked.partners.runs or any("algo" in group for group in asked.groups.values()):
            settings["mixer"] = "none"  # It needs every agent to learn by it.
        if asked.partners.runs and not earlier.base_needs.on_policy:
            settings["central_critic"] = False  # It would need the partners' next actions.
        return merge(settings, no_decay)
    settings = _settings(earlier, _WEIGHTS) | no_decay
    if asked.conventions and not earlier.conventions:
        raise UsageError(
            f"conventions can start only from conventions, and {asked.init_from} is {earlier.algo}."
        )
    if asked.in_sequence:
        settings["share_weights"] = False
    if earlier.has_skills and earlier.skills.separate and asked.keeps_to_task:
        settings["skills"] = earlier.skills.model_dump(include={"learner", "separate", "count"})
    elif earlier.base_needs.online:
        settings["skills"] = {"learner": earlier.base_learner.name}
    return settings


def _settings(earlier: Config, names: Set[str]) -> dict[str, Any]:
    """Those per-group settings, for the whole run and for any groups that have their own."""
    groups = {
        name: {key: value for key, value in group.items() if key in names or key == "agents"}
        for name, group in earlier.groups.items()
    }
    return earlier.model_dump(include=set(names)) | {
        "groups": {n: g for n, g in groups.items() if g}
    }


def _for_seating(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings without those that need not agree between the policies of one team."""
    kept = {name: x for name, x in settings.items() if name not in ("history", "state_images")}
    return {name: _for_seating(x) if isinstance(x, dict) else x for name, x in kept.items()}
