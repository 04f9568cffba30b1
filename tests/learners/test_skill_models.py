"""DOMiNO's reward, the held-out discriminator, and the accuracy that every model reports."""

import jax
import numpy as np
import pytest

from mava_ext.learners import DADS, DIAYN, METRA, DOMiNO, Settings, Setup, SkillsConfig, SkillSteps
from mava_ext.skills.domino import DOMiNOConfig
from tests.learners.batches import normal

KEY = jax.random.key(0)


def steps_of(after, skill, half=None):
    return SkillSteps(0 * after, after, skill, np.ones(after.shape[:-1], bool), half)


def fitted(model, steps):
    """The state after an update on each row of `steps`, and the last updates' mean accuracy."""
    state, metrics = jax.lax.scan(model.update, model.init(KEY), steps)
    return state, float(metrics["skill_accuracy"][-40:].mean())


@pytest.mark.parametrize("gap", [1.0, 1e-3])
def test_domino_pushes_from_the_nearest_neighbour_however_near(gap):
    means = gap * np.float32([[0, 0], [3, 4], [3, 6]])
    model = DOMiNO(2, SkillsConfig(count=3), DOMiNOConfig(normalize=False), Setup())
    state, _ = model.update(model.init(KEY), steps_of(means, np.eye(3, dtype=np.float32)))
    paths = normal(np.random.default_rng(0), 3, 4, 2)
    rewards = model.reward(state, KEY, paths, np.eye(3, dtype=np.float32))
    for skill, (nearest, away) in enumerate([(1, [-0.6, -0.8]), (2, [0, -1]), (1, [0, 1])]):
        expected = (paths[skill, 1:] - means[nearest]) @ away
        np.testing.assert_allclose(rewards[skill], expected, atol=1e-4)


def test_domino_ignores_the_units_and_the_origin_of_features():
    rng, model = np.random.default_rng(0), DOMiNO(2, SkillsConfig(count=3), DOMiNOConfig(), Setup())
    skill, paths = np.eye(3, dtype=np.float32)[np.arange(30) % 3], normal(rng, 30, 2, 2)

    def rewards(paths):
        state, _ = model.update(model.init(KEY), steps_of(paths[:, 1], skill))
        return model.reward(state, KEY, paths, skill)

    assert np.abs(rewards(paths)).mean() > 0.3
    np.testing.assert_allclose(
        rewards(paths * np.float32([100, 0.1]) + 5), rewards(paths), atol=2e-3
    )


def test_a_held_out_discriminator_cannot_memorise_episodes():
    """Each episode has features of its own, which say nothing of its skill."""
    rng = np.random.default_rng(0)
    names, skill = normal(rng, 200, 8), np.eye(5, dtype=np.float32)[np.arange(200) % 5]
    drawn = rng.integers(200, size=(400, 64))
    steps = steps_of(names[drawn], skill[drawn], drawn % 2 == 0)
    plain, held_out = (
        DIAYN(8, SkillsConfig(hidden=(64,), learning_rate=1e-2, held_out=flag), Settings(), Setup())
        for flag in (False, True)
    )
    assert fitted(plain, steps)[1] > 0.8
    state, accuracy = fitted(held_out, steps)
    assert accuracy < 0.3
    paths = names[:, None].repeat(2, axis=1)
    assert -0.7 < held_out.reward(state, KEY, paths, skill, np.arange(200) % 2 == 0).mean() < 0.05


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (DIAYN, {"held_out": True}),
        (DOMiNO, {}),
        (DADS, {}),
        (METRA, {}),
        (DADS, {"dimensions": 2}),
        (METRA, {"dimensions": 2}),
    ],
)
def test_every_model_reports_an_accuracy_that_follows_the_skills(kind, settings):
    rng = np.random.default_rng(0)
    config = SkillsConfig(count=2, hidden=(16,), learning_rate=1e-2, **settings)
    model = kind(2, config, kind.settings(), Setup())
    skill, noise = np.asarray(model.space.sample(KEY, (150, 32))), 0.1 * normal(rng, 150, 32, 2)
    fit = jax.jit(lambda steps: jax.lax.scan(model.update, model.init(KEY), steps)[1])
    apart, alike = (
        fit(steps_of(after, skill, rng.random((150, 32)) < 0.5)._replace(before=-noise[::-1]))
        for after in (skill + noise, noise)
    )
    assert apart["skill_accuracy"][-40:].mean() > 0.9
    assert alike["skill_accuracy"][-40:].mean() == pytest.approx(0.5, abs=0.07)
