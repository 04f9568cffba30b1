"""The built-in task: agents cross an arena to their goals, round obstacles that they cannot see."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from dm_env import specs

from mava_ext._settings import Count, NonNegative, Number, Positive, Settings, Whole
from mava_ext.envs.jax_env import ByAgent, JaxEnv, JaxStep, Stacked
from mava_ext.envs.jax_parallel import JaxParallelEnv
from mava_ext.envs.pictures import AGENT_COLOURS, Sketch
from mava_ext.errors import UsageError, suggest
from mava_ext.specs.arrays import Array
from mava_ext.specs.team import AgentSpec, TeamSpec, check_team_size
from mava_ext.specs.trees import Nest

Box = tuple[Number, Number, Number, Number]
"""Left, bottom, right, top."""

LAYOUTS: tuple[tuple[Box, ...], ...] = (
    ((-0.15, -0.15, 0.15, 0.15),),  # a small block
    ((-0.25, -0.25, 0.25, 0.25),),  # a large block
    ((-0.05, -0.35, 0.05, 0.35),),  # an upright wall
    ((-0.35, -0.13, 0.35, 0.13),),  # a lying slab
    ((-0.3, -0.04, 0.3, 0.04), (-0.04, -0.3, 0.04, 0.3)),  # a cross
    ((-0.15, -0.13, 0.15, 0.5),),  # a block that reaches up
    ((-0.15, -0.5, 0.15, 0.13),),  # a block that reaches down
    ((-0.2, -0.25, -0.12, 0.3), (-0.2, -0.25, 0.3, -0.17)),  # a corner
    ((0.12, -0.22, 0.2, 0.22), (-0.2, 0.14, 0.2, 0.22), (-0.2, -0.22, 0.2, -0.14)),  # a cup
    ((0.2, -0.13, 0.4, 0.13), (-0.27, 0.16, -0.03, 0.36), (-0.27, -0.36, -0.03, -0.16)),  # posts
)
"""Each blocks every straight path of the default task, and leaves every agent a way round."""

_RING = 0.8  # starts and goals lie on a circle of this share of the arena
_BOX_SLOTS = 4  # obstacles are padded to a multiple of this, so that layouts share compiled code
_COMPASS = np.array(
    [(0, 0), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)], np.float32
)


class NavigationConfig(Settings):
    """The arguments of `Navigation`."""

    agents: Count = 3
    obstacles: tuple[Box, ...] = ()
    """Boxes, each `[left, bottom, right, top]`."""
    layout: Whole | None = pydantic.Field(None, lt=len(LAYOUTS))
    """Adds the boxes of one of `LAYOUTS`."""
    goals: bool = True
    """Off, agents start at the centre, earn nothing, and live until the time limit."""
    discrete: bool = False
    """Nine actions in place of a velocity: stay, then east and on anticlockwise."""
    episode_limit: Count = 50
    size: Positive | None = None
    """Half the arena's side: by default 1, or without goals as far as an agent can travel."""
    speed: Positive = 0.1
    """The longest move in one step."""
    noise: NonNegative = 0.03
    """Each coordinate of a start or goal shifts by up to this."""
    goal_radius: Positive = 0.1
    arrival_bonus: Number = 10.0
    time_cost: Number = 0.1
    reward_scale: Positive = 1.0


class NavigationState(NamedTuple):
    position: jax.Array  # float32 [N, 2]
    goal: jax.Array  # float32 [N, 2]
    arrived: jax.Array  # bool [N]


class Navigation(JaxEnv):
    """Agents start evenly round a circle, each with its goal on the far side.

    Progress toward the goal pays the same total by any route, so a detour costs only its time.
    An agent terminates when it arrives, and in no other way. Agents pass through each other.
    """

    traced = ("_boxes",)
    stacked_actions = True

    def __init__(
        self, agents: int = 3, obstacles: Sequence[Sequence[float]] = (), **settings: Any
    ) -> None:
        config = _validate({"agents": agents, "obstacles": obstacles, **settings})
        check_team_size(config.agents)
        # Obstacles are kept in `_boxes` alone.
        self._config = config.model_copy(update={"obstacles": (), "layout": None})
        self.episode_limit = config.episode_limit
        self.size = config.size or (1.0 if config.goals else config.speed * config.episode_limit)
        """The arena spans [-size, size] in x and y."""
        angles = 2 * np.pi * np.arange(config.agents) / config.agents
        ring = _RING * self.size * config.goals
        self._goals = (ring * np.stack([np.cos(angles), np.sin(angles)], -1)).astype(np.float32)

        boxes = config.obstacles + (() if config.layout is None else LAYOUTS[config.layout])
        self._check_room(boxes)
        slots = _BOX_SLOTS * max(1, -(-len(boxes) // _BOX_SLOTS))
        self._boxes = np.full((slots, 4), np.nan, np.float32)
        self._boxes[: len(boxes)] = np.reshape(boxes, (-1, 4))

        point = specs.BoundedArray((2,), np.float32, -self.size, self.size)
        velocity = specs.BoundedArray((2,), np.float32, -1, 1)
        action = specs.DiscreteArray(len(_COMPASS), np.int64) if config.discrete else velocity
        agent_spec = AgentSpec({"position": point, "goal": point}, action)
        self.spec = TeamSpec(
            {f"agent_{i}": agent_spec for i in range(config.agents)},
            state=specs.BoundedArray((4 * config.agents,), np.float32, -self.size, self.size),
        )

    @property
    def obstacles(self) -> np.ndarray:
        """A row of left, bottom, right and top for each box."""
        return self._boxes[~np.isnan(self._boxes[:, 0])]

    def reset(self, key: Array) -> tuple[NavigationState, ByAgent]:
        config = self._config
        shifts = config.noise * jax.random.uniform(key, (2, config.agents, 2), np.float32, -1, 1)
        state = NavigationState(
            position=shifts[0] - self._goals,
            goal=shifts[1] * config.goals + self._goals,
            arrived=jnp.zeros(config.agents, bool),
        )
        return state, self._observe(state)

    def step(self, key: Array, state: NavigationState, actions: ByAgent) -> JaxStep:
        config = self._config
        if isinstance(actions, Stacked):
            chosen = actions.rows
        else:
            chosen = jnp.stack([actions[agent] for agent in self.spec.agents])
        velocity = jnp.asarray(_COMPASS)[chosen] if config.discrete else jnp.clip(chosen, -1, 1)
        velocity /= jnp.maximum(jnp.linalg.norm(velocity, axis=-1, keepdims=True), 1)
        target = jnp.clip(state.position + config.speed * velocity, -self.size, self.size)
        stopped = state.arrived | _blocked(state.position, target, self._boxes)
        after = state._replace(position=jnp.where(stopped[:, None], state.position, target))

        rewards = jnp.zeros(config.agents)
        if config.goals:
            remaining = self._remaining(after)
            after = after._replace(arrived=remaining == 0)
            progress = (self._remaining(state) - remaining) / config.speed
            earned = progress + config.arrival_bonus * after.arrived - config.time_cost
            rewards = jnp.where(state.arrived, 0, config.reward_scale * earned)
        return JaxStep(after, self._observe(after), *map(self._by_agent, (rewards, after.arrived)))

    def global_state(self, state: NavigationState) -> jax.Array:
        return jnp.concatenate([state.position, state.goal], axis=-1).ravel()

    def infos(self, state: NavigationState) -> ByAgent:
        return self._by_agent({"is_success": state.arrived})

    def render(self, state: NavigationState) -> np.ndarray:
        sketch = Sketch(self.size)
        for box in self.obstacles:
            sketch.box(box, "#555555")
        for i, (position, goal) in enumerate(zip(state.position, state.goal, strict=True)):
            colour = AGENT_COLOURS[i % len(AGENT_COLOURS)]
            if self._config.goals:
                sketch.circle(goal, self._config.goal_radius, colour, filled=False)
            sketch.circle(position, 0.04 * self.size, colour)
        return sketch.pixels()

    def _remaining(self, state: NavigationState) -> jax.Array:
        """Measured to the goal's edge, so that the depth of the last step earns nothing."""
        distance = jnp.linalg.norm(state.goal - state.position, axis=-1)
        return jnp.maximum(distance - self._config.goal_radius, 0)

    def _observe(self, state: NavigationState) -> ByAgent:
        return self._by_agent({"position": state.position, "goal": state.goal})

    def _by_agent(self, rows: Nest) -> ByAgent:
        return Stacked(self.spec.agents, rows)

    def _check_room(self, boxes: tuple[Box, ...]) -> None:
        noise = self._config.noise
        if np.abs(self._goals).max() + noise > self.size:
            raise UsageError(
                f"Navigation's noise of {noise} can put a start outside the arena. "
                "Lower noise, or raise size."
            )
        for box in boxes:
            low, high = np.array(box[:2]), np.array(box[2:])
            if (low > high).any():
                raise UsageError(f"The obstacle {list(box)} is not [left, bottom, right, top].")
            for place, points in (("start", -self._goals), ("goal", self._goals)):
                covered = ((points >= low - noise) & (points <= high + noise)).all(-1)
                if covered.any():
                    raise UsageError(
                        f"The obstacle {list(box)} covers the {place} of agent_{covered.argmax()}. "
                        "Move it, or make it smaller."
                    )


def parallel_env(render_mode: str | None = None, **args: Any) -> JaxParallelEnv:
    """`Navigation(**args)` as a PettingZoo environment."""
    return JaxParallelEnv(Navigation(**args), render_mode)


def _blocked(start: jax.Array, end: jax.Array, boxes: np.ndarray) -> jax.Array:
    """Which of the moves [N, 2] touch a box anywhere on the way. Rows of NaN touch nothing.

    A segment misses a box only if x, y or the segment's own normal separates the two.
    """
    start, end, low, high = start[:, None], end[:, None], boxes[:, :2], boxes[:, 2:]
    overlap = (jnp.minimum(start, end) <= high) & (jnp.maximum(start, end) >= low)
    move, offset, half = end - start, (low + high) / 2 - start, (high - low) / 2
    aside = jnp.abs(move[..., 0] * offset[..., 1] - move[..., 1] * offset[..., 0])
    reach = jnp.abs(move[..., 0]) * half[:, 1] + jnp.abs(move[..., 1]) * half[:, 0]
    return (overlap[..., 0] & overlap[..., 1] & (aside <= reach)).any(-1)


def _validate(args: dict[str, Any]) -> NavigationConfig:
    try:
        return NavigationConfig(**args)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        name, problem = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            hint = suggest(name, NavigationConfig.model_fields)
            raise UsageError(f"Navigation has no argument {name!r}. {hint}") from None
        if name == "obstacles":
            problem = "give a list of boxes, such as [[left, bottom, right, top]]"
        raise UsageError(f"Navigation cannot take {name}={args[name]!r}: {problem}.") from None
