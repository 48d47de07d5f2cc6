"""What is remembered of where a run's weights have been."""

import numpy as np

from keras_qlr.observation.parts import Part, Values, state

__all__ = ["Samples"]


class Samples(Part, name="samples"):
    """Weight samples and the moves between them, each of shape (runs, size)."""

    first = state()
    checked = state()  # At the last check.
    decided = state()  # When the open window began.
    saved = state()  # Of the snapshot.
    last_move = state()  # Over the last window.
    saved_move = state()  # The one that led to the snapshot.

    def __init__(self, values: Values, sample: np.ndarray) -> None:
        super().__init__(values)
        self.first = self.checked = self.decided = self.saved = sample
        self.last_move = self.saved_move = np.zeros_like(sample)

    def follow(
        self, sample: np.ndarray, save: np.ndarray, undo: np.ndarray, restart: np.ndarray
    ) -> None:
        """Follow a verdict, and begin a new window for the runs in `restart`."""
        save, undo, restart = save[:, None], undo[:, None], restart[:, None]
        move = sample - self.decided
        self.saved_move = np.where(save, move, self.saved_move)
        self.saved = np.where(save, sample, self.saved)
        self.checked = np.where(undo, self.saved, sample)
        self.last_move = np.where(restart, np.where(undo, self.saved_move, move), self.last_move)
        self.decided = np.where(restart, self.checked, self.decided)

    def start_over(self, where: np.ndarray) -> None:
        self.saved = np.where(where[:, None], self.first, self.saved)
        self.saved_move = np.where(where[:, None], 0, self.saved_move)

    def begin_fit(self, renewed: np.ndarray) -> None:
        self.saved = np.where(renewed[:, None], self.checked, self.saved)
        self.saved_move = np.where(renewed[:, None], self.last_move, self.saved_move)
