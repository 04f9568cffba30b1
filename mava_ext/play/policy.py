"""A team's policy as a pure function, for callers' own compiled code."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.assembly.system import System
from mava_ext.envs.compiled.arrays import flat_mask, jax_dtype
from mava_ext.errors import UsageError
from mava_ext.learners.base import Key, Params
from mava_ext.learners.team import TeamMemory
from mava_ext.play.reading import Places, Reader
from mava_ext.play.skills.vectors import check_has_skills, to_vectors
from mava_ext.specs.arrays import Array
from mava_ext.specs.forms import actions_in_env_form, by_position
from mava_ext.specs.frames import View
from mava_ext.specs.ids import AgentId
from mava_ext.specs.sets import padded_rows
from mava_ext.specs.trees import Leaf, SetArray, map_leaves


class _AgentInput(NamedTuple):
    """What the caller gave for one agent. Every array has the same leading axes."""

    observation: list[Array]  # the leaves that the codec reads
    mask: Any  # as the environment gave it, or None
    skill: Array
    acting: Array  # bool


class Policy:
    """`policy(params, observations)`, which `jax.jit` and `jax.vmap` accept. See `Team.policy`."""

    def __init__(self, system: System, skills: Sequence[np.ndarray], reader: Reader) -> None:
        self._system, self._skills, self._reader = system, skills, reader

    def __call__(
        self,
        params: Params,
        observations: Any,
        skills: Any = None,
        infos: Any = None,
        key: Key | None = None,
        memory: TeamMemory | None = None,
        acting: Any = None,
    ) -> Any:
        """Chooses actions. Every array may have leading batch axes, which the actions keep.

        Args:
            params: `team.params`, or those of another team with the same networks.
            observations: In the environment's form, for any of the agents.
            skills: By agent or bare: skills' numbers, or vectors if skills are continuous.
            infos: In the environment's form; only their action masks are read.
            key: With a JAX key, actions are sampled. Without, they are the best.
            memory: For a team with memory, what the last call returned; None or zeros at an
                episode's start.
            acting: Booleans in the observations' form: who moves now. By default, every agent that
                is given and has a legal action. The others keep their memory, and their actions
                mean nothing.

        Returns:
            Actions in the environment's form. A team with memory returns `(actions, memory)`.
        """
        system = self._system
        has_infos = infos is not None
        places, by_agent, infos = self._reader.by_agent(observations, infos)
        if not places:
            raise UsageError("The policy needs the observation of at least one agent.")
        self._reader.check_masks(places, by_agent, infos, has_infos)
        leaves, batch = self._observations(places, by_agent)
        vectors = self._skill_vectors(places, skills, batch)
        moving = self._acting(places, acting, batch)
        given = [
            _AgentInput(
                leaves[agent],
                system.codec.groups[g].find_mask(by_agent[agent], infos.get(agent)),
                vectors[agent],
                moving[agent],
            )
            for agent, (g, _) in places.items()
        ]
        if key is not None and not isinstance(key, jax.Array | np.ndarray):
            raise UsageError(f"key should be a JAX key, such as jax.random.key(0); it is {key!r}.")
        memory = system.learner.initial_memory(*batch) if memory is None else memory
        keys = None
        if key is not None:
            keys = jax.random.split(key, math.prod(batch))
            keys = keys.reshape(*batch, *keys.shape[1:])

        def act(given: list[_AgentInput], memory: TeamMemory, key: Key | None) -> Any:
            return self._act_once(
                params, dict(zip(places.values(), given, strict=True)), memory, key
            )

        for _ in batch:
            act = jax.vmap(act)
        actions, memory = act(given, memory, keys)
        by_agent = dict(zip(places, actions, strict=True))
        env_actions = actions_in_env_form(system.spec, by_agent, observations)
        return (env_actions, memory) if system.has_memory else env_actions

    def _act_once(
        self,
        params: Params,
        given: Mapping[tuple[int, int], _AgentInput],
        memory: TeamMemory,
        key: Key | None,
    ) -> tuple[list[Any], TeamMemory]:
        """The action of each agent in `given`, for one moment of one environment."""
        system, views, skills = self._system, [], []
        for g in range(len(system.groups)):
            members = {i: agent for (group, i), agent in given.items() if group == g}
            views.append(self._view(g, members))
            rows = jnp.asarray(self._skills[g])
            for i, agent in members.items():
                rows = rows.at[0, i].set(agent.skill)
            skills.append(rows)
        decision = system.act(
            params,
            jax.random.key(0) if key is None else key,
            0,
            tuple(views),
            tuple(skills),
            jax.tree.map(lambda x: x[None], memory),
            "greedy" if key is None else "explore",
        )
        actions = []
        for g, i in given:
            decoded = system.codec.groups[g].actions.decode(decision.actions[g], jnp)
            actions.append(map_leaves(lambda x, i=i: x[0, i], decoded))  # type: ignore[misc]
        return actions, jax.tree.map(lambda x: x[0], decision.memory)

    def _view(self, g: int, members: Mapping[int, _AgentInput]) -> View:
        codec = self._system.codec.groups[g]
        action_spec = self._system.spec.agents[codec.agents[0]].actions
        rows = []
        for i, name in enumerate(codec.keys):
            blank: list[Array] = [*codec.blank_values()]
            *leaves, flags = blank
            if i in members and members[i].mask is not None and codec.actions.mask_size:
                flags = flat_mask(members[i].mask, action_spec, f"Agent {name!r}: action_mask")
            rows.append([*(members[i].observation if i in members else leaves), flags])
        observation = codec.encode([jnp.stack(x)[None] for x in zip(*rows, strict=True)], jnp)
        moving = jnp.stack([members[i].acting if i in members else False for i in range(len(rows))])
        acting = moving[None] & observation.mask.any(-1).all(-1)
        # The caller clears memory, so no agent is at its first move.
        return View.of(observation, acting, np.ones(acting.shape, np.int32))

    def _acting(self, places: Places, acting: Any, batch: tuple[int, ...]) -> dict[AgentId, Array]:
        if acting is None:
            return dict.fromkeys(places, jnp.ones(batch, bool))
        spec = self._system.spec
        if spec.container == "bare":
            acting = dict.fromkeys(places, acting)
        elif not isinstance(acting, Mapping):
            acting = by_position(list(spec.agents), acting, "acting flags")
        by_id = {spec.find(agent): flag for agent, flag in acting.items()}
        flags: dict[AgentId, Array] = {}
        for agent in places:
            if spec.find(agent) not in by_id:
                raise UsageError(f"acting has no entry for agent {agent!r}.")
            flag = jnp.asarray(by_id[spec.find(agent)], bool)
            if flag.shape not in ((), batch):
                raise UsageError(f"Agent {agent!r}: acting has shape {flag.shape}, not {batch}.")
            flags[agent] = jnp.broadcast_to(flag, batch)
        return flags

    def _observations(
        self, places: Places, observations: Mapping[AgentId, Any]
    ) -> tuple[dict[AgentId, list[Array]], tuple[int, ...]]:
        """Each agent's checked leaves, and the batch axes that they share."""
        found: dict[AgentId, list[Array]] = {}
        batch_shapes = set()
        for agent, (g, _) in places.items():
            found[agent] = []
            for leaf in self._system.codec.groups[g].observations.leaves:
                value = _leaf(leaf, observations[agent], agent)
                found[agent].append(value)
                batch_shapes.add(value.shape[: value.ndim - len(leaf.spec.shape)])
        if len(batch_shapes) > 1:
            raise UsageError(f"The observations have different batch axes: {sorted(batch_shapes)}.")
        return found, next(iter(batch_shapes), ())

    def _skill_vectors(
        self, places: Places, skills: Any, batch: tuple[int, ...]
    ) -> dict[AgentId, Array]:
        system = self._system
        if skills is not None:
            check_has_skills(system)
        if not isinstance(skills, Mapping):
            skills = {} if skills is None else dict.fromkeys(places, skills)
        by_place = {system.codec.places[system.spec.find(a)]: x for a, x in skills.items()}
        vectors: dict[AgentId, Array] = {}
        for agent, (g, i) in places.items():
            space, skill = system.learner.plans[g].skills, by_place.get((g, i))
            if space is None or skill is None:
                vector = self._skills[g][0, i]
            elif isinstance(skill, int | np.integer | str):
                vector = to_vectors(system, {agent: skill})[g][0, i]
            elif space.kind == "discrete":
                vector = jax.nn.one_hot(jnp.asarray(skill), space.size, dtype=jnp.float32)
            else:
                vector = jnp.asarray(skill, jnp.float32)
            wanted = (*batch, system.learner.plans[g].skill_size)
            if vector.shape not in (wanted, wanted[-1:]):
                given = getattr(skill, "shape", vector.shape)
                raise UsageError(
                    f"The skill of agent {agent!r} has shape {given}, which suits "
                    f"neither one skill nor a batch of shape {batch}."
                )
            vectors[agent] = jnp.broadcast_to(vector, wanted)
        return vectors


def _leaf(leaf: Leaf, observation: Any, agent: AgentId) -> Array:
    label = f"Agent {agent!r}: observation{f'.{leaf.name}' if leaf.name else ''}"
    try:
        value = leaf.pick(observation)
        if isinstance(leaf.spec, SetArray):
            value = padded_rows(leaf.spec, value, label)
        value = jnp.asarray(value, jax_dtype(leaf.spec))
    except UsageError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UsageError(f"{label} is missing or is not an array.") from error
    if value.shape[max(value.ndim - len(leaf.spec.shape), 0) :] != leaf.spec.shape:
        raise UsageError(f"{label} has shape {value.shape}, which should end in {leaf.spec.shape}.")
    return value


class AnySizePolicy:
    """A `Policy` that takes its size from the observations of each call."""

    def __init__(self, policy_for: Callable[[Any], Policy]) -> None:
        self._policy_for = policy_for

    def __call__(self, params: Params, observations: Any, *args: Any, **options: Any) -> Any:
        return self._policy_for(observations)(params, observations, *args, **options)
