import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from cli_runner import fail, fit, predict, save, succeed
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn import linear_model

from jaxreg.checks import shuffling
from jaxreg.cli import jobs
from jaxreg.cli.options import FitOptions
from jaxreg.cli.output import report
from jaxreg.tables.options import DataOptions
from jaxreg.tables.sources import delimited
from jaxreg.tables.sources.opening import open_files
from jaxreg.tables.training import scanner


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 300))
    kind = random.choice(["p", "q", "r"], 300)
    y = 20 + 2 * a - b + 3 * (kind == "q") + random.normal(size=300)
    extra = {"w": random.integers(1, 4, 300), "t": random.permutation(300) // 3, "g": random.integers(0, 4, 300)}
    return pl.DataFrame({"a": a, "b": b, "kind": kind, "y": y, **extra})


@pytest.fixture(scope="module")
def file(frame, tmp_path_factory):
    return save(tmp_path_factory.mktemp("fit") / "table.csv", **frame.to_dict())


FEATURES = ("--features", "a,b", "kind")


def matrix(frame):
    return np.column_stack([frame["a"], frame["b"], frame["kind"] == "q", frame["kind"] == "r"]), frame["y"].to_numpy()


def terms(result):
    return [result["intercept"], *result["coef"].values()]


def test_regression_table_matches_statsmodels(file, frame):
    result = fit(file, *FEATURES, "--weights", "w", "--log-target", "--degree", 2)
    formula = "np.log(y) ~ a + b + I(a*a) + I(a*b) + I(b*b) + I(1.0*(kind=='q')) + I(1.0*(kind=='r'))"
    expected = smf.wls(formula, frame.to_pandas(), weights=frame["w"].to_numpy()).fit()
    assert list(result["coef"]) == ["a", "b", "a^2", "a*b", "b^2", "kind=q", "kind=r"]
    assert (result["n_rows"], result["lam"]) == (300, 0)
    assert_allclose(terms(result), expected.params, rtol=1e-9)
    assert_allclose(list(result["inference"]["stderr"].values()), expected.bse, rtol=1e-9)


@pytest.mark.parametrize(
    ("flags", "l1_ratio"), [(["ridge"], 0), (["lasso"], 1), (["elastic-net", "--l1-ratio", 0.3], 0.3)]
)
def test_penalised_fits_match_scikit_learn(file, frame, flags, l1_ratio):
    X, y = matrix(frame)
    peer = linear_model.ElasticNet(0.2, l1_ratio=l1_ratio, tol=1e-13) if l1_ratio else linear_model.Ridge(0.2 * 300)
    expected = peer.fit(X / X.std(0), y).coef_ / X.std(0)
    assert_allclose(list(fit(file, *FEATURES, "--lam", 0.2, "--model", *flags)["coef"].values()), expected, atol=1e-6)


def test_elastic_net_does_not_depend_on_the_units_of_the_target(file, frame, tmp_path):
    scaled = save(tmp_path / "scaled.csv", **frame.with_columns(y=1000 * pl.col("y")).to_dict())
    plain, large = (terms(fit(each, *FEATURES, "--model", "elastic-net")) for each in (file, scaled))
    assert_allclose(large, 1000 * np.array(plain), rtol=1e-3)


@pytest.mark.parametrize("flag", ["--group", "--order-by"])
def test_held_out_error_equals_explicit_refits(file, frame, flag):
    (X, y), group, span = matrix(frame), frame["g"].to_numpy(), frame["t"].to_numpy() // 10
    splits = [(group != g, group == g) for g in range(4)]
    splits = splits if flag == "--group" else [(span < s, span == s) for s in range(5, 10)]
    model = [y[test] - linear_model.LinearRegression().fit(X[rest], y[rest]).predict(X[test]) for rest, test in splits]
    mean = [y[test] - y[rest].mean() for rest, test in splits]
    errors = fit(file, *FEATURES, flag, "g" if flag == "--group" else "t")["rmse"]
    assert_allclose(
        [errors["held_out"], errors["baseline"]], [np.mean(np.concatenate(r) ** 2) ** 0.5 for r in (model, mean)]
    )


LATE = pl.int_range(pl.len()) == 290


@pytest.mark.parametrize(
    ("change", "flags", "passes"),
    [
        ({}, ["--weights", "w"], 1),
        ({}, ["--model", "lasso"], 1),
        ({"kind": pl.when(LATE).then(pl.lit("s")).otherwise("kind")}, [], 2),
        ({"a": pl.when(~LATE).then("a")}, [], 2),
        ({"a": pl.when(~LATE).then("a")}, ["--missing", "drop"], 1),
        ({}, ["--group", "g"], 2),
        ({}, ["--order-by", "t", "--model", "ridge"], 2),
    ],
    ids=["weights", "cv", "late level", "late gap", "gap dropped", "groups", "order"],
)
def test_streaming_a_glob_gives_the_in_memory_answer(frame, tmp_path, monkeypatch, change, flags, passes):
    monkeypatch.setattr(shuffling, "MAX_PERMUTED_ROWS", 100)
    frame = frame.with_columns(**change)
    expected = fit(save(tmp_path / "whole.csv", **frame.to_dict()), *FEATURES, *flags)
    frame[:250].write_csv(tmp_path / "part1.csv")
    frame[250:].write_parquet(tmp_path / "part2.parquet")
    tasks, blocks = [], scanner.Scanner.blocks
    monkeypatch.setattr(scanner.Scanner, "blocks", lambda self, task: tasks.append(task) or blocks(self, task))
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1500)
    monkeypatch.setattr("jaxreg.tables.training.table.SMALL_CELLS", 0)
    streamed = fit(tmp_path / "part*", *FEATURES, *flags)
    assert len(tasks) == passes
    assert list(streamed["coef"]) == list(expected["coef"])
    assert_allclose(terms(streamed), terms(expected), rtol=1e-7)
    assert_allclose(list(streamed["rmse"].values()), list(expected["rmse"].values()), rtol=1e-7)


def test_the_residual_plot_keeps_the_worst_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_POINTS", 20)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 5000)
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    y = 50 * x + noise
    y[[7, 1500]] += [30, -40]
    residuals = np.sort(y - np.polyval(np.polyfit(x, y, 1), x))
    table = open_files([save(tmp_path / "t.csv", x=x, y=y)], DataOptions())
    result, _ = jobs.fit(jobs.prepare(table, DataOptions()), FitOptions())
    [chart] = (each for each in result.charts() if each.name == "residuals")
    chart.draw(ax := Figure().subplots())
    drawn = np.sort(ax.collections[0].get_offsets()[:, 1])
    assert len(drawn) < 100
    assert_allclose([drawn[:25], drawn[-25:]], [residuals[:25], residuals[-25:]], rtol=1e-9)


def test_a_leak_is_named(frame, tmp_path):
    leaky = save(tmp_path / "leak.csv", **frame.with_columns(taxed=(1.2 * pl.col("y")).round(2)).to_dict())
    [warning] = fit(leaky)["warnings"]
    assert "rests on taxed. That is usually a leak" in warning


@pytest.mark.parametrize("flag", ["--group", "--order-by"])
def test_a_penalty_is_not_advised_where_the_groups_differ(tmp_path, flag):
    X, site = np.random.default_rng(0).normal(size=(220, 3)), np.arange(220) // 55
    X[:, 0] += 3 * site
    table = save(tmp_path / "t.csv", a=X[:, 0], b=X[:, 1], c=X[:, 2], site=site, y=X.sum(1) + 9 * (site == 3))
    result = fit(table, "--features", "a,b,c", flag, "site")
    assert result["rmse"]["held_out"] > 1.5 * result["rmse"]["training"]
    [warning] = result["warnings"]
    assert "y changes with site" in warning
    assert "penalty" not in warning


def test_shuffled_dates_get_a_notice(frame, tmp_path):
    dated = save(tmp_path / "dated.csv", **frame.with_columns(pl.col("t").cast(pl.Date)).to_dict())
    [warning] = fit(dated)["warnings"]
    assert "--order-by t" in warning
    assert fit(dated, "--drop", "t")["warnings"] == [warning]
    assert fit(dated, "--order-by", "t")["warnings"] == []


def test_printed_table_is_named_and_plain(file):
    out = succeed("fit", file, "--target", "Y", *FEATURES).out
    for text in ("kind=q", "std. error", "held out", "mean only", "Made indicators of kind (3 levels, against p)"):
        assert text in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--drop", "knid"], "no column 'knid'. Did you mean 'kind'?"),
        (["--target", "kind"], "line 2, column 'kind'"),
        (["--features", "y"], "'y' is the target"),
        (["--features", "a", "--drop", "a"], "no column is left"),
        (["--lam", 1], "ols has no penalty"),
        (["--model", "lasso", "--lam", -1], "--lam: expected float >= 0"),
        (["--model", "lasso", "--lam", "inf"], "lam must be finite"),
        (["--model", "lasso", "--lam", "big"], "must be a number, cv or 1se"),
        (["--model", "forest"], "invalid choice"),
        (["--degree", 0], "--degree: expected int >= 1"),
        (["--degree", 10**9], "the limit is 100,000"),
        (["--weights", "a"], "column 'a': a weight cannot be missing or negative"),
        (["--target", "a", "--log-target"], "needs a target above zero"),
        (["--order-by", "t", "--group", "g"], "not both"),
        (["--encoding", "klingon"], "unknown encoding"),
        (["--out", "no/such/model.json"], "there is no folder"),
    ],
)
def test_mistakes_get_one_line(file, flags, message):
    assert message in fail("fit", file, "--target", "y", *flags)


def test_an_input_is_never_overwritten(file):
    before = file.read_bytes()
    assert "would be overwritten" in fail("fit", file, "--target", "y", "--out", file)
    assert "no file matches" in fail("fit", file.with_name("absent.csv"), "--target", "y")
    assert file.read_bytes() == before


TARGETS = {"Auto.csv": "mpg", "Hitters.csv": "Salary", "prostate.csv": "lpsa", "prostate.data": "lpsa"}
ROWS = {"Auto.csv": 397, "Hitters.csv": 263, "prostate.csv": 97, "prostate.data": 97}


@pytest.mark.parametrize("name", TARGETS)
def test_reference_tables_need_only_a_target(shared_data, name):
    result = fit(shared_data / name, target=TARGETS[name])
    assert result["n_rows"] == ROWS[name]
    assert result["rmse"]["held_out"] < result["rmse"]["baseline"]


def test_nists_own_tables_fit(shared_data):
    for table in (shared_data / "nist").glob("*.csv"):
        assert np.isfinite(terms(fit(table))).all()


@pytest.mark.parametrize("name", ["Longley", "Wampler1", "Pontius"])
def test_nist_tables_reach_the_certified_digits(nist, name, tmp_path):
    X, y, certified = nist(name)
    columns, degree = (X.T, 1) if name == "Longley" else (X.T[:1], certified["degree"])
    file = save(tmp_path / "nist.csv", y=y, **{f"x{j}": column for j, column in enumerate(columns)})
    assert_allclose(terms(fit(file, "--degree", degree)), np.array(certified["coef"], float), rtol=1e-12)


def test_short_header_keeps_names_on_their_columns(shared_data):
    result = fit(shared_data / "gasoline.csv", target="octane")
    expected = np.loadtxt(shared_data / "gasoline.csv", delimiter=",", skiprows=1, usecols=range(1, 403))
    assert list(result["coef"])[::400] == ["NIR.900 nm", "NIR.1700 nm"]
    assert_allclose(result["intercept"] + expected[:, 1:] @ list(result["coef"].values()), expected[:, 0])


def test_wine_files_agree(shared_data):
    points = fit(shared_data / "winequality-red.csv", target="quality")
    commas = fit(shared_data / "winequality-red-decimal-comma.csv", "--drop", "Id", target="quality")
    assert commas["coef"] == pytest.approx(points["coef"], rel=1e-9)


@pytest.mark.optimised  # solving outweighs compiling
def test_ames_calls_for_a_penalty_and_the_lasso_predicts_every_test_row(shared_data, tmp_path):
    train = shared_data / "ames_train.csv"
    plain = fit(train, target="SalePrice")
    assert "calls for a penalty" in plain["warnings"][0]
    lasso = fit(train, "--model", "lasso", "--out", tmp_path / "model.json", target="SalePrice")
    assert lasso["rmse"]["held_out"] < plain["rmse"]["held_out"]
    predictions = predict(tmp_path / "model.json", shared_data / "ames_test.csv")
    assert len(predictions) == 1459
    assert np.isfinite(predictions).all()
