"""Chooses a team's skills for a changed environment, and keeps the choice beside the run."""

import hashlib
import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_ext.assembly.seeds import derive_seeds
from mava_ext.assembly.system import System
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.play.evaluation.episodes import Player, check_seed
from mava_ext.play.skills.vectors import to_vectors
from mava_ext.runs.storage import check_format, write_text
from mava_ext.skills.search import search

log = logging.getLogger("mava_ext")

LARGEST_BUDGET = 10_000
_FILE, _FORMAT = "adapted.json", 1
_LEAST_BUDGET = 20
_MOST_ASSIGNMENTS = 120

_Place = tuple[int, int]
"""An agent's group, and its index there."""


class _Chooser(NamedTuple):
    """Agents whose skills the search picks as one choice.

    They are one agent, all that share a team skill, or a group whose skills must all differ. Such a
    group chooses among `deals`, each of which assigns a skill to every member.
    """

    places: list[_Place]
    space: SkillSpace
    deals: np.ndarray | None = None  # [choices, agents, skills]: one-hot skills

    def skills(self, choice: np.ndarray) -> list[np.ndarray]:
        """The skill at each place."""
        if self.deals is None:
            return [choice] * len(self.places)
        return list(self.deals[choice.argmax()])


def choose_skills(
    system: System, policy: Params, source: EnvSource, budget: int | None, seed: int
) -> dict[str, Any]:
    """The best skills found in `budget` episodes, and every episode that was played.

    The default budget tries every discrete skill, and then the best ones again.
    """
    play_seed, search_seed = derive_seeds(2, check_seed(seed), "adaptation")
    rng, plans = np.random.default_rng(search_seed), system.learner.plans
    spaces = [plan.skills for plan in plans if plan.skills]
    most_skills = max((space.size for space in spaces if space.kind == "discrete"), default=0)
    budget = budget or max(_LEAST_BUDGET, 2 * most_skills)
    choosers = _choosers(system, budget, rng)
    tried: list[dict[str, Any]] = []

    def by_place(choices: list[np.ndarray]) -> dict[_Place, np.ndarray]:
        return {
            place: skill
            for chooser, choice in zip(choosers, choices, strict=True)
            for place, skill in zip(chooser.places, chooser.skills(choice), strict=True)
        }

    def by_agent(choices: list[np.ndarray]) -> dict[str, Any]:
        discrete = [plan.skills and plan.skills.kind == "discrete" for plan in plans]
        chosen = {
            (g, i): int(skill.argmax()) if discrete[g] else skill.tolist()
            for (g, i), skill in by_place(choices).items()
        }
        places = ((key, system.codec.places[agent]) for agent, key in system.spec.keys.items())
        return {key: chosen[place] for key, place in places if place in chosen}

    def play(choices: list[np.ndarray], scene: int) -> np.ndarray:
        """Plays one episode. Returns each chooser's mean return, or NaN if it never moved."""
        vectors = system.blank_step(1).skills
        for (g, i), skill in by_place(choices).items():
            vectors[g][0, i] = skill
        (episode,) = player.play(policy, 1, skills=vectors, scene=scene)
        by_chooser = [
            [episode.returns[g][i] for g, i in chooser.places if episode.moves[g][i]]
            for chooser in choosers
        ]
        tried.append({"skills": by_agent(choices), "return": episode.team_return})
        return np.array([np.mean(returns) if returns else np.nan for returns in by_chooser])

    with Player(system, source, 1, play_seed) as player:
        found = search([chooser.space for chooser in choosers], play, budget, rng)
    if budget < most_skills:
        log.warning(
            "A budget of %d cannot try each of the %d skills even once.", budget, most_skills
        )
    return {
        "skills": by_agent(found.skills),
        **_environment(source),
        "episodes": found.episodes,
        "tried": tried,
    }


def _choosers(system: System, budget: int, rng: np.random.Generator) -> list[_Chooser]:
    choosers, team = [], None
    for g, plan in enumerate(system.learner.plans):
        if plan.skills is None:
            continue
        places = [(g, i) for i in range(plan.size)]
        if plan.team_skill:
            team = _Chooser([*(team.places if team else ()), *places], plan.skills)
        elif plan.distinct_skills:
            deals = _assignments(plan.skills.size, plan.size, budget // 2, rng)
            choosers.append(
                _Chooser(places, SkillSpace(len(deals)), np.eye(plan.skills.size)[deals])
            )
        else:
            choosers += [_Chooser([place], plan.skills) for place in places]
    return [*choosers, team] if team else choosers


def _assignments(skills: int, agents: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """Role assignments [count, agents]: every rotation, then random ones up to `most`."""
    deals = dict.fromkeys(tuple((k + np.arange(agents)) % skills) for k in range(skills))
    while len(deals) < min(most, math.perm(skills, agents), _MOST_ASSIGNMENTS):
        deals[tuple(rng.permutation(skills)[:agents])] = None
    return np.array(list(deals))


def skills_to_play(skills: Any, choice: Mapping[str, Any] | None, source: EnvSource) -> Any:
    """What the `skills` of `evaluate` and `render` stand for. None is every skill."""
    if skills is None and choice and _made_for(choice, source):
        log.info("Using the skills that adapt chose here. To play every skill: --skills all")
        return "adapted"
    return None if isinstance(skills, str) and skills == "all" else skills


def _made_for(choice: Mapping[str, Any], source: EnvSource) -> bool:
    # Objects that have no ENV string can share a name, as every lambda does.
    named, here = not source.name.startswith("<"), _environment(source)
    same_arguments = choice["env_args"] == here["env_args"]
    return named and same_arguments and same_environment(choice["env"], source.name)


def same_environment(name: str, other: str) -> bool:
    """Whether the names are equal, but for the folder of a file: projects are moved and copied."""
    return name == other or (".py:" in name and Path(name).name == Path(other).name)


def _environment(source: EnvSource) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    # As JSON would give them back, so that a tuple equals a list. JSON has no infinity.
    text = json.dumps(source.args, default=plain, skipkeys=True)
    return {"env": source.name, "env_args": json.loads(text, parse_constant=str)}


def _digest(policy: Params) -> str:
    """Tells apart checkpoints of the same step, as of two runs or of a run that was set back."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(policy):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


def save_choice(run: Path, choice: Mapping[str, Any], steps: int, policy: Params) -> None:
    """`steps` and `policy` are those of the checkpoint whose skills these are."""
    checkpoint = {"steps": steps, "weights": _digest(policy)}
    try:
        text = json.dumps({"format": _FORMAT, **checkpoint, **choice}, indent=2)
        write_text(run / _FILE, text + "\n")
    except OSError as error:
        raise UsageError(
            f"Cannot write {run / _FILE}: {error.strerror}. Copy the run to a folder that you can "
            f"write to, or pass the skills yourself: {json.dumps(choice['skills'])}"
        ) from error


def read_choice(run: Path, steps: int, system: System, policy: Params) -> dict[str, Any] | None:
    """The saved choice, if it was made for this checkpoint. A damaged file is ignored."""
    path = run / _FILE
    if not path.exists():
        return None
    try:
        saved = json.loads(path.read_text(encoding="utf-8-sig"))
        check_format(saved, path)
        choice = {key: saved[key] for key in ("skills", "env", "env_args", "episodes", "tried")}
        # A team of any size may have chosen for more agents than it was trained with.
        any_size = not all(group.agent_ids for group in system.groups)
        own = {k: x for k, x in choice["skills"].items() if system.spec.has_key(k) or not any_size}
        to_vectors(system, own)
        choice["env"] = str(choice["env"])
        made_at = int(saved["steps"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        log.warning("Ignoring %s (%s). Run adapt again to replace it.", path, error)
        return None
    weights = _digest(policy)
    if made_at != steps or saved.get("weights", weights) != weights:
        log.warning(
            "Ignoring %s: its skills were chosen at step %s, with other weights than this team's "
            "at step %s. Run adapt again.",
            path,
            f"{made_at:,}",
            f"{steps:,}",
        )
        return None
    return choice
