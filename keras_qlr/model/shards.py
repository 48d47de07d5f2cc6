"""JAX arrays that are split over several devices, of which a process may hold only some."""

from typing import Any

import numpy as np

__all__ = [
    "copy_local_part",
    "from_local_part",
    "gathered",
    "is_distributed",
    "is_split",
    "local_shape",
]


def is_distributed(tensor: Any) -> bool:
    """Whether it is on several devices, be it split or copied."""
    return hasattr(tensor, "sharding") and len(tensor.sharding.device_set) > 1


def is_split(tensor: Any) -> bool:
    return not getattr(tensor, "is_fully_replicated", True)


def _box(tensor: Any) -> np.ndarray:
    """Where the smallest box around this process's shards starts and stops, shape (2, axes)."""
    indices = tensor.sharding.addressable_devices_indices_map(tensor.shape).values()
    ends = [list(map(slice.indices, index, tensor.shape, strict=True)) for index in indices]
    bounds = np.array(ends, int).reshape(len(ends), tensor.ndim, 3)
    return np.array([bounds[..., 0].min(axis=0), bounds[..., 1].max(axis=0)])


def _within(index: Any, tensor: Any) -> Any:
    """A shard's place in that box."""
    axes = zip(index, tensor.shape, _box(tensor)[0], strict=True)
    return tuple(slice(*np.subtract(part.indices(size)[:2], start)) for part, size, start in axes)


def local_shape(tensor: Any) -> tuple[int, ...]:
    """That of the *local part*: the box, which in a single process is the whole array."""
    return tuple(np.diff(_box(tensor), axis=0)[0])


def copy_local_part(tensor: Any, out: np.ndarray) -> None:
    for shard in tensor.addressable_shards:
        out[_within(shard.index, tensor)] = shard.data


def from_local_part(part: np.ndarray, like: Any) -> Any:
    """A new array with the layout of `like`. No device holds more than its shard on the way."""
    import jax

    return jax.make_array_from_callback(
        like.shape, like.sharding, lambda index: np.array(part[_within(index, like)])
    )


def gathered(tensor: Any) -> np.ndarray:
    """The whole of a small array. Every process must call this."""
    from jax.experimental.multihost_utils import process_allgather

    return np.asarray(process_allgather(tensor, tiled=True))
