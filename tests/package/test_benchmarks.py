"""The benchmark's own method: its checks, its tightening of peers, its file of results and the page made from it."""

import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet

sys.path.append(str(Path(__file__).parents[2]))  # the benchmarks are not installed with the package

from benchmarks import __main__ as command
from benchmarks import floor
from benchmarks.accuracy import duality_gap
from benchmarks.cases import Settings, Shape
from benchmarks.data import LAYOUTS, draw
from benchmarks.race import RUNG, Contender, Inaccurate, Race, Timed, run_race
from benchmarks.report import console, page, results
from benchmarks.report.lines import Bound, Comparison, Timing, Unmeasured
from benchmarks.report.results import Row, Run


def compared(work, ours, peer, through="function", **others):
    return Row(
        work, "9×2", Comparison(Timing(through, ours, 1.0), [Timing("slow", 9.0), Timing("quick", peer)], **others)
    )


def run_of(group, *rows):
    return Run(group, "a machine", {"jax": "1"}, 0, 1.0, list(rows))


@pytest.mark.parametrize("shape", [Shape(5003, 7), Shape(4500, 130), Shape(50, 3)], ids=str)
def test_every_floor_computes_the_whole_product(shape):
    X = draw(shape).X
    for way in floor.ways(X):
        np.testing.assert_allclose(way(), np.einsum("ij,ik->jk", X, X), atol=1e-9)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("shape", [Shape(80, 9), Shape(20, 45)], ids=str)
def test_duality_gap_is_zero_at_the_optimum_and_bounds_the_excess_elsewhere(shape, l1_ratio):
    data = LAYOUTS["weights"](draw(shape))
    lam, (Z, y) = data.lams[0] / 10, data.for_peers
    model = ElasticNet(lam, l1_ratio=l1_ratio, fit_intercept=False, tol=1e-14, max_iter=10**6)
    best = model.fit(Z, y, sample_weight=data.weights).coef_

    def objective(coef):
        return data.shares @ (y - Z @ coef) ** 2 / 2 + lam * (l1_ratio * abs(coef) + (1 - l1_ratio) * coef**2 / 2).sum()

    def gap(coef):
        return duality_gap(data, np.array([lam]), coef, l1_ratio=l1_ratio)

    assert abs(gap(best)) < 1e-10
    assert gap(0.9 * best) >= (objective(0.9 * best) - objective(best)) / objective(0 * best) > 1e-4


@pytest.fixture
def caches_kept(monkeypatch):
    """A race clears JAX's caches, which the other tests share."""
    monkeypatch.setattr("jax.clear_caches", lambda: None)


@pytest.mark.parametrize("power", [0.5, 1, 3])
@pytest.mark.parametrize("needed", [3e-5, 2e-9])
def test_a_peer_gets_the_loosest_tolerance_that_passes(power, needed, caches_kept):
    peer = Contender("peer", lambda tol: Timed(1 / tol, (tol / needed) ** power), tolerance=1e-4, haste=1.5)
    (line,) = run_race(Race([Contender("function", lambda: 0.0)], [peer], float, rounds=1), 1)
    assert needed / RUNG < line.peers[0].tolerance <= needed


def test_a_wrong_answer_is_not_timed(caches_kept):
    right, wrong = Contender("right", lambda: 0.0), Contender("wrong", lambda: np.nan)
    assert run_race(Race([right], [wrong], float, rounds=1), 1)[0].ratio() is None
    with pytest.raises(Inaccurate, match="wrong"):
        run_race(Race([wrong], [right], float), 1)


def test_the_seed_decides_the_blind_shapes():
    def shapes(seed):
        chosen = command.select(["blind"], Settings(1, Path(), None, seed))
        return {(case.work, case.shape) for cases in chosen.values() for case in cases}

    assert shapes(1) == shapes(1) and len(shapes(1)) > 40 and not shapes(1) & shapes(2)


def test_a_run_replaces_its_own_group_and_keeps_the_others(tmp_path):
    file, kept = tmp_path / "jax.json", run_of("b", Row("fit", "9×2", Bound("peak", np.float32(2), None, " MB")))
    for run in (run_of("a", compared("old", 1.0, 2.0)), kept, new := run_of("a", compared("new", 0.5, 2.0))):
        results.merge(file, run)
    assert results.load(file) == {"a": new, "b": kept}


def test_the_page_shows_interfaces_side_by_side_with_losses_and_failures():
    rows = compared("A", 0.002, 0.004), compared("A", 0.008, 0.004, "jit"), Row("B", "9×2", Unmeasured("failed"))
    runs = {"a": run_of("a", *rows)}
    text = page.render("Prose\n<!-- speed a -->\nstale\n<!-- end -->\n<!-- speed b -->\n<!-- end -->\n", runs)
    assert text.splitlines()[2:7] == [
        "| Work | Shape | Fastest peer | Function | `jit` |",
        "|---|---|---|---|---|",
        "| A | 9×2 | quick 4 ms | 2× 2 ms (1 s) | **0.5×** 8 ms (1 s) |",
        "| B | 9×2 | failed |  |  |",
        "<!-- end -->",
    ]
    assert "Not measured." in text and page.render(text, runs) == text


def test_losses_and_missed_targets_come_worst_first():
    rows = [
        compared("ahead", 1.0, 1.5, target=2),
        compared("at the floor", 1.0, 1.1, target=2, floor=0.81),
        compared("above the floor", 1.0, 5.0, floor=0.79),
        compared("behind", 1.0, 0.5, target=1),
        compared("far behind", 1.0, 0.1, target=1),
        compared("too quick to notice", 5e-4, 1e-5, target=1),
    ]
    assert [row.work for row in console.losses(rows)] == ["far behind", "behind"]
    assert [row.work for row in console.missed(rows)] == ["far behind", "behind", "ahead", "above the floor"]


@pytest.mark.parametrize("arguments", [["--scale", "0.1"], ["--only", "Huber"]])
def test_only_whole_groups_at_full_size_are_kept(arguments, capsys):
    with pytest.raises(SystemExit):
        command.parse_options(["--write", *arguments])
    assert "whole groups" in capsys.readouterr().err


def test_the_page_holds_the_kept_figures_of_every_group():
    text = page.PAGE.read_text("utf-8")
    assert page.render(text, results.load(page.source())) == text
    assert {group for part in page.PART.finditer(text) for group in part[3].split()} == set(command.GROUPS)
