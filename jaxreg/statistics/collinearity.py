"""Find which columns depend on each other, exactly or nearly, and what the data determines in spite of it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxreg.core.arrays import Array, absolute
from jaxreg.core.linalg import solve_triangle
from jaxreg.core.rank import null_space
from jaxreg.data.factor import triangularise
from jaxreg.data.sample import Sample
from jaxreg.solvers.direct.redundant import pivot_rows
from jaxreg.statistics.dependencies import Collinearity, Combination, Dependency, Relation

# A unit combination of scaled columns with a smaller sd is a near dependence; its condition index is over 30.
NEARLY = 1 / 30


def diagnose(sample: Sample, r: Array | None = None) -> Collinearity:
    """Diagnose concrete data. `r` is `sample.factor().r`, if the caller has it already."""
    names, p = sample.settings.names, len(sample.scale)
    if sample.by_columns:
        return Collinearity(np.inf, (Dependency(tuple(range(p)), (), ()),), names, None)
    r = np.asarray(sample.factor().r if r is None else r, float)
    kept, constant = np.flatnonzero(sample.varies), np.flatnonzero(~sample.varies)
    singular = np.linalg.svd(r[:, kept], compute_uv=False) if len(kept) else np.ones(1)
    if not len(constant) and singular[-1] > max(NEARLY, sample.noise.max()):
        return Collinearity(float(singular[0] / singular[-1]), (), names, np.zeros((p, 0)))
    exact, near = _ScaledRelations(constant, np.zeros((len(constant), p))), _ScaledRelations(kept[:0], np.zeros((0, p)))
    if singular[-1] <= sample.noise[kept].max(initial=0):  # otherwise nothing is lost in rounding
        exact = _ScaledRelations(
            *map(np.concatenate, zip(exact, _exact_relations(r, kept, sample.noise, singular), strict=True))
        )
    if singular[-1] < NEARLY:
        near = _near_relations(r, np.setdiff1d(kept, exact.columns))

    relations = [
        *_in_user_units(sample, exact, np.zeros(len(exact.columns))),
        *_in_user_units(sample, near, near.residual_sd(r)),
    ]
    # A column that is a sum of others passes its coefficient on to them.
    passed_on = np.concatenate([exact.terms + exact.terms[:, near.columns] @ near.terms, near.terms])
    groups = _groups(relations, passed_on * _unit_ratios(sample, [each.column for each in relations]))
    cond = np.inf if len(exact.columns) > len(constant) else float(singular[0] / singular[-1])
    return Collinearity(cond, groups, names, exact.combinations())


class _ScaledRelations(NamedTuple):
    """Each of some scaled columns as a sum of others."""

    columns: Array  # (m,)
    terms: Array  # (m, p)

    def combinations(self) -> Array:
        """(p, m) each column less its terms."""
        combinations = -self.terms.T
        combinations[self.columns, np.arange(len(self.columns))] = 1
        return combinations

    def residual_sd(self, r: Array) -> Array:
        """(m,) the sd of what each sum misses."""
        return np.linalg.norm(r @ self.combinations(), axis=0)


def _exact_relations(r: Array, kept: Array, noise: Array, singular: Array) -> _ScaledRelations:
    """By the solver's own rule for rank, so that the two agree."""
    basis = null_space(np.asarray(np.linalg.qr(r[:, kept], mode="r")), np.asarray(noise[kept], float))[0]
    basis = basis[:, basis.any(axis=0)]
    pivots = pivot_rows(basis)
    terms = np.zeros((len(pivots), len(r)))
    terms[:, kept] = -np.linalg.solve(basis[pivots].T, basis.T)
    terms[:, kept[pivots]] = 0
    # Rounding leaves traces of one dependence in another, as large as the noise over the next singular value.
    rounding = 8 * noise.max() / singular[max(len(kept) - len(pivots) - 1, 0)]
    terms *= abs(terms) > np.minimum(rounding, 1e-2 * abs(terms).max(axis=0, initial=0))
    scaled = _ScaledRelations(kept[pivots], terms)
    # A near dependence close by spoils the multipliers, which are accurate again on their own columns.
    for i in np.flatnonzero(scaled.residual_sd(r) > noise @ absolute(scaled.combinations()) / 16):
        used = np.flatnonzero(terms[i])
        terms[i, used] = np.linalg.lstsq(r[:, used], r[:, scaled.columns[i]])[0]
    return scaled


def _near_relations(r: Array, kept: Array) -> _ScaledRelations:
    variances, combinations = np.linalg.eigh(r[:, kept].T @ r[:, kept])  # squaring loses nothing near NEARLY
    columns = kept[pivot_rows(combinations[:, variances < NEARLY**2])]
    others = np.setdiff1d(kept, columns)
    scaled = _ScaledRelations(columns, np.zeros((len(columns), len(r))))
    scaled.terms[:, others] = solve_triangle(*triangularise(r[:, others], r[:, columns])[:2]).T
    # A term smaller than what the whole sum misses is chance, not structure.
    size = absolute(scaled.terms)
    least = np.minimum(scaled.residual_sd(r), size.max(axis=1) / 10)
    return scaled._replace(terms=scaled.terms * (size >= least[:, None]))


def _unit_ratios(sample: Sample, columns: Iterable[Any]) -> Array:
    """(m, p) what turns the terms of these scaled columns into the user's units."""
    return sample.scale[list(columns), None] / sample.scale


def _in_user_units(sample: Sample, scaled: _ScaledRelations, residuals: Array) -> Iterator[Relation]:
    """With the constant that centring took out. `residuals` (m,) is the sd of what each relation misses."""
    mean, size = sample.moments.x_mean, absolute(sample.moments.x_mean) + sample.scale
    all_terms = scaled.terms * _unit_ratios(sample, scaled.columns)
    for column, terms, residual in zip(scaled.columns, all_terms, residuals, strict=True):
        constant = mean[column] - terms @ mean
        # What a near relation misses, or what rounding in the multipliers makes of the means, is no constant.
        rounding = residual * sample.scale[column] + sample.noise[terms != 0].max(initial=0) * (abs(terms) @ size)
        yield Relation(
            int(column), _nonzero(terms), float(constant) if abs(constant) > rounding else 0.0, float(residual)
        )


def _groups(relations: list[Relation], passed_on: Array) -> tuple[Dependency, ...]:
    """Gather the relations that share a column. Row i of `passed_on` (m, p) belongs to relation i."""
    group_of = np.arange(passed_on.shape[1])
    for relation in relations:
        group_of[np.isin(group_of, group_of[list(relation.terms)])] = group_of[relation.column]
    solved_for = np.array([relation.column for relation in relations], int)
    groups = []
    for group in set(group_of[solved_for]):
        columns, members = np.flatnonzero(group_of == group), np.flatnonzero(group_of[solved_for] == group)
        determined = [
            {j: 1.0} | {int(solved_for[i]): factor for i, factor in _nonzero(passed_on[:, j]).items()}
            for j in np.setdiff1d(columns, solved_for).tolist()
        ]
        groups.append(Dependency(tuple(columns.tolist()), tuple(relations[i] for i in members), tuple(determined)))
    return tuple(sorted(groups, key=lambda group: (not group.exact, group.columns)))


def _nonzero(vector: Array) -> Combination:
    places = np.flatnonzero(vector)
    return dict(zip(places.tolist(), vector[places].tolist(), strict=True))
