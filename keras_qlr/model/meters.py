"""Measuring a model in the middle of `fit`."""

import keras
import numpy as np

from keras_qlr.model.variables import peek, to_numpy
from keras_qlr.observation.weights import WeightProbe

__all__ = ["LossMeter", "sample_weights"]


class LossMeter:
    """The mean training loss between readings, from the totals behind Keras's running mean."""

    def __init__(self) -> None:
        self.fed = False  # A custom `train_step` may never update a tracker.
        self.reset()

    def reset(self) -> None:
        self._total = self._count = 0.0

    def read(self, model: keras.Model) -> float | None:
        """None if no batch has been counted since the last reading."""
        for metric in model.metrics:
            if metric.name in ("loss", "total_loss") and isinstance(metric, keras.metrics.Mean):
                total, count = float(to_numpy(metric.total)), float(to_numpy(metric.count))
                if count > self._count:
                    mean = (total - self._total) / (count - self._count)
                    self._total, self._count, self.fed = total, count, True
                    return mean
                if count:
                    break
        return None


def sample_weights(model: keras.Model, probe: WeightProbe) -> np.ndarray:
    """The probe's sample, shape (1, size)."""
    variables = model.trainable_variables
    parts = [peek(variables[i], where) for i, where in probe.slices.items()]
    return np.concatenate(parts, axis=None, dtype=float)[None]
