"""The callback that steers a `fit` with a policy."""

import math
import numbers
from os import PathLike
from typing import Any

import keras

from keras_qlr.callbacks import carry_over
from keras_qlr.callbacks.driver import Driver
from keras_qlr.callbacks.fit import Fit, Options
from keras_qlr.callbacks.fit_call import FitCall
from keras_qlr.callbacks.neighbours import Neighbours
from keras_qlr.callbacks.strategy import Results, Strategy
from keras_qlr.policy.files import load_policy
from keras_qlr.policy.policies import Policy
from keras_qlr.reports.decisions import Decision
from keras_qlr.reports.kept_steps import kept_stretches

__all__ = ["QLearningRateScheduler"]

type Logs = dict[str, Any] | None


class QLearningRateScheduler(keras.callbacks.Callback):
    """Steers the learning rate with a policy learned offline, from any starting rate.

        model.fit(x, y, epochs=30, validation_data=val, callbacks=[QLearningRateScheduler()])

    Training is undone only on evidence that it did harm, and the logs stay as they were measured.
    Afterwards the optimizer has the user's rate again.

    Args:
        policy: the name of a shipped policy, the path of a policy file, or a policy.
        monitor: the log entry that measures quality at epoch ends. Without validation data, or
            with "loss", only the training loss is used.
        mode: "min" or "max", whether `monitor` should fall or rise; "auto" asks the metric.
        min_lr, max_lr: bounds on the rate.
        verbose: 1 prints a line for each change, with the reason.
        restore_best_weights: "auto" ends on an earlier epoch only if that is plainly the better
            model. True ends on the epoch with the best `monitor`, and False on the last.
        pretrained: whether the model comes trained, and so needs gentler rates. "auto" tells
            from its weights.

    Attributes:
        decisions: a dict for each check of the latest `fit`, ready for
            `pandas.DataFrame` or `json.dumps`.
    """

    _results: Results
    _options: Options
    _neighbours: Neighbours

    def __init__(
        self,
        policy: str | PathLike[str] | Policy = "default",
        monitor: str = "val_loss",
        mode: str = "auto",
        min_lr: float = 0.0,
        max_lr: float | None = None,
        verbose: int = 0,
        *,
        restore_best_weights: bool | str = "auto",
        pretrained: bool | str = "auto",
    ) -> None:
        super().__init__()
        highest = math.inf if max_lr is None else max_lr
        if not isinstance(min_lr, numbers.Real) or not 0 <= min_lr < math.inf:
            raise ValueError(f"min_lr must be a finite number, 0 or above, got {min_lr!r}.")
        if not isinstance(highest, numbers.Real) or not (highest > 0 and highest >= min_lr):
            raise ValueError(
                f"max_lr must be above 0 and at least min_lr={min_lr}, got {max_lr!r}."
            )
        if not isinstance(monitor, str):
            raise ValueError(f'monitor must be a name such as "val_loss", got {monitor!r}.')
        if mode not in ("auto", "min", "max"):
            raise ValueError(f'mode must be "auto", "min" or "max", got {mode!r}.')
        restore = _auto_or_bool("restore_best_weights", restore_best_weights)
        choices = restore, _auto_or_bool("pretrained", pretrained)
        self._results = Results(load_policy(policy))
        self._options = Options(monitor, mode, float(min_lr), float(highest), verbose, *choices)
        self._neighbours = Neighbours()
        self._driver: Driver | None = None  # Only during a fit, or after one that was cut short.

    @property
    def policy(self) -> Policy:
        return self._results.policy

    @property
    def decisions(self) -> list[Decision]:
        return self._results.decisions

    def plot(self, axes: Any = None) -> Any:
        """Draw the latest run's loss and rate on a pair of Matplotlib axes, and return them."""
        from keras_qlr.reports.plots import plot_decisions

        return plot_decisions(self.decisions, axes)

    def as_schedule(self) -> keras.optimizers.schedules.PiecewiseConstantDecay:
        """The rates of the steps that the latest run kept, for a new optimizer to replay.

        Steps that were undone are left out. The schedule is then shorter than the run, and ends on
        a rate of 0, so that a replay of as many epochs stops where the run's weights did.
        """
        if not (kept := kept_stretches(self.decisions)):
            raise ValueError("There is no schedule until a fit with the callback has kept a step.")
        undid = any(d["undone"] for d in self.decisions if d["cause"] != "calibration")
        return keras.optimizers.schedules.PiecewiseConstantDecay(
            [stretch.end - 1 for stretch in kept],
            [*(stretch.rate for stretch in kept), 0.0 if undid else kept[-1].rate],
        )

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        self._neighbours = Neighbours.of(self)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._driver, self._results.decisions = None, []
        neighbours, options = self._neighbours, self._options
        neighbours.check(QLearningRateScheduler)
        call = FitCall.of(self.model, self.params)
        rates, patience = carry_over.track(self.model), neighbours.patience(self.model)
        fit = Fit(lambda: self.model, call, options, neighbours, rates, patience)
        self._driver = Driver(self._strategy(fit))

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if self._driver:
            self._driver.begin_epoch(epoch)

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if self._driver:
            self._driver.begin_batch(batch)

    def on_test_begin(self, logs: Logs = None) -> None:
        if self._driver:
            self._driver.begin_validation()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self._driver:
            self._driver.end_epoch(epoch, {} if logs is None else logs)

    def on_train_end(self, logs: Logs = None) -> None:
        driver, self._driver, self._neighbours = self._driver, None, Neighbours()
        if driver:
            driver.end()

    def _strategy(self, fit: Fit) -> Strategy:
        return Strategy(fit, self._results)

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles hold the arguments and the results, never the model."""
        idle = {"_driver": None, "_neighbours": Neighbours()}
        return vars(self) | vars(keras.callbacks.Callback()) | idle


def _auto_or_bool(name: str, value: bool | str) -> bool | str:
    if value not in ("auto", True, False):
        raise ValueError(f'{name} must be "auto", True or False, got {value!r}.')
    return value if value == "auto" else bool(value)
