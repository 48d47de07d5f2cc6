"""One run of a live model under the controller."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from keras_qlr.callbacks.fit import Fit
from keras_qlr.callbacks.messages import warn
from keras_qlr.callbacks.processes import agreed
from keras_qlr.callbacks.readings import read_validation, read_watched
from keras_qlr.control.controller import Controller
from keras_qlr.control.plan import RunPlan
from keras_qlr.control.verdict import Verdict
from keras_qlr.model.kernels import probe_of
from keras_qlr.model.meters import LossMeter, sample_weights
from keras_qlr.model.optimizers import batches_a_step
from keras_qlr.model.profile import profile_of
from keras_qlr.model.snapshot import Snapshot
from keras_qlr.observation.reading import Reading
from keras_qlr.policy.chooser import Chooser
from keras_qlr.policy.policies import Policy
from keras_qlr.reports.decisions import Decision, Span, explain_decision, record_decision

__all__ = ["SteeredRun"]


class SteeredRun:
    """Carries readings from a model to a controller, and its verdicts back.

    An undo that is decided at an epoch's end waits until `settle`, so that the other callbacks see
    the weights that earned the epoch's scores. Non-finite weights go at once, before validation.

    The controller counts optimizer steps; with gradient accumulation each takes several batches.

    Attributes:
        due: The batch at which `begin_batch` next needs calling.
        waiting_undo: The cause of an undo that has been put off.
        undone: Whether training has been undone in this epoch, or will be at its end.
        saved_logs, last_logs: What the snapshot's weights earned, and the last epoch's.
    """

    def __init__(self, fit: Fit, policy: Policy, epochs: range) -> None:
        self.fit, self.policy = fit, policy
        model, batches, options = fit.model, fit.call.steps, fit.options
        self.snapshot = fit.snapshot(momentum=False)
        self.decisions: list[Decision] = []
        self.saved_logs: Mapping[str, float] = {}
        self.last_logs: Mapping[str, float] = {}
        self.waiting_undo: str | None = None
        self.undone = False
        self.due: float = 0
        self._meter = LossMeter()
        self._accumulated = batches_a_step(model)
        self._spare_batches = 0  # Not yet part of a step when this epoch began.
        self._check_at: float = 0
        self._last_span: Reading | None = None  # An epoch's, from before validation.
        self._set_aside: Snapshot | None = None  # The model's weights, while it has the snapshot's.
        self._overruled = False
        probe = probe_of(model)
        steps = max(batches // self._accumulated, 1) if batches else None
        plan = RunPlan(
            epochs,
            steps,
            fit.patience,
            fit.bounds,
            validates_loss=options.monitor == "val_loss",
            restore=options.restore,
            validates=fit.call.has_validation and not fit.ignores_validation,
        )
        self.controller = Controller(
            Chooser([policy]),
            plan,
            np.array([max(fit.rates.given)]),
            profile_of(model, probe, options.pretrained),
            probe,
            partial(sample_weights, model, probe),
        )
        self._initial = self.snapshot.lend() if self.controller.may_start_over else {}

    @property
    def final_logs(self) -> Mapping[str, float]:
        """What the weights earned that the run would end on."""
        return self.saved_logs if self.waiting_undo else self.last_logs

    def settle(self) -> None:
        """Carry out the undo that was put off, before the next epoch trains."""
        if self.waiting_undo:
            self.snapshot.restore()
        self.waiting_undo = None

    def begin_epoch(self) -> None:
        self._meter.begin_epoch()
        self._last_span, self.undone, self.due = None, False, 0

    def join_epoch(self, batch: int) -> None:
        """Start in the middle of an epoch, as if it began at `batch`."""
        self._spare_batches = -batch
        self._meter.read(self.fit.model, batch)
        self.begin_batch(0)

    def expects_a_step(self) -> bool:
        """Whether one batch must move the optimizer: loss scaling and accumulation can wait."""
        return self._accumulated == 1 and not hasattr(self.fit.model.optimizer, "inner_optimizer")

    def begin_batch(self, batch: int) -> bool:
        """Check the run if that is due, and set the rate until the next check. Says if it was."""
        model, controller = self.fit.model, self.controller
        if 0 < batch < self._check_at:
            self._meter.look(model, batch)
            return False
        self._notice_other_writers()
        if batch > 0:
            verdict = self._check(self._read_span(batch, epoch_end=False))
            if verdict.undo[0]:
                self.snapshot.restore()
            if verdict.cause[0] in ("not_finite", "loss_shifted"):
                self._meter.clear_non_finite(model)
        self.fit.ownership.watch()
        if controller.setback.on_snapshot[0]:
            self._set_aside = self.fit.snapshot()
            self.snapshot.restore(counts=False)
        self.fit.rates.write(float(controller.rate()[0]))
        offset = controller.clock.offset + controller.clock.span()
        last = offset >= controller.clock.length
        self._check_at = math.inf if last else offset * self._accumulated - self._spare_batches
        self.due = 0 if self._meter.disturbed else self._check_at
        return batch > 0

    def end_training_batches(self, batches: int) -> None:
        """Read the epoch's last span before validation reuses the loss tracker."""
        if self._last_span is None:
            reading = self._last_span = self._read_span(batches, epoch_end=True)
            if not reading.finite:
                self.snapshot.restore()

    def end_epoch(self, batches: int, logs: Mapping[str, float]) -> None:
        self.end_training_batches(batches)
        self._notice_other_writers()
        fit, reading = self.fit, self._last_span
        assert reading
        if not self._meter.fed:
            reading.loss = np.array(agreed(fit.scores.training_loss(logs)))
        reading.validation = read_validation(fit, logs, self.snapshot, self.saved_logs)
        reading.watched = read_watched(fit, logs)
        verdict = self._check(reading)
        self._spare_batches = (self._spare_batches + batches) % self._accumulated
        self.last_logs = logs
        if verdict.save[0]:
            self.saved_logs = logs
        if verdict.undo[0]:
            self.waiting_undo = verdict.cause[0]
        elif reading.validation and np.isnan(reading.validation.monitored[0]):
            warn(
                f"{fit.options.monitor} is NaN while training is healthy: "
                "check the validation data."
            )

    def _read_span(self, batches: int, epoch_end: bool) -> Reading:
        model, controller = self.fit.model, self.controller
        compared, self._set_aside = self._set_aside, None
        if compared:
            compared.restore()
        loss = self._meter.read(model, batches)
        reading = Reading(
            (self._spare_batches + batches) // self._accumulated - controller.clock.offset,
            epoch_end,
            None if loss is None else np.array(agreed(loss)),
            sample=sample_weights(model, controller.probe) if controller.probe else None,
            step_rows=agreed(self._meter.batch_rows)[0] * self._accumulated or math.inf,
        )
        if epoch_end and not compared:
            lost = reading.loss is not None and not np.isfinite(reading.loss[0])
            reading.finite = not lost and self.snapshot.model_is_finite()
        return reading

    def _check(self, reading: Reading) -> Verdict:
        controller, epoch = self.controller, self.controller.clock.epoch
        kept, measuring = controller.optimizer.steps[0], controller.setback.on_snapshot[0]
        verdict = controller.check(reading)
        if verdict.save[0] and (reading.epoch_end or self.snapshot.model_is_finite()):
            self.snapshot.save()
            self.saved_logs = {}
        if verdict.starts_over[0]:
            self.snapshot.load(self._initial)
            self.saved_logs = {}
        if not controller.may_start_over:
            self._initial = {}
        self.undone |= bool(verdict.undo[0]) and verdict.cause[0] != "calibration"
        span = Span(
            epoch,
            self.decisions[-1]["rate"]
            if measuring and self.decisions
            else max(self.fit.rates.written),
            int(controller.optimizer.steps[0] - kept) * self._accumulated,
            max(self.fit.rates.given),
        )
        self.decisions.append(record_decision(controller, reading, verdict, span))
        if self.fit.options.verbose and (line := explain_decision(self.decisions[-1], self.policy)):
            self.fit.say(line)
        if controller.not_finite.hopeless[0]:
            self.fit.model.stop_training = True
        return verdict

    def end(self) -> None:
        if self.waiting_undo:
            self.fit.end_on(self.snapshot, as_validated=self.waiting_undo == "best_was_earlier")

    def _notice_other_writers(self) -> None:
        if not self._overruled and self.fit.rates.overwritten():
            self._overruled = True
            warn(
                "Another callback is changing the learning rate. The policy overwrites it at each "
                "decision, but works best alone: remove the other callback."
            )

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """All that a resumed run needs but its decisions, as JSON-ready values and arrays."""
        header, arrays = self.controller.export()
        header |= {
            "own_rates": self.fit.rates.given,
            "spare_batches": self._spare_batches,
            "saved_logs": self.saved_logs,
            "waiting_undo": self.waiting_undo,
        }
        return header, arrays

    def resume(self, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        """Take up a run from its `export`, keeping this one's planned end."""
        self.controller.resume(header, arrays)
        self._initial = {}
        self._spare_batches, self.saved_logs = header["spare_batches"], header["saved_logs"]
        self.waiting_undo = header.get("waiting_undo")
