"""Over-relaxed ADMM for a few λ at once, with a step size for each block of coefficients.

A step solves a ridge problem exactly and then takes the prox, so correlated columns slow it little, and all lanes share
one matrix product. The ridge weight `rho` should be large for a block that stays at zero, and small for one that is
hardly penalised. So it follows how much the dual has moved against the primal.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, Count, Number, namespace
from jaxreg.core.control import fold, while_loop
from jaxreg.penalties.blocks import BlockRegulariser
from jaxreg.solvers.admm.systems import Linear, System
from jaxreg.solvers.proximal.certificate import KKT_SHARE, Objective
from jaxreg.solvers.proximal.continuation import PathSolution

_RELAXATION = 1.7
_ROUND = 8  # steps between two certificates
_MOST_CHANGE = 4.0  # of rho at once
_MIX = 0.1  # of the mean over all blocks, added to the movement of each: one that has not moved may be about to
_PERIOD = 24  # the fewest steps between two factorisations
_PATIENCE = 25  # factorisations in which no lane's gap has halved


class Lanes(NamedTuple):
    """L problems, which differ in λ."""

    objective: Objective  # with `xty` (k, m), and a regulariser that has yet to be scaled by λ
    lams: Array  # (L,)
    aims: Array  # (L,) the gap at which each stops
    tol: Number  # the gap at which one passes, if it cannot reach its aim
    max_iter: Count
    varies: Array  # (m,) False for a column that is held at zero

    @property
    def regulariser(self) -> BlockRegulariser:
        assert isinstance(self.objective.regulariser, BlockRegulariser)
        return self.objective.regulariser

    def of_columns(self, columns: Array) -> "Lanes":
        objective = self.objective._replace(
            xty=(self.objective.xty * self.varies)[:, columns], regulariser=self.regulariser.of_columns(columns)
        )
        return self._replace(objective=objective, varies=self.varies[columns])

    def entry_lams(self, correlations: Array, rounding: Number = 0) -> Array:
        """(…, m) for correlations (…, k, m): the λ below which each column's block would leave zero."""
        return self.regulariser.dual_terms(correlations, rounding).max(axis=-2) * self.varies

    def in_use(self, z: Array) -> Array:
        """(m,) the blocks that are unpenalised, or not zero somewhere in z (…, k, m)."""
        used = (z != 0).reshape(-1, len(self.varies)).any(axis=0) | (self.regulariser.l1 == 0)
        return (self.regulariser.penalty.sums((used & self.varies).astype(z.dtype)) > 0) & self.varies


class Iterate(NamedTuple):
    z: Array  # (L, k, m)
    dual: Array  # (L, k, m) a subgradient of the regulariser at z, which tends to the correlation
    rho: Array  # (m,), or one number for all

    @classmethod
    def continuing(cls, z: Array, correlation: Array, rho: Array, solved_at: Number, lams: Array) -> "Iterate":
        """For `lams` (L,), from solutions at larger λ. A correlation that the penalty balances falls with λ."""
        share = namespace(z, lams).where(solved_at > lams, lams / solved_at, 1)[:, None, None]
        return cls(z + 0 * share, correlation * share, rho)


class _Best(NamedTuple):
    z: Array
    gap: Array  # (L, k); NaN ends a lane
    least_tol: Array  # (L, k)
    n_iter: Array  # (L, k)
    times_met: Array  # (L, k) certificates that have met the aim


class _State(NamedTuple):
    now: Iterate
    before: Iterate  # a round ago
    product: Array  # G·z
    best: _Best
    steps: Array
    lowest_gap: Array  # (L, k) when it last halved
    waited: Array  # factorisations since any did


def solve(system: System, lanes: Lanes, start: Iterate, is_even: bool) -> tuple[PathSolution, Array]:
    """The solutions, along (L, k), and by how much rho grew on the whole. `is_even` is as `even_prox` needs."""
    xp, (length, k, m), dtype = namespace(start.z), start.z.shape, start.z.dtype
    product = system.times(start.z)
    first = _at_start(lanes, start.z, product)
    lams, is_free = lanes.lams[:, None, None], (lanes.regulariser.l1 == 0) & (lanes.regulariser.bounds is None)
    lanes = lanes._replace(objective=lanes.objective._replace(regulariser=lanes.regulariser.scaled(lams, lams)))
    period = max(_PERIOD, system.side // (length * k))  # steps that cost about as much as a factorisation

    def goes_on(state: _State, until: Count) -> Array:
        return _is_open(lanes, state.best).any() & (state.steps < until)

    def with_new_rho(state: _State) -> _State:
        now = state.now._replace(rho=_adapted(lanes, state, _is_open(lanes, state.best), is_free))
        advance = functools.partial(_round, system, lanes, system.solver(now.rho), is_even)
        until = xp.minimum(state.steps + period, lanes.max_iter)
        after = while_loop(functools.partial(goes_on, until=until), advance, state._replace(now=now))
        halved = after.best.gap < state.lowest_gap / 2
        lowest_gap = xp.where(halved, after.best.gap, state.lowest_gap)
        return after._replace(lowest_gap=lowest_gap, waited=(state.waited + 1) * ~halved.any())

    def is_worthwhile(state: _State) -> Array:
        patience = xp.where((state.best.least_tol <= lanes.tol).all(), 2, _PATIENCE)  # then the rest is polish
        return goes_on(state, lanes.max_iter) & (state.waited < patience)

    start = start._replace(rho=xp.broadcast_to(xp.asarray(start.rho, dtype), m))
    zero, unknown = xp.zeros((), np.int32), xp.full((length, k), np.inf, dtype)
    state = _State(start, start, product, first, zero, unknown, zero)
    end = while_loop(is_worthwhile, with_new_rho, state)
    z, gap, least_tol, n_iter, _ = end.best
    passed = (least_tol <= xp.maximum(lanes.aims, lanes.tol)[:, None]) & ~xp.isnan(gap)
    growth = xp.exp(xp.log(xp.where(is_free, 1, _adapted(lanes, end, n_iter >= 0, is_free) / start.rho)).mean())
    return PathSolution(z, gap, passed, xp.where(_is_open(lanes, end.best), end.steps, n_iter)), growth


def _at_start(lanes: Lanes, z: Array, product: Array) -> _Best:
    """A start that solves the first λ is kept: at the top of a path, steps would leave rounding in place of zeros."""
    xp, regulariser = namespace(z), lanes.regulariser.scaled(lanes.lams[0], lanes.lams[0])
    certificate = lanes.objective._replace(regulariser=regulariser).certify(z[0], product[0] * lanes.varies)
    is_first = xp.broadcast_to(np.arange(len(z))[:, None] == 0, z.shape[:2])
    solves = is_first & (certificate.least_tol <= lanes.aims[0] ** 2)
    gap, least_tol = (xp.where(solves, each, np.inf) for each in certificate)
    return _Best(z, gap, least_tol, xp.zeros(solves.shape, np.int32), 2 * solves.astype(np.int32))


def _is_open(lanes: Lanes, best: _Best) -> Array:
    """A fit that is being polished gets a round more: a gap may be as small as the square of the error."""
    return (best.times_met <= (lanes.aims < lanes.tol)[:, None]) & ~namespace(best.gap).isnan(best.gap)


def _round(system: System, lanes: Lanes, solve: Linear, is_even: bool, state: _State) -> _State:
    (anchor, dual, rho), regulariser, xp = state.now, lanes.regulariser, namespace(state.now.z)
    step_sizes, count = 1 / (rho + regulariser.l2), xp.minimum(lanes.max_iter - state.steps, _ROUND)
    prox, shrink = regulariser.even_prox if is_even else regulariser.prox, rho * step_sizes * lanes.varies
    # Solving for the change from `anchor` keeps the error of the inverse out of the solution.
    offset = (lanes.objective.xty - state.product) / rho - anchor

    def step(carry: tuple[Array, Array], i: Array) -> tuple[Array, Array]:
        z, before_prox = carry
        residual = solve(2 * z - before_prox + offset) + anchor - z
        before_prox = before_prox + xp.where(i < count, _RELAXATION, 0).astype(z.dtype) * residual
        return prox(shrink * before_prox, step_sizes), before_prox

    z, before_prox = fold(step, (anchor, anchor + dual / rho), np.arange(_ROUND))
    product, best, steps = system.times(z), state.best, state.steps + count
    gap, least_tol = lanes.objective.certify(z, product * lanes.varies)
    is_open, meets = _is_open(lanes, best), least_tol <= lanes.aims[:, None]
    better = is_open & (meets | (least_tol < best.least_tol) | (best.least_tol == np.inf))
    verdicts = (xp.where(better, *pair) for pair in zip((gap, least_tol, steps), best[1:4], strict=True))
    best = _Best._make((xp.where(better[..., None], z, best.z), *verdicts, best.times_met + (is_open & meets)))
    now = Iterate(z, rho * (before_prox - z), rho)
    return state._replace(now=now, before=state.now, product=product, best=best, steps=steps)


def _adapted(lanes: Lanes, state: _State, counted: Array, is_free: Array) -> Array:
    """(m,) rho, moved halfway to the ratio of each block's changes, over the lanes that are `counted` (L, k)."""
    (z, dual, rho), xp = state.now, namespace(state.now.z)

    def movement(change: Array, weight: Array) -> Array:
        squares = (change**2 * counted[..., None]).sum((0, 1)) * weight * lanes.varies
        sums = lanes.regulariser.penalty.sums
        return sums(squares) + _MIX * squares.mean() * sums(xp.ones_like(squares))

    of_z, of_dual = movement(z - state.before.z, rho), movement(dual - state.before.dual, 1 / rho)
    change = xp.where(of_z + of_dual > 0, (of_dual / of_z) ** 0.25, 1)
    change, eps = xp.clip(xp.nan_to_num(change, nan=1), 1 / _MOST_CHANGE, _MOST_CHANGE), float(np.finfo(rho.dtype).eps)
    # A step magnifies rounding by 1/rho. If only unpenalised columns still fail for it, a larger rho lets them settle.
    objective, l1 = lanes.objective, lanes.regulariser.l1
    residual = abs(objective.xty - state.product - dual) * lanes.varies * counted[..., None]
    fails = residual > KKT_SHARE * l1 + objective.rounding(z)[..., None]
    change = xp.where((state.waited > 0) & fails.any() & ~(fails & (l1 > 0)).any(), _MOST_CHANGE, change)
    return xp.clip(rho * xp.where(is_free & lanes.varies, _MOST_CHANGE**-2, change), eps**0.5, eps**-0.25).astype(
        rho.dtype
    )
