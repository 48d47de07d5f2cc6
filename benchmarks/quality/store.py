"""A folder of results: one CSV file for each method, one line for each run."""

import contextlib
import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

CACHED_RESULTS = Path(__file__).parent / "results"
CALIBRATION = CACHED_RESULTS / "calibration.json"
# The table that describes the workloads, kept beside the methods' tables.
DESCRIPTIONS = "workloads"


class Store:
    """Reads and appends to a folder's tables. Several processes may append at once."""

    def __init__(self, folder: Path = CACHED_RESULTS) -> None:
        self.folder = folder

    def read(self, table: str, **selection: Sequence[Any]) -> pd.DataFrame:
        """The table's lines whose value in each named column is among those given, as written."""
        path = self._path(table)
        if not path.exists() or not path.stat().st_size:
            return pd.DataFrame(columns=["workload", "seed", "start"])
        rows = pd.read_csv(path)
        for column, values in selection.items():
            rows = rows[rows[column].isin(values)]
        return rows

    def append(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Add lines, all in one write, with floats to five digits."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError), self._path(table).open("x") as file:
            file.write(",".join(rows[0]) + "\n")
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [f"{value:.5g}" if isinstance(value, float) else value for value in row.values()]
            for row in rows
        )
        with self._path(table).open("a") as file:
            file.write(text.getvalue())

    def forget(self, table: str, **selection: Sequence[Any]) -> None:
        """Drop the lines that ``read`` would select."""
        dropped = self.read(table, **selection).index
        if len(dropped):
            kept = self.read(table).drop(dropped)
            kept.to_csv(self._path(table), index=False, float_format="%.5g", na_rep="nan")

    def _path(self, table: str) -> Path:
        return self.folder / f"{table}.csv"


def read_calibration() -> dict[str, Any]:
    """The peers' settings that ``calibrate`` chose."""
    return json.loads(CALIBRATION.read_text())
