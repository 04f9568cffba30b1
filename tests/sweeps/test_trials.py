import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mava_ext import UsageError
from mava_ext.cli import main
from mava_ext.sweeps.derived import Formula
from mava_ext.sweeps.distributions import draw
from mava_ext.sweeps.trials import read_plan
from tests.sweeps.toy import write_sweep

QUICK = Path(__file__).parents[2] / "systems" / "sweep_quick.toml"


@pytest.fixture
def trials(tmp_path):
    return lambda text, shared='env = "Pendulum-v1"': (
        read_plan(write_sweep(tmp_path, text, shared)).trials
    )


def configs(trials):
    return [trial.request.config for trial in trials]


def test_a_grid_is_every_combination_seed_by_seed(trials):
    found = trials('[sweep]\nseeds = [4, 2]\ngrid = { n_step = [1, 2], "sac.tau" = [0.1, 0.2] }')
    assert [(c.seed, c.n_step, c.sac.tau) for c in configs(found)] == [
        (seed, n_step, tau) for seed in (4, 2) for n_step in (1, 2) for tau in (0.1, 0.2)
    ]
    first = found[0]
    assert first.name == "n_step=1,sac.tau=0.1,seed=4"
    assert (first.task, first.method) == ("Pendulum-v1", "auto n_step=1 sac.tau=0.1")


def test_auto_is_one_method_beside_the_algorithm_that_it_chooses(trials):
    found = trials(
        '[sweep]\ngrid = { algo = ["auto", "dqn"], env = ["CartPole-v1", "Pendulum-v1"] }', ""
    )
    assert [trial.method for trial in found[:4]] == ["auto", "auto", "dqn", "dqn"]
    assert [config.algo for config in configs(found[:2])] == ["dqn", "sac"]


def test_a_count_of_seeds_starts_at_the_files_seed(trials):
    assert [trial.seed for trial in trials("seed = 7\nsweep.seeds = 3")] == [7, 8, 9]


def test_each_trial_gets_the_presets_of_its_own_environment_and_algorithm(trials):
    found = trials('[sweep.grid]\nenv = ["Pendulum", "mpe/simple_spread"]\nalgo = ["sac", "sql"]')
    origins = {(trial.task, trial.method): set(trial.request.origins.values()) for trial in found}
    assert len(origins) == 4
    for label, expected in {
        "family 'particle environments'": [
            ("mpe/simple_spread", "sac"),
            ("mpe/simple_spread", "sql"),
        ],
        "default of SQL": [("Pendulum-v1", "sql"), ("mpe/simple_spread", "sql")],
    }.items():
        assert [key for key, own in origins.items() if label in own] == expected


def test_environment_arguments_make_another_task_and_add_to_the_shared_ones(trials):
    found = trials("env_args.a = 1\nsweep.grid.env_args = [{ g = 2 }, { g = 3 }]")
    assert [c.env_args for c in configs(found)] == [{"a": 1, "g": 2}, {"a": 1, "g": 3}]
    assert [(trial.task, trial.method) for trial in found] == [
        ("Pendulum-v1 env_args.g=2", "auto"),
        ("Pendulum-v1 env_args.g=3", "auto"),
    ]


def test_names_are_safe_and_distinct_whatever_the_values(trials):
    values = ["../a", ".._a", "a b", "a_b", "é" * 300, "é" * 301]
    names = [trial.name for trial in trials(f"sweep.grid.wandb.group = {values}")]
    assert len(set(names)) == len(values)
    assert all(re.fullmatch(r"[\w.,=-]{1,110}", name, re.ASCII) for name in names)


def test_a_sweep_that_grows_keeps_its_draws(trials):
    text = "sweep.random.sac.tau = { log_uniform = [1e-3, 1] }\n"
    small = configs(trials(f"{text}sweep.samples = 2"))
    large = configs(trials(f"sweep.random.n_step.integer = [1, 9]\n{text}sweep.samples = 3"))
    other = configs(trials(f"{text}sweep.samples = 2\nsweep.draw_seed = 1"))
    assert [c.sac.tau for c in large[:2]] == [c.sac.tau for c in small]
    assert len({c.sac.tau for c in (*large, *other)}) == 5


def test_a_value_drawn_twice_is_one_trial(trials):
    found = trials("sweep.random.network.hidden.choice = [[8], [8, 8]]\nsweep.samples = 20")
    assert sorted(c.network.hidden for c in configs(found)) == [(8,), (8, 8)]


@pytest.mark.parametrize(
    ("kind", "arguments", "quartiles"),
    [
        ("uniform", [-2, 6], [0, 2, 4]),
        ("uniform", [0.9990, 0.9998], [0.9992, 0.9994, 0.9996]),
        ("log_uniform", [1e-4, 1], [1e-3, 1e-2, 1e-1]),
        ("normal", [10, 2], [8.651, 10, 11.349]),
    ],
)
def test_draws_follow_their_distribution(kind, arguments, quartiles):
    values = np.array([draw("x", kind, arguments, 0, sample) for sample in range(2000)])
    assert [(values < q).mean() for q in quartiles] == pytest.approx([0.25, 0.5, 0.75], abs=0.04)


def test_integer_draws_reach_both_bounds():
    assert {draw("x", "integer", [2, 4], 0, sample) for sample in range(50)} == {2, 3, 4}


def test_derived_values_read_presets_each_other_and_what_they_replace(trials):
    text = """
    preset = "reference"
    sweep.grid.batch_size = [32, 64]
    [sweep.derived]
    checkpoint.every = "warmup_steps + steps // 4"
    steps = "steps / 10"
    warmup_steps = "max(100, 2 * batch_size)"
    network.hidden = "[batch_size, round(sqrt(batch_size))]"
    """
    assert [
        (c.steps, c.warmup_steps, c.checkpoint.every, c.network.hidden)
        for c in configs(trials(text))
    ] == [(1000, 100, 350, (32, 6)), (1000, 128, 378, (64, 8))]


def test_a_table_chooses_by_pattern_or_by_value(trials):
    text = """
    sweep.grid = { env = ["Pendulum", "CartPole-v1"], discount = [0.5, 0.9] }
    [sweep.derived]
    algo = { by = "env", values = { "Cart*" = "dqn", "*" = "sql" } }
    n_step = { by = "discount", values = { "0.5" = 2, "0.9" = 7 } }
    """
    found = trials(text)
    assert [(c.algo, c.n_step) for c in configs(found)] == [
        ("sql", 2),
        ("sql", 7),
        ("dqn", 2),
        ("dqn", 7),
    ]
    assert {trial.method for trial in found} == {"discount=0.5", "discount=0.9"}


@pytest.mark.parametrize(
    "text",
    ["open('x', 'w')", "steps.bit_length()", "(1).real", "'a' * 3", "[x for x in y]", "1 +", ""],
)
def test_a_formula_is_arithmetic_and_nothing_else(text):
    with pytest.raises(UsageError, match="A formula has settings, numbers"):
        Formula("f", text)


@pytest.mark.parametrize("text", ["9 ** 9 ** 9", "1 / 0", "env * 9", "[1] * 9", "min()"])
def test_a_formula_that_has_no_value_is_the_users_mistake(text):
    with pytest.raises(UsageError, match="cannot compute"):
        Formula("f", text)({"env": "text"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no [sweep] section"),
        ("sweep.sample = 1", "Did you mean 'samples'"),
        ("sweep.seeds = []", "sweep.seeds"),
        ("sweep.grid.seed = [1]", "list them in sweep.seeds"),
        ("sweep.grid.n_step = 3", "sweep.grid.n_step should be a list"),
        ("sweep.grid.n_stpe = [3]", "Did you mean 'n_step'"),
        ("sweep.grid.n_step = [1, 0]", "Trial n_step=0,seed=0: n_step should be greater"),
        ("sweep.gpus = 1.5", "a share of one GPU"),
        ("sweep.samples = 2", "needs sweep.random"),
        ("sweep.seeds = 1e9", "1,000,000,000 trials"),
        ("sweep.random.discount = [0, 1]", "and then a distribution"),
        ("sweep.random.discount.unifrom = [0, 1]", "Did you mean 'uniform'"),
        ("sweep.random.discount.log_uniform = [0, 1]", "both above 0"),
        ("sweep.random.discount.uniform = [1, 0]", "[low, high]"),
        ("sweep.grid.n_step = [1]\nsweep.derived.n_step = '2'", "varies n_step twice"),
        ("sweep.derived = { steps = 'n_step', n_step = 'steps' }", "in a circle"),
        ("sweep.derived.steps = 'n_stpe'", "Did you mean 'n_step'"),
        ("sweep.derived.steps = 5", "a formula in quotes"),
        ("sweep.derived.steps = { by = 'algo', values = { dqn = 1 } }", "no value for algo"),
        ("sweep.grid.env_args.reward = [1]\nsweep.grid.env_args.x = [1]", "no argument 'x'"),
        ("sweep.grid.observation.keys = [[], ['a']]", "observation.keys names 'a'"),
        ("sweep.grid.evaluation.env = ['Pendulum-v1']", "does not fit this team"),
        ("launcher = 'ray'\n[sweep]", "pass --address"),
        ("sweep.early_stopping.metric = 'skill_accuracy'", "does not log"),
    ],
)
def test_a_mistake_in_any_trial_stops_the_sweep_before_it_starts(text, message, tmp_path, capsys):
    assert main(["sweep", str(write_sweep(tmp_path, text)), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_dry_run_lists_the_quick_sweeps_four_trials(capsys):
    assert main(["sweep", str(QUICK), "--dry-run"]) == 0
    output = capsys.readouterr()
    assert (output.out.count("seed=0"), output.out.count("seed=1"), output.err) == (2, 2, "")


def test_train_points_a_sweeps_file_to_sweep(capsys):
    assert main(["train", str(QUICK)]) == 2
    assert "mava-ext sweep" in capsys.readouterr().err


@pytest.mark.slow
def test_the_manuals_example_is_a_sweep(trials):
    page = (QUICK.parents[1] / "docs/how-to/sweeps.md").read_text(encoding="utf-8")
    found = trials(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1], shared="")
    assert len(found) == 2 * 2 * 3 * 5
    assert {(c.env, c.n_step) for c in configs(found)} == {
        ("Pendulum-v1", 1),
        ("mpe/simple_spread", 3),
    }


SEEDED = settings(max_examples=200, derandomize=True, deadline=None, database=None)
PIECES = [*"+-*/%()[],.' \0", "**", "x", "0", "9", "1e308", "min(", "log(", "round(", "-" * 600]
ARITHMETIC = st.recursive(
    st.sampled_from(["x", "2", "0.5", "7"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("max({}, -{})".format, inner, inner)
    ),
)


@SEEDED
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_any_formula_gives_a_number_a_list_or_a_clear_error(text):
    try:
        formula = Formula("the label", text)
        assert isinstance(formula(dict.fromkeys(formula.needs, 3)), int | float | list)
    except UsageError as error:
        assert str(error).startswith("the label")


@SEEDED
@given(ARITHMETIC.filter(lambda text: len(text) < 1000))
def test_a_formula_computes_what_python_does(text):
    assert Formula("", text)({"x": 3}) == eval(text, {"x": 3})
