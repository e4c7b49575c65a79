"""The commands' flags. Each has the name of the config key that it sets."""

import argparse
import shlex
from pathlib import Path
from typing import Any, NoReturn, get_args

import jaxreg
from jaxreg.cli.options import Covariance
from jaxreg.tables.messages import OptionValue
from jaxreg.tables.options import DateOrder, Decimal, IntervalKind, Missing, ModelName

_COLUMNS: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "COL"}
_VALUES: dict[str, Any] = _COLUMNS | {"metavar": "[COL=]VALUE"}
_TABLE = "FILE... (--target COL | --formula 'Y ~ TERMS')"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See '{self.prog} --help'.\n")


def as_flag(name: str, value: OptionValue) -> str:
    """An option as it is typed in a shell."""
    flag = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return flag
    return shlex.join([flag, *([value] if isinstance(value, str) else value)])


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxreg", description="Linear regression from a table.")
    parser.add_argument("--version", action="version", version=f"jaxreg {jaxreg.__version__}")
    commands = parser.add_subparsers(dest="command", title="commands")

    def command(name: str, purpose: str, usage: str) -> argparse.ArgumentParser:
        usage = f"jaxreg {name} {usage} [options]"
        return commands.add_parser(name, help=purpose, description=purpose, usage=usage, allow_abbrev=False)

    fit = command("fit", "Fit a model, and measure it on held-out rows.", _TABLE)
    _add_table(fit)
    _add_model(fit, "NUMBER|cv|1se", "the strength of the penalty (default: cv; 0 for huber and quantile)")
    add = fit.add_argument_group("standard errors (without a penalty)").add_argument
    add("--cov", type=_covariance, choices=get_args(Covariance), help="default: classical, or cluster with --clusters")
    add("--clusters", "--cluster", **_COLUMNS, help="rows that share a value of one or two columns may be correlated")
    add("--lags", type=int, metavar="N", help="how many rows apart newey-west looks")
    add = fit.add_argument_group("validation (default: 10 shuffled folds)").add_argument
    add("--folds", type=int, metavar="N", help="how many folds or spans, from 2 to 100")
    add("--seed", type=int, metavar="N", help="shuffles the rows or the groups (default: 0)")
    add("--order-by", metavar="COL", help="predict later rows from earlier ones, by this date or number")
    add("--group", metavar="COL", help="hold out whole groups of this column")
    _add_output(fit).add_argument("--out", type=Path, metavar="MODEL.json", help="save the model")
    _add_reading(fit)

    predict = command("predict", "Write a CSV with a prediction for each row.", "MODEL.json FILE...")
    predict.add_argument("model", type=Path, metavar="MODEL.json", help="a model saved by fit --out")
    _add_files(predict)
    predict.add_argument("--out", type=Path, metavar="FILE", help="write here instead of to stdout")
    predict.add_argument("--keep", **_COLUMNS, help="copy these columns, such as an id, to the output")
    add, kinds = predict.add_argument, get_args(IntervalKind)
    add(
        "--interval", nargs="?", const=kinds[0], choices=kinds, help="add bounds: on a new value (default), or the mean"
    )
    add("--level", type=float, metavar="SHARE", help="the probability that the bounds hold (default: 0.95)")
    _add_reading(predict)

    compare = command("compare", "Solve one problem with every solver that applies.", _TABLE)
    _add_table(compare)
    _add_model(compare, "NUMBER", "the strength of the penalty").add_argument(
        "--optimizers",
        type=lambda names: names.split(","),
        metavar="NAME,...",
        help="from gd, accelerated, momentum, adam and lbfgs (default: gd,accelerated,adam)",
    )
    _add_output(compare)
    _add_reading(compare)

    run = command("run", "Do the jobs in a TOML file, and save the results with figures.", "CONFIG")
    run.add_argument("config", type=Path, metavar="CONFIG")
    run.add_argument("--out", type=Path, metavar="DIR", help="where to write (default: results/<the config's name>)")
    return parser


def _add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="+", metavar="FILE", help="CSV, TSV, Parquet or Excel; several files or a glob")


def _add_table(parser: argparse.ArgumentParser) -> None:
    _add_files(parser)
    columns = parser.add_argument_group("columns (a list takes spaces or commas)")
    add, add_either = columns.add_argument, columns.add_mutually_exclusive_group(required=True).add_argument
    add_either("--target", metavar="COL", help="the column to predict")
    add_either("--formula", metavar="'Y ~ TERMS'", help="the target and the features, as in 'log(price) ~ area * town'")
    add("--features", **_COLUMNS, help="use only these")
    add("--drop", **_COLUMNS, help="leave these out")
    add("--categorical", **_COLUMNS, help="treat these as categories")
    add("--numeric", **_COLUMNS, help="treat these as numbers, and any letters in them as a unit")
    add("--ignore-case", **_COLUMNS, help="in these, Leeds and LEEDS are one level")
    add("--match-case", **_COLUMNS, help="in these, Aa and AA are two levels")
    add("--real-values", **_VALUES, help="these look like codes for missing values, but are not")
    add("--weights", metavar="COL", help="each row's weight")
    add("--log-target", action="store_true", help="fit the logarithm of the target")
    add("--degree", type=int, metavar="N", help="add powers and products of the numbers, up to this degree")
    add("--missing", choices=get_args(Missing), help="fill a missing number with the mean (default), or drop its row")


def _add_model(parser: argparse.ArgumentParser, lam_form: str, lam_help: str) -> Any:
    group = parser.add_argument_group("model")
    group.add_argument("--model", choices=get_args(ModelName), help="default: ols")
    group.add_argument("--lam", type=_number_or_cv if "cv" in lam_form else float, metavar=lam_form, help=lam_help)
    group.add_argument(
        "--l1-ratio", type=float, metavar="SHARE", help="of L1 (default: from the target's sd; huber 0, quantile 1)"
    )
    group.add_argument(
        "--q", type=float, metavar="SHARE", help="of the rows that lie under a quantile fit (default: 0.5)"
    )
    return group


def _add_output(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("output")
    group.add_argument("--report", type=Path, metavar="REPORT.html", help="write one HTML page, with figures")
    group.add_argument("--json", action="store_true", help="print only JSON")
    return group


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading (only where the file leaves doubt)").add_argument
    add("--separator", metavar="CHAR", help="between fields, such as ';' or tab")
    add("--encoding", metavar="NAME", help="if not UTF-8, UTF-16 or Windows-1252")
    add("--decimal", choices=get_args(Decimal), help="the decimal mark")
    add("--dates", choices=get_args(DateOrder), help="how to read 01/02/2024")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--missing-codes", **_VALUES, help="these stand for a missing value, such as -999 or age=unknown")


def _covariance(text: str) -> str:
    return text.upper() if text.lower().startswith("hc") else text


def _number_or_cv(text: str) -> float | str:
    try:
        return text if text in ("cv", "1se") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number, cv or 1se, not {text!r}") from None
