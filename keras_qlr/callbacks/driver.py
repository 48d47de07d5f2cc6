"""The course of one `fit`, for both callbacks."""

from typing import Any

import keras

from keras_qlr.callbacks import backups, carry_over
from keras_qlr.callbacks.messages import warn
from keras_qlr.callbacks.steered_run import SteeredRun
from keras_qlr.callbacks.strategy import Strategy
from keras_qlr.model.optimizers import leaf_optimizers, steps_taken

__all__ = ["Driver"]


class Driver:
    """Starts the runs that a strategy asks for, and passes Keras's events on to them."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy, self.fit = strategy, strategy.fit
        self._run: SteeredRun | None = None
        self._epochs: range | None = None  # Those of this fit, once its first has begun.
        self._monitored = self._vetted = False
        self.fit.options.monitor.check()
        if self.fit.model.built and not self.fit.model.trainable_weights:
            raise ValueError("The model has no trainable weights, so there is no rate to steer.")

    def begin_epoch(self, epoch: int) -> None:
        # Not at train begin: only now are the first epoch and any restored backup known.
        if self._epochs is None:
            self._epochs = range(epoch, self.fit.params["epochs"])
            self.fit.rates = carry_over.track(self.fit.model)
            self._first_step = steps_taken(self.fit.model)
            self._begin_fit(self._epochs)
        elif self.strategy.begin_epoch(epoch):
            self._start_run(epoch)
        self._batch = 0
        if self._run:
            self._run.begin_epoch()

    def begin_batch(self, batch: int) -> None:
        self._batch = batch
        if self._run is None:
            self._wait_for_weights(batch)
        elif batch >= self._run.due:
            if batch > 0:
                self._vet()
            self._run.begin_batch(batch)

    def begin_validation(self) -> None:
        if self._run:
            self._run.end_training_batches()

    def end_epoch(self, epoch: int, logs: dict[str, Any]) -> None:
        fit, run = self.fit, self._run
        self._monitored |= fit.options.monitor.name in logs
        if run is None:
            self._start_run(epoch + 1)
        else:
            self._vet()
            batches = self._batch + fit.model.steps_per_execution
            run.end_epoch(min(batches, fit.params["steps"] or batches), logs)
            if folder := fit.neighbours.backup_folder:
                backups.write_backup(folder, epoch + 1, run)
        rates = fit.rates.read()
        logs["learning_rate"] = max(rates)
        if len(rates) > 1:
            names = (f"learning_rate_{leaf.name}" for leaf in leaf_optimizers(fit.model.optimizer))
            logs.update(zip(names, rates, strict=True))
        self.strategy.end_epoch(epoch, logs)

    def end(self) -> None:
        run, monitor = self._run, self.fit.options.monitor.name
        self.strategy.end(run)
        if run is None:
            return
        self.fit.rates.hand_back()
        carry_over.remember(run)
        run.end()
        if not self._monitored and monitor != "val_loss":
            warn(
                f"monitor={monitor!r} was never logged, so only the training loss was used. "
                "Is `validation_data` missing?"
            )

    def _begin_fit(self, epochs: range) -> None:
        backup = backups.read_backup(self.fit.neighbours.backup_folder, epochs.start)
        if backup:
            self.fit.rates.given = backup.header["own_rates"]
            self.strategy.resume(backup.policy)
        else:
            self.strategy.begin(epochs)
        if not self.fit.model.built:
            return
        run = self._start_run(epochs.start)
        if backup and backup.policy == run.policy:
            backup.resume(run)
        else:
            carry_over.carry_on(run, epochs)

    def _start_run(self, epoch: int) -> SteeredRun:
        results, left = self.strategy.results, range(epoch, self.fit.params["epochs"])
        run = self._run = SteeredRun(self.fit, results.policy, self.strategy.run_epochs(left))
        results.decisions = run.decisions
        return run

    def _wait_for_weights(self, batch: int) -> None:
        """A model that its first step builds takes that step at a negligible rate."""
        assert self._epochs is not None
        if batch == 0:
            low, high = self.fit.bounds
            self.fit.rates.write(min(max(1e-12, low), high))
        else:
            self._start_run(self._epochs.start).join_epoch(batch)

    def _vet(self) -> None:
        """Refuse what only shows once a step has run, and take that step back."""
        if self._vetted or self._run is None:
            return
        self._vetted, model = True, self.fit.model
        try:
            if type(model).train_step is keras.Model.train_step:
                self.fit.options.monitor.check(model.get_metrics_result())
            elif self._run.expects_a_step() and steps_taken(model) == self._first_step:
                raise ValueError(
                    "The model's `train_step` does not use `model.optimizer`, so its rate cannot "
                    "be steered. Pass the real optimizer to `compile`, or remove the callback."
                )
        except ValueError:
            self._run.snapshot.restore()
            self.fit.rates.hand_back()
            raise
