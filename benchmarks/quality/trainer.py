"""One run of a workload through ordinary ``model.fit``."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np

from keras_qlr.model.variables import read_values, to_numpy, write_values

from .splits import Split, split_rows
from .workloads import Workload
from .workloads.data import Rows

type Callbacks = Callable[[], list[keras.callbacks.Callback]]


@dataclass(frozen=True)
class Outcome:
    """What a run measured.

    Attributes:
        guess, floor: The test loss of guessing, and the floor of the loss ratio.
        val, test, metric: Of the best validated epoch or, without validation data, the last.
            The metric is on the test rows, and NaN if the workload has none.
        left_test, left_metric: Of the model as ``fit`` left it.
        seconds: Wall time of ``fit``. That of a trainer's first run includes compiling.
    """

    guess: float
    floor: float
    val: float
    test: float
    metric: float
    left_test: float
    left_metric: float
    epochs: int
    seconds: float


class BestEpoch(keras.callbacks.Callback):
    """Keeps the weights that ``ModelCheckpoint(save_best_only=True)`` would save.

    Args:
        measure: Gives the validation loss, where the logged one is not the one to go by.
    """

    def __init__(self, measure: Callable[[], float] | None = None) -> None:
        super().__init__()
        self.measure, self.loss = measure, math.inf
        self._variables: list[keras.Variable] = []
        self._values: list[np.ndarray] = []

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if "val_loss" in logs:
            loss = self.measure() if self.measure else logs["val_loss"]
            if loss < self.loss:
                self.loss, self._variables = loss, self.model.weights
                self._values = read_values(self._variables)

    def restore(self) -> bool:
        """Give the model the best epoch's weights, and say whether that changed it."""
        changed = not all(
            map(np.array_equal, self._values, read_values(self._variables), strict=True)
        )
        if changed:
            write_values(self._variables, self._values)
        return changed


class _Stage:
    """A compiled model for one ``fit``, whose optimizer can be made new again."""

    def __init__(self, model: keras.Model, workload: Workload, optimizer: keras.Optimizer) -> None:
        metric = workload.objective.metric()
        model.compile(optimizer, workload.objective.loss(), metrics=metric and [metric])
        optimizer.build(model.trainable_variables)
        self.model = model
        self.own_rate = float(to_numpy(optimizer.learning_rate))
        self._fresh = read_values(optimizer.variables)

    def reset(self, start: float | None) -> None:
        write_values(self.model.optimizer.variables, self._fresh)
        if start is not None:
            self.model.optimizer.learning_rate = start * self.own_rate


class Trainer:
    """Compiles a workload's model once and resets it in place for each run.

    Runs with one seed share their split, initial weights, dropout masks and batch order.

    Args:
        workload: What to train.
        replace: Given the workload's own optimizer, makes the one to use in its place.

    Example:
        ``Trainer(WORKLOADS["pima"]).run(seed=0, start=10, callbacks=lambda: [MyCallback()]).test``
    """

    def __init__(
        self,
        workload: Workload,
        replace: Callable[[keras.Optimizer], keras.Optimizer] = lambda own: own,
    ) -> None:
        self.workload = workload
        self._rows = workload.load()
        self._splits: dict[int, Split] = {}
        self._initial_values: dict[int, list[np.ndarray]] = {}
        self._guesses: dict[int, float] = {}
        self.model = workload.build()
        self._variables = self.model.variables  # Before compiling adds those of the metrics.
        self._head_stage = None
        if workload.head_first:
            # A second model on the same layers, so that neither stage compiles more than once.
            self.model.get_layer("backbone").trainable = False
            twin = keras.Model(self.model.input, self.model.output)
            self._head_stage = _Stage(twin, workload, replace(workload.head_first.optimizer()))
            self.model.get_layer("backbone").trainable = True
        self._main_stage = _Stage(self.model, workload, replace(workload.optimizer()))
        self.own_rate = self._main_stage.own_rate

    def split(self, seed: int) -> Split:
        """The seed's rows."""
        if seed not in self._splits:
            sizes, standardise = self.workload.sizes, self.workload.standardise
            self._splits[seed] = split_rows(self._rows, sizes, seed, standardise)
        return self._splits[seed]

    def run(
        self,
        seed: int,
        start: float | None = 1.0,
        callbacks: Callbacks = list,
        epochs: int | None = None,
        validates: bool | None = None,
    ) -> Outcome:
        """Reset, train and measure.

        Args:
            seed: Chooses the split, the initial weights and the batch order.
            start: The starting rate, as a multiple of the workload's own, in every ``fit``. None
                for an optimizer that has a schedule.
            callbacks: Makes a method's callbacks for each ``fit``. They come first in its list.
            epochs: Overrides the length of the main ``fit``.
            validates: Overrides whether ``fit`` is given the validation rows.
        """
        workload, split = self.workload, self.split(seed)
        guess = self._guess(seed)
        self._reset(seed)
        # Keras leaves class weights out of the validation loss that it logs.
        best = BestEpoch(workload.class_weight and (lambda: self._measure(split.validation)[0]))
        validates = workload.validates if validates is None else validates

        def fit(stage: _Stage, epochs: int) -> int:
            stage.reset(start)
            listed = [*callbacks(), *workload.callbacks(stage.model), best]
            if workload.early_stopping is not None:
                listed.append(keras.callbacks.EarlyStopping(**workload.early_stopping))
            history = stage.model.fit(
                *split.train,
                batch_size=workload.batch_size,
                epochs=epochs,
                validation_data=split.validation if validates else None,
                validation_batch_size=workload.sizes[1],
                class_weight=workload.class_weight,
                callbacks=listed,
                verbose=0,
            )
            return len(history.epoch)

        began, trained = time.perf_counter(), 0
        if self._head_stage and workload.head_first:
            self.model.get_layer("backbone").trainable = False
            trained += fit(self._head_stage, workload.head_first.epochs)
            self.model.get_layer("backbone").trainable = True
        trained += fit(self._main_stage, epochs or workload.epochs)
        seconds = time.perf_counter() - began

        left = self._measure(split.test)
        at_best = self._measure(split.test) if best.restore() else left
        val = best.loss if validates else self._measure(split.validation)[0]
        return Outcome(guess, workload.floor * guess, val, *at_best, *left, trained, seconds)

    def _reset(self, seed: int) -> None:
        if seed not in self._initial_values:
            keras.utils.set_random_seed(seed)
            self._initial_values[seed] = read_values(self.workload.build().variables)
        write_values(self._variables, self._initial_values[seed])
        keras.utils.set_random_seed(seed)

    def _guess(self, seed: int) -> float:
        if seed not in self._guesses:
            split, guess = self.split(seed), self.workload.objective.guess
            self._reset(seed)
            losses = guess(split.train[1], split.test[1]) if guess else self._measure(split.test)[0]
            self._guesses[seed] = float(np.mean(losses))
        return self._guesses[seed]

    def _measure(self, rows: Rows) -> tuple[float, float]:
        """The loss and the user's metric."""
        weights = self.workload.class_weight
        sample_weight = weights and np.vectorize(weights.get)(rows[1].ravel()).astype("float32")
        logs = self.model.evaluate(
            *rows, self.workload.sizes[1], verbose=0, sample_weight=sample_weight, return_dict=True
        )
        return logs.pop("loss"), next(iter(logs.values()), math.nan)
