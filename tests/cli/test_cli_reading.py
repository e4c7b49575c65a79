"""Files as people save them give the same rows, or a message that names the cause."""

import datetime
import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxreg.tables.options import DataOptions
from jaxreg.tables.sources import delimited
from jaxreg.tables.sources.layout import find_layout
from jaxreg.tables.sources.opening import open_files
from jaxreg.tables.training.table import TrainingTable

CLEAN = "size,city,y\n1234.5,Köln,1.5\n22.25,Bonn,-2\n3,Köln,3\n4,Bonn,8\n"
FEATURES = {"size": [1234.5, 22.25, 3, 4], "city=köln": [1, 0, 1, 0], "y": [1.5, -2, 3, 8]}
SEMICOLONS = CLEAN.replace(",", ";")
LINES = CLEAN.splitlines()


def encoded(path, **settings):
    options = DataOptions(**settings)
    training = TrainingTable(open_files([path], options), options)
    assert not list(training.first_pass())
    rows = training.encode(training.sample(10**6))
    columns = {name.lower(): list(values) for name, values in zip(training.names, rows.X.T, strict=True)}
    return columns | {"y": list(rows.y)}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return encoded(tmp_path / name, **settings)

    return read


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "  "),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("22.25", '"22,25"').replace("1.5", '"1,5"'),
    "bom": CLEAN.encode("utf-8-sig"),
    "bom and quotes": CLEAN.replace("size", '"size"').encode("utf-8-sig"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308", 1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final newline": CLEAN.rstrip(),
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-01-01\nRows,4\n" + CLEAN,
    "title and decimal commas": "Sales, 2024\n" + SEMICOLONS.replace(".", ","),
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n3", "\n\n  \n,,\n3") + "\n\n",
    "padding": CLEAN.replace(",", " , "),
    "space before quotes": CLEAN.replace(",Köln", ', "Köln"'),
    "capitals": CLEAN.replace("size,city,y", "SIZE ,City, Y"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": "\n".join([LINES[0], *(line + "," for line in LINES[1:])]),
    "trailing separator in the header": CLEAN.replace("y\n", "y,\n"),
    "typographic minus": CLEAN.replace("-", "−"),
    "row names": "\n".join(f'"{i or ""}",{line}' for i, line in enumerate(LINES)),
    "row names and a short header": "\n".join(f'"{i}",{line}' if i else line for i, line in enumerate(LINES)),
    "no target": CLEAN + "5,Ulm,NA\n6,Ulm,?\n7,Ulm,\n",
    "notes": "\n".join(map(",".join, zip(LINES, ["note", '"a\nb"', '5" pipe', '"c, d"', "e"], strict=True))),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_ordinary_variations_give_the_same_rows(read, content):
    assert read(content) == FEATURES


@pytest.mark.parametrize("name", ["clean", "empty rows", "decimal commas", "utf-16"])
def test_block_size_does_not_matter(read, monkeypatch, name):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 3)
    assert read(SAME[name]) == FEATURES


def test_cell_of_several_lines_is_not_cut_between_blocks(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 3)
    assert read('t,y\n"a\n\nb",1\nc,2\n"a b",3\n') == {"t=c": [0, 1, 0], "y": [1, 2, 3]}


def test_gzip_parquet_and_awkward_paths(read, tmp_path):
    assert read(gzip.compress(CLEAN.encode()), "table.csv.gz") == FEATURES
    assert read(CLEAN, "it's [a] *.CSV") == FEATURES
    pl.read_csv(CLEAN.encode()).write_parquet(tmp_path / "[t].parquet")
    assert encoded(tmp_path / "[t].parquet") == FEATURES


def test_glob_matches_columns_by_name_and_reads_each_file_its_own_way(tmp_path):
    (tmp_path / "part1.csv").write_text("\n".join(LINES[:3]), encoding="utf-8")
    (tmp_path / "part2.csv").write_text("Y;City;Size\n3,0;Köln;3\n8,0;Bonn;4\n", encoding="cp1252")
    assert encoded(tmp_path / "part*.csv") == FEATURES


REFUSED = {
    "short row": (CLEAN.replace("3,Köln,3", "3,Köln"), "line 4 has 2 fields, but the header has 3"),
    "short row with quotes": (CLEAN.replace("3,Köln,3", '3,"Köln,3"'), "line 4 has 2 fields"),
    "long row": (CLEAN.replace("3,Köln,3", "3,Köln,3,9"), "line 4 has 4 fields"),
    "open quote": (CLEAN.replace("Köln,3", 'Köln,"3'), "line 4 has a quotation mark out of place"),
    "stray word": ("Title\n" + CLEAN.replace("22.25", "ten"), "line 4, column 'size': 'ten' is not a number"),
    "word in the target": (CLEAN.replace("-2", "#DIV/0!"), "line 3, column 'y': '#DIV/0!' is not a number"),
    "infinity": (CLEAN.replace("22.25", "inf"), "line 3, column 'size': 'inf' is not a finite"),
    "two decimal marks": ("x;y\n1,5;1\n2,5;2\n3.5;4\n", "line 4, column 'x': '3.5' is not a number with a"),
    "thousands or decimals": ("x;y\n1.234;1\n2.500;2\n", "line 2, column 'x'.*Pass decimal="),
    "day or month": ("x,y\n01/02/2024,1\n03/04/2024,2\n", "line 2, column 'x'.*Pass dates="),
    "impossible date": ("x,y\n2024-01-01,1\n2024-02-30,2\n2024-03-01,2\n", "line 3.*'2024-02-30' is not a"),
    "short header": ("x,y\n1.5,2,3\n2.5,3,4\n", "the header has 2 names but the rows have 3 fields"),
    "totals": (CLEAN + "1263.75,Total,10.5\n", "line 6 holds the totals"),
    "same name twice": (CLEAN.replace("city", "size"), "two columns named 'size'"),
    "mistyped column": (CLEAN.replace(",y", ",yy"), "no column 'y'. Did you mean 'yy'"),
    "header only": (LINES[0], "no rows below its header"),
    "empty": ("", "the file is empty"),
    "utf-16 without a bom": (CLEAN.encode("utf-16-le"), 'encoding="utf-16-le"'),
    "too many columns": ("y" + ",x" * 50_000 + "\n", "50,001 columns; the limit is 50,000"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_doubtful_files_are_refused_with_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("version", [114, 118])
@pytest.mark.parametrize("encoding", [None, "cp1252", "latin-1", "utf-16"])
def test_a_binary_file_is_not_blamed_on_its_encoding(tmp_path, version, encoding):
    pd.DataFrame({"x": np.arange(500) / 7, "y": np.arange(500)}).to_stata(tmp_path / "t.dta", version=version)
    with pytest.raises(ValueError, match=r"binary file, not text; save the table as CSV or Parquet$"):
        encoded(tmp_path / "t.dta", encoding=encoding)


def test_line_numbers_hold_across_blocks(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 20)
    with pytest.raises(ValueError, match="line 43, column 'x': 'oops'"):
        read("x,y\n" + "1,2\n" * 20 + "\n" + "1,2\n" * 20 + "oops,2\n")


@pytest.mark.parametrize("cell", ["12abc", "1 2", '"1,5"', "1.2.3", "0x10", "1e", "inf"])
def test_late_blocks_are_read_as_strictly_as_the_first(read, monkeypatch, cell):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 20)
    rows = "x,y\n" + "1.5,2\n" * 100
    assert read(rows + "NA,2\n")["x (missing)"][-1] == 1
    with pytest.raises(ValueError, match="line 102, column 'x'"):
        read(rows + cell + ",2\n")


def test_column_that_starts_empty_is_still_used(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 3)
    assert read("x,y\n,1\n,2\n2,3\n4,4\n")["x"] == [3, 3, 2, 4]


def test_options_settle_what_a_file_leaves_open(read):
    assert read("x;y\n1.234;1\n2.500;2\n", decimal="comma")["x"] == [1234, 2500]
    assert read("x;y\n1.234;1\n2.500;2\n", decimal="point")["x"] == [1.234, 2.5]
    assert read("x,y\n01/02/1970,1\n02/01/1970,2\n", dates="day-first")["x"] == [31, 1]
    assert read("x,y\n01/02/1970,1\n02/01/1970,2\n", dates="month-first")["x"] == [1, 31]
    assert "x=я" in read("x,y\nб,1\nя,2\nя,3\n".encode("cp1251"), encoding="cp1251")


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M",
        "%Y/%m/%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d %b %Y %H:%M",
        '"%B %d, %Y %H:%M"',
    ],
)
def test_dates_become_days_since_1970(read, form):
    times = [datetime.datetime(2024, 1, 2, 0, 30), datetime.datetime(2023, 12, 31, 18)]
    days = [(time - datetime.datetime(1970, 1, 1)) / datetime.timedelta(days=1) for time in times]
    text = "x,y\n" + "".join(f"{time.strftime(form)},1\n" for time in times)
    np.testing.assert_allclose(read(text)["x"], days, rtol=1e-15)


def test_time_zones_and_typed_dates(read, tmp_path):
    assert read("x,y\n1970-01-02T06:00+06:00,1\n1970-01-02T08:30-03:30,2\n")["x"] == [1, 1.5]
    days = [datetime.date(1970, 1, 2), datetime.date(1970, 2, 1)]
    pl.DataFrame({"x": days, "y": [1, 2]}).write_parquet(tmp_path / "t.parquet")
    assert encoded(tmp_path / "t.parquet")["x"] == [1, 31]


def test_missing_values_get_the_weighted_mean_and_a_flag(read):
    table = "x,kind,w,y\n1,None,3,1\nNA,a,1,2\n5,,1,3\n9,a,0,4\n"
    assert read(table, weights="w") == {
        "x": [1, 2, 5],
        "x (missing)": [0, 1, 0],
        "kind=a": [0, 1, 0],
        "kind=(missing)": [0, 0, 1],
        "y": [1, 2, 3],
    }
    assert read(table, missing="drop", features=("x",)) == {"x": [1, 5, 9], "y": [1, 3, 4]}


def test_categorical_codes_and_true_false_have_one_spelling(read):
    table = "code,ok,y\n20,TRUE,1\n20.0,true,2\n60,False,3\n"
    assert read(table, categorical=("code",)) == {"code=60": [0, 0, 1], "ok=true": [1, 1, 0], "y": [1, 2, 3]}


def test_commas_in_names_and_numbers_are_not_the_separator(read):
    assert read("a, m;b, m;y\n1,5;2,5;3\n2,5;1,1;4\n") == {"a, m": [1.5, 2.5], "b, m": [2.5, 1.1], "y": [3, 4]}


def test_a_mark_in_every_text_is_not_the_separator(read):
    assert read("Report\ntags,y\na|b,1\na|c,2\na|b,3,\n") == {"tags=a|c": [0, 1, 0], "y": [1, 2, 3]}


@pytest.mark.parametrize("rows", [4, 60])
def test_a_mark_on_each_line_of_a_cell_is_not_the_separator(read, rows):
    assert read("x,note,y\n" + '1,"a; b\nc; d",2\n' * rows) == {"x": [1] * rows, "y": [2] * rows}


def test_a_very_long_header_above_decimal_commas():
    names = [f"column{j}" for j in range(15_000)]
    assert find_layout(";".join(names) + ("\n" + ";".join(["1,5"] * 15_000)) * 3, None) == (";", names, 1)


def test_two_marks_that_fit_equally_well_are_a_doubt(read):
    with pytest.raises(ValueError, match="say which with `separator`"):
        read("a|b;y\n1|2;3\n4|5;6\n")


def test_names_are_not_patterns(read):
    columns = read("^a.*$,*,y\n?,a,1\n2,b,2\n4,a,3\n")
    assert list(columns.values()) == [[3, 2, 4], [1, 0, 0], [0, 1, 0], [1, 2, 3]]


def test_too_many_features_are_refused_before_they_are_built(read):
    with pytest.raises(ValueError, match="expand to 501,500 features; the limit is 100,000"):
        read("a,b,y\n1,2,3\n4,5,7\n", degree=1000)
