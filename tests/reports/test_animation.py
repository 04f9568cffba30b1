import numpy as np
import pytest
from PIL import Image, ImageSequence

import mava_ext
from mava_ext.cli import main
from mava_ext.reports import write_gif
from mava_ext.reports.paths import flatten
from tests.systems.made_runs import make_run

PAINTED = "tests.systems.made_runs:Painted"
RED, GREEN, BLUE = np.eye(3).tolist()


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return mava_ext.load(make_run(tmp_path_factory.mktemp("run"), PAINTED))


def frames(path):
    with Image.open(path) as gif:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]


def panels(frame):
    return np.array_split(frame, round(frame.shape[1] / 264), axis=1)


def colours(frame):
    return [(panel[len(panel) // 2, 130] / 255).round().tolist() for panel in panels(frame)]


def test_each_skill_has_a_panel_of_the_environment_s_pictures_up_to_the_last(team, tmp_path):
    first, *_, last = frames(write_gif(team, tmp_path / "a.gif"))
    assert colours(first) == [[0, 0, 0]] * 3 and colours(last) == [RED, GREEN, BLUE]


def test_without_pictures_paths_are_drawn_on_shared_axes(team, tmp_path, caplog):
    drawn = frames(write_gif(team, tmp_path / "a.gif", env_args={"broken": True}))
    assert len(drawn) == 5 and "no display" in caplog.text
    # The second agent's orange line lies on top: east, north and west of one origin.
    lines = [np.argwhere((abs(p - np.array([213, 94, 0])) < 30).all(-1)) for p in panels(drawn[-1])]
    (east_y, east_x), (north_y, north_x), (_, west_x) = (line.mean(axis=0) for line in lines)
    assert west_x + 40 < north_x < east_x - 40 and north_y < east_y - 40
    asked = frames(write_gif(team, tmp_path / "b.gif", paths=True))
    assert np.array_equal(asked, drawn)


def test_long_episodes_are_cut_and_thinned(team, tmp_path):
    path = write_gif(team, tmp_path / "a.gif", env_args={"steps": 9_999}, skills=1, steps=600)
    with Image.open(path) as gif:
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) < 12_000
    assert colours(frames(path)[-1]) == [GREEN]


def test_the_command_shows_adapted_skills_where_they_were_chosen(tmp_path, capsys):
    run, out = make_run(tmp_path / "run", PAINTED), tmp_path / "a.gif"
    mava_ext.load(run).adapt(env_args={"wants": [2, 0]}, budget=3)
    assert main(["render", str(run), "--out", str(out), "--env-arg", "wants=[2,0]"]) == 0
    assert colours(frames(out)[-1]) == [BLUE] and "adapt" in capsys.readouterr().err
    assert main(["render", str(run), "--out", str(tmp_path / "a.png")]) == 2


@pytest.mark.parametrize("env", ["tests.toys:Turns", "tests.toys:Counter", "tests.toys:Arriving"])
def test_teams_without_skills_get_one_panel(tmp_path, env):
    drawn = frames(write_gif(make_run(tmp_path, env, "random", None), tmp_path / "a.gif"))
    assert len(drawn) > 2 and len(panels(drawn[0])) == 1


def test_wide_features_keep_their_distances_if_they_lie_in_a_plane():
    rng = np.random.default_rng(0)
    flat, axes = rng.normal(size=(9, 2)), np.linalg.qr(rng.normal(size=(6, 2)))[0]
    (path,) = flatten([flat @ axes.T + 3], []).paths
    steps = [np.linalg.norm(np.diff(points, axis=0), axis=1) for points in (path, flat)]
    assert steps[0] == pytest.approx(steps[1])


def test_a_distant_goal_in_the_features_does_not_hide_the_movement():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(5, 9, 2))
    goals = np.repeat(10 * rng.normal(size=(5, 1, 2)), 9, axis=1)
    drawn = flatten(list(np.concatenate([goals, walks], axis=-1)), []).paths
    steps = [np.linalg.norm(np.diff(points, axis=1), axis=-1) for points in (drawn, walks)]
    assert steps[0] == pytest.approx(steps[1], rel=0.01)
