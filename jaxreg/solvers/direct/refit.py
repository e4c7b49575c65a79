"""Least squares on the support of each solution along a path: the second stage of the relaxed lasso."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, Flag, in_jax, namespace, stack, stop_gradient, take
from jaxreg.core.control import fall_back
from jaxreg.core.linalg import add_diagonal, solve_positive, solve_triangle
from jaxreg.core.rank import is_full_rank, is_zero, rank_noise
from jaxreg.data.sample import Sample
from jaxreg.penalties.regulariser import RIDGE
from jaxreg.solvers import derivatives
from jaxreg.solvers.columns import Columns, positions, scattered
from jaxreg.solvers.direct.spectrum import dual_system

_LASSO = RIDGE.with_weights(1, 0)


class Refit(NamedTuple):
    """For one support, or with leading axes for many."""

    z: Array  # (p,) of least norm, if there is a choice
    error: Array  # estimate of the relative error in z
    deficient: Array  # whether there is a choice


def refit(sample: Sample, z: Array, traced: bool) -> Refit:
    """For each of the solutions z (L, k, p)."""
    supports = stop_gradient(z) != 0
    if not traced:
        solver, supports = _Solver(sample), np.asarray(supports)
        found = stack([solver.along_path(supports[:, target], target) for target in range(z.shape[1])])
        return Refit(*(each.swapaxes(0, 1) for each in found))
    found = _Solver(sample.moved_to_jax()).in_loops(supports)
    # Least squares on a support is the lasso on it as λ vanishes, so the lasso's rule gives the derivatives.
    vanishing = jnp.full(len(z), jnp.finfo(found.z.dtype).tiny ** 0.6, found.z.dtype)
    return found._replace(z=derivatives.attach(sample, _LASSO, found.z, vanishing, ~found.deficient.any(axis=1)))


class _Solver:
    """By Cholesky, of the support's Gram matrix or its kernel, or where that is too poor by an SVD."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.columns = sample, Columns(sample) if sample.by_columns else None
        self.xty, self.p = stop_gradient(sample.xty), len(sample.scale)
        self.gram = None if sample.by_columns else stop_gradient(sample.gram)  # now, and not inside a traced loop
        self.capacity = self.p if self.columns is None else min(self.p, len(self.columns.row_weights))
        self.most_rank = stop_gradient(sample.moments.count) - sample.settings.fit_intercept
        self.eps = np.finfo(self.xty.dtype).eps

    def along_path(self, supports: np.ndarray, target: int) -> Refit:
        """On the host, for `supports` (L, p). Each run of nested ones shares a factorisation."""
        distinct: dict[bytes, int] = {}
        which = [distinct.setdefault(np.packbits(each).tobytes(), len(distinct)) for each in supports]
        supports = supports[np.unique(which, return_index=True)[1]]
        sizes = supports.sum(axis=1)
        found = Refit(np.zeros(supports.shape), np.where(sizes > 0, np.inf, 0), sizes > self.most_rank)
        fitting = np.flatnonzero((sizes > 0) & ~found.deficient)
        fitting = fitting if not len(fitting) or sizes[fitting[0]] <= sizes[fitting[-1]] else fitting[::-1]
        union = np.flatnonzero(supports[fitting].any(axis=0))
        gram = self._gram(union) if len(union) else np.zeros((0, 0))
        for run in _nested_runs(supports[:, union], fitting):
            members = supports[run][:, union]
            order = np.argsort(-members.sum(axis=0), kind="stable")[: sizes[run[-1]]]  # so each support is a prefix
            columns = union[order]
            rhs = self.xty[target, columns][:, None]
            _, triangle, amplification = solve_positive(gram[order][:, order], rhs)
            if self._is_sound(amplification):
                prefixes = solve_triangle(triangle, rhs, transpose=True) * members[:, order].T
                found.z[np.ix_(run, columns)] = solve_triangle(triangle, prefixes).T
                found.error[run] = self.eps * amplification
        design = None
        for i in np.flatnonzero(found.error == np.inf):
            one = self._by_cholesky(supports[i], target)
            if one.error == np.inf:
                one = self._by_svd(design := design or self._design(), supports[i], target)
            found.z[i], found.error[i], found.deficient[i] = one
        return take(found, np.array(which))

    def in_loops(self, supports: Array) -> Refit:
        """In JAX, for `supports` (L, k, p). One that repeats the one before it is not solved again."""
        count, k, p = supports.shape
        supports, targets = supports.swapaxes(0, 1).reshape(-1, p), jnp.arange(count * k) // count
        is_new = (jnp.arange(count * k) % count == 0) | (supports != jnp.roll(supports, 1, axis=0)).any(axis=1)
        blank = Refit(jnp.zeros(p, self.xty.dtype), jnp.zeros((), self.xty.dtype), jnp.zeros((), bool))

        def solved(solve: Any, wanted: Array) -> Refit:
            def step(last: Refit, at: Any) -> tuple[Refit, Refit]:
                return (found := fall_back(at[0], lambda: solve(*at[1:]), lambda: last)), found

            return lax.scan(step, blank, (wanted & is_new, supports, targets))[1]

        quick = solved(self._by_cholesky, is_new)
        poor = (quick.error == np.inf) & self.sample.valid

        def careful() -> Refit:
            design = jax.tree.map(jnp.asarray, self._design())
            again = solved(lambda *at: self._by_svd(design, *at), poor)
            return Refit(*(jnp.where(poor, new.T, old.T).T for new, old in zip(again, quick, strict=True)))

        found = fall_back(poor.any(), careful, lambda: quick)
        return Refit(*(each.reshape(k, count, *each.shape[1:]).swapaxes(0, 1) for each in found))

    def _is_sound(self, amplification: Array) -> Flag:
        """Whether Cholesky keeps 9 digits in float64, or 3 in float32: about as many as the path itself has."""
        limit = 1e-3 if self.eps > 1e-10 else 1e-9
        return (self.eps * amplification <= limit) & is_full_rank(amplification, self.sample.noise.max())

    def _gram(self, index: Array) -> Array:
        sample = self.sample
        if self.gram is not None:
            return self.gram[index][:, index]
        if self.columns is not None and not self.columns.sparse:
            return self.columns.block(index)
        assert sample.rows is not None  # a sparse X stays sparse
        part = Sample.of_rows(replace(sample.rows, X=sample.rows.X[:, index]), sample.settings)
        return part.moments.xx / sample.scale[index] / sample.scale[index][:, None]

    def _by_cholesky(self, support: Array, target: Any) -> Refit:
        """The error is infinite where this is too poor."""
        xp, is_large = namespace(support), support.sum() > self.most_rank

        def by_gram() -> tuple[Array, Array]:
            index, chosen = positions(support, self.capacity)
            matrix = add_diagonal(self._gram(index) * (chosen & chosen[:, None]), ~chosen)
            z, _, amplification = solve_positive(matrix, (take(self.xty, target)[index] * chosen)[:, None])
            return scattered(z[:, 0], index, self.p), amplification

        def by_kernel() -> tuple[Array, Array]:
            assert self.columns is not None
            kernel, y, _ = dual_system(self.columns, stretch := support.astype(self.xty.dtype))
            dual, _, amplification = solve_positive(kernel, take(y.T, target)[:, None])
            return stop_gradient(self.columns.from_dual(dual.T, stretch)[0]), amplification

        if self.capacity == self.p:
            z, amplification = by_gram()
        elif xp is np:
            z, amplification = by_kernel() if is_large else by_gram()
        else:
            large = fall_back(is_large, by_kernel, lambda: (0 * self.xty[0], 0 * self.xty[0, 0]))
            z, amplification = (jnp.where(is_large, *pair) for pair in zip(large, by_gram(), strict=True))
        return Refit(z, xp.where(self._is_sound(amplification), self.eps * amplification, np.inf), is_large)

    def _design(self) -> tuple[Array | None, Array]:
        """The triangular factor, or None to read the columns; and y beside it."""
        if self.columns is None:
            return self.sample.factor()[:2]
        return None, stop_gradient(self.columns.y * self.columns.row_weights[:, None] ** 0.5)

    def _by_svd(self, design: tuple[Array | None, Array], support: Array, target: Any) -> Refit:
        xp, (r, y) = namespace(support), design

        def among(capacity: int) -> Refit:
            index, chosen = positions(support, capacity)
            if r is None:
                assert self.columns is not None
                taken = self.columns.take(index) if xp is np else self.columns.take()[:, index]
                taken = stop_gradient(taken * self.columns.row_weights[:, None] ** 0.5)
            else:
                taken = r[:, index]
            v, singular, ut = xp.linalg.svd(xp.nan_to_num(taken * chosen).T, full_matrices=False)
            noise = rank_noise(self.sample.noise[index], singular.dtype)
            kept = ~is_zero(singular, v.T, noise) & (singular > 4 * self.eps * singular[0])
            inverse = kept / xp.where(kept, singular, 1)
            z = scattered(v @ (inverse * (ut @ take(y.T, target))) * chosen, index, self.p)
            return Refit(z, self.eps * singular[0] * inverse.max(), kept.sum() < chosen.sum())

        if not in_jax(support) or self.capacity == self.p:
            return among(self.p)
        return fall_back(support.sum() > self.capacity, lambda: among(self.p), lambda: among(self.capacity))


def _nested_runs(supports: np.ndarray, order: np.ndarray) -> Iterator[np.ndarray]:
    """`order` in pieces, within which each of these `supports` holds the one before."""
    drops = (supports[order[:-1]] & ~supports[order[1:]]).any(axis=1)
    return filter(len, np.split(order, np.flatnonzero(drops) + 1))
