"""Moving values between a backend's variables and host memory."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_qlr.model import shards

__all__ = ["all_finite", "copy_value", "peek", "read_values", "to_numpy", "write_values"]


def to_numpy(value: Any) -> np.ndarray:
    return shards.gathered(value) if shards.is_split(value) else ops.convert_to_numpy(value)


def _tensor(variable: keras.Variable) -> Any:
    """Its value as a plain tensor, without a copy."""
    return variable.value if keras.backend.backend() == "jax" else ops.stop_gradient(variable.value)


def _in_host_memory(tensor: Any) -> bool:
    """Whether NumPy can read it where it is. It cannot read torch's bfloat16."""
    on_cpu = "cpu" in str(tensor.device).lower() and not shards.is_split(tensor)
    return on_cpu and "bfloat16" not in str(tensor.dtype)


def peek(variable: keras.Variable, where: tuple[slice, ...] = ()) -> np.ndarray:
    """A variable or a part of it, in place if it is in host memory. Use it before the next step."""
    tensor = _tensor(variable)
    if _in_host_memory(tensor):
        whole = np.asarray(tensor)
        return whole[where] if where else whole
    return to_numpy(tensor[where] if where else tensor)


def all_finite(variable: keras.Variable) -> bool:
    """By their sum, which is one pass where they are. Values so large that it overflows fail."""
    if "float" not in variable.dtype:
        return True
    tensor, kind = (
        _tensor(variable),
        keras.backend.result_type(variable.dtype, "float32"),
    )
    if _in_host_memory(tensor):
        with np.errstate(all="ignore"):
            return bool(np.isfinite(np.einsum("i->", peek(variable).ravel(), dtype=kind)))
    return bool(np.isfinite(to_numpy(ops.sum(ops.cast(tensor, kind)))))


def copy_value(variable: keras.Variable, out: np.ndarray | None = None) -> np.ndarray:
    """A copy that later training cannot change. Of a split variable, it is the local part."""
    tensor = _tensor(variable)
    if shards.is_split(tensor):
        out = np.zeros(shards.local_shape(tensor), tensor.dtype) if out is None else out
        shards.copy_local_part(tensor, out)
    elif out is None:
        out = np.array(peek(variable))
    else:
        np.copyto(out, peek(variable))
    return out


def read_values(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [copy_value(variable) for variable in variables]


def write_values(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        if shards.is_distributed(variable.value):
            variable.assign(shards.from_local_part(value, variable.value))
        else:
            variable.assign(np.array(value))  # A backend may adopt the array and train in it.
