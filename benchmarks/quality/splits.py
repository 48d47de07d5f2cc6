"""Training, validation and test rows for one seed."""

from dataclasses import dataclass
from operator import itemgetter

import keras
import numpy as np

from .workloads.data import Rows


@dataclass(frozen=True)
class Split:
    """Three disjoint sets of rows."""

    train: Rows
    validation: Rows
    test: Rows


def split_rows(rows: Rows, sizes: tuple[int, int, int], seed: int, standardise: bool) -> Split:
    """Draw a split. Standardising also imputes, and both use the training rows alone."""
    x, y = rows
    if sum(sizes) > len(y):
        raise ValueError(f"sizes must add up to at most {len(y)} rows, got {sizes}.")
    parts = np.split(np.random.default_rng(seed).permutation(len(y)), np.cumsum(sizes))[:3]
    if standardise:
        mean, spread = np.nanmean(x[parts[0]], axis=0), np.nanstd(x[parts[0]], axis=0)
        x = np.nan_to_num((x - mean) / np.where(spread > 0, spread, 1)).astype("float32")
    return Split(*(keras.tree.map_structure(itemgetter(part), (x, y)) for part in parts))
