"""The copy of a model's training state that a run can go back to."""

import keras
import numpy as np

from keras_qlr.model.optimizers import rate_variables, state_variables
from keras_qlr.model.variables import peek, read_values, write_values

__all__ = ["Snapshot"]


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
