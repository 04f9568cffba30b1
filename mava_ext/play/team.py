"""A trained team: it acts and plans, and can be evaluated and adapted."""

import copy
import functools
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from mava_ext._text import command
from mava_ext.assembly.saved import saved_state, saved_system
from mava_ext.assembly.seeds import derive_seeds
from mava_ext.assembly.system import System
from mava_ext.config.request import env_source, run_trust
from mava_ext.config.trust import Trust
from mava_ext.envs.base import Statistics
from mava_ext.envs.sources.recipes import is_instance
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.sources.spec_only import OWN_LOOP
from mava_ext.errors import UsageError
from mava_ext.learners import league
from mava_ext.learners.base import Params
from mava_ext.learners.team import TeamState
from mava_ext.play import resizing, summary
from mava_ext.play.actor import ActingParts, TeamActor
from mava_ext.play.evaluation.episodes import check_count
from mava_ext.play.evaluation.scores import CELL_SIZE
from mava_ext.play.evaluation.sides import recorded_sides
from mava_ext.play.measures import measure
from mava_ext.play.policy import AnySizePolicy, Policy
from mava_ext.play.reading import Reader
from mava_ext.play.skills import adaptation
from mava_ext.play.skills.vectors import check_has_skills, to_vectors
from mava_ext.play.skills.verdict import thresholds
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.metrics import read_metrics
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import leaves

if TYPE_CHECKING:
    from mava_ext.play.skills.planning import Planner


class Team:
    """A trained team, as `train` and `load` return it.

    Attributes:
        spec: The agents, with their observation and action specs.
        config: The run's settings.
        path: The run's folder.
        step: How far training had come, in environment steps.
        scores: The closing evaluation, on a team that `train` has just returned; otherwise None.

    Example:
        >>> team = mava_ext.load("runs/spread")
        >>> observations, infos = env.reset()
        >>> env.step(team.act(observations, infos=infos))
    """

    def __init__(
        self,
        system: System,
        learners: TeamState,
        path: Path,
        source: EnvSource | None = None,
        step: int | None = None,
        env_statistics: Statistics | None = None,
        trust: Trust | None = None,
    ) -> None:
        self._pool_state = learners[-1] if len(learners) > len(system.groups) else None
        if self._pool_state is not None:  # Partners and past selves play only in training.
            system = System(system.config, system.spec, with_partners=False)
            learners = learners[: len(system.groups)]
        self._env_statistics, self._trust = env_statistics or {}, trust or Trust()
        self.spec, self.config, self.path = system.spec, system.config, path
        self.step = max(RunFolder(path).checkpoints.steps(), default=0) if step is None else step
        self.scores: dict[str, Any] | None = None
        self._system, self._learners, self._source = system, learners, source
        self._policy = jax.device_put(system.learner.policy(learners))
        self._reader = Reader(system.codec, self._env_statistics)
        self._seeds = np.random.default_rng(derive_seeds(1, system.config.seed, "team"))
        self._trained, self._sizes = system, dict[Any, ActingParts]()

    @property
    def params(self) -> Params:
        """The arrays that acting needs: a pytree with an entry for each group."""
        return self._policy

    @property
    def thresholds(self) -> dict[str, float]:
        """By agent, the return that training held skills to: the target less the margin."""
        found = thresholds(self._trained, self._learners)
        # At another size, returns differ, and those of training are no bar.
        return found if self.spec.keys == self._trained.spec.keys else {}

    @property
    def metrics(self) -> list[dict[str, float]]:
        """The run's metrics, a dict for each logged step: `pandas.DataFrame(team.metrics)`."""
        return read_metrics(self.path)

    @functools.cached_property
    def adapted(self) -> dict[str, Any] | None:
        """What `adapt` last chose for this checkpoint, and for which environment."""
        return adaptation.read_choice(self.path, self.step, self._system, self._policy)

    def act(
        self,
        observations: Any,
        skills: Any = None,
        infos: Any = None,
        greedy: bool = True,
        seed: int | None = None,
    ) -> Any:
        """Chooses actions for one moment. A team with memory acts through `actor` instead.

        Args:
            observations: What the environment returned, for any of the agents.
            skills: By agent, a skill's number, a vector if skills are continuous, or `"task"` for
                SMERL's policy for the task alone. A bare value goes to every agent. The default is
                what `adapt` chose, or else the first skill; for roles, the first that is free.
            infos: What the environment returned beside the observations. It must hold the action
                masks that it held in training.
            greedy: Whether to take the best actions, or to sample.
            seed: Decides the sample. Without it, each call draws anew.

        Returns:
            Actions for those agents, in the form that the environment's `step` takes.

        Example:
            >>> team.act(observations, skills={"agent_0": 2, "agent_1": 0})
            {'agent_0': 4, 'agent_1': 1}
        """
        if self._system.has_memory:
            raise UsageError(
                "This team has memory, which act does not keep. Use actor = team.actor(), then "
                "actor.reset() at each episode's start and actor.act(observations)."
            )
        seed = int(self._seeds.integers(2**32)) if seed is None else seed
        return self.actor(skills, greedy, seed).act(observations, infos)

    def actor(self, skills: Any = None, greedy: bool = True, seed: int | None = None) -> TeamActor:
        """An actor that holds whatever an episode needs: skills, memory and a random key.

        Args:
            skills: As for `act`.
            greedy: Whether to take the best actions, or to sample.
            seed: Decides every sample. Without it, each actor draws its own.

        Returns:
            An object with `reset()`, for each episode's start, and `act(observations, infos)`.

        Example:
            >>> actor = team.actor(skills=2)
            >>> observations, infos = env.reset()
            >>> actor.reset()
            >>> env.step(actor.act(observations, infos=infos))
        """
        resize = self._parts_for if resizing.can_resize(self._system) else None
        return TeamActor(_acting_parts(self), skills, greedy, seed, resize)

    def policy(self, skills: Any = None) -> Callable[..., Any]:
        """The team's policy as a pure function, which `jax.jit` and `jax.vmap` accept.

        Args:
            skills: As for `act`: those that it plays unless a call gives others.

        Returns:
            `policy(params, observations, skills=None, infos=None, key=None, memory=None,
            acting=None)`. Arrays may have leading batch axes. With a `key` it samples. A team with
            memory returns `(actions, memory)`, in which only those `acting` have moved on.

        Example:
            >>> actions = jax.jit(team.policy())(team.params, observations)
        """
        own = _acting_parts(self)
        if resizing.can_resize(self._system):
            return AnySizePolicy(lambda seen: _policy_of(self._parts_for(own, seen), skills))
        return _policy_of(own, skills)

    def export(
        self,
        out: str | os.PathLike,
        skills: Any = None,
        greedy: bool = True,
        batched: bool = False,
        env: Any = None,
        env_args: Mapping[str, Any] | None = None,
    ) -> Path:
        """Writes one file that acts with JAX alone, where mava-ext is not installed.

        JAX reads it for six months of releases, so keep the run, to export again. It applies an
        environment's `NormalizeObservation` itself, and so takes observations from before that.

        Args:
            out: The file to write.
            skills: As for `act`. They are fixed in the file.
            greedy: Whether it takes the best actions. Otherwise it samples, and takes a `seed`.
            batched: Whether every array has a leading axis, of any size.
            env, env_args: As for `environment`. A team of any size is exported at the size that it
                has there.

        Returns:
            The file's path.

        Example:
            >>> data = team.export("team.jax").read_bytes()
            >>> jax.export.deserialize(bytearray(data)).call(observations)
        """
        from mava_ext.play import exporting

        team = self
        if env is not None or env_args:
            team = sized_for(self, source := self.environment(env, env_args))
            team._system.check_fits(source.probe()[0], f"{source.name} does not fit this team")
        policy, statistics = _policy_of(_acting_parts(team), skills), self._env_statistics
        return exporting.export(
            team._system, policy, team._policy, out, greedy, batched, statistics
        )

    def plan(
        self, observations: Any, goals: Any, horizon: int = 8, hold: int = 2, infos: Any = None
    ) -> Any:
        """Finds the skills that DADS's model expects to bring the features nearest to goals.

        Args:
            observations: As for `act`.
            goals: By agent, values of `skills.features`, with NaN for any that do not matter. A
                bare goal goes to every agent.
            horizon: How many steps a plan looks ahead.
            hold: For how many steps a plan keeps each skill.
            infos: As for `act`, if the features or the descriptor read them.

        Returns:
            The first skills of the best plans, for `act`. Plan again at each step, or every few.

        Example:
            >>> team.act(observations, team.plan(observations, goals=[1.5, -0.5]))
        """
        self._trust.require("descriptor")
        places, seen = self._reader.views(observations, infos)
        skills = self._planner.plan(seen, places, goals, horizon, hold)
        return next(iter(skills.values()), None) if self.spec.container == "bare" else skills

    def evaluate(
        self,
        episodes: int = 100,
        env: Any = None,
        env_args: Mapping[str, Any] | None = None,
        skills: Any = None,
        seed: int = 0,
        greedy: bool = True,
        cell_size: float = CELL_SIZE,
    ) -> dict[str, Any]:
        """Plays fresh episodes, and measures returns, skills, coverage and diversity.

        Args:
            episodes: How many to play.
            env, env_args: Where to play, as for `environment`.
            skills: As for `act`, or `"all"` to play each equally often, or `"adapted"`. The default
                is `"adapted"` in the environment that `adapt` last searched, and `"all"` elsewhere.
            seed: Decides the episodes.
            greedy: Whether to take the best actions, or to sample.
            cell_size: The side of a cell of the coverage grid, in the features' units.

        Returns:
            A dict that is ready for JSON: the mean `return`, its `stderr`, each episode's
            `returns`, the environment's own `metrics`, and more. When every skill is played, its
            `verdict` says whether they are `distinct` and `competent`.

        Example:
            >>> team.evaluate(200, env_args={"layout": 3})["return"]
        """
        check_count("episodes", episodes)
        if not 0 < cell_size < math.inf:
            raise UsageError(f"cell_size should be above 0; it is {cell_size}.")
        source = self.environment(env, env_args)
        team = sized_for(self, source)
        skills = adaptation.skills_to_play(skills, self.adapted, source)
        vectors = None if skills is None else skill_vectors(team, skills, episodes)
        options = vectors, seed, greedy, cell_size, team.thresholds
        sides = recorded_sides(team._system, self.path)
        return measure(team._system, team._policy, source, episodes, *options, sides)[0]

    def adapt(
        self,
        env: Any = None,
        env_args: Mapping[str, Any] | None = None,
        budget: int | None = None,
        seed: int = 0,
        save: bool = True,
    ) -> dict[str, Any]:
        """Chooses each agent's skill by trying them; `act` then uses those. No weight changes.

        Args:
            env, env_args: Where to play, as for `environment`.
            budget: How many episodes to play. By default 20, or two for each discrete skill if
                that is more.
            seed: Decides the episodes and the search.
            save: Whether the choice goes into the run's folder, for `load`.

        Returns:
            The `skills` by agent, the environment, and every episode that was `tried`.

        Example:
            >>> team.adapt(env_args={"layout": 3}, budget=20)["skills"]
            {'agent_0': 4, 'agent_1': 0}
        """
        if budget is not None:
            check_count("budget", budget, adaptation.LARGEST_BUDGET)
        check_has_skills(self._system)
        source = self.environment(env, env_args)
        team = sized_for(self, source)
        choice = adaptation.choose_skills(team._system, team._policy, source, budget, seed)
        self.adapted = choice
        self._sizes.clear()  # Those teams hold the earlier choice.
        if save:
            adaptation.save_choice(self.path, choice, self.step, self._policy)
        return choice

    def environment(self, env: Any = None, env_args: Mapping[str, Any] | None = None) -> EnvSource:
        """Says which environment `evaluate` and `adapt` would play, and builds none.

        Args:
            env: A name, a factory or an instance. By default, the run's own.
            env_args: Arguments for it. For the run's own, they go on top of those of training.

        Returns:
            A source, whose `build()` makes the environment. Wrappers that keep running statistics
            have those of training.

        Example:
            >>> env = team.environment(env_args={"layout": 3}).build()
        """
        return self._find_source(env, env_args).with_statistics(self._env_statistics, frozen=True)

    def _find_source(self, env: Any, env_args: Mapping[str, Any] | None) -> EnvSource:
        self._trust.require("descriptor", *(("env", "env_args") if env is None else ()))
        if isinstance(env, EnvSource):
            return env.with_args(env_args or {})
        if env is None:
            if self._source is None and self.config.env in ("", OWN_LOOP):
                raise UsageError(
                    "This run was trained without an environment: name one with --env."
                )
            source = self._source or env_source(self.config, self.config.env)
            return source.with_args(env_args or {})
        source = env_source(self.config, env, env_args or {})
        if is_instance(env) or not adaptation.same_environment(source.name, self.config.env):
            return source
        self._trust.require("env_args")
        trained_with = self._source.args if self._source else self.config.env_args
        return env_source(self.config, env, {**trained_with, **source.args})

    def _parts_for(self, parts: ActingParts, observations: Any) -> ActingParts:
        """`parts`, or the team at the size that the observations ask for."""
        if (spec := resizing.spec_for(parts.system, observations)) is None:
            return parts
        firsts = (spec.agents[members[0]].observations for members in spec.groups.values())
        size = tuple(spec.agents), tuple(x.spec.shape for nest in firsts for x in leaves(nest))
        if size not in self._sizes:
            self._sizes[size] = _acting_parts(_with_spec(self, spec))
        return self._sizes[size]

    def __repr__(self) -> str:
        return f"<Team: {summary.headline(self._system, self.step)}, in {str(self.path)!r}>"

    def _repr_html_(self) -> str:
        return summary.as_html(self._system, self._policy, self.step, self.path)

    @functools.cached_property
    def _planner(self) -> "Planner":
        from mava_ext.play.skills.planning import Planner

        return Planner(self._system, self._learners)


def load(run: str | os.PathLike, step: int | str = "last", *, trust_code: bool = False) -> Team:
    """Loads a run's team. It builds no environment.

    Args:
        run: The run's folder.
        step: `"last"` for the newest whole checkpoint, `"best"` for the one whose evaluation had
            the highest return, or the step of one that was kept.
        trust_code: Whether the code that somebody else's run names may run: its plug-ins now, and
            its environment and descriptor when the team plays.

    Returns:
        The team.

    Example:
        >>> team = mava_ext.load("runs/spread", step="best")
    """
    folder = RunFolder.open(run)
    system, trust = saved_system(folder, trust_code), run_trust(folder, trust_code)
    trust.report_changes()
    checkpoint = folder.checkpoint(step)
    learners, steps = saved_state(system, checkpoint).learners, checkpoint.counters.steps
    return Team(system, learners, folder.path, None, steps, checkpoint.env_statistics, trust)


def as_team(run: str | os.PathLike | Team, trust_code: bool = False) -> Team:
    """The team itself, or that of a run's newest checkpoint."""
    if not isinstance(run, Team):
        return load(run, trust_code=trust_code)
    if not (trust_code and run._trust.untrusted):
        return run
    system = saved_system(RunFolder.open(run.path), trust_code)
    system = System(system.config, system.spec, with_partners=False)
    team = Team(system, run._learners, run.path, None, run.step, run._env_statistics)
    team.adapted, team._pool_state = run.adapted, run._pool_state
    return team


def sized_for(team: Team, source: EnvSource) -> Team:
    """The team at the size that an environment has. It is the same team unless that differs."""
    return _with_spec(team, source.probe()[0]) if resizing.can_resize(team._system) else team


def _with_spec(team: Team, spec: TeamSpec) -> Team:
    sides = recorded_sides(team._system, team.path) or {}
    if not (found := resizing.resized(team._system, team._policy, spec, sides)):
        return team
    other = copy.copy(team)
    other._system, other._policy = found
    other.spec, other._reader = other._system.spec, Reader(other._system.codec, {})
    return other


def past_selves_of(team: Team) -> list[Team]:
    """The team's earlier policies, oldest first: those of its league, or its kept checkpoints."""
    if not team.config.league.size:
        steps = [step for step in RunFolder(team.path).kept_steps() if step < team.step]
        return [load(team.path, step, trust_code=not team._trust.untrusted) for step in steps]
    selves = []
    for share, policy in league.past_selves(team._pool_state):
        selves.append(earlier := copy.copy(team))
        earlier._policy, earlier.step, earlier.adapted = policy, round(share * team.step), None
    return [earlier for earlier in selves if earlier.step < team.step]


def _acting_parts(team: Team) -> ActingParts:
    vectors = functools.partial(skill_vectors, team)
    return ActingParts(team._system, team._policy, team._reader, vectors)


def _policy_of(parts: ActingParts, skills: Any) -> Policy:
    return Policy(parts.system, parts.skill_vectors(skills), parts.reader)


def system_of(team: Team) -> System:
    """The team's networks and codecs, for the package's own use."""
    return team._system


def skill_vectors(team: Team, skills: Any = None, count: int = 1) -> tuple[np.ndarray, ...]:
    """Skills, given as for `Team.act`, as policies take them: [count, agents, size] by group."""
    if skills is not None:
        check_has_skills(team._system)
    if isinstance(skills, str) and skills == "adapted":
        if not team.adapted:
            raise UsageError(f"No skills have been chosen yet. Run: {command('adapt', team.path)}")
        skills = None
    if not isinstance(skills, Mapping):
        skills = {} if skills is None else dict.fromkeys(team.spec.agents, skills)
    defaults = team.adapted["skills"] if team.adapted else {}
    defaults = {key: skill for key, skill in defaults.items() if team.spec.has_key(key)}
    return to_vectors(team._system, {**defaults, **skills}, count)
