import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mava_ext.learners.skill_space import SkillSpace
from mava_ext.skills.search import search


def regret(agents, count, budget, seed, shared=0.0, noise=0.0, luck=0.0):
    """Each skill has a worth; `shared` of each return is the team's mean. Gives the worth lost."""
    rng = np.random.default_rng(seed)
    worth, scenes = rng.random((agents, count)), rng.normal(size=budget + 1)

    def own(skills):
        return (worth * skills).sum(axis=1)

    def play(skills, scene):
        returns = own(skills) + noise * rng.normal(size=agents) + luck * scenes[scene]
        return shared * returns.mean() + (1 - shared) * returns

    found = search([SkillSpace(count)] * agents, play, budget, rng)
    return (worth.max(axis=1) - own(found.skills)).mean()


@pytest.mark.parametrize("seed", range(5))
def test_own_rewards_need_one_episode_for_each_skill_however_many_agents(seed):
    assert regret(12, 5, 5, seed) < 0.02
    assert regret(12, 5, 20, seed, luck=10) == 0


@pytest.mark.parametrize("seed", range(5))
def test_a_shared_reward_needs_one_pass_over_agents_and_skills(seed):
    assert regret(3, 5, 14, seed, shared=1) == 0
    assert regret(6, 4, 40, seed, shared=1, luck=10) == 0


@pytest.mark.parametrize("shared", [0, 0.5, 0.9, 1])
def test_more_budget_overcomes_noise(shared):
    few, many = (
        np.mean([regret(3, 5, budget, seed, shared, noise=0.15) for seed in range(10)])
        for budget in (3, 50)
    )
    assert many < min(0.07, few / 2)  # A random choice loses a third.


@pytest.mark.parametrize("kind", ["cube", "sphere"])
def test_continuous_skills_close_in_on_the_best(kind):
    best = np.array([[0.6, -0.8], [-1, 0]])

    def play(skills, scene):
        assert np.abs(skills).max() <= 1
        assert kind == "cube" or np.linalg.norm(skills, axis=1) == pytest.approx(1)
        return -np.linalg.norm(skills - best, axis=1)

    found = search([SkillSpace(2, kind)] * 2, play, 40, np.random.default_rng(0))
    assert np.abs(found.skills - best).max() < 0.15


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    spaces=st.lists(
        st.sampled_from(
            [SkillSpace(2), SkillSpace(7), SkillSpace(1, "sphere"), SkillSpace(3, "cube")]
        ),
        min_size=1,
        max_size=4,
    ),
    budget=st.integers(1, 25),
    returns=st.sampled_from(["own", "shared", "constant", "absent"]),
)
def test_the_budget_is_spent_and_never_exceeded(spaces, budget, returns):
    rng, played = np.random.default_rng(0), []

    def play(skills, scene):
        played.append(skills)
        own = rng.normal(size=len(spaces))
        absent = np.where(own > 0, np.nan, own)
        return {"own": own, "shared": own[0] + 0 * own, "constant": 0 * own}.get(returns, absent)

    found = search(spaces, play, budget, rng)
    assert len(played) == found.episodes == budget
    assert [len(skill) for skill in found.skills] == [space.size for space in spaces]
