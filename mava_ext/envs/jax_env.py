"""The protocol for an environment written in JAX."""

import abc
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_ext.specs.arrays import Array
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Nest, map_leaves

ByAgent = Mapping[AgentId, Any]
EnvState = Any
"""Any pytree of arrays."""


class Stacked(Mapping[AgentId, Any]):
    """Stands for a dict by agent, and holds arrays that have a row for each agent.

    A large team compiles much sooner with these. `jit` and `vmap` turn one into a plain dict.
    """

    def __init__(self, agents: Iterable[AgentId], rows: Nest) -> None:
        """`rows` is an array, or a dict or tuple of arrays, whose first axis follows `agents`."""
        self.agents, self.rows = tuple(agents), rows
        self._places = {agent: place for place, agent in enumerate(self.agents)}

    def __getitem__(self, agent: AgentId) -> Any:
        place = self._places[agent]
        return map_leaves(lambda array: None if array is None else array[place], self.rows)

    def __contains__(self, agent: object) -> bool:
        return agent in self._places

    def __iter__(self) -> Iterator[AgentId]:
        return iter(self.agents)

    def __len__(self) -> int:
        return len(self.agents)


jax.tree_util.register_pytree_node(
    Stacked,
    lambda stacked: (list(stacked.values()), stacked.agents),
    lambda agents, values: dict(zip(agents, values, strict=True)),  # type: ignore[arg-type,return-value]
)


class JaxStep(NamedTuple):
    """What `JaxEnv.step` returns. Each of the last three is a dict, or one value for everyone."""

    state: EnvState
    observations: ByAgent
    rewards: ByAgent | Array
    terminated: ByAgent | Array | bool
    """The agent's life ends here, and nothing follows."""
    truncated: ByAgent | Array | bool = False
    """The agent's life is cut short. `episode_limit` needs no flag."""


class JaxEnv(abc.ABC):
    """One copy of an environment, as pure functions that can be compiled and batched.

    Every agent starts the episode, and all move at once. An agent's life ends at its first flag.
    It keeps its place in every dict: the environment should ignore its actions from then on, and
    the library ignores what is said about it. The episode is over when nobody is left.
    """

    is_jax_env = True
    spec: TeamSpec
    episode_limit: int
    """The library truncates every episode after this many steps."""
    traced: tuple[str, ...] = ()
    """Array attributes that the host passes as arguments, so new values need no compilation."""
    stacked_actions: bool = False
    """Whether the library gives `step` its actions as `Stacked`. All action specs must be equal."""

    @abc.abstractmethod
    def reset(self, key: Array) -> tuple[EnvState, ByAgent]:
        """A new state, which is any pytree of arrays, and each agent's observation."""

    @abc.abstractmethod
    def step(self, key: Array, state: EnvState, actions: ByAgent) -> JaxStep:
        """Moves the whole team once, given an action for every agent. It never resets."""

    def action_masks(self, state: EnvState) -> ByAgent:
        """For agents with illegal actions, a flag for each option: true where it is legal."""
        return {}

    def global_state(self, state: EnvState) -> Any:
        """What a central critic sees. Called only if `spec.state` is set."""
        return None

    def infos(self, state: EnvState) -> ByAgent:
        """For any of the agents, a dict of arrays, as PettingZoo's `infos`. No policy sees it.

        Single numbers are reported as measures, and `shaped_reward` is reward shaping.
        """
        return {}

    def render(self, state: EnvState) -> np.ndarray | None:
        """An RGB picture of a state of NumPy arrays. It is not compiled."""
        return None
