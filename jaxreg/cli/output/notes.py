"""What a user should be told: what was done to the data, and what looks wrong with the fit."""

import re
from collections import defaultdict

import numpy as np

from jaxreg.cli.fitting import EvaluatedFit
from jaxreg.tables.encoding import Date
from jaxreg.tables.messages import counted, listed, option
from jaxreg.tables.training.table import TrainingTable
from jaxreg.tables.training.whole import WholeTable

_NEAR_EXACT = 1e-3  # of the baseline's squared error
_WIDE_GAP = 1.5  # held-out over training squared error
_ROWS_PER_FEATURE = 10  # with more rows, overfitting explains a ratio of at most (n + p) / (n − p) = 1.2
_MINOR_EFFECT = 0.05  # of the largest coefficient × sd


def data_notes(training: TrainingTable) -> list[str]:
    encoding, roles = training.encoding, training.roles
    notes = [f"Dropped {counted(count, 'row')} with {reason}." for reason, count in (+training.scanner.dropped).items()]
    if isinstance(training, WholeTable) and training.gaps:
        notes.append(f"The gaps are in {training.describe_gaps()}.")
    if any(part.header_in_doubt for part in training.table.parts):
        notes.append("Took the numbers in the first row for names. If they are data, pass --no-header.")
    if codes := training.options.missing_codes:
        notes.insert(0, f"Read as missing: {listed(map(str, codes))}.")
    by_reason = defaultdict(list)
    for name, reason in training.left_out().items():
        by_reason[reason].append(name)
    notes += [f"Left out {listed(names)}: {reason}." for reason, names in by_reason.items()]
    if categories := [x for x in encoding.formula.variables if x.levels] if encoding.formula else encoding.categories:
        against = ", against " if training.intercept else ", the first "
        columns = listed(f"{x.name} ({len(x.levels)} levels{against}{x.levels[0] or 'missing'})" for x in categories)
        notes.append(f"Made indicators of {columns}.")
    if units := [f"{name} ({unit})" for name, unit in training.scanner.reader.units.items() if unit]:
        notes.append(f"Read as numbers, each in its unit: {listed(units)}.")
    if dates := [column.name for column in encoding.numbers if isinstance(column, Date)]:
        notes.append(f"Turned dates into days since 1970: {listed(dates)}.")
    if training.statistics.missing:
        columns = listed(f"{name} ({counted(count, 'row')})" for name, count in training.statistics.missing.items())
        notes.append(f"Filled missing numbers with the mean, and added an indicator: {columns}.")
    if encoding.degree > 1 and encoding.numbers:
        notes.append(f"Added the powers and products of the numbers, up to degree {encoding.degree}.")
    if roles.weights:
        notes.append(f"Weighted the rows by {roles.weights}.")
    if training.options.log_target:
        notes.append(f"Fitted log({roles.target}). Errors are on that scale; predictions are turned back by exp.")
    return notes


def advice(training: TrainingTable, fitted: EvaluatedFit, effects: np.ndarray) -> list[str]:
    """`effects` (p,) is each coefficient times its feature's sd."""
    trained, held_out, baseline = np.square(fitted.errors)
    notes, key = [], training.roles.order_by or training.roles.group
    if held_out < _NEAR_EXACT * baseline:
        sources = [feature.columns for feature in training.encoding.features()]
        ranked = np.argsort(-abs(effects))[: (abs(effects) >= _MINOR_EFFECT * abs(effects).max()).sum()]
        columns = listed(dict.fromkeys(column for j in ranked for column in sources[j]))
        notes.append(
            f"The fit is near-exact, even on held-out rows, and rests on {columns}. That is usually a leak: "
            f"--drop any column that is computed from {training.target}, or is not known before it."
        )
    elif held_out > _WIDE_GAP * trained and key and training.n_rows > _ROWS_PER_FEATURE * len(effects):
        notes.append(
            "The held-out error is well above the training error, with too few features for noise to explain it: "
            f"{training.target} changes with {key} in a way that the features miss."
            + (f" The model does no better than the {fitted.constant}." if held_out >= baseline else "")
        )
    elif held_out > _WIDE_GAP * trained and not fitted.lam:
        penalised = "--model lasso or --model ridge" if fitted.measure == "RMSE" else "--lam cv"
        notes.append(
            "The held-out error is well above the training error, so the model is fitting noise. "
            f"That calls for a penalty: try {penalised}."
        )
    elif held_out >= baseline:
        notes.append(f"On held-out rows the model does no better than the {fitted.constant}.")
    if (dates := training.roles.dates) and not key:
        notes.append(
            f"The rows were shuffled for validation, though the table has dates. If the model is to predict "
            f"later rows, the held-out error flatters it: pass {option('order_by', dates[0])}."
        )
    if identifiers := [x.name for x in training.encoding.numbers if re.search(r"(?i)(^|[ _.])id$", x.name)]:
        notes.append(f"An identifier seems to be used as a number: {listed(identifiers)}. --drop leaves it out.")
    return notes + fitted.warnings
