"""The peers' schedules that Keras does not ship as callbacks."""

import math

import keras

WARMUP_SHARE = 0.05
# Without a cap, ``epochs=1000`` would often stop early while still warming up.
MAX_WARMUP_EPOCHS = 5
UPDATES_PER_RUN = 100


class WarmupCosine(keras.callbacks.Callback):
    """Rises linearly to the optimizer's rate, then follows a half cosine to zero.

    The rate is set about 100 times a run, and at least once an epoch, to the curve's value in the
    middle of the stretch ahead.

    Args:
        warmup: Whether to warm up, over 5% of the steps and at most five epochs.
        decay: Whether to decay.
    """

    def __init__(self, warmup: bool = True, decay: bool = True) -> None:
        super().__init__()
        self.warmup, self.decay = warmup, decay

    def on_train_begin(self, logs: object = None) -> None:
        steps = self.params["steps"]
        self._peak = float(self.model.optimizer.learning_rate)
        self._total = steps * self.params["epochs"]
        self._warmup = self.warmup * min(WARMUP_SHARE * self._total, MAX_WARMUP_EPOCHS * steps)
        self._stretch = max(1, min(self._total // UPDATES_PER_RUN, steps))
        self._step = 0

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        if self._step % self._stretch == 0:
            middle = min(self._step + self._stretch / 2, self._total)
            self.model.optimizer.learning_rate = self._peak * self._factor(middle)
        self._step += 1

    def _factor(self, step: float) -> float:
        if step < self._warmup:
            return step / self._warmup
        progress = (step - self._warmup) / (self._total - self._warmup)
        return (1 + math.cos(math.pi * progress)) / 2 if self.decay else 1.0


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
