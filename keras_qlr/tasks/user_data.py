"""A user's data as checked arrays. No Keras, so that bad input is reported quickly."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

__all__ = ["AS_GIVEN", "MAX_ROWS", "MIN_ROWS", "Dataset", "make_dataset"]

AS_GIVEN = "as given"  # The task of targets that a model's own loss makes sense of.
MIN_ROWS = 50
MAX_ROWS = 1_000_000


@dataclass
class Dataset:
    name: str
    x: np.ndarray  # NaN marks a missing value.
    y: np.ndarray  # Class numbers from 0, or values.
    classes: int  # 0 for regression.
    levels: np.ndarray | None = (
        None  # The numbers that the classes stand for, if they were numbers.
    )
    as_given: bool = False

    def __str__(self) -> str:
        kind = f"classification into {self.classes} classes" if self.classes else "regression"
        job = "with the targets as given" if self.as_given else f"taken as {kind}"
        shape = " x ".join(map(str, self.x.shape[1:]))
        return f"{self.name}: {len(self.x)} rows of {shape} inputs, {job}"

    def digest(self) -> str:
        digest = hashlib.sha256(np.ascontiguousarray(self.x).data)
        digest.update(np.ascontiguousarray(self.y).data)
        return digest.hexdigest()[:12]


def make_dataset(name: str, x: Any, y: Any, task: str | None = None) -> Dataset:
    """Check arrays, and tell classification from regression unless `task` says which it is."""
    x, y = np.asarray(x), np.asarray(y)
    if x.ndim < 1 or y.ndim < 1 or len(x) != len(y):
        raise ValueError(
            f"{name}: x has shape {x.shape} and y {y.shape}; they need equally many rows"
        )
    if not MIN_ROWS <= len(x) <= MAX_ROWS:
        raise ValueError(f"{name}: has {len(x)} rows; learning needs {MIN_ROWS} to {MAX_ROWS:,}")
    if x.dtype.kind not in "biuf":
        raise ValueError(f"{name}: x must hold numbers, not {x.dtype}")
    x = (x[:, None] if x.ndim == 1 else x).astype("float32")
    y = y[:, 0] if y.shape[1:] == (1,) else y
    text = y.dtype.kind not in "biuf"
    if np.isinf(x).any() or not (text or np.isfinite(y).all()):
        raise ValueError(f"{name}: holds infinite values, or targets that are not numbers")
    levels = np.unique(y)
    if len(levels) < 2:
        raise ValueError(f"{name}: the target has only one class or value, {levels[0]}")
    if task is None:
        discrete = text or (len(levels) <= 20 and bool((levels % 1 == 0).all()))
        task = "classification" if discrete and y.ndim == 1 else "regression"
    if task != "classification":
        if text:
            needs = "regression" if task == "regression" else "your own model"
            raise ValueError(
                f"{name}: {needs} needs numbers, and the target has {str(levels[0])!r}"
            )
        return Dataset(name, x, y.astype("float32"), 0, as_given=task == AS_GIVEN)
    if len(levels) > min(len(y) // 2, 10_000):
        raise ValueError(f"{name}: the target has {len(levels)} classes in {len(y)} rows, too many")
    codes = np.searchsorted(levels, y).astype("int32")
    return Dataset(name, x, codes, len(levels), None if text else levels)
