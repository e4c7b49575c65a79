"""`jaxreg run`: a typed TOML file in place of flags."""

import glob
from collections.abc import Callable
from pathlib import Path

import msgspec

from jaxreg.cli import jobs
from jaxreg.cli.datasets import Dataset
from jaxreg.cli.options import CompareOptions, FitOptions, PathOptions
from jaxreg.cli.output.page import Page, Section
from jaxreg.cli.output.paths import check_outputs
from jaxreg.cli.output.predictions import write_predictions
from jaxreg.tables import saving
from jaxreg.tables.model import load
from jaxreg.tables.options import DataOptions, IntervalKind, Options, Reading
from jaxreg.tables.predictor import interval_for, open_for_prediction
from jaxreg.tables.sources.opening import find_files, open_files, open_frame
from jaxreg.tables.sources.table import Table

Patterns = str | tuple[str, ...]


class Data(DataOptions, frozen=True):
    file: Patterns = ()
    dataset: Dataset | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.file) == (self.dataset is not None):
            raise ValueError("give either `file` or `dataset`")


class Predict(Reading, frozen=True, kw_only=True):
    file: Patterns
    model: str | None = None  # None: the one that [fit] makes
    keep: tuple[str, ...] = ()
    interval: IntervalKind | None = None
    level: float | None = None


class Config(Options, frozen=True):
    data: Data | None = None
    compare: CompareOptions | None = None
    path: PathOptions | None = None
    fit: FitOptions | None = None
    predict: Predict | None = None

    def __post_init__(self) -> None:
        trains = bool(self.compare or self.path or self.fit)
        if not (trains or self.predict):
            raise ValueError("there is nothing to do: add [fit], [compare], [path] or [predict]")
        if trains != bool(self.data):
            raise ValueError("[data] goes with [fit], [compare] or [path]: give both or neither")
        if self.predict and bool(self.predict.model) == bool(self.fit):
            raise ValueError("[predict] needs either a `model` file or a [fit] section")


def read_config(path: Path) -> Config:
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=Config)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ValueError(f"{path}: {str(error).replace('`$.', '`')}") from None


def run_config(path: Path, out: Path, show: Callable[[Page], None]) -> None:
    """Do each section's job, and write what it gives into the folder `out`."""
    config = read_config(path)
    data, predict = config.data, config.predict
    table = data and _open_data(data, path.parent)
    new_files = _find(predict.file, path.parent) if predict else []
    model_file = path.parent / Path(predict.model).expanduser() if predict and predict.model else None
    model = model_file and load(model_file)
    inputs = [path, *filter(None, [model_file]), *(table.paths if table else ()), *new_files]
    written = []

    def output(name: str) -> Path:
        out.mkdir(parents=True, exist_ok=True)
        check_outputs([out / name], inputs)
        written.append(name)
        return out / name

    job_results: dict[str, jobs.JobResult] = {}
    if data and table:
        prepared = jobs.prepare(table, data, any(job and job.needs_rows for job in (config.fit, config.compare)))
        if config.compare:
            job_results["compare"] = jobs.compare(prepared, config.compare)
        if config.path:
            job_results["path"] = jobs.path(prepared, config.path)
        if config.fit:
            job_results["fit"], model = jobs.fit(prepared, config.fit)
            model.save(output("model.json"))
    for job, result in job_results.items():
        show(result.page)
        charts = result.charts()
        saving.write(output(f"{job}.html"), result.page.html(charts).encode())
        for chart in charts:
            saving.write(output(f"{job}-{chart.name}.png"), chart.render("png"))
    results = {job: result.json for job, result in job_results.items()}
    notes = []
    if predict and model:
        new_rows = open_for_prediction(model, new_files, predict)
        interval = interval_for(predict.interval, predict.level)
        notes = write_predictions(model, new_rows, output("predictions.csv"), predict.keep, interval)
        results["predict"] = {"notes": notes}
    saving.write(output("results.json"), jobs.to_json(results))
    show(Page(f"Wrote to {out}: {', '.join(written)}", [Section("Predictions", notes)]))


def _open_data(data: Data, folder: Path) -> Table:
    if data.dataset is None:
        return open_files(_find(data.file, folder), data)
    return open_frame(data.dataset.frame(), data, f"the {type(data.dataset).__name__.lower()} data")


def _find(patterns: Patterns, folder: Path) -> list[Path]:
    """Paths in a config start from its own folder."""
    paths = [Path(each).expanduser() for each in ([patterns] if isinstance(patterns, str) else patterns)]
    if not paths:
        raise ValueError("`file` is an empty list")
    return find_files([folder / x if (folder / x).exists() else glob.escape(str(folder)) / x for x in paths])
