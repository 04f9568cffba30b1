"""Watches a run's metrics for failures that raise no error, and names the setting to try."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mava_ext.assembly.system import System
from mava_ext.config.settings import AgentConfig
from mava_ext.play.evaluation.chance import Comparison
from mava_ext.play.skills.advice import for_alike_skills
from mava_ext.training.trainer import Trainer

log = logging.getLogger("mava_ext")

FEWEST_STEPS = 1_000
"""A shorter run only tries out the code, so its results get no warnings."""

# The shares of a run after which its values are checked, and by which it should have seen a reward.
_VALUES_FROM, _REWARD_BY = 0.1, 0.25
# A critic has diverged once its values exceed `_OVERSHOOT` times their bound, plus `_SLACK`.
_OVERSHOOT, _SLACK = 2.0, 5.0
# In a learner's settings, the first of these that it has makes it explore more.
_EXPLORATION = ("epsilon", "entropy_bonus", "initial_temperature")
# An agent's recent share of open gates, or skill reward in nats, below which it counts as none.
_GATE_SHUT = 0.02
_NO_SKILL_REWARD = 0.02
# A mixer suits rewards of which no more than this share differs between agents.
_MOST_UNSHARED = 0.2


class Health:
    """Logs each kind of warning once."""

    def __init__(self, trainer: Trainer, earlier: Iterable[Mapping[str, float]]) -> None:
        """`earlier` holds the lines of metrics from before a resume."""
        self._system, self._config = trainer.system, trainer.system.config
        settings = self._system.groups
        self.task_groups = [
            g
            for g in self._system.learning
            if settings[g].keeps_to_task or not settings[g].has_skills
        ]
        """The groups that learn from the environment's rewards."""
        self.unequal_returns: dict[str, float] = {}
        """The agents' mean returns, by key, when they last differed. Empty if they never have."""
        self._warned: set[str] = set()
        # For each metric, the largest size that it has had.
        self._peaks = {"largest_reward": _largest_in_data(trainer)}
        for line in earlier:
            self._remember(line)

    def check_line(self, step: int, line: Mapping[str, float]) -> None:
        """Takes each line of metrics as it is written."""
        self._remember(line)
        share = step / self._config.steps
        found = {
            "values": share >= _VALUES_FROM and self._critic_diverged(step, line),
            "reward": share >= _REWARD_BY and step >= FEWEST_STEPS and self._no_reward(step),
            "shaping": share >= _REWARD_BY and step >= FEWEST_STEPS and self._no_shaping(),
            "unshared": line.get("unshared_rewards", 0) > _MOST_UNSHARED and self._unshared(),
        }
        for kind, warning in found.items():
            if warning and kind not in self._warned:
                self._warned.add(kind)
                log.warning(warning)

    def note_returns(self, returns: Mapping[str, float | None]) -> None:
        """Takes each agent's mean return over some episodes; None for one that did not play."""
        played = {key: value for key, value in returns.items() if value is not None}
        if played and not math.isclose(min(played.values()), max(played.values()), rel_tol=1e-5):
            self.unequal_returns = played

    def check_against_random(
        self, comparison: Comparison, side: str | None = None, members: Sequence[str] = ()
    ) -> None:
        """Warns if the team, or a side with these `members`, ends no better than random play."""
        who = "The team" if side is None else f"Against fixed opponents, the side {side}"
        if comparison.sampled_return is not None:
            log.warning(
                f"{who} works when it samples its actions: it then earns "
                f"{comparison.sampled_return:.4g}, against {comparison.team_return:.4g} with "
                f"greedy actions and {comparison.random_return:.4g} for random play. Play it with "
                "--sample (greedy=False), and set evaluation.greedy=false for a run's evaluations."
            )
            return
        if not comparison.no_better:
            return
        group = next(
            self._system.groups[g]
            for g in self.task_groups
            if side is None or set(members).intersection(self._system.codec.groups[g].keys)
        )
        untried = [
            f"{name}=true"
            for name, on in (
                ("normalize_observations", group.normalize_observations),
                ("normalize_rewards", group.normalize_rewards),
                ("network.layer_norm", group.network.layer_norm),
            )
            if not on
        ]
        first = "better data" if self._system.offline else "more steps"
        if self._peaks.get("largest_shaping") and not self._config.shaping.weight:
            first = "shaping.weight=1"
        log.warning(
            f"{who} ends no better than a random policy: its return is "
            f"{comparison.team_return:.4g}, against {comparison.random_return:.4g}, over "
            f"{comparison.episodes} episodes. Try {', '.join([first, *untried])}, or another "
            f"{group.base_learner.section}.learning_rate."
        )

    def _remember(self, line: Mapping[str, float]) -> None:
        for name, value in line.items():
            self._peaks[name] = max(self._peaks.get(name, 0.0), abs(value))
        self.note_returns(
            {x: line.get(f"train_return/{x}") for x in self._system.spec.keys.values()}
        )

    def _no_reward(self, step: int) -> str | None:
        if self._peaks["largest_reward"] or self._peaks.get("train_return") or not self.task_groups:
            return None
        if self._system.offline:
            return "This run has seen no reward: every reward in its dataset is 0. Check the data."
        intro = f"This run has seen no reward in {step:,} steps"
        if not self._peaks.get("largest_shaping"):
            group = self._system.groups[self.task_groups[0]]
            turn_on = "" if self._config.shaping.weight else " and set shaping.weight=1"
            return (
                f"{intro}, so it has nothing to learn from. Check that the environment pays. If it "
                f"pays rarely, raise {_exploration(group)}, or have it give "
                f'info["shaped_reward"]{turn_on}.'
            )
        if not self._config.shaping.weight:
            return f"{intro}. The environment offers shaping: set shaping.weight=1."
        return None

    def _no_shaping(self) -> str | None:
        if self._config.shaping.weight in (0, "auto") or self._peaks.get("largest_shaping"):
            return None
        return 'shaping.weight is set, but no info["shaped_reward"] has held a number other than 0.'

    def _unshared(self) -> str:
        if self._config.mixer == "none":
            return (
                "The agents' rewards differ, and their one critic makes them all optimise the mean "
                "of their rewards. For each to follow its own, use ppo."
            )
        return (
            f"The agents' rewards differ, and mixer={self._config.mixer} makes them all optimise "
            "the mean of their rewards. For each to follow its own, set mixer=none."
        )

    def _critic_diverged(self, step: int, line: Mapping[str, float]) -> str | None:
        """Under a mixer, only the joint value is tied to the rewards."""
        metric = "joint_q" if self._config.mixer != "none" else "q"
        for g in self._system.learning:
            group = self._system.groups[g]
            for key in self._system.codec.groups[g].keys:
                value = line.get(f"{metric}/{key}", 0.0)
                if abs(value) > _OVERSHOOT * (bound := self._bound(g, key)) + _SLACK:
                    cure = "" if group.network.layer_norm else "Set network.layer_norm=true. "
                    return (
                        f"The critic of {key} has diverged: at step {step:,} its values average "
                        f"{value:,.0f}, and the rewards allow at most {bound:,.3g} in size. "
                        f"{cure}Try a lower {group.base_learner.section}.learning_rate or "
                        "discount, or max_grad_norm=10."
                    )
        return None

    def _bound(self, g: int, key: str) -> float:
        """The most that one step can be worth, entropy included, over 1 - discount."""
        group, layout = self._system.groups[g], self._system.learner.plans[g].layout
        section, shaping = group.section(group.base_learner), self._config.shaping

        def peak(name: str, default: float = 0.0) -> float:
            return self._peaks.get(f"{name}/{key}", default)

        sharers = len(self._system.spec.agents) if shaping.shared else 1
        reward = self._peaks["largest_reward"]
        reward += shaping.initial_weight * sharers * self._peaks.get("largest_shaping", 0.0)
        if group.has_skills:
            scale = group.skills.reward_scale * max(peak("smerl_scale"), 1.0)
            reward += scale * max(peak("skill_reward"), math.log(group.skills.count), 1.0)
        reward *= getattr(section, "reward_scale", 1.0) * peak("reward_scale", 1.0)

        fixed = getattr(section, "temperature", 0.0 if group.offline else 1.0)
        temperature = peak("temperature", fixed if isinstance(fixed, int | float) else 1.0)
        uniform = sum(map(math.log, layout.heads)) + layout.continuous * math.log(2)
        step = reward + temperature * max(peak("entropy"), uniform)
        return step / (1 - group.discount) if reward and group.discount < 1 else math.inf


def diagnose(
    system: System, updates: int, latest: Mapping[str, float], scores: Mapping[str, Any] | None
) -> Iterator[str]:
    """Warnings about skills at a run's end, from its `latest` metrics and closing `scores`."""
    if not updates:
        return
    verdict = (scores or {}).get("verdict", {})
    judged = verdict.get("accuracy") is not None
    for group, codec in zip(system.groups, system.codec.groups, strict=True):
        if not (group.has_skills and group.learns):
            continue
        shut = [key for key in codec.keys if latest.get(f"gate_open/{key}", 1) < _GATE_SHUT]
        if shut:
            yield (
                f"The SMERL gate stays shut for {', '.join(shut)}: episodes do not reach a return "
                f"of {latest[f'smerl_threshold/{shut[0]}']:.4g}, so skills earn nothing and this "
                "is plain task learning. Lower smerl.target, widen smerl.margin, or raise steps."
            )
        alike = [key for key in codec.keys if key not in shut and _at_chance(key, latest, group)]
        if alike and not judged:
            yield f"The skills of {', '.join(alike)} stay at chance. {for_alike_skills(group)}"
    if judged:
        yield from verdict["advice"]["distinct"]
        # Skills that were never asked to do the task are not at fault for failing it.
        if any(group.keeps_to_task for group in system.groups):
            yield from verdict["advice"]["competent"]


def _at_chance(key: str, latest: Mapping[str, float], group: AgentConfig) -> bool:
    """DADS's mean reward can be near 0 while its skills are told apart, so accuracy counts too."""
    guessing = 0.5 if group.skills.dimensions else 1 / group.skills.count
    return (
        latest.get(f"skill_reward/{key}", math.inf) < _NO_SKILL_REWARD
        and latest.get(f"skill_accuracy/{key}", 0) < (1 + guessing) / 2
    )


def _exploration(group: AgentConfig) -> str:
    plugin = group.base_learner
    names = [f"{plugin.section}.{x}" for x in _EXPLORATION if x in plugin.settings.model_fields]
    return " or ".join(["steps", *names[:1]])


def _largest_in_data(trainer: Trainer) -> float:
    """The size of the largest reward that the run learns from without having earned it."""
    data = trainer.replay if trainer.system.offline else trainer.demonstrations
    groups = () if data is None else data.rows.groups
    return max((float(np.abs(np.asarray(group.rewards)).max()) for group in groups), default=0.0)
