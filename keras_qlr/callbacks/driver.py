"""The course of one `fit`, for both callbacks."""

from typing import Any

import keras

from keras_qlr.callbacks import carry_over, closing
from keras_qlr.callbacks.backups import BackupFolder
from keras_qlr.callbacks.messages import warn
from keras_qlr.callbacks.scores import numbers_in
from keras_qlr.callbacks.steered_run import SteeredRun
from keras_qlr.callbacks.strategy import Strategy
from keras_qlr.model.meters import counted_rows
from keras_qlr.model.optimizers import leaf_optimizers, steps_taken
from keras_qlr.model.snapshot import start_averages
from keras_qlr.reports.ending import closing_line

__all__ = ["Driver"]


class Driver:
    """Starts the runs that a strategy asks for, and passes Keras's events on to them."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy, self.fit = strategy, strategy.fit
        self._run: SteeredRun | None = None
        self._epochs: range | None = None  # Those of this fit, once its first has begun.
        self._monitored = self._vetted = False
        self._validation_rows = 0.0
        folder = self.fit.neighbours.backup_folder
        self._backups = BackupFolder(folder) if folder else None
        if self.fit.model.built and not self.fit.model.trainable_weights:
            raise ValueError("The model has no trainable weights, so there is no rate to steer.")

    def begin_epoch(self, epoch: int) -> None:
        self._epoch, self._batch, self._opened = epoch, 0, False
        # Not at train begin: only now are the first epoch and any restored backup known.
        if self._epochs is None:
            self._epochs = range(epoch, self.fit.call.epochs)
            self.fit.rates = carry_over.track(self.fit.model)
            self._first_step = steps_taken(self.fit.model)
            self._begin_fit(self._epochs)
        if not self.fit.neighbours.swap_between_epochs:
            self._open_epoch()

    def begin_batch(self, batch: int) -> None:
        self._batch = batch
        if not self._opened:
            self._open_epoch()
        if self._run is None:
            self._wait_for_weights(batch)
        elif batch >= self._run.due:
            if batch > 0:
                self._vet()
            if (
                self._run.begin_batch(batch)
                and self._backups
                and self.fit.neighbours.back_up_batches
            ):
                self._backups.write(self._run)

    def begin_validation(self) -> None:
        if self._run:
            self._run.end_training_batches(self._batches())

    def end_epoch(self, epoch: int, logs: dict[str, Any]) -> None:
        """Adds entries to `logs`, and changes none."""
        fit, run, measured = self.fit, self._run, numbers_in(logs)
        if fit.options.monitor in logs:
            self._monitored, self._validation_rows = True, counted_rows(fit.model)
        if run is None:
            self._start_run(epoch + 1)
        else:
            self._vet()
            run.end_epoch(self._batches(), measured)
            if self._backups:
                self._backups.write(run)
        fit.neighbours.shield_from_nan(fit.model, measured)
        rates = fit.rates.read()
        logs["learning_rate"] = max(rates)
        if len(rates) > 1:
            names = (f"learning_rate_{leaf.name}" for leaf in leaf_optimizers(fit.model.optimizer))
            logs.update(zip(names, rates, strict=True))
        logs["undone"] = float(bool(run and run.undone))
        self.strategy.end_epoch(epoch, run, logs)

    def end(self) -> None:
        run, monitor = self._run, self.fit.options.monitor
        if run is None:
            return
        run.end()
        scored = carry_over.Scored(self.strategy.end(run), self._validation_rows)
        self.fit.rates.hand_back()
        before = carry_over.remember(run, scored)
        if (decisions := self.strategy.results.decisions) and not self.fit.call.silent:
            print(closing_line(decisions, self.fit.neighbours.restored_epoch), flush=True)
        closing.warn_of_failures(run)
        closing.warn_of_harm(run, before, scored)
        if not self._monitored and monitor != "val_loss":
            warn(
                f"monitor={monitor!r} was never logged, so only the training loss was used. "
                "Is `validation_data` missing?"
            )

    def _batches(self) -> int:
        """How many the epoch had."""
        batches = self._batch + self.fit.model.steps_per_execution
        return min(batches, self.fit.call.steps or batches)

    def _open_epoch(self) -> None:
        """Write any weights for the new epoch, once no other callback has averages swapped in."""
        self._opened = True
        if self._run:
            self._run.settle()
        if self.strategy.begin_epoch(self._epoch):
            self._start_run(self._epoch)
        if self._run:
            self._run.begin_epoch()

    def _begin_fit(self, epochs: range) -> None:
        if self.fit.model.built:
            start_averages(self.fit.model)
        backup = self._backups.read(epochs.start) if self._backups else None
        if backup:
            self.fit.rates.given = backup.header["own_rates"]
            self.strategy.resume(backup.policy)
        else:
            self.strategy.begin(epochs)
        if not self.fit.model.built:
            return
        run = self._start_run(epochs.start)
        if backup and backup.policy == run.policy:
            backup.resume(run, epochs.start)
        else:
            carry_over.carry_on(run, epochs)
        if self._backups:  # Keras may save a steered rate from the first batch on.
            self._backups.write(run)

    def _start_run(self, epoch: int) -> SteeredRun:
        results, left = self.strategy.results, range(epoch, self.fit.call.epochs)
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
        self._vetted, fit, model = True, self.fit, self.fit.model
        try:
            plain = type(model).train_step is keras.Model.train_step
            fit.scores.check(model.get_metrics_result() if plain else None)
            if not plain and self._run.expects_a_step() and steps_taken(model) == self._first_step:
                raise ValueError(
                    "The model's `train_step` does not use `model.optimizer`, so its rate cannot "
                    "be steered. Pass the real optimizer to `compile`, or remove the callback."
                )
        except ValueError:
            self._run.snapshot.restore()
            fit.rates.hand_back()
            raise
