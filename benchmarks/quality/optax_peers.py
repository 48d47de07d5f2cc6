"""Prodigy, Mechanic and Schedule-Free: optax's code inside Keras's ``fit``, on JAX only.

All three are built on Adam, whatever the workload's own optimizer is. They keep its weight
decay and clipping.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import optax

from .schedules import Schedule

SCHEDULE_FREE_DEFAULT_RATE = 0.0025


class OptaxOptimizer(keras.optimizers.Optimizer):
    """Holds an optax transformation's state in Keras variables.

    Args:
        transformation: Makes the transformation for a learning rate.
        learning_rate: The default rate.
    """

    def __init__(self, transformation: Callable[[Any], Any], learning_rate: float) -> None:
        super().__init__(learning_rate=learning_rate)
        self._transformation = transformation

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        leaves, self._structure = jax.tree.flatten(self._initial_state(variables))
        self._leaves = [self.add_variable(leaf.shape, dtype=leaf.dtype.name) for leaf in leaves]

    @property
    def state(self) -> Any:
        """The transformation's state, as optax has it."""
        return jax.tree.unflatten(self._structure, _values(self._leaves))

    def restart(self, variables: Sequence[keras.Variable]) -> None:
        """Initialise the state, which includes a copy of the starting weights."""
        self._store(self._initial_state(variables))

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        variables = trainable_variables or self._trainable_variables
        weights = _values(variables)
        transformation = self._transformation(self.learning_rate.value)
        updates, state = transformation.update(list(grads), self.state, weights)
        _assign(variables, optax.apply_updates(weights, updates))
        self._store(state)

    def _initial_state(self, variables: Sequence[keras.Variable]) -> Any:
        return self._transformation(1.0).init(_values(variables))

    def _store(self, state: Any) -> None:
        _assign(self._leaves, jax.tree.leaves(state))


class _Restart(keras.callbacks.Callback):
    def on_train_begin(self, logs: object = None) -> None:
        self.model.optimizer.restart(self.model.trainable_variables)


class _AveragedWeights(keras.callbacks.Callback):
    """Puts Schedule-Free's average in the model from each epoch's last step to the next epoch."""

    def __init__(self) -> None:
        super().__init__()
        self._training_weights: list[Any] | None = None

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        if self._training_weights is not None:
            _assign(self.model.trainable_variables, self._training_weights)
            self._training_weights = None

    def on_test_begin(self, logs: object = None) -> None:
        self._swap_in()

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        self._swap_in()

    def _swap_in(self) -> None:
        if self._training_weights is None:
            variables = self.model.trainable_variables
            self._training_weights = _values(variables)
            state = self.model.optimizer.state[-1]  # After that of the clipping, if any.
            _assign(variables, _average(state, self._training_weights))


_average = jax.jit(optax.contrib.schedule_free_eval_params)


def optimizer(name: str, own: keras.Optimizer) -> OptaxOptimizer:
    """The named peer in place of ``own``. For the two without a rate, the rate is the decay."""
    decay = own.weight_decay or 0.0
    clip = [optax.clip_by_global_norm(own.global_clipnorm)] if own.global_clipnorm else []

    def transformation(rate: Any) -> Any:
        if name == "schedule-free":
            peer = optax.contrib.schedule_free_adamw(rate, weight_decay=decay)
        elif name == "prodigy":
            peer = optax.contrib.prodigy(rate, weight_decay=decay)
        else:
            peer = optax.contrib.mechanize(optax.adamw(rate, weight_decay=decay))
        return optax.chain(*clip, peer)

    rate = SCHEDULE_FREE_DEFAULT_RATE if name == "schedule-free" else 1.0
    return OptaxOptimizer(transformation, rate)


def callbacks(name: str) -> list[keras.callbacks.Callback]:
    """What the named peer needs in ``fit``. Prodigy and Mechanic warm up by themselves."""
    if name == "schedule-free":
        return [_Restart(), Schedule("warm-up alone"), _AveragedWeights()]
    return [_Restart(), Schedule("cosine without warm-up")]


def _values(variables: Sequence[keras.Variable]) -> list[Any]:
    return [variable.value for variable in variables]


def _assign(variables: Sequence[keras.Variable], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        # Training donates each variable's buffer, so no two may share one.
        variable.assign(jax.numpy.array(value))
