"""Moving values between a backend's variables and host memory."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_qlr.model import shards

__all__ = ["all_finite", "peek", "read_values", "to_numpy", "write_values"]

_THREADS_FROM = 2**22  # Numbers in all.
_MOST_THREADS = 8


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


def all_finite(variables: Sequence[keras.Variable]) -> bool:
    """By their sums, which take one pass where they are. A sum that overflows fails."""
    tensors = [_tensor(variable) for variable in variables if "float" in variable.dtype]
    # A device is given all its work before the first result is waited for.
    sums = [ops.sum(ops.cast(t, _wide(t))) for t in tensors if not _in_host_memory(t)]
    near = [np.asarray(tensor) for tensor in tensors if _in_host_memory(tensor)]
    return bool(np.isfinite([*_each(_sum, near), *map(to_numpy, sums)]).all())


def _wide(tensor: Any) -> str:
    return "float64" if "float64" in str(tensor.dtype) else "float32"


@np.errstate(all="ignore")
def _sum(values: np.ndarray) -> float:
    return np.einsum("i->", values.ravel(), dtype=np.dtype(_wide(values)))


def read_values(
    variables: Sequence[keras.Variable], out: Sequence[np.ndarray] | None = None
) -> list[np.ndarray]:
    """Copies that later training cannot change. Of a split variable, it is the local part."""
    tensors = [_tensor(variable) for variable in variables]
    return _each(_copy, tensors) if out is None else _each(_copy, tensors, out)


def _copy(tensor: Any, out: np.ndarray | None = None) -> np.ndarray:
    if shards.is_split(tensor):
        out = np.zeros(shards.local_shape(tensor), tensor.dtype) if out is None else out
        shards.copy_local_part(tensor, out)
        return out
    values = np.asarray(tensor) if _in_host_memory(tensor) else to_numpy(tensor)
    if out is None:
        return np.array(values)
    np.copyto(out, values)
    return out


def write_values(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        if shards.is_distributed(variable.value):
            variable.assign(shards.from_local_part(value, variable.value))
        else:
            variable.assign(np.array(value))  # A backend may adopt the array and train in it.


def _each(function: Callable[..., Any], tensors: Sequence[Any], *more: Sequence[Any]) -> list[Any]:
    """`map`, on several cores if the tensors are large. Training is waiting, so they are free."""
    if sum(math.prod(tensor.shape) for tensor in tensors) < _THREADS_FROM:
        return list(map(function, tensors, *more, strict=True))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(function, tensors, *more))
