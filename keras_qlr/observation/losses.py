"""What is remembered of a run's losses, and how losses are compared."""

import numpy as np

from keras_qlr.observation.parts import Part, state

__all__ = ["FIRST_STEPS", "STEADY_STEPS", "Losses", "loss_zero", "relative_change"]

FIRST_STEPS = 4  # Their losses are those of the weights that the run began with.
STEADY_STEPS = 8  # The mean loss of fewer is too noisy to call a setback.


class Losses(Part, name="losses"):
    """Training and validation losses: their range, the open window's, and the snapshot's."""

    highest = state()  # Of the training losses of the first steps.
    lowest = state()
    level = state()  # The recent training loss that a jump is measured from.
    window_steps = state(0)
    window_sum = state(0)  # Of the loss, over the window's steps.
    window_envelope = state(0)  # Likewise a sum.
    last_steps = state(1)  # These two are of the last window.
    last_loss = state()
    slow_loss = state()
    saved_loss = state()
    epoch_sum = state(0)
    epoch_steps = state(0)
    epoch_loss = state()  # The mean training loss of the last epoch.
    first_epoch_loss = state()
    second_epoch_loss = state()
    val = state()
    last_val = state()  # At the last decision.
    slow_val = state()
    best_val = state()
    last_best = state()
    best_epoch = state(0)

    @property
    def zero(self) -> np.ndarray:
        """The level from which training losses are measured."""
        return loss_zero(self.lowest, self.highest)

    @property
    def window_loss(self) -> np.ndarray:
        return self.window_sum / self.window_steps

    @property
    def at_snapshot(self) -> np.ndarray:
        """The training loss that the snapshot's weights had."""
        return _or_else(self.saved_loss, self.highest)

    def accept_level(self, loss: np.ndarray) -> None:
        """Take `loss`, unless it is NaN, as normal: the data or the objective has changed."""
        self.highest, self.level = np.fmax(self.highest, loss), np.fmax(self.level, loss)
        self.last_loss = np.fmax(self.last_loss, loss)

    def add_training(
        self, loss: np.ndarray, steps: int, envelope: np.ndarray, first: np.ndarray
    ) -> None:
        """Add a span to the open window. The loss is NaN for runs whose span does not count."""
        rising = first | np.isnan(self.highest)
        self.highest = np.where(rising, np.fmax(self.highest, loss), self.highest)
        self.lowest = np.fmin(self.lowest, loss)
        self.last_loss = _or_else(self.last_loss, loss)
        counted = steps * np.isfinite(loss)
        self.window_steps = self.window_steps + counted
        total = np.where(counted, steps * loss, 0)
        self.window_sum, self.epoch_sum = self.window_sum + total, self.epoch_sum + total
        self.epoch_steps = self.epoch_steps + counted
        self.window_envelope = self.window_envelope + counted * envelope

    def end_epoch(self, val: np.ndarray, epoch: int) -> None:
        """Close the epoch, and add its validation reading, which is NaN for runs that have none."""
        self.epoch_loss = self.epoch_sum / self.epoch_steps
        self.first_epoch_loss = _or_else(self.first_epoch_loss, self.epoch_loss)
        if epoch > 1:
            self.second_epoch_loss = _or_else(self.second_epoch_loss, self.epoch_loss)
        self.epoch_sum = self.epoch_steps = np.zeros_like(self.epoch_sum)
        best = np.isfinite(val) & ~(val > self.best_val)
        self.val = np.where(np.isfinite(val), val, self.val)
        self.best_val = np.where(best, val, self.best_val)
        self.best_epoch = np.where(best, epoch, self.best_epoch)

    def forget_best(self, where: np.ndarray, epoch: int) -> None:
        """Measure validation from the present reading on, where it is worse than the best."""
        where = where & (self.val > self.best_val)
        self.best_val, self.last_best, self.last_val, self.slow_val = (
            np.where(where, np.fmax(self.val, earlier), earlier)
            for earlier in (self.best_val, self.last_best, self.last_val, self.slow_val)
        )
        self.best_epoch = np.where(where, epoch, self.best_epoch)

    def follow(self, save: np.ndarray, undo: np.ndarray, restart: np.ndarray, steps: int) -> None:
        """Follow a verdict, and begin a new window for the runs in `restart`."""
        window_loss = self.window_loss
        self.saved_loss = np.where(
            save, np.where(self.window_steps, window_loss, self.last_loss), self.saved_loss
        )
        self.val = np.where(undo, self.best_val, self.val)
        if not restart.any():
            return
        self.last_steps = np.where(restart, np.maximum(self.window_steps, 1), self.last_steps)
        at_snapshot = self.at_snapshot
        self.last_loss = np.where(undo, at_snapshot, np.where(restart, window_loss, self.last_loss))
        # The level falls with the loss at once, and rises half way.
        steady = np.where(restart & (self.window_steps >= STEADY_STEPS), window_loss, self.level)
        level = np.fmin((self.level + steady) / 2, steady)
        self.level = np.where(undo, np.maximum(self.level, at_snapshot), level)
        # A slow mean moves by 2 x window / steps of its gap, so it covers the last half of the run.
        share = np.minimum(2 * self.window_steps / max(steps, 1), 1)
        self.slow_loss = np.where(
            restart, _toward(self.slow_loss, self.last_loss, share), self.slow_loss
        )
        self.slow_val = np.where(restart, _toward(self.slow_val, self.val, share), self.slow_val)
        self.last_val = np.where(restart, self.val, self.last_val)
        self.last_best = np.where(restart, self.best_val, self.last_best)
        self.window_steps, self.window_sum, self.window_envelope = (
            np.where(restart, 0, total)
            for total in (self.window_steps, self.window_sum, self.window_envelope)
        )

    def start_over(self, where: np.ndarray) -> None:
        self._forget(where, "level", "slow_loss", "saved_loss", "epoch_sum", "epoch_steps")
        self._forget(where, "val", "last_val", "slow_val", "best_val", "last_best")

    def begin_fit(self, renewed: np.ndarray) -> None:
        self.saved_loss = np.where(renewed, self.last_loss, self.saved_loss)
        self.best_val = self.last_best = self.val


def _or_else(value: np.ndarray, stand_in: np.ndarray) -> np.ndarray:
    """The value, or the stand-in where it has not been seen yet."""
    return np.where(np.isnan(value), stand_in, value)


def _toward(old: np.ndarray, new: np.ndarray, share: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(old), new, old + share * (new - old))


def loss_zero(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """The level from which losses are measured, given the range that a run has seen.

    It is 0 for ordinary losses. Where 0 is no plausible floor, because the loss is negative or far
    above it, the level follows the range instead, and a further shift changes nothing.
    """
    spread = highest - lowest
    # Height = (40 x spread)^2 / lowest: that is `lowest` at 40 spreads above 0, and one at 1,600.
    height = np.clip(
        1600 * spread**2 / np.maximum(lowest, 1e-30), spread, np.maximum(lowest, spread)
    )
    return np.where(lowest < 0, lowest - spread, np.maximum(lowest - height, 0))


def relative_change(new: np.ndarray, old: np.ndarray, zero: np.ndarray) -> np.ndarray:
    """(new - old) / (old - zero), within [-1, 1000], and 0 where either value is missing."""
    change = (new - old) / np.maximum(old - zero, 1e-30)
    return np.clip(np.where(np.isnan(change), 0, change), -1, 1000)
