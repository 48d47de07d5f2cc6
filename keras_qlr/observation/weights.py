"""A small fixed sample of a model's kernels, and measures of how it moves."""

import copy
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

__all__ = ["Kernel", "WeightProbe"]

_MOST_KERNELS = 16
_ENTRIES_A_KERNEL = 256
_LOOKUP_ROWS = 2**16


class Kernel(NamedTuple):
    shape: tuple[int, ...]
    fan_in: float  # How many of its entries add up to one output.
    lookup: bool = False  # Whether it is a table, of which each step moves only a few rows.


class WeightProbe:
    """Chooses strided slices of the kernels, given by their places among the trainable variables.

    A sample is the slices flattened and joined; the measures take samples of shape (runs, size).
    """

    def __init__(self, kernels: Mapping[int, Kernel]) -> None:
        self.kernels, self.depth = kernels, len(kernels)
        places = np.linspace(0, self.depth - 1, min(self.depth, _MOST_KERNELS), dtype=int)
        chosen = dict(list(kernels.items())[place] for place in places)
        self.slices = {place: _slices(kernel) for place, kernel in chosen.items()}
        parts = (np.broadcast_to(0, chosen[i].shape)[where] for i, where in self.slices.items())
        self._sizes = np.array([part.size for part in parts])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._lookups = np.array([kernel.lookup for kernel in chosen.values()])
        self._root_fans = np.sqrt([kernel.fan_in for kernel in chosen.values()])
        # Stands in for the size of a kernel that starts at zero.
        self._floors = np.where(self._lookups, 0.1, 0.2 / self._root_fans)

    def misreading(self, factor: float) -> WeightProbe:
        """A probe whose reach is `factor` times the true one, for practice."""
        probe = copy.copy(self)
        probe._root_fans = self._root_fans * factor
        return probe

    def _sum(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._starts, axis=1, dtype=float)

    def _norms(self, sample: np.ndarray) -> np.ndarray:
        """Each kernel's root mean square, shape (runs, kernels)."""
        return np.maximum(np.sqrt(self._sum(sample**2) / self._sizes), self._floors)

    def _relative(self, move: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Each kernel's root mean square of the move, over that of the weights."""
        entries = np.where(self._lookups, np.maximum(self._sum(move != 0), 1), self._sizes)
        return np.sqrt(self._sum(move**2) / entries) / self._norms(start)

    def relative_size(self, move: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The mean over kernels of a move's size against that of the weights."""
        return self._relative(move, start).mean(axis=1)

    def reach(self, move: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The mean over kernels of a move's relative size times the root of the fan-in.

        Updates line up with a layer's inputs while initial weights do not, so this tracks the
        change in the layer's output, and its best value varies far less with width.
        """
        return self.reaches(move, start).mean(axis=1)

    def reaches(self, move: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The same for each kernel, shape (runs, kernels)."""
        return self._relative(move, start) * self._root_fans

    def cosine(self, move: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """The mean over kernels of the cosine between two moves; 0 where one is missing."""
        lengths = np.sqrt(self._sum(move**2)) * np.sqrt(self._sum(previous**2))
        cosines = self._sum(move * previous) / np.maximum(lengths, 1e-30)
        return cosines.sum(axis=1) / np.maximum((lengths > 0).sum(axis=1), 1)

    def idle(self, move: np.ndarray) -> np.ndarray:
        """The share of a kernel's entries that all but stood still, as those of dead units do."""
        typical = np.repeat(self._sum(np.abs(move)) / self._sizes, self._sizes, axis=1)
        return (self._sum(np.abs(move) <= 0.01 * typical) / self._sizes).mean(axis=1)

    @staticmethod
    def evenness(move: np.ndarray) -> np.ndarray:
        """1 if all entries that moved went equally far, as in Adam's first step; less for SGD."""
        size = np.sqrt((move**2).sum(axis=1) * (move != 0).sum(axis=1))
        return np.abs(move).sum(axis=1) / np.maximum(size, 1e-30)


def _slices(kernel: Kernel) -> tuple[slice, ...]:
    """Thin the longest axes first. Strides are odd, to cut across channels that repeat in 2s."""
    shape = kernel.shape
    if kernel.lookup and len(shape) == 2 and shape[0] > _ENTRIES_A_KERNEL:
        return slice(0, None, math.ceil(shape[0] / _LOOKUP_ROWS)), slice(0, 1)
    strides = [1] * len(shape)
    kept = list(shape)
    while math.prod(kept) > _ENTRIES_A_KERNEL * 1.5:
        axis = kept.index(max(kept))
        strides[axis] = int(strides[axis] * 1.2 + 1) | 1
        kept[axis] = math.ceil(shape[axis] / strides[axis])
    return tuple(
        slice(s // 2 if s < n else n // 2, n, s) for n, s in zip(shape, strides, strict=True)
    )
