"""Counting epochs as Keras's `EarlyStopping` does."""

from typing import NamedTuple

import numpy as np

from keras_qlr.observation.parts import Part, Values, state

__all__ = ["Patience", "PatienceCounter"]


class Patience(NamedTuple):
    """Early stopping: a run ends after `epochs` readings that gain no more than `min_delta`."""

    epochs: int
    min_delta: float = 0.0
    validated: bool = True  # Whether it reads validation results, or else training ones.


class PatienceCounter(Part, name="patience"):
    to_beat = state()
    waited = state(0)

    def __init__(self, values: Values, patience: Patience | None) -> None:
        super().__init__(values)
        self.patience = patience

    @property
    def spent(self) -> np.ndarray:
        """The runs that early stopping ends after the latest reading."""
        return self.waited == (self.patience.epochs if self.patience else -1)

    def count(self, value: np.ndarray) -> np.ndarray:
        """Take an epoch's reading, where lower is better. Returns the runs that gained."""
        assert self.patience
        gained = np.isfinite(value) & ~(value >= self.to_beat)
        self.to_beat = np.where(gained, value - self.patience.min_delta, self.to_beat)
        self.waited = np.where(gained, 0, self.waited + 1)
        return gained

    def begin_fit(self) -> None:
        self.to_beat, self.waited = np.full_like(self.waited, np.nan), np.zeros_like(self.waited)
