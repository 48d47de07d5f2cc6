"""Three classic rules that give every weight its own step size. They expect full batches."""

from typing import Any

import keras
from keras import ops


class _PerWeight(keras.optimizers.Optimizer):
    """Each weight has a gain on the learning rate, a memory of gradients and its last step."""

    def __init__(self, learning_rate: float = 0.1) -> None:
        super().__init__(learning_rate=learning_rate)

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self.slots = [
            [
                self.add_variable_from_reference(variable, name, initializer)
                for name, initializer in (("gain", "ones"), ("memory", "zeros"), ("step", "zeros"))
            ]
            for variable in variables
        ]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        gain, memory, step = slots = self.slots[self._get_variable_index(variable)]
        size, *rest = self.rule(gradient, gain * learning_rate, memory, step)
        for slot, value in zip(slots, (size / learning_rate, *rest), strict=True):
            self.assign(slot, value)
        self.assign_add(variable, rest[-1])

    def rule(self, gradient: Any, size: Any, memory: Any, step: Any) -> tuple[Any, Any, Any]:
        """The new step size, memory and step."""
        raise NotImplementedError


def _by_sign(agreement: Any, same: Any, flipped: Any, neither: Any) -> Any:
    return ops.where(agreement > 0, same, ops.where(agreement < 0, flipped, neither))


class DeltaBarDelta(_PerWeight):
    """Jacobs (1988): add 0.05 to the rate while the gradient agrees with its running mean, and
    multiply it by 0.7 when it does not."""

    def rule(self, gradient: Any, size: Any, memory: Any, step: Any) -> tuple[Any, Any, Any]:
        size = _by_sign(gradient * memory, size + 0.05, size * 0.7, size)
        return size, 0.3 * gradient + 0.7 * memory, -size * gradient


class SuperSAB(_PerWeight):
    """Tollenaere (1990): multiply the rate by 1.2 while the gradient keeps its sign, up to 50. When
    the sign flips, halve the rate and take the last step back."""

    def rule(self, gradient: Any, size: Any, memory: Any, step: Any) -> tuple[Any, Any, Any]:
        agreement = gradient * memory
        size = _by_sign(agreement, ops.minimum(size * 1.2, 50.0), size * 0.5, size)
        flipped = agreement < 0
        return size, ops.where(flipped, 0.0, gradient), ops.where(flipped, -step, -size * gradient)


class RPROP(_PerWeight):
    """Riedmiller and Braun (1993): step by the gradient's sign alone. The step grows by 1.2 while
    the sign holds; when it flips, the step is halved and the last one is taken back."""

    def rule(self, gradient: Any, size: Any, memory: Any, step: Any) -> tuple[Any, Any, Any]:
        agreement = gradient * memory
        size = ops.clip(_by_sign(agreement, size * 1.2, size * 0.5, size), 1e-6, 50.0)
        flipped = agreement < 0
        onward = -size * ops.sign(gradient)
        return size, ops.where(flipped, 0.0, gradient), ops.where(flipped, -step, onward)
