"""Measuring a model in the middle of `fit`."""

import math
from typing import Any

import keras
import numpy as np

from keras_qlr.model.variables import peek, to_numpy
from keras_qlr.observation.weights import WeightProbe

__all__ = ["LossMeter", "counted_rows", "sample_weights"]


class LossMeter:
    """The mean training loss between readings, from the totals behind Keras's running mean.

    A callback that evaluates the model or resets its metrics in mid-epoch replaces those totals.
    The meter is then `disturbed`, and needs to `look` before every batch, to skip only that one.
    """

    def __init__(self) -> None:
        self.fed = False  # A custom `train_step` may never update a tracker.
        self.disturbed = False
        self.batch_rows = 0.0
        self._lowest = math.inf
        self.begin_epoch()

    def begin_epoch(self) -> None:
        self._total = self._count = 0.0  # The tracker's, at the last look.
        self._last_finite = 0.0, 0.0
        self._batch = 0
        self._sum = self._rows = 0.0  # Since the last reading.

    def look(self, model: keras.Model, batch: int) -> None:
        """Add the batches before `batch`."""
        batches, tracker = batch - self._batch, _tracker(model)
        if tracker is None or batches <= 0:
            return
        total, count = float(to_numpy(tracker.total)), float(to_numpy(tracker.count))
        self.fed |= count > 0
        self.batch_rows = self.batch_rows or count / batches
        most, rows = 1.5 * batches * self.batch_rows, count - self._count
        if 0 < rows <= most if self.disturbed else self._plausible(rows, batches):
            self._sum, self._rows = self._sum + total - self._total, self._rows + rows
        elif 0 < count <= most:  # It was reset, and has counted these batches since.
            self._sum, self._rows = self._sum + total, self._rows + count
        # A stream that has run dry begins one more batch than it has.
        self.disturbed |= (
            self.fed and not self._plausible(rows, batches) and (rows != 0 or batches > 1)
        )
        self._batch, self._total, self._count = batch, total, count
        if math.isfinite(total):
            self._last_finite = total, count

    def _plausible(self, rows: float, batches: int) -> bool:
        return rows > 0 and (batches - 1) / 2 <= rows / self.batch_rows <= 2 * batches

    def read(self, model: keras.Model, batch: int) -> float | None:
        """None if no batch has been counted since the last reading."""
        self.look(model, batch)
        total, rows, self._sum, self._rows = self._sum, self._rows, 0.0, 0.0
        if not rows and self.disturbed:  # The running mean is all that there is to go by.
            total, rows = self._total, self._count
        if not rows:
            return None
        # After a huge loss, rounding in the 32-bit total swallows the ordinary ones that follow.
        loss, rounding = total / rows, np.spacing(np.float32(abs(self._total))) / self.batch_rows
        if rounding > 0.01 * abs(loss) and math.isfinite(self._lowest):
            return float(np.clip(self._lowest, loss - rounding, loss + rounding))
        self._lowest = min(self._lowest, loss)
        return loss

    def clear_non_finite(self, model: keras.Model) -> None:
        """Take NaN out of the running means, where it would hide the rest of the epoch."""
        for metric in (leaf for part in model.metrics for leaf in _leaves(part)):
            if not all(np.isfinite(to_numpy(variable)).all() for variable in metric.variables):
                metric.reset_state()
        if (tracker := _tracker(model)) and not math.isfinite(self._total):
            self._total, self._count = self._last_finite
            tracker.total.assign(self._total)
            tracker.count.assign(self._count)


def _tracker(model: keras.Model) -> keras.metrics.Mean | None:
    """The one that has counted rows, if a custom `train_step` keeps a second."""
    named = [m for m in model.metrics if m.name in ("loss", "total_loss")]
    means = [metric for metric in named if isinstance(metric, keras.metrics.Mean)]
    if len(means) > 1:
        means.sort(key=lambda mean: not to_numpy(mean.count))
    return means[0] if means else None


def _leaves(holder: Any) -> list[keras.metrics.Metric]:
    inner = getattr(holder, "metrics", None)
    return [leaf for metric in inner for leaf in _leaves(metric)] if inner else [holder]


def counted_rows(model: keras.Model) -> float:
    """After validation, the number of its rows; infinite where the model does not count them."""
    tracker = _tracker(model) if type(model).test_step is keras.Model.test_step else None
    return (float(to_numpy(tracker.count)) if tracker else 0) or math.inf


def sample_weights(model: keras.Model, probe: WeightProbe) -> np.ndarray:
    """The probe's sample, shape (1, size)."""
    variables = model.trainable_variables
    parts = [peek(variables[i], where) for i, where in probe.slices.items()]
    return np.concatenate(parts, axis=None, dtype=float)[None]
