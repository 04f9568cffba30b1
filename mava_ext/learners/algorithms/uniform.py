"""The random policy: a control, and a team-mate that never learns."""

from mava_ext._settings import Settings
from mava_ext.learners.base import Decision, Key, Learner, Memory, Metrics, Needs, Params
from mava_ext.learners.setup import Setup
from mava_ext.networks.distributions import random_action
from mava_ext.specs.arrays import Layout, Observation
from mava_ext.specs.batches import Batch


class Random(Learner[tuple[()]]):
    """Takes uniform legal actions, even when asked to be greedy."""

    needs = Needs(data="nothing")

    def __init__(
        self, layout: Layout, config: Settings | None = None, setup: Setup | None = None
    ) -> None:
        self.layout = layout

    def init(self, key: Key) -> tuple[()]:
        return ()

    def policy(self, state: tuple[()]) -> Params:
        return state

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        return Decision(random_action(self.layout, key, observation.mask))

    def update(self, state: tuple[()], key: Key, batch: Batch) -> tuple[tuple[()], Metrics]:
        return state, {}
