"""Columns of text as numbers, and a refusal where they could mean two things."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_qlr.data_files.cells import tidy

__all__ = ["Column", "decimal_mark", "read_column"]

_MISSING = ["", "?", "na", "n/a", "#n/a", "nan", "null"]
_UNITS = r"^([+-]?)[$€£] ?| ?[$€£%]$"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:[{} ']\d{{3}})+(?:[{}]\d*)?"


class Column(NamedTuple):
    """Each different text of a column once, with what it means under either decimal mark."""

    name: str
    codes: pd.Series  # For each line, its place among the texts, or -1 where it is missing.
    texts: pd.Series
    numbers: dict[str, pd.Series]

    def rough_numbers(self, decimal: str) -> pd.Series:
        """NaN for a cell that is no number."""
        return pd.Series(np.append(self.numbers[decimal], np.nan)[self.codes], self.codes.index)

    def values(self, decimal: str, lines: pd.Index) -> pd.Series:
        """Those lines' numbers if they hold numbers, and otherwise their texts."""
        codes = self.codes[lines]
        used = np.setdiff1d(codes, [-1])
        odd = used[self.numbers[decimal].isna().to_numpy()[used]]
        if not len(odd):
            return self.rough_numbers(decimal)[lines]
        # A few numbers among labels, as in "2", "4", "more", are categories. Many mean a typo.
        if len(used) - len(odd) > max(5, len(used) / 2):
            raise ValueError(
                f"line {(codes == odd[0]).idxmax()}: {self.texts[odd[0]]!r} in column "
                f"{self.name!r} is not a number"
            )
        return codes.map(self.texts).astype(object)


def read_column(name: str, cells: pd.Series) -> Column:
    codes, found = pd.factorize(cells)
    texts = pd.Series(found)
    plain = pd.to_numeric(texts, errors="coerce").astype(float)
    if cells.dtype.kind == "f":
        return Column(name, pd.Series(codes, cells.index), texts, dict.fromkeys(".,", plain))
    # What pandas reads as it is needs no more work, unless it could be a whole number in groups.
    other = plain.isna() | np.array([text.rstrip()[-4:-3] == "." for text in found], bool)
    texts = texts.astype(object)
    tidied = texts[other].map(tidy).astype(object).str.replace("\N{MINUS SIGN}", "-")
    texts[other] = tidied
    pointed = np.array(["." in text for text in found], bool)
    numbers = {".": plain, ",": plain.mask(pointed)}
    for mark, known in numbers.items():
        known[other] = _numbers(tidied, mark)
    missing = tidied.str.casefold().isin(_MISSING if (tidied == "+").any() else [*_MISSING, "-"])
    codes[np.isin(codes, tidied.index[missing])] = -1
    return Column(name, pd.Series(codes, cells.index), texts, numbers)


def _numbers(texts: pd.Series, decimal: str) -> pd.Series:
    thousands = "," if decimal == "." else "."
    signed = texts.str.replace(r"^\((.+)\)$|^(.+)-$", r"-\1\2", regex=True)  # As accountants do.
    bare = signed.str.replace(_UNITS, r"\1", regex=True)
    grouped = bare.str.fullmatch(_GROUPED.format(thousands, decimal))
    digits = bare.mask(grouped, bare[grouped].str.replace(f"[{thousands} ']", "", regex=True))
    digits = digits.str.translate(str.maketrans({thousands: "x", decimal: "."}))
    return pd.to_numeric(digits, errors="coerce").astype(float)


def decimal_mark(columns: Iterable[Column], points_are_decimal: bool) -> str:
    """The mark that the table's numbers prove. 1,234 alone proves nothing: it reads both ways."""
    seen: dict[str, str] = {}
    for column in columns:
        point, comma = column.numbers["."], column.numbers[","]
        differ = point.notna() & comma.notna() & (point != comma)
        bare = pd.to_numeric(column.texts[differ], errors="coerce").notna() & points_are_decimal
        for kind, where in (
            (".", point.notna() & comma.isna()),
            (",", comma.notna() & point.isna()),
            ("either", differ & ~bare.reindex(differ.index, fill_value=False)),
        ):
            if where.any() and kind not in seen:
                line = (column.codes == where.idxmax()).idxmax()
                seen[kind] = f"line {line}: {column.texts[where.idxmax()]}"
    if "." in seen and "," in seen:
        raise ValueError(f"mixes decimal points ({seen['.']}) with decimal commas ({seen[',']})")
    if list(seen) == ["either"]:
        raise ValueError(
            f"{seen['either']} could have a decimal mark or a thousands mark; "
            "pass --decimal . or --decimal ,"
        )
    return "," if "," in seen else "."
