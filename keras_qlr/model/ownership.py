"""Which of a model's variables training changes, and which belong to the user's own code."""

import keras
import numpy as np

from keras_qlr.model.layers import owners_in
from keras_qlr.model.variables import read_values

__all__ = ["Ownership"]


class Ownership:
    """Trainable weights, optimizer state and BatchNormalization's statistics are training's.

    Any other weight is left to the user, unless the first step is seen to change it. A single
    number always is: one that training changes is a count, which may ramp the objective.

    Args:
        batch_hooks: whether the user's code runs between batches, so that nothing can be seen.
    """

    def __init__(self, model: keras.Model, batch_hooks: bool) -> None:
        owners = owners_in(model)
        custom_step = type(model).train_step is not keras.Model.train_step
        self.frozen: set[int] = set()  # The ids of those that nothing in training writes to.
        self._unsure: list[keras.Variable] = []
        for variable in model.non_trainable_weights:
            layer = owners[id(variable)]
            if (not layer.trainable or getattr(layer, "lora_enabled", False)) and not custom_step:
                self.frozen.add(id(variable))
            elif not (isinstance(layer, keras.layers.BatchNormalization) and layer.trainable):
                self._unsure.append(variable)
        self.users = set(map(id, self._unsure))
        self._watches = not batch_hooks
        self._before: list[np.ndarray] | None = None

    def watch(self) -> None:
        """Call before the first step, and again after it. Later calls do nothing."""
        if not self._watches:
            return
        if self._before is None:
            self._before = read_values(self._unsure)
            return
        changes = zip(self._unsure, self._before, read_values(self._unsure), strict=True)
        self.users = {id(v) for v, old, new in changes if old.size == 1 or np.array_equal(old, new)}
        self._watches, self._before = False, None
