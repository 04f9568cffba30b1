"""The one play loop, from Python and compiled."""

import json

import numpy as np
import pytest

import mava_ext
from mava_ext.cli import main
from mava_ext.config.resolution import changed
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import TrainingError, UsageError
from mava_ext.play.evaluation import episodes
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.pool.borrowing import with_measured_targets
from tests.systems.cues import CUES, LIMIT, Cues
from tests.systems.made_runs import WALKERS, Walkers, make_run


def ann_follows_cues(learners):
    """Bob's weights stay zero, so he always takes action 0."""
    learners[0].actor.params["policy_0"]["w"][0, :3] = 50 * np.eye(3)


@pytest.fixture(scope="module")
def cues(tmp_path_factory):
    return mava_ext.load(make_run(tmp_path_factory.mktemp("cues"), CUES, "sac", ann_follows_cues))


@pytest.fixture(scope="module")
def walkers(tmp_path_factory):
    return mava_ext.load(make_run(tmp_path_factory.mktemp("walkers"), env_args={"wants": [0, 2]}))


@pytest.mark.parametrize("on_host", [False, True])
def test_both_loops_keep_each_agents_own_life(cues, on_host):
    with Player(cues._system, cues.environment(), 300, 0, record=on_host) as player:
        assert hasattr(player, "envs") == on_host
        played = player.play(cues.params, 300, keep_paths=True)
    for episode in played:
        (moves,), (returns,), (tracks,) = episode.moves, episode.returns, episode.tracks
        assert [len(track) for track in tracks] == list(moves + 1) and episode.steps == max(moves)
        assert list(returns) == [moves[0], tracks[1][:-1, 0].sum()]
        assert episode.terminated[0][moves < LIMIT].all() and not episode.cut
    # No two episodes start alike, and short lives are not favoured.
    assert len({episode.tracks[0][0][0, 3] for episode in played}) == 300
    assert np.mean([e.moves for e in played]) == pytest.approx((1 - 0.8**LIMIT) / 0.2, abs=0.25)
    assert np.mean([e.terminated for e in played]) == pytest.approx(1 - 0.8**LIMIT, abs=0.06)


def test_a_second_evaluation_traces_nothing_and_the_seed_decides_it(cues, monkeypatch):
    first, steps = cues.evaluate(200), []
    step = Cues.step
    monkeypatch.setattr(Cues, "step", lambda *arguments: steps.append(1) or step(*arguments))
    assert cues.evaluate(200) == first != cues.evaluate(200, seed=1)
    assert len(cues.evaluate(50)["returns"]) == 50 and not steps


def test_the_mean_return_comes_with_each_episodes_and_its_error(cues):
    scores = cues.evaluate(200)
    assert np.mean(scores["returns"]) == pytest.approx(scores["return"])
    assert scores["stderr"] == pytest.approx(np.std(scores["returns"], ddof=1) / 200**0.5)


def test_scenes_start_alike_and_compiled_episodes_can_be_stopped(cues):
    with Player(cues._system, cues.environment(), 100, 0) as player:
        options = {"keep_paths": True, "most_steps": 2}
        first, again, other = (player.play(cues.params, 9, scene=n, **options) for n in (4, 4, 5))
    starts = [[e.tracks[0][0][0, 3] for e in played] for played in (first, again, other)]
    assert starts[0] == starts[1] != starts[2]
    assert max(e.steps for e in first) == 2
    assert [e.cut for e in first] == [not e.terminated[0].all() for e in first]


def test_compiled_play_names_a_bad_value(cues):
    with pytest.raises(TrainingError, match=r"'bob' at step 3 .* reward is NaN"):
        cues.evaluate(1, env_args={"fault": "reward", "death": 0})


@pytest.mark.slow
def test_a_long_episode_is_played_to_its_end(tmp_path, caplog):
    run = make_run(tmp_path, algo="sac", weights=None, env_args={"steps": 10_050, "names": "a"})
    scores = mava_ext.load(run).evaluate(1)
    assert (scores["return"], scores["cut"], scores["stderr"]) == (10_050, 0, None)
    assert not caplog.text


def test_an_episode_that_does_not_end_is_cut_and_reported(walkers, monkeypatch, capsys):
    monkeypatch.setattr(episodes, "LONGEST_EPISODE", 7)
    flags = ["--episodes", "2", "--skills", "0", "--env-arg", "steps=99", "--json"]
    assert main(["evaluate", str(walkers.path), *flags]) == 0
    out, err = capsys.readouterr()
    assert (json.loads(out)["agents"]["a"], json.loads(out)["cut"]) == (7, 2)
    assert "after 7 steps" in err and "episode_limit" in err


@pytest.mark.parametrize(
    "words",
    ["evaluate --episodes", "report --episodes", "record --out x --episodes", "adapt --budget"],
)
def test_an_absurd_number_of_episodes_is_refused(walkers, words, capsys):
    command, *flags = words.split()
    assert main([command, str(walkers.path), *flags, "1e12"]) == 2
    assert f"{flags[-1][2:]} " in (err := capsys.readouterr().err) and "at most" in err


def test_paths_that_would_not_fit_in_memory_are_refused_after_one_batch(walkers, monkeypatch):
    monkeypatch.setattr(episodes, "free_bytes", lambda: 10_000)
    Walkers.episodes = 0
    with pytest.raises(UsageError, match="fewer episodes"):
        walkers.evaluate(1000)
    assert Walkers.episodes == 10


def test_an_instance_of_the_class_that_was_trained_on_is_played_as_it_is(tmp_path):
    class Local(Walkers):
        pass

    run = make_run(tmp_path, env_args={"wants": [0, 2]})
    config = run / "config.toml"
    config.write_text(config.read_text().replace(WALKERS, EnvSource(Local).name))
    team = mava_ext.load(run)
    assert team.evaluate(1, Local, skills=2)["agents"] == {"a": 0, "b": 4}
    assert team.evaluate(1, Local(wants=[2, 0]), skills=2)["agents"] == {"a": 4, "b": 0}


def test_a_target_run_is_measured_without_its_old_arguments(tmp_path):
    earlier = mava_ext.load(make_run(tmp_path, algo="sac", weights=None, env_args={"steps": 2}))
    config = changed(earlier.config, {"algo": "diayn-smerl", "smerl.target": str(tmp_path)})
    measured = with_measured_targets(config, earlier.spec, EnvSource(WALKERS))
    # A uniform policy earns a third in each of the four steps that Walkers has by default.
    assert measured.smerl.target == pytest.approx(4 / 3, abs=0.2)
