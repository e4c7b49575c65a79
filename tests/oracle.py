"""The objective and its minimum in 90-digit arithmetic. It shares no code with jaxreg."""

import mpmath
import numpy as np

MP = mpmath.mp.clone()
MP.dps = 90
_TIE_BREAK = MP.mpf(10) ** -50  # of each column's variance: picks one of equal solutions


def exact(array):
    return np.vectorize(lambda value: MP.mpf(float(value)), otypes=[object])(np.asarray(array, float))


class Oracle:
    """An elastic net with an intercept, for the very numbers given. `scales` are the units of the penalty."""

    def __init__(self, X, y, weights, lam, l1_ratio, scales=None, penalty_factor=1.0, positive=False):
        X, y, share = exact(X), exact(y), exact(weights)
        share = share / share.sum()
        self.x_mean, self.y_mean = share @ X, share @ y
        X, y = X - self.x_mean, y - self.y_mean
        self.gram, self.target, self.variance = (X.T * share) @ X, (share * y) @ X, share @ (y * y)
        self.sd = np.array([MP.sqrt(each) for each in self.gram.diagonal()])
        unit, strength = self.sd if scales is None else exact(scales), exact(penalty_factor) * MP.mpf(float(lam))
        self.l1, self.l2 = strength * float(l1_ratio) * unit, strength * (1 - float(l1_ratio)) * unit**2
        self.positive = positive
        self.coef = self._minimise()

    def objective(self, coef):
        """With the best intercept."""
        smooth = self.variance - 2 * (self.target @ coef) + coef @ self.gram @ coef + self.l2 @ coef**2
        return smooth / 2 + self.l1 @ abs(coef)

    def excess(self, coef):
        """The objective above its minimum, over the null model's loss."""
        return float((self.objective(exact(coef)) - self.objective(self.coef)) / (self.variance / 2))

    def predict(self, X):
        return ((exact(X) - self.x_mean) @ self.coef + self.y_mean).astype(float)

    def _minimise(self):
        """Lawson and Hanson's method, with signs. It returns only a point that meets the KKT conditions."""
        p = len(self.target)
        hessian = self.gram + np.diag(self.l2 + _TIE_BREAK * self.sd**2)
        coef, sign = exact(np.zeros(p)), np.zeros(p, int)
        kinked, varies = (self.l1 > 0) | self.positive, self.sd > MP.mpf(10) ** -60
        sign[~kinked & varies] = 1
        for _ in range(50 * p):
            on, goal = np.flatnonzero(sign), exact(np.zeros(p))
            if len(on):
                unit = np.array([MP.sqrt(each) for each in hessian.diagonal()[on]])
                matrix, rhs = hessian[np.ix_(on, on)] / unit / unit[:, None], (self.target - self.l1 * sign)[on] / unit
                goal[on] = np.array(list(MP.lu_solve(MP.matrix(matrix.tolist()), MP.matrix(rhs.tolist())))) / unit
            if crossing := [(coef[j] / (coef[j] - goal[j]), j) for j in on if kinked[j] and goal[j] * sign[j] < 0]:
                length, j = min(crossing)
                coef = coef + length * (goal - coef)
                coef[j], sign[j] = MP.zero, 0
                continue
            coef, slope = goal, self.target - hessian @ goal
            pull = slope if self.positive else abs(slope)
            violations = [((pull[j] - self.l1[j]) / self.sd[j], j) for j in np.flatnonzero(varies & (sign == 0))]
            worst, j = max(violations, default=(0, 0))
            if worst <= MP.mpf(10) ** -35 * MP.sqrt(self.variance):
                return coef
            sign[j] = 1 if slope[j] > 0 else -1
        raise AssertionError("the oracle did not converge")
