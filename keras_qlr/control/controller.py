"""The one controller: readings in, rates and snapshot orders out, over an array of runs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from keras_qlr import guards
from keras_qlr.control.orders import Orders
from keras_qlr.control.plan import RunPlan
from keras_qlr.control.verdict import Verdict
from keras_qlr.guards.collapse import Collapse
from keras_qlr.guards.guard import Guard
from keras_qlr.guards.not_finite import NotFinite
from keras_qlr.guards.opening import Opening
from keras_qlr.guards.setback import COMPARED_STEPS, Setback
from keras_qlr.observation.clock import Clock
from keras_qlr.observation.envelope import Envelope
from keras_qlr.observation.losses import FIRST_STEPS, Losses
from keras_qlr.observation.parts import Part, per_run, state
from keras_qlr.observation.patience import PatienceCounter
from keras_qlr.observation.profile import OptimizerScale, Profile
from keras_qlr.observation.reading import Reading
from keras_qlr.observation.samples import Samples
from keras_qlr.observation.signals import observe
from keras_qlr.observation.view import View
from keras_qlr.observation.weights import WeightProbe
from keras_qlr.policy.chooser import Chooser

__all__ = ["Controller"]

_MEASURING = 1e-6  # The factor on the rate for steps that are only taken to measure a loss.


class _Rate(Part, name="rate"):
    base = state()
    last_factor = state(1)  # What the last decision did to the base.


class Controller:
    """Steers `len(start_rate)` runs that share a clock. Rate = base x envelope, within bounds.

    The driver snapshots each run, then repeats: train `clock.span()` steps at `rate()`, pass the
    `Reading` to `check`, and carry out the `Verdict`. Runs that are `setback.on_snapshot` train the
    span on their snapshots' weights, and have their own back for the reading.

    This constructor is the one way in which the callbacks and the engine set a run up.

    Args:
        first_sample: reads the probe's sample of the initial weights. It is not called, and
            `probe` becomes None, if no policy reads weights.
    """

    def __init__(
        self,
        chooser: Chooser,
        plan: RunPlan,
        start_rate: np.ndarray,
        profile: Profile,
        probe: WeightProbe,
        first_sample: Callable[[], np.ndarray],
    ) -> None:
        runs = len(start_rate)
        values = per_run(chooser.settings, runs)
        self.rates = _Rate(values)
        self.chooser, self.plan, self.profile = chooser, plan, profile
        self.probe = probe if any(policy.reads_weights for policy in chooser.policies) else None
        self.rates.base = np.clip(np.asarray(start_rate, float), *plan.bounds)
        self.clock = Clock(plan.epochs.stop, plan.epoch_steps, plan.epochs.start)
        self.optimizer = OptimizerScale(values, profile)
        self.envelope, self.losses = Envelope(values), Losses(values)
        self.patience = PatienceCounter(values, plan.patience)
        sample = first_sample().astype(float) if self.probe else np.zeros((runs, 0))
        self.samples = Samples(values, sample)
        # The driver has the initial weights only in the process and the fit that began with them.
        self.may_start_over = self.probe is not None and plan.restore is not True
        self._before = [guard(values) for guard in guards.BEFORE_RECORDING]
        self._after = [guard(values) for guard in guards.AFTER_RECORDING]
        self.opening, self.not_finite = self._guard(Opening), self._guard(NotFinite)
        self.setback, self._collapse = self._guard(Setback), self._guard(Collapse)
        first = self.opening.begin(self.rates.base, profile, self.optimizer, self.clock)
        self.rates.base = np.clip(first, *plan.bounds)

    def rate(self, measuring: bool = True) -> np.ndarray:
        """Each run's rate until the next check. The first step takes the base as it is.

        Without `measuring`, it is that of the next steps that train.
        """
        envelope = self.envelope.ahead(self.clock, self.plan.patience) if self.clock.steps else 1.0
        envelope = envelope * np.where(self.setback.on_snapshot & measuring, _MEASURING, 1)
        return np.clip(self.rates.base * envelope, *self.plan.bounds)

    @np.errstate(all="ignore")
    def check(self, reading: Reading) -> Verdict:
        """Ask the first guards, record what they keep, ask the others, then ask the policy."""
        orders = Orders(len(self.rates.base))
        view = self._advance(reading, orders)
        _ask(self._before, view, orders)
        self._record(view, orders)
        _ask(self._after, view, orders)
        self.losses.forget_best(orders.forget_best, self.clock.epoch)

        signals = row = action = None
        self.rates.last_factor = np.where(orders.takes_raise_back, 1, self.rates.last_factor)
        if view.closes and not self.clock.finished:
            view.last_factor = self.rates.last_factor
            signals = observe(view)
            row, action = self.chooser.choose(signals)
            action = orders.add_policy(action)
            self.rates.last_factor = orders.factor

        self.rates.base = np.clip(orders.moved(view.base), *self.plan.bounds)
        self._follow(view, orders)
        self.may_start_over &= not self._collapse.outgrown.all()
        factor = self.rates.base / view.base
        return Verdict(
            orders.save, orders.undo, orders.starts_over, orders.cause, factor, signals, row, action
        )

    def _advance(self, reading: Reading, orders: Orders) -> View:
        """Move the clock over the span that was read, and return the view of it."""
        clock, missing = self.clock, np.full_like(self.rates.base, np.nan)
        envelope = self.optimizer.applied(self.rate(), reading.steps) / self.rates.base
        first_steps, epoch, on_snapshot = (
            clock.steps < FIRST_STEPS,
            clock.epoch,
            self.setback.on_snapshot,
        )
        closes = clock.advance(reading.steps, reading.epoch_end) and reading.loss is not None
        sample = self.samples.checked
        if self.probe and reading.sample is not None:
            sample = np.where(on_snapshot[:, None], sample, reading.sample)
        return View(
            reading=reading,
            loss=missing if reading.loss is None else np.where(on_snapshot, missing, reading.loss),
            val=np.asarray(reading.validation.monitored, float) if reading.validation else missing,
            sample=sample,
            base=self.rates.base,
            envelope=envelope,
            last_factor=self.rates.last_factor,
            began=self.envelope.began,
            may_start_over=self.may_start_over,
            warm_up=self.envelope.warm_up(clock, self.plan.patience),
            epoch=epoch,
            first_steps=first_steps,
            closes=closes,
            validates=self.plan.validates,
            validates_loss=self.plan.validates_loss,
            on_snapshot=on_snapshot,
            restore=self.plan.restore,
            cause=orders.cause,
            undo=orders.undo,
            save=orders.save,
            doubted=orders.doubted,
            new_level=orders.new_level,
            clock=clock,
            profile=self.profile,
            optimizer=self.optimizer,
            opening=self.opening,
            losses=self.losses,
            samples=self.samples,
            patience=self.patience,
            probe=self.probe,
        )

    def _record(self, view: View, orders: Orders) -> None:
        """Record the span for the runs that keep it."""
        losses, reading, kept = self.losses, view.reading, ~orders.undo
        losses.accept_level(orders.new_level)
        # The loss of a run's first step is that of the initial weights, even if the step is undone.
        counts = np.isfinite(view.loss) & (kept | (self.clock.steps == 1))
        loss = np.where(counts, view.loss, np.nan)
        losses.add_training(loss, reading.steps, view.envelope, view.first_steps & ~orders.doubted)
        if reading.epoch_end:
            losses.end_epoch(np.where(kept, view.val, np.nan), self.clock.epoch)
        if reading.watched is not None and self.patience.count(reading.watched, view.epoch):
            self.envelope.cool(self.patience, self.clock)

    def _follow(self, view: View, orders: Orders) -> None:
        """Bring what is remembered in line with what the driver is about to do."""
        save, undo = orders.save, orders.undo
        if orders.starts_over.any():
            self.envelope.warm_up_again(orders.starts_over, self.clock)
            for part in self._parts():
                part.start_over(orders.starts_over)
        restart = undo | (view.closes | orders.new_window) & (self.losses.window_steps > 0)
        self.losses.follow(save, undo, restart, self.clock.steps)
        self.samples.follow(view.sample, save, undo, restart)
        self.optimizer.follow(view.reading.steps * ~view.on_snapshot, save, undo)
        for guard in (*self._before, *self._after) if undo.any() else ():
            guard.follow(undo)
        self.clock.longest_span = COMPARED_STEPS if self.setback.comparing.any() else None

    def begin_fit(self, epochs: int | None) -> None:
        """Go on in another `fit`. Its first weights are the snapshots of all runs but those that
        are `setback.comparing`, which keep theirs.

        Args:
            epochs: where it ends, or None if more fits may follow, with no known end.
        """
        clock, renewed, self.may_start_over = self.clock, ~self.setback.comparing, False
        if clock.epoch > 1 and not clock.open_ended:  # Raises in a decay were never tried in full.
            self.rates.base = np.minimum(self.rates.base, self.opening.anchor)
        clock.extend(epochs, self.plan.epoch_steps)
        for part in self._parts():
            part.begin_fit(renewed)

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """All that is remembered, field by field: JSON-ready values, and arrays."""
        arrays = {name: value for part in self._parts() for name, value in part.stored().items()}
        return {"clock": asdict(self.clock), "profile": self.profile._asdict()}, arrays

    def resume(self, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        """Take up what `export` gave, keeping this run's planned end."""
        self.clock = replace(self.clock, **header["clock"] | {"epochs": self.clock.epochs})
        self.profile = self.profile._replace(**header["profile"])
        self.may_start_over = False
        for part in self._parts():
            part.restore(arrays)

    def _guard[Kind: Guard](self, kind: type[Kind]) -> Kind:
        return next(guard for guard in (*self._before, *self._after) if isinstance(guard, kind))

    def _parts(self) -> list[Part]:
        shared = [
            self.rates,
            self.envelope,
            self.losses,
            self.patience,
            self.samples,
            self.optimizer,
        ]
        return [*shared, *self._before, *self._after]


def _ask(asked: Iterable[Guard], view: View, orders: Orders) -> None:
    for guard in asked:
        if wanted := guard.check(view):
            orders.add(wanted)
