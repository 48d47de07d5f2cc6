"""Writing a file so that it is never seen half-written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO

__all__ = ["check_writable", "replacing"]


def check_writable(path: Path) -> None:
    """Raise now if `path` could not be written later."""
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    try:
        tempfile.TemporaryFile(dir=path.expanduser().resolve().parent).close()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once the block has ended without an error."""
    target = Path(path).expanduser().resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
