"""The guard that treats each raise as a trial."""

import numpy as np

from keras_qlr.guards.guard import Guard, Intervention
from keras_qlr.observation.losses import STEADY_STEPS, relative_change
from keras_qlr.observation.parts import setting, state
from keras_qlr.observation.signals.losses import loss_left, val_excess
from keras_qlr.observation.signals.movement import plainly_cold
from keras_qlr.observation.view import NONE, View


class Trial(Guard, name="trial"):
    """A raise has paid once the loss has fallen, or if the run is still plainly cold.

    Until then there is no other, and one that does not pay is taken back. There is none at all late
    in the run, or while validation is worse than its best.
    """

    reasons = {"raise_did_not_pay": "the last raise had not lowered the loss"}

    gain = setting(0.01, 0, 1, "The fall of the loss with which a raise has paid")
    harm = setting(0.1, 0, 100, "The rise of either loss at which it is taken back at once")
    ruin = setting(0.25, 0, 100, "The rise of the validation loss at which its training goes too")
    unmoved = setting(
        0.5, 0, 10, "If weights are not read, the share of the first loss above which a run is cold"
    )
    windows = setting(2, 0, 100, "The windows that a raise has to pay in; 0 for no trials")
    rest = setting(3, 0, 100, "The windows without a raise, for each one that has been taken back")
    latest = setting(0.5, 0, 1, "The share of the run after which there is no raise", 0.3)
    worse = setting(0.02, 0, 1000, "The validation loss over its best that bars a raise")

    last_base = state()  # In the window before.
    base_before = state()  # NaN while no raise is on trial.
    loss_before = state()
    waited = state(0)  # Windows since the last raise.
    failures = state(0)

    def check(self, view: View) -> Intervention | None:
        if not view.closes:
            return None
        losses, free = view.losses, view.cause == NONE
        raised = (view.last_factor > 1) & (view.base > self.last_base)  # A ceiling may have held.
        begins = raised & np.isnan(self.base_before) & (self.windows > 0)
        self.base_before = np.where(begins, self.last_base, self.base_before)
        self.last_base = view.base
        self.loss_before = np.where(begins, losses.last_loss, self.loss_before)
        self.waited = np.where(begins, 1, self.waited + 1)

        change = relative_change(losses.window_loss, self.loss_before, losses.zero)
        excess = val_excess.compute(view)
        steady = losses.window_steps >= STEADY_STEPS
        harmed = steady & (change > self.harm) | (excess > self.harm)
        cold = plainly_cold(view) if view.probe else loss_left.compute(view) > self.unmoved
        paid = ~harmed & ((change < -self.gain) | cold)
        open_ = np.isfinite(self.base_before) & free & ~paid
        failed = open_ & (harmed | steady & (self.waited >= self.windows))
        factor = np.minimum(self.base_before / view.base, 1)
        self.base_before = np.where(open_ & ~failed, self.base_before, np.nan)

        self.failures = self.failures + failed
        resting = self.waited < self.rest * self.failures
        late = view.clock.position > self.latest * view.clock.planned
        barred = open_ | resting | late | (excess > self.worse)
        ceiling = np.where(barred, view.base, np.inf)
        undo = failed & (excess > self.ruin) & (change > 0) & self._snapshot_is_from_before(view)
        return Intervention(failed, "raise_did_not_pay", factor, undo, ceiling=ceiling)

    def _snapshot_is_from_before(self, view: View) -> np.ndarray:
        """Whether going back loses only the training since the raise, on the same objective."""
        validation, losses = view.reading.validation, view.losses
        recent = relative_change(losses.at_snapshot, self.loss_before, losses.zero) < self.gain
        return recent & ~view.save & ~view.doubted & bool(validation and validation.comparable)
