"""The largest file that is read."""

from keras_qlr.tasks.user_data import MAX_ROWS

__all__ = ["MAX_BYTES", "check_bytes", "check_rows"]

MAX_BYTES = 2**30


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"holds over the limit of {MAX_BYTES // 2**30} GiB; use a sample of it")


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"has over the limit of {MAX_ROWS:,} rows; use a sample of it")
