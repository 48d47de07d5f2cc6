"""The peers' schedules that Keras does not ship as callbacks."""

import math
from collections.abc import Callable

import keras

UPDATES_PER_RUN = 100
# Each shape's share of warm-up, and the factor as the rest of the run goes from 0 to 1.
_SHAPES: dict[str, tuple[float, Callable[[float], float]]] = {
    "cosine": (0.05, lambda done: (1 + math.cos(math.pi * done)) / 2),
    "linear": (0.25, lambda done: 1 - done),
    "cosine without warm-up": (0.0, lambda done: (1 + math.cos(math.pi * done)) / 2),
    "warm-up alone": (0.05, lambda done: 1.0),
}


class Schedule(keras.callbacks.Callback):
    """Rises linearly to the optimizer's rate, then decays in the named shape.

    The rate is set about 100 times a run, and at least once an epoch, to the curve's value in the
    middle of the stretch ahead.
    """

    def __init__(self, shape: str) -> None:
        super().__init__()
        self._warm_up, self._decay = _SHAPES[shape]

    def on_train_begin(self, logs: object = None) -> None:
        steps = self.params["steps"]
        self._peak = float(self.model.optimizer.learning_rate)
        self._total = steps * self.params["epochs"]
        self._stretch = max(1, min(self._total // UPDATES_PER_RUN, steps))
        self._step = 0

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        if self._step % self._stretch == 0:
            done = (self._step + min(self._step + self._stretch, self._total)) / 2 / self._total
            self.model.optimizer.learning_rate = self._peak * self._factor(done)
        self._step += 1

    def _factor(self, done: float) -> float:
        if done < self._warm_up:
            return done / self._warm_up
        return self._decay((done - self._warm_up) / (1 - self._warm_up))


class GreedyLR(keras.callbacks.Callback):
    """The rule of Hugging Face's GreedyLR, applied once an epoch.

    After more than ``patience`` epochs in a row that beat the best loss so far, the rate is divided
    by ``factor``; after more than ``patience`` that do not, it is multiplied by it. The original's
    optional smoothing, cool-down and reset are left out, and so are its absolute bounds, which suit
    only some optimizers.
    """

    def __init__(self, monitor: str = "val_loss", factor: float = 0.95, patience: int = 10) -> None:
        super().__init__()
        self.monitor, self.factor, self.patience = monitor, factor, patience

    def on_train_begin(self, logs: object = None) -> None:
        self._best = math.inf
        self._streak = 0  # Positive for better epochs, negative for worse.

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if logs[self.monitor] < self._best:
            self._best, self._streak = logs[self.monitor], max(self._streak, 0) + 1
        else:
            self._streak = min(self._streak, 0) - 1
        if abs(self._streak) > self.patience:
            optimizer = self.model.optimizer
            change = 1 / self.factor if self._streak > 0 else self.factor
            optimizer.learning_rate = float(optimizer.learning_rate) * change
            self._streak = 0
