"""The callback that steers a `fit` with a policy."""

import math
import numbers
import warnings
from os import PathLike
from typing import Any

import keras

from keras_qlr.callbacks import carry_over
from keras_qlr.callbacks.monitor import Monitor
from keras_qlr.callbacks.neighbours import backup_folder, go_first, patience_of, refuse_rivals
from keras_qlr.callbacks.steering import Options, Steering
from keras_qlr.control.policies import Policy
from keras_qlr.control.policy_file import load_policy
from keras_qlr.optimizers import leaf_optimizers, steps_taken
from keras_qlr.reports.decisions import Decision

__all__ = ["QLearningRateScheduler"]

Logs = dict[str, Any] | None


class QLearningRateScheduler(keras.callbacks.Callback):
    """Steers the learning rate with a policy learned offline, from any starting rate.

        model.fit(x, y, epochs=30, validation_data=val, callbacks=[QLearningRateScheduler()])

    A window of training that diverges is undone. With validation data, a run that reaches its last
    epoch ends on its best validated weights. Afterwards the optimizer has its own rate again.

    Args:
        policy: the name of a shipped policy, the path of a policy file, or a policy.
        monitor: the log entry that measures quality at epoch ends. Without validation data, or
            with "loss", only the training loss is used.
        mode: "min" or "max", whether `monitor` should fall or rise; "auto" goes by its name.
        min_lr, max_lr: bounds on the rate.
        verbose: 1 prints a line for each change, with the reason.

    Attributes:
        decisions: a dict for each decision and epoch end of the latest `fit`, ready for
            `pandas.DataFrame` or `json.dumps`.
    """

    policy: Policy
    _options: Options
    _run: Steering | None
    _epochs: range | None  # Those of this fit, once its first has begun.
    _others: list[keras.callbacks.Callback]

    def __init__(
        self,
        policy: str | PathLike[str] | Policy = "default",
        monitor: str = "val_loss",
        mode: str = "auto",
        min_lr: float = 0.0,
        max_lr: float | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__()
        highest = math.inf if max_lr is None else max_lr
        if not isinstance(min_lr, numbers.Real) or not 0 <= min_lr < math.inf:
            raise ValueError(f"min_lr must be a finite number, 0 or above, got {min_lr!r}.")
        if not isinstance(highest, numbers.Real) or not (highest > 0 and highest >= min_lr):
            raise ValueError(
                f"max_lr must be above 0 and at least min_lr={min_lr}, got {max_lr!r}."
            )
        self.policy = load_policy(policy)
        self.decisions: list[Decision] = []
        self._options = Options(Monitor(monitor, mode), float(min_lr), float(highest), verbose)
        self._release()

    def plot(self, axes: Any = None) -> Any:
        """Draw the latest run's loss and rate on a pair of Matplotlib axes, and return them."""
        from keras_qlr.reports.plots import plot_decisions

        return plot_decisions(self.decisions, axes)

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        self._others = go_first(self)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._run, self._epochs, self.decisions = None, None, []
        self._monitored = self._vetted = False
        self._options.after_bar = self.params["verbose"] in (1, "auto")
        self._options.patience = patience_of(self._others, self._options.monitor.name)
        refuse_rivals(self._others, QLearningRateScheduler)
        self._options.monitor.check()
        carry_over.track(self.model)
        if self.model.built and not self.model.trainable_weights:
            raise ValueError("The model has no trainable weights, so there is no rate to steer.")

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        # Not at train begin: only now are the first epoch and any restored backup known.
        if self._epochs is None:
            self._epochs = range(epoch, self.params["epochs"])
            self._rates = carry_over.track(self.model)
            self._first_step = steps_taken(self.model)
            self._run = self._start(self._epochs)
        self._batch = 0
        if self._run:
            self._run.begin_epoch()

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._batch = batch
        if self._run is None:
            self._wait_for_weights(batch)
        elif batch >= self._run.due:
            if batch > 0:
                self._vet()
            self._run.begin_batch(self.model, batch)

    def on_test_begin(self, logs: Logs = None) -> None:
        if self._run:
            self._run.end_training_batches(self.model)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        logs = {} if logs is None else logs
        model, run = self.model, self._run
        self._monitored |= self._options.monitor.name in logs
        if run is None:
            self._run = self._steer(range(epoch + 1, self.params["epochs"]))
        else:
            self._vet()
            batches = self._batch + model.steps_per_execution
            run.end_epoch(model, min(batches, self.params["steps"] or batches), logs)
            if folder := backup_folder(self._others):
                carry_over.write_backup(folder, epoch + 1, run)
        rates = self._rates.read()
        logs["learning_rate"] = max(rates)
        if len(rates) > 1:
            names = (f"learning_rate_{leaf.name}" for leaf in leaf_optimizers(model.optimizer))
            logs.update(zip(names, rates, strict=True))

    def on_train_end(self, logs: Logs = None) -> None:
        run = self._run
        if run:
            self._rates.hand_back()
            carry_over.remember(self.model, run)
        self._release()
        if run:
            run.end()
            if not self._monitored and self._options.monitor.name != "val_loss":
                warnings.warn(
                    f"keras_qlr: monitor={self._options.monitor.name!r} was never logged, "
                    "so only the training loss was used. Is `validation_data` missing?",
                    RuntimeWarning,
                    stacklevel=2,
                )

    def _start(self, epochs: range) -> Steering | None:
        backup = carry_over.read_backup(backup_folder(self._others), epochs.start)
        if backup:
            self._rates.own = backup.header["own_rates"]
            self._resuming(backup.policy)
        else:
            self._prepare(epochs)
        if not self.model.built:
            return None
        run = self._steer(epochs)
        if backup and backup.policy == self.policy:
            backup.resume(run)
        else:
            carry_over.carry_on(self.model, run, epochs)
        self.decisions = run.decisions
        return run

    def _prepare(self, epochs: range) -> None:
        """A subclass's chance to choose `policy` before the first step."""

    def _resuming(self, policy: Policy) -> None:
        """Called instead of `_prepare` when a backup made under `policy` is being resumed."""

    def _steer(self, epochs: range) -> Steering:
        run = Steering(
            self.model, self._rates, self.policy, self._options, epochs, self.params["steps"]
        )
        self.decisions = run.decisions
        return run

    def _wait_for_weights(self, batch: int) -> None:
        """A model that its first step builds takes that step at a negligible rate."""
        assert self._epochs is not None
        if batch == 0:
            low, high = self._rates.bounds(self._options.min_lr, self._options.max_lr)
            self._rates.write(min(max(1e-12, low), high))
        else:
            self._run = self._steer(self._epochs)
            self._run.join_epoch(self.model, batch)

    def _vet(self) -> None:
        """Refuse what only shows once a step has run, and take that step back."""
        if self._vetted or self._run is None:
            return
        self._vetted, model = True, self.model
        try:
            if type(model).train_step is keras.Model.train_step:
                self._options.monitor.check(model.get_metrics_result())
            elif self._run.expects_a_step(model) and steps_taken(model) == self._first_step:
                raise ValueError(
                    "The model's `train_step` does not use `model.optimizer`, so its rate cannot "
                    "be steered. Pass the real optimizer to `compile`, or remove the callback."
                )
        except ValueError:
            self._run.snapshot.restore()
            self._rates.hand_back()
            raise

    def _release(self) -> None:
        """Let go of everything that belongs to one `fit`."""
        self._run, self._epochs, self._others = None, None, []

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles hold the settings and the results, never the model."""
        idle: Any = object.__new__(type(self))
        vars(idle).update(vars(self), **vars(keras.callbacks.Callback()))
        vars(idle).pop("_rates", None)
        idle._release()
        return vars(idle)
