"""Under `jit`, `vmap` and `grad`, beside hand-written JAX: in float32, with the data on the device."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.linear_model import Lasso

import jaxreg
from benchmarks import handwritten
from benchmarks.accuracy import distance, duality_gap, ridge_solution
from benchmarks.cases import Case, Settings, Shape
from benchmarks.data import Data, draw_factors
from benchmarks.groups.speed import SMALL
from benchmarks.race import Check, Contender, Race, run_race, warmed
from benchmarks.report.lines import Bound, Comparison, duration
from benchmarks.works.interfaces import jitted

_GAP = 1e-4  # of the null model's loss: what float32 can certify
_LAMS = np.geomspace(1e-2, 1e2, 100, dtype=np.float32)


def warm(settings: Settings) -> Iterator[Case]:
    tall, wide, rows = settings.shape(10_000, 300), settings.shape(300, 6000), settings.shape(200_000, 50)
    count, dictionary = max(round(2000 * settings.scale), 2), Shape(64, 256)
    yield Case("`vmap` of `ridge` over 100 λ", str(tall), partial(_ridge_over_lams, tall))
    yield Case("`vmap` of `lasso` over 100 λ", str(tall), partial(_lasso_over_lams, tall, "auto", 2.5))
    yield Case("`vmap` of `lasso` over 100 λ, FISTA", str(tall), partial(_lasso_over_lams, tall, "fista", 1))
    yield Case("`jit` of a lasso path", str(wide), partial(_wide_path, wide))
    for method, suffix in ("auto", ""), ("fista", ", FISTA"):
        yield Case(
            f"`vmap` of {count:,} lassos on one X{suffix}",
            str(dictionary),
            partial(_dictionary, dictionary, count, method),
        )
    yield Case("Gradient of 64 ridge heads", "25×512, 5 targets", partial(_heads, 64, Shape(25, 512), 5))
    yield Case("Gradient of 32 ridge heads", "200×64, 10 targets", partial(_heads, 32, Shape(200, 64), 10))
    yield Case("5 epochs of Adam, batches of 256", str(rows), partial(_minibatches, rows))


def first_calls(_: Settings) -> Iterator[Case]:
    lasso, by_hand = partial(jaxreg.lasso, lam=0.1), partial(handwritten.lasso, lam=0.1)

    def gradient(X: jax.Array, y: jax.Array) -> jax.Array:
        return jax.grad(lambda X: lasso(X, y).coef.sum())(X)

    for work, ours, peer, limit in (
        ("`jit(ridge)`", partial(jaxreg.ridge, lam=0.1), partial(handwritten.ridge, lam=0.1), 3),
        ("`jit(lasso)`", lasso, by_hand, 3),
        (
            "`jit(train)`",
            partial(jaxreg.train, optimizer="adam"),
            partial(handwritten.adam, learning_rate=0.1, steps=300),
            3,
        ),
        ("`jit(cross_validate)`", jaxreg.cross_validate, by_hand, 6),
    ):
        yield Case(
            f"First call: {work}", str(SMALL), partial(_first_call, jax.jit(ours), jax.jit(peer), "hand-written", limit)
        )
    yield Case(
        "First call: a bare `grad` of `lasso`",
        str(SMALL),
        partial(_first_call, gradient, jax.jit(gradient), "jitted", 1.5),
    )


def memory(settings: Settings) -> Iterator[Case]:
    shape = settings.shape(1_000_000, 100)

    def bootstrap(fit: Callable[..., jaxreg.Fit]) -> Callable[..., jax.Array]:
        return jax.vmap(lambda X, y, weights: fit(X, y, sample_weight=weights).coef, (None, None, 0))

    def leave_one_out(X: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
        return jaxreg.cross_validate(X, y, 100, 0.0, "loo", sample_weight=weights).mean_error

    for work, function, lanes in (
        ("`vmap` of `ols` over 100 weight vectors", bootstrap(jaxreg.ols), (100,)),
        ("`vmap` of `lasso` over 100 weight vectors", bootstrap(partial(jaxreg.lasso, lam=0.1)), (100,)),
        ("Weighted leave-one-out, 100 λ", leave_one_out, ()),
    ):
        yield Case(work, str(shape), partial(_temporary_memory, function, shape[:2], shape[:1], (*lanes, shape.n)))


def _ridge_over_lams(shape: Shape) -> list[Comparison]:
    data = draw_factors(shape)
    over_lams, arguments = partial(jax.vmap, in_axes=(None, None, 0)), (data.X, data.y, _LAMS)
    ours = _ours(over_lams(lambda *a: jaxreg.ridge(*a).coef), *arguments)
    peer = _peer("hand-written", over_lams(lambda *a: handwritten.ridge(*a)[0]), *arguments)
    reference = np.concatenate([ridge_solution(data, lam) for lam in _LAMS[::33]])
    return run_race(Race([ours], [peer], lambda coef: distance(coef[::33] * data.scale, reference) / 1e-3), 2)


def _lasso_over_lams(shape: Shape, method: str, target: float) -> list[Comparison]:
    data = draw_factors(shape)
    over_lams, arguments = partial(jax.vmap, in_axes=(None, None, 0)), (data.X, data.y, data.lams.astype(np.float32))
    ours = _ours(over_lams(lambda *a: jaxreg.lasso(*a, method=method).coef), *arguments)
    check = _small_gap(data, data.lams)
    return run_race(Race([ours], [_fista(over_lams, check, *arguments)], check), target)


def _wide_path(shape: Shape) -> list[Comparison]:
    data = draw_factors(shape)
    ours = _ours(lambda X, y: jaxreg.path(X, y, data.lams).coef, data.X, data.y)
    eager = warmed("jaxreg, eager", lambda: jaxreg.path(data.X, data.y, data.lams).coef)
    return run_race(Race([ours], [eager], _small_gap(data, data.lams)), round(1 / 1.3, 2))


def _dictionary(shape: Shape, count: int, method: str) -> list[Comparison]:
    data = draw_factors(shape, count)
    lam = float(np.median(abs(data.Z.T @ data.targets).max(0))) / shape.n / 10
    over_y, check = partial(jax.vmap, in_axes=(None, 1, None)), _small_gap(data, np.array([lam]))

    def fit(X: jax.Array, y: jax.Array, lam: jax.Array) -> jax.Array:
        return jaxreg.lasso(X, y, lam, method=method).coef

    ours = [_ours(over_y(fit), data.X, data.y, lam)]
    if method == "fista":
        return run_race(Race(ours, [_fista(over_y, check, data.X, data.y, lam)], check), 1)

    def by_sklearn(tol: float) -> np.ndarray:
        model = Lasso(lam, fit_intercept=False, precompute=True, tol=tol, max_iter=100_000)
        return model.fit(*data.for_peers).coef_ / data.scale

    return run_race(Race(ours, [Contender("scikit-learn", by_sklearn, tolerance=_GAP / 2)], check), 2)


def _heads(count: int, shape: Shape, targets: int) -> list[Comparison]:
    """Each head is fitted on half of its rows and judged on the rest, as in meta-learning."""
    tasks = [draw_factors(Shape(2 * shape.n, shape.p), targets, seed) for seed in range(count)]
    arguments = np.stack([task.X for task in tasks]), np.stack([task.y for task in tasks]), np.float32(0.5)

    def gradient(solve: Callable[..., Any]) -> Callable[..., jax.Array]:
        def error(X: jax.Array, y: jax.Array, lam: jax.Array) -> jax.Array:
            coef, intercept = solve(X[: shape.n], y[: shape.n], lam)
            return ((X[shape.n :] @ coef.T + intercept - y[shape.n :]) ** 2).mean()

        return jax.grad(lambda *a: jax.vmap(error, (0, 0, None))(*a).mean())

    with jax.enable_x64():
        reference = np.asarray(jax.jit(gradient(handwritten.ridge))(*(each.astype(float) for each in arguments)))
    ours = _ours(gradient(lambda *a: jaxreg.ridge(*a).params), *arguments)
    peer = _peer("hand-written", gradient(handwritten.ridge), *arguments)
    return run_race(Race([ours], [peer], lambda found: distance(found, reference) / 1e-3), 1)


def _minibatches(shape: Shape) -> list[Comparison]:
    data, size = draw_factors(shape), min(256, shape.n // 2)
    steps, options = 5 * (shape.n // size), {"learning_rate": 0.003, "batch_size": size}
    ours = _ours(lambda *a: jaxreg.train(*a, optimizer="adam", max_iter=steps, **options).coef, data.X, data.y)
    peer = _peer("optax scan", partial(handwritten.adam, steps=steps, **options), data.X, data.y)
    reference = ridge_solution(data, 0)  # the noise of the last batches keeps both some way from it
    return run_race(Race([ours], [peer], lambda coef: distance(coef * data.scale, reference) / 0.1), 1)


def _first_call(ours: Callable[..., Any], peer: Callable[..., Any], name: str, limit: float) -> list[Bound]:
    data = draw_factors(SMALL)
    arguments = jax.device_put((data.X, data.y))

    def seconds(function: Callable[..., Any]) -> float:
        jax.clear_caches()
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        return time.perf_counter() - start

    mine, theirs = map(statistics.median, zip(*[(seconds(ours), seconds(peer)) for _ in range(3)], strict=True))
    return [Bound(f"time over the {name}", mine / theirs, limit, "×", f"{duration(mine)} against {duration(theirs)}")]


def _temporary_memory(function: Callable[..., jax.Array], *shapes: tuple[int, ...]) -> list[Bound]:
    """As the compiler plans it, so nothing has to run."""
    sizes = jax.jit(function).lower(*(jax.ShapeDtypeStruct(each, np.float32) for each in shapes)).compile()
    temporary, given = sizes.memory_analysis().temp_size_in_bytes, sizes.memory_analysis().argument_size_in_bytes
    return [Bound("temporaries over the arguments", temporary / given, 3, "×", f"{temporary / 1e9:.2f} GB")]


def _fista(batched: Callable[..., Any], check: Check, *arguments: Any) -> Contender:
    """With the fewest steps, from 100 up by a fifth at a time, that pass the check."""
    steps = 100
    while True:
        peer = _peer(f"{steps} FISTA steps", batched(partial(handwritten.lasso, steps=steps)), *arguments)
        if check(peer.run()) <= 1 or steps > 5000:
            return peer
        steps = steps * 6 // 5


def _small_gap(data: Data, lams: np.ndarray) -> Check:
    return lambda coef: duality_gap(data, lams, coef * data.scale) / _GAP


def _ours(function: Callable[..., jax.Array], *arguments: Any) -> Contender:
    run = jitted(function, *arguments)
    return Contender("jit", lambda: np.asarray(run()))


def _peer(name: str, function: Callable[..., jax.Array], *arguments: Any) -> Contender:
    return warmed(name, _ours(function, *arguments).run)
