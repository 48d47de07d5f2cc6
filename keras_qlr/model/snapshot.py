"""The copy of a model's training state that a run can go back to."""

from collections.abc import Mapping

import keras
import numpy as np

from keras_qlr.model.optimizers import (
    leaf_optimizers,
    momentum_variables,
    rate_variables,
    state_variables,
    steps_taken,
)
from keras_qlr.model.ownership import Ownership
from keras_qlr.model.variables import all_finite, read_values, write_values

__all__ = ["Snapshot", "start_averages"]


class Snapshot:
    """One copy in host memory of the weights and the optimizer's state, without its rates.

    With `ownership`, it leaves out frozen weights and never rewinds the user's own variables.
    Without `momentum`, it leaves out the optimizer's momentum, and restores it as zero.
    """

    def __init__(
        self, model: keras.Model, ownership: Ownership | None = None, momentum: bool = True
    ) -> None:
        variables, left_out = state_variables(model), rate_variables(model)
        if isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer):
            left_out.append(model.optimizer.dynamic_scale)  # It would only have to fall again.
        variables = [v for v in variables if not any(v is other for other in left_out)]
        self._zeroed = [] if momentum else momentum_variables(model)
        skipped = {*map(id, [*model.metrics_variables, *self._zeroed])}
        skipped.update(ownership.frozen if ownership else ())
        # Backups name each value by its place, so places count the skipped variables too.
        self._variables = {i: v for i, v in enumerate(variables) if id(v) not in skipped}
        self.values = dict(
            zip(self._variables, read_values([*self._variables.values()]), strict=True)
        )
        self._ownership = ownership
        self._lent: list[int] = []  # The places whose arrays must not be written to.

    def save(self) -> None:
        self._leave_lent_arrays()
        read_values([*self._variables.values()], out=[*self.values.values()])

    def lend(self) -> dict[int, np.ndarray]:
        """Values for a later `load`. They take no memory of their own until the next `save`, and
        arrays of zeros, as a new optimizer's are, never do."""
        self._lent = [place for place, value in self.values.items() if value.any()]
        zeros = {place: np.zeros((), value.dtype) for place, value in self.values.items()}
        return zeros | {place: self.values[place] for place in self._lent}

    def load(self, values: Mapping[int, np.ndarray]) -> None:
        """Take the values of another snapshot of the model."""
        self._leave_lent_arrays()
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
            if (counts or not is_count) and (
                not self._is_users(variable) or not all_finite([variable])
            ):
                write_values([variable], [self.values[place]])
        for variable in self._zeroed:
            variable.assign(keras.ops.zeros_like(variable.value))

    def model_is_finite(self) -> bool:
        return all_finite([*self._variables.values()])

    def user_changed_a_variable(self) -> bool:
        """Whether one of the user's own variables differs from its value in the snapshot."""
        return any(
            self._is_users(variable)
            and not np.array_equal(read_values([variable])[0], self.values[place])
            for place, variable in self._variables.items()
        )

    def _leave_lent_arrays(self) -> None:
        self.values |= {place: np.empty_like(self.values[place]) for place in self._lent}
        self._lent = []

    def _is_users(self, variable: keras.Variable) -> bool:
        return self._ownership is not None and id(variable) in self._ownership.users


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
