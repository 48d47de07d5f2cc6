"""What a policy can see. Only `sgd_rate` and `over_users_rate` depend on the absolute rate."""

from importlib import import_module

import numpy as np

from keras_qlr.observation.signals.signal import Signal
from keras_qlr.observation.view import View

__all__ = ["LOSS_SIGNALS", "SIGNALS", "Signal", "observe"]

_MODULES = (
    "timing",
    "losses",
    "rate",
    "movement",
    "model",
)
SIGNALS = {
    name: value
    for module in _MODULES
    for name, value in vars(import_module(f"{__name__}.{module}")).items()
    if isinstance(value, Signal)
}
LOSS_SIGNALS = tuple(name for name, signal in SIGNALS.items() if not signal.reads_model)


def observe(view: View) -> np.ndarray:
    """Finite signals of shape (runs, signals). Those that cannot be measured yet are 0."""
    signals = np.zeros((len(view.base), len(SIGNALS)))
    for column, signal in enumerate(SIGNALS.values()):
        if view.probe or not signal.reads_model:
            signals[:, column] = signal.compute(view)
    return np.clip(np.where(np.isnan(signals), 0, signals), -1e12, 1e12)
