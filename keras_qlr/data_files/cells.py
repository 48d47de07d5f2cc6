"""A file's cells under their column names, through the reader of its format."""

import csv
import gzip
import io
import unicodedata
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import clevercsv
import pandas as pd

from keras_qlr.data_files.limits import MAX_BYTES, check_bytes, check_rows

__all__ = ["Cells", "fold", "read_cells", "tidy"]

_HEADER_WITHIN = 50


class Cells(NamedTuple):
    table: pd.DataFrame  # Its index has the line numbers. Columns hold text, or Parquet's numbers.
    names: list[str]
    points_are_decimal: bool  # Whether the format speaks for reading 1.234 as a fraction.


def tidy(text: str) -> str:
    """A text without the differences that people cannot see."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def fold(name: str) -> str:
    """A name in which letter case does not count either."""
    return tidy(name).casefold()


def read_cells(path: Path, target: str | None, encoding: str) -> Cells:
    kind = path.suffix.lower()
    if kind in (".parquet", ".xlsx") and not (find_spec("pyarrow") and find_spec("openpyxl")):
        raise ValueError(f"{kind} files need keras_qlr's `tables` extra")
    if kind == ".parquet":
        return _read_parquet(path, target)
    if kind == ".xlsx":
        return _under_header(_read_sheet(path), target, points_are_decimal=True)
    if zipfile.is_zipfile(path):
        raise ValueError("this is an archive, or a workbook not named .xlsx; save the table as CSV")
    with gzip.open(path) if kind == ".gz" else path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    check_bytes(len(content))
    check_rows(content.count(b"\n") // 2)  # Before any work; blank lines may double the count.
    lines = io.TextIOWrapper(io.BytesIO(content), encoding)
    sample = "".join(islice(lines, 4 * _HEADER_WITHIN))
    if "\0" in sample:
        raise UnicodeError
    dialect = clevercsv.Sniffer().sniff(sample, ",;\t|")
    if not dialect or not dialect.delimiter:
        raise ValueError("found no columns; separate them with commas, semicolons, tabs or bars")
    lines.seek(0)
    rows = dict(_numbered_rows(lines, dialect.delimiter))
    width = max(map(len, rows.values()))
    check_bytes(4 * len(rows) * width)
    for row in rows.values():
        row.extend([""] * (width - len(row)))
    table = pd.DataFrame(list(rows.values()), list(rows), dtype=object)
    return _under_header(table, target, points_are_decimal=dialect.delimiter == ",")


def _numbered_rows(lines: io.TextIOWrapper, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    problem = "a quote opens a cell that swallows the next rows; close or double it"
    try:
        for row in reader:
            inside = (part for cell in row for part in cell.split("\n")[1:])
            if reader.line_num > line and any(
                part.count(delimiter) >= max(len(row) - 1, 1) for part in inside
            ):
                raise ValueError(f"line {line}: {problem}")
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; is a quote left open?") from None


def _read_sheet(path: Path) -> pd.DataFrame:
    """The first one."""
    with zipfile.ZipFile(path) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()))
    sheet = pd.read_excel(path, header=None, dtype=str, na_filter=False, engine="openpyxl")
    return sheet.set_axis(sheet.index + 1)


def _read_parquet(path: Path, target: str | None) -> Cells:
    from pyarrow.parquet import read_metadata

    about = read_metadata(path)
    check_rows(about.num_rows)
    check_bytes(sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)))
    check_bytes(4 * about.num_rows * about.num_columns)
    table = pd.read_parquet(path)
    names = list(map(str, table.columns))
    _check_target(names, target)
    columns = (
        column.astype(float) if column.dtype.kind in "iuf" else column.astype("string").fillna("")
        for _, column in table.set_axis(range(1, len(table) + 1)).items()
    )
    return Cells(pd.DataFrame(dict(enumerate(columns))), names, True)


def _under_header(table: pd.DataFrame, target: str | None, points_are_decimal: bool) -> Cells:
    """The header is the first line that names the target, of those too full to be a title."""
    top = table.head(_HEADER_WITHIN).map(fold)
    filled = (top != "").sum(axis=1)
    full = top[filled > max(filled.median() / 2, 1)]
    if full.empty:
        raise ValueError("found no columns")
    line = (full == fold(target or "")).any(axis=1).idxmax() if target else full.index[0]
    header = table.loc[line]
    names = [name.strip() for name in header]
    _check_target(names, target)
    table = table.loc[line + 1 :]
    last = max(i for i, name in enumerate(names) if name)
    spills = (table.iloc[:, last + 1 :].map(str.strip) != "").any(axis=1)
    if spills.any():
        raise ValueError(
            f"line {spills.idxmax()}: has more cells than the header on line {line}; "
            "name each column, and quote cells that hold the delimiter"
        )
    repeats = (table == header).all(axis=1)
    return Cells(table[~repeats], names, points_are_decimal)  # Pasted exports repeat the header.


def _check_target(names: list[str], target: str | None) -> None:
    count = list(map(fold, names)).count(fold(target)) if target else 0
    if count > 1:
        raise ValueError(f"{count} columns are named {target!r}")
    if not count:
        problem = f"no column is named {target!r}" if target else "name the target with --target"
        raise ValueError(f"{problem}; the columns are {', '.join(map(repr, filter(None, names)))}")
