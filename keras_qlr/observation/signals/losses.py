"""How the training and validation losses are going."""

import numpy as np

from keras_qlr.observation.losses import relative_change
from keras_qlr.observation.signals.signal import FLAG, HALF_DECADES, signal
from keras_qlr.observation.view import View

_CHANGES = (-0.4, -0.2, -0.1, -0.05, -0.02, -0.01, 0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_TRENDS = (-0.6, -0.4, -0.25, -0.15, -0.08, -0.04, -0.02, -0.005, 0.005, 0.03, 0.1)


@signal("the training loss's change", "percent", _CHANGES)
def loss_change(view: View) -> np.ndarray:
    return relative_change(view.losses.window_loss, view.losses.last_loss, view.losses.zero)


@signal("that change times the root of the steps", "number", (-1, -0.5, -0.2, 0.2, 0.4, 0.7, 1.5))
def scaled_change(view: View) -> np.ndarray:
    """Batch noise gives it much the same spread in a window of any length."""
    losses = view.losses
    steps = 2 / (1 / losses.window_steps + 1 / losses.last_steps)
    return loss_change.compute(view) * np.sqrt(steps)


@signal("the training loss's trend", "percent", _TRENDS)
def loss_trend(view: View) -> np.ndarray:
    return relative_change(view.losses.window_loss, view.losses.slow_loss, view.losses.zero)


@signal("the share of the first loss left", "percent", (*HALF_DECADES, 0.5, 0.7, 0.9, 1, 1.2))
def loss_left(view: View) -> np.ndarray:
    return 1 + relative_change(view.losses.window_loss, view.losses.highest, view.losses.zero)


@signal("validation has run", "flag", FLAG)
def validated(view: View) -> np.ndarray:
    return np.isfinite(view.losses.best_val)


@signal("the validation loss's change", "percent", _CHANGES)
def val_change(view: View) -> np.ndarray:
    return relative_change(view.losses.val, view.losses.last_val, view.val_zero)


@signal("the validation loss's trend", "percent", _TRENDS)
def val_trend(view: View) -> np.ndarray:
    return relative_change(view.losses.val, view.losses.slow_val, view.val_zero)


@signal("validation loss against its best", "percent", _CHANGES)
def val_excess(view: View) -> np.ndarray:
    return relative_change(view.losses.val, view.losses.last_best, view.val_zero)


@signal("validation loss against training loss", "percent", (-0.3, -0.1, 0.1, 0.25, 0.5, 1, 3))
def val_gap(view: View) -> np.ndarray:
    return (
        relative_change(view.losses.val, view.losses.window_loss, view.val_zero)
        * view.validates_loss
    )


@signal("the epoch count since the best", "number", (1, 2, 3, 5, 9))
def stale_epochs(view: View) -> np.ndarray:
    return np.isfinite(view.losses.best_val) * (view.clock.epoch - view.losses.best_epoch)
