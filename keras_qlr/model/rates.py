"""Reading and writing an optimizer's learning rates."""

import math

import keras
import numpy as np

from keras_qlr.control.plan import RATE_LIMITS
from keras_qlr.model.optimizers import rate_variables
from keras_qlr.model.variables import to_numpy

__all__ = ["Rates"]


class Rates:
    """An optimizer's rates as one number: the largest, with the others kept in ratio to it.

    `given` holds those that the user set.
    """

    def __init__(self, model: keras.Model) -> None:
        self._variables = rate_variables(model)
        self.given = self.written = self._earlier = self.read()
        if not all(0 <= rate < math.inf for rate in self.given) or max(self.given) == 0:
            raise ValueError(f"The learning rate must be finite and above 0, got {self.given[0]}.")

    def read(self) -> list[float]:
        return [float(to_numpy(variable)) for variable in self._variables]

    def write(self, rate: float) -> None:
        self._assign([rate * given / max(self.given) for given in self.given])

    def hand_back(self) -> None:
        self._assign(self.given)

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
        ratio = min(given for given in self.given if given) / max(self.given)
        high = min(high, RATE_LIMITS[1], float(kind.max)) * (1 - float(kind.eps))
        low = max(low, min(RATE_LIMITS[0], high), float(kind.smallest_subnormal)) / ratio
        return min(low * (1 + float(kind.eps)), high), high
