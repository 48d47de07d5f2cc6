"""Reading from and writing to a model in the middle of `fit`.

On JAX the variables hold their values only once a callback's `model` property has been read, so
callers read it before they use anything here.
"""

import math

import keras
import numpy as np

from keras_qlr.control.controller import RATE_LIMITS
from keras_qlr.control.weights import WeightProbe
from keras_qlr.optimizers import rate_variables, state_variables
from keras_qlr.variables import peek, read_values, to_numpy, write_values

__all__ = ["LossMeter", "Rates", "Snapshot", "sample_weights"]


class Rates:
    """An optimizer's rates as one number: the largest, with the others kept in ratio to it."""

    def __init__(self, model: keras.Model) -> None:
        self._variables = rate_variables(model)
        self.own = self.written = self._earlier = self.read()
        if not all(0 <= rate < math.inf for rate in self.own) or max(self.own) == 0:
            raise ValueError(f"The learning rate must be finite and above 0, got {self.own[0]}.")

    def read(self) -> list[float]:
        return [float(to_numpy(variable)) for variable in self._variables]

    def write(self, rate: float) -> None:
        self._assign([rate * own / max(self.own) for own in self.own])

    def hand_back(self) -> None:
        self._assign(self.own)

    def _assign(self, rates: list[float]) -> None:
        for variable, rate in zip(self._variables, rates, strict=True):
            variable.assign(np.array(rate, variable.dtype))
        self._earlier, self.written = self.written, self.read()

    def overwritten(self) -> bool:
        """Whether something else has set the rates. JAX itself drops a write that is made just
        before a stream turns out to be empty, so the one before the last does not count."""
        return self.read() not in (self.written, self._earlier)

    def bounds(self, low: float, high: float) -> tuple[float, float]:
        """Bounds on the largest rate that keep every rate within these, after rounding too."""
        kind = np.finfo("float16" if self._variables[0].dtype == "float16" else "float32")
        ratio = min(own for own in self.own if own) / max(self.own)
        high = min(high, RATE_LIMITS[1], float(kind.max)) * (1 - float(kind.eps))
        low = max(low, min(RATE_LIMITS[0], high), float(kind.smallest_subnormal)) / ratio
        return min(low * (1 + float(kind.eps)), high), high


class Snapshot:
    """One copy in host memory of the weights and the optimizer's state, without its rates."""

    def __init__(self, model: keras.Model) -> None:
        variables, left_out = state_variables(model), rate_variables(model)
        if isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer):
            left_out.append(model.optimizer.dynamic_scale)  # It would only have to fall again.
        self._variables = [v for v in variables if not any(v is other for other in left_out)]
        self.values = read_values(self._variables)

    def save(self) -> None:
        for value, variable in zip(self.values, self._variables, strict=True):
            np.copyto(value, peek(variable))

    def restore(self) -> None:
        write_values(self._variables, self.values)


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
