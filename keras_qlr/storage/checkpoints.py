"""Checkpoints as versioned NumPy archives. Reading one never runs code."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from keras_qlr.storage.files import replacing

__all__ = ["read_checkpoint", "write_checkpoint"]

FORMAT_VERSION = 2


def write_checkpoint(path: Path, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Write JSON-ready `header` and named arrays or strings, all or nothing."""
    with replacing(path) as file:
        np.savez(file, header=json.dumps({"format_version": FORMAT_VERSION, **header}), **arrays)


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the arrays, as they were written. The caller migrates older versions."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(str(arrays.pop("header")))
        version = header["format_version"]
    except ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile:
        raise ValueError(f"{path} is not a readable checkpoint; delete it to start anew") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format version {version}; upgrade keras_qlr to resume from it"
        )
    return header, arrays
