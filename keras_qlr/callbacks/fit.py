"""What a callback knows of the `fit` that it is in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from keras_qlr.callbacks.monitor import Monitor
from keras_qlr.callbacks.neighbours import Neighbours
from keras_qlr.model.rates import Rates
from keras_qlr.observation.patience import Patience

__all__ = ["Fit", "Options"]


@dataclass(frozen=True)
class Options:
    """The arguments that both callbacks take."""

    monitor: Monitor
    min_lr: float
    max_lr: float
    verbose: int


@dataclass
class Fit:
    get_model: Callable[[], keras.Model]  # Reads the callback's property, which JAX needs.
    params: dict[str, Any]
    options: Options
    neighbours: Neighbours
    rates: Rates
    patience: Patience | None

    @property
    def model(self) -> keras.Model:
        return self.get_model()

    @property
    def bounds(self) -> tuple[float, float]:
        return self.rates.bounds(self.options.min_lr, self.options.max_lr)

    def say(self, line: str) -> None:
        """Print from inside an epoch, when a progress bar may hold the current line."""
        print("\n" * (self.params["verbose"] in (1, "auto")) + line, flush=True)
