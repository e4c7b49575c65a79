"""The objective and its minimum in 90-digit arithmetic. It shares no code with jaxreg."""

import decimal
from decimal import Decimal

import mpmath
import numpy as np

MP = mpmath.mp.clone()
MP.dps = 90
_TIE_BREAK = Decimal("1e-50")  # of each column's variance: picks one of equal solutions


def exact(array):
    return np.vectorize(lambda value: MP.mpf(float(value)), otypes=[object])(np.asarray(array, float))


def _decimals(array):
    """Like `exact`, in a type that computes in C."""
    return np.frompyfunc(Decimal, 1, 1)(np.asarray(array, float))


def _solve_definite(matrix, rhs):
    """By Gauss-Jordan elimination, which needs no pivoting here."""
    rows = np.c_[matrix, rhs]
    for j in range(len(rows)):
        pivot_row = rows[j] / rows[j, j]
        rows -= np.outer(rows[:, j], pivot_row)
        rows[j] = pivot_row
    return rows[:, -1]


class Oracle:
    """An elastic net with an intercept, for the very numbers given. `scales` are the units of the penalty."""

    def __init__(self, X, y, weights, lam, l1_ratio, scales=None, penalty_factor=1.0, positive=False):
        X, y, share, lam, l1_ratio, penalty_factor = map(_decimals, (X, y, weights, lam, l1_ratio, penalty_factor))
        with decimal.localcontext(prec=MP.dps):
            share = share / share.sum()
            self.x_mean, self.y_mean = share @ X, share @ y
            X, y = X - self.x_mean, y - self.y_mean
            self.gram, self.target, self.variance = (X.T * share) @ X, (share * y) @ X, share @ (y * y)
            self.sd = np.sqrt(self.gram.diagonal())
            unit, strength = self.sd if scales is None else _decimals(scales), penalty_factor * lam
            self.l1, self.l2 = strength * l1_ratio * unit, strength * (1 - l1_ratio) * unit**2
            self.positive = positive
            self.coef = self._minimise()

    def excess(self, coef):
        """The objective above its minimum, over the null model's loss."""
        with decimal.localcontext(prec=MP.dps):
            return float((self._objective(_decimals(coef)) - self._objective(self.coef)) / (self.variance / 2))

    def predict(self, X):
        with decimal.localcontext(prec=MP.dps):
            return ((_decimals(X) - self.x_mean) @ self.coef + self.y_mean).astype(float)

    def _objective(self, coef):
        """With the best intercept."""
        smooth = self.variance - 2 * (self.target @ coef) + coef @ self.gram @ coef + self.l2 @ coef**2
        return smooth / 2 + self.l1 @ abs(coef)

    def _minimise(self):
        """Lawson and Hanson's method, with signs. It returns only a point that meets the KKT conditions."""
        p = len(self.target)
        hessian = self.gram + np.diag(self.l2 + _TIE_BREAK * self.sd**2)
        coef, sign = _decimals(np.zeros(p)), np.zeros(p, object)
        kinked, varies = (self.l1 > 0) | self.positive, self.sd > Decimal("1e-60")
        sign[~kinked & varies] = 1
        for _ in range(50 * p):
            on, goal = np.flatnonzero(sign), _decimals(np.zeros(p))
            goal[on] = _solve_definite(hessian[np.ix_(on, on)], (self.target - self.l1 * sign)[on])
            if crossing := [(coef[j] / (coef[j] - goal[j]), j) for j in on if kinked[j] and goal[j] * sign[j] < 0]:
                length, j = min(crossing)
                coef = coef + length * (goal - coef)
                coef[j], sign[j] = Decimal(0), 0
                continue
            coef, slope = goal, self.target - hessian @ goal
            pull = slope if self.positive else abs(slope)
            violations = [((pull[j] - self.l1[j]) / self.sd[j], j) for j in np.flatnonzero(varies & (sign == 0))]
            worst, j = max(violations, default=(0, 0))
            if worst <= Decimal("1e-35") * self.variance.sqrt():
                return coef
            sign[j] = 1 if slope[j] > 0 else -1
        raise AssertionError("the oracle did not converge")
