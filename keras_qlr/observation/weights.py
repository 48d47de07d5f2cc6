"""A small fixed sample of a model's kernels, and measures of how it moves."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

__all__ = ["WeightProbe", "looks_trained"]

_MOST_KERNELS = 16
_ENTRIES_A_KERNEL = 256
_LOOKUP_ROWS = 2**16


class WeightProbe:
    """Chooses strided slices of the trainable variables, given each one's name and shape.

    A sample is the slices flattened and joined; the measures take samples of shape (runs, size).
    """

    def __init__(self, variables: Sequence[tuple[str, tuple[int, ...]]]) -> None:
        filled = [i for i, (_, shape) in enumerate(variables) if math.prod(shape)]
        kernels = [i for i in filled if len(variables[i][1]) > 1 and variables[i][0] != "bias"]
        chosen = kernels or filled
        if len(chosen) > _MOST_KERNELS:
            chosen = [chosen[i] for i in np.linspace(0, len(chosen) - 1, _MOST_KERNELS, dtype=int)]
        self.slices: dict[int, tuple[slice, ...]] = {}
        sizes, fans, floors, lookups = [], [], [], []
        for i in chosen:
            name, shape = variables[i]
            lookup = "embedding" in name  # An output is one entry, not a sum over inputs.
            lookups.append(lookup)
            self.slices[i] = _strides(shape)
            if lookup and len(shape) == 2 and shape[0] > _ENTRIES_A_KERNEL:  # Few rows move.
                self.slices[i] = (slice(0, None, math.ceil(shape[0] / _LOOKUP_ROWS)), slice(0, 1))
            sizes.append(np.broadcast_to(0, shape)[self.slices[i]].size)
            fans.append(
                1 if lookup else math.prod(shape[:-2] if "depthwise" in name else shape[:-1])
            )
            floors.append(0.1 if lookup else 0.2 / math.sqrt(fans[-1]))
        self._sizes = np.array(sizes)
        self._starts = np.cumsum(sizes) - sizes
        self._lookups = np.array(lookups)
        self._root_fans = np.sqrt(fans)
        self._floors = np.array(floors)  # Stands in for the size of a kernel that starts at zero.

    @classmethod
    def of(cls, variables: Sequence[Any]) -> "WeightProbe":
        """From anything with a `name` and a `shape`, such as Keras variables."""
        return cls([(variable.name, tuple(variable.shape)) for variable in variables])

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
        return (self._relative(move, start) * self._root_fans).mean(axis=1)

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


def _strides(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Thin the longest axes first. Strides are odd, to cut across channels that repeat in 2s."""
    strides = [1] * len(shape)
    kept = list(shape)
    while math.prod(kept) > _ENTRIES_A_KERNEL * 1.5:
        axis = kept.index(max(kept))
        strides[axis] = int(strides[axis] * 1.2 + 1) | 1
        kept[axis] = math.ceil(shape[axis] / strides[axis])
    return tuple(
        slice(s // 2 if s < n else n // 2, n, s) for n, s in zip(shape, strides, strict=True)
    )


def looks_trained(vectors: Iterable[np.ndarray]) -> bool:
    """Whether a model has been trained, from its trainable biases, scales and offsets.

    Initialisers fill these with one value (two for an LSTM), and training spreads them out.
    """
    spread = [len(np.unique(np.round(vector, 4))) > 2 for vector in vectors if vector.size > 3]
    return bool(spread) and float(np.mean(spread)) > 0.3
