"""Moving values between a backend's variables and host memory."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

__all__ = ["peek", "read_values", "to_numpy", "write_values"]

_COPIED_WHOLE = 2**16  # Below this many entries, a copy is the cheapest way to look.


def to_numpy(value: Any) -> np.ndarray:
    return keras.ops.convert_to_numpy(value)


def peek(variable: keras.Variable, where: tuple[slice, ...] = ()) -> np.ndarray:
    """A variable or a part of it, in place if it is in host memory. Use it before the next step."""
    if np.prod(variable.shape) < _COPIED_WHOLE:
        return to_numpy(variable)[where]
    tensor = keras.ops.convert_to_tensor(variable)
    try:
        return np.from_dlpack(tensor.detach() if hasattr(tensor, "detach") else tensor)[where]
    except (AttributeError, BufferError, RuntimeError, TypeError):  # On a device, or bfloat16.
        return to_numpy(tensor[where] if where else tensor)


def read_values(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    """Copies that later training cannot change."""
    return [np.array(peek(variable)) for variable in variables]


def write_values(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(np.array(value))  # A backend may adopt the array and train in its memory.
