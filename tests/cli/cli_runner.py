"""The command line, run in this process."""

import contextlib
import io
import json
from typing import NamedTuple

import polars as pl

from jaxreg.cli.commands import execute


class Result(NamedTuple):
    status: int
    out: str
    err: str


def invoke(*arguments):
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="") for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = execute(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return Result(status, *(stream.detach().getvalue().decode() for stream in (out, err)))


def succeed(*arguments):
    result = invoke(*arguments)
    assert result.status == 0, result.err
    return result


def fail(*arguments):
    """The one line that a mistake gets."""
    result = invoke(*arguments)
    assert result.status != 0
    assert result.out == ""
    [line] = result.err.splitlines()
    return line


def fit(file, *flags, target="y"):
    result = succeed("fit", file, "--target", target, "--json", *flags)
    assert result.err == ""
    return json.loads(result.out)


def predict(model, file):
    return pl.read_csv(succeed("predict", model, file).out.encode())["prediction"].to_numpy()


def save(path, **columns):
    pl.DataFrame(columns).write_csv(path)
    return path
