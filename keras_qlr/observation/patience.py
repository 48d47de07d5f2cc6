"""Counting epochs as Keras's `EarlyStopping` does."""

import math
from typing import Any, NamedTuple

import numpy as np

from keras_qlr.observation.parts import Part, Values, state

__all__ = ["Patience", "PatienceCounter"]


class Patience(NamedTuple):
    """The arguments of an `EarlyStopping`, turned so that lower readings are better."""

    epochs: int
    min_delta: float = 0.0
    monitor: str = "val_loss"
    start_from_epoch: int = 0
    baseline: float = math.inf

    @classmethod
    def of(cls, stopper: Any, sign: int = 1) -> Patience:
        """That of an `EarlyStopping`. `sign` is -1 if it wants its monitor to rise."""
        return cls(
            max(stopper.patience, 1),
            float(abs(stopper.min_delta)),
            stopper.monitor,
            stopper.start_from_epoch,
            math.inf if stopper.baseline is None else sign * stopper.baseline,
        )

    def on_losses(self) -> Patience:
        """The nearest patience for runs that measure nothing but their losses."""
        if self.monitor in ("loss", "val_loss"):
            return self
        monitor = "val_loss" if self.monitor.startswith("val_") else "loss"
        return Patience(self.epochs, 0.0, monitor, self.start_from_epoch)


class PatienceCounter(Part, name="patience"):
    to_beat = state()
    waited = state(0)
    gained = state(1)

    def __init__(self, values: Values, patience: Patience | None) -> None:
        super().__init__(values)
        self.patience = patience

    @property
    def spent(self) -> np.ndarray:
        """The runs that early stopping ends after the latest reading."""
        return (self.waited >= (self.patience.epochs if self.patience else np.inf)) & (
            self.gained == 0
        )

    def count(self, value: np.ndarray, epoch: int) -> bool:
        """Take the reading of an epoch, numbered from 0. Says whether it counted."""
        if not self.patience or epoch < self.patience.start_from_epoch:
            return False
        gained = (value < np.inf) & ~(value >= self.to_beat)
        self.to_beat = np.where(gained, value - self.patience.min_delta, self.to_beat)
        resets = gained & (value < self.patience.baseline - self.patience.min_delta)
        self.waited = np.where(resets, 0, self.waited + 1)
        self.gained = gained | (epoch == 0)  # Keras never stops after the first epoch.
        return True

    def begin_fit(self, renewed: np.ndarray) -> None:
        self.to_beat, self.waited = np.full_like(self.to_beat, np.nan), np.zeros_like(self.waited)
