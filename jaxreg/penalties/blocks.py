"""The sum of the Euclidean norms of blocks of coefficients, with weights and bounds, for NumPy and JAX arrays alike."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, Number, absolute, in_jax, is_traced, namespace, stop_gradient
from jaxreg.core.control import while_loop
from jaxreg.core.linalg import sd_from
from jaxreg.penalties.regulariser import Regulariser

_MOST_STEPS = 100  # of Newton's method on one number for each block; it takes about five


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ColumnBlocks:
    """Groups of columns, for each target by itself."""

    ids: Array  # (p,) the group of each column, below `count`
    root_size: Array  # (p,) of that group
    l1_share: Array | None  # None if it is known to be 0
    count: int = field(metadata={"static": True})  # type: ignore[assignment]

    def sums(self, values: Array) -> Array:
        """(…, p): for each column, the sum of `values` (…, p) over its group."""
        if in_jax(values, self.ids):
            return (
                jnp.zeros((*values.shape[:-1], self.count), values.dtype).at[..., self.ids].add(values)[..., self.ids]
            )
        flat = np.arange(values.size // len(self.ids))[:, None] * self.count + self.ids
        return (
            np.bincount(flat.ravel(), values.ravel()).astype(values.dtype, copy=False).take(flat).reshape(values.shape)
        )

    def of_columns(self, columns: Array) -> "ColumnBlocks":
        if in_jax(self.ids, columns):
            return replace(self, ids=self.ids[columns], root_size=self.root_size[columns])
        groups, ids = np.unique(self.ids[columns], return_inverse=True)
        return ColumnBlocks(ids, self.root_size[columns], self.l1_share, len(groups))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TargetBlocks:
    """Each column's coefficients for all the targets."""

    root_size: ClassVar[float] = 1.0
    l1_share: ClassVar[None] = None

    def sums(self, values: Array) -> Array:
        """(…, 1, p) for `values` (…, k, p)."""
        return values if values.ndim == 1 else values.sum(-2, keepdims=True)

    def of_columns(self, columns: Array) -> "TargetBlocks":
        return self


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BlockRegulariser(Regulariser):
    """P(x) = Σ (1 − l1_share)·√|g|·‖x_g‖₂ + l1_share·‖x‖₁. Its prox takes any step sizes and any bounds."""

    penalty: ColumnBlocks | TargetBlocks

    def of_columns(self, columns: Array) -> Self:
        """For some of the columns. The others count as zero."""
        return replace(self.map_columns(lambda each: each[columns]), penalty=self.penalty.of_columns(columns))

    @property
    def _norm_weight(self) -> Number:
        share = self.penalty.l1_share
        return self.penalty.root_size if share is None else (1 - share) * self.penalty.root_size

    def _norms(self, values: Array) -> Array:
        return sd_from(self.penalty.sums(values * values))

    def _less_l1(self, values: Array, steps: Number = 1) -> Array:
        """The prox of the L1 term alone."""
        if self.penalty.l1_share is None:
            return values
        threshold = self.penalty.l1_share * self.l1 * steps
        xp = namespace(values, threshold)
        # Unlike `clip`, this has the right derivative at a threshold of 0.
        return xp.where(absolute(values) >= threshold, values - xp.sign(values) * threshold, 0)

    def terms(self, z: Array) -> Array:
        return z * self.gradient(z)  # Euler's identity, for any norm

    def gradient(self, z: Array) -> Array:
        xp, share = namespace(z, self.l1, self.penalty.l1_share), self.penalty.l1_share
        weighted = (self._relative_weights()[0] * (self.l1 > 0)) * z
        norms = self._norms(weighted)
        of_norms = weighted * (self._norm_weight * self.l1 / xp.where(norms > 0, norms, 1))
        return of_norms if share is None else of_norms + share * self.l1 * xp.sign(z)

    def is_smooth_at(self, z: Array) -> Array:
        """(…, p) whether P has a derivative in each coefficient, the bounds aside."""
        in_kept_block = ~self._is_zero(z)
        share = self.penalty.l1_share
        return in_kept_block if share is None else in_kept_block & ((z != 0) | (share * self.l1 == 0))

    def _is_zero(self, z: Array) -> Array:
        return (self.l1 > 0) & (self.penalty.sums(absolute(z) * (self.l1 > 0)) == 0)

    def dual_terms(self, correlation: Array, rounding: Number = 0) -> Array:
        ratios = self._per_weight(correlation, rounding)
        xp, share = namespace(ratios, self.penalty.l1_share), self.penalty.l1_share
        ratios = xp.maximum(ratios, 0)
        least = self._norms(ratios) / self.penalty.root_size
        if share is None:
            return xp.broadcast_to(least, ratios.shape)

        # The root t of ‖(ratios − share·t)₊‖ = norm_weight·t. That is convex, so Newton's steps rise to it.
        def newton(t: Array, ratios: Array, share: Array) -> Array:
            excess = xp.maximum(ratios - share * t, 0)
            norms, weight = self._norms(excess), (1 - share) * self.penalty.root_size
            slope = share * self.penalty.sums(excess) + weight * norms
            return t + (norms - weight * t) * norms / xp.where(slope > 0, slope, 1)

        def step(state: Any) -> Any:
            t = newton(state[0], *stop_gradient((ratios, share)))
            return t, (t > state[0] * (1 + 8 * np.finfo(t.dtype).eps)).any(), state[2] + 1

        root = _iterate(step, stop_gradient(least))
        return newton(newton(root, ratios, share), ratios, share) if is_traced(ratios, share) else root

    def l1_bound(self) -> Array:
        return self.l1

    def steps(self, longest: Number) -> Number:
        return longest

    def violation(self, z: Array, correlation: Array) -> Array:
        xp = namespace(z, correlation, self.l1)
        beyond_l1 = absolute(self._less_l1(correlation))
        # A block at zero may have any correlation in a ball, and a zero in another block any that the L1 term allows.
        radii = self._norms(beyond_l1 / xp.where(self.l1 > 0, self.l1, np.inf))
        outside = xp.maximum(1 - self._norm_weight / xp.where(radii > 0, radii, 1), 0)
        at_zero = beyond_l1 * xp.where(self._is_zero(z), outside, 1)
        return xp.where(z == 0, at_zero, absolute(correlation - self.gradient(z)))

    def even_prox(self, z: Array, steps: Number) -> Array:
        """`prox` in closed form and without derivatives, if there are no bounds and steps·l1 is even in each block."""
        xp, z = namespace(z, steps, self.l1), self._less_l1(z, steps)
        threshold = steps * self.l1 * self._norm_weight
        norms = xp.sqrt(self.penalty.sums(z * z))
        return z * (1 - threshold / xp.maximum(norms, threshold + np.finfo(z.dtype).tiny))

    def prox(self, z: Array, steps: Number) -> Array:
        """A block of weighted length r is clip(z·r / (r + cost)), after the L1 term's prox. So only r is unknown."""
        xp, (weights, largest) = namespace(z, steps, self.l1, self.penalty.l1_share), self._relative_weights()
        weights, z = weights * (self.l1 > 0), self._less_l1(z, steps)
        z = z if self.bounds is None else self.bounds.with_allowed_signs(z)
        cost = steps * self._norm_weight * largest * weights**2
        block = _Block(self, z, weights, cost)
        fixed = stop_gradient(block)
        longest, is_kept = fixed.length(fixed.regulariser.clip(fixed.z)), fixed.is_kept()
        length = fixed.solve(xp.where(is_kept, longest, 1), is_kept)
        if is_traced(block):  # steps of length zero carry the derivatives
            for _ in range(2):
                step = xp.where(is_kept, block.newton(length)[0], 0)
                length = length + (step - stop_gradient(step))
        return self.clip(xp.where(is_kept | (cost == 0), z * (length / (length + cost)), 0))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MultiTaskRegulariser(BlockRegulariser):
    couples_targets: ClassVar[bool] = True


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Block:
    """The equation r = ‖weights·clip(z·r / (r + cost))‖ of every block at once."""

    regulariser: BlockRegulariser
    z: Array
    weights: Array
    cost: Array

    def length(self, values: Array) -> Array:
        return self.regulariser._norms(self.weights * values)

    def is_kept(self) -> Array:
        """Whether r is above 0: the block pulls hard enough, or its bounds keep it from zero."""
        xp = namespace(self.z, self.cost)
        pull = self.z / xp.where(self.cost > 0, self.cost, np.finfo(self.z.dtype).tiny ** 0.25)
        return (self.length(pull) > 1) | (self.length(self.regulariser.clip(0 * self.z)) > 0)

    def newton(self, r: Array) -> tuple[Array, Array]:
        """The step for r / length(r) = 1, which is linear for even costs; and length(r) − r."""
        xp, shrink = namespace(r, self.z, self.cost), r / (r + self.cost)
        point = self.regulariser.clip(free := self.z * shrink)
        squares, sums = (self.weights * point) ** 2, self.regulariser.penalty.sums
        total, damped = sums(squares), sums(squares * xp.where(point == free, shrink, 1))
        excess = sd_from(total) - r
        return excess * total / xp.where(damped > 0, damped, 1), excess

    def solve(self, longest: Array, is_kept: Array) -> Array:
        """Newton's method from above. A coefficient that leaves a bound can mislead it, so the root is bracketed."""
        xp, slack = namespace(longest), 8 * np.finfo(longest.dtype).eps

        def step(state: Any) -> Any:
            r, low, high = state[0]
            change, excess = self.newton(r)
            low, high = xp.where(excess > 0, r, low), xp.where(excess > 0, high, r)
            inside = (r + change > low) & (r + change < high)
            moves = is_kept & (absolute(excess) > slack * r) & (high - low > slack * r)
            bisected = xp.where(low > 0, (low * high) ** 0.5, high / 16)
            return (xp.where(moves, xp.where(inside, r + change, bisected), r), low, high), moves.any(), state[2] + 1

        return _iterate(step, (longest, 0 * longest, longest))[0]


def _iterate(step: Any, start: Any) -> Any:
    """`step` maps (value, whether it moved, count) to the next."""
    first: Any = start, np.True_, np.int32(0)
    return while_loop(lambda state: state[1] & (state[2] < _MOST_STEPS), step, first)[0]
