"""One run of a live model under the controller."""

import math
import warnings
from dataclasses import asdict, dataclass
from typing import Any

import keras
import numpy as np

from keras_qlr.callbacks.live import LossMeter, Rates, Snapshot, sample_weights
from keras_qlr.callbacks.monitor import Monitor
from keras_qlr.callbacks.processes import agreed
from keras_qlr.control.checks import Cause, Reading, Verdict
from keras_qlr.control.clock import Clock, Patience
from keras_qlr.control.controller import Controller
from keras_qlr.control.memory import Memory
from keras_qlr.control.policies import Policy, Team
from keras_qlr.control.weights import Traits, WeightProbe
from keras_qlr.optimizers import batches_a_step, traits_of
from keras_qlr.reports.decisions import Decision, explain_decision, record_decision

__all__ = ["Options", "Steering"]


@dataclass
class Options:
    monitor: Monitor
    min_lr: float
    max_lr: float
    verbose: int
    after_bar: bool = False  # Whether a progress bar holds the current line.
    patience: Patience | None = None  # That of an EarlyStopping in the same fit.


class Steering:
    """Carries readings from a model to a controller, and its verdicts back.

    The controller counts optimizer steps; with gradient accumulation each takes several batches.
    `due` is the batch index at which `begin_batch` next needs calling.
    """

    def __init__(
        self,
        model: keras.Model,
        rates: Rates,
        policy: Policy,
        options: Options,
        epochs: range,
        batches: int | None,
    ) -> None:
        self.rates, self.policy, self.options = rates, policy, options
        self.snapshot = Snapshot(model)
        self.meter = LossMeter()
        self.decisions: list[Decision] = []
        self.saved_logs: dict[str, Any] = {}  # What the weights in the snapshot earned.
        self._last_logs: dict[str, Any] = {}
        self._accumulated = batches_a_step(model)
        self._spare_batches = 0  # Not yet part of a step when this epoch began.
        self._loss: float | None = None
        self._overruled = False
        self.due: float = 0
        probe = WeightProbe.of(model.trainable_variables) if policy.reads_weights else None
        steps = max(batches // self._accumulated, 1) if batches else None
        self.controller = Controller(
            Team([policy]),
            Clock(epochs.stop, steps, epochs.start, patience=options.patience),
            np.array([max(rates.own)]),
            probe,
            sample_weights(model, probe) if probe else None,
            traits_of(model),
            rates.bounds(options.min_lr, options.max_lr),
            validates_loss=options.monitor.name == "val_loss",
        )

    def begin_epoch(self) -> None:
        self.meter.reset()
        self._loss = None
        self.due = 0

    def join_epoch(self, model: keras.Model, batch: int) -> None:
        """Start in the middle of an epoch, as if it began at `batch`."""
        self._spare_batches = -batch
        self.meter.read(model)
        self.begin_batch(model, 0)

    def expects_a_step(self, model: keras.Model) -> bool:
        """Whether one batch must move the optimizer: loss scaling and accumulation can wait."""
        return self._accumulated == 1 and not hasattr(model.optimizer, "inner_optimizer")

    def begin_batch(self, model: keras.Model, batch: int) -> None:
        """Check the run, unless an epoch has just begun, and set the rate until the next check."""
        self._notice_other_writers()
        if batch > 0:
            verdict = self._check(model, batch, self.meter.read(model), None, epoch_end=False)
            if verdict.undo[0] and verdict.cause[0] not in (Cause.POLICY, Cause.CALIBRATION):
                model.reset_metrics()  # Or the discarded batches would stay in the epoch's means.
                self.meter.reset()
        clock = self.controller.clock
        self.rates.write(float(self.controller.rate()[0]))
        offset = clock.offset + clock.span()
        self.due = (
            math.inf if offset >= clock.length else offset * self._accumulated - self._spare_batches
        )

    def end_training_batches(self, model: keras.Model) -> None:
        """Read the epoch's last window before validation reuses the loss tracker."""
        if self.due >= 0:
            self._loss, self.due = self.meter.read(model), -1

    def end_epoch(self, model: keras.Model, batches: int, logs: dict[str, Any]) -> None:
        """Check the run, and make `logs` describe the weights that the model is left with."""
        self.end_training_batches(model)
        self._notice_other_writers()
        monitor = self.options.monitor
        loss = self._loss if self.meter.fed else _logged_loss(logs, monitor)
        validation = monitor.read(logs)
        verdict = self._check(model, batches, loss, validation, epoch_end=True)
        self._spare_batches = (self._spare_batches + batches) % self._accumulated
        for name, value in logs.items():
            if isinstance(value, float) and verdict.undo[0]:
                logs[name] = self.saved_logs.get(name, monitor.worst(name))
        self._last_logs = {k: v for k, v in logs.items() if isinstance(v, float)}
        if verdict.save[0]:
            self.saved_logs = self._last_logs
        if validation is not None and math.isnan(validation) and not verdict.undo[0]:
            logs[monitor.name] = monitor.worst(monitor.name)
            _warn(f"{monitor.name} is NaN while training is healthy: check the validation data.")

    def _check(
        self,
        model: keras.Model,
        batches: int,
        loss: float | None,
        validation: float | None,
        epoch_end: bool,
    ) -> Verdict:
        controller = self.controller
        epoch, probe = controller.clock.epoch, controller.probe
        loss, validation = agreed(loss), agreed(validation)
        reading = Reading(
            (self._spare_batches + batches) // self._accumulated - controller.clock.offset,
            epoch_end,
            None if loss is None else np.array([loss]),
            None if validation is None else np.array([validation]),
            sample_weights(model, probe) if probe else None,
        )
        verdict = controller.check(reading)
        if verdict.save[0]:
            self.snapshot.save()
            if not epoch_end:  # Of the last epoch's scores, only the training ones stay fair.
                self.saved_logs = {k: v for k, v in self.saved_logs.items() if k[:4] != "val_"}
        if verdict.undo[0]:
            self.snapshot.restore()
        if verdict.cause[0] != Cause.NONE or epoch_end:
            decision = record_decision(controller, reading, verdict, epoch, max(self.rates.written))
            self.decisions.append(decision)
            if self.options.verbose and (line := explain_decision(decision, self.policy)):
                print("\n" * self.options.after_bar + line)
        if controller.hopeless[0]:
            model.stop_training = True
        return verdict

    def end(self) -> None:
        if self.controller.memory.failures[0] > 1:
            stopped = "Training stopped, and the" if self.controller.hopeless[0] else "The"
            _warn(
                "The loss kept turning NaN or infinite although the learning rate was cut each "
                "time, so the rate is not the cause. Look for NaN or infinite values in the data, "
                f"and for unstable operations in the loss. "
                f"{stopped} model has its last good weights."
            )

    def _notice_other_writers(self) -> None:
        if not self._overruled and self.rates.overwritten():
            self._overruled = True
            _warn(
                "Another callback is changing the learning rate. The policy overwrites it at each "
                "decision, but works best alone: remove the other callback."
            )

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """All that a resumed run needs, as JSON-ready values and arrays."""
        header = {
            "clock": asdict(self.controller.clock),
            "traits": self.controller.traits._asdict(),
            "own_rates": self.rates.own,
            "spare_batches": self._spare_batches,
            "saved_logs": self.saved_logs,
            "last_logs": self._last_logs,
            "decisions": self.decisions,
        }
        return header, dict(vars(self.controller.memory))

    def restore(self, header: dict[str, Any], memory: dict[str, np.ndarray]) -> None:
        """Take up a run from its `state`, keeping this one's planned end."""
        controller = self.controller
        end = {"epochs": controller.clock.epochs, "patience": controller.clock.patience}
        controller.clock = Clock(**header["clock"] | end)
        controller.memory = Memory(**memory)
        controller.traits = Traits(**header["traits"])
        self._spare_batches = header["spare_batches"]
        self.saved_logs, self.decisions = header["saved_logs"], header["decisions"]


def _logged_loss(logs: dict[str, Any], monitor: Monitor) -> float:
    """The training loss of a custom `train_step` that feeds no tracker."""
    names = ["loss", "total_loss", monitor.name.removeprefix("val_")]
    for name in names:
        if name in logs:
            return float(np.mean(logs[name]))
    raise ValueError(
        f'The model logs no "loss" to steer by, only {", ".join(logs) or "nothing"}. Return one '
        "from `train_step`, or name another with `monitor`."
    )


def _warn(message: str) -> None:
    warnings.warn(f"keras_qlr: {message}", RuntimeWarning, stacklevel=2)
