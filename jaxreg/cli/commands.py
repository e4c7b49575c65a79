"""From flags to jobs and back to the terminal. Each command imports only what it uses, since loading is slow."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from jaxreg.cli.flags import as_flag, build_parser
from jaxreg.cli.options import CompareOptions, FitOptions
from jaxreg.cli.output.page import printable
from jaxreg.cli.output.paths import check_outputs
from jaxreg.core.console import encodable
from jaxreg.tables import saving
from jaxreg.tables.messages import options_spelled
from jaxreg.tables.options import DataOptions, Options, Reading

if TYPE_CHECKING:
    from jaxreg.cli.jobs import JobResult

T = TypeVar("T", bound=Options)


def execute(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. A user's mistake ends as one line on stderr."""
    parser = build_parser()
    flags = parser.parse_args(arguments)
    if flags.command is None:
        parser.print_help()
        return 2
    try:
        with options_spelled(as_flag):
            {"fit": _fit, "predict": _predict, "compare": _compare, "run": _run}[flags.command](flags)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the program reading our output has closed it, as `head` does
        return 141
    except OSError as error:
        message = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    except MemoryError:
        message = "out of memory; choose fewer columns, or a lower --degree"
    except ValueError as error:
        message = str(error)
    else:
        return 0
    _print(f"Error: {printable(message)}", error=True)
    return 1


def _fit(flags: Namespace) -> None:
    from jaxreg.cli import jobs
    from jaxreg.tables.sources.opening import open_files

    data_options, options = _from_flags(DataOptions, flags), _from_flags(FitOptions, flags)
    table = open_files(flags.file, data_options)
    check_outputs([flags.out, flags.report], table.paths)
    options.with_clusters(bool(data_options.clusters))  # refuses a mismatch before the table is read
    result, model = jobs.fit(jobs.prepare(table, data_options, options.needs_rows), options)
    if flags.out:
        model.save(flags.out)
    _write_result(result, flags)


def _compare(flags: Namespace) -> None:
    from jaxreg.cli import jobs
    from jaxreg.tables.sources.opening import open_files

    data_options, options = _from_flags(DataOptions, flags), _from_flags(CompareOptions, flags)
    table = open_files(flags.file, data_options)
    check_outputs([flags.report], table.paths)
    _write_result(jobs.compare(jobs.prepare(table, data_options, options.needs_rows), options), flags)


def _predict(flags: Namespace) -> None:
    from jaxreg.cli.output.predictions import write_predictions
    from jaxreg.tables.model import load
    from jaxreg.tables.predictor import interval_for, open_for_prediction

    model = load(flags.model)
    table = open_for_prediction(model, flags.file, _from_flags(Reading, flags))
    check_outputs([flags.out], [flags.model, *table.paths])
    for note in write_predictions(model, table, flags.out, flags.keep or (), interval_for(flags.interval, flags.level)):
        _print(printable(note), error=True)


def _run(flags: Namespace) -> None:
    from jaxreg.cli.config import run_config

    out = flags.out or Path("results", flags.config.stem)
    run_config(flags.config, out, show=lambda page: _print(page.text() + "\n"))


def _from_flags(kind: type[T], flags: Namespace) -> T:
    """Flags pass the same checks as the keys of a config."""
    given = {name: value for name in kind.__struct_fields__ if (value := getattr(flags, name, None)) is not None}
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        reason, _, key = str(error).replace("`", "").partition(" - at $.")
        raise ValueError(f"{as_flag(key, None)}: {reason.lower()}" if key else reason) from None


def _write_result(result: "JobResult", flags: Namespace) -> None:
    from jaxreg.cli.jobs import to_json

    if flags.report:
        saving.write(flags.report, result.page.html(result.charts()).encode())
    if flags.json:
        sys.stdout.buffer.write(to_json(result.json))
        sys.stdout.buffer.flush()
    else:
        _print(result.page.text())


def _print(text: str, error: bool = False) -> None:
    stream = sys.stderr if error else sys.stdout
    print(encodable(text, stream), file=stream, flush=True)
