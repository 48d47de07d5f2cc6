"""The copy of a model's training state that a run can go back to."""

from collections.abc import Mapping

import keras
import numpy as np

from keras_qlr.model.optimizers import leaf_optimizers, rate_variables, state_variables, steps_taken
from keras_qlr.model.ownership import Ownership
from keras_qlr.model.variables import peek, read_values, write_values

__all__ = ["Snapshot", "start_averages"]


class Snapshot:
    """One copy in host memory of the weights and the optimizer's state, without its rates.

    With `ownership`, it leaves out frozen weights and never rewinds the user's own variables.
    """

    def __init__(self, model: keras.Model, ownership: Ownership | None = None) -> None:
        variables, left_out = state_variables(model), rate_variables(model)
        if isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer):
            left_out.append(model.optimizer.dynamic_scale)  # It would only have to fall again.
        variables = [v for v in variables if not any(v is other for other in left_out)]
        skipped = {*map(id, model.metrics_variables), *(ownership.frozen if ownership else ())}
        # Backups name each value by its place, so places count the skipped variables too.
        self._variables = {i: v for i, v in enumerate(variables) if id(v) not in skipped}
        self.values = dict(
            zip(self._variables, read_values([*self._variables.values()]), strict=True)
        )
        self._ownership = ownership

    def save(self) -> None:
        for place, variable in self._variables.items():
            np.copyto(self.values[place], peek(variable))

    def compact_copy(self) -> dict[int, np.ndarray]:
        """Values for `load`. An array of zeros, as a new optimizer's are, takes no memory."""
        return {
            place: value.copy() if value.any() else np.zeros((), value.dtype)
            for place, value in self.values.items()
        }

    def load(self, values: Mapping[int, np.ndarray]) -> None:
        """Take the values of another snapshot of the model."""
        for place, value in self.values.items():
            stored = values[place]  # NumPy stores bfloat16 as raw bytes.
            np.copyto(value, stored.view(value.dtype) if stored.dtype.kind == "V" else stored)

    def restore(self, counts: bool = True) -> None:
        """A variable of the user's comes back only if a divergence has reached it.

        Args:
            counts: False leaves the optimizer's step count, on which an objective may depend.
        """
        for place, variable in self._variables.items():
            is_count = not variable.shape and variable.dtype.startswith("int")
            if (counts or not is_count) and (not self._is_users(variable) or not _finite(variable)):
                write_values([variable], [self.values[place]])

    def model_is_finite(self) -> bool:
        return all(map(_finite, self._variables.values()))

    def user_changed_a_variable(self) -> bool:
        """Whether one of the user's own variables differs from its value in the snapshot."""
        return any(
            self._is_users(variable) and not np.array_equal(peek(variable), self.values[place])
            for place, variable in self._variables.items()
        )

    def _is_users(self, variable: keras.Variable) -> bool:
        return self._ownership is not None and id(variable) in self._ownership.users


def _finite(variable: keras.Variable) -> bool:
    return bool(np.isfinite(peek(variable)).all())


def start_averages(model: keras.Model) -> None:
    """Before the first step, set an optimizer's averages of the weights to the weights.

    They start as zeros, which Keras would swap in if a `fit` ended after an undo to this point.
    """
    state_variables(model)
    if steps_taken(model) or not any(leaf.use_ema for leaf in leaf_optimizers(model.optimizer)):
        return
    weights, swapper = read_values(model.trainable_variables), keras.callbacks.SwapEMAWeights()
    swapper.set_model(model)
    swapper.on_test_begin()
    write_values(model.trainable_variables, weights)
