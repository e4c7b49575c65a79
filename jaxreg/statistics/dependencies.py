"""What was found of the dependencies among columns, and how it reads in words."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxreg.checks.labels import Names, chosen, describe_columns
from jaxreg.core.arrays import Array
from jaxreg.core.console import encodable, with_plain_symbols
from jaxreg.stored import stored

_SEVERE = 1e-3  # a relation that misses less than this leaves the single coefficients meaningless
_MOST_TERMS, _MOST_SUMS, _MOST_GROUPS = 8, 4, 10  # in print
_FEW_COLUMNS, _MOST_DROPPED = 6, 40  # if exact dependencies involve more than a few, print says only which to drop

Combination = dict[int, float]  # a multiplier for each of some columns, in the user's units


@stored
class Relation(NamedTuple):
    """X[:, column] = constant + Σⱼ termsⱼ·X[:, j], but for `residual` of its sd, which is 0 if it is exact."""

    column: int
    terms: Combination
    constant: float
    residual: float


@stored
class Dependency(NamedTuple):
    """Columns tied together by `relations`. Of their coefficients, the data fixes only the `determined` sums."""

    columns: tuple[int, ...]
    relations: tuple[Relation, ...]
    determined: tuple[Combination, ...]

    @property
    def exact(self) -> bool:
        return not any(relation.residual for relation in self.relations)


@stored
@dataclass(frozen=True, eq=False)
class Collinearity:
    """`cond` is that of the centred, scaled columns that vary: infinite if they depend on each other exactly."""

    cond: float
    dependencies: tuple[Dependency, ...]
    feature_names: Names
    # (p, m) the combinations of scaled columns that are constant. None if there are more columns than rows.
    null: Array | None = field(repr=False)

    @property
    def exact_relations(self) -> list[Relation]:
        return [each for group in self.dependencies for each in group.relations if not each.residual]

    @property
    def redundant(self) -> tuple[int, ...]:
        """The positions of the fewest columns to drop so that no exact dependence is left. The fitted values stay."""
        return tuple(sorted(relation.column for relation in self.exact_relations))

    def describe(self, coef: Array | None = None) -> str:
        """A line for each dependency. Given `coef` (p,), it also has the values of the determined sums.

        Where exact dependencies involve many columns, it names just those to drop, each as a sum of the others.
        """
        if self.null is None:
            return "There are more columns than rows, so the data alone determines no single coefficient."
        groups, exact, lines = self.dependencies, self.exact_relations, []
        if len(_columns_of(exact)) > _FEW_COLUMNS:
            groups, lines = tuple(_near_part(each) for each in groups if not each.exact), self._what_to_drop()
        lines += [_sentence(group, self.feature_names, coef) for group in groups[:_MOST_GROUPS]]
        if rest := groups[_MOST_GROUPS:]:
            columns = describe_columns([j for group in rest for j in group.columns], self.feature_names)
            lines.append(f"Further dependencies involve {columns}.")
        return with_plain_symbols("\n".join(lines)) or "No columns depend on each other."

    def _what_to_drop(self) -> list[str]:
        exact, names = sorted(self.exact_relations, key=lambda relation: relation.column), self.feature_names
        columns = describe_columns(self.redundant, names, most=_MOST_DROPPED)
        advice = f"Drop {columns}: the others then give the same fit, with no exact dependence."
        return [advice, *(f"  {_equation(relation, names, 6)}" for relation in exact[:_MOST_GROUPS])]

    def __str__(self) -> str:
        return encodable(self.describe())


def label(column: int, names: Names) -> str:
    """The name of a column, or "x3" if it has none."""
    return names[column] if names and chosen(names) else f"x{column}"


def _sentence(group: Dependency, names: Names, coef: Array | None) -> str:
    """The relations of one group, and the sums of its coefficients that the data determines."""
    subject = describe_columns(group.columns, names)
    subject = subject[0].upper() + subject[1:]
    if not group.determined:
        return f"{subject} is constant, so the data says nothing of its coefficient."
    # Show only the digits that the closest relation bears out.
    closest = min(relation.residual for relation in group.relations)
    digits = int(np.clip(-np.log10(closest + 1e-16), 3, 6))

    def determined(combination: Combination) -> str:
        value = "" if coef is None else f" = {sum(coef[j] * factor for j, factor in combination.items()):.6g}"
        return _sum({f"β[{label(j, names)}]": factor for j, factor in combination.items()}, digits) + value

    manner = "depend on each other exactly" if group.exact else "nearly depend on each other"
    equations = _some([_equation(each, names, digits) for each in group.relations[:_MOST_SUMS]], len(group.relations))
    sums = _some([determined(each) for each in group.determined[:_MOST_SUMS]], len(group.determined))
    multipliers = {f"{factor:.{digits}g}" for factor in group.determined[0].values()}
    what = "these sums" if group.determined[1:] else "the sum" if multipliers == {"1"} else "this combination"
    if max(relation.residual for relation in group.relations) < _SEVERE:
        return f"{subject} {manner} ({equations}). Only {what} of their coefficients can be trusted: {sums}."
    return f"{subject} {manner} ({equations}). The data fixes {what} of their coefficients better than each: {sums}."


def _equation(relation: Relation, names: Names, digits: int) -> str:
    left = label(relation.column, names)
    right = _sum({label(j, names): factor for j, factor in relation.terms.items()}, digits, relation.constant) or "0"
    return f"{left} ≈ {right}, to {relation.residual:.0e} of its sd" if relation.residual else f"{left} = {right}"


def _columns_of(relations: Iterable[Relation]) -> set[int]:
    return {j for relation in relations for j in (relation.column, *relation.terms)}


def _near_part(group: Dependency) -> Dependency:
    """The group without its exact relations."""
    columns = _columns_of(near := tuple(relation for relation in group.relations if relation.residual))
    return Dependency(tuple(sorted(columns)), near, tuple(each for each in group.determined if columns & each.keys()))


def _some(shown: list[str], count: int) -> str:
    return "; ".join(shown) + (f"; and {count - len(shown)} more" if count > len(shown) else "")


def _sum(terms: dict[str, float], digits: int, constant: float = 0) -> str:
    parts = [f"{constant:.{digits}g}"] if constant else []
    for name, factor in list(terms.items())[:_MOST_TERMS]:
        size = f"{abs(factor):.{digits}g}"
        sign = ("- " if parts else "-") if factor < 0 else ("+ " if parts else "")
        parts.append(f"{sign}{'' if size == '1' else size + '·'}{name}")
    return " ".join(parts) + (f" + {len(terms) - _MOST_TERMS} more terms" if len(terms) > _MOST_TERMS else "")
