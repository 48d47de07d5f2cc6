"""Users' data files as numeric arrays. No Keras, so that bad input is reported quickly."""

import csv
import io
import itertools
import unicodedata
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from keras_qlr.tasks.uci import UCI_NAMES, load_uci
from keras_qlr.tasks.user_data import MAX_ROWS, MIN_ROWS, Dataset, make_dataset

__all__ = ["read_dataset"]

MAX_BYTES = 2**30
MAX_CATEGORIES = 200

_MISSING = ["", "?", "-", "na", "n/a", "#n/a", "nan", "null"]
_HEADER_WITHIN = 50
_NUMBER = {
    ".": r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:[, ']\d{3})+)(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?",
    ",": r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d*)?|,\d+)(?:e[+-]?\d+)?",
}


def read_dataset(
    source: str,
    target: str | None = None,
    task: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Dataset:
    """Read a delimited text file, an .npz file with `x` and `y`, or a UCI set by name."""
    path = Path(source)
    if source in UCI_NAMES and not path.is_file():
        return make_dataset(source, *load_uci(source), task)
    if not path.is_file():
        raise ValueError(f"{source}: no such file, and not one of {', '.join(UCI_NAMES)}")
    try:
        _check_bytes(path.stat().st_size)
        if path.suffix.lower() == ".npz":
            x, y = _read_arrays(path, target or "y")
        elif zipfile.is_zipfile(path):
            raise ValueError("this is a workbook or an archive; save the table as CSV")
        else:
            x, y = _read_table(path.read_text(encoding), target, decimal)
    except UnicodeError:
        raise ValueError(
            f"{source}: not {encoding.removesuffix('-sig')} text; save it as UTF-8, or name its "
            "encoding with --encoding (such as cp1252 or utf-16)"
        ) from None
    except (ValueError, LookupError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise ValueError(f"{source}: {error}") from None
    return make_dataset(path.name, x, y, task)


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"holds over the limit of {MAX_BYTES // 2**30} GiB; use a sample of it")


def _read_arrays(path: Path, target: str) -> tuple[np.ndarray, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        _check_bytes(sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        names = {name.lower(): name for name in arrays}
        if "x" not in names or target.lower() not in names:
            raise ValueError(f"needs the arrays x and {target}, and has {', '.join(arrays)}")
        return arrays[names["x"]], arrays[names[target.lower()]]


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _find_header(text: str, target: str | None) -> tuple[int, str]:
    """The index of the header's line, and the delimiter: the widest split that names the target."""
    lines = list(itertools.islice(io.StringIO(text), _HEADER_WITHIN))
    splits = [
        (number, delimiter, cells)
        for delimiter in ",;\t|"
        for number, line in enumerate(lines)
        if len(cells := [c for c in next(csv.reader([line], delimiter=delimiter), []) if c.strip()])
        > 1
    ]
    if not splits:
        raise ValueError("found no columns; separate them with commas, semicolons, tabs or bars")
    named = [s for s in splits if target and _fold(target) in map(_fold, s[2])]
    if named:
        return max(named, key=lambda split: (len(split[2]), -split[0]))[:2]
    # Decimal commas split data lines too, but not the header, so the first wide line is the one.
    widths = Counter((delimiter, len(cells)) for _, delimiter, cells in splits)
    cells = max(splits, key=lambda s: (widths[s[1], len(s[2])], -s[0]))[2]
    problem = (
        f"no column is named {target!r}" if target else "name the column to predict with --target"
    )
    raise ValueError(f"{problem}; the columns are {', '.join(cell.strip() for cell in cells)}")


def _read_table(
    text: str, target: str | None, decimal: str | None
) -> tuple[np.ndarray, np.ndarray]:
    if text.count("\n") > 2 * MAX_ROWS:
        raise ValueError(f"has over the limit of {MAX_ROWS:,} rows; use a sample of it")
    header, delimiter = _find_header(text, target)
    table = pd.read_csv(
        io.StringIO(text.split("\n", header)[-1]),
        sep=delimiter,
        header=None,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    table.index += header + 1  # Line numbers, for messages.
    table = table.apply(_tidy)
    names, table = table.iloc[0], table.iloc[1:]
    table = table[(table != names).any(axis=1)]  # Pasted exports repeat the header.
    # A column without a name is empty, or the row numbers that pandas and R write.
    table = table.loc[:, names != ""].replace(_MISSING, None)
    targets = names.index[names == _fold(target or "")]
    if len(targets) > 1:
        raise ValueError(f"{len(targets)} columns are named {target!r}")
    unlabelled = table[targets[0]].isna() & table.notna().any(axis=1)
    table = table[table[targets[0]].notna()].dropna(axis=1, how="all")
    if len(table) < MIN_ROWS:
        raise ValueError(f"has {len(table)} rows with a target; learning needs {MIN_ROWS}")
    if unlabelled.any():
        print(
            f"Left out {unlabelled.sum()} rows without a target, from line {unlabelled.idxmax()}."
        )

    decimal = decimal or _decimal_mark(table, delimiter)
    columns = {i: _parse(table[i], names[i], decimal) for i in table}
    y = columns.pop(targets[0]).to_numpy()
    parts = [part for i, column in columns.items() if (part := _encode(column, names[i])).size]
    if not parts:
        raise ValueError("has no input columns besides the target")
    _check_bytes(4 * sum(part.size for part in parts))
    return np.hstack(parts, dtype="float32"), y if y.dtype.kind == "f" else y.astype(str)


def _tidy(column: pd.Series) -> pd.Series:
    codes, values = pd.factorize(column.fillna(""))
    tidied = np.array([_fold(value).replace("\N{MINUS SIGN}", "-") for value in values], object)
    return pd.Series(tidied[codes], column.index, object)


def _decimal_mark(table: pd.DataFrame, delimiter: str) -> str:
    """The mark that the table's numbers prove. 1,234 alone proves nothing: it reads both ways."""
    cells = pd.Series(pd.unique(table.to_numpy().ravel())).dropna()
    cells = cells[cells.str.contains("[.,]")]
    fits = {mark: cells.str.fullmatch(pattern) for mark, pattern in _NUMBER.items()}
    points, commas = cells[fits["."] & ~fits[","]], cells[fits[","] & ~fits["."]]
    either = cells[fits["."] & fits[","]]
    if len(points) and len(commas):
        raise ValueError(
            f"mixes decimal points ({points.iloc[0]}) with decimal commas ({commas.iloc[0]})"
        )
    plain = delimiter != ";" and not either.str.contains(",").any()
    if len(either) and not (len(points) or len(commas) or plain):
        raise ValueError(
            f"{either.iloc[0]} could have a decimal mark or a thousands mark; "
            "pass --decimal . or --decimal ,"
        )
    return "," if len(commas) else "."


def _parse(column: pd.Series, name: str, decimal: str) -> pd.Series:
    """Numbers if the column holds numbers, its text if it holds none."""
    cells = pd.Series(column.dropna().unique())
    bare = cells.str.replace(r"^[$€£] ?| ?[$€£%]$", "", regex=True)
    bare = bare.str.replace(r"^\((.+)\)$|^(.+)-$", r"-\1\2", regex=True)  # Accountants' negatives.
    numeric = bare.str.fullmatch(_NUMBER[decimal])
    if numeric.all():
        digits = bare.str.replace("[, ']" if decimal == "." else "[. ']", "", regex=True)
        return column.map(dict(zip(cells, digits.str.replace(",", ".").astype(float), strict=True)))
    # A few numbers among labels, as in "2", "4", "more", are categories; many are a typo's sign.
    if numeric.sum() > max(5, len(cells) / 2):
        odd = cells[~numeric].iloc[0]
        raise ValueError(
            f"line {(column == odd).idxmax()}: {odd!r} in column {name!r} is not a number"
        )
    return column


def _encode(column: pd.Series, name: str) -> np.ndarray:
    if column.dtype.kind == "f":
        return column.to_numpy()[:, None]
    codes, levels = pd.factorize(column)
    if len(levels) > min(MAX_CATEGORIES, len(column) // 2):
        print(f"Left out column {name!r}: its {len(levels)} different texts are not categories.")
        return np.zeros((len(column), 0))
    return codes[:, None] == np.arange(len(levels))
