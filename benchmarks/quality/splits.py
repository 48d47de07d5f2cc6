"""Training, validation and test rows for one seed, and the losses measured on them."""

from dataclasses import dataclass

import numpy as np

from .data import Rows


@dataclass(frozen=True)
class Split:
    """Three disjoint sets of rows."""

    train: Rows
    validation: Rows
    test: Rows

    @property
    def guess_loss(self) -> float:
        """The test loss of ignoring the inputs: class frequencies, or the mean target."""
        known, unseen = self.train[1], self.test[1]
        if not is_classification(known):
            return float(np.mean((unseen - known.mean(axis=0)) ** 2))
        counts = np.bincount(known.ravel(), minlength=unseen.max() + 1) + 1
        return float(-np.log(counts / counts.sum())[unseen].mean())


def is_classification(targets: np.ndarray) -> bool:
    """Whether the targets are class numbers."""
    return bool(np.issubdtype(targets.dtype, np.integer))


def split_rows(rows: Rows, sizes: tuple[int, int, int], seed: int, standardise: bool) -> Split:
    """Draw a split. Standardising also imputes, and both use the training rows alone."""
    x, y = rows
    if sum(sizes) > len(x):
        raise ValueError(f"sizes must add up to at most {len(x)} rows, got {sizes}.")
    parts = np.split(np.random.default_rng(seed).permutation(len(x)), np.cumsum(sizes))[:3]
    if standardise:
        mean, spread = np.nanmean(x[parts[0]], axis=0), np.nanstd(x[parts[0]], axis=0)
        x = np.nan_to_num((x - mean) / np.where(spread > 0, spread, 1)).astype("float32")
    return Split(*((x[part], y[part]) for part in parts))


def loss_and_accuracy(outputs: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Cross-entropy and accuracy of logits, or mean squared error and NaN."""
    with np.errstate(all="ignore"):  # A diverged run is a result.
        if not is_classification(targets):
            return float(np.mean((outputs - targets) ** 2)), np.nan
        shifted = outputs - outputs.max(axis=-1, keepdims=True)
        chosen = np.take_along_axis(shifted, targets[..., None], axis=-1)[..., 0]
        loss = np.log(np.exp(shifted).sum(axis=-1)) - chosen
        return float(loss.mean()), float(np.mean(outputs.argmax(axis=-1) == targets))
