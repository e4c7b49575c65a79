"""The command line and the Python functions give the same answers on the same table."""

import numpy as np
import polars as pl
import pytest
from cli_runner import fit, save, succeed
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg.checks.l1_ratio import l1_ratio_in_units
from jaxreg.checks.shuffling import MAX_PERMUTED_ROWS, shuffled_folds
from jaxreg.tables.sources import delimited
from jaxreg.tables.training import design, scanner


def table(path, n):
    """Weak effects, so that the best lam depends on the folds."""
    random = np.random.default_rng(1)
    X = random.normal(size=(n, 4)).round(3)
    y = (X @ [6, 3, 0, 0] / n**0.5 + random.normal(size=n)).round(3)
    return save(path, **dict(zip("abcd", X.T, strict=True)), y=y), X, y


@pytest.mark.parametrize(
    ("n", "streamed"),
    [
        (120, False),
        (3001, True),
        (MAX_PERMUTED_ROWS, True),
        (MAX_PERMUTED_ROWS + 1, True),
        (230_007, True),
        (230_007, False),
    ],
)
def test_cross_validation_picks_the_same_lam_in_one_pass(tmp_path, monkeypatch, n, streamed):
    file, X, y = table(tmp_path / "t.csv", n)
    passes, blocks = [], scanner.Scanner.blocks
    monkeypatch.setattr(scanner.Scanner, "blocks", lambda self, task: passes.append(task) or blocks(self, task))
    if streamed:
        monkeypatch.setattr("jaxreg.tables.training.table.SMALL_CELLS", 0)
        monkeypatch.setattr(delimited, "BLOCK_BYTES", 2 * n)
    monkeypatch.delattr(design, "InMemory" if streamed else "Summarised")
    result, expected = fit(file, "--model", "lasso"), jaxreg.cross_validate(X, y)
    assert_allclose(result["cv"]["mean_error"], expected.mean_error, rtol=1e-9)
    assert_allclose(result["cv"]["std_error"], expected.std_error, rtol=1e-7)
    assert_allclose([result["lam"], result["cv"]["lam_1se"]], [expected.lam_min, expected.lam_1se], rtol=1e-12)
    assert len(passes) == 1


@pytest.mark.parametrize("n", [10, 121, 100_000])
def test_a_short_table_keeps_the_folds_that_python_was_released_with(n):
    assert_array_equal(shuffled_folds(n, 7, 3), np.random.default_rng(3).permutation(n) % 7)


def test_a_long_table_keeps_the_folds_that_the_command_was_released_with():
    runs = np.tile(np.arange(10, dtype=np.uint8), (10_000, 1))
    released = np.random.default_rng(0).permuted(runs, axis=1).ravel()
    assert_array_equal(shuffled_folds(250_003, 10, 0), released[np.arange(250_003) % 100_000])


@pytest.mark.parametrize("count", [2, 7, 150_000, 250_003])
def test_the_folds_of_a_long_table_are_even_and_do_not_depend_on_its_length(count):
    folds = shuffled_folds(250_003, count, 1)
    assert np.ptp(np.bincount(folds, minlength=count)) <= 1
    assert_array_equal(shuffled_folds(220_000, count, 1, slice(190_001, 220_000)), folds[190_001:220_000])
    assert np.mean(folds != shuffled_folds(250_003, count, 2)) > 0.4


def test_the_default_l1_ratio_is_an_even_one_for_the_standardised_target(tmp_path):
    _, X, y = table(tmp_path / "t.csv", 120)
    file, sd = save(tmp_path / "t.csv", **pl.DataFrame(X).to_dict(), y=30 * y), 30 * y.std()
    result = fit(file, "--model", "elastic-net", "--lam", 0.1 * (sd + 1) / 2)
    assert_allclose(result["l1_ratio"], sd / (1 + sd), rtol=1e-12)
    assert_allclose(list(result["coef"].values()), sd * jaxreg.elastic_net(X, 30 * y / sd, 0.1, 0.5).coef, rtol=1e-6)
    assert_allclose(l1_ratio_in_units(np.array([0, 0.1, 1]), 9.0), [0, 0.5, 1])


def test_the_regression_table_has_the_same_cells_and_summary(tmp_path):
    file, X, y = table(tmp_path / "t.csv", 120)
    printed = [line.strip() for line in succeed("fit", file, "--target", "y").out.splitlines()]
    _, table_text, summary = str(jaxreg.inference(X, y)).split("\n\n")
    first = printed.index("Coefficients") + 2
    # Each has its own names in the first column, and its own last column.
    expected = [line.split()[1:-1] for line in table_text.splitlines()[1:]]
    assert [line.split()[1:7] for line in printed[first : first + 5]] == expected
    assert printed[first + 5 : first + 9] == [f"{line}." for line in summary.splitlines()]
