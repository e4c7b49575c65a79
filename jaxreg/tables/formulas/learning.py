"""What a formula takes from the training rows: levels, knots and the like, and which indicators each term needs."""

import itertools
from collections.abc import Mapping

import numpy as np

from jaxreg.tables.encoding import MAX_FEATURES
from jaxreg.tables.formulas.expressions import Declared
from jaxreg.tables.formulas.parsing import ParsedFormula
from jaxreg.tables.formulas.steps import Levels, Value, as_numbers, evaluate
from jaxreg.tables.formulas.terms import Formula, Term, Variable, as_levels, errors_in
from jaxreg.tables.messages import listed


def targets_of(parsed: ParsedFormula, columns: Mapping[str, Value], training: bool) -> np.ndarray:
    """(targets, rows)."""
    values = []
    for target in parsed.targets:
        with errors_in(f"the target {target.text}"):
            values.append(as_numbers(evaluate(target.expression, columns, learn=training)))
    return np.stack(values)


def learn(parsed: ParsedFormula, columns: Mapping[str, Value], weights: np.ndarray, dropped_rows: int) -> Formula:
    """The levels of each category in `columns` must be in their order already."""
    position = {at: new for new, at in enumerate(dict.fromkeys(at for term in parsed.terms for at in term))}
    variables = [_variable(parsed.variables[at], columns, weights) for at in position]
    spanned: set[frozenset[int]] = {frozenset()} if parsed.intercept else set()
    terms = []
    for term in parsed.terms:
        if products := _products([position[at] for at in term], variables, spanned):
            terms.append(Term(":".join(parsed.variables[at].text for at in term), products))
        if len(spanned) > MAX_FEATURES:
            raise ValueError(f"the formula expands to over {MAX_FEATURES:,} features, which is the limit")
    return Formula(parsed.text, [target.text for target in parsed.targets], variables, terms, dropped_rows)


def _variable(declared: Declared, columns: Mapping[str, Value], weights: np.ndarray) -> Variable:
    with errors_in(declared.text):
        value = evaluate(declared.expression, columns, learn=True)
        if not isinstance(value, Levels) and not declared.categorical:
            return Variable(declared.text, declared.expression, len(np.atleast_2d(value)))
        codes, names = as_levels(value)
        totals = np.bincount(codes, weights, len(names))
        share = {str(name): total for name, total in zip(names, (totals / totals.sum()).tolist(), strict=True) if total}
        if len(share) == 1:
            raise ValueError(f"every row has the level {min(share)!r}, so it can have no effect")
        if declared.reference is not None and declared.reference not in share:
            raise ValueError(f"no row has the level {declared.reference!r}. The levels are {listed(map(repr, share))}")
        levels = sorted(share, key=lambda level: level != declared.reference)
        return Variable(declared.column or declared.text, declared.expression, 1, levels, [share[x] for x in levels])


def _products(term: list[int], variables: list[Variable], spanned: set[frozenset[int]]) -> list[list[tuple[int, bool]]]:
    """The columns that add to the span of the earlier terms, and no others: patsy's rule.

    A category's indicators span the constant and its contrasts with the reference. So a term spans one space of
    contrasts for each subset of its categories. It keeps those that are new, and where it keeps a subset both with and
    without some category, gives that category all its indicators instead.
    """
    categories = [at for at in term if variables[at].levels]
    numbers = frozenset(term) - set(categories)
    subsets = (each for size in range(len(categories) + 1) for each in itertools.combinations(categories, size))
    new = [each for subset in subsets if (each := numbers.union(subset)) not in spanned]
    spanned.update(new)
    products = {frozenset((at, False) for at in each): place for place, each in enumerate(new)}
    for _ in categories:  # a merger can allow another
        for short in sorted(products, key=products.__getitem__):
            longer = {
                products[long]: at for at in categories if (long := short | {(at, False)}) != short and long in products
            }
            if short in products and longer:
                at = longer[min(longer)]
                del products[short]
                products[short | {(at, True)}] = products.pop(short | {(at, False)})
    return [sorted(each, key=lambda part: term.index(part[0])) for each in sorted(products, key=products.__getitem__)]
