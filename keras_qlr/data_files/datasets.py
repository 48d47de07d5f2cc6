"""A data set from what the user names."""

import gzip
import zipfile
import zlib
from pathlib import Path

import numpy as np

from keras_qlr.data_files.cells import read_cells
from keras_qlr.data_files.limits import check_bytes
from keras_qlr.data_files.tables import read_table
from keras_qlr.tasks.uci import UCI_NAMES, load_uci
from keras_qlr.tasks.user_data import Dataset, make_dataset

__all__ = ["read_dataset"]

_BAD_FILE = (ValueError, LookupError, EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error)


def read_dataset(
    source: str,
    target: str | None = None,
    task: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Dataset:
    """Read a table, an .npz file with `x` and `y`, or a UCI set by name."""
    path = Path(source)
    if source in UCI_NAMES and not path.is_file():
        return make_dataset(source, *load_uci(source), task)
    if not path.is_file():
        raise ValueError(f"{source}: no such file, and not one of {', '.join(UCI_NAMES)}")
    try:
        check_bytes(path.stat().st_size)
        if path.suffix.lower() == ".npz":
            x, y = _read_arrays(path, target or "y")
        else:
            x, y = read_table(read_cells(path, target, encoding), target or "", decimal)
    except UnicodeError:
        raise ValueError(
            f"{source}: not {encoding.removesuffix('-sig')} text; save it as UTF-8, or name its "
            "encoding with --encoding (such as cp1252 or utf-16)"
        ) from None
    except _BAD_FILE as error:
        raise ValueError(f"{source}: {error}") from None
    return make_dataset(path.name, x, y, task)


def _read_arrays(path: Path, target: str) -> tuple[np.ndarray, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        names = {name.lower(): name for name in arrays}
        if "x" not in names or target.lower() not in names:
            raise ValueError(f"needs the arrays x and {target}, and has {', '.join(arrays)}")
        return arrays[names["x"]], arrays[names[target.lower()]]
