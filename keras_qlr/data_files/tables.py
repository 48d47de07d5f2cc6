"""From a table's cells to inputs and a target. It prints what it leaves out, and what it reads."""

import numpy as np
import pandas as pd

from keras_qlr.data_files.cells import Cells, fold
from keras_qlr.data_files.limits import check_bytes
from keras_qlr.data_files.numbers import Column, decimal_mark, read_column
from keras_qlr.tasks.user_data import MIN_ROWS

__all__ = ["read_table"]

MAX_CATEGORIES = 200
_SUMMARIES = r"(?i)((sub|grand) ?)?totals?:?|sum|average|mean"
_LAST_ROWS = 5
_MOST_LISTED = 20


def read_table(cells: Cells, target: str, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    # A column without a name is empty, or the row numbers that pandas and R write.
    columns = [read_column(name, cells.table[i]) for i, name in enumerate(cells.names) if name]
    decimal = decimal or decimal_mark(columns, cells.points_are_decimal)
    wanted = next(column for column in columns if fold(column.name) == fold(target))
    lines = _data_lines(columns, wanted, decimal)
    if len(lines) < MIN_ROWS:
        raise ValueError(f"has {len(lines)} rows with a target; learning needs {MIN_ROWS}")

    parts, names, entries = [], [], 0
    for column in (column for column in columns if column is not wanted):
        part = _encode(column.values(decimal, lines), column.name)
        entries += part.size
        check_bytes(4 * entries)
        if part.size:
            categories = f" ({part.shape[1]} categories)" if part.dtype == bool else ""
            parts.append(part)
            names.append(f"{column.name!r}{categories}")
    if not parts:
        raise ValueError("has no input columns besides the target")
    y = wanted.values(decimal, lines)
    print(f"Read {len(lines)} rows, from line {lines[0]} to {lines[-1]}. Inputs: {_listed(names)}.")
    if y.dtype.kind != "f" or y.nunique() <= _MOST_LISTED:
        counts = [f"{value!r} ({count} rows)" for value, count in y.value_counts().items()]
        print(f"Target {wanted.name!r}: {_listed(counts)}.")
    return np.hstack(parts, dtype="float32"), y.to_numpy() if y.dtype.kind == "f" else _labels(y)


def _listed(items: list[str]) -> str:
    rest = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + f" and {rest} more" * (rest > 0)


def _data_lines(columns: list[Column], target: Column, decimal: str) -> pd.Index:
    present = pd.concat([column.codes >= 0 for column in columns], axis=1).any(axis=1)
    summaries = _summary_lines(columns, present.index[present][-_LAST_ROWS:], decimal)
    for line in summaries:
        print(f"Left out line {line}, which sums up the others.")
    unlabelled = (present & (target.codes < 0)).drop(summaries)
    if unlabelled.any():
        print(
            f"Left out {unlabelled.sum()} rows without a target, from line {unlabelled.idxmax()}."
        )
    return present.index[target.codes >= 0].difference(summaries)


def _summary_lines(columns: list[Column], last: pd.Index, decimal: str) -> pd.Index:
    """Those of the last lines that are labelled as totals, or whose numbers are mostly totals."""
    labelled, totals, numbers = (pd.Series(0, last) for _ in range(3))
    for column in columns:
        codes, values = column.codes[last], column.rough_numbers(decimal)
        texts = pd.Series([str(column.texts.get(code, "")) for code in codes], last, object)
        elsewhere = codes.isin(column.codes.drop(last))
        labelled += texts.str.fullmatch(_SUMMARIES) & ~elsewhere
        if (values.abs() > 0).sum() > 2 * _LAST_ROWS:
            totals += np.isclose(2 * values[last], values.sum(), rtol=1e-3) & (values[last] != 0)
            numbers += values[last].notna()
    return last[(labelled > 0) | (totals > numbers / 2)]


def _encode(values: pd.Series, name: str) -> np.ndarray:
    nothing = np.zeros((len(values), 0))
    if values.dtype.kind == "f":
        return values.to_numpy("float32")[:, None] if values.notna().any() else nothing
    codes, levels = pd.factorize(values)
    if len(levels) > min(MAX_CATEGORIES, len(values) // 2):
        print(f"Left out column {name!r}: its {len(levels)} different texts are not categories.")
        return nothing
    return codes[:, None] == np.arange(len(levels))


def _labels(values: pd.Series) -> np.ndarray:
    """Single letters are classes in either case. Words that differ only in it may be typos."""
    spellings: dict[str, str] = {}
    keys = {text: fold(text) + text * (len(text) == 1) for text in values.unique()}
    for text, key in keys.items():
        if (first := spellings.setdefault(key, text)) != text:
            raise ValueError(
                f"line {(values == text).idxmax()}: the classes {first!r} and {text!r} differ only "
                "in letter case; spell them alike, or give them different names"
            )
    return values.map(keys).to_numpy(str)
