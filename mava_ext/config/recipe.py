"""One recipe for any task: which algorithm `auto` is, and the defaults of a long run.

It reads a survey of the environment and the budget, and never a name. Its values were chosen on
`benchmarks.learning.suite`.
"""

import contextlib
from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from mava_ext.config.settings import Config
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.survey import Survey, survey
from mava_ext.learners.algorithms.dqn import DQN
from mava_ext.learners.algorithms.ppo import PPO
from mava_ext.learners.algorithms.sac import SAC

Settings = dict[str, Any]
"""Values by dotted name."""

# The budgets from which the recipe applies: to DQN, to other learners, and to wrappers such as
# skill learners. A shorter run keeps the plain defaults, which suit small tasks.
_SHORT_RUN, _LONG_RUN, _VERY_LONG_RUN = 20_000, 100_000, 1_000_000
_UNHURRIED_RUN = 3_000_000
_SURVEY_SHARE = 0.01
# PPO pays when episodes are longer than this, and the budget holds this many of them.
_LONG_EPISODE, _PPO_EPISODES = 200, 2_000
# Limits on the survey's `agreement`.
_SHARED, _OPPOSED = 0.75, -0.3
_LARGEST_CENTRAL_TEAM = 8
_REPLAY_SETTINGS = ("replay.", "batch_size", "n_step", "updates_per_step", "warmup_steps")
_SHARED_SKILL_SETTINGS = (
    *("smerl.", "skills.separate", "skills.reward_scale", "skills.recent_share", "reward_clip"),
    *("sac.", "sql.", "dqn.", "groups.", "train_every", *_REPLAY_SETTINGS),
)
_SEPARATE_REWARDS = ("diayn", "dads", "domino")
_STEPS_PER_SKILL = {"sac": 5_000, "dqn": 5_000, "ppo": 150_000}


class Choice(NamedTuple):
    settings: Settings
    reason: str


def survey_for(config: Config, given: Set[str], source: EnvSource | None) -> Survey | None:
    """None if the recipe does not apply to this run."""
    learning = [group for group in config.possible_groups() if group.learns]
    separate = config.skills.separate or _could_separate(config, given)
    wrapped = any(group.has_skills or group.outer_wrapper for group in learning) and not separate
    may_be_dqn = config.algo == "auto" or config.base_learner.is_a(DQN) or separate
    least = _VERY_LONG_RUN if wrapped else _SHORT_RUN if may_be_dqn else _LONG_RUN
    applies = config.preset == "tuned" and config.steps >= least
    if source and applies and learning and all(group.base_needs.online for group in learning):
        with contextlib.suppress(Exception):  # Training will say why it cannot be built.
            return survey(source, config.episode_limit, int(_SURVEY_SHARE * config.steps))
    return None


def choose(asked: Config, given: Set[str], task: Survey | None) -> Choice | None:
    """What `auto` stands for, or what learns skills. `given` holds the names that the user set."""
    if asked.algo != "auto":
        return _for_skills(asked, given, task)
    algo, reason = _asked_for(asked, given) or _best_for(asked, given, task)
    joint: Settings = {}
    if task and _learns_as_one(asked, task):
        small_team = len(task.spec.agents) <= _LARGEST_CENTRAL_TEAM
        if algo == "dqn":
            joint = {"mixer": "vdn"}
        elif algo == "sac" and asked.steps >= _LONG_RUN and small_team:
            joint = {"central_critic": True}
    if joint and given.isdisjoint(joint):
        return Choice({"algo": algo} | joint, f"{reason}, and the reward is shared")
    return Choice({"algo": algo}, reason)


def _for_skills(asked: Config, given: Set[str], task: Survey | None) -> Choice | None:
    if asked.conventions:
        team = {"skills.count": 4, "skills.scope": "team", "skills.learner": "ppo"}
        return Choice(team | {"skills.separate": True}, "algo is conventions")
    if not (asked.skills.separate or (task and _could_separate(asked, given))):
        return None
    learner, reason = _asked_for(asked, given) or _best_for(asked, given, task)
    if "skills.learner" in given:
        learner, reason = asked.skills.learner, "skills.learner is set"
    elif learner == "ppo" and not (asked.skills.separate or _has_steps_for(asked, "ppo")):
        learner, reason = "dqn", "the budget is too small for so many ppo learners"
    settings: Settings = {"skills.learner": learner, "skills.separate": True}
    as_one = task and asked.skills.scope == "team" and _learns_as_one(asked, task)
    if learner == "dqn" and as_one and "mixer" not in given:
        return Choice(settings | {"mixer": "vdn"}, f"{reason}, and the reward is shared")
    return Choice(settings, reason)


def _could_separate(asked: Config, given: Set[str]) -> bool:
    """Whether skills do the task, and nothing that was set is meant for one shared learner."""
    levels = {"smerl.target", "smerl.margin"}
    if any(name.startswith(_SHARED_SKILL_SETTINGS) for name in given - levels):
        return False
    reward, learner = asked.skill_reward, asked.skills.learner
    if not (reward and reward.name in _SEPARATE_REWARDS and learner in _STEPS_PER_SKILL):
        return False
    builds_on_a_run = asked.init_from or asked.partners.runs or asked.league.size
    linked_rows = asked.network.memory or asked.network.messages
    fits = not (builds_on_a_run or linked_rows or asked.skills.dimensions)
    enough = _has_steps_for(asked, "ppo" if any(x.startswith("ppo.") for x in given) else learner)
    return asked.keeps_to_task and asked.mixer == "none" and fits and enough


def _has_steps_for(asked: Config, learner: str) -> bool:
    return asked.steps >= _STEPS_PER_SKILL[learner] * (asked.skills.count + 1)


def _asked_for(asked: Config, given: Set[str]) -> tuple[str, str] | None:
    if asked.mixer != "none":
        return "dqn", "a mixer is set"
    if any(group.keys() - {"agents"} for group in asked.groups.values()):
        return "sac", "it suits any group, and some have settings of their own"
    for algo in ("sac", "dqn", "ppo"):
        if any(name.startswith(f"{algo}.") for name in given):
            return algo, f"{algo}.* is set"
    return ("sac", "preset=reference is set") if asked.preset == "reference" else None


def _best_for(asked: Config, given: Set[str], task: Survey | None) -> tuple[str, str]:
    if task is None:
        return "sac", "it needs few steps"
    if task.continuous:
        return "sac", "actions are continuous"
    if task.spec.turn_based:
        return "sac", "a game of turns needs a policy that stays random"
    if len(asked.sides) > 1 or asked.league.size or (task.agreement or 0) < _OPPOSED:
        return "sac", "rivals would exploit a deterministic policy"
    wants_replay = any(name.startswith(_REPLAY_SETTINGS) for name in given)
    many_long_episodes = _LONG_EPISODE < task.horizon <= asked.steps / _PPO_EPISODES
    if many_long_episodes and not (task.ends_early or wants_replay):
        return "ppo", "actions are discrete, and the budget holds many long episodes"
    if asked.central_critic:
        return "sac", "a central critic is set"
    return "dqn", "actions are discrete"


def _learns_as_one(asked: Config, task: Survey) -> bool:
    """Whether all agents move together, learn alike, and have nearly the same reward."""
    others = asked.partners.runs or asked.league.size
    apart = others or asked.groups or len(asked.sides) > 1 or task.spec.turn_based
    return not apart and (task.agreement or 0) >= _SHARED


def recipe(asked: Config, task: Survey) -> Settings:
    """The defaults of a long run, for the learner that `asked` names."""
    if asked.steps < _LONG_RUN and not asked.base_learner.is_a(DQN):
        return {}
    settings: Settings = {"discount": _discount(task), "share_weights": True}
    one_team = len(task.spec.agents) > len(task.spec.groups) == 1 and len(asked.sides) < 2
    if one_team and (task.agreement is None or task.agreement >= _SHARED):
        # An agent that only helps the others would earn no shaping of its own.
        settings["shaping.shared"] = True
    if asked.base_learner.is_a(PPO):
        return settings | _ppo(task, asked.steps)
    if asked.base_learner.is_a(DQN):
        return settings | _dqn(task, asked.steps) | _with_replay(task, asked)
    if asked.base_learner.is_a(SAC):
        return settings | _sac(task, asked) | _with_replay(task, asked)
    return settings


def for_separate_skills(asked: Config, task: Survey | None) -> Settings:
    """Changes to a learner's settings, when each update trains K + 1 of them."""
    # Each has only its share of the steps, so it needs shaping for more of the run.
    settings: Settings = {"shaping.fade": 1.0}
    if asked.base_needs.on_policy:
        return settings
    rows = 48 if task is None or len(task.spec.agents) < 3 else 24
    settings["batch_size"] = rows * (asked.skills.count + 1)
    if not (task and _updates_rarely(task, asked)):
        settings["updates_per_step"] = 0.125
    return settings | {"optimiser": "adam"}  # Muon would take most of the run's time.


def _discount(task: Survey) -> float:
    """Looks a whole episode ahead if a life can end early, and otherwise a third of one."""
    foresight = task.horizon if task.ends_early else task.horizon / 3
    # With a reward at most steps and no way to fail, a shorter horizon learns faster.
    highest = 0.98 if task.dense and not task.ends_early else 0.99
    return round(float(np.clip(1 - 1 / foresight, 0.9, highest)), 3)


def _with_replay(task: Survey, asked: Config) -> Settings:
    settings: Settings = {
        "network.hidden": [128, 128],
        # Under shared weights, each step of a batch gives a row for every agent.
        "batch_size": 128 if len(task.spec.agents) < 3 else 64,
        "learning_rate_schedule": "linear",
    }
    if _updates_rarely(task, asked):
        settings |= {"updates_per_step": 1 / 64, "replay.size": 200_000}
    return settings


def _updates_rarely(task: Survey, asked: Config) -> bool:
    """Whether steps are plentiful, and cost far less than an update."""
    compiled = task.is_jax and asked.loop != "host" and asked.launcher == "none"
    return compiled and asked.steps >= _VERY_LONG_RUN


def _dqn(task: Survey, steps: int) -> Settings:
    # High rates suit a run with few updates. A longer run would settle on a poor strategy too soon.
    hurried = task.is_jax and steps < _UNHURRIED_RUN
    settings: Settings = {"dqn.learning_rate": 2e-3, "dqn.tau": 0.05} if hurried else {}
    settings |= {
        # A large scale and a squared loss make a rare reward count, against the fixed temperature.
        "dqn.reward_scale": 3,
        "dqn.huber_delta": 100,
        "dqn.epsilon": 0.03,
        "dqn.epsilon_decay": min(3_000, steps // 25),
    }
    if task.horizon >= 20:  # In episodes this long, it pays even under a mixer.
        settings["n_step"] = 5 if task.horizon >= 100 else 3
    return settings


def _sac(task: Survey, asked: Config) -> Settings:
    # Where a mistake can end a life, weight decay and more noise give a steadier policy.
    steady = {"optimiser": "muonw", "sac.continuous_entropy": -0.5}
    settings: Settings = steady if task.ends_early else {"optimiser": "muon"}
    # Rare rewards and terminations would leave most bins unused. A subclass may read the critic's
    # outputs as values, and priorities need a TD error.
    suits_bins = task.dense and not task.ends_early and task.horizon > _LONG_EPISODE
    plain = asked.algo == "sac" and not asked.replay.priority_exponent
    if suits_bins and plain and asked.discount < 1:
        settings["sac.value_bins"] = 101
    return settings | {
        "updates_per_step": 0.25,
        "train_every": 64,
        # Longer returns spread rare rewards and terminations sooner. Otherwise they only add bias.
        "n_step": 3 if task.ends_early or not task.dense else 1,
        "sac.initial_temperature": 0.05,
        "sac.temperature_learning_rate": 1e-3,
    }


def _ppo(task: Survey, steps: int) -> Settings:
    if steps < _VERY_LONG_RUN:
        return {}
    return {
        "num_envs": 32,
        "ppo.learning_rate": 2e-3,
        "ppo.rollout": 64,
        "ppo.epochs": 2,
        "ppo.entropy_bonus": 0.02,
    }
