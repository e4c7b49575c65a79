"""Ridge with a penalty matrix: the z that minimises zᵀGz/2 − xtyᵀz + λ·‖Bz‖²/2, where B is D in the units of z.

A smoothing penalty is far worse conditioned than the data. So BᵀB may guide a solve, but the digits come from B itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core.arrays import Array, Flag, Number, in_jax, namespace, stop_gradient
from jaxreg.core.control import fall_back
from jaxreg.core.execution import fused, precise
from jaxreg.core.linalg import MAX_ERROR, solve_factored, solve_positive, solve_triangle
from jaxreg.core.rank import DECISIVE_PENALTY, arithmetic_noise, is_full_rank, is_zero, rank_noise
from jaxreg.data.sample import Sample
from jaxreg.solvers.direct import orthogonal
from jaxreg.solvers.direct.orthogonal import Solved
from jaxreg.solvers.direct.spectrum import RidgeFamily, Spectrum, most_condition
from jaxreg.solvers.direct.tall import ClosedForm
from jaxreg.solvers.options import Route
from jaxreg.solvers.undefined import nan_derivative_unless

# An automatic grid goes down to this share of the balanced λ, and on until no column loses more than this share.
_LIGHTEST, _MILD = 1e-4, 0.01
_FLATTENED = 100  # at its top, the penalty shrinks every direction that it acts on by about this factor
_BY_QR = Route("cholesky", "gram", "auto", traced=False)  # as when Cholesky gives way


class _System(NamedTuple):
    gram: Array  # (p, p)
    xty: Array  # (k, p)
    matrix: Array  # (m, p): B


def _system(sample: Sample) -> _System:
    """In one array library."""
    assert sample.settings.penalty_matrix is not None
    system = _System(sample.gram, sample.xty, sample.settings.penalty_matrix / sample.scale)
    return jax.tree.map(jnp.asarray, system) if in_jax(system) else system


def _fixed_system(sample: Sample) -> _System:
    """Without derivatives, and without the rounding that is all a constant column holds. The penalty sets its z."""
    (gram, xty, matrix), varies = stop_gradient(_system(sample)), sample.varies
    return _System(gram * (varies & varies[:, None]), xty * varies, matrix)


def solve_one(sample: Sample, lam: Array, route: Route) -> ClosedForm:
    """At one λ: by Cholesky and refinement, or by QR of X stacked on the penalty's rows."""
    system, fixed = _fixed_system(sample), stop_gradient(lam)
    if route.escalates and in_jax(lam) and not in_jax(system):  # factorised once, in float64, for whatever λ will be
        family, lams = TikhonovFamily(sample, 0), jnp.asarray(lam)[None]
        error, undetermined = family.error(stop_gradient(lams))[0], family.undetermined(lams)[0]
        z = family.solve_with_derivatives(lams)[0]
        return ClosedForm(sample.unscale(z), error, family.spectrum.rank, undetermined & sample.varies)
    if route.solver != "cholesky":
        solved = _by_qr(sample, fixed, route)
    else:
        quick, poor = (_refined if route.escalates else _by_cholesky)(system, fixed, sample.varies, sample.noise)

        def careful() -> Solved:
            solved = _by_qr(sample, fixed, route)
            if not route.escalates:  # the factor is consulted only for the rank
                return quick._replace(rank=solved.rank, dependent=solved.dependent)
            return jax.tree.map(lambda a, b: jnp.where(poor, a, b), solved, quick) if in_jax(poor) else solved

        solved = fall_back(poor & sample.valid, careful, lambda: quick)
    z = solved.z
    if route.traced:
        lams, unique = jnp.full(len(z), lam), jnp.full(len(z), ~solved.dependent.any())
        z = _attach(_system(sample), lams, z, unique, _invert_triangle, solved.triangle)
    return ClosedForm(sample.unscale(z), solved.error, solved.rank, solved.dependent)


@fused
def _by_cholesky(system: _System, lam: Array, varies: Array, noise: Array) -> tuple[Solved, Array]:
    """The normal equations' answer, and whether they may hide a dependence."""
    z, triangle, amplification = solve_positive(system.gram + lam * (system.matrix.T @ system.matrix), system.xty.T)
    error, rank = np.finfo(z.dtype).eps * amplification, namespace(z).asarray(len(z), np.int32)
    return Solved(z.T, triangle, error, rank, varies & False), ~is_full_rank(amplification, noise.max()) | (
        error > 1e-3
    )


@fused
def _refined(system: _System, lam: Array, varies: Array, noise: Array) -> tuple[Solved, Array]:
    """The same after refinement, which leaves only the rounding of G; and whether that is too much."""
    (z, triangle, error, rank, dependent), _ = _by_cholesky(system, lam, varies, noise)
    xp, eps = namespace(z), np.finfo(z.dtype).eps
    for _ in range(1 if xp is np and error**2 <= eps else 2):  # each multiplies what is left by `error`
        z = z + solve_factored(triangle, (system.xty - _hessian(system, lam, z)).T).T
    diagonal = 1 + lam * (system.matrix**2).sum(0)
    of_gram = error / eps / xp.where(varies | ~varies.any(), diagonal, np.inf).min()  # about the norm of the inverse
    sound = (error**3 <= eps) & (of_gram <= most_condition(z.dtype)) & is_full_rank(of_gram, noise.max())
    return Solved(z, triangle, eps * of_gram + (eps * error) ** 0.5, rank, dependent), ~sound


def _by_qr(sample: Sample, lam: Number, route: Route) -> Solved:
    stacked = sample.with_penalty_rows(lam)
    r, qty, _ = stacked.factor(householder=not route.escalates)
    metric, units = stop_gradient((stacked.l2_weights, stacked.scale / sample.scale))
    solved = orthogonal.solve(r, qty, 0 * metric, metric, stacked.noise, route)
    # Under a huge λ it may be the rounding of the penalty's rows that hides a combination which X does determine.
    suspects, xp = solved.dependent & sample.varies, namespace(solved.z, units)
    hidden = xp.where(suspects.any(), arithmetic_noise(solved.z.dtype) * xp.where(suspects, units, np.inf).min(), 0)
    return solved._replace(z=solved.z / units, triangle=solved.triangle * units, error=solved.error + hidden)


class _Basis(NamedTuple):
    """p directions that G and balance·BᵀB both keep apart, as in the generalised SVD of the pair."""

    directions: Array  # (p, p), one a row
    data: Array  # (p,) vᵀGv for each direction v; 0 if that is lost in rounding
    penalty: Array  # (p,) balance·‖Bv‖², which adds up to 1 with `data`
    coordinates: Array  # (k, p)
    amplification: Array  # the most that a direction magnifies squared rounding errors in the columns
    power: Array  # 1 if G was factorised, and 1/2 if X was
    dropped: Array  # the largest of `data` that was set to 0
    dependent: Flag  # whether X and B have a null vector in common


class TikhonovFamily(RidgeFamily):
    """The solutions for every λ ≥ `least_lam`, which if None is the bottom of `automatic_grid`."""

    def __init__(self, sample: Sample, least_lam: Number | None) -> None:
        self.sample, self.iterates, self.columns = sample, False, None
        system = _fixed_system(sample)
        self._balance, self._lightest = balance, lightest = _typical_lams(system.matrix, sample.varies)
        if in_jax(least_lam) and not in_jax(system):
            least_lam = 0  # decide now, so that the rows are never handed to JAX
        least = lightest if least_lam is None else stop_gradient(least_lam) / balance
        system = system._replace(matrix=system.matrix * balance**0.5)
        quick, poor = _basis_by_gram(system, least, sample.noise)
        basis = fall_back(poor & sample.valid, lambda: self._basis_by_factor(system, least), lambda: quick)
        self._basis = basis = _with_small_penalties_resolved(basis, system.matrix)

        xp, kept, penalised = namespace(basis.data), basis.data > 0, basis.penalty > 0
        lengths = xp.where(penalised, basis.penalty / balance, 1)  # of B·v, squared: a `Spectrum` makes them 1
        stretch, zero = kept / lengths**0.5, 0 * basis.power
        self.spectrum = Spectrum(
            xp.where(kept, basis.data / lengths, 1),
            penalised + zero,
            basis.coordinates * stretch,
            basis.directions * stretch[:, None],
            xp.asarray(kept.sum(), np.int32),
            *(self.error(zero[None])[0], zero + 1, zero, zero, basis.dropped * balance),
        )

    def _basis_by_factor(self, system: _System, least: Number) -> _Basis:
        sample, xp = self.sample, namespace(system.gram)
        stacked, (r, qty, _) = _by_qr(sample, self._balance, _BY_QR), sample.factor()
        whitened = solve_triangle(stacked.triangle, r.T, transpose=True)
        vectors, lengths, images = xp.linalg.svd(xp.nan_to_num(whitened))  # an SVD of NaN may not end
        directions, eps = solve_triangle(stacked.triangle, vectors).T, np.finfo(lengths.dtype).eps
        # With a penalty, a column counts as exact, however it was stored.
        noise = rank_noise(sample.noise * (least == 0), lengths.dtype) * sample.varies
        kept = ~is_zero(lengths, directions, noise) & (lengths > 4 * eps)
        data, coordinates = lengths**2 * kept, qty.T @ images.T * (lengths * kept)
        bounds = _amplification(system, directions), xp.asarray(0.5, data.dtype), (lengths * ~kept).max() ** 2
        return _Basis(directions, data, 1 - data, coordinates, *bounds, stacked.dependent.any())

    def error(self, lams: Array) -> Array:
        """Rounding in X shows where the objective is flattest, and that in B where λ is large."""
        basis, xp = self._basis, namespace(lams, self._basis.data)
        eps, lams = np.finfo(basis.data.dtype).eps, lams[..., None] / self._balance
        inverse = xp.where(basis.data > 0, 1 / (basis.data + lams * basis.penalty), 0)
        rounding = eps * basis.amplification**0.5
        by_penalty = rounding * (lams * (basis.penalty**0.5 + 4 * rounding) * inverse).max(-1)
        return eps * (basis.amplification * inverse.max(-1)) ** basis.power + by_penalty

    def undetermined(self, lams: Array) -> Array:
        lacks_rank = self.spectrum.rank < len(self.sample.scale)
        return self._basis.dependent | (lacks_rank & (lams <= DECISIVE_PENALTY * self.spectrum.dropped))

    def solve_with_derivatives(self, lams: Array) -> Array:
        """As `solve`, for a traced call."""
        z, basis = self.solve(stop_gradient(lams)), self._basis
        lams = jnp.broadcast_to(lams.reshape(len(lams), -1), z.shape[:2]).ravel()
        curvature = basis.data + stop_gradient(lams)[:, None] / self._balance * basis.penalty
        inverse = basis.directions, jnp.where(curvature > 0, 1 / curvature, 0)
        flat, unique = z.reshape(len(lams), -1), ~self.undetermined(lams)
        return _attach(_system(self.sample), lams, flat, unique, _invert_basis, inverse).reshape(z.shape)

    def automatic_grid(self, count: int) -> Array:
        """From where only the null space of B is left to where the penalty does little, as far as rounding allows.

        Its ends are powers of ten, so a small change in the data does not move it, and it has no derivative.
        """
        basis, xp = self._basis, namespace(self._balance)
        is_penalised = basis.penalty > (64 * np.finfo(basis.data.dtype).eps) ** 2 * basis.amplification
        heaviest = _FLATTENED * xp.where(is_penalised, basis.data / basis.penalty, 0).max()

        def furthest(factors: Array, wanted: Array) -> Array:
            accurate = xp.cumsum(~(self.error(self._balance * factors) <= MAX_ERROR / 4)) == 0
            return self._balance * xp.where(accurate & wanted, factors, 1)

        decades = 10 ** np.arange(25, dtype=basis.data.dtype)
        top = furthest(decades, decades <= 3 * heaviest).max()
        bottom = xp.minimum(furthest(1 / decades, decades * self._lightest <= 3).min(), top / 10)
        return top * (bottom / top) ** np.linspace(0, 1, count, dtype=top.dtype)


@fused
def _typical_lams(matrix: Array, varies: Array) -> tuple[Array, Array]:
    """The balanced λ, and as a share of it one so light that it hides no column, whatever its units.

    The first is the power of ten at which a typical column's penalty weighs about as much as its data.
    """
    xp, squares = namespace(matrix), (matrix**2).sum(0) * varies
    median = xp.sort(xp.where(squares > 0, squares, np.inf))[(squares > 0).sum() // 2]
    balance = 10 ** -xp.round(xp.log10(xp.where(median < np.inf, median, 1)))
    return balance, _MILD / xp.maximum(balance * squares.max(), _MILD / _LIGHTEST)


def _amplification(system: _System, directions: Array) -> Array:
    return 1 + (directions**2 @ (system.gram.diagonal() + (system.matrix**2).sum(0))).max()


@fused
def _basis_by_gram(system: _System, least: Number, noise: Array) -> tuple[_Basis, Flag]:
    """With whether it is too poor for a λ of `least` times the balanced one."""
    xp, gram = namespace(system.gram), system.gram
    _, triangle, of_stack = solve_positive(gram + system.matrix.T @ system.matrix, system.xty[:1].T)
    identity, most = xp.eye(len(gram), dtype=gram.dtype), most_condition(gram.dtype)
    is_sound = (of_stack <= 10 * most) & is_full_rank(of_stack, noise.max())
    inverse = solve_triangle(xp.where(is_sound, triangle, identity), identity)
    data, vectors = xp.linalg.eigh(xp.where(is_sound, inverse.T @ gram @ inverse, identity))
    data, directions = data[::-1].clip(np.finfo(data.dtype).eps, 1), (inverse @ vectors).T[::-1]
    amplification, zero = _amplification(system, directions), 0 * data[0]
    basis = _Basis(directions, data, 1 - data, system.xty @ directions.T, amplification, zero + 1, zero, zero > 0)
    return basis, ~is_sound | (amplification > most * (data[-1] + xp.minimum(least, 1)))


@fused
def _with_small_penalties_resolved(basis: _Basis, matrix: Array) -> _Basis:
    """Where `data` is near 1, 1 − data has no digits left, and the directions are mixed. An SVD of B·v parts them.

    The directions come in descending order of `data`.
    """
    xp, light = namespace(matrix), basis.data > 0.5
    count = len(light) if xp is jnp else int(light.sum())
    light, both = light[:count], xp.concatenate([basis.directions, basis.coordinates.T], axis=1)
    # JAX needs fixed shapes, so the others stay, in a block of their own whose singular values are larger.
    images = matrix @ basis.directions[:count].T * light
    images = xp.concatenate([xp.nan_to_num(images), xp.diag(2 * ~light).astype(images.dtype)])
    _, lengths, rotation = xp.linalg.svd(xp.linalg.qr(images, mode="r"))
    lengths, rotation = lengths[::-1], rotation[::-1]
    lengths = lengths * (lengths > 4 * np.finfo(lengths.dtype).eps * basis.amplification**0.5)

    def replaced(new: Array, old: Array) -> Any:
        return xp.concatenate([xp.where(light, new.T, old[:count].T).T, old[count:]])

    both, p = replaced(rotation @ both[:count], both), len(basis.data)
    data, penalty = replaced(1 - lengths**2, basis.data), replaced(lengths**2, basis.penalty)
    return basis._replace(directions=both[:, :p], data=data, penalty=penalty, coordinates=both[:, p:].T)


def _hessian(system: _System, lams: Array, z: Array) -> Array:
    return z @ system.gram + lams * (z @ system.matrix.T) @ system.matrix


def _invert_triangle(triangle: Array, rhs: Array) -> Array:
    return solve_factored(triangle, rhs.T).T


def _invert_basis(inverse: tuple[Array, Array], rhs: Array) -> Array:
    directions, reciprocals = inverse
    return rhs @ directions.T * reciprocals @ directions


@jax.jit(static_argnums=4)
@precise
def _attach(system: _System, lams: Array, z: Array, unique: Array, invert: Callable[..., Array], factors: Any) -> Array:
    """Solutions z (N, p) at `lams` (N,), plus a Newton step of length zero that has their derivatives.

    One that is not `unique` is still linear in y, and smooth in a positive λ, but jumps with X and with B.
    """
    fixed, unless = lax.stop_gradient(lams), jax.vmap(nan_derivative_unless)
    by_lam = (lams - fixed)[:, None] * (z @ system.matrix.T) @ system.matrix
    product = unless(unique, _hessian(system, fixed[:, None], z)) + unless(unique | (fixed > 0), by_lam)
    residual = jnp.tile(system.xty, (len(z) // len(system.xty), 1)) - product
    return z + lax.custom_linear_solve(
        lambda v: _hessian(system, lams[:, None], v),
        residual - lax.stop_gradient(residual),
        lambda _, rhs: invert(factors, rhs),
        symmetric=True,
    )
