"""One run of a workload through ordinary ``model.fit``."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import keras
import numpy as np

from keras_qlr.variables import read_values, write_values

from .splits import Split, is_classification, loss_and_accuracy, split_rows
from .workloads import Workload


@dataclass(frozen=True)
class Outcome:
    """What a run measured.

    Attributes:
        guess: The test loss of guessing.
        val, test, accuracy: Of the model as ``fit`` left it. Accuracy is NaN for regression.
        best_val, best_test: Of the weights at the epoch with the best logged ``val_loss``;
            ``val`` and ``test`` again if none was logged.
        epochs: Epochs trained, with a fraction for a shortened one.
        seconds: Wall time of ``fit``, without compiling.
    """

    guess: float
    val: float
    test: float
    accuracy: float
    best_val: float
    best_test: float
    epochs: float
    seconds: float


class _BestEpoch(keras.callbacks.Callback):
    """Keeps the weights that ``ModelCheckpoint(save_best_only=True)`` would save."""

    def __init__(self) -> None:
        super().__init__()
        self.loss = np.inf
        self.weights: list[np.ndarray] | None = None

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if logs.get("val_loss", np.inf) < self.loss:
            self.loss, self.weights = logs["val_loss"], read_values(self.model.weights)


class Trainer:
    """Compiles a workload's model once and resets it in place for each run.

    Runs with one seed share their split, initial weights, dropout masks and batch order.

    Args:
        workload: What to train.
        optimizer: Makes an optimizer to use in place of the workload's own.

    Example:
        ``Trainer(WORKLOADS["pima"]).run(seed=0, start=10, callbacks=[my_callback]).test``
    """

    def __init__(
        self, workload: Workload, optimizer: Callable[[], keras.Optimizer] | None = None
    ) -> None:
        self.workload = workload
        self._rows = workload.load()
        self._splits: dict[int, Split] = {}
        self._initial_values: dict[int, list[np.ndarray]] = {}
        self.model = workload.build()
        classifies = is_classification(self._rows[1])
        self.model.compile(
            (optimizer or workload.optimizer)(),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True) if classifies else "mse",
        )
        # Compiling adds metric variables, which a freshly built model lacks.
        metrics = {id(variable) for variable in self.model.metrics_variables}
        self._variables = [v for v in self.model.variables if id(v) not in metrics]
        self.model.optimizer.build(self.model.trainable_variables)
        self.default_rate = float(read_values([self.model.optimizer.learning_rate])[0])
        self._fresh_optimizer = read_values(self.model.optimizer.variables)
        self._fit(self.split(0), [], epochs=1, validates=True)  # Keeps compiling out of the times.

    def split(self, seed: int) -> Split:
        """The seed's rows."""
        if seed not in self._splits:
            sizes, standardise = self.workload.sizes, self.workload.standardise
            self._splits[seed] = split_rows(self._rows, sizes, seed, standardise)
        return self._splits[seed]

    def reset(self, seed: int, start: float = 1.0) -> None:
        """Make the model untrained, with ``start`` times the optimizer's default rate."""
        if seed not in self._initial_values:
            keras.utils.set_random_seed(seed)
            self._initial_values[seed] = read_values(self.workload.build().variables)
        write_values(self._variables, self._initial_values[seed])
        write_values(self.model.optimizer.variables, self._fresh_optimizer)
        self.model.optimizer.learning_rate = start * self.default_rate
        keras.utils.set_random_seed(seed)

    def run(
        self,
        seed: int,
        start: float = 1.0,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        epochs: float | None = None,
        validates: bool | None = None,
    ) -> Outcome:
        """Reset, train and measure.

        Args:
            seed: Chooses the split, the initial weights and the batch order.
            start: The starting rate, as a multiple of the optimizer's default.
            callbacks: Listed before the workload's EarlyStopping, if it has one.
            epochs: Overrides the budget: a whole number, or a fraction of one epoch.
            validates: Overrides whether ``fit`` is given the validation rows.
        """
        workload, split, best = self.workload, self.split(seed), _BestEpoch()
        epochs = workload.epochs if epochs is None else epochs
        validates = workload.validates if validates is None else validates
        callbacks = [*callbacks, best]
        if workload.early_stopping is not None:
            callbacks.append(keras.callbacks.EarlyStopping(**workload.early_stopping))
        self.reset(seed, start)
        began = time.perf_counter()
        epochs_run = self._fit(split, callbacks, epochs, validates)
        seconds = time.perf_counter() - began

        val, _ = self._measure(*split.validation)
        test, accuracy = self._measure(*split.test)
        best_val, best_test = val, test
        last_weights = read_values(self.model.weights)
        if best.weights is not None and not all(map(np.array_equal, best.weights, last_weights)):
            write_values(self.model.weights, best.weights)
            best_val, best_test = best.loss, self._measure(*split.test)[0]
            write_values(self.model.weights, last_weights)
        return Outcome(
            split.guess_loss, val, test, accuracy, best_val, best_test, epochs_run, seconds
        )

    def _fit(
        self,
        split: Split,
        callbacks: list[keras.callbacks.Callback],
        epochs: float,
        validates: bool,
    ) -> float:
        x, y = split.train
        share = min(epochs, 1)
        rows = round(share * len(x))
        history = self.model.fit(
            x[:rows],
            y[:rows],
            batch_size=self.workload.batch_size,
            epochs=max(int(epochs), 1),
            validation_data=split.validation if validates else None,
            validation_batch_size=len(split.validation[0]),
            callbacks=callbacks,
            verbose=0,
        )
        return share * len(history.epoch)

    def _measure(self, x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
        return loss_and_accuracy(self.model.predict_on_batch(x), y)
