"""One run of a live model under the controller."""

import math
from functools import partial
from typing import Any

import numpy as np

from keras_qlr.callbacks.fit import Fit
from keras_qlr.callbacks.messages import warn
from keras_qlr.callbacks.monitor import Monitor
from keras_qlr.callbacks.processes import agreed
from keras_qlr.control.controller import Controller
from keras_qlr.control.plan import RunPlan
from keras_qlr.control.verdict import POLICY, Verdict
from keras_qlr.model.meters import LossMeter, sample_weights
from keras_qlr.model.optimizers import batches_a_step
from keras_qlr.model.profile import profile_of
from keras_qlr.model.snapshot import Snapshot
from keras_qlr.observation.reading import Reading
from keras_qlr.observation.view import NONE
from keras_qlr.observation.weights import WeightProbe
from keras_qlr.policy.chooser import Chooser
from keras_qlr.policy.policies import Policy
from keras_qlr.reports.decisions import Decision, explain_decision, record_decision

__all__ = ["SteeredRun"]


class SteeredRun:
    """Carries readings from a model to a controller, and its verdicts back.

    The controller counts optimizer steps; with gradient accumulation each takes several batches.
    `due` is the batch index at which `begin_batch` next needs calling.
    """

    def __init__(self, fit: Fit, policy: Policy, epochs: range) -> None:
        self.fit, self.policy = fit, policy
        model, batches = fit.model, fit.params["steps"]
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
        probe = WeightProbe.of(model.trainable_variables)
        steps = max(batches // self._accumulated, 1) if batches else None
        self.controller = Controller(
            Chooser([policy]),
            RunPlan(
                epochs, steps, fit.patience, fit.bounds, fit.options.monitor.name == "val_loss"
            ),
            np.array([max(fit.rates.given)]),
            profile_of(model),
            probe,
            partial(sample_weights, model, probe),
        )

    def begin_epoch(self) -> None:
        self.meter.reset()
        self._loss = None
        self.due = 0

    def join_epoch(self, batch: int) -> None:
        """Start in the middle of an epoch, as if it began at `batch`."""
        self._spare_batches = -batch
        self.meter.read(self.fit.model)
        self.begin_batch(0)

    def expects_a_step(self) -> bool:
        """Whether one batch must move the optimizer: loss scaling and accumulation can wait."""
        return self._accumulated == 1 and not hasattr(self.fit.model.optimizer, "inner_optimizer")

    def begin_batch(self, batch: int) -> None:
        """Check the run, unless an epoch has just begun, and set the rate until the next check."""
        model = self.fit.model
        self._notice_other_writers()
        if batch > 0:
            verdict = self._check(batch, self.meter.read(self.fit.model), None, epoch_end=False)
            if verdict.undo[0] and verdict.cause[0] not in (POLICY, "calibration"):
                model.reset_metrics()  # Or the discarded batches would stay in the epoch's means.
                self.meter.reset()
        clock = self.controller.clock
        self.fit.rates.write(float(self.controller.rate()[0]))
        offset = clock.offset + clock.span()
        self.due = (
            math.inf if offset >= clock.length else offset * self._accumulated - self._spare_batches
        )

    def end_training_batches(self) -> None:
        """Read the epoch's last window before validation reuses the loss tracker."""
        if self.due >= 0:
            self._loss, self.due = self.meter.read(self.fit.model), -1

    def end_epoch(self, batches: int, logs: dict[str, Any]) -> None:
        """Check the run, and make `logs` describe the weights that the model is left with."""
        self.end_training_batches()
        self._notice_other_writers()
        monitor = self.fit.options.monitor
        loss = self._loss if self.meter.fed else _logged_loss(logs, monitor)
        validation = monitor.read(logs)
        verdict = self._check(batches, loss, validation, epoch_end=True)
        self._spare_batches = (self._spare_batches + batches) % self._accumulated
        for name, value in logs.items():
            if isinstance(value, float) and verdict.undo[0]:
                logs[name] = self.saved_logs.get(name, monitor.worst(name))
        self._last_logs = {k: v for k, v in logs.items() if isinstance(v, float)}
        if verdict.save[0]:
            self.saved_logs = self._last_logs
        if validation is not None and math.isnan(validation) and not verdict.undo[0]:
            logs[monitor.name] = monitor.worst(monitor.name)
            warn(f"{monitor.name} is NaN while training is healthy: check the validation data.")

    def _check(
        self,
        batches: int,
        loss: float | None,
        validation: float | None,
        epoch_end: bool,
    ) -> Verdict:
        controller, model = self.controller, self.fit.model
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
        if verdict.cause[0] != NONE or epoch_end:
            decision = record_decision(
                controller, reading, verdict, epoch, max(self.fit.rates.written)
            )
            self.decisions.append(decision)
            if self.fit.options.verbose and (line := explain_decision(decision, self.policy)):
                self.fit.say(line)
        if controller.divergence.hopeless[0]:
            model.stop_training = True
        return verdict

    def end(self) -> None:
        if self.controller.divergence.failures[0] > 1:
            stopped = (
                "Training stopped, and the" if self.controller.divergence.hopeless[0] else "The"
            )
            warn(
                "The loss kept turning NaN or infinite although the learning rate was cut each "
                "time, so the rate is not the cause. Look for NaN or infinite values in the data, "
                f"and for unstable operations in the loss. "
                f"{stopped} model has its last good weights."
            )

    def _notice_other_writers(self) -> None:
        if not self._overruled and self.fit.rates.overwritten():
            self._overruled = True
            warn(
                "Another callback is changing the learning rate. The policy overwrites it at each "
                "decision, but works best alone: remove the other callback."
            )

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """All that a resumed run needs, as JSON-ready values and arrays."""
        header, arrays = self.controller.export()
        header |= {
            "own_rates": self.fit.rates.given,
            "spare_batches": self._spare_batches,
            "saved_logs": self.saved_logs,
            "last_logs": self._last_logs,
            "decisions": self.decisions,
        }
        return header, arrays

    def resume(self, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        """Take up a run from its `export`, keeping this one's planned end."""
        self.controller.resume(header, arrays)
        self._spare_batches = header["spare_batches"]
        self.saved_logs, self.decisions[:] = header["saved_logs"], header["decisions"]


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
