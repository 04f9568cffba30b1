import pytest

from mava_ext.envs.sources.source import EnvSource
from tests.envs.driving import play
from tests.envs.whole_runs import surveyed, train_resume_and_load
from tests.extras import needs

pytestmark = pytest.mark.extra


@pytest.fixture(autouse=True)
def pgx():
    return needs("pgx")


def moved(game, cells):
    """The first player, and the timestep after these moves."""
    timestep = game.reset(0)
    (first,) = timestep.acting
    for cell in cells:
        timestep = game.step({timestep.acting[0]: cell})
    return first, timestep


def test_a_win_pays_both_players_and_terminates(pgx):
    first, end = moved(EnvSource(pgx.make("tic_tac_toe")).make(), [0, 3, 1, 4, 2])
    assert not end.acting and set(end.discounts.values()) == {0}
    assert end.rewards[first] == 1 and sorted(end.rewards.values()) == [-1, 1]


def test_a_game_cut_short_shows_each_player_its_own_side():
    game = EnvSource("pgx/tic_tac_toe").make()
    first, timestep = moved(game, [0, 3, 1])
    end = game.truncate(timestep)
    own_marks = {player: board[..., 0].sum() for player, board in end.observations.items()}
    assert own_marks == {first: 2, timestep.acting[0]: 1} and not end.discounts


def test_random_play_keeps_to_legal_moves_and_is_seen_as_opposed():
    # An illegal move would end the game at once.
    outcomes = play("pgx/tic_tac_toe", episodes=20).outcomes
    assert min(x.groups[0].moves.sum() for x in outcomes if x.over[0]) >= 5
    found = surveyed("pgx/tic_tac_toe")
    assert found.spec.turn_based and found.agreement == pytest.approx(-1, abs=0.2)


def test_a_game_for_one_is_a_single_agent():
    assert EnvSource("pgx/2048").probe()[0].kind == "single"


def test_a_run_resumes_and_plays(tmp_path):
    team = train_resume_and_load("pgx/tic_tac_toe", tmp_path / "run")
    scores = team.evaluate(episodes=2)
    assert scores["terminated"]["mean"] == 1 and set(scores["agents"]) == {"player_0", "player_1"}
